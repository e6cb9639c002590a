"""The reports' static images, and the size limits of their viewers."""

import base64
import io
import json
import re
import tracemalloc
import zlib
from dataclasses import replace

import numpy as np
import pytest
import torch
from monai.data import MetaTensor
from nibabel import affines
from PIL import Image
from skimage.measure import marching_cubes, mesh_surface_area

from relumen.data.volume import create_volume, mark_orientation
from relumen.flair.inference.report import render_flair_report
from relumen.flow.inference.report import render_flow_report
from relumen.flow.inference.speed_recorder import SpeedRecorder
from relumen.inference.predictor import Prediction
from relumen.mrpet.data.pet_acquisition import PetImage
from relumen.mrpet.inference.report import render_mrpet_report
from relumen.reporting.surface import Surface, SurfaceMap, simplify_surface
from relumen.reporting.volume_viewer import FrameVoxels, VolumeSeries, create_volume_viewer

PROVENANCE = {
    "bundle": "a",
    "bundle_version": "1",
    "weights_sha256": "",
    "settings": {"method": "b"},
}
FLAIR_MEASUREMENTS = {"tissue_intensity": 1.0, "removed_rms": 0.1}
# The array's axes point to inferior, left and anterior.
AFFINE = np.array([[0, -1.0, 0, 15.5], [0, 0, 1, -19.5], [-2, 0, 0, 15], [0, 0, 0, 1]])


def read_images(report_html):
    pngs = re.findall(r'src="data:image/png;base64,([^"]*)', report_html)
    return [np.asarray(Image.open(io.BytesIO(base64.b64decode(png)))) for png in pngs]


def read_configs(report_html):
    return [json.loads(text) for text in re.findall(r'application/json">(.*?)</', report_html)]


def create_octant_phantom():
    """Return tissue of 1, which is 2 in the right, anterior and superior octant."""
    points = affines.apply_affine(AFFINE, np.moveaxis(np.indices((16, 32, 40)), 0, -1))
    return create_volume(1 + (points > -2).all(-1), AFFINE)


def create_series(frames, **fields):
    labels = [str(index) for index in range(len(frames))]
    series = VolumeSeries("", "", frames.__getitem__, np.eye(4), True, (0, 1), frame_labels=labels)
    return replace(series, **fields)


def test_static_images_show_right_anterior_and_superior_where_they_are_labelled():
    scan = create_octant_phantom()
    report_html = render_flair_report("a", scan, scan, FLAIR_MEASUREMENTS, PROVENANCE)
    for image in read_images(report_html)[::3]:
        assert image[0, -1] == 255 > max(image[0, 0], image[-1, -1])
    labels = re.findall(r'class="edge (?:right|top)">(.)', report_html)
    assert "".join(labels) == "RA" * 3 + "RS" * 3 + "AS" * 3


def test_report_of_an_unoriented_scan_has_no_anatomical_names():
    scan = mark_orientation(create_octant_phantom(), is_known=False)
    report_html = render_flair_report("a", scan, scan, FLAIR_MEASUREMENTS, PROVENANCE)
    assert not re.search('class="edge|>Axial', report_html)
    assert not read_configs(report_html)[0]["is_oriented"]


def test_report_without_a_viewer_has_no_script():
    scan = create_octant_phantom()
    report_html = render_flair_report(
        "a", scan, scan, FLAIR_MEASUREMENTS, PROVENANCE, with_viewer=False
    )
    assert "<script" not in report_html and len(read_images(report_html)) == 9


@pytest.mark.parametrize("shape", [(200, 200, 200), (2500, 2500, 1)])
def test_page_of_incompressible_voxels_is_under_15_mb(shape):
    rng = np.random.default_rng(0)
    scan, result = (create_volume(1.8 * rng.random(shape, np.float32), np.eye(4)) for _ in range(2))
    measurements = {"tissue_intensity": 1.0, "removed_rms": 0.3}
    report_html = render_flair_report("a", scan, result, measurements, PROVENANCE)
    assert len(report_html.encode()) < 15e6
    assert "It is downsampled" in report_html


def test_mrpet_images_get_input_and_residual_layers():
    mr = create_octant_phantom()
    pet = PetImage(MetaTensor(torch.stack([mr.as_tensor(), 3 * mr.as_tensor()]), affine=mr.affine))
    mra = create_volume(mr.numpy().repeat(2, 1), AFFINE @ np.diag([1, 0.5, 1, 1]))
    prediction = Prediction({"mra": mra, "pet": pet.frames}, {})
    scans = {"mr": mr, "pet": pet}
    report_html = render_mrpet_report("a", prediction, "SUV", [], PROVENANCE, scans=scans)
    mra_config, pet_config = read_configs(report_html)
    assert mra_config["has_input"] and mra_config["factors"] == [1, 2, 1]
    assert mra_config["starts_with_projection"] and mra_config["is_oriented"]
    assert pet_config["has_input"] and pet_config["initial_frame"] == 1
    assert [frame["result"]["maximum"] for frame in pet_config["frames"]] == [2, 6]


def test_flow_input_projection_shows_a_vessel_in_noise():
    velocity = np.random.default_rng(0).uniform(-1, 1, (3, 24, 24, 24))
    vessel = np.zeros((3, 48, 48, 48))
    vessel[0, :, 18:30, 18:30] = 0.8
    velocity[:, :, 9:15, 9:15] = vessel[:, ::2, 18:30:2, 18:30:2]
    volumes = {"input": velocity, "velocity": vessel, "mask": vessel[0] > 0}
    keys = ("lumen_ml", "mean_speed_m_s", "peak_speed_m_s", "background_m_s", "non_finite_voxels")
    peak = Prediction({key: MetaTensor(v) for key, v in volumes.items()}, dict.fromkeys(keys, 0.8))
    projection = read_images(render_flow_report("a", peak, 0, PROVENANCE))[3]
    assert projection[11:13].mean() > 220 and projection[:7].mean() < 110


def test_quantisation_keeps_the_windows_contrast_beside_an_outlier_and_a_nan():
    voxels = np.linspace(0, 1, 1000, dtype=np.float32).reshape(10, 10, 10)
    voxels[0, 0, :2] = 1e6, np.nan
    viewer = create_volume_viewer(create_series([FrameVoxels(voxels)]))
    differences = np.frombuffer(zlib.decompress(base64.b64decode(viewer.blobs[0])), np.uint8)
    codes = differences.cumsum(dtype=np.uint8)
    assert codes[0] == codes.max() and codes[1] == 0
    assert (np.diff(codes[2:].astype(int)) >= 0).all() and len(set(codes)) > 120
    assert viewer.config["frames"][0]["result"]["maximum"] == 1e6


def test_reduced_series_keeps_its_initial_frame_and_its_position():
    rng = np.random.default_rng(0)
    frames = [
        FrameVoxels(rng.random((42, 42, 42), np.float32), rng.random((21, 21, 21), np.float32))
        for _ in range(20)
    ]
    roi = (slice(5, 42), slice(10, 42), slice(0, 42))
    viewer = create_volume_viewer(create_series(frames, initial_frame=7, roi=roi), 100_000)
    config = viewer.config
    assert 30_000 < viewer.byte_count <= 100_000
    assert config["frames"][config["initial_frame"]]["label"] == "7"
    assert f"{len(config['frames'])} of 20 frames" in viewer.note
    assert "cropped from 42 x 42 x 42 to 38 x 32 x 42" in viewer.note
    assert "downsampled" in viewer.note
    assert np.array(config["affine"])[:3, 3].tolist() == [4, 10, 0]
    extents = np.diag(config["affine"])[:3] * config["shape"]
    assert extents == pytest.approx([38, 32, 42], abs=4)


def test_flow_viewers_memory_does_not_grow_with_the_frame_count(tmp_path):
    velocity = np.random.default_rng(0).random((3, 48, 48, 48), np.float32)

    def measure_peak_bytes(frame_count):
        tracemalloc.start()
        with (tmp_path / "speeds").open("w+b") as file:
            speeds = SpeedRecorder(file, velocity.shape[1:])
            for _ in range(frame_count):
                speeds.add(velocity, velocity[:, ::2, ::2, ::2])
            series = create_series(range(frame_count), read_frame=speeds.read_frame)
            create_volume_viewer(series, 300_000)
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak_bytes

    assert measure_peak_bytes(40) < 1.2 * measure_peak_bytes(4)


def test_simplified_surface_keeps_its_area_and_its_values():
    points, faces, *_ = marching_cubes(np.linalg.norm(np.indices((44,) * 3) - 21.5, axis=0), 20)
    surface = Surface(points, faces, {"x": SurfaceMap(points[:, 0], 1)})
    points, faces, maps = simplify_surface(surface, 3000)
    assert 1000 < len(faces) <= 3000
    assert mesh_surface_area(points, faces) == pytest.approx(4 * np.pi * 20**2, rel=0.03)
    assert maps["x"].values == pytest.approx(points[:, 0])
