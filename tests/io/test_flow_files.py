import h5py
import nibabel
import numpy as np
import pytest
from vtkmodules.util.numpy_support import vtk_to_numpy
from vtkmodules.vtkIOHDF import vtkHDFReader

from relumen import RelumenError
from relumen.io.flow.hdf5 import (
    get_stored_vencs,
    open_flow_hdf5,
    open_flow_hdf5_writer,
    split_components,
)
from relumen.io.flow.nifti import open_flow_nifti, open_flow_nifti_writer
from relumen.io.flow.paraview import open_paraview_writer

VELOCITY = np.random.default_rng(0).normal(size=(2, 3, 40, 6, 5)).astype(np.float32)
VELOCITY[0, :, :32] = 0  # an all-zero chunk, which is not written
MASK = (VELOCITY[:, 0] > 0).astype(np.uint8)


def write_frames(writer):
    with writer as write:
        for frame in range(2):
            write(frame, {**split_components(VELOCITY[frame]), "mask": MASK[frame]})


def write_hdf5(path, **overrides):
    with h5py.File(path, "w") as file:
        for key, values in {
            **split_components(VELOCITY.swapaxes(0, 1)),
            "dx": 1.0,
            **overrides,
        }.items():
            if values is not None:
                file[key] = values
    return path


def test_hdf5_round_trip_with_h5py(tmp_path):
    write_frames(open_flow_hdf5_writer(tmp_path / "a.h5", 2, {"dx": [1, 2, 3]}))
    with h5py.File(tmp_path / "a.h5") as file:
        np.testing.assert_array_equal(np.stack([file[key] for key in "uvw"], 1), VELOCITY)
        np.testing.assert_array_equal(file["mask"], MASK)
        assert file.attrs["format_version"] == 1


@pytest.mark.parametrize(
    "dx", [[[1, 1.5, 2]], [[[0.001], [0.0015], [0.002]]], [1, 1.5, 2], [[1, 1.5, 2]] * 2]
)
def test_dx_is_metres_or_millimetres_in_any_shape(tmp_path, dx):
    with open_flow_hdf5(write_hdf5(tmp_path / "a.h5", dx=dx)) as series:
        assert series.spacing_mm == pytest.approx([1, 1.5, 2])


@pytest.mark.parametrize(
    ("stored", "expected"),
    [
        ({"low_venc": [[0.5], [0.6]], "high_venc": 1.2}, [[0.5] * 3, [0.6] * 3]),
        ({"venc_u": [1, 1], "venc_v": [2, 2], "venc_w": [3, 4]}, [[1, 2, 3], [1, 2, 4]]),
        ({"venc": [1, 2, 3]}, [[1, 2, 3]] * 2),
        ({"venc": 2}, [[2] * 3] * 2),
    ],
)
def test_venc_is_broadcast_to_frames_and_directions(tmp_path, stored, expected):
    with open_flow_hdf5(write_hdf5(tmp_path / "a.h5", **stored)) as series:
        assert get_stored_vencs(series).tolist() == expected


@pytest.mark.parametrize(
    ("overrides", "reason"),
    [
        ({"v": None}, "has no dataset `v`"),
        ({"dx": None}, "has no dataset `dx`"),
        ({"dx": [1, 0, 1]}, "`dx` must be"),
        ({"w": np.zeros((2, 40, 6, 4))}, "`w`: has the shape"),
        ({"mag_u": np.zeros((3, 40, 6, 5))}, "`mag_u`: has the shape"),
        ({"u": np.full((2, 40, 6, 5), np.nan)}, "`u`: frame 1 has 1200 values that are not finite"),
    ],
)
def test_invalid_hdf5_error_names_file_and_key(tmp_path, overrides, reason):
    with (
        pytest.raises(RelumenError, match=f"a.h5: {reason}"),
        open_flow_hdf5(write_hdf5(tmp_path / "a.h5", **overrides)) as series,
    ):
        series.read_velocity(1)


def test_nifti_round_trip_with_nibabel_and_relumen(tmp_path, oblique_affine):
    write_frames(open_flow_nifti_writer(tmp_path / "a", 2, oblique_affine, 0.04))
    paths = [tmp_path / f"a_{name}.nii.gz" for name in "uvw"]
    image = nibabel.load(paths[1])
    series = open_flow_nifti(paths, None)
    np.testing.assert_array_equal(image.get_fdata(), np.moveaxis(VELOCITY[:, 1], 0, -1))
    np.testing.assert_allclose(image.affine, oblique_affine, atol=1e-5)
    np.testing.assert_array_equal(series.read_velocity(1), VELOCITY[1])
    assert series.timing.frame_duration_s == pytest.approx(0.04)


def test_vtkhdf_vectors_are_in_world_coordinates(tmp_path, oblique_affine):
    write_frames(open_paraview_writer(tmp_path / "a.vtkhdf", [0, 0.04], (40, 6, 5), oblique_affine))
    reader = vtkHDFReader()
    reader.SetFileName(str(tmp_path / "a.vtkhdf"))
    reader.UpdateTimeStep(0.04)
    image = reader.GetOutput()
    voxel = (35, 4, 1)
    point = image.FindPoint(*(oblique_affine @ [*voxel, 1])[:3])
    axes = oblique_affine[:3, :3] / np.linalg.norm(oblique_affine[:3, :3], axis=0)
    actual = vtk_to_numpy(image.GetPointData().GetArray("velocity"))[point]
    np.testing.assert_allclose(actual, axes @ VELOCITY[1, :, *voxel], atol=1e-5)
    assert vtk_to_numpy(image.GetPointData().GetArray("mask")).sum() == MASK[1].sum()
    assert reader.GetNumberOfSteps() == 2
