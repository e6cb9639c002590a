"""JSON files that hold one object."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from relumen.errors import RelumenError


def read_json_object(path: Path) -> dict[str, Any]:
    """Read a JSON object in UTF-8, UTF-16 or UTF-32, with or without a byte-order mark."""
    try:
        content = json.loads(path.read_bytes())
    except OSError as error:
        raise RelumenError(f"{path}: cannot be read: {error.strerror}") from error
    except (ValueError, RecursionError) as error:
        raise RelumenError(f"{path}: is not a JSON object ({error})") from error
    if not isinstance(content, dict):
        raise RelumenError(f"{path}: must hold a JSON object, got {type(content).__name__}")
    return content


def encode_json_object(content: Mapping[str, Any]) -> bytes:
    """Return `content` as indented JSON."""
    return f"{json.dumps(content, indent=2)}\n".encode()
