"""Simulated phase-contrast scans of straight vessels, with exact flow rates."""

from dataclasses import dataclass

import numpy as np
import torch
from monai.data import MetaTensor
from torch.nn import functional

from relumen.flow.inference.scan import CycleInput
from relumen.physics.fourier import halve_by_cropping

SHAPE = (24, 24, 12)


@dataclass(frozen=True)
class Vessel:
    """A tube with the profile 1 - (r / radius)^exponent, in 1 mm voxels, and a peak per frame."""

    radius: float
    peaks_m_s: tuple[float, ...]
    centre: tuple[float, float] = (12.3, 11.8)
    direction: tuple[float, float, float] = (0.0, 0.0, 1.0)
    exponent: float = 2.0

    @property
    def flow_rates_ml_s(self):
        mean_speeds = np.array(self.peaks_m_s) * self.exponent / (self.exponent + 2)
        return np.pi * self.radius**2 * mean_speeds

    def rasterise(self):
        """Return the velocity for a peak of 1, and the lumen fraction, on the result's grid."""
        direction = functional.normalize(torch.tensor(self.direction), dim=0).view(3, 1, 1, 1)
        centre = (*self.centre, SHAPE[2] / 2)
        axes = [(torch.arange(4 * n) - 0.5) / 4 - c for n, c in zip(SHAPE, centre, strict=True)]
        points = torch.stack(torch.meshgrid(*axes, indexing="ij"))
        radii = torch.linalg.cross(points, direction, dim=0).norm(dim=0) / self.radius
        samples = torch.stack([(1 - radii**self.exponent).clamp_min(0), radii < 1])
        speed, lumen = functional.avg_pool3d(samples, 2)
        return direction * speed, lumen

    def measure_flow_rates(self, velocity):
        """Return ml/s through the middle slices of `velocity` (frames, 3, 2x, 2y, 2z)."""
        near_lumen = functional.max_pool3d(self.rasterise()[1][None], 3, 1, 1)[0] > 0
        axial_velocity = (velocity[:, 2] * near_lumen)[..., SHAPE[2] - 2 : SHAPE[2] + 2]
        return (axial_velocity.sum((1, 2)).mean(1) / 4).numpy()


def simulate_scan(vessels, *, venc_m_s=1.0, noise_m_s=0.02, tissue=0.5, offset=0.0):
    """Return the velocity (frames, 3, x, y, z) and the magnitude (x, y, z), where blood is 1."""
    generator = torch.Generator().manual_seed(0)
    fields = [vessel.rasterise() for vessel in vessels]
    lumen = sum(fraction for _, fraction in fields)
    velocity = sum(
        torch.tensor(vessel.peaks_m_s).view(-1, 1, 1, 1, 1) * field
        for vessel, (field, _) in zip(vessels, fields, strict=True)
    )
    phase = (velocity + offset) * np.pi / venc_m_s
    signal = halve_by_cropping((lumen + tissue * (1 - lumen)) * torch.exp(1j * phase))
    signal /= halve_by_cropping(torch.ones_like(lumen) + 0j).abs()
    noise = torch.view_as_complex(torch.randn(*signal.shape, 2, generator=generator))
    signal += noise * noise_m_s * np.pi / venc_m_s
    return signal.angle() * venc_m_s / np.pi, signal.abs().mean((0, 1))


def predict_cycle(predictor, velocity, **volumes):
    """Return the result's velocity (frames, 3, 2x, 2y, 2z), and each frame's prediction."""

    def read_frame(index):
        return {key: MetaTensor(v) for key, v in {"velocity": velocity[index], **volumes}.items()}

    predictions = list(predictor.predict_cycle(CycleInput(read_frame, len(velocity))))
    return torch.stack([p.volumes["velocity"].as_tensor() for p in predictions]), predictions


def get_checks(prediction):
    return [warning.check for warning in prediction.warnings]
