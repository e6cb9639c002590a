"""The adapter between the trainer's named tensors and a `JointNetwork`."""

import torch
from torch import Tensor, nn

from relumen.data.sinogram import Scanner
from relumen.data.types import Tensors
from relumen.mrpet.models.joint import SAMPLE_COUNT_KEYS, CrossModalContext, JointNetwork
from relumen.mrpet.models.mr_data import MrData
from relumen.mrpet.models.pet_data import Counts, PetData
from relumen.mrpet.training.sampling import LearnedSampling
from relumen.physics.emission import EmissionModel
from relumen.physics.fourier import add_high_frequencies
from relumen.physics.sense import SenseOperator
from relumen.runtime import distributed
from relumen.runtime.device import guard_thin_volume


class TrainingModel(nn.Module):
    """Runs `network` on a batch. If `sampling` is given, its masks replace the batch's."""

    def __init__(
        self, network: JointNetwork, scanner: Scanner, sampling: LearnedSampling | None = None
    ) -> None:
        super().__init__()
        self.network = network
        self.scanner = scanner
        self.sampling = sampling

    def forward(self, batch: Tensors) -> dict[str, Tensor]:
        outputs = {}
        with torch.autocast(self.network.seen.device.type, enabled=False):
            mr = self._create_mr_data(batch) if "kspace" in batch else None
            frames = self._create_pet_frames(batch) if "spots" in batch else []
        context = (
            CrossModalContext(mr, frames[0], batch["mr_to_pet"])
            if mr and "mr_to_pet" in batch
            else None
        )
        if mr:
            image, detail = self.network.reconstruct_mr(mr, "mr_fine_target" in batch, context)
            outputs["mra"] = image * mr.phase
            if detail is not None:
                outputs["mra_fine"] = add_high_frequencies(image.abs(), detail)
            self._count_samples("mr_pieces", len(image), image)
        if frames:
            outputs["pet"] = pet = torch.stack(self.network.reconstruct_pet(frames, context), 1)
            if (upsampled := self.network.upsample_pet(pet)) is not None:
                outputs["pet_fine"] = upsampled
            self._count_samples("pet_pieces", len(pet), pet)
        if "pet_seed" in batch and (pet_network := self.network.get_pet_network()):
            with guard_thin_volume(batch["pet_image"]):
                outputs |= pet_network(batch)
            self._count_samples("pet_pieces", len(outputs["pet"]), outputs["pet"])
        if "perfusion" in batch:
            outputs |= self.network.heads(batch["perfusion"], batch["arteries"])
            simulated = int(batch["simulated"].sum())
            self._count_samples("simulated_labels", simulated, outputs["occlusion"])
            self._count_samples(
                "real_labels", len(batch["simulated"]) - simulated, outputs["occlusion"]
            )
        return outputs

    def _count_samples(self, key: str, sample_count: int, output: Tensor) -> None:
        """Add the samples of all ranks to the count, if this stage trains `output`'s layers."""
        if output.requires_grad:
            total_count = sample_count * distributed.get_world_size()
            self.network.seen[SAMPLE_COUNT_KEYS.index(key)] += total_count

    def _create_mr_data(self, batch: Tensors) -> MrData:
        masks = list(batch["mask"])
        if self.sampling is not None and not batch["mask"].all():
            masks = [self.sampling.sample_kspace_mask(mask.shape[1:]) for mask in masks]
        operators = list(map(SenseOperator, batch["maps"], masks))
        aliased = torch.stack(list(map(SenseOperator.adjoint, operators, batch["kspace"])))
        return MrData.from_aliased(operators, aliased, batch["mr_noise"])

    def _create_pet_frames(self, batch: Tensors) -> list[PetData]:
        images = batch["pet_image"]
        guidance, mr_coverage_mask = batch["guide"].unbind(1)
        if "counts" not in batch:
            return [PetData(image, None, guidance, mr_coverage_mask) for image in images.unbind(1)]
        view_weights: Tensor | float = 1.0
        if self.sampling is not None:  # a view with zero weight would have no gradient
            view_weights = self.sampling.sample_view_mask(self.scanner.view_count)[:, None] + 1e-4
        models = [
            EmissionModel(self.scanner, efficiency * view_weights)
            for efficiency in batch["efficiency"]
        ]
        frames = []
        for frame, image in enumerate(images.unbind(1)):
            counts = list(
                map(
                    Counts,
                    models,
                    batch["counts"][:, frame] * view_weights,
                    batch["additive"][:, frame],
                )
            )
            if self.sampling is not None:
                image = torch.stack(
                    [
                        sample.model.reconstruct_osem(sample.counts, sample.additive, 2)
                        for sample in counts
                    ]
                )
            frames.append(PetData(image, counts, guidance, mr_coverage_mask))
        return frames
