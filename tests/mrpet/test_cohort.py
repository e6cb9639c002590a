import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import integrate

from relumen.data.sinogram import Sinogram
from relumen.io.interfile import read_interfile, write_interfile
from relumen.mrpet.data.intensity import estimate_mr_tissue_intensity
from relumen.mrpet.data.labels import Findings
from relumen.mrpet.data.references import Region, find_references
from relumen.mrpet.simulation.cohort.arteries import grow_tree
from relumen.mrpet.simulation.cohort.kinetics import compute_tissue_curve
from relumen.mrpet.simulation.cohort.procedural import create_procedural_sources
from relumen.mrpet.simulation.cohort.sources import load_public_sources
from relumen.mrpet.simulation.cohort.stroke import sample_stroke
from relumen.mrpet.simulation.cohort.subject import generate_subject
from relumen.mrpet.simulation.mr_acquisition import apply_motion_blur
from relumen.mrpet.simulation.protocol import Protocol, get_scan_matrix_reference
from relumen.transforms.grid import interpolate_at


@pytest.fixture(scope="module")
def sources():
    return create_procedural_sources("train")


@pytest.fixture(scope="module")
def strokes(sources):
    rng = np.random.default_rng(0)
    tree = grow_tree(sources.graphs[0], sources.brains[0], sources.atlas, rng)
    trees = [copy.deepcopy(tree) for _ in range(50)]
    return [
        (tree_copy, sample_stroke(tree_copy, sources, bool(index % 2), rng))
        for index, tree_copy in enumerate(trees)
    ]


def test_clot_is_on_labelled_artery_and_hypoperfusion_is_ipsilateral(strokes):
    for tree, stroke in strokes[1::2]:
        name = stroke.findings.occlusion
        assert tree.names[tree.vessels[stroke.clot.argmax()]] == name
        assert not stroke.signal[stroke.clot].any()
        core = stroke.core.as_tensor()
        hypoperfused = stroke.hypoperfused.as_tensor()
        assert core.any() and (hypoperfused >= core).all()
        right_mm = (hypoperfused.argwhere()[:, 0] * 2 + stroke.core.affine[0, 3]).mean()
        assert name == "BA" or (right_mm > 0) == name.endswith("R")


def test_core_volume_decreases_with_collateral_grade(strokes):
    mca_strokes = [
        stroke for _, stroke in strokes[1::2] if stroke.findings.occlusion[:2] in ("M1", "IC")
    ]
    grades, cores = zip(
        *((stroke.findings.collateral_grade, stroke.core.sum().item()) for stroke in mca_strokes),
        strict=True,
    )
    assert np.corrcoef(grades, cores)[0, 1] < -0.5


def test_controls_include_infarcts_stenoses_and_aplastic_arteries(strokes):
    controls = [stroke for _, stroke in strokes[::2]]
    assert not any(
        stroke.clot.any() or stroke.findings.occlusion or stroke.findings.mismatch
        for stroke in controls
    )
    for has_feature in (
        lambda stroke: stroke.core.any(),
        lambda stroke: stroke.findings.stenosis,
        lambda stroke: not stroke.signal.all(),
    ):
        assert 0 < sum(bool(has_feature(stroke)) for stroke in controls) < len(controls)


def test_image_intensities_match_labels(sources):
    subject = generate_subject(sources, "train", 1, voxel_mm=1.5)
    tissue_intensity = estimate_mr_tissue_intensity(subject.mra.as_tensor())
    labels = subject.labels
    assert np.median(interpolate_at(subject.mra, np.array(labels.clot))) < 1.3 * tissue_intensity
    assert (
        np.median(interpolate_at(subject.mra, np.array(labels.patent_arteries["A1_L"])))
        > 2 * tissue_intensity
    )
    core, healthy = (
        subject.pet[2][subject.regions == region].mean() for region in (Region.CORE, Region.BRAIN)
    )
    assert core < 0.5 * healthy


def test_tissue_curve_solves_one_tissue_equation():
    def compute_derivative(time, tissue):
        elapsed_s = max(0, time - 8)
        blood = 1e5 * (
            elapsed_s / 10 * np.exp(1 - elapsed_s / 10) + 0.2 * (1 - np.exp(-elapsed_s / 20))
        )
        return 0.5 / 60 * (blood - tissue / 0.9)

    solved = integrate.solve_ivp(
        compute_derivative, (0, 200), [0], t_eval=[30.5, 199.5], max_step=1
    ).y[0]
    assert compute_tissue_curve(0.5, 8, [30, 1, 168, 1])[1::2] == pytest.approx(solved, rel=0.015)


def test_motion_blur_adds_variance_of_uniform_drift():
    offsets = torch.stack(torch.meshgrid(*[torch.arange(-12.0, 13)] * 3, indexing="ij"))
    blob = torch.exp(-offsets.square().sum(0) / 8)
    blurred = apply_motion_blur(blob + 0j, 6, np.random.default_rng(0)).real
    added_variance = ((blurred - blob) * offsets.square().sum(0)).sum() / blob.sum()
    assert added_variance == pytest.approx(6**2 / 12, rel=0.02)


@pytest.mark.parametrize("bin_mm", [None, 2.5])
def test_interfile_sinogram_round_trip(scanner, tmp_path, bin_mm):
    scanner = replace(scanner, bin_mm=bin_mm)
    counts = np.random.default_rng(0).random((2, *scanner.shape), np.float32)
    write_interfile(tmp_path / "a.hs", Sinogram(counts, scanner, (1, -1, 1)))
    loaded = read_interfile(tmp_path / "a.hs")
    assert (loaded.scanner, loaded.ras_signs) == (scanner, (1, -1, 1)) and (
        loaded.counts == counts
    ).all()


def test_protocol_sets_sampled_fraction_and_total_counts(stroke_cohort):
    subject = find_references(stroke_cohort / "test")[1].read()
    protocol = Protocol(5, 0.125)
    kspace = protocol.simulate_mr(get_scan_matrix_reference(subject), "a").kspace
    assert np.mean(kspace != 0) == pytest.approx(0.2, abs=1e-3)
    assert protocol.simulate_pet(subject, "a").sinogram.counts.sum() == pytest.approx(
        1.35 * 5e6, rel=0.01
    )


def test_public_test_cohort_matches_recorded_values(public_data):
    """Published metrics depend on these subjects and scans, so any change invalidates them."""
    subject = generate_subject(load_public_sources(public_data, "test"), "test", 1)
    assert subject.labels.findings == Findings(
        occlusion="M2_R", stenosis=None, collateral_grade=1, mismatch=True
    )
    kspace = Protocol(10).simulate_mr(get_scan_matrix_reference(subject), "test001").kspace
    means = [subject.mra.mean().item(), subject.pet.mean().item(), np.abs(kspace[:, :, :70]).mean()]
    assert means == pytest.approx([90.69, 2662.2, 0.68613], rel=1e-3)
