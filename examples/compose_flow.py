"""Super-resolve a generated velocity file in a MONAI `Compose`."""

import sys
from pathlib import Path

import torch
from monai.data import MetaTensor
from monai.transforms import Compose, LoadImaged, SaveImaged

from relumen.flow.inference.transforms import SuperResolveFlowd
from relumen.io.nifti import write_nifti

PEAK_CM_S = 80.0


def main(output_dir: Path) -> None:
    """Write noisy Poiseuille flow and its result to `output_dir`, and print the peak velocity."""
    positions_mm = torch.arange(24.0) - 12
    profile = (1 - (positions_mm[:, None] ** 2 + positions_mm**2) / 5**2).relu()
    velocity = 4 * torch.randn(3, 24, 24, 24, generator=torch.Generator().manual_seed(0))
    velocity[2] += PEAK_CM_S * profile[..., None]
    path = output_dir / "tube.nii.gz"
    write_nifti(path, MetaTensor(velocity))

    transform = Compose(
        [
            LoadImaged("velocity", ensure_channel_first=True),
            SuperResolveFlowd("velocity", velocity_unit="cm/s"),
            SaveImaged("velocity", output_dir=output_dir, output_postfix="sr", print_log=False),
        ]
    )
    result = transform({"velocity": path})["velocity"]
    print(f"Shape: {tuple(velocity.shape)} before, {tuple(result.shape)} after")
    print(
        f"Velocity on the simulated tube's axis: {result[2, 24, 24].mean().item():.2f} m/s; "
        f"the true value is {PEAK_CM_S / 100:.2f} m/s"
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
