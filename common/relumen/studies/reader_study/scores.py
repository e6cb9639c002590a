"""Analysis of completed score sheets: each method's mean scores, and paired tests."""

import itertools
import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import fmean, stdev

from relumen.errors import RelumenError, prefix_errors, wrap_errors
from relumen.io.atomic import collect_ancestor_paths, stage_files
from relumen.io.table_reader import parse_number, read_table
from relumen.io.table_writer import Row, write_csv
from relumen.metrics.significance import adjust_p_values, compute_paired_p_value
from relumen.studies.reader_study.kit import CRITERIA, FORMAT_VERSION, KEY_FILENAME

MIN_SCORE = 1
MAX_SCORE = 5

CaseScores = dict[str, float]


def score_sheets(kit: Path, sheets: Sequence[Path], output_dir: Path) -> None:
    """Unblind `sheets` with the key in `kit`, and write `means.csv` and `tests.csv`.

    The readers' scores of a case are averaged first, since they are not independent samples.
    """
    key = _read_key(kit / KEY_FILENAME)
    reader_scores = defaultdict(list)
    for sheet in dict.fromkeys(sheets):
        for image, criterion, score in _read_score_sheet(sheet, set(key)):
            case, method = key[image]
            reader_scores[criterion, method, case].append(score)
    scores: dict[tuple[str, str], CaseScores] = defaultdict(dict)
    for (criterion, method, case), values in sorted(reader_scores.items()):
        scores[criterion, method][case] = fmean(values)
    mean_rows = [
        _create_mean_row(criterion, method, case_scores)
        for (criterion, method), case_scores in scores.items()
    ]
    with stage_files(output_dir, collect_ancestor_paths(sheets)) as staging_directory:
        write_csv(staging_directory / "means.csv", mean_rows)
        write_csv(staging_directory / "tests.csv", _create_test_rows(scores))


def _read_key(path: Path) -> dict[str, tuple[str, str]]:
    """Read the case and the method of each blinded image."""
    with wrap_errors(f"{path}: is not a valid reader study key"):
        content = json.loads(path.read_bytes())
        version = content["format_version"]
        if version != FORMAT_VERSION:
            raise RelumenError(f"{path}: format_version must be {FORMAT_VERSION}, got {version!r}")
        return {name: (entry["case"], entry["method"]) for name, entry in content["images"].items()}


def _read_score_sheet(path: Path, images: set[str]) -> Iterator[tuple[str, str, float]]:
    """Yield the image, criterion and score of each non-empty cell."""
    remaining_images = set(images)
    has_scores = False
    for row in read_table(path, "image"):
        missing_columns = [name for name in CRITERIA if name not in row]
        if missing_columns and len(row) > len(CRITERIA):
            raise RelumenError(f"{path}: has no column {missing_columns[0]}")
        image = row.get("image", "").lower()
        if not image:
            raise RelumenError(f"{path}: a row has no value in the column image")
        if image not in remaining_images:
            reason = "is listed twice" if image in images else "is not an image of this kit"
            raise RelumenError(f"{path}: {image!r} {reason}")
        remaining_images.remove(image)
        for criterion in filter(row.get, CRITERIA):
            with prefix_errors(f"{path}, {image}"):
                score = parse_number(row, criterion)
                if not MIN_SCORE <= score <= MAX_SCORE:
                    raise RelumenError(
                        f"{criterion} must be from {MIN_SCORE} to {MAX_SCORE}, got {score:g}"
                    )
            has_scores = True
            yield image, criterion, score
    if not has_scores:
        raise RelumenError(f"{path}: has no scores")


def _create_mean_row(criterion: str, method: str, case_scores: CaseScores) -> Row:
    row: dict[str, str | float] = {
        "criterion": criterion,
        "method": method,
        "cases": len(case_scores),
        "mean": fmean(case_scores.values()),
    }
    if len(case_scores) > 1:
        row["deviation"] = stdev(case_scores.values())
    return row


def _create_test_rows(scores: dict[tuple[str, str], CaseScores]) -> list[Row]:
    """Test each pair of methods on each criterion. `scores` is keyed by (criterion, method)."""
    pairs = [pair for pair in itertools.combinations(scores, 2) if pair[0][0] == pair[1][0]]
    p_values = {
        (first, second): compute_paired_p_value(scores[first], scores[second])
        for first, second in pairs
    }
    adjusted_p_values = adjust_p_values(p_values)
    rows: list[Row] = []
    for first, second in pairs:
        criterion, method = first
        differences = [
            score - scores[second][case]
            for case, score in scores[first].items()
            if case in scores[second]
        ]
        row: dict[str, str | float] = {
            "criterion": criterion,
            "method": method,
            "against": second[1],
            "cases": len(differences),
            "difference": fmean(differences) if differences else "",
        }
        if (first, second) in adjusted_p_values:
            row["p"] = p_values[first, second]
            row["adjusted_p"] = adjusted_p_values[first, second]
        rows.append(row)
    return rows
