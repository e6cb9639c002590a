import csv
import json

import networkx
import nibabel
import numpy as np
import pytest
from monai.transforms import Spacingd
from PIL import Image
from vessel_phantom import (
    ENDPOINTS_MM,
    JUNCTION_MM,
    RADII_MM,
    compute_distances,
    create_affine,
    sample_bifurcation,
)
from vtkmodules.util.numpy_support import vtk_to_numpy
from vtkmodules.vtkIOLegacy import vtkPolyDataReader

from relumen.bundle.loader import build_component
from relumen.cli import main
from relumen.data.volume import create_volume, get_axis_directions
from relumen.io.nifti import write_nifti
from relumen.metrics.vessel_graph import build_vessel_graph
from relumen.metrics.vessel_tree import VesselTree
from relumen.mrpet.inference.predictor import MrPetPrediction, MrPetPredictor
from relumen.mrpet.inference.projections import write_projections
from relumen.mrpet.inference.vessel_files import write_vessel_files
from relumen.mrpet.inference.vessel_segmenter import VesselSegmenter

SHAPE = (64, 54, 44)


@pytest.fixture(scope="module")
def phantom(oblique_affine):
    affine = create_affine(SHAPE, (0.5, 0.6, 0.8), get_axis_directions(oblique_affine))
    voxels, mask = sample_bifurcation(SHAPE, affine)
    return voxels + np.random.default_rng(0).normal(0, 8, SHAPE).astype("f4"), mask, affine


def run_case(directory, voxels, affine, *options, name="a"):
    nibabel.Nifti1Image(voxels, affine).to_filename(directory / f"{name}.nii")
    command = ["mrpet", str(directory / f"{name}.nii"), "-o", str(directory / "out")]
    assert main([*command, "--method=sense", *options]) == 0
    return json.loads((directory / "out" / name / f"{name}.json").read_text())


def read_polydata(path):
    reader = vtkPolyDataReader()
    reader.SetFileName(str(path))
    reader.Update()
    assert reader.GetErrorCode() == 0 and "SPACE=RAS" in reader.GetHeader()
    return reader.GetOutput()


def test_vessel_files_match_an_oblique_anisotropic_bifurcation(tmp_path, phantom):
    voxels, expected_mask, affine = phantom
    assert "a_vessels.nii.gz" not in run_case(tmp_path, voxels, affine)["files"]
    record = run_case(tmp_path, voxels, affine, "--vessels")
    assert record["settings"]["vessels"] and record["status"] == "ok"
    assert {"a_thumbnail.png", "a_mip_axial.png"} <= record["files"].keys()

    mask_image = nibabel.load(tmp_path / "out/a/a_vessels.nii.gz")
    mask = np.asarray(mask_image.dataobj)
    assert mask.dtype == np.uint8
    np.testing.assert_allclose(mask_image.affine, affine, atol=1e-4)
    assert 2 * mask[expected_mask].sum() / (mask.sum() + expected_mask.sum()) > 0.95

    graph = networkx.node_link_graph(
        json.loads((tmp_path / "out/a/a_centrelines.json").read_text())
    )
    assert sorted(degree for _, degree in graph.degree) == [1, 1, 1, 3]
    for node, values in graph.nodes.items():
        expected = ENDPOINTS_MM if graph.degree(node) == 1 else JUNCTION_MM[None]
        assert np.linalg.norm(expected - values["position_mm"], axis=1).min() < max(RADII_MM)
    lengths_mm = np.linalg.norm(ENDPOINTS_MM - JUNCTION_MM, axis=1)
    edges = sorted(graph.edges.values(), key=lambda edge: -edge["mean_radius_mm"])
    for index, edge in enumerate(edges):
        assert compute_distances(np.array(edge["points_mm"]), ENDPOINTS_MM[index]).mean() < 0.5
        assert edge["mean_radius_mm"] == pytest.approx(RADII_MM[index], abs=0.25)
        assert edge["length_mm"] == pytest.approx(lengths_mm[index], abs=RADII_MM[index])
    with (tmp_path / "out/cases.csv").open() as file:
        (row,) = csv.DictReader(file)
    assert float(row["vessel_length_mm"]) == pytest.approx(lengths_mm.sum(), rel=0.05)
    assert float(row["vessel_volume_ml"]) == pytest.approx(expected_mask.sum() * 0.24e-3, rel=0.05)

    polydata = read_polydata(tmp_path / "out/a/a_centrelines.vtk")
    for *_, index, edge in graph.edges(keys=True, data=True):
        cell = polydata.GetCell(index)
        points_mm = vtk_to_numpy(cell.GetPoints().GetData())
        np.testing.assert_allclose(points_mm, edge["points_mm"], atol=1e-3)
        radii_mm = vtk_to_numpy(polydata.GetPointData().GetArray("radius_mm"))[cell.GetPointId(0) :]
        np.testing.assert_allclose(radii_mm[: len(points_mm)], edge["radii_mm"], atol=1e-3)


def test_dynamic_angiogram_includes_the_vessels_of_every_frame(tmp_path, phantom, monkeypatch):
    voxels, _, affine = phantom
    frames = np.stack([sample_bifurcation(SHAPE, affine, [index])[0] for index in range(3)])
    prediction = MrPetPrediction({"mra": create_volume(frames, affine)}, {})
    monkeypatch.setattr(MrPetPredictor, "predict", lambda *_: prediction)
    measurements = run_case(tmp_path, voxels, affine, "--vessels")["measurements"]
    assert measurements["vessel_branch_count"] == 3
    assert nibabel.load(tmp_path / "out/a/a_vessels.nii.gz").shape == SHAPE


def test_pet_case_has_a_thumbnail_and_no_vessel_files(tmp_path, phantom):
    record = run_case(tmp_path, phantom[0][::2, ::2, ::2], np.eye(4), "--vessels", name="suv")
    assert set(record["files"]) == {"suv_pet.nii.gz", "suv_report.html", "suv_thumbnail.png"}


def test_single_slice_is_segmented_in_its_plane(tmp_path):
    x, y = 0.5 * np.indices((60, 60))
    is_vessel = (abs(y - 0.4 * x - 8) < 2 * np.hypot(1, 0.4))[..., None]
    record = run_case(tmp_path, 100 + 400.0 * is_vessel, np.diag([0.5, 0.5, 0.5, 1]), "--vessels")
    assert [name for name in record["files"] if "mip" in name] == ["a_mip_axial.png"]
    (edge,) = json.loads((tmp_path / "out/a/a_centrelines.json").read_text())["edges"]
    assert edge["mean_radius_mm"] == pytest.approx(2, abs=0.25)
    assert edge["length_mm"] == pytest.approx(30 * np.hypot(1, 0.4), rel=0.15)


@pytest.mark.parametrize(("intensity", "noise_std"), [(100, 0), (100, 10), (0, 10), (0, 0)])
def test_image_without_vessels_gives_empty_files_and_a_warning(tmp_path, intensity, noise_std):
    voxels = abs(np.random.default_rng(0).normal(intensity, noise_std, (32, 32, 32)))
    measurements, (warning,) = write_vessel_files(
        "a", create_volume(voxels, np.eye(4)), True, tmp_path
    )
    assert warning.check == "no_vessels"
    assert measurements["vessel_volume_ml"] == measurements["vessel_length_mm"] == 0
    assert json.loads((tmp_path / "a_centrelines.json").read_text())["nodes"] == []
    assert read_polydata(tmp_path / "a_centrelines.vtk").GetNumberOfCells() == 0


def test_ring_is_one_closed_branch():
    x, y, z = np.indices((41, 41, 9)) - np.reshape([20, 20, 4], (3, 1, 1, 1))
    graph = build_vessel_graph(VesselTree(np.hypot(np.hypot(x, y) - 15, z) < 2.5), np.eye(4))
    (branch,) = graph.branches
    assert branch.source == branch.target
    assert branch.length_mm == pytest.approx(2 * np.pi * 15, rel=0.03)


def test_scalp_fat_is_excluded_but_not_a_large_artery_or_a_brain_surface():
    x, y, _ = 1.5 * (np.indices((72, 72, 16)) - np.reshape([36, 36, 8], (3, 1, 1, 1)))
    radii_mm = np.hypot(x, y)
    brain = 100.0 * (radii_mm < 48)
    is_artery = np.hypot(x - 38, y) < 2.5
    head = brain + 100 * ((radii_mm > 44) & (radii_mm < 48)) + 500 * is_artery
    affine = np.diag([1.5, 1.5, 1.5, 1])
    segmenter = VesselSegmenter.from_angiogram(create_volume(head, affine))
    assert segmenter.scalp_mask[is_artery].all()
    np.testing.assert_array_equal(segmenter.segment(head), is_artery)
    brain += 500 * is_artery
    assert VesselSegmenter.from_angiogram(create_volume(brain, affine)).scalp_mask is None


def test_projections_have_anatomical_orientation_and_square_pixels(tmp_path):
    affine = np.array([[0, 0, -2.0, 19], [-1, 0, 0, 29.5], [0, 0.5, 0, -14.75], [0, 0, 0, 1]])
    indices = np.moveaxis(np.indices((60, 60, 20)), 0, -1)
    offsets_mm = nibabel.affines.apply_affine(affine, indices) - [10, -15, 5]
    volume = create_volume(abs(offsets_mm).max(-1) < 4, affine)
    write_projections("a", volume, True, tmp_path)
    pixels_per_mm = 512 / 60
    for view, size_mm, right_mm, up_mm in (
        ("axial", (60, 40), 10, -15),
        ("coronal", (30, 40), 10, 5),
        ("sagittal", (30, 60), -15, 5),
    ):
        with Image.open(tmp_path / f"a_mip_{view}.png") as image:
            pixels = np.asarray(image)[20:-20, 20:-20]
        assert np.divide(pixels.shape, pixels_per_mm) == pytest.approx(size_mm, abs=0.1)
        centre_mm = (np.argwhere(pixels > 127).mean(0) - np.divide(pixels.shape, 2)) / pixels_per_mm
        assert centre_mm == pytest.approx([-up_mm, right_mm], abs=0.3)
    write_projections("b", volume, False, tmp_path)
    assert sorted(path.stem for path in tmp_path.glob("b*")) == [f"b_mip_axis{i}" for i in range(3)]


def test_angiogram_resampled_by_postprocessing_gets_a_report(tmp_path, phantom):
    voxels, _, affine = phantom
    write_nifti(tmp_path / "a.nii.gz", create_volume(voxels, affine))
    settings = {"method": "sense", "postprocessing": Spacingd("pred", 1.3)}
    paths = {"dataset_dir": tmp_path / "a.nii.gz", "output_dir": tmp_path / "out"}
    build_component("mrpet_vascular", "evaluator", **paths, **settings).run()
    assert nibabel.load(tmp_path / "out/a/a_mra.nii.gz").header.get_zooms() == pytest.approx(
        [1.3] * 3
    )
    assert (tmp_path / "out/a/a_report.html").is_file()
