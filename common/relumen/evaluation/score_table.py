"""An evaluation's metrics: a row for each scored item, and their means by group."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from relumen.io.table_writer import Row, write_csv
from relumen.runtime import distributed
from relumen.tracking.mlflow_run import MlflowRun

Labels = Mapping[str, str]


class _Entry(NamedTuple):
    labels: Row
    metrics: Mapping[str, float]
    groups: list[Labels]


class ScoreTable:
    """Collects the rows of `metrics.csv`, from which `summary.csv` is computed."""

    def __init__(self) -> None:
        self.entries: list[_Entry] = []

    def add(self, labels: Row, metrics: Mapping[str, float], groups: Iterable[Labels]) -> None:
        """Add a row, which counts towards the means of each of `groups`."""
        self.entries.append(_Entry(labels, metrics, list(groups)))

    def write(self, output_dir: Path, mlflow: MlflowRun, count_column: str) -> dict[str, float]:
        """Write both tables for all ranks, and return the means by their MLflow names."""
        entries = [entry for shard in distributed.all_gather(self.entries) for entry in shard]
        if not (entries and distributed.is_main_process()):
            return {}
        entries.sort(key=lambda entry: str(entry.labels["case"]))
        summary, means = _summarise_groups(entries, count_column)
        mlflow.log_metrics(means)
        metric_rows: list[Row] = [{**entry.labels, **entry.metrics} for entry in entries]
        for name, rows in (("metrics.csv", metric_rows), ("summary.csv", summary)):
            write_csv(output_dir / name, rows)
            mlflow.log_file(output_dir / name)
        return means


def _summarise_groups(
    entries: Sequence[_Entry], count_column: str
) -> tuple[list[Row], dict[str, float]]:
    """Return the rows of `summary.csv`, and the same means by their MLflow names."""
    groups: defaultdict[tuple[tuple[str, str], ...], dict[str, list[float]]] = defaultdict(dict)
    for entry in entries:
        for group in entry.groups:
            for name, value in entry.metrics.items():
                groups[tuple(group.items())].setdefault(name, []).append(value)
    rows: list[Row] = []
    means = {}
    for group_items, metrics in groups.items():
        labels = dict(group_items)
        for name, values in metrics.items():
            mean = float(np.mean(values))
            means["/".join(["mean", *labels.values(), name])] = mean
            std = {"deviation": float(np.std(values, ddof=1))} if len(values) > 1 else {}
            rows.append({**labels, "figure": name, count_column: len(values), "mean": mean, **std})
    return rows, means
