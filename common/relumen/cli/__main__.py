"""Run the `relumen` command as `python -m relumen.cli`."""

from relumen.cli.entry_point import run_process

run_process()
