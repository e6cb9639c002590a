"""The base of each bundle's settings model.

A model declares each setting's type, default, range and help text. The checks of overrides, the
command line's flags and the settings reference are derived from it.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, TypeAdapter, ValidationError
from pydantic.fields import FieldInfo

from relumen.errors import RelumenError

_BOUNDS = {"minimum": ">=", "exclusiveMinimum": ">", "maximum": "<=", "exclusiveMaximum": "<"}


@dataclass(frozen=True)
class DisablingFlag:
    """The command-line flag that sets a setting to false, where its default is true."""

    name: str


def split_commas(value: Any) -> Any:
    """Split comma-separated text into a list, and return any other value unchanged."""
    return [item.strip() for item in value.split(",")] if isinstance(value, str) else value


type CommaSeparated[T] = Annotated[list[T], BeforeValidator(split_commas)]
Weights = str | Path


def describe_validation_error(error: ValidationError, name: str | None = None) -> str:
    """Return a message for the first invalid value, which names its setting."""
    # For a union, prefer the error of the member whose type matched.
    detail = min(error.errors(), key=lambda item: item["type"].endswith("_type"))
    if detail["type"] == "value_error":
        return str(detail["ctx"]["error"])
    requirement = detail["msg"].removeprefix("Input ").split(", unable to")[0]
    return f"{name or detail['loc'][0]}: {requirement}, got {detail['input']!r}"


class SettingsModel(BaseModel):
    """An immutable group of settings, which raises `RelumenError` for an invalid value."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True
    )

    def __init__(self, **values: Any) -> None:
        try:
            super().__init__(**values)
        except ValidationError as error:
            raise RelumenError(describe_validation_error(error)) from None

    @classmethod
    def parse(cls, **values: Any) -> Self:
        """Validate and convert `values` of any type, with the other settings at their defaults."""
        return cls(**values)


class InferenceSettings(SettingsModel):
    """The settings that all bundles have."""

    dataset_dir: Path | list[Path] = Path("data")
    """A case, a directory of cases or a case list; or several of these."""
    output_dir: Path = Path("results")
    """The directory for the results, with a subdirectory for each case."""
    series: Any = None
    """The numbers of the DICOM series to process, as in 5,7. By default they are detected."""
    weights: Weights = "default"
    """The name of shipped weights (default or smooth), or a weights file."""
    precision: Literal["int8", "half", "float32"] = "int8"
    """The lowest precision allowed. A device that lacks it uses the next higher one."""
    amp: Annotated[bool, DisablingFlag("no_amp")] = True
    """Use reduced precision. False is the same as the precision float32."""
    device: Any = None
    """A PyTorch device, such as cpu or cuda:1. By default, a GPU if there is one."""


class BidsInferenceSettings(InferenceSettings):
    """The settings of the bundles that read BIDS data sets."""

    participant_label: Any = None
    """The participants of a BIDS data set to process, as in 01,02. By default all."""


def get_flag_name(name: str, field: FieldInfo) -> str:
    """Return the name of the command-line flag for the setting `name`."""
    return next((item.name for item in field.metadata if isinstance(item, DisablingFlag)), name)


def describe_values(field: FieldInfo) -> str:
    """Return a setting's choices or numeric bounds as text, or "" if it has neither."""
    annotation: Any = Annotated[field.annotation, field]
    schemas = [TypeAdapter(annotation).json_schema()]
    descriptions: list[str] = []
    for schema in schemas:  # the nested schemas are appended during the iteration
        descriptions += schema.get("enum", [])
        descriptions += [
            f"{sign} {schema[key]:g}" for key, sign in _BOUNDS.items() if key in schema
        ]
        schemas += [*schema.get("anyOf", []), *schema.get("$defs", {}).values()]
        schemas += [schema["items"]] if "items" in schema else []
    return ", ".join(dict.fromkeys(descriptions))
