"""The `relumen` command. A subcommand's implementation is imported only when it runs."""

from relumen.cli.entry_point import main

__all__ = ["main"]
