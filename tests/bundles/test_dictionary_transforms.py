"""The dictionary transforms, against the predictors."""

import pickle

import numpy as np
import pytest
import torch
from monai import transforms
from monai.data import DataLoader, Dataset, MetaTensor

import relumen
from examples import compose_flow
from relumen.flair.inference.transforms import DenoiseFlaird
from relumen.flow.inference.transforms import SuperResolveFlowd
from relumen.io.nifti import read_nifti_frames, write_nifti
from relumen.mrpet.inference.transforms import ReconstructMrPetd


@pytest.fixture
def scan(noisy_flair_phantom, oblique_affine):
    affine = torch.from_numpy(oblique_affine)
    return MetaTensor(noisy_flair_phantom[None, ::2, ::2, ::2], affine=affine, meta={"site": "A"})


def test_flair_equals_the_predictor_and_stays_invertible(scan, smooth_predictor):
    flip = transforms.Flipd("image", 0)
    denoise = DenoiseFlaird("image", weights="smooth")
    data = {"image": scan, "label": 3}
    result = transforms.Compose([flip, denoise])(data)
    assert data["image"] is scan
    assert result["label"] == 3
    assert result["image"].meta["site"] == "A"
    assert not result["image"].is_inference()
    restored = flip.inverse(result)["image"]
    np.testing.assert_allclose(restored, smooth_predictor(scan), atol=1e-5)
    np.testing.assert_allclose(restored.affine, scan.affine, atol=1e-9)
    assert len(pickle.dumps(denoise)) < 1000  # without the network


@pytest.mark.filterwarnings("ignore:This (DataLoader will create|process .* is multi-threaded)")
def test_flair_runs_in_a_worker_after_use_in_the_main_process(tmp_path, scan):
    write_nifti(tmp_path / "head.nii.gz", scan)
    load_image = transforms.LoadImaged("image", ensure_channel_first=True)
    transform = transforms.Compose([load_image, DenoiseFlaird("image", device="cpu")])
    dataset = Dataset([{"image": tmp_path / "head.nii.gz"}], transform)
    expected = dataset[0]["image"]
    (batch,) = DataLoader(dataset, num_workers=1, multiprocessing_context="fork", timeout=120)
    np.testing.assert_allclose(batch["image"][0], expected, atol=1e-5)
    np.testing.assert_allclose(batch["image"].affine[0], scan.affine, atol=1e-4)
    assert batch["image"].meta["filename_or_obj"] == [str(tmp_path / "head.nii.gz")]


@pytest.mark.parametrize(
    ("transform_type", "settings", "message"),
    [
        (DenoiseFlaird, {"strenght": 1}, "the nearest is strength"),
        (DenoiseFlaird, {"strength": -1}, "strength: should be"),
        (SuperResolveFlowd, {"formats": "nifti"}, "formats: applies only to a run from files"),
        (ReconstructMrPetd, {"pet_key": "image"}, "a different key for each"),
    ],
)
def test_invalid_setting_raises_on_construction(transform_type, settings, message):
    with pytest.raises(relumen.RelumenError, match=message):
        transform_type("image", **settings)


def test_missing_key_raises_unless_allowed():
    with pytest.raises(KeyError):
        DenoiseFlaird("image")({})
    assert DenoiseFlaird("image", allow_missing_keys=True)({"label": 1}) == {"label": 1}


def test_flow_cycle_equals_the_predictor(oblique_affine, flow_predictor):
    positions = torch.arange(12.0) - 6
    profile = (1 - (positions[:, None] ** 2 + positions**2) / 16).relu()[..., None]
    frames = 0.02 * torch.randn(2, 3, 12, 12, 8, generator=torch.Generator().manual_seed(0))
    frames[:, 2] += 0.8 * profile
    velocity = MetaTensor(frames, affine=torch.from_numpy(oblique_affine), meta={"site": "A"})
    magnitude = (1 + profile).expand(1, 12, 12, 8)
    mask = magnitude > 1.3
    transform = SuperResolveFlowd("v", magnitude_key="m", mask_key="lumen")
    result = transform({"v": velocity, "m": magnitude, "lumen": mask})["v"]
    assert result.equal(flow_predictor(velocity, magnitude, mask))
    assert result.meta["site"] == "A"
    np.testing.assert_allclose(result.affine, oblique_affine / [2, 2, 2, 1])
    for meta in ({}, {"original_affine": oblique_affine}):
        frame = MetaTensor(frames[0], affine=velocity.affine, meta=meta)
        with pytest.raises(relumen.RelumenError, match="changed the array's axes"):
            transform({"v": transforms.Flip(2)(frame), "m": magnitude, "lumen": mask})


def test_flow_example_writes_the_true_velocity_on_the_doubled_grid(tmp_path):
    compose_flow.main(tmp_path)
    result = read_nifti_frames(tmp_path / "tube/tube_sr.nii.gz")
    np.testing.assert_allclose(result.affine, np.diag([0.5, 0.5, 0.5, 1]))
    np.testing.assert_allclose(result.numpy()[:, 24, 24].mean(1), [0, 0, 0.8], atol=0.05)


def test_mrpet_equals_the_predictor(scan, mrpet_predictor):
    image = scan[:, 6:22, 8:24, 6:18].abs()
    result = ReconstructMrPetd("mr", "pet")({"mr": image, "pet": 2 * image})
    expected = mrpet_predictor.predict({"mr": image[0], "pet": 2 * image}).volumes
    assert result["mr"].equal(expected["mra"][None])
    assert result["pet"].equal(expected["pet"])
    for volume in result.values():
        assert volume.meta["site"] == "A"
        np.testing.assert_allclose(volume.affine, image.affine)


def test_mrpet_reconstructs_kspace_with_its_settings(scan):
    kspace = torch.fft.fftshift(torch.fft.fftn(scan))
    settings = {"method": "zero_filling", "mra_upscale": 2}
    result = ReconstructMrPetd("mr", **settings)({"mr": kspace})["mr"]
    assert result.shape == (1, 56, 64, 52)
    assert result[0].equal(relumen.load("mrpet_vascular", **settings)(kspace))
    np.testing.assert_allclose(result.affine, scan.affine.numpy() / [2, 2, 2, 1])
