"""What a report embeds for one interactive view. `templates/viewer.js` decodes and draws it."""

import base64
from collections.abc import Buffer, Mapping, Sequence
from typing import Any, NamedTuple

from isal import isal_zlib

# For all viewers of a page. NiiVue, the images and the plots take the rest of its 15 MB.
MAX_VIEWER_BYTES = 7_300_000


class Viewer(NamedTuple):
    """An interactive view.

    Args:
        title: Its heading.
        note: How its data differ from the result files.
        config: The JSON that `viewer.js` reads.
        blobs: The zlib streams that `config` refers to by index, in base64.
    """

    title: str
    note: str
    config: Mapping[str, Any]
    blobs: Sequence[str]

    @property
    def byte_count(self) -> int:
        """The size of the blobs before base64."""
        return sum(map(len, self.blobs)) * 3 // 4


def compress_bytes(data: Buffer) -> bytes:
    """Compress `data` to a zlib stream, which a browser's `DecompressionStream` reads."""
    return isal_zlib.compress(data, 1)


def encode_base64(data: bytes) -> str:
    """Encode `data` as base64 text."""
    return base64.b64encode(data).decode()
