"""GE's and Philips's private attributes, and cardiac timing."""

import numpy as np
import pytest
import torch
from dicom_files import create_dataset, write_flow_images
from flow_scans import Vessel, simulate_scan
from pydicom import uid
from scipy.spatial.transform import Rotation

from relumen.cli import main
from relumen.flow.inference.cases import find_flow_cases
from relumen.io.flow.hdf5 import get_stored_vencs, open_flow_hdf5

SHAPE = (2, 4, 4, 4)
LPS_VELOCITY_M_S = np.array([0.1, -0.2, 0.3])
SYNTAXES = [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian]


def create_pixels(value, shape=SHAPE):
    return np.full(shape, round(value), np.int16)


def read_series(directory):
    (case,) = find_flow_cases(directory)
    with case.open() as series:
        np.testing.assert_allclose(series.read_velocity(1)[:, 0, 0, 0], LPS_VELOCITY_M_S, atol=1e-3)
        return series


@pytest.mark.parametrize("names", ["LR AP SI", "RL AP IS", "R/L A/P S/I"])
def test_ge_velocity_is_positive_left_posterior_superior(tmp_path, names):
    images = [
        (number, create_pixels(1000 * velocity), {"SeriesDescription": f"4D - {name} Flow"})
        for number, name, velocity in zip((1, 2, 3), names.split(), LPS_VELOCITY_M_S, strict=True)
    ]
    write_flow_images(tmp_path, images, Manufacturer="GE MEDICAL SYSTEMS")
    read_series(tmp_path)


@pytest.mark.parametrize("syntax", SYNTAXES)
def test_ge_collapse_flag_identifies_components_and_magnitude(tmp_path, syntax):
    values_by_flag = {7: 9, 5: 300, 3: 100, 4: -200, 2: 800}
    images = [
        (number, create_pixels(value), {"private": {0x431030: ("SS", flag), 0x1910CC: ("SS", 900)}})
        for number, (flag, value) in enumerate(values_by_flag.items())
    ]
    write_flow_images(tmp_path, images, Manufacturer="GE", SeriesDescription="AP", syntax=syntax)
    series = read_series(tmp_path)
    assert series.read_magnitude(0).max() == 800
    np.testing.assert_allclose(get_stored_vencs(series), 0.9)


def create_philips_image(axis, series_number, source):
    direction = np.eye(3)[axis]
    private = {
        "sequence": {
            0x2005140F: ("SQ", [create_dataset(VelocityEncodingDirection=direction.tolist())])
        },
        "pc_velocity": {0x2001101A: ("FL", (150 * direction).tolist())},
    }[source]
    attributes = {
        "ImageType": ["ORIGINAL", "PRIMARY", "VELOCITY MAP", "P", "PCA"],
        "RescaleSlope": 0.1,
        "RescaleIntercept": -150,
        "private": private,
    }
    return series_number, create_pixels(1500 + 1000 * LPS_VELOCITY_M_S[axis]), attributes


@pytest.mark.parametrize("syntax", SYNTAXES)
@pytest.mark.parametrize("source", ["sequence", "pc_velocity"])
@pytest.mark.parametrize("series_numbers", [(3, 1, 2), (1, 1, 1)])
def test_philips_direction_is_read_from_private_attributes(
    tmp_path, series_numbers, source, syntax
):
    images = [create_philips_image(axis, series_numbers[axis], source) for axis in range(3)]
    write_flow_images(tmp_path, images, Manufacturer="Philips", syntax=syntax)
    np.testing.assert_allclose(get_stored_vencs(read_series(tmp_path)), 1.5)


def write_oblique_jet(directory, jet, venc_m_s):
    """Write a scan whose encoding directions are oblique to its image axes."""
    directions = Rotation.from_rotvec([0.3, -0.35, 0.2]).as_matrix()
    measured = np.einsum("ij,fjxyz->ifxyz", directions, simulate_scan([jet], venc_m_s=4.0)[0])
    images = []
    for axis, values in enumerate((measured + venc_m_s) % (2 * venc_m_s)):
        vector = create_dataset(VelocityEncodingDirection=directions[axis].tolist())
        attributes = create_philips_image(axis, 0, "sequence")[2]
        attributes |= {
            "RescaleIntercept": -100 * venc_m_s,
            "private": {0x2005140F: ("SQ", [vector])},
        }
        images.append((axis + 1, np.round(1000 * values).astype(np.int16), attributes))
    write_flow_images(directory, images, Manufacturer="Philips")


def test_obliquely_encoded_components_are_unwrapped_as_they_were_measured(tmp_path):
    jet = Vessel(4, (0.8, 1.7))
    write_oblique_jet(tmp_path / "low", jet, 1.0)
    write_oblique_jet(tmp_path / "high", jet, 2.0)
    assert main(["flow", str(tmp_path / "low"), "-o", str(tmp_path), "--formats", "hdf5"]) == 0
    with open_flow_hdf5(next(tmp_path.glob("*/*_sr.h5"))) as series:
        result = torch.from_numpy(np.stack([series.read_velocity(0), series.read_velocity(1)]))
    assert jet.measure_flow_rates(result) == pytest.approx(jet.flow_rates_ml_s, rel=0.05)

    output = tmp_path / "dual.h5"
    assert main(["unwrap", str(tmp_path / "low"), str(tmp_path / "high"), "-o", str(output)]) == 0
    expected = simulate_scan([jet], venc_m_s=4.0)[0][1]
    with open_flow_hdf5(output) as series:
        np.testing.assert_allclose(series.read_velocity(1), expected, atol=0.002)


@pytest.mark.parametrize(("contrasts", "expected"), [(["PCA", "FFE"], [800]), (["PCA"], [])])
def test_philips_angiogram_is_not_a_magnitude(tmp_path, contrasts, expected):
    images = [create_philips_image(axis, axis + 1, "sequence") for axis in range(3)]
    for contrast in contrasts:
        attributes = {"ImageType": ["ORIGINAL", "PRIMARY", f"M_{contrast}", "M", contrast]}
        images.append((1, create_pixels(800 if contrast == "FFE" else 9), attributes))
    write_flow_images(tmp_path, images, Manufacturer="Philips")
    assert [stack[0].max() for stack in read_series(tmp_path).magnitudes] == expected


@pytest.mark.parametrize(
    ("attributes", "expected_period_s"),
    [
        ({"NominalInterval": 900, "HeartRate": 60}, 0.9),
        ({"HeartRate": 75}, 0.8),
        ({"NominalInterval": 300}, 0.7),
        ({}, 0.7),
    ],
)
def test_uneven_trigger_times_and_the_period_are_read(tmp_path, attributes, expected_period_s):
    images = [
        (number, create_pixels(1000 * velocity, (3, 4, 4, 4)), {"SeriesDescription": name})
        for number, name, velocity in zip(
            (1, 2, 3), ("LR", "AP", "SI"), LPS_VELOCITY_M_S, strict=True
        )
    ]
    write_flow_images(tmp_path, images, (20, 120, 420), Manufacturer="GE", **attributes)
    timing = read_series(tmp_path).timing
    assert timing.times == pytest.approx([0, 0.1, 0.4])
    assert timing.period == pytest.approx(expected_period_s)
    assert timing.frame_duration_s is None
