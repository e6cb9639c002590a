"""The settings models, and what is derived from them."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

import relumen
from distribution.settings_reference import REFERENCE_PATH, render_settings_reference
from relumen.bundle.loader import find_bundle_root
from relumen.cli import main
from relumen.cli.bundle_commands import BUNDLE_COMMANDS
from relumen.flow.settings import FlowSettings

RELEASED_FLAGS = {
    "flair": "output series device weights",
    "flow": "output series device weights formats velocity-unit venc-m-s dicom-directions "
    "components vector-frame frame-duration-s alpha keep-background planes viscosity-pa-s "
    "no-haemodynamics skip-checks no-magnitude",
    "mrpet": "output series device weights method findings strength mra-upscale pet-iterations "
    "pet-filter-mm motion-correction",
}


@pytest.mark.parametrize("command", BUNDLE_COMMANDS)
def test_config_defaults_equal_the_models(command):
    bundle, model, _ = BUNDLE_COMMANDS[command]
    config = yaml.safe_load((find_bundle_root(bundle) / "configs/inference.yaml").read_text())
    assert (
        model(**{name: config[name] for name in model.model_fields if name != "device"}) == model()
    )


@pytest.mark.parametrize("command", RELEASED_FLAGS)
def test_help_lists_the_released_flags(command, capsys):
    with pytest.raises(SystemExit):
        main([command, "--help"])
    flags = set(re.findall(r"--([\w-]+)", capsys.readouterr().out))
    assert flags >= set(RELEASED_FLAGS[command].split())


def test_settings_reference_is_up_to_date():
    assert REFERENCE_PATH.read_text(encoding="utf-8") == render_settings_reference()


def test_version_is_printed_without_importing_torch():
    command = [sys.executable, "-X", "importtime", Path(sys.executable).with_name("relumen")]
    process = subprocess.run([*command, "--version"], capture_output=True, text=True, check=True)
    assert process.stdout == f"relumen {relumen.__version__}\n"
    assert "relumen.cli" in process.stderr and " torch\n" not in process.stderr


@pytest.mark.parametrize(
    ("value", "expected"),
    [("1.5", 1.5), ("0.8, 0.8,1.5", [0.8, 0.8, 1.5]), ((1, 1, 2), [1, 1, 2]), (None, None)],
)
def test_venc_is_parsed_from_text_or_a_sequence(value, expected):
    assert FlowSettings(venc_m_s=value).venc_m_s == expected


@pytest.mark.parametrize(
    ("value", "message"),
    [("150", "less than or equal to 15"), ("1,2", "one or three"), ("nan", "finite")],
)
def test_invalid_venc_names_its_requirement(value, message):
    with pytest.raises(relumen.RelumenError, match=f"venc_m_s: should be .*{message}"):
        FlowSettings(venc_m_s=value)
