"""A study's scores as tables and plots, with paired tests between its methods."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from relumen.io.table_writer import Row, write_csv
from relumen.metrics.significance import adjust_p_values, compute_paired_p_value
from relumen.reporting.case_report import TablePanel
from relumen.reporting.plots import Plot, plot_curves

METRICS_KEY = "figures"  # the stored key of a row's metrics
SIGNIFICANCE_LEVEL = 0.05
_SIGNIFICANT_DIGITS = 4
_MAX_DECIMALS = 7

# "rows" is a list from `create_score_row`, and other keys hold tensors for the report's images.
# Results are cached in the study's directory, so all keys are part of the stored format.
MethodResult = dict[str, Any]


class Column:
    """Selects `metric`, multiplied by `scale`, from the rows that have all of `labels`."""

    def __init__(self, title: str, metric: str, scale: float = 1, **labels: str) -> None:
        self.title = title
        self.metric = metric
        self.scale = scale
        self.labels = labels


@dataclass
class Results:
    """The results and titles of the scored methods, and the tests of the tables created so far."""

    by_method: dict[str, MethodResult]
    titles: dict[str, str]
    tests: list[Row] = field(default_factory=list)

    def filter_scored(self, methods: Iterable[str]) -> list[str]:
        """Return those of `methods` that have a result."""
        return [name for name in methods if name in self.by_method]

    def compute_subject_means(self, method: str, column: Column) -> dict[str, float]:
        """Average each subject's scans, which are not independent samples."""
        subject_values = defaultdict(list)
        for row in self.by_method.get(method, {"rows": []})["rows"]:
            metrics = row[METRICS_KEY]
            if column.metric in metrics and column.labels.items() <= row["labels"].items():
                subject_values[row["subject"]].append(column.scale * metrics[column.metric])
        return {subject: fmean(values) for subject, values in subject_values.items()}

    def create_table(
        self, caption: str, methods: Iterable[str], columns: list[Column], baseline: str
    ) -> list[TablePanel]:
        """Tabulate `methods`, test each against `baseline`, and append those tests to `tests`.

        Returns:
            One panel, or an empty list if no cell has a value.
        """
        cells = {
            (method, column): means
            for method in methods
            for column in columns
            if (means := self.compute_subject_means(method, column))
        }
        if not cells:
            return []
        adjusted_p_values = self._test_cells(caption, cells, baseline)
        scored_columns = {column for _, column in cells}
        visible_columns = [column for column in columns if column in scored_columns]
        rows = [["", *(column.title for column in visible_columns)]]
        for method in dict.fromkeys(method for method, _ in cells):
            row = [self.titles[method]]
            for column in visible_columns:
                text = _format_mean_and_std(cells.get((method, column), {}))
                is_significant = adjusted_p_values.get((method, column), 1) < SIGNIFICANCE_LEVEL
                row.append(f"{text} *" if is_significant else text)
            rows.append(row)
        if adjusted_p_values:
            caption += f" Tested against {self.titles[baseline]}."
        return [TablePanel(caption, rows)]

    def plot_sweep(
        self, x_label: str, sweeps: Mapping[str, Mapping[Any, str]], column: Column
    ) -> list[Plot]:
        """Plot `column` for each of `sweeps`, which maps x values to method names.

        Returns:
            One plot, or an empty list if no sweep has two scored methods.
        """
        curves = {}
        for name, methods in sweeps.items():
            points = {
                x: fmean(means.values())
                for x, method in methods.items()
                if (means := self.compute_subject_means(method, column))
            }
            if len(points) > 1:
                curves[name] = list(points), list(points.values())
        return [plot_curves(column.title, x_label, curves)] if curves else []

    def write_tables(self, directory: Path) -> list[Path]:
        """Write `scores.csv` and `tests.csv`, and return their paths."""
        rows = [
            {"method": name, "subject": row["subject"], **row["labels"], **row[METRICS_KEY]}
            for name, result in self.by_method.items()
            for row in result["rows"]
        ]
        scores_path = directory / "scores.csv"
        tests_path = directory / "tests.csv"
        write_csv(scores_path, rows)
        write_csv(tests_path, self.tests)
        return [scores_path, tests_path]

    def _test_cells(
        self, caption: str, cells: dict[tuple[str, Column], dict[str, float]], baseline: str
    ) -> dict[tuple[str, Column], float]:
        """Append each cell's paired test to `tests`, and return the adjusted p-values."""
        p_values = {
            (method, column): compute_paired_p_value(
                means, self.compute_subject_means(baseline, column)
            )
            for (method, column), means in cells.items()
        }
        adjusted_p_values = adjust_p_values(p_values)
        for (method, column), adjusted_p_value in adjusted_p_values.items():
            self.tests.append(
                {
                    "table": caption,
                    "column": column.title,
                    "method": method,
                    "against": baseline,
                    "p": p_values[method, column],
                    "adjusted_p": adjusted_p_value,
                }
            )
        return adjusted_p_values


def create_score_row(subject: str, metrics: Mapping[str, float], **labels: str) -> dict[str, Any]:
    """Create the stored row of one scan's metrics. A `Column` selects rows by their `labels`."""
    float_metrics = {name: float(value) for name, value in metrics.items()}
    return {"subject": subject, "labels": labels, METRICS_KEY: float_metrics}


def _format_mean_and_std(values: Mapping[str, float]) -> str:
    """Format mean ± standard deviation, to the mean's fourth significant digit."""
    if not values:
        return ""
    mean = fmean(values.values())
    decimals = min(max(0, _SIGNIFICANT_DIGITS - 1 - Decimal(mean).adjusted()), _MAX_DECIMALS)
    std_text = f" ± {stdev(values.values()):.{decimals}f}" if len(values) > 1 else ""
    return f"{mean:.{decimals}f}{std_text}"
