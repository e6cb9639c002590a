"""Evaluation frames: a case's stored scan or, without one, simulated scans at both SNRs."""

import zlib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from monai.data import MetaTensor
from torch import Tensor

from relumen.data.flow_series import FlowSeries
from relumen.flow.data.discovery import PairFiles
from relumen.flow.data.references import check_pair
from relumen.flow.data.velocity_convention import validate_velocity_range
from relumen.flow.inference.cases import read_frame_volumes
from relumen.flow.inference.predictor import FlowPredictor
from relumen.flow.inference.scan import CycleInput
from relumen.flow.simulation import PaperAcquisitionSimulator
from relumen.inference.predictor import Prediction
from relumen.io.flow.hdf5 import get_stored_vencs, open_flow_hdf5
from relumen.transforms.boxes import crop_or_pad

TSNR_RANGES = {"high": (10.0, 12.0), "low": (2.0, 4.0)}  # the paper's two groups


@dataclass(frozen=True)
class EvaluationSample:
    """One frame's low-resolution input, with its reference velocity and lumen mask.

    `snr` is a key of `TSNR_RANGES`, or "other". `inputs` is in the form that a predictor takes.
    """

    frame: int
    snr: str
    is_peak_systole: bool
    inputs: dict[str, MetaTensor]
    reference: Tensor
    lumen_mask: Tensor
    venc_m_s: float | None  # the lower, if there are two


def iterate_evaluation_samples(files: PairFiles) -> Iterator[EvaluationSample]:
    """Yield a sample for each stored frame, or for each frame and simulated SNR."""
    with open_flow_hdf5(files.reference_path, with_mask=True) as reference:
        total_speeds = [
            _read_reference(reference, frame)[0].norm(dim=0).sum()
            for frame in range(reference.frame_count)
        ]
        peak_frame = int(np.argmax(total_speeds))
        scans = (
            _read_stored_scans(files, reference)
            if files.scan_path
            else _simulate_scans(files, reference)
        )
        for frame, snr, scan, venc in scans:
            velocity, lumen = _read_reference(reference, frame)
            yield EvaluationSample(
                frame, snr, frame == peak_frame, scan, velocity, lumen[0] >= 0.5, venc
            )


def predict_samples(
    files: PairFiles, predictor: FlowPredictor
) -> Iterator[tuple[EvaluationSample, Prediction]]:
    """Yield each sample with its prediction. A stored scan is one cycle, as is each SNR group."""

    def get_cycle_name(sample: EvaluationSample) -> str:
        return "" if files.scan_path else sample.snr

    scans = defaultdict(list)
    # The samples are read twice, so that only one frame's reference is in memory at a time.
    for sample in iterate_evaluation_samples(files):
        scans[get_cycle_name(sample)].append(sample.inputs)
    file_name = str(files.scan_path or files.reference_path)
    predictions = {
        name: predictor.predict_cycle(CycleInput(frames.__getitem__, len(frames), name=file_name))
        for name, frames in scans.items()
    }
    for sample in iterate_evaluation_samples(files):
        yield sample, next(predictions[get_cycle_name(sample)])


# The frame index, the SNR group, the input volumes and the VENC.
_ScanIterator = Iterator[tuple[int, str, dict[str, MetaTensor], float | None]]


def _read_reference(reference: FlowSeries, frame: int) -> tuple[Tensor, Tensor]:
    assert reference.mask is not None
    lumen = torch.from_numpy(reference.mask[frame]).clamp(0, 1)[None]
    velocity = torch.from_numpy(
        validate_velocity_range(reference.read_velocity(frame), reference.path)
    )
    return velocity * (lumen > 0), lumen


def _read_stored_scans(files: PairFiles, reference: FlowSeries) -> _ScanIterator:
    assert files.scan_path is not None
    with open_flow_hdf5(files.scan_path) as series:
        check_pair(series, reference)
        vencs = get_stored_vencs(series)
        for frame, tsnr in enumerate(np.resize(series.metadata.get("tsnr", 0), series.frame_count)):
            snr = next(
                (key for key, (low, high) in TSNR_RANGES.items() if low <= tsnr <= high), "other"
            )
            venc = None if vencs is None else float(vencs[frame].min())
            yield frame, snr, read_frame_volumes(series, frame), venc


def _simulate_scans(files: PairFiles, reference: FlowSeries) -> _ScanIterator:
    rng = np.random.default_rng(zlib.crc32(files.name.encode()))
    affine = torch.from_numpy(reference.affine @ np.diag([2, 2, 2, 1]))
    even_shape = [size + size % 2 for size in reference.shape]
    for frame in range(reference.frame_count):
        velocity, lumen = (
            crop_or_pad(volume, (0, 0, 0), even_shape)
            for volume in _read_reference(reference, frame)
        )
        for snr, tsnrs in TSNR_RANGES.items():
            simulated = PaperAcquisitionSimulator((tsnrs,))(velocity, lumen, rng)
            scan = {"velocity": simulated.velocity, "magnitude": simulated.magnitude}
            volumes = {key: MetaTensor(values, affine=affine) for key, values in scan.items()}
            yield frame, snr, volumes, simulated.protocol.vencs_m_s[0]
