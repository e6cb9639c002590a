"""Flow rate and wall shear in oblique tubes, against Womersley's exact solution."""

import argparse
import io
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from monai.data import MetaTensor
from numpy.random import Generator
from scipy import ndimage
from torch import Tensor

import relumen
from relumen.data.types import Array
from relumen.flow.evaluation.metrics import compute_interpolations
from relumen.flow.evaluation.samples import TSNR_RANGES
from relumen.flow.haemodynamics.cycle_buffer import CardiacCycleBuffer
from relumen.flow.haemodynamics.lumen_graph import LumenGraph
from relumen.flow.haemodynamics.sections import LumenSectioner
from relumen.flow.haemodynamics.wall import WallSurface
from relumen.flow.inference.predictor import FlowPredictor
from relumen.flow.inference.scan import CycleInput
from relumen.flow.simulation import PaperAcquisitionSimulator
from relumen.flow.simulation.inflow_waveform import PEAK_PHASE, InflowWaveform
from relumen.flow.simulation.vessel_geometry import normalise_vectors
from relumen.flow.simulation.womersley_tube import WomersleyTube
from relumen.io.flow.planes import Plane
from relumen.io.table_writer import print_table

REFERENCE_AFFINE = np.diag([0.5, 0.5, 0.5, 1])
PHASES = PEAK_PHASE + np.arange(6) / 6
PEAK_M_S = 0.45
ALPHA_PER_MM = 1.45  # Womersley number / radius, for blood at 66 beats per minute
GRID_SIZE = 56  # in high-resolution voxels
SCORED_HALF_LENGTH = 12  # the wall is scored within this many voxels of the tube's centre


@dataclass(frozen=True)
class Phantom:
    """A tube of random position and direction, with its inflow waveform."""

    tube: WomersleyTube
    waveform: InflowWaveform

    @classmethod
    def sample(cls, diameter_voxels: int, rng: Generator) -> "Phantom":
        """Sample a tube whose diameter is `diameter_voxels` low-resolution voxels."""
        centre = GRID_SIZE / 2 - 1 + 2 * rng.random(3)
        tube = WomersleyTube(
            GRID_SIZE, centre, normalise_vectors(rng.standard_normal(3)), diameter_voxels
        )
        waveform = InflowWaveform.sample(rng, rng.uniform(0.2, 0.5))
        return cls(tube, InflowWaveform(PEAK_M_S * waveform.harmonics))

    @property
    def radius_mm(self) -> float:
        return self.tube.radius / 2

    def compute_frames(self) -> list[tuple[Tensor, Tensor]]:
        return [
            self.tube.compute_flow(self.waveform, phase, ALPHA_PER_MM * self.radius_mm)
            for phase in PHASES
        ]

    def compute_errors(self, frames: Sequence[Array], lumen: Array) -> list[float]:
        """Return the errors of the mean flow, flow curve and wall shear vectors, in per cent."""
        lumen = lumen * (self.tube.compute_distances() < self.tube.radius + 4)
        plane = Plane("", tuple(self.tube.centre / 2), tuple(self.tube.axis))
        section = LumenSectioner(
            LumenGraph(lumen > 0.5, frames[0], REFERENCE_AFFINE)
        ).compute_section(plane)
        expected_flows = np.pi * self.radius_mm**2 * self.waveform(PHASES)
        flow_errors = (
            np.array([section.compute_flow_ml_s(frame) for frame in frames]) - expected_flows
        )
        wall = WallSurface(lumen, REFERENCE_AFFINE)
        is_scored = (
            np.abs((2 * wall.points_mm - self.tube.centre) @ self.tube.axis) < SCORED_HALF_LENGTH
        )
        slopes = self.waveform.compute_wall_slope(PHASES, ALPHA_PER_MM * self.radius_mm)
        shear_rates = 1000 * slopes / self.radius_mm
        shear_errors = [
            np.linalg.norm(wall.compute_shear_pa(frame, 1.0) - shear_rate * self.tube.axis, axis=1)
            for frame, shear_rate in zip(frames, shear_rates, strict=True)
        ]
        mean_shear_error = np.average(np.mean(shear_errors, 0), weights=wall.areas_mm2 * is_scored)
        relative_flow_errors = (
            np.array([abs(flow_errors.mean()), np.abs(flow_errors).mean()]) / expected_flows.mean()
        )
        return [*(100 * relative_flow_errors), 100 * mean_shear_error / np.abs(shear_rates).mean()]


def evaluate_phantom(
    phantom: Phantom, snr: str, predictor: FlowPredictor, rng: Generator
) -> Iterator[tuple[str, list[float]]]:
    """Yield the name and errors of the reference, each predictor input and each baseline."""
    references = phantom.compute_frames()
    reference_lumen = references[0][1][0].numpy()
    lumens = []
    scans = [
        PaperAcquisitionSimulator((TSNR_RANGES[snr],))(*reference, rng) for reference in references
    ]
    yield (
        "Reference",
        phantom.compute_errors([reference[0].numpy() for reference in references], reference_lumen),
    )
    for name, keys in (("Ours", ["velocity"]), ("With magnitude", ["velocity", "magnitude"])):
        inputs = [{key: MetaTensor(getattr(scan, key)) for key in keys} for scan in scans]
        predictions = predictor.predict_cycle(CycleInput(inputs.__getitem__, len(inputs)))
        results = [prediction.volumes for prediction in predictions]
        cycle = CardiacCycleBuffer(io.BytesIO(), reference_lumen.shape)
        for volumes in results:
            cycle.add(volumes["velocity"].numpy(), volumes["lumen_fraction"].numpy())
        lumens.append(cycle.lumen)
        yield (
            name,
            phantom.compute_errors(
                [volumes["velocity"].numpy() for volumes in results], cycle.lumen
            ),
        )
    # Interpolation has no lumen output, so it uses the predicted one, with and without masking.
    predicted_lumen = lumens[0]
    dilated_mask = ndimage.binary_dilation(predicted_lumen > 0.5, iterations=2)
    for interpolations in zip(
        *(compute_interpolations(scan.velocity) for scan in scans), strict=True
    ):
        frames = [upsampled.numpy() for _, upsampled in interpolations]
        masked_errors = phantom.compute_errors(
            [frame * dilated_mask for frame in frames], predicted_lumen
        )
        yield (
            interpolations[0][0],
            np.minimum(masked_errors, phantom.compute_errors(frames, predicted_lumen)).tolist(),
        )


def main(weights: str, tubes: int, seed: int) -> None:
    """Print a table of errors per quantity, averaged over `tubes` phantoms of each diameter."""
    predictor = relumen.load("4dflow_wgan", weights=weights)
    assert isinstance(predictor, FlowPredictor)
    tables: dict[str, list[tuple[str, list[float]]]] = defaultdict(list)
    names = ["Reference", "Ours", "With magnitude", "cubic"]
    for snr in TSNR_RANGES:
        for diameter_voxels in (4, 6, 8, 12):
            rng = np.random.default_rng([seed, diameter_voxels])
            method_errors = defaultdict(list)
            for _ in range(tubes):
                for name, errors in evaluate_phantom(
                    Phantom.sample(diameter_voxels, rng), snr, predictor, rng
                ):
                    method_errors[name].append(errors)
            means = {name: np.mean(errors, 0) for name, errors in method_errors.items()}
            best = np.min([means[name] for name in means if name not in names[:3]], 0)
            columns = np.array([*(means[name] for name in names), best]).T
            for quantity, row in zip(
                ("Mean flow", "Flow curve", "Wall shear"), columns, strict=True
            ):
                tables[quantity].append((f"{diameter_voxels} voxels, {snr} SNR", row.tolist()))
    for quantity, rows in tables.items():
        print(f"\n{quantity}: error, %")
        print_table([*names[:3], "Cubic", "Best interpolation"], rows, decimals=1)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--weights", default="default")
    parser.add_argument("--tubes", type=int, default=4, help="the number of tubes of each diameter")
    parser.add_argument("--seed", type=int, default=2027)
    main(**vars(parser.parse_args()))
