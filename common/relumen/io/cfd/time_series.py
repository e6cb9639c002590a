"""The time steps of a CFD result: files in a directory or an index, or arrays in one file."""

import json
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache, partial
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from relumen.errors import RelumenError, prefix_errors, wrap_errors
from relumen.io.cfd.mesh_field import MeshField
from relumen.io.cfd.step_order import sort_step_files
from relumen.io.cfd.velocity_arrays import ArrayNames, find_velocity_arrays
from relumen.io.cfd.vtk_mesh import extract_velocity, get_component_counts, read_volume_mesh
from relumen.io.discovery import list_files

_MESH_SUFFIXES = (".vtm", ".pvtu", ".vtu", ".vtk")
_CONTAINER_SUFFIXES = (".vtm", ".pvtu")  # their blocks may be in the same directory
_XDMF_SUFFIXES = (".xdmf", ".xmf")
_INDEX_SUFFIXES = (".pvd", ".series")
StepReader = Callable[[], MeshField]
BlockPaths = tuple[Path, ...]


@contextmanager
def open_cfd(source: Path, field: str | None = None) -> Iterator[list[StepReader]]:
    """Yield a reader for each time step. `field` is as for `find_velocity_arrays`."""
    try:
        import meshio  # noqa: F401
        import vtkmodules  # noqa: F401
    except ImportError as error:
        raise RelumenError('reading CFD results needs the extra: pip install ".[cfd]"') from error

    if source.is_file() and source.suffix.lower() in _XDMF_SUFFIXES:
        with _open_xdmf(source, field) as steps:
            yield steps
    else:
        yield _create_step_readers(_list_step_files(source), field)


def _create_step_readers(files: list[BlockPaths], field: str | None) -> list[StepReader]:
    @lru_cache(maxsize=1)
    def read_mesh(paths: BlockPaths) -> Any:
        return read_volume_mesh(paths, paths[0])

    def find_steps(paths: BlockPaths) -> list[ArrayNames]:
        component_counts = get_component_counts(read_mesh(paths))
        with prefix_errors(paths[0]):
            return find_velocity_arrays(component_counts, field)

    def read_array_step(paths: BlockPaths, array_names: ArrayNames) -> MeshField:
        mesh = read_mesh(paths)
        with prefix_errors(paths[0]):
            return extract_velocity(mesh, array_names)

    def read_file_step(paths: BlockPaths) -> MeshField:
        return _extract_single_step(read_mesh(paths), field, paths[0])

    if len(find_steps(files[0])) == 1:
        return [partial(read_file_step, paths) for paths in files]
    return [partial(read_array_step, paths, step) for paths in files for step in find_steps(paths)]


def _extract_single_step(mesh: Any, field: str | None, label: Path) -> MeshField:
    with prefix_errors(label):
        steps = find_velocity_arrays(get_component_counts(mesh), field)
        if len(steps) > 1:
            raise RelumenError(f"holds {len(steps)} time steps, where 1 is expected")
        return extract_velocity(mesh, steps[0])


def _list_step_files(source: Path) -> list[BlockPaths]:
    if source.is_file() and source.suffix.lower() in _INDEX_SUFFIXES:
        return _read_index(source)
    kinds = ".vtu, .pvtu, .vtm or .vtk"
    kinds = kinds if source.is_dir() else f".pvd, .series, .xdmf, {kinds}"
    paths = list_files(source, lambda path: path.suffix.lower() in _MESH_SUFFIXES, kinds)
    for suffix in _CONTAINER_SUFFIXES:
        paths = [path for path in paths if path.suffix.lower() == suffix] or paths
    return [(path,) for path in sort_step_files(paths)]


def _read_index(path: Path) -> list[BlockPaths]:
    """Read a ParaView collection (`.pvd`) or file series (`.series`), and sort it by time."""
    with wrap_errors(f"{path}: cannot be read"):
        if path.suffix.lower() == ".pvd":
            entries = [
                (entry.get("timestep", 0), entry.get("part", ""), entry.attrib["file"])
                for entry in ElementTree.parse(path).iter("DataSet")
            ]
        else:
            files = json.loads(path.read_bytes())["files"]
            entries = [(entry["time"], "", entry["name"]) for entry in files]
        blocks_by_time: dict[float, dict[str, Path]] = defaultdict(dict)
        for time, block_id, name in entries:
            blocks_by_time[float(time)][block_id] = path.parent / name
    if not entries or sum(map(len, blocks_by_time.values())) < len(entries):
        raise RelumenError(f"{path}: must list one mesh for each time step and part")
    return [tuple(blocks.values()) for _, blocks in sorted(blocks_by_time.items())]


@contextmanager
def _open_xdmf(path: Path, field: str | None) -> Iterator[list[StepReader]]:
    import meshio

    def convert_mesh(mesh: "meshio.Mesh") -> MeshField:
        with tempfile.TemporaryDirectory() as directory:
            step_path = Path(directory, "step.vtu")
            meshio.vtu.write(step_path, mesh, compression=None)
            return _extract_single_step(read_volume_mesh([step_path], path), field, path)

    def read_step(index: int) -> MeshField:
        with wrap_errors(f"{path}: cannot be read"):
            return convert_mesh(meshio.Mesh(points, cells, *series.read_data(index)[1:]))

    with wrap_errors(f"{path}: cannot be read"):
        is_series = ElementTree.parse(path).find(".//Grid[@CollectionType='Temporal']") is not None
        if is_series:
            series = meshio.xdmf.TimeSeriesReader(path)
            points, cells = series.read_points_cells()
            times = [float(grid.find("Time").get("Value")) for grid in series.collection]
        else:
            velocity = convert_mesh(meshio.xdmf.read(path))
    if not is_series:
        yield [lambda: velocity]
        return
    with series:
        yield [partial(read_step, i) for i in sorted(range(len(times)), key=times.__getitem__)]
