"""The reconstructors for each value of the setting `method`."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from monai.data import MetaTensor

from relumen.inference.predictor import LoadedNetwork
from relumen.mrpet.inference.assessment import assess_case
from relumen.mrpet.models.joint import JointNetwork
from relumen.mrpet.reconstruction import (
    ClassicalMrReconstructor,
    MrReconstructor,
    NetworkMrReconstructor,
    OsemPetReconstructor,
    PetReconstructor,
    create_network_pet_reconstructor,
)
from relumen.mrpet.reconstruction.classical_mr import MR_METHODS
from relumen.mrpet.reconstruction.slab_inferer import SlabInferer

Assessment = tuple[dict[str, MetaTensor], dict[str, Any]]


@dataclass(frozen=True)
class Method:
    """The reconstructors of one method.

    `assess` maps an angiogram, PET frames and the setting `findings` to maps and findings.
    """

    mr: MrReconstructor
    pet: PetReconstructor
    assess: Callable[[MetaTensor | None, MetaTensor | None, bool], Assessment]
    provenance: dict[str, Any] = field(default_factory=dict)
    weights_sha256: str | None = None


def create_method(
    name: str,
    load_network: Callable[[], LoadedNetwork[JointNetwork]],
    inferer: SlabInferer,
    device: torch.device,
) -> Method:
    """Create the method `name`. A classical one never calls `load_network`."""
    if name in MR_METHODS:
        mr = ClassicalMrReconstructor(MR_METHODS[name], device)
        return Method(mr, OsemPetReconstructor(), lambda *_: ({}, {}), {"device": str(device)})
    loaded = load_network()
    provenance = {"tiling": dict(vars(inferer)), "trained_on": loaded.network.trained_on}
    return Method(
        NetworkMrReconstructor(loaded, inferer),
        create_network_pet_reconstructor(loaded),
        partial(assess_case, loaded.network),
        loaded.get_provenance() | provenance,
        loaded.weights_sha256,
    )
