import numpy as np
import pytest
import torch

from relumen.physics.fourier import fft_centred

SINOGRAM_HEADER = """!INTERFILE :=
name of data file := {name}.s
imagedata byte order := LITTLEENDIAN
applied corrections := {{None}}
!number format := float
!number of bytes per pixel := 4
number of dimensions := 4
!matrix size [4] := 3
matrix axis label [3] := axial coordinate
!matrix size [3] := {{ 11,15,11}}
matrix axis label [2] := view
!matrix size [2] := 64
!matrix size [1] := 48
minimum ring difference per segment := {{ -4,-1,2}}
maximum ring difference per segment := {{ -2,1,4}}
Number of rings := 8
Number of detectors per ring := 128
Inner ring diameter (cm) := 24
Average depth of interaction (cm) := 0.5
Distance between rings (cm) := 0.8
Default bin size (cm) := 0.3
number of time frames := {frames}
"""


@pytest.fixture(scope="session")
def write_sinogram():
    def write(path, frames, extra=""):
        path.parent.mkdir(exist_ok=True)
        path.write_text(SINOGRAM_HEADER.format(name=path.stem, frames=len(frames)) + extra)
        np.asarray(frames, "<f4").tofile(path.with_suffix(".s"))
        return path

    return write


@pytest.fixture(scope="session")
def simulate_mr_phantom():
    """A function that returns an asymmetric phantom and its fully sampled multi-coil k-space."""

    def simulate(shape, coil_count=6):
        x, y, z = torch.meshgrid(
            *((torch.arange(size) - size // 2) * 2 / size for size in shape), indexing="ij"
        )
        image = (x**2 + y**2 + z**2 < 0.6) + 1.0 * ((x - 0.2) ** 2 + (y + 0.3) ** 2 + z**2 < 0.07)
        coil_angles = 2 * torch.pi * torch.arange(coil_count).view(-1, 1, 1, 1) / coil_count
        second_axis = z if shape[2] > 1 else x
        maps = torch.exp(
            (1.2 + 1j) * (y * coil_angles.cos() + second_axis * coil_angles.sin())
            + 1j * coil_angles
        )
        return image, fft_centred(maps / maps.norm(dim=0) * image * torch.exp(0.5j * y))

    return simulate
