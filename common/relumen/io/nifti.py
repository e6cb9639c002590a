"""NIfTI files to and from volumes."""

import gzip
import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from typing import IO, Any

import nibabel
import numpy as np
from isal import igzip
from monai.data import MetaTensor
from nibabel.arrayproxy import ArrayProxy
from numpy.typing import NDArray

from relumen.data.volume import create_volume, has_orientation, mark_orientation
from relumen.errors import RelumenError, wrap_errors
from relumen.io.atomic import write_bytes
from relumen.io.nifti_header import (
    MAX_HEADER_SIZE,
    clear_orientation,
    has_stated_orientation,
    is_valid_affine,
    parse_nifti_header,
)

MAX_VOXELS = 2**28  # a whole head at 0.4 mm has 2**27
HEADER_KEY = "nifti_header"
_GEOMETRY_FIELDS = (
    *("pixdim", "xyzt_units", "dim_info", "qform_code", "sform_code", "srow_x", "srow_y", "srow_z"),
    *("quatern_b", "quatern_c", "quatern_d", "qoffset_x", "qoffset_y", "qoffset_z"),
)
_MAX_COMPRESSION_RATIO = 1032  # the limit of the DEFLATE format
_GZIP_MAGIC = b"\x1f\x8b"
logger = logging.getLogger(__name__)
_MM_PER_UNIT = {"meter": 1000.0, "micron": 0.001}


def get_nifti_stem(path: Path) -> str | None:
    """Return the file's name without `.nii` or `.nii.gz`, or None if it has neither suffix."""
    for extension in (".nii.gz", ".nii"):
        if path.name.lower().endswith(extension):
            return path.name[: -len(extension)]
    return None


def read_nifti(path: Path) -> MetaTensor:
    """Read one 3D volume as float32, with the header's slope and offset applied."""
    with wrap_nifti_errors(path):
        image = open_nifti(path)
        shape = _validate_single_volume(image, path)
        voxels = _read_voxels(image, path).reshape(shape, order="F")
        volume = create_volume(voxels, get_affine_mm(image))
    volume.meta[HEADER_KEY] = image.header
    return mark_orientation(volume, has_stated_orientation(image.header))


def read_nifti_frames(path: Path) -> MetaTensor:
    """Read a volume or a series of them as (frames, x, y, z), in float32."""
    with wrap_nifti_errors(path):
        image = open_nifti(path)
        shape = (*image.shape, 1, 1, 1)[:4]
        if not 0 < math.prod(shape) == math.prod(image.shape) <= 4 * MAX_VOXELS:
            raise RelumenError(
                f"{path}: its shape {image.shape} is not up to four axes "
                f"of 1 to {4 * MAX_VOXELS:,} voxels in all"
            )
        check_header(image, path)
        voxels = _read_voxels(image, path).reshape(shape, order="F")
        frames = create_volume(np.moveaxis(voxels, 3, 0), get_affine_mm(image))
    return mark_orientation(frames, has_stated_orientation(image.header))


def open_nifti(path: Path, keep_file_open: bool = False) -> nibabel.Nifti1Image:
    """Read the header, and return an image whose voxels are read on demand."""
    header = read_nifti_header(path)
    source: Any = path
    if (is_compressed := _is_gzip(path)) != (path.suffix.lower() == ".gz"):
        # nibabel chooses its decompressor by the extension.
        source = BytesIO(path.read_bytes())
        source = gzip.GzipFile(fileobj=source) if is_compressed else source
    voxels = ArrayProxy(source, header, mmap=False, keep_file_open=keep_file_open)
    is_nifti2 = isinstance(header, nibabel.Nifti2Header)
    image_class = nibabel.Nifti2Image if is_nifti2 else nibabel.Nifti1Image
    return image_class(voxels, header.get_best_affine(), header)


def write_nifti(path: Path, volume: MetaTensor, like: MetaTensor | None = None) -> None:
    """Write a float32 `.nii.gz`, with the qform and sform of the file that `like` was read from.

    `volume` is (x, y, z) or (frames, x, y, z). A single frame is stored as 3D.
    """
    source = None if like is None else like.meta.get(HEADER_KEY)
    if source is None:
        voxels = volume.numpy()
        if voxels.ndim == 4:
            voxels = np.moveaxis(voxels, 0, -1) if len(voxels) > 1 else voxels[0]
        image = nibabel.Nifti1Image(voxels, volume.affine.numpy())
        image.header.set_xyzt_units("mm")
        if not has_orientation(volume):
            clear_orientation(image.header)
            image = nibabel.Nifti1Image(voxels, None, image.header)
    else:
        # Only geometry is copied: the free-text fields and extensions may name the patient.
        image = nibabel.Nifti1Image(volume.numpy().reshape(source.get_data_shape()), None)
        for field in _GEOMETRY_FIELDS:
            image.header[field] = source[field]
    write_bytes(path, igzip.compress(image.to_bytes(), compresslevel=1, mtime=0))


@contextmanager
def wrap_nifti_errors(path: Path) -> Iterator[None]:
    """Raise if `path` is no file, and convert errors in the block to a `RelumenError`."""
    if not path.is_file():
        raise RelumenError(f"{path}: no such file")
    with wrap_errors(f"{path}: truncated, damaged or not a NIfTI file"):
        yield


def get_affine_mm(image: nibabel.Nifti1Image) -> NDArray[np.float64]:
    """Return the image's affine, converted from the header's spatial unit to millimetres."""
    scale = _MM_PER_UNIT.get(image.header.get_xyzt_units()[0], 1.0)
    return np.asarray(np.diag([scale, scale, scale, 1]) @ image.affine)


def check_header(image: nibabel.Nifti1Image, path: Path) -> None:
    """Validate the data type, the affine and the declared size, and warn of conflicting forms."""
    if image.get_data_dtype().kind not in "iuf":
        raise RelumenError(f"{path}: holds complex or colour voxels, not real numbers")
    if not is_valid_affine(image.affine):
        raise RelumenError(f"{path}: the affine in its header is singular or not finite")
    declared_bytes = math.prod(image.shape) * image.get_data_dtype().itemsize
    if declared_bytes > path.stat().st_size * (_MAX_COMPRESSION_RATIO if _is_gzip(path) else 1):
        raise RelumenError(
            f"{path}: truncated: its header declares {declared_bytes:,} bytes of voxels"
        )
    if has_conflicting_affines(image.header):
        logger.warning("%s: its qform and sform disagree, and the sform is used", path)


def read_nifti_header(path: Path) -> nibabel.Nifti1Header:
    """Read the header of a plain or gzipped file."""
    with wrap_nifti_errors(path), _open_stream(path) as stream:
        return parse_nifti_header(stream.read(MAX_HEADER_SIZE))


def has_conflicting_affines(header: nibabel.Nifti1Header) -> bool:
    """Return whether the qform and the sform are both set, and differ."""
    qform = header.get_qform(coded=True)[0]
    sform = header.get_sform(coded=True)[0]
    return qform is not None and sform is not None and not np.allclose(qform, sform, atol=0.1)


def _read_voxels(image: nibabel.Nifti1Image, path: Path) -> NDArray[Any]:
    """Read the voxels with ISA-L, which is several times faster than zlib, and check the CRC."""
    proxy: Any = image.dataobj
    layout = (proxy.shape, proxy.dtype, proxy.offset, proxy.slope, proxy.inter)
    with _open_stream(path) as stream:
        voxels = np.asarray(ArrayProxy(stream, layout, mmap=False), dtype=np.float32)
        stream.read(1)  # the CRC is checked at the end of the stream
    return voxels


def _is_gzip(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(_GZIP_MAGIC)) == _GZIP_MAGIC


def _open_stream(path: Path) -> IO[bytes]:
    stream: IO[bytes] = igzip.open(path) if _is_gzip(path) else path.open("rb")
    return stream


def _validate_single_volume(image: nibabel.Nifti1Image, path: Path) -> tuple[int, ...]:
    shape = (*image.shape, 1, 1)[:3]
    if (count := math.prod(image.shape[3:])) != 1:
        raise RelumenError(f"{path}: holds {count} volumes; split it into one file per volume")
    if not 0 < math.prod(shape) <= MAX_VOXELS:
        raise RelumenError(f"{path}: its shape {shape} is not within 1 to {MAX_VOXELS:,} voxels")
    check_header(image, path)
    return shape
