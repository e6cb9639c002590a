"""NIfTI headers, read leniently: only the fields that locate and scale the voxels must be valid."""

import numpy as np
from nibabel import Nifti1Header, Nifti2Header

MAX_HEADER_SIZE = Nifti2Header.sizeof_hdr
_QUATERNION_FIELDS = ("quatern_b", "quatern_c", "quatern_d")
_MAX_QUATERNION_NORM = 1.01  # a 180° rotation has the norm 1, which rounding may exceed
_SPACE_UNIT_BITS = 0b000111
_TIME_UNIT_BITS = 0b111000
_MAX_SPACE_UNIT = 3
_MAX_TIME_UNIT = 48


def parse_nifti_header(content: bytes) -> Nifti1Header:
    """Parse the start of a NIfTI-1 or NIfTI-2 file. Extensions are ignored."""
    is_nifti2 = content[4:7] == Nifti2Header.single_magic
    header_class = Nifti2Header if is_nifti2 else Nifti1Header
    header = header_class(content[: header_class.sizeof_hdr], check=False)
    if header["magic"].item() != header_class.single_magic:
        raise ValueError("it has no NIfTI magic number")
    # As in the reference library, the voxels start no earlier than the end of the header.
    header["vox_offset"] = max(header_class.single_vox_offset, header["vox_offset"].item())
    if not np.isfinite(header["scl_inter"]):
        header["scl_inter"] = 0
    _clear_unknown_units(header)
    header.check_fix()
    _normalise_quaternion(header)
    _clear_invalid_form(header)
    return header


def has_stated_orientation(header: Nifti1Header) -> bool:
    """Return whether the header has a qform or an sform."""
    return bool(header["qform_code"] or header["sform_code"])


def clear_orientation(header: Nifti1Header) -> None:
    """Leave the voxel size as the header's only geometry."""
    header["qform_code"] = header["sform_code"] = 0
    for field in (*_QUATERNION_FIELDS, "qoffset_x", "qoffset_y", "qoffset_z"):
        header[field] = 0
    header["srow_x"] = header["srow_y"] = header["srow_z"] = 0
    header["pixdim"][0] = 1


def is_valid_affine(affine: np.ndarray) -> bool:
    """Return whether `affine` is finite and invertible."""
    return bool(np.isfinite(affine).all() and np.linalg.matrix_rank(affine[:3, :3]) == 3)


def _clear_unknown_units(header: Nifti1Header) -> None:
    space_unit = int(header["xyzt_units"]) & _SPACE_UNIT_BITS
    time_unit = int(header["xyzt_units"]) & _TIME_UNIT_BITS
    header["xyzt_units"] = (space_unit if space_unit <= _MAX_SPACE_UNIT else 0) + (
        time_unit if time_unit <= _MAX_TIME_UNIT else 0
    )


def _normalise_quaternion(header: Nifti1Header) -> None:
    components = np.array([header[field] for field in _QUATERNION_FIELDS], float)
    if 1 < (norm := np.linalg.norm(components)) <= _MAX_QUATERNION_NORM:
        for field, value in zip(_QUATERNION_FIELDS, components / norm, strict=True):
            header[field] = value


def _clear_invalid_form(header: Nifti1Header) -> None:
    """Disable the qform or the sform if it is invalid, and the other one can replace it."""
    try:
        is_qform_valid = is_valid_affine(header.get_qform())
    except ValueError:
        is_qform_valid = False
    if header["sform_code"] and not is_qform_valid:
        header["qform_code"] = 0
    elif header["qform_code"] and not is_qform_valid:
        raise ValueError("its qform is invalid, and it has no sform")
    elif header["qform_code"] and not is_valid_affine(header.get_sform()):
        header["sform_code"] = 0
