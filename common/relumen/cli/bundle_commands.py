"""The subcommands that run a bundle. Their options are derived from the settings models."""

from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from pydantic.fields import FieldInfo

from relumen.bundle.loader import build_component
from relumen.bundle.settings import InferenceSettings, describe_values, get_flag_name
from relumen.cli.arguments import Commands, add_command, add_option, add_output
from relumen.flair.settings import FlairSettings
from relumen.flow.settings import FlowSettings
from relumen.mrpet.settings import MrPetSettings

BUNDLE_COMMANDS: dict[str, tuple[str, type[InferenceSettings], str]] = {
    "flair": ("hdngan_flair", FlairSettings, "denoise FLAIR scans"),
    "flow": ("4dflow_wgan", FlowSettings, "super-resolve and denoise 4D flow"),
    "mrpet": ("mrpet_vascular", MrPetSettings, "reconstruct MR angiography and PET"),
}


def add_commands(commands: Commands) -> None:
    """Add `flair`, `flow` and `mrpet`."""
    for name, (bundle, model, description) in BUNDLE_COMMANDS.items():
        parser = add_command(commands, name, "cli.bundle_commands:run_bundle", description)
        parser.set_defaults(bundle=bundle)
        fields = dict(model.model_fields)
        input_help = fields.pop("dataset_dir").description
        parser.add_argument("inputs", metavar="IN", type=Path, nargs="+", help=input_help)
        add_output(parser, "output_dir", fields.pop("output_dir").description or "")
        for setting, field in fields.items():
            _add_setting(parser, setting, field)


def run_bundle(bundle: str, inputs: list[Path], **settings: Any) -> None:
    """Run `bundle` on `inputs`, from files to files."""
    dataset = inputs[0] if len(inputs) == 1 else inputs
    if "participant_label" in settings:  # MONAI would evaluate the text in a list
        settings["participant_label"] = ",".join(settings["participant_label"])
    build_component(bundle, "evaluator", dataset_dir=dataset, **settings).run()


def _add_setting(parser: ArgumentParser, name: str, field: FieldInfo) -> None:
    flag = get_flag_name(name, field)
    description = field.description or ""
    if field.default is True:
        description = f"Do not {description[0].lower()}{description[1:].split('. ')[0]}"
        add_option(parser, flag, description, dest=name, action="store_false")
    elif field.default is False:
        add_option(parser, flag, description, action="store_true")
    elif name == "participant_label":
        add_option(parser, flag, description, metavar="LABEL", nargs="+", action="extend")
    else:
        values = describe_values(field)
        add_option(parser, flag, f"{description} Values: {values}." if values else description)
