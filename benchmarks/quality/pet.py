"""Print the PET tables of docs/benchmarks/pet.md."""

import argparse
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import cast

import numpy as np
import torch
from monai.data import MetaTensor
from nibabel import affines
from scipy import ndimage
from torch import Tensor

import relumen
from benchmarks.quality.geometric_phantoms import (
    SPHERE_DIAMETERS_MM,
    PhantomGrid,
    add_correlated_noise,
    make_sphere_phantom,
)
from relumen.data.types import Float64Array
from relumen.data.volume import create_volume, get_spacing_mm
from relumen.io.nifti import read_nifti
from relumen.io.table_writer import print_table
from relumen.metrics.similarity import mse
from relumen.mrpet.data.references import find_references
from relumen.mrpet.evaluation.metrics import PetScorer
from relumen.mrpet.inference.cases import MrPetCase
from relumen.mrpet.inference.predictor import MrPetPredictor
from relumen.mrpet.reconstruction import MrResult
from relumen.mrpet.reconstruction.pet_frames import PetFrames
from relumen.mrpet.simulation.protocol import Protocol, get_scan_matrix_reference
from relumen.transforms.filters import FWHM_SIGMAS, apply_gaussian_blur

VOXEL_SIZES_MM = (2.0, 3.0, 4.0, 5.5)
FILTERS_MM = (3, 4, 5, 6, 7, 8, 9, 10, 12, 15, 19)
# The diameter in mm, and the activity by frame in a background of 1.
CURVES = {
    "Artery": (7, (14.0, 3.5, 1.4, 1.0)),
    "Rising lesion": (15, (1.0, 1.8, 3.0, 4.2)),
    "Washout lesion": (12, (3.6, 2.6, 1.6, 1.0)),
}
# The voxel size, and the FWHM of a blur added to the reference's.
BRAIN_RESOLUTIONS_MM = ((2.3, 0.0), (3.4, 4.2), (4.0, 4.2), (5.5, 6.8))
HOT_LESION_LABELS = (1, 2, 3)
MR_CHANGE_CENTRES_MM = ((-28, 0, 18), (30, -45, 10), (45, -10, 0))


class PetBenchmark:
    """Prints the PET tables, one per `measure_*` method."""

    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.seeds = range(options.first_seed, options.first_seed + options.seed_count)

    @cached_property
    def predictor(self) -> MrPetPredictor:
        return cast(MrPetPredictor, relumen.load("mrpet_vascular", weights=self.options.weights))

    def denoise(self, pet: object) -> Float64Array:
        return np.asarray(self.predictor.predict({"pet": pet}).volumes["pet"].numpy(), float)

    def measure_spheres(self) -> None:
        """Print each sphere's mean error of the maximum, and the largest single one, in %."""
        rows = []
        for voxel_mm in VOXEL_SIZES_MM:
            grid = PhantomGrid((220, 220, 62), voxel_mm)
            activity, spheres = make_sphere_phantom(grid, contrast=4)
            background = ndimage.binary_erosion(activity == 1, iterations=2)
            errors = []
            for seed in self.seeds:
                image, expected = grid.simulate_clinical_image(
                    grid.blur(activity), background, 0.1, seed
                )
                results = image, self.denoise(grid.to_volume(image))[0]
                errors.append([_compare_maxima(result, expected, spheres) for result in results])
            for label, values in zip(("input", "network"), np.swapaxes(errors, 0, 1), strict=True):
                rows.append((f"{voxel_mm:g} mm, {label}", [*values.mean(0), abs(values).max()]))
        print_table([*(f"{mm} mm" for mm in SPHERE_DIAMETERS_MM), "Worst"], rows, decimals=1)

    def measure_noise_free(self) -> None:
        """Print the largest change of a regional mean and of a sphere's maximum, in %."""
        rows = []
        for voxel_mm in (1.5, *VOXEL_SIZES_MM):
            grid = PhantomGrid((220, 220, 62), voxel_mm)
            activity, spheres = make_sphere_phantom(grid, contrast=8)
            cold_sphere = grid.make_sphere((0, 0, 0), 30)
            activity -= 0.8 * cold_sphere
            regions = [activity == 1, cold_sphere > 0.5, *(sphere > 0.5 for sphere in spheres)]
            blurred = grid.blur(activity)
            row = []
            for image in (activity, blurred, add_correlated_noise(blurred, 0.02, self.seeds[0])):
                result = self.denoise(grid.to_volume(image))[0]
                row.append(
                    max(abs(100 * result[r].mean() / image[r].mean() - 100) for r in regions)
                )
                row.append(abs(_compare_maxima(result, image, spheres)).max())
            rows.append((f"{voxel_mm:g} mm", row))
        kinds = ("Sharp", "Blurred", "2% noise")
        print_table([f"{k}, {m}" for k in kinds for m in ("mean", "maximum")], rows, decimals=1)

    def measure_noise_free_brain(self) -> None:
        """Print the changes in % of a noise-free brain at several scanners' resolutions."""
        reference = read_nifti(self.options.stir_cases / "brain" / "reference.nii.gz")
        labels = read_nifti(self.options.stir_cases / "brain" / "lesions.nii.gz").numpy()
        spacing = np.array(get_spacing_mm(reference))
        rows = []
        for voxel_mm, added_fwhm_mm in BRAIN_RESOLUTIONS_MM:
            blurred = ndimage.gaussian_filter(
                reference.numpy(), added_fwhm_mm / FWHM_SIGMAS / spacing
            )
            image = ndimage.zoom(blurred, spacing / voxel_mm).clip(0)
            lesions = ndimage.zoom(labels, spacing / voxel_mm, order=0)
            result = self.denoise(create_volume(image[None], np.diag([voxel_mm] * 3 + [1])))[0]
            uptake = image / np.percentile(image[image > 0.1 * image.mean()], 90)
            tissues = uptake > 0.8, (uptake > 0.25) & (uptake < 0.4)
            means = [100 * result[mask].mean() / image[mask].mean() - 100 for mask in tissues]
            hot_spots = [1.0 * (lesions == label) for label in HOT_LESION_LABELS]
            rows.append((f"{voxel_mm:g} mm", [*means, *_compare_maxima(result, image, hot_spots)]))
        lesion_columns = [f"Lesion {label}, maximum" for label in HOT_LESION_LABELS]
        print_table(["High uptake", "Low uptake", *lesion_columns], rows, decimals=1)

    def measure_curves(self) -> None:
        """Print the RMS error of each curve, and the excess in its frame without uptake."""
        grid = PhantomGrid((115, 115, 50), 2.5)
        rows = []
        for name, (diameter_mm, curve) in CURVES.items():
            centre_mm = (16, -9) if name == "Artery" else (16, -9, 1)
            lesion = grid.make_sphere(centre_mm, diameter_mm)
            region = (lesion > 0.5) & (grid.make_sphere((16, -9, 1), 30) > 0)
            body = grid.make_sphere((0, 0), 100)
            reference = grid.blur(np.stack([body + (value - 1) * lesion for value in curve]))
            for source in ("images", "sinograms"):
                errors = []
                for seed in self.seeds:
                    if source == "images":
                        images = add_correlated_noise(reference, 0.15, seed)
                        result = self.denoise(grid.to_volume(images))
                    else:
                        acquisition = grid.simulate_acquisition(
                            reference, 60 * reference.sum(), seed
                        )
                        images = grid.reconstruct(acquisition)
                        result = grid.crop(self.denoise(acquisition))
                    results = images, grid.blur(images, 4), result
                    errors.append([(x - reference)[:, region].mean(1) for x in results])
                rms = np.sqrt(np.square(errors).mean((0, 2)))
                excess = np.mean(errors, 0)[2, curve.index(1.0)]
                rows.append((f"{name}, {source}", [*rms, excess]))
        print_table(["Input", "4 mm Gaussian", "Network", "Excess"], rows, decimals=3)

    def measure_hot_organ(self) -> None:
        """Print the largest change in % of a lesion's maximum by an organ 10 cm from it."""
        rows = []
        for voxel_mm in VOXEL_SIZES_MM:
            grid = PhantomGrid((130, 130, 220), voxel_mm)
            lesion = grid.make_sphere((5, 0, -55), 12)
            organ = grid.make_sphere((0, 0, 45), 60)
            body = grid.make_sphere((0, 0), 120) + 3 * lesion
            changes = []
            for seed in self.seeds:
                maxima = []
                for contrast in (1, 20, 150):
                    image = add_correlated_noise(
                        grid.blur(body + (contrast - 1) * organ), 0.1, seed
                    )
                    maxima.append(self.denoise(grid.to_volume(image))[0, lesion > 0.5].max())
                changes.append(abs(100 * np.divide(maxima[1:], maxima[0]) - 100))
            rows.append((f"{voxel_mm:g} mm", np.max(changes, 0).tolist()))
        print_table(["20 times", "150 times"], rows, decimals=2)

    def measure_cohort(self) -> None:
        """Print errors relative to the best filtered OSEM's, and the effect of MR-only changes."""
        rows: dict[str, list[dict[str, float]]] = {"OSEM": [], "PET alone": [], "With MR": []}
        changes = []
        cases = find_references(self.options.heads)
        for case in (cases[number] for number in self.options.head_numbers):
            reference = case.read()
            scorer = PetScorer(reference)
            acquisition = Protocol().simulate_pet(reference, case.name)
            by_iterations = [
                PetFrames.from_input(acquisition, count, "cpu") for count in (1, 2, 3, 4)
            ]
            frames = by_iterations[2]
            candidates = [
                osem.apply_filter(osem.images, fwhm_mm) * osem.unit_factors
                for osem in by_iterations
                for fwhm_mm in FILTERS_MM
            ]
            errors = np.array(
                [scorer.compute_relative_errors(candidate) for candidate in candidates]
            )
            best = {"pet_error": errors[:, 0].min(), "pet_frame_error": errors[:, 1:].min(0).mean()}
            mr = Protocol().simulate_mr(get_scan_matrix_reference(reference), case.name)
            angiogram = self.predictor.predict({"mr": mr}).volumes["mra"]
            results = [
                self._reconstruct_pet(frames, mr_guidance) for mr_guidance in (None, angiogram)
            ]
            metrics = [scorer.compute_metrics(candidates[errors[:, 0].argmin()]) | best]
            metrics += map(scorer.compute_metrics, results)
            for row, values in zip(rows.values(), metrics, strict=True):
                row.append(values | {name: values[name] / best[name] for name in best})
            changes += [
                self._measure_mr_leakage(frames, angiogram, results[1], gain) for gain in (0.5, 1.5)
            ]
        names = list(dict.fromkeys(name for values in rows["With MR"] for name in values))
        table = [
            (label, [fmean(values[name] for values in row if name in values) for name in names])
            for label, row in rows.items()
        ]
        print_table(names, table, decimals=3)
        by_gain = {"MR halved": changes[::2], "MR raised by half": changes[1::2]}
        table = [(label, [np.mean(c), np.abs(c).max()]) for label, c in by_gain.items()]
        print_table(["Mean change, %", "Largest"], table, decimals=2)

    def measure_stir(self) -> None:
        """Print the MSE relative to that of STIR's OSEM at its best iteration count and filter."""
        rows = []
        for directory in sorted(self.options.stir_cases.iterdir()):
            reference = read_nifti(directory / "reference.nii.gz")
            target = reference.as_tensor()
            mask = read_nifti(directory / "mask.nii.gz").as_tensor() > 0
            images = [read_nifti(directory / f"osem_{count}.nii.gz") for count in (1, 2, 3, 4)]
            sigmas = 1 / (FWHM_SIGMAS * np.array(get_spacing_mm(reference)))
            min_error = min(
                mse(
                    apply_gaussian_blur(image.as_tensor(), (fwhm_mm * sigmas).tolist()),
                    target,
                    mask,
                )
                for image in images
                for fwhm_mm in FILTERS_MM
            )
            inputs = images[2][None], MrPetCase(directory.name, directory / "raw").read()["pet"]
            results = (torch.from_numpy(self.denoise(pet)[0]).float() for pet in inputs)
            rows.append((directory.name, [mse(r, target, mask) / min_error for r in results]))
        print_table(["From STIR's image", "From its sinogram"], rows, decimals=3)

    @torch.inference_mode()
    def _reconstruct_pet(self, frames: PetFrames, angiogram: MetaTensor | None) -> Tensor:
        mr_guidance = None if angiogram is None else MrResult(angiogram)
        images: Tensor = self.predictor.method.pet.reconstruct(frames, mr_guidance).images
        return images * frames.unit_factors

    def _measure_mr_leakage(
        self, frames: PetFrames, angiogram: MetaTensor, before: Tensor, gain: float
    ) -> list[float]:
        """Return the PET's change in % in each sphere of 10 mm radius where the MR is scaled."""
        mr_masks = _iterate_sphere_masks(angiogram.shape, angiogram.affine.numpy())
        gains = 1 + (gain - 1) * torch.stack(list(mr_masks)).any(0)
        after = self._reconstruct_pet(
            frames, MetaTensor(angiogram.as_tensor() * gains, affine=angiogram.affine)
        )
        total_after = (after / frames.unit_factors).sum(0)
        total_before = (before / frames.unit_factors).sum(0)
        sphere_masks = _iterate_sphere_masks(before.shape[1:], frames.affine)
        return [
            100 * (total_after[mask].sum() / total_before[mask].sum()).item() - 100
            for mask in sphere_masks
        ]


def _iterate_sphere_masks(shape: Sequence[int], affine: Float64Array) -> Iterable[Tensor]:
    positions_mm = affines.apply_affine(affine, np.moveaxis(np.indices(shape), 0, -1))
    for centre_mm in MR_CHANGE_CENTRES_MM:
        yield torch.from_numpy(np.linalg.norm(positions_mm - centre_mm, axis=-1) < 10)


def _compare_maxima(
    image: Float64Array, expected: Float64Array, spheres: Sequence[Float64Array]
) -> Float64Array:
    return np.array([100 * image[s > 0].max() / expected[s > 0].max() - 100 for s in spheres])


def main() -> None:
    """Print the tables that `--parts` selects."""
    measurements = {
        "spheres": PetBenchmark.measure_spheres,
        "noise_free": PetBenchmark.measure_noise_free,
        "noise_free_brain": PetBenchmark.measure_noise_free_brain,
        "curves": PetBenchmark.measure_curves,
        "hot_organ": PetBenchmark.measure_hot_organ,
        "cohort": PetBenchmark.measure_cohort,
        "stir": PetBenchmark.measure_stir,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("heads", type=Path, help="the test directory of `relumen mrpet-cohort`")
    parser.add_argument("stir_cases", type=Path, help="the output of stir_simulation.py")
    parser.add_argument("--parts", nargs="+", choices=measurements, default=list(measurements))
    parser.add_argument("--weights", default="default")
    parser.add_argument("--head-numbers", nargs="+", type=int, default=[1, 2, 5])
    parser.add_argument("--first-seed", type=int, default=100)
    parser.add_argument("--seed-count", type=int, default=5)
    options = parser.parse_args()
    benchmark = PetBenchmark(options)
    for name in options.parts:
        measurements[name](benchmark)


if __name__ == "__main__":
    main()
