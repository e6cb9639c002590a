"""The flow runner's viewers and index columns, on Poiseuille flow."""

import csv
import json
import re

import h5py
import numpy as np
import pytest

from relumen.cli import main

RADIUS_MM = 4


def test_flow_reports_have_viewers_and_the_index_has_measurements(tmp_path):
    x, y, _ = np.indices((14, 14, 20))
    velocity = np.random.default_rng(0).normal(0, 0.01, (3, 2, *x.shape)).astype(np.float32)
    profile = (1 - ((x - 7) ** 2 + (y - 7) ** 2) / RADIUS_MM**2).clip(0)
    velocity[2] += np.multiply.outer([0.5, 1.0], profile)
    (tmp_path / "in").mkdir()
    for name, datasets in (("oriented", {"affine": np.eye(4)}), ("unoriented", {})):
        with h5py.File(tmp_path / "in" / f"{name}.h5", "w") as file:
            file.update(zip("uvw", velocity, strict=True), dx=1.0, **datasets)
    assert main(["flow", str(tmp_path / "in"), "-o", str(tmp_path / "out")]) == 0

    for name, is_oriented in (("oriented", True), ("unoriented", False)):
        report_html = (tmp_path / f"out/{name}/{name}_report.html").read_text(encoding="utf-8")
        speed, wall = map(json.loads, re.findall(r'application/json">(.*?)</', report_html))
        assert speed["is_oriented"] == wall["is_oriented"] == is_oriented
        assert ('class="edge' in report_html) == is_oriented
        maxima = [frame["result"]["maximum"] for frame in speed["frames"]]
        assert maxima == pytest.approx([0.5, 1.0], rel=0.15) and speed["initial_frame"] == 1
    with (tmp_path / "out/cases.csv").open() as file:
        row = next(csv.DictReader(file))
    assert row["vessel_count"] == "1"
    assert float(row["max_peak_velocity_m_s"]) == pytest.approx(1, rel=0.15)
    expected_flow_ml_s = 0.75 / 2 * np.pi * RADIUS_MM**2
    assert float(row["max_mean_flow_ml_s"]) == pytest.approx(expected_flow_ml_s, rel=0.1)
    assert "Largest mean flow" in (tmp_path / "out/index.html").read_text(encoding="utf-8")
