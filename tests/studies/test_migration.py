"""Overlays with format 1's names. test_released_files.py opens whole study directories."""

import json
from pkgutil import resolve_name

import pytest

from relumen import RelumenError
from relumen.studies.flow import FlowStudy
from relumen.studies.migration import _RENAMED_TARGETS, migrate_overlay, migrate_settings
from relumen.studies.variants import Options


@pytest.mark.parametrize(
    ("overlay", "expected"),
    [
        ({"stages#1#gate#figure": "psnr"}, {"stages::1::stopping_criterion::metric": "psnr"}),
        (
            {"stages": [{"gate": None, "decay_share": 0.5, "weights": {"gate": 1}}]},
            {
                "stages": [
                    {"stopping_criterion": None, "decay_fraction": 0.5, "weights": {"gate": 1}}
                ]
            },
        ),
        (
            {"adversary::rule": {"_target_": "relumen.losses.adversarial.WassersteinRule"}},
            {"adversary::adversarial_loss": {"_target_": "relumen.losses.WassersteinLoss"}},
        ),
        (
            {"train::trainer": {"terms": "@terms"}, "terms": {}, "adversaries::local::view": None},
            {
                "train::trainer": {"losses": "@terms"},
                "terms": {},
                "adversaries::local::critic_input": None,
            },
        ),
        (
            {"training_dataset": {"magnitude_share": 1}, "validation_dataset::magnitude_share": 0},
            {"training_dataset": {}, "simulator::magnitude_probability": 1},
        ),
    ],
)
def test_overlay_is_migrated_and_migration_is_idempotent(overlay, expected):
    assert migrate_overlay(overlay) == expected
    assert migrate_overlay(expected) == expected


def test_explicit_multi_coil_probability_is_preserved():
    settings = {"noise::varying_share": 0, "noise::multi_coil_probability": 0.3}
    assert migrate_settings(settings)["noise::multi_coil_probability"] == 0.3


def test_renamed_targets_resolve():
    for name in _RENAMED_TARGETS.values():
        resolve_name(f"relumen.{name}")


@pytest.mark.parametrize(
    ("content", "reason"),
    [(json.dumps({"format_version": 3}), "format_version 3"), ("{", "not a valid study record")],
)
def test_unreadable_record_is_rejected_and_unchanged(
    flow_pair_directory, tmp_path, content, reason
):
    (tmp_path / "study.json").write_text(content)
    with pytest.raises(RelumenError, match=rf"study\.json: .*{reason}"):
        FlowStudy(Options("flow", flow_pair_directory, tmp_path)).run()
    assert (tmp_path / "study.json").read_text() == content
