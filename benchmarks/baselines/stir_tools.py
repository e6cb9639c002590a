"""STIR's projector and OSEM, run through its command-line programs."""

import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from relumen.data.sinogram import Scanner, Sinogram
from relumen.io.interfile import read_interfile, write_interfile

Float32Array = NDArray[np.float32]

_IMAGE_HEADER = """!INTERFILE :=
!imaging modality := PT
name of data file := image.v
!type of data := PET
imagedata byte order := LITTLEENDIAN
!PET data type := Image
!number format := float
!number of bytes per pixel := 4
number of dimensions := 3
{axes}
number of time frames := 1
!END OF INTERFILE :=
"""
_MATRIX = """Matrix type := Ray Tracing
Ray Tracing Matrix Parameters :=
number of rays in tangential direction to trace for each bin := {ray_count}
End Ray Tracing Matrix Parameters :="""
_PROJECTOR = """Forward Projector parameters :=
type := Matrix
Forward Projector Using Matrix Parameters :=
{matrix}
End Forward Projector Using Matrix Parameters :=
END :=
"""
_OSEM = """OSMAPOSLParameters :=
objective function type := PoissonLogLikelihoodWithLinearModelForMeanAndProjData
PoissonLogLikelihoodWithLinearModelForMeanAndProjData Parameters :=
input file := {sinogram}
xy output image size (in pixels) := {image_size}
projector pair type := Matrix
Projector Pair Using Matrix Parameters :=
{matrix}
End Projector Pair Using Matrix Parameters :=
{corrections}
End PoissonLogLikelihoodWithLinearModelForMeanAndProjData Parameters :=
output filename prefix := osem
number of subsets := {subset_count}
number of subiterations := {subiteration_count}
save estimates at subiteration intervals := {subset_count}
END :=
"""
_ATTENUATION = """Bin Normalisation type := From ProjData
Bin Normalisation From ProjData :=
normalisation projdata filename := {path}
End Bin Normalisation From ProjData :="""


def project_image(image: Float32Array, scanner: Scanner, ray_count: int = 1) -> Float32Array:
    """Forward-project `image` with STIR's ray-tracing matrix.

    Args:
        image: (x, y, z), on the scanner's grid.
        scanner: The sinogram's geometry.
        ray_count: Rays per bin in the tangential direction. STIR's default is 1.

    Returns:
        Line integrals (planes, views, bins), in units of the in-plane voxel size.
    """
    axes = "\n".join(
        f"matrix axis label [{axis}] := {label}\n!matrix size [{axis}] := {size}\n"
        f"scaling factor (mm/pixel) [{axis}] := {spacing_mm}"
        for axis, label, size, spacing_mm in zip(
            (1, 2, 3), "xyz", image.shape, scanner.image_spacing_mm, strict=True
        )
    )
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        (directory / "image.hv").write_text(_IMAGE_HEADER.format(axes=axes))
        image.T.astype("<f4").tofile(directory / "image.v")
        zeros = np.zeros((1, *scanner.shape), np.float32)
        write_interfile(directory / "template.hs", Sinogram(zeros, scanner, None))
        matrix = _MATRIX.format(ray_count=ray_count)
        (directory / "projector.par").write_text(_PROJECTOR.format(matrix=matrix))
        arguments = ["projection.hs", "image.hv", "template.hs", "projector.par"]
        _run_program("forward_project", arguments, directory)
        projection: Float32Array = read_interfile(directory / "projection.hs").counts[0]
    return projection


def reconstruct_osem(
    case_directory: Path, subset_count: int, iteration_count: int, ray_count: int = 1
) -> list[Float32Array]:
    """Run `OSMAPOSL` on `sinogram.hs`, with `attenuation.hs` and `additive.hs` if they exist.

    Returns:
        The unfiltered image (x, y, z) after each iteration, on the scanner's grid.
    """
    case_directory = case_directory.resolve()
    shape = read_interfile(case_directory / "sinogram.hs").scanner.image_shape
    corrections = []
    if (attenuation := case_directory / "attenuation.hs").exists():
        corrections.append(_ATTENUATION.format(path=attenuation))
    if (additive := case_directory / "additive.hs").exists():
        corrections.append(f"additive sinogram := {additive}")
    parameters = _OSEM.format(
        sinogram=case_directory / "sinogram.hs",
        image_size=shape[0],
        matrix=_MATRIX.format(ray_count=ray_count),
        corrections="\n".join(corrections),
        subset_count=subset_count,
        subiteration_count=subset_count * iteration_count,
    )
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        (directory / "osem.par").write_text(parameters)
        _run_program("OSMAPOSL", ["osem.par"], directory)
        paths = [directory / f"osem_{subset_count * (n + 1)}.v" for n in range(iteration_count)]
        return [np.fromfile(path, "<f4").reshape(shape[::-1]).T for path in paths]


def _run_program(program: str, arguments: list[str], directory: Path) -> None:
    if shutil.which(program) is None:
        raise SystemExit(f"STIR's {program} is not on PATH; install `stir` from conda-forge")
    result = subprocess.run([program, *arguments], cwd=directory, capture_output=True, text=True)
    if result.returncode:
        raise RuntimeError(f"{program} exited with {result.returncode}:\n{result.stderr[-2000:]}")
