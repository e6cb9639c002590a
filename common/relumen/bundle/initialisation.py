"""The `initialize` step of every config."""

import sys
from pathlib import Path

from relumen.bundle.monai_internals import find_workflow_call
from relumen.bundle.overrides import validate_workflow_call
from relumen.bundle.package_copy import require_matching_package
from relumen.errors import install_exception_hook
from relumen.runtime.allocator import enable_memory_reuse


def initialise_run(bundle_root: str | Path) -> None:
    """Validate the run's settings and code. Under `python -m monai.bundle`, set up the process."""
    if _is_bundle_command():
        install_exception_hook()
        enable_memory_reuse()
    if call := find_workflow_call():
        validate_workflow_call(call)
    require_matching_package(bundle_root)


def _is_bundle_command() -> bool:
    main_module = getattr(sys.modules["__main__"], "__spec__", None)
    return main_module is not None and main_module.name == "monai.bundle.__main__"
