"""Headers that declare more data than the file has, and HDF5 links to other files."""

import gzip
import tracemalloc

import h5py
import nibabel
import numpy as np
import pytest

from relumen import RelumenError
from relumen.io.flow.hdf5 import open_flow_hdf5
from relumen.io.flow.nifti import open_flow_nifti
from relumen.io.nifti import read_nifti, read_nifti_frames
from relumen.io.raw import read_ismrmrd
from relumen.io.raw.cfl import read_cfl


def read_flow(path):
    with open_flow_hdf5(path) as series:
        return series.read_velocity(0)


def write_truncated_nifti(directory):
    header = nibabel.Nifti1Header()
    header.set_data_shape((600, 600, 600))
    (directory / "a.nii.gz").write_bytes(gzip.compress(header.binaryblock + bytes(400)))
    return directory / "a.nii.gz"


def write_truncated_cfl(directory):
    (directory / "a.hdr").write_text("# Dimensions\n512 512 256 32\n")
    (directory / "a.cfl").write_bytes(bytes(8))
    return directory / "a.cfl"


def write_unallocated_flow(directory):
    with h5py.File(directory / "a.h5", "w") as file:
        file["dx"] = 1
        for key in "uvw":
            file.create_dataset(key, (9000, 250, 250, 250), "f4", chunks=True)
    return directory / "a.h5"


def write_oversized_spacing(directory):
    with h5py.File(directory / "a.h5", "w") as file:
        file["u"], file["v"], file["w"] = np.ones((3, 4, 4, 4))
        file.create_dataset("dx", (10**9,), "f8", chunks=True)
    return directory / "a.h5"


@pytest.mark.parametrize(
    ("write", "read"),
    [
        (write_truncated_nifti, read_nifti),
        (write_truncated_nifti, read_nifti_frames),
        (write_truncated_nifti, lambda path: open_flow_nifti([path] * 3, None)),
        (write_truncated_cfl, read_cfl),
        (write_unallocated_flow, read_flow),
        (write_oversized_spacing, read_flow),
    ],
)
def test_oversized_declaration_is_rejected_without_allocating_it(tmp_path, write, read):
    path = write(tmp_path)
    tracemalloc.start()
    try:
        with pytest.raises(RelumenError, match=rf"{path.name}: .*(declares|numbers)"):
            read(path)
        assert tracemalloc.get_traced_memory()[1] < 2e7
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("read", [read_flow, read_ismrmrd])
@pytest.mark.parametrize("link_type", ["link", "soft link", "storage", "virtual"])
def test_hdf5_link_to_another_file_is_rejected(tmp_path, link_type, read):
    external_path = str(tmp_path / "other.h5")
    ones = np.ones((4, 4, 4), "f4")
    with h5py.File(external_path, "w") as file:
        file["u"] = ones
    (tmp_path / "case").mkdir()
    with h5py.File(tmp_path / "case/a.h5", "w") as file:
        file.update({"v": ones, "w": ones, "dx": 1})
        if link_type == "link":
            file["u"] = h5py.ExternalLink(external_path, "u")
        elif link_type == "soft link":
            file["deep/root"] = h5py.ExternalLink(external_path, "/")
            file["u"] = h5py.SoftLink("/deep/root/u")
        elif link_type == "storage":
            file.create_dataset("u", ones.shape, "f4", external=[(external_path, 0, ones.nbytes)])
        else:
            layout = h5py.VirtualLayout(ones.shape, "f4")
            layout[:] = h5py.VirtualSource(external_path, "u", ones.shape)
            file.create_virtual_dataset("u", layout)
    with pytest.raises(RelumenError, match=r"a\.h5: `.*` links to another file"):
        read(tmp_path / "case/a.h5")
