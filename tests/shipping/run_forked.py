"""Run each Python command in a forked process, so that MONAI and torch are imported only once.

The argument is a JSON list of [working directory, arguments of `python`]. Each process imports
its own copy of relumen.
"""

import json
import multiprocessing
import os
import runpy
import sys

import monai  # noqa: F401


def run_command(working_directory, arguments):
    assert "relumen" not in sys.modules
    os.chdir(working_directory)
    if arguments[0] == "-m":
        sys.path[0] = working_directory
        sys.argv = arguments[1:]
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
    else:
        sys.path[0] = os.path.dirname(arguments[0])  # noqa: PTH120
        sys.argv = arguments
        runpy.run_path(sys.argv[0], run_name="__main__")


for command in json.loads(sys.argv[1]):
    process = multiprocessing.get_context("fork").Process(target=run_command, args=command)
    process.start()
    process.join()
    if process.exitcode:
        sys.exit(f"{command} exited with status {process.exitcode}")
