"""The `preprocessing` and `postprocessing` of the inference configs."""

import json
import sys
import threading

import h5py
import nibabel
import numpy as np
import pytest
import torch
import yaml
from monai import transforms
from monai.bundle import create_workflow
from monai.data import MetaTensor

import relumen
from relumen.bundle.loader import build_component
from relumen.flow.inference.processing import FlowProcessing
from relumen.inference.transform_chain import TransformChain
from relumen.io.nifti import write_nifti
from relumen.io.raw.cfl import write_cfl
from relumen.mrpet.inference.predictor import create_raw_mr

ZOO_OVERLAY = """
gain: 2
preprocessing:
  _target_: Compose
  transforms:
    - {_target_: LoadImaged, keys: image}
    - {_target_: EnsureChannelFirstd, keys: image}
    - {_target_: Orientationd, keys: image, axcodes: RAS, labels: null}
    - {_target_: SpatialPadd, keys: image, spatial_size: [40, 40, 40]}
postprocessing:
  _target_: Compose
  transforms:
    - {_target_: Invertd, keys: pred, orig_keys: image, transform: "@preprocessing"}
    - {_target_: Lambdad, keys: pred, func: "$lambda x: x * @gain"}
"""


@pytest.fixture
def scan(noisy_flair_phantom, oblique_affine):
    return MetaTensor(noisy_flair_phantom[::2, ::2, ::2], affine=torch.from_numpy(oblique_affine))


@pytest.fixture
def tube_velocity(oblique_affine):
    positions = torch.arange(14.0) - 7
    velocity = 0.02 * torch.randn(3, 14, 14, 10, generator=torch.Generator().manual_seed(0))
    velocity[2] += 0.8 * (1 - (positions[:, None] ** 2 + positions**2) / 16).relu()[..., None]
    return MetaTensor(velocity, affine=torch.from_numpy(oblique_affine))


def scale(keys, factor):
    return transforms.Lambdad(keys, lambda volume: factor * volume)


def apply_preprocessing(transform):
    return TransformChain("preprocessing", transform, ["image"])(
        {"image": MetaTensor(torch.ones(1, 4, 4, 4))}
    )


@pytest.mark.filterwarnings("ignore:parsing config_file")
def test_zoo_overlay_takes_effect_and_a_changed_one_is_run_again(
    tmp_path, monkeypatch, flair_bundle, scan, default_predictor
):
    monkeypatch.setattr(sys, "path", list(sys.path))
    write_nifti(tmp_path / "head.nii.gz", scan)
    (tmp_path / "overlay.yaml").write_text(ZOO_OVERLAY)
    result_path = tmp_path / "out/head/head_denoised.nii.gz"

    def run_workflow(**overrides):
        workflow = create_workflow(
            config_file=[
                str(flair_bundle / "configs/inference.yaml"),
                str(tmp_path / "overlay.yaml"),
            ],
            workflow_type="inference",
            logging_file=False,
            bundle_root=str(flair_bundle),
            dataset_dir=str(tmp_path / "head.nii.gz"),
            output_dir=str(tmp_path / "out"),
            **overrides,
        )
        assert workflow.check_properties() == []
        workflow.run()
        return nibabel.load(result_path).get_fdata(), result_path.stat().st_ino

    doubled, inode = run_workflow()
    padded = torch.nn.functional.pad(scan.as_tensor(), (7, 7, 4, 4, 6, 6))
    expected = default_predictor.predict({"image": MetaTensor(padded, affine=scan.affine)})
    cropped = expected.volumes["denoised"].numpy()[6:-6, 4:-4, 7:-7]
    np.testing.assert_allclose(doubled, 2 * cropped, atol=1e-3)
    np.testing.assert_allclose(nibabel.load(result_path).affine, scan.affine, atol=1e-4)
    record = json.loads((tmp_path / "out/head/head.json").read_text())
    assert record["settings"]["preprocessing"][3]["type"] == "SpatialPadd"
    assert record["measurements"]["tissue_intensity"] == pytest.approx(
        2 * expected.measurements["tissue_intensity"], rel=0.1
    )
    assert run_workflow()[1] == inode
    np.testing.assert_allclose(run_workflow(gain=4)[0], 2 * doubled)


def test_settings_have_no_entries_without_transforms(
    default_predictor, flow_predictor, mrpet_predictor
):
    for predictor in (default_predictor, flow_predictor, mrpet_predictor):
        assert not {"preprocessing", "postprocessing"} & predictor.settings.keys()


def test_flair_results_return_to_the_input_grid(scan, default_predictor):
    preprocessing = transforms.Compose([scale("image", 10), transforms.Flipd("image", 0)])
    inversion = transforms.Invertd("pred", preprocessing, "image")
    actual = relumen.load(
        "hdngan_flair", preprocessing=preprocessing, postprocessing=inversion
    ).predict({"image": scan})
    expected = default_predictor.predict({"image": scan})
    for name, volume in {**expected.volumes, "input": scan}.items():
        np.testing.assert_allclose(actual.volumes[name] / 10, volume, atol=0.02)
        np.testing.assert_array_equal(actual.volumes[name].affine, scan.affine)
    for name in ("tissue_intensity", "noise_sigma", "removed_rms"):
        assert actual.measurements[name] == pytest.approx(10 * expected.measurements[name], rel=0.1)
    with pytest.raises(relumen.RelumenError, match=r"pred must be on the grid .* Invertd"):
        relumen.load("hdngan_flair", preprocessing=preprocessing)(scan)


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        ("Spacingd", "expected a dictionary transform"),
        (transforms.ScaleIntensity(), "use ScaleIntensityd"),
        (transforms.SaveImaged("image"), "the bundle itself writes"),
        (transforms.LoadImaged("image", reader="NibabelReader"), "reader has no effect"),
        (transforms.LoadImaged(["image", "label"]), "no key label"),
        (transforms.RandFlipd("image"), "is random"),
        (transforms.OneOf([scale("image", 2)]), "is random"),
        (transforms.Transposed("image", (0, 2, 1, 3)), "does not update the affine"),
        (scale("img", 2), "has no effect"),
        ([transforms.Flipd("img", allow_missing_keys=True), scale("image", 2)], "no key img"),
        (transforms.ToNumpyd("image"), "must remain a real MetaTensor"),
        (transforms.RepeatChanneld("image", 2), r"must have the shape \(1, x, y, z\)"),
        (transforms.Lambdad("image", lambda _: 1 / 0), "Lambdad: failed with ZeroDivisionError"),
        (lambda data: [data], "must return one dictionary"),
    ],
)
def test_transform_that_cannot_take_effect_raises(transform, message):
    with pytest.raises(relumen.RelumenError, match=f"^preprocessing: .*{message}"):
        apply_preprocessing(transform)


def test_lazy_operations_are_applied():
    chain = transforms.Compose([transforms.SpatialPadd("image", [6, 6, 6])], lazy=True)
    assert apply_preprocessing(chain)["image"].shape == (1, 6, 6, 6)


def test_settings_depend_on_parameters_and_code_but_not_on_identity():
    def describe_transforms():
        lock = threading.Lock()
        candidates = [
            transforms.Spacingd("image", 1.0),
            transforms.Spacingd("image", 1.5),
            transforms.Spacingd("image", 1.5, mode="nearest"),
            transforms.MaskIntensityd("image", np.zeros((1, 2, 2, 2))),
            transforms.MaskIntensityd("image", np.ones((1, 2, 2, 2))),
            transforms.Lambdad("image", lambda x: x + 1),
            transforms.Lambdad("image", lambda x: x - 1),
            transforms.Lambdad("image", torch.sin),
            transforms.Lambdad("image", torch.cos),
            transforms.Lambdad("image", np.sin),
            transforms.Lambdad("image", np.cos),
            scale("image", 2),
            scale("image", float("nan")),
            transforms.Invertd("image", transforms.Compose([transforms.LoadImaged("image")])),
            transforms.Lambdad("image", lambda _: lock),
        ]
        chains = [TransformChain("preprocessing", item, ["image"]) for item in candidates]
        return [json.dumps(chain.settings, allow_nan=False) for chain in chains]

    *first, first_opaque = describe_transforms()
    *second, second_opaque = describe_transforms()
    assert first == second
    assert len(set(first)) == len(first)
    assert first_opaque != second_opaque


def test_flow_preprocessing_equals_a_transformed_input(tube_velocity, flow_predictor):
    stored = -100 * tube_velocity
    predictor = relumen.load("4dflow_wgan", preprocessing=scale("image", -0.01))
    expected = flow_predictor(-0.01 * stored)
    actual = predictor(stored)
    assert expected[2].max() > 0.6
    assert actual.equal(expected)
    assert actual.affine.equal(expected.affine)


def test_flow_files_and_measurements_describe_the_postprocessed_result(
    tmp_path, tube_velocity, flow_predictor
):
    def clear_upper_half(mask):
        mask[..., 10:] = 0
        return mask

    with h5py.File(tmp_path / "tube.h5", "w") as file:
        file.update(dict(zip("uvw", tube_velocity.numpy()[:, None], strict=True)), dx=[1.0] * 3)
    build_component(
        "4dflow_wgan",
        "evaluator",
        dataset_dir=tmp_path / "tube.h5",
        output_dir=tmp_path,
        formats="hdf5",
        haemodynamics=False,
        postprocessing=[scale("pred", 0.5), transforms.Lambdad("mask", clear_upper_half)],
    ).run()
    with h5py.File(tmp_path / "tube/tube_sr.h5") as file:
        velocity = np.stack([file[name][0] for name in "uvw"])
        mask = file["mask"][0] > 0
    expected = flow_predictor(tube_velocity.as_tensor()).numpy()
    np.testing.assert_allclose(velocity, 0.5 * expected * mask, atol=1e-3)
    assert mask[..., :10].any() and not mask[..., 10:].any()
    measurements = json.loads((tmp_path / "tube/tube.json").read_text())["measurements"]
    assert measurements["lumen_ml"] == pytest.approx([mask.sum() / 8000])
    speed = np.linalg.norm(velocity, axis=0)
    assert measurements["peak_speed_m_s"] == pytest.approx([speed.max()], abs=1e-3)


@pytest.mark.parametrize(
    ("preprocessing", "postprocessing", "message"),
    [
        (transforms.Flipd("image"), None, "do not rotate velocity vectors"),
        (None, transforms.Spacingd("pred", 1.0), "fixed grid"),
        (transforms.ScaleIntensityd("image"), None, "physical unit"),
        (None, transforms.NormalizeIntensityd("pred"), "physical unit"),
    ],
)
def test_flow_rejects_transforms_that_corrupt_vectors(preprocessing, postprocessing, message):
    with pytest.raises(relumen.RelumenError, match=message):
        FlowProcessing(preprocessing, postprocessing)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"preprocessing": transforms.Lambdad("image", transforms.Flip(0))}, "fixed grid"),
        ({"preprocessing": scale("magnitude", 2)}, "no key magnitude"),
        ({"postprocessing": scale("pred", 100)}, "must remain in m/s"),
    ],
)
def test_flow_rejects_invalid_results(tube_velocity, settings, message):
    with pytest.raises(relumen.RelumenError, match=message):
        relumen.load("4dflow_wgan", **settings)(tube_velocity)


def test_transposed_magnitude_is_rejected(tube_velocity, flow_predictor):
    magnitude = MetaTensor(torch.ones(1, 10, 14, 14))
    with pytest.raises(relumen.RelumenError, match=r"expected \(14, 14, 10\), got \(1, 10, 14"):
        flow_predictor.predict({"velocity": tube_velocity, "magnitude": magnitude})


@pytest.fixture
def kspace():
    image = np.random.default_rng(0).normal(0, 0.02, (2, 12, 16, 14))
    image[:, 2:9, 3:12, 4:11] += 1
    axes = (1, 2, 3)
    return np.fft.fftshift(np.fft.fftn(np.fft.ifftshift(image, axes), axes=axes), axes).astype("c8")


def test_cropped_angiogram_is_written_at_its_position(tmp_path, kspace):
    write_cfl(tmp_path / "case/kspace.cfl", kspace)
    crop = yaml.safe_load(
        "{_target_: SpatialCropd, keys: pred, roi_start: [1, 2, 3], roi_end: [9, 12, 11]}"
    )
    images = []
    for postprocessing in (None, crop):
        build_component(
            "mrpet_vascular",
            "evaluator",
            dataset_dir=tmp_path / "case",
            output_dir=tmp_path / "out",
            method="zero_filling",
            postprocessing=postprocessing,
        ).run()
        image = nibabel.load(tmp_path / "out/case/case_mra.nii.gz")
        images.append(nibabel.Nifti1Image(image.get_fdata(), image.affine))
    expected = images[0].slicer[1:9, 2:12, 3:11]
    np.testing.assert_array_equal(images[1].get_fdata(), expected.get_fdata())
    np.testing.assert_allclose(images[1].header.get_zooms(), expected.header.get_zooms())
    measurements = json.loads((tmp_path / "out/case/case.json").read_text())["measurements"]
    assert "mr_departure" not in measurements
    assert "mr_departure_before_postprocessing" in measurements


def test_mrpet_transforms_apply_to_both_images(scan):
    scans = {"mr": scan, "pet": scan[None].abs()}
    preprocessing = transforms.Compose([transforms.Flipd(["image", "pet"], 1), scale("pet", 2)])
    inversion = transforms.Invertd("pet_pred", preprocessing, "pet")
    settings = {"method": "zero_filling", "preprocessing": preprocessing}
    expected = relumen.load("mrpet_vascular", method="zero_filling").predict(scans).volumes
    predictor = relumen.load("mrpet_vascular", postprocessing=inversion, **settings)
    actual = predictor.predict(scans).volumes
    np.testing.assert_allclose(actual["pet"], 2 * expected["pet"], atol=1e-4)
    np.testing.assert_array_equal(actual["pet"].affine, scan.affine)
    flipped = nibabel.Nifti1Image(expected["mra"].numpy(), scan.affine.numpy()).slicer[:, ::-1]
    np.testing.assert_allclose(actual["mra"], flipped.get_fdata(), atol=1e-4)
    np.testing.assert_allclose(actual["mra"].affine, flipped.affine, atol=1e-4)
    with pytest.raises(relumen.RelumenError, match="pet_pred must be on the grid"):
        relumen.load("mrpet_vascular", **settings).predict(scans)


def test_mrpet_rejects_raw_data_and_the_inversion_of_an_upscaled_result(scan, kspace):
    preprocessing = transforms.Compose([transforms.Flipd("image", 1, allow_missing_keys=True)])
    predictor = relumen.load(
        "mrpet_vascular",
        method="zero_filling",
        mra_upscale=2,
        preprocessing=preprocessing,
        postprocessing=transforms.Invertd("pred", preprocessing, "image"),
    )
    with pytest.raises(relumen.RelumenError, match="has raw data for image"):
        predictor.predict({"mr": create_raw_mr(kspace)})
    with pytest.raises(relumen.RelumenError, match=r"cannot invert pred .* not on the grid"):
        predictor.predict({"mr": scan})
