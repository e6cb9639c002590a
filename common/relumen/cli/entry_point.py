"""Parsing the command line, and reporting errors."""

import logging
import signal
import sys
from argparse import ArgumentParser
from collections.abc import Sequence
from pkgutil import resolve_name

from relumen.cli import bundle_commands, data_commands, image_commands, study_commands
from relumen.errors import INTERRUPTED, RelumenError, is_interrupt, print_error
from relumen.runtime.allocator import enable_memory_reuse
from relumen.version import __version__


def run_process() -> None:
    """Set up this process, run the command that `sys.argv` names, and exit with its status."""
    enable_memory_reuse()
    sys.exit(main())


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    options = vars(_create_parser().parse_args(arguments))
    logging.basicConfig(format="%(message)s")
    logging.getLogger("relumen").setLevel(logging.INFO)
    try:
        resolve_name(options.pop("function"))(**options)
    except (Exception, KeyboardInterrupt) as error:
        if is_interrupt(error):
            print_error(INTERRUPTED)
            return 128 + signal.SIGINT
        if not isinstance(error, RelumenError):
            raise
        print_error(error)
        return 1
    return 0


def _create_parser() -> ArgumentParser:
    parser = ArgumentParser(
        prog="relumen", description="Sharpen fast, noisy neurovascular scans. Research use only."
    )
    parser.add_argument("--version", action="version", version=f"relumen {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in (bundle_commands, data_commands, image_commands, study_commands):
        module.add_commands(commands)
    return parser
