import copy
import json
import shutil

import nibabel
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from monai.data import MetaTensor
from scipy import ndimage

import relumen
from relumen.cli import main
from relumen.data.volume import create_volume
from relumen.mrpet.data.references import Region, find_references
from relumen.mrpet.evaluation.metrics import MraScorer, PetScorer
from relumen.mrpet.inference.cases import find_mrpet_cases
from relumen.mrpet.models.joint import resample_to_grid
from relumen.mrpet.reconstruction.mr_guidance import compute_mr_guidance
from relumen.mrpet.simulation.cohort.procedural import create_procedural_sources
from relumen.mrpet.simulation.cohort.subject import generate_subject
from relumen.mrpet.simulation.protocol import Protocol, get_scan_matrix_reference
from relumen.physics.fourier import add_high_frequencies, halve_by_cropping
from relumen.physics.noise import add_rician_noise


@pytest.fixture(scope="module")
def slab():
    """A slab through the circle of Willis, with voxels of 1.5 mm."""
    reference = get_scan_matrix_reference(
        generate_subject(create_procedural_sources("test"), "test", 0, voxel_mm=1.5)
    )
    return create_volume(reference.numpy()[74:90], np.eye(4))


@pytest.fixture(scope="module")
def joint_case(stroke_cohort, tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("joint")
    assert main(["mrpet", str(stroke_cohort / "test/test001"), "-o", str(output_directory)]) == 0
    return output_directory / "test001", find_references(stroke_cohort / "test")[1].read()


def predict_baseline(method, scans):
    return relumen.load("mrpet_vascular", method=method).predict(scans).volumes


def compute_relative_error(image, reference):
    return ((image - reference).norm() / reference.norm()).item()


@pytest.mark.parametrize(("acceleration", "planes"), [(2, 16), (10, 16), (4, 1)])
def test_network_psnr_exceeds_compressed_sensing(mrpet_predictor, slab, acceleration, planes):
    reference = create_volume(slab.numpy()[:planes], np.eye(4))
    scans = {"mr": Protocol(acceleration).simulate_mr(reference, "a")}
    scorer = MraScorer(reference)
    prediction = mrpet_predictor.predict(scans)
    network_result, baseline_result = (
        volumes["mra"].as_tensor()
        for volumes in (prediction.volumes, predict_baseline("wavelet_cs", scans))
    )
    assert scorer.compute_psnr(network_result) > scorer.compute_psnr(baseline_result) + 0.5
    ratio = prediction.measurements["mr_departure"] / prediction.measurements["mr_noise_share"]
    assert 0.7 < ratio < 1.5


def test_result_is_invariant_to_scale_axis_order_and_slab_size(mrpet_predictor, slab, monkeypatch):
    kspace = Protocol(6).simulate_mr(slab, "a").kspace
    expected = mrpet_predictor(kspace).as_tensor()
    assert compute_relative_error(1e9 * mrpet_predictor(1e-9 * kspace).as_tensor(), expected) < 3e-3
    permuted = mrpet_predictor(np.moveaxis(kspace, 1, 3)).as_tensor()
    assert compute_relative_error(permuted.movedim(2, 0), expected) < 3e-3
    monkeypatch.setattr(mrpet_predictor.method.mr.inferer, "slab_voxels", 0)
    monkeypatch.setattr(mrpet_predictor.method.mr.inferer, "min_slab_planes", 8)
    assert 0 < compute_relative_error(mrpet_predictor(kspace).as_tensor(), expected) < 0.01


@given(
    st.tuples(st.integers(1, 9), st.integers(1, 14), st.integers(1, 14)), st.sampled_from([1, 2])
)
def test_grid_and_mean_intensity_are_preserved_for_any_shape(mrpet_predictor, shape, upscale):
    predictor = copy.copy(mrpet_predictor)
    predictor.options = mrpet_predictor.options.model_copy(update={"mra_upscale": upscale})
    constant = create_volume(np.full(shape, 50), np.eye(4))
    result = predictor.predict({"mr": constant, "pet": constant[None]}).volumes
    assert result["mra"].shape == tuple(size * min(size, upscale) for size in shape)
    assert result["mra"].mean().item() == pytest.approx(50, rel=0.1)
    assert result["pet"].shape == (1, *shape)
    assert result["pet"].mean().item() == pytest.approx(50, rel=0.15)


def test_denoising_raises_psnr_of_magnitude_image(mrpet_predictor, slab):
    noisy = add_rician_noise(slab.as_tensor(), 20, np.random.default_rng(0))
    scorer = MraScorer(slab)
    result = mrpet_predictor.predict({"mr": MetaTensor(noisy)}).volumes["mra"].as_tensor()
    assert scorer.compute_psnr(result) > scorer.compute_psnr(noisy) + 3


def test_joint_case_pet_is_calibrated_with_lower_error_than_osem(stroke_cohort, joint_case):
    case_directory, reference = joint_case
    scorer = PetScorer(reference)
    image = nibabel.load(case_directory / "test001_pet.nii.gz")
    np.testing.assert_allclose(image.affine, reference.pet.affine, atol=1e-4)
    network_metrics = scorer.compute_metrics(
        torch.from_numpy(image.get_fdata(dtype="f4")).movedim(-1, 0)
    )
    scans = {"pet": find_mrpet_cases(stroke_cohort / "test/test001")[0].read()["pet"]}
    osem_metrics = scorer.compute_metrics(predict_baseline("sense", scans)["pet"].as_tensor())
    assert network_metrics["pet_error"] < 0.7 * osem_metrics["pet_error"]
    assert network_metrics["background_recovery"] == pytest.approx(1, abs=0.05)
    measurements = json.loads((case_directory / "test001.json").read_text())["measurements"]
    assert measurements["pet_unit"] == "Bq/ml"
    assert measurements["pet_misfit"] == pytest.approx(1, abs=0.05)


def test_hypoperfusion_map_separates_core_from_healthy_tissue(joint_case):
    case_directory, reference = joint_case
    probabilities = nibabel.load(case_directory / "test001_hypoperfusion.nii.gz").get_fdata()
    regions = reference.regions.numpy()
    assert probabilities[regions == Region.CORE].mean() > 0.5
    assert probabilities[regions == Region.BRAIN].mean() < 0.1
    assert (case_directory / "test001_report.html").read_text().count("data:image/png") == 9


def test_findings_are_opt_in_and_report_their_training_data(stroke_cohort, joint_case, tmp_path):
    assert not list(joint_case[0].glob("*findings*"))
    shutil.copy(stroke_cohort / "test/test001/reference_pet.nii.gz", tmp_path / "pet.nii.gz")
    (tmp_path / "case.json").write_text('{"tracer": "15O-water"}')
    assert main(["mrpet", str(tmp_path), "-o", str(tmp_path / "out"), "--findings"]) == 0
    findings = json.loads(next(tmp_path.glob("out/*/*_findings.json")).read_text())
    assert "simulated cases alone" in findings["note"]
    assert findings["trained_on"]["real_labels"] == 0
    assert 0 <= findings["mismatch_score"] <= 1 and "stenosis" not in findings


def test_resampling_mr_to_pet_grid_preserves_position(oblique_affine):
    offsets = np.moveaxis(np.indices((40, 40, 40)), 0, -1) - [10.5, 26.5, 16.5]
    voxels = torch.from_numpy(1 + 0.5 * np.exp(-(offsets**2).sum(-1) / 12)).float()
    mra = MetaTensor(voxels, affine=torch.from_numpy(oblique_affine))
    pet_affine = np.diag([-2.0, 2, 2, 1])
    centre_mm = nibabel.affines.apply_affine(oblique_affine, [10.5, 26.5, 16.5])
    pet_affine[:3, 3] = centre_mm - pet_affine[:3, :3] @ [9, 12, 7]
    to_mr = torch.from_numpy(np.linalg.solve(oblique_affine, pet_affine)).float()[None]
    for resampled in (
        compute_mr_guidance(mra, (20, 22, 18), pet_affine)[0],
        resample_to_grid(voxels[None, None], to_mr, (20, 22, 18))[0, 0],
    ):
        excess = (resampled - 1).relu().numpy()
        assert ndimage.center_of_mass(excess) == pytest.approx([9, 12, 7], abs=0.03)


def test_added_detail_preserves_measured_kspace():
    generator = torch.Generator().manual_seed(0)
    image, detail = (torch.rand(n, 3 * n, 5 * n, generator=generator) for n in (3, 6))
    upsampled = add_high_frequencies(image, detail)
    torch.testing.assert_close(halve_by_cropping(upsampled).real, image)
    torch.testing.assert_close(add_high_frequencies(halve_by_cropping(detail).real, detail), detail)
