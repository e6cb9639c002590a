"""Reading one DICOM file, with or without its preamble and file meta group.

Call these functions, and use their results, within `suppress_dicom_warnings`.
"""

from collections.abc import Sequence
from contextlib import suppress
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from relumen.errors import RelumenError

if TYPE_CHECKING:
    from pydicom import Dataset, FileDataset

_MAGIC = b"DICM"
_PREAMBLE_SIZE = 128
_SNIFFED_SIZE = 512
_FIRST_GROUPS = (b"\2\0", b"\x08\0", b"\0\x08")  # 0002, and 0008 in either byte order
_EARLY_VALUES = (b"1.2.840.10008.", b"ORIGINAL\\", b"DERIVED\\")  # a SOP class, or ImageType


def is_dicom_candidate(path: Path) -> bool:
    """Return whether the file has the extension or the first bytes of DICOM."""
    return path.suffix.lower() in (".dcm", ".ima") or has_dicom_signature(path)


def has_dicom_signature(path: Path) -> bool:
    """Return whether the file has the magic number, or starts as a bare data set does."""
    if not path.is_file():
        return False
    try:
        with path.open("rb") as file:
            prefix = file.read(_SNIFFED_SIZE)
    except OSError:
        return False
    if prefix.startswith(_MAGIC, _PREAMBLE_SIZE) or prefix.startswith(_MAGIC):
        return True
    return prefix.startswith(_FIRST_GROUPS) and any(value in prefix for value in _EARLY_VALUES)


def read_header(path: Path) -> "FileDataset":
    """Read a file's attributes without its pixel data."""
    return _read_dataset(path, stop_before_pixels=True)


def read_decoded_header(path: Path) -> "FileDataset":
    """Read a header to copy from: its text is decoded, and malformed elements are dropped."""
    header = read_header(path)
    _drop_malformed_elements(header)
    header.decode()
    return header


def has_pixel_data(path: Path) -> bool:
    """Return whether the header is complete, which it is if the pixel data element follows it."""
    return "PixelData" in _read_dataset(path, stop_before_pixels=False)


def read_pixels(path: Path, frame_indices: Sequence[int]) -> list[NDArray[Any]]:
    """Decode these frames. An error's message does not name the file."""
    from pydicom.pixels import get_decoder, iter_pixels

    # This reads only the given frames, but needs a conformant file that is not deflated.
    with suppress(Exception):
        if not _read_transfer_syntax(path).is_deflated:
            return list(iter_pixels(path, indices=frame_indices))
    dataset = _read_dataset(path, stop_before_pixels=False)
    syntax = dataset.file_meta.TransferSyntaxUID
    if dataset["PixelData"].is_undefined_length and syntax in _get_native_syntaxes().values():
        raise RelumenError("its pixels are compressed, but no TransferSyntaxUID says how")
    try:
        is_supported = get_decoder(syntax).is_available
    except NotImplementedError:
        is_supported = False
    if not is_supported:
        raise RelumenError(f"its transfer syntax {syntax.name} is not supported; decompress it")
    return list(iter_pixels(dataset, indices=frame_indices))


def _read_dataset(path: Path, stop_before_pixels: bool) -> "FileDataset":
    """Read a file. Without a transfer syntax, it gets that of the encoding that pydicom detects."""
    import pydicom

    with path.open("rb") as file:
        prefix = file.read(_PREAMBLE_SIZE + len(_MAGIC))
        file.seek(0)
        has_bare_magic = prefix.startswith(_MAGIC) and not prefix.endswith(_MAGIC)
        source = BytesIO(bytes(_PREAMBLE_SIZE) + file.read()) if has_bare_magic else file
        dataset = pydicom.dcmread(source, stop_before_pixels=stop_before_pixels, force=True)
    if not dataset.file_meta.get("TransferSyntaxUID"):
        dataset.file_meta.TransferSyntaxUID = _get_native_syntaxes()[dataset.original_encoding]
    return dataset


def _read_transfer_syntax(path: Path) -> Any:
    from pydicom.filereader import read_file_meta_info

    return read_file_meta_info(path).TransferSyntaxUID


def _get_native_syntaxes() -> dict[Any, Any]:
    """Return the uncompressed transfer syntaxes by `(is_implicit_vr, is_little_endian)`."""
    from pydicom import uid

    return {
        (True, True): uid.ImplicitVRLittleEndian,
        (False, True): uid.ExplicitVRLittleEndian,
        (False, False): uid.ExplicitVRBigEndian,
    }


def _drop_malformed_elements(dataset: "Dataset") -> None:
    for tag in list(dataset.keys()):
        try:
            element = dataset[tag]
        except Exception:  # each value representation's converter has its own error types
            del dataset[tag]
            continue
        for item in element.value if element.VR == "SQ" else ():
            _drop_malformed_elements(item)
