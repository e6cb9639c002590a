"""Detection of a mesh's velocity arrays by the solvers' naming conventions."""

import re
from collections.abc import Mapping

from relumen.errors import RelumenError

_DEFAULT_NAMES = ("velocity", "u", "v")
_DEFAULT_COMPONENT_NAMES = (*_DEFAULT_NAMES, "vel")
_AXIS_NAMES = ("xyz", "uvw", "012", "123")
ArrayNames = tuple[str, ...]  # one array of vectors, or three of scalars


def find_velocity_arrays(
    component_counts: Mapping[str, int], field: str | None
) -> list[ArrayNames]:
    """Return the velocity's arrays for each time step that the mesh holds, in order.

    Args:
        component_counts: The number of components of each array, by name.
        field: The name of the vectors, the prefix of one array per step or per component, or three
            comma-separated component names. None tries the default names.
    """
    vectors = [name for name, count in component_counts.items() if count == 3]
    scalars = [name for name, count in component_counts.items() if count == 1]
    if field in vectors:
        return [(field,)]
    components = tuple(name.strip() for name in (field or "").split(","))
    if len(components) == 3 and set(components) <= set(scalars):
        return [components]
    names = (field.lower(),) if field else _DEFAULT_NAMES
    candidates: list[list[ArrayNames]] = (
        [[(vector,)] for vector in vectors if vector.lower() in names]
        or [steps for name in names if (steps := _find_step_arrays(vectors, name))]
        or [[arrays] for arrays in _find_component_arrays(scalars, field)]
    )
    if len(candidates) != 1:
        raise RelumenError(
            f"give field, the name of the velocity vectors ({', '.join(vectors) or 'it has none'})"
            f", or of its three components as in u,v,w ({', '.join(scalars) or 'it has none'})"
        )
    return candidates[0]


def _find_step_arrays(vectors: list[str], name: str) -> list[ArrayNames]:
    """Find `<name>_<step>`, as SimVascular's svpost writes with `-vtkcombo`."""
    pattern = re.compile(rf"{re.escape(name)}_(\d+(?:\.\d+)?)", re.IGNORECASE)
    steps = [(float(match[1]), match[0]) for match in map(pattern.fullmatch, vectors) if match]
    return [(vector,) for _, vector in sorted(steps)]


def _find_component_arrays(scalars: list[str], field: str | None) -> list[ArrayNames]:
    """Find triples such as `x-velocity`, `Velocity_X`, `Ux`, `U:0`, or plain `u`, `v` and `w`."""
    names = [_normalise_name(field)] if field else _DEFAULT_COMPONENT_NAMES
    triples = [
        [template.format(name=name, axis=axis) for axis in axes]
        for name in names
        for axes in _AXIS_NAMES
        for template in ("{name}{axis}", "{axis}{name}")
    ]
    triples += [] if field else [list("uvw")]
    arrays = {_normalise_name(scalar): scalar for scalar in scalars}
    matches = (tuple(arrays[key] for key in keys) for keys in triples if arrays.keys() >= set(keys))
    return list(dict.fromkeys(matches))


def _normalise_name(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())
