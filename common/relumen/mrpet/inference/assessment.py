"""Inference of the task heads: the hypoperfusion map and the findings of a case."""

from typing import Any

import torch
from monai.data import MetaTensor
from torch import Tensor

from relumen.mrpet.data.labels import STENOSIS_SITES
from relumen.mrpet.inference.task_inputs import (
    ARTERY_SHAPE,
    MIN_FRAME_COUNT,
    PERFUSION_SHAPE,
    create_artery_input,
    create_perfusion_input,
)
from relumen.mrpet.models.joint import JointNetwork
from relumen.transforms.grid import Grid

# Gives a specificity of 95% on the validation subjects.
_NO_STENOSIS_MIN_PROBABILITY = 0.9
_SIMULATED_LABELS_NOTE = (
    "These heads learned from simulated cases alone. Their scores are not probabilities of "
    "disease in a patient, and are for research only."
)
_NO_INPUT_NOTE = (
    "Findings need a 3D angiogram or dynamic PET of a declared perfusion tracer, of known "
    "orientation."
)
_REAL_LABELS_NOTE = "These scores are for research only, and not for diagnosis."


def assess_case(
    network: JointNetwork, mra: MetaTensor | None, frames: MetaTensor | None, findings: bool
) -> tuple[dict[str, MetaTensor], dict[str, Any]]:
    """Return the hypoperfusion map of dynamic PET `frames`, and the findings.

    Args:
        network: The network whose task heads run. Untrained heads give no map and no scores.
        mra: The angiogram, if its orientation is known.
        frames: (frames, x, y, z) of a perfusion tracer, proportional to the counts.
        findings: Whether to return findings. Heads trained on real labels always do.
    """
    sample_counts = network.trained_on
    device = network.seen.device
    has_real_labels = bool(sample_counts["real_labels"])
    if not (has_real_labels or sample_counts["simulated_labels"]):
        return {}, ({"note": "These weights have no trained heads."} if findings else {})

    maps = {}
    perfusion_input = torch.zeros(3, *PERFUSION_SHAPE)
    if frames is not None and len(frames) >= MIN_FRAME_COUNT and frames.sum() > 0:
        perfusion_input, grid = create_perfusion_input(frames)
        logits = network.heads.map_perfusion(perfusion_input[None].to(device))[0][0, 0]
        probabilities = MetaTensor(logits.sigmoid().cpu(), affine=torch.from_numpy(grid.affine))
        pet_grid = Grid(frames.shape[1:], frames.affine.numpy())
        voxels = pet_grid.resample(probabilities, 1, "constant")
        maps["hypoperfusion"] = MetaTensor(voxels, affine=frames.affine)
    if not (findings or has_real_labels):
        return maps, {}

    has_mr = False
    artery_input = torch.zeros(1, *ARTERY_SHAPE)
    if mra is not None and min(mra.shape) > 1:
        has_mr = True
        artery_input, _ = create_artery_input(mra)
    outputs = network.heads(perfusion_input[None].to(device), artery_input[None].to(device))
    scores = _decode_outputs(outputs, has_mr=has_mr, has_pet=bool(maps))
    note = _REAL_LABELS_NOTE if has_real_labels else _SIMULATED_LABELS_NOTE
    return maps, {"note": note if scores else _NO_INPUT_NOTE, "trained_on": sample_counts, **scores}


def _decode_outputs(outputs: dict[str, Tensor], *, has_mr: bool, has_pet: bool) -> dict[str, Any]:
    """Convert the heads' outputs to the findings that the available modalities support."""
    findings: dict[str, Any] = {}
    if has_pet or has_mr:
        findings["occlusion_score"] = outputs["occlusion"].sigmoid().item()
        findings["collateral_grade_if_occluded"] = int(outputs["collaterals"].argmax())
    if has_pet:
        findings["mismatch_score"] = outputs["mismatch"].sigmoid().item()
    if has_mr:
        probabilities = outputs["stenosis"][0].exp()  # the last class is "no stenosis"
        site = STENOSIS_SITES[int(probabilities[:-1].argmax())]
        has_stenosis = probabilities[-1] < _NO_STENOSIS_MIN_PROBABILITY
        findings["stenosis"] = site if has_stenosis else None
    return findings
