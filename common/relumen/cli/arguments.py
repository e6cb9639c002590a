"""Conventions that all subcommands share."""

from argparse import SUPPRESS, ArgumentParser, _SubParsersAction
from pathlib import Path
from typing import Any

type Commands = _SubParsersAction[ArgumentParser]


def add_command(commands: Commands, name: str, function: str, description: str) -> ArgumentParser:
    """Add a subcommand that calls `function`, given as `module:name` within the package.

    An option that the user omits is not passed, so the function's default applies.
    """
    parser = commands.add_parser(
        name, help=description, description=description, argument_default=SUPPRESS
    )
    parser.set_defaults(function=f"relumen.{function}")
    return parser


def add_output(parser: ArgumentParser, parameter: str, description: str) -> None:
    """Add the required option `-o`, which is passed as `parameter`."""
    parser.add_argument(
        "-o", "--output", dest=parameter, metavar="OUT", type=Path, required=True, help=description
    )


def add_option(parser: ArgumentParser, name: str, description: str, **details: Any) -> None:
    """Add an option spelled with hyphens, and with underscores as configs and messages spell it."""
    flags = dict.fromkeys([f"--{name.replace('_', '-')}", f"--{name}"])
    parser.add_argument(*flags, help=description, **details)
