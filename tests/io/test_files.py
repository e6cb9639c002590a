import csv

import pytest
import torch

from relumen import RelumenError
from relumen.io.atomic import stage_files
from relumen.io.table_writer import print_table, write_csv
from relumen.io.weights import find_weights, load_weights, save_weights


def test_failed_write_leaves_directory_unchanged(tmp_path):
    (tmp_path / "a").write_text("earlier")
    with pytest.raises(RelumenError, match="No space"), stage_files(tmp_path) as staging_directory:
        (staging_directory / "a").write_text("half")
        raise OSError(28, "No space left on device")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("a", "earlier")]


def test_protected_path_is_not_replaced(tmp_path):
    (input_path := tmp_path / "a").write_text("input")
    with (
        pytest.raises(RelumenError, match="is an input"),
        stage_files(tmp_path, [input_path]) as staging_directory,
    ):
        (staging_directory / "a").write_text("result")
    assert input_path.read_text() == "input"


def test_csv_escapes_formulas_but_not_negative_numbers(tmp_path):
    write_csv(tmp_path / "t.csv", [{"case": "=1+1", "mse": -2.0}, {"case": "b,c", "ssim": 1.0}])
    rows = list(csv.reader((tmp_path / "t.csv").read_text().splitlines()))
    assert rows == [["case", "mse", "ssim"], ["'=1+1", "-2", ""], ["b,c", "", "1"]]


@pytest.mark.parametrize(("decimals", "expected"), [(None, "1.26 | 31"), (0, "1 | 31")])
def test_table_is_printed_with_the_requested_decimals(capsys, decimals, expected):
    print_table(["a", "b"], [("row", [1.26, 31.2])], decimals)
    assert capsys.readouterr().out.splitlines()[-1] == f"| row | {expected} |"


def test_mismatched_weights_are_rejected(tmp_path):
    save_weights(torch.nn.Linear(2, 2), tmp_path / "w.pt")
    with pytest.raises(RelumenError, match=r"w\.pt: these weights do not fit .* Conv1d"):
        load_weights(torch.nn.Conv1d(1, 1, 1), tmp_path / "w.pt")


def test_pickled_objects_are_rejected(tmp_path):
    torch.save(torch.nn.Linear(2, 2), tmp_path / "w.pt")
    with pytest.raises(RelumenError, match="plain tensors"):
        load_weights(torch.nn.Linear(2, 2), tmp_path / "w.pt")


def test_unknown_weights_error_lists_shipped_names(flair_bundle):
    with pytest.raises(RelumenError, match=r"smoth: .*default, smooth"):
        find_weights("smoth", flair_bundle)
