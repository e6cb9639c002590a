"""A PET phantom with an analytic sinogram."""

from dataclasses import dataclass

import numpy as np

from relumen.data.sinogram import Scanner


@dataclass
class Ball:
    """A uniform, off-centre sphere in the scanner's field of view."""

    scanner: Scanner
    centre_mm = np.array([18.0, -9, 6])
    radius_mm = 17.0

    @property
    def distances_mm(self):
        shape = np.array(self.scanner.image_shape)
        indices = np.moveaxis(np.indices(shape), 0, -1)
        positions_mm = (indices - shape // 2) * self.scanner.image_spacing_mm
        return np.linalg.norm(positions_mm - self.centre_mm, axis=-1)

    @property
    def chords(self):
        """The analytic sinogram: the chord length of each line of response, in voxels."""
        plane_positions, slopes = self.scanner.plane_positions_and_slopes
        ring_radius = self.scanner.radius_mm
        z, angle, offset = np.meshgrid(
            plane_positions, self.scanner.angles_rad, self.scanner.offsets_mm, indexing="ij"
        )
        half_length = np.sqrt(ring_radius**2 - offset**2)
        half_height = np.broadcast_to(slopes[:, None, None] * ring_radius, offset.shape)
        midpoint = np.stack([offset * np.cos(angle), offset * np.sin(angle), z], -1)
        direction = np.stack(
            [half_length * np.sin(angle), -half_length * np.cos(angle), -half_height], -1
        )
        normal = np.cross(self.centre_mm - midpoint, direction)
        distance = np.linalg.norm(normal, axis=-1) / np.hypot(half_length, half_height)
        return 2 * np.sqrt((self.radius_mm**2 - distance**2).clip(0)) / self.scanner.voxel_mm
