"""Variants of the stored input formats, through each bundle."""

import json

import h5py
import nibabel
import numpy as np
import pytest
import torch
from monai.data import MetaTensor
from nibabel import orientations

from relumen.cli import main
from relumen.io.flow.hdf5 import split_components
from relumen.transforms.symmetry import Symmetry

AFFINE = np.array([[1.0, 0, 0, -9], [0, 1.1, 0, -14], [0, 0, 4, 3], [0, 0, 0, 1]])


def create_int16_image(voxels):
    image = nibabel.Nifti1Image(voxels, AFFINE)
    image.set_data_dtype(np.int16)
    return image


def create_big_endian_image(voxels):
    return nibabel.Nifti1Image(voxels, AFFINE, nibabel.Nifti1Header(endianness=">"))


def create_sheared_image(voxels):
    affine = AFFINE.copy()
    affine[0, 1] = 0.002
    return nibabel.Nifti1Image(voxels, affine)


def create_image_with_conflicting_qform(voxels):
    image = nibabel.Nifti1Image(voxels, AFFINE)
    image.set_qform(np.diag([-1, 1.1, 4, 1]), 1, update_affine=False)
    return image


def create_reoriented_image(voxels):
    return nibabel.Nifti1Image(voxels, AFFINE).as_reoriented([[2, -1], [0, -1], [1, 1]])


def create_non_finite_image(voxels):
    voxels = voxels.copy()
    voxels[5, 6, 4], voxels[12, 9, 6] = np.nan, np.inf
    return nibabel.Nifti1Image(voxels, AFFINE)


# The function that creates each variant's image, and the factor on its values.
VARIANTS = {
    "clean": (lambda voxels: nibabel.Nifti1Image(voxels, AFFINE), 1),
    "integers": (create_int16_image, 1),
    "big_endian": (create_big_endian_image, 1),
    "trailing": (lambda voxels: nibabel.Nifti1Image(voxels[..., None], AFFINE), 1),
    "skewed": (create_sheared_image, 1),
    "qform": (create_image_with_conflicting_qform, 1),
    "reoriented": (create_reoriented_image, 1),
    "faint": (lambda voxels: nibabel.Nifti1Image(voxels, AFFINE), 1e-5),
    "bright": (lambda voxels: nibabel.Nifti1Image(voxels, AFFINE), 1e6),
    "non_finite": (create_non_finite_image, 1),
}


@pytest.mark.parametrize(
    ("command", "file", "result"),
    [
        ("flair", "{}.NII.GZ", "denoised"),
        ("mrpet", "{}/MRA.nii", "mra"),
        ("mrpet", "{}/pet.nii", "pet"),
    ],
)
def test_nifti_variants_give_the_same_result(tmp_path, noisy_flair_phantom, command, file, result):
    voxels = noisy_flair_phantom[12:38, 8:36, 20:32].numpy() - np.float32(0.05)
    assert voxels.min() < 0
    for name, (create_image, gain) in VARIANTS.items():
        path = tmp_path / "in" / file.format(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        create_image(voxels * np.float32(gain)).to_filename(path)
        path.with_name(f"._{path.name}").write_bytes(b"\0\5\26\7")
    assert main([command, str(tmp_path / "in"), "-o", str(tmp_path)]) == 0

    def read_result(name):
        image = nibabel.load(tmp_path / name / f"{name}_{result}.nii.gz")
        stored = VARIANTS[name][0](voxels)
        np.testing.assert_allclose(image.affine, stored.affine, atol=1e-4)
        assert image.shape[:3] == stored.shape[:3]
        ras_image = image.as_reoriented(orientations.io_orientation(image.affine))
        return ras_image.get_fdata().squeeze() / VARIANTS[name][1]

    clean = read_result("clean")
    assert np.abs(clean - voxels).mean() > 0.01
    # Errors relative to the mean intensity. The variant with non-finite voxels uses their median.
    errors = {name: np.abs(read_result(name) - clean) / clean.mean() for name in VARIANTS}
    non_finite_errors = errors.pop("non_finite")
    assert np.median(non_finite_errors) < 0.005 and np.sum(non_finite_errors > 0.2) <= 2
    assert {name: e.mean() for name, e in errors.items() if e.mean() > 0.003} == {}
    counts = json.loads((tmp_path / "non_finite/non_finite.json").read_text())["measurements"]
    assert [count for key, count in counts.items() if "non_finite" in key] == [2]


def test_upscaled_voxel_2i_is_centred_on_input_voxel_i_in_any_orientation(
    tmp_path, noisy_flair_phantom
):
    voxels = noisy_flair_phantom[12:38, 8:36, 20:32].numpy()
    results = []
    for name in ("clean", "reoriented"):
        (tmp_path / name).mkdir()
        image = VARIANTS[name][0](voxels)
        image.to_filename(tmp_path / name / "mra.nii")
        assert main(["mrpet", str(tmp_path / name), "-o", str(tmp_path), "--mra-upscale", "2"]) == 0
        upscaled = nibabel.load(tmp_path / name / f"{name}_mra.nii.gz")
        np.testing.assert_allclose(upscaled.affine, image.affine / [2, 2, 2, 1], atol=1e-4)
        results.append(nibabel.as_closest_canonical(upscaled.slicer[::2, ::2, ::2]).get_fdata())
    np.testing.assert_allclose(*results, atol=1e-5)


@pytest.mark.parametrize("flipped", [(True, False, False), (False, True, True)])
def test_flow_stored_in_another_orientation_gives_the_same_result(
    flow_predictor, systole_sample, flipped
):
    velocity = systole_sample.inputs["velocity"].as_tensor()
    symmetry = Symmetry((1, 2, 0), flipped)
    expected = symmetry.transform_vector_field(
        flow_predictor(velocity).as_tensor()[:, :-1, :-1, :-1]
    )
    result = flow_predictor(symmetry.transform_vector_field(velocity)).as_tensor()[:, :-1, :-1, :-1]
    assert expected.abs().max() > 0.3
    torch.testing.assert_close(result, expected)


def test_non_finite_velocities_are_counted_and_do_not_propagate(flow_predictor, systole_sample):
    velocity = systole_sample.inputs["velocity"].clone()
    clean = flow_predictor.predict(systole_sample.inputs)
    speed = clean.volumes["velocity"][:, ::2, ::2, ::2].norm(dim=0)
    velocity[:, *np.unravel_index(int(speed.argmax()), speed.shape)] = torch.nan
    result = flow_predictor.predict({**systole_sample.inputs, "velocity": velocity})
    assert result.measurements["non_finite_voxels"] == 3
    assert (result.volumes["velocity"] - clean.volumes["velocity"]).abs().max() < 0.15


@pytest.mark.parametrize("stored", [True, False])
def test_phase_takes_a_venc_for_each_direction_and_frame(
    tmp_path, flow_predictor, systole_sample, stored
):
    velocity = systole_sample.inputs["velocity"].numpy()
    vencs = np.array([[2.0, 3, 4], [5, 4, 2.5] if stored else [2, 3, 4]])
    phase = np.pi * velocity[:, None] / vencs.T[..., None, None, None]
    with h5py.File(tmp_path / "phase.h5", "w") as file:
        file.update(split_components(phase) | {"dx": 0.001} | ({"venc": vencs} if stored else {}))
    options = ["--velocity-unit", "rad", *([] if stored else ["--venc-m-s", "2,3,4"])]
    assert main(["flow", str(tmp_path / "phase.h5"), "-o", str(tmp_path), *options]) == 0
    expected = flow_predictor(np.stack([velocity, velocity])).numpy()
    with h5py.File(tmp_path / "phase/phase_sr.h5") as file:
        errors = np.stack([file[key] for key in "uvw"], 1) - expected
    assert np.abs(errors).mean() < 0.01 * np.abs(expected).mean()


@pytest.mark.parametrize("is_stripped", [False, True])
def test_z_scored_angiogram_gives_the_z_scored_result(
    mrpet_predictor, noisy_flair_phantom, flair_phantom, is_stripped
):
    voxels = (noisy_flair_phantom * flair_phantom.brain if is_stripped else noisy_flair_phantom)[
        :32, 16:44, 20:32
    ]
    mask = voxels != 0
    std, mean = torch.std_mean(voxels[mask])
    expected, result = (
        mrpet_predictor.predict({"mr": MetaTensor(image)}).volumes["mra"]
        for image in (voxels, (voxels - mean) / std * mask)
    )
    assert not result[~mask].any()
    error = (result * std + mean - expected)[mask]
    assert error.square().mean().sqrt() < 0.1 * (voxels - expected)[mask].square().mean().sqrt()
