import numpy as np
import pytest
from dicom_files import FLOW_AFFINE, LPS_TO_RAS, write_flair, write_flow

from relumen import RelumenError
from relumen.flow.data.velocity_convention import VelocityConvention
from relumen.flow.inference.cases import find_flow_cases


def assert_flow_equals(directory, flow, scale=1, **open_options):
    (case,) = find_flow_cases(directory)
    with case.open(**open_options) as series:
        velocity = np.stack([series.read_velocity(frame) for frame in range(series.frame_count)])
        np.testing.assert_allclose(scale * velocity, flow, atol=1e-3)
        np.testing.assert_allclose(series.affine, LPS_TO_RAS @ FLOW_AFFINE, atol=1e-5)
        assert series.timing.frame_duration_s == 0.05
        assert series.read_magnitude(0).max() == 800


@pytest.mark.parametrize("vendor", ["siemens", "philips", "ge", "enhanced"])
def test_vendor_velocity_is_converted_to_m_s_along_array_axes(tmp_path, vendor):
    write_flair(tmp_path)
    assert_flow_equals(tmp_path, write_flow(tmp_path, vendor))


def test_unsigned_direction_requires_dicom_directions(tmp_path):
    flow = write_flow(tmp_path, "siemens", ["in", "rl", "pa"])
    with pytest.raises(RelumenError, match=r"give dicom_directions.*series 11.*series 13"):
        assert_flow_equals(tmp_path, flow)
    assert_flow_equals(tmp_path, flow, dicom_directions=["fh", "rl", "pa"])


@pytest.mark.parametrize(
    ("vendor", "setting", "scale"),
    [("siemens", {"venc_m_s": 1.5}, 1), ("other", {"velocity_unit": "mm/s"}, 1e-3)],
)
def test_unknown_scale_requires_venc_or_unit(tmp_path, vendor, setting, scale):
    flow = write_flow(tmp_path, vendor, [""] * 3)
    directions = ["fh", "rl", "pa"]
    with pytest.raises(RelumenError, match=f"give {next(iter(setting))}"):
        assert_flow_equals(tmp_path, flow, dicom_directions=directions)
    assert_flow_equals(
        tmp_path, flow, scale, convention=VelocityConvention(**setting), dicom_directions=directions
    )


def test_velocity_unit_is_rejected_for_scaled_velocity(tmp_path):
    with pytest.raises(RelumenError, match="leave velocity_unit out"):
        assert_flow_equals(
            tmp_path, write_flow(tmp_path, "ge"), convention=VelocityConvention("mm/s")
        )


def test_missing_component_is_rejected(tmp_path):
    flow = write_flow(tmp_path, "enhanced")
    (tmp_path / "S12.dcm").unlink()
    with pytest.raises(RelumenError, match="has 2 velocity components"):
        assert_flow_equals(tmp_path, flow)
