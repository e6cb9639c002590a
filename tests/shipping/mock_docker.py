"""A sitecustomize.py that makes the packager copy its build context instead of calling Docker."""

import os
import shutil
import sys
from pathlib import Path

if Path(sys.prefix) == Path(os.environ["DEPLOY_VENV"]):
    from holoscan_cli.packager import container_builder

    def copy_build_context(context_path, **_):
        shutil.copytree(context_path, os.environ["BUILD_CONTEXT_DIRECTORY"])

    container_builder.create_and_get_builder = lambda name: name
    container_builder.build_docker_image = copy_build_context
