"""Starting an application from its directory."""

import os
from pathlib import Path

import yaml

from relumen.errors import install_exception_hook, wrap_errors
from relumen.runtime.allocator import enable_memory_reuse


def launch_application(directory: Path) -> None:
    """Run the application whose config is at HOLOSCAN_CONFIG_PATH, or else in `directory`."""
    install_exception_hook()
    enable_memory_reuse()
    path = Path(os.environ.get("HOLOSCAN_CONFIG_PATH", directory / "app.yaml"))
    with wrap_errors(f"{path}: is not an application's config"):
        config = yaml.safe_load(path.read_bytes())
        config["bundle"] = str(config["bundle"])

    # The SDK links to CUDA's runtime even with no GPU, and the system does not know pip's copy.
    from cuda.pathfinder import load_nvidia_dynamic_lib

    load_nvidia_dynamic_lib("cudart")
    from relumen.deploy.application import BundleApplication

    BundleApplication(config).run()
