"""Processing one study: one case in, and its derived series out."""

from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from relumen.bundle.loader import build_component
from relumen.errors import RelumenError
from relumen.inference.cases import InvalidCase
from relumen.io.atomic import stage_files
from relumen.io.dicom.selection import Rules, format_series_list


def process_study(
    bundle: Path, source: Path, output: Path, rules: Rules, settings: Mapping[str, Any]
) -> None:
    """Process the one case that `rules` select. An unattended run never guesses the series."""
    if not rules:
        raise RelumenError("series: the application's config has no rules")
    with stage_files(output) as staging, TemporaryDirectory(dir=staging) as results:
        runner = build_component(
            bundle, "evaluator", **settings, dataset_dir=source, output_dir=results, series=rules
        )
        for case in runner.cases:
            if isinstance(case, InvalidCase):
                raise case.error
        runner.cases = cases = [case for case in runner.cases if case.series]
        if len(cases) != 1:
            matched = format_series_list([series for case in cases for series in case.series])
            raise RelumenError(
                f"{source}: the rules must choose one case, but choose {len(cases)}: {matched}"
            )
        runner.run()
        # Consumers forward every output file, so only the DICOM series are kept.
        for series in Path(results).glob("*/*/"):
            series.replace(staging / series.name)
