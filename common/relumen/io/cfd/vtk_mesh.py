"""VTK's mesh files, single or multi-block, and the velocity on them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from relumen.errors import RelumenError, wrap_errors
from relumen.io.cfd.mesh_field import MeshField
from relumen.io.cfd.velocity_arrays import ArrayNames

_VELOCITY_NAME = "velocity"


def read_volume_mesh(paths: Sequence[Path], label: Path) -> Any:
    """Read and merge the blocks of one time step. Surface blocks, such as patches, are skipped."""
    from vtkmodules.vtkFiltersCore import vtkAppendFilter

    blocks = [_read_block(block, label) for path in paths for block in _list_blocks(path)]
    volumes = [block for block in blocks if block.GetMaxSpatialDimension() == 3]
    if not volumes:
        raise RelumenError(f"{label}: is truncated or damaged, or holds no mesh of volume cells")
    if len(volumes) == 1:
        return volumes[0]
    append_filter = vtkAppendFilter()  # keeps the arrays that all blocks have
    for volume in volumes:
        append_filter.AddInputData(volume)
    append_filter.Update()
    return append_filter.GetOutput()


def get_component_counts(mesh: Any) -> dict[str, int]:
    """Return the number of components of each cell and point array, by name."""
    return {
        array.GetName(): array.GetNumberOfComponents()
        for data in (mesh.GetCellData(), mesh.GetPointData())
        for array in map(data.GetArray, range(data.GetNumberOfArrays()))
        if array is not None and array.GetName()
    }


def extract_velocity(mesh: Any, array_names: ArrayNames) -> MeshField:
    """Return the mesh with the velocity as its only array. Point data precede cell data."""
    from vtkmodules.util.numpy_support import numpy_to_vtk, vtk_to_numpy

    joined_names = ", ".join(array_names)
    for association in (mesh.POINT, mesh.CELL):
        arrays = [mesh.GetAttributes(association).GetArray(name) for name in array_names]
        if all(array is not None for array in arrays):
            break
    else:
        raise RelumenError(f"{joined_names} are not all at the points, or all in the cells")
    velocity = np.column_stack([vtk_to_numpy(array) for array in arrays])
    if not np.isfinite(velocity).all():
        raise RelumenError(f"`{joined_names}` has values that are not finite")
    velocity_array = numpy_to_vtk(velocity, deep=True)
    velocity_array.SetName(_VELOCITY_NAME)
    result = mesh.NewInstance()
    result.CopyStructure(mesh)
    result.GetAttributes(association).AddArray(velocity_array)
    return MeshField(result, _VELOCITY_NAME)


def _list_blocks(path: Path) -> list[Path]:
    """List a `.vtm` file's blocks. VTK's own reader would skip a missing one without an error."""
    if path.suffix.lower() != ".vtm":
        return [path]
    with wrap_errors(f"{path}: cannot be read"):
        names = [entry.get("file") for entry in ElementTree.parse(path).iter("DataSet")]
    return [path.parent / name for name in names if name and not name.lower().endswith(".vtp")]


def _read_block(path: Path, label: Path) -> Any:
    from vtkmodules.vtkIOLegacy import vtkDataSetReader
    from vtkmodules.vtkIOXML import vtkXMLGenericDataObjectReader

    if not path.is_file():
        raise RelumenError(f"{path}: no such file")
    if path.suffix.lower() == ".vtk":
        reader = vtkDataSetReader()
        reader.ReadAllVectorsOn()
        reader.ReadAllScalarsOn()
    else:
        reader = vtkXMLGenericDataObjectReader()
    errors: list[str] = []
    reader.AddObserver("ErrorEvent", lambda _, event: errors.append(event))
    reader.SetFileName(str(path))
    reader.Update()
    block = reader.GetOutput()
    if errors or block is None or not block.IsA("vtkDataSet") or not block.GetNumberOfCells():
        subject = "is" if path == label else f"its block {path.name} is"
        raise RelumenError(f"{label}: {subject} truncated or damaged, or holds no cells")
    return block
