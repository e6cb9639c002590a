"""Rendering the Jinja templates of `reporting/templates`."""

from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined


def render_template(name: str, /, **values: Any) -> str:
    """Render the template `name`. Text in `values` is escaped as HTML."""
    return _get_environment().get_template(name).render(values)


@cache
def _get_environment() -> Environment:
    return Environment(
        loader=PackageLoader("relumen.reporting"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
