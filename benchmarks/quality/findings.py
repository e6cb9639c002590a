"""Score findings, vessel hallucinations and PET uptake on the test cohort, generated in memory.

The MR is simulated only in a slab around the circle of Willis, which is all that the task heads
read. That halves the time of evaluate.yaml. Under torchrun, the ranks divide the subjects.
"""

import argparse
import json
from dataclasses import asdict
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from monai.data import MetaTensor
from nibabel import affines

import relumen
from relumen.data.volume import create_volume
from relumen.io.atomic import write_bytes
from relumen.io.table_writer import print_table
from relumen.metrics.similarity import mse
from relumen.mrpet.data.labels import Findings
from relumen.mrpet.data.references import Reference, Region
from relumen.mrpet.evaluation.metrics import MraScorer, PetScorer, compute_task_intervals
from relumen.mrpet.inference.assessment import assess_case
from relumen.mrpet.inference.predictor import MrPetPredictor
from relumen.mrpet.reconstruction import MrResult
from relumen.mrpet.reconstruction.pet_frames import PetFrames
from relumen.mrpet.simulation.cohort.sources import load_public_sources
from relumen.mrpet.simulation.cohort.subject import generate_subject
from relumen.mrpet.simulation.protocol import Protocol, get_scan_matrix_reference
from relumen.runtime import distributed
from relumen.runtime.allocator import enable_memory_reuse, retain_freed_memory

SLAB = slice(84, 156)  # along the readout: 41 mm posterior to 31 mm anterior of the atlas's origin
FILTERS_MM = range(4, 13)
HOT_SPOT_VOLUME_RANGES_ML = ((0, 1), (1, 2), (2, 4))
PET_METHODS = ["Filtered OSEM", "Network"]
Scores = dict[str, Any]


@torch.inference_mode()
@retain_freed_memory()
def score_subject(subject: Reference, name: str, predictor: MrPetPredictor) -> Scores:
    """Simulate, reconstruct and score one subject.

    Returns:
        The scores to cache. "found" holds the predicted findings, and "true" the reference's.
    """
    protocol = Protocol()
    full_volume = get_scan_matrix_reference(subject)
    affine = full_volume.affine.numpy() @ affines.from_matvec(np.eye(3), [SLAB.start, 0, 0])
    reference_slab = create_volume(full_volume.numpy()[SLAB], affine)
    raw_mr = protocol.simulate_mr(reference_slab, name)
    slab = predictor.predict({"mr": raw_mr}).volumes["mra"].as_tensor()
    angiogram = torch.zeros(full_volume.shape)
    angiogram[SLAB] = slab

    acquisition = protocol.simulate_pet(subject, name)
    calibration = acquisition.calibration
    assert calibration is not None
    frames = PetFrames.from_input(acquisition, predictor.options.pet_iterations, "cpu")
    mr_result = MrResult(MetaTensor(slab, affine=reference_slab.affine))
    pet_result = predictor.method.pet.reconstruct(frames, mr_result)
    scorer = PetScorer(subject)
    plane_count = scorer.total.shape[2]
    best_osem = min(
        (frames.apply_filter(frames.total * calibration, fwhm_mm) for fwhm_mm in FILTERS_MM),
        key=lambda image: mse(image[:, :, :plane_count], scorer.total, scorer.brain_mask),
    )
    volumes = (
        MetaTensor(angiogram, affine=full_volume.affine),
        frames.to_meta_tensor(pet_result.task_input),
    )
    hot_spot_voxel_count = int((scorer.regions == Region.HOT_SPOT).sum())
    assert subject.labels.findings is not None
    return {
        "found": assess_case(predictor.network, *volumes, findings=True)[1],
        "true": asdict(subject.labels.findings),
        **MraScorer(reference_slab).compute_hallucination_metrics(slab, subject.labels),
        "Filtered OSEM": scorer.compute_uptake_metrics(best_osem),
        "Network": scorer.compute_uptake_metrics(pet_result.images.sum(0) * calibration),
        "spot_ml": hot_spot_voxel_count * abs(np.linalg.det(acquisition.affine)) / 1e3,
    }


def run_benchmark(data_directory: Path, cache_directory: Path, subject_count: int) -> None:
    """Score the subjects that are not cached yet, and print the tables."""
    predictor = cast(MrPetPredictor, relumen.load("mrpet_vascular", device="cpu"))
    sources = load_public_sources(data_directory, "test")
    assert predictor.weights_sha256 is not None
    directory = cache_directory / predictor.weights_sha256[:8]
    paths = [directory / f"test{index:03d}.json" for index in range(subject_count)]
    for index, path in distributed.shard(list(enumerate(paths))):
        if not path.exists():
            row = score_subject(generate_subject(sources, "test", index), path.stem, predictor)
            write_bytes(path, json.dumps(row).encode())
    distributed.all_gather(None)  # a barrier
    if not distributed.is_main_process():
        return
    rows = [json.loads(path.read_bytes()) for path in paths]
    intervals = compute_task_intervals([(row["found"], Findings(**row["true"])) for row in rows])
    print_table(["Value", "Lower", "Upper"], list(intervals.items()), decimals=3)
    for name in ("bridged", "gained_gaps"):
        values = [row[name] for row in rows if name in row]
        print(f"{name}: {np.mean(values):.1%} over {len(values)} subjects")
    print_uptake(rows)


def print_uptake(rows: list[Scores]) -> None:
    """Print each metric's mean over the subjects that have it, and hot spot contrast by volume."""
    metric_names = dict.fromkeys(name for row in rows for name in row["Network"])
    groups = {name: (name, rows) for name in metric_names}
    for min_ml, max_ml in HOT_SPOT_VOLUME_RANGES_ML:
        matching_rows = [row for row in rows if min_ml < row["spot_ml"] <= max_ml]
        groups[f"Hot spots of {min_ml} to {max_ml} ml"] = "hot_spot_contrast", matching_rows
    table = []
    for label, (name, group_rows) in groups.items():
        values = [
            [row[method][name] for method in PET_METHODS]
            for row in group_rows
            if name in row["Network"]
        ]
        if values:
            table.append((f"{label} ({len(values)})", np.mean(values, 0).tolist()))
    print_table(PET_METHODS, table, decimals=3)


if __name__ == "__main__":
    enable_memory_reuse()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path, help="see docs/reference/public-data.md")
    parser.add_argument("cache_directory", type=Path, help="caches each subject's scores")
    parser.add_argument("--heads", dest="subject_count", type=int, default=200)
    run_benchmark(**vars(parser.parse_args()))
