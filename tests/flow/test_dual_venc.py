import h5py
import nibabel
import numpy as np
import pytest

from relumen.cli import main
from relumen.io.flow.hdf5 import open_flow_hdf5

REFERENCE_VELOCITY = np.random.default_rng(0).uniform(-1.4, 1.4, (3, 2, 5, 6, 7))


def wrap_velocity(venc):
    return (REFERENCE_VELOCITY + venc) % (2 * venc) - venc


@pytest.fixture
def dual_venc_scans(tmp_path, monkeypatch):
    """Write low.h5, with a venc for each direction and frame, and high.h5."""
    monkeypatch.chdir(tmp_path)
    low = np.array([[0.3, 0.4], [0.5, 0.5], [0.6, 0.25]])
    for name, vencs in (("low.h5", low), ("high.h5", np.full((3, 2), 1.5))):
        with h5py.File(name, "w") as file:
            file["dx"] = [1.0, 1.0, 2.0]
            for key, values, venc in zip(
                "uvw", wrap_velocity(vencs[..., None, None, None]), vencs, strict=True
            ):
                file[key], file[f"venc_{key}"] = values, venc


def read_unwrapped(path):
    with open_flow_hdf5(path) as series:
        return np.stack([series.read_velocity(frame) for frame in range(2)], 1), series.affine


def test_hdf5_is_unwrapped_with_stored_vencs(dual_venc_scans, tmp_path):
    assert main(["unwrap", "low.h5", "high.h5", "-o", "out.h5"]) == 0
    np.testing.assert_allclose(
        read_unwrapped(tmp_path / "out.h5")[0], REFERENCE_VELOCITY, atol=1e-5
    )


def test_nifti_phase_is_unwrapped_and_affine_is_preserved(tmp_path, oblique_affine):
    for name, venc in (("low.nii", 0.5), ("high.nii", 1.5)):
        phase = (wrap_velocity(venc) * np.pi / venc).transpose(2, 3, 4, 1, 0)
        nibabel.Nifti1Image(phase, oblique_affine).to_filename(tmp_path / name)
    low, high, output = (str(tmp_path / name) for name in ("low.nii", "high.nii", "out.h5"))
    units = ["--velocity-unit=rad", "--low-venc-m-s=0.5", "--high-venc-m-s=1.5"]
    assert main(["unwrap", low, high, "-o", output, *units]) == 0
    velocity, affine = read_unwrapped(tmp_path / "out.h5")
    np.testing.assert_allclose(velocity, REFERENCE_VELOCITY, atol=1e-5)
    np.testing.assert_allclose(affine, oblique_affine, atol=1e-5)


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ("high.h5 low.h5 -o out.h5 --low-venc-m-s 0.5", "the low-venc scan comes first"),
        ("high.h5 low.h5 -o out.h5", "the low-venc scan comes first"),
        ("low.h5 high.h5 -o low.h5", "low.h5: is an input"),
    ],
)
def test_invalid_arguments_are_reported_and_modify_no_files(
    dual_venc_scans, tmp_path, capsys, arguments, reason
):
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert main(["unwrap", *arguments.split()]) == 1
    assert reason in capsys.readouterr().err
    assert before == {path: path.read_bytes() for path in tmp_path.iterdir()}
