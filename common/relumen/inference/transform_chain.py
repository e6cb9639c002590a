"""A config's `preprocessing` or `postprocessing`: MONAI dictionary transforms on named volumes."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import torch
from monai import transforms
from monai.data import MetaTensor
from monai.transforms.lazy.functional import apply_pending_transforms

from relumen.bundle.monai_internals import get_image_loader
from relumen.data.volume import get_spacing_mm, has_orientation, is_same_grid, mark_orientation
from relumen.errors import RelumenError, prefix_errors
from relumen.inference.transform_state import describe_state
from relumen.transforms.grid import Grid

type Step = Callable[[Any], Any]
type Transforms = Step | Sequence[Step] | None

INVERSION_ADVICE = "end postprocessing with Invertd, or remove the transform that changes the grid"
_LOADING_TYPES = (transforms.LoadImaged, transforms.EnsureChannelFirstd)
_BOOKKEEPING_TYPES = (*_LOADING_TYPES, transforms.DeleteItemsd, transforms.DataStatsd)
_NORMALISING_TYPES = (
    transforms.NormalizeIntensityd,
    transforms.HistogramNormalized,
    transforms.ScaleIntensityRanged,
    transforms.ScaleIntensityRangePercentilesd,
)


class TransformChain:
    """Validates and applies a sequence of transforms. It is false if it has none.

    Args:
        name: The config key, which precedes error messages.
        transform: A `Compose`, a dictionary transform, a list of them, or None.
        result_keys: The keys that the predictor reads from the chain's result.
        context_keys: The other keys that the chain's input may have.
        quantitative_keys: The keys of volumes with a physical unit, which must not be normalised.
    """

    def __init__(
        self,
        name: str,
        transform: Transforms,
        result_keys: Sequence[str],
        context_keys: Sequence[str] = (),
        quantitative_keys: Collection[str] = (),
    ) -> None:
        self.name = name
        self.result_keys = result_keys
        self.known_keys = [*result_keys, *context_keys]
        self.steps = _flatten_steps(transform)
        self._lazy_options: dict[str, Any] = {
            "lazy": transform.lazy if isinstance(transform, transforms.Compose) else False,
            "overrides": transform.overrides if isinstance(transform, transforms.Compose) else None,
        }
        for step in self.steps:
            with prefix_errors(self.get_step_label(step)):
                _validate_step(step, quantitative_keys)
        self._require_effect()

    def __bool__(self) -> bool:
        return bool(self.steps)

    @property
    def settings(self) -> dict[str, Any]:
        """The chain's entry in a record's settings. An empty chain has none."""
        options = [self._lazy_options] if any(self._lazy_options.values()) else []
        return {self.name: describe_state([*self.steps, *options])} if self else {}

    def get_step_label(self, step: Step) -> str:
        """Return the prefix of the error messages about `step`."""
        return f"{self.name}: {getattr(step, '__name__', type(step).__name__)}"

    def __call__(self, data: Mapping[str, Any], raw_keys: Collection[str] = ()) -> dict[str, Any]:
        """Apply the transforms to `data`, whose volumes come from `to_channel_first`.

        Args:
            data: The volumes that this case has.
            raw_keys: The keys that are absent since this case has raw data, not an image.
        """
        result = dict(data)
        for step in self.steps:
            with prefix_errors(self.get_step_label(step)):
                if isinstance(step, _LOADING_TYPES):
                    self._emulate_loading(step, result)
                    continue
                self._require_keys(step, result, raw_keys)
                if isinstance(step, transforms.Invertd):
                    _require_invertible(step, result)
                result = self._apply_step(step, result)
        result = dict(apply_pending_transforms(result, None, self._lazy_options["overrides"]))
        for key in self.result_keys:
            with prefix_errors(f"{self.name}: {key}"):
                if key in data:
                    _validate_volume(result.get(key), len(data[key]))
                elif key in result:
                    raise RelumenError("cannot be added to a case that does not have it")
        return result

    def require_grid(self, key: str, volume: MetaTensor, expected: MetaTensor, advice: str) -> None:
        """Raise unless `volume`, the chain's result for `key`, is on the grid of `expected`."""
        if not is_same_grid(volume, expected):
            raise RelumenError(
                f"{self.name}: {key} must be on the grid of {_format_grid(expected)}, but its "
                f"shape or affine differs ({_format_grid(volume)}); {advice}"
            )

    def require_finite(self, key: str, volume: MetaTensor) -> None:
        """Raise unless all values of `volume`, the chain's result for `key`, are finite."""
        if not volume.isfinite().all():
            raise RelumenError(f"{self.name}: {key} has values that are not finite")

    def _require_effect(self) -> None:
        """Raise if the last transform changes only keys that nothing reads afterwards."""
        steps = [step for step in self.steps if not isinstance(step, _BOOKKEEPING_TYPES)]
        if steps and isinstance(step := steps[-1], transforms.MapTransform):
            keys = [*step.keys, *getattr(step, "names", ()), getattr(step, "name", None)]
            if not set(keys) & set(self.result_keys):
                raise RelumenError(
                    f"{self.get_step_label(step)}: has no effect, since its keys "
                    f"({_format_keys(step.keys)}) include none of: {_format_keys(self.result_keys)}"
                )

    def _emulate_loading(self, step: transforms.MapTransform, data: dict[str, Any]) -> None:
        """Complete the work of a loading transform. The volumes are loaded and channel-first."""
        if unknown := set(step.keys) - {*self.known_keys, *data}:
            raise self._create_key_error(unknown, data)
        if isinstance(step, transforms.LoadImaged):
            loader = get_image_loader(step)
            for key, meta_key, postfix in zip(
                step.keys, step.meta_keys, step.meta_key_postfix, strict=True
            ):
                if isinstance(key, str) and key in data:
                    data[key] = transforms.CastToType(loader.dtype or torch.float32)(data[key])
                    if not loader.image_only:
                        data[meta_key or f"{key}_{postfix}"] = data[key].meta

    def _require_keys(self, step: Step, data: Mapping[str, Any], raw_keys: Collection[str]) -> None:
        is_keyed = isinstance(step, transforms.MapTransform)
        keys = set(step.keys) if isinstance(step, transforms.MapTransform) else set()
        if raw_keys and (keys.intersection(raw_keys) if is_keyed else not data):
            raise RelumenError(
                f"applies to images, but this case has raw data for {_format_keys(raw_keys)}; "
                "transform the reconstruction in postprocessing"
            )
        may_skip = getattr(step, "allow_missing_keys", False) and keys & {*self.known_keys, *data}
        if (missing := keys - data.keys()) and not may_skip:
            raise self._create_key_error(missing, data)

    def _create_key_error(self, keys: Collection[Any], data: Mapping[str, Any]) -> RelumenError:
        is_optional = set(keys) <= set(self.known_keys)
        advice = "; set allow_missing_keys to skip it in such a case" if is_optional else ""
        return RelumenError(
            f"no key {_format_keys(keys)}; this case has: {_format_keys(data) or 'none'}{advice}"
        )

    def _apply_step(self, step: Step, data: dict[str, Any]) -> dict[str, Any]:
        try:
            result = transforms.apply_transform(step, data, **self._lazy_options)
        except RuntimeError as error:
            cause: BaseException = error
            while cause.__cause__ is not None:
                cause = cause.__cause__
            raise RelumenError(f"failed with {type(cause).__name__}: {cause}") from error
        if not isinstance(result, Mapping):
            raise RelumenError(f"must return one dictionary, got a {type(result).__name__}")
        return dict(result)


def to_channel_first(volume: MetaTensor) -> MetaTensor:
    """Return a float32 copy of `volume` as (channels, x, y, z), with the metadata of a load."""
    voxels = volume.as_tensor().reshape(-1, *volume.shape[-3:]).to(torch.float32, copy=True)
    meta = {"original_affine": volume.affine.clone(), "spatial_shape": tuple(voxels.shape[1:])}
    return MetaTensor(voxels, affine=volume.affine.clone(), meta=meta)


def from_channel_first(volume: MetaTensor, like: MetaTensor) -> MetaTensor:
    """Return a chain's `volume` on the CPU, with the dimensions and orientation flag of `like`."""
    voxels = volume.as_tensor().detach().cpu().float().contiguous()
    result = MetaTensor(voxels[0] if like.ndim == 3 else voxels, affine=volume.affine.cpu())
    return mark_orientation(result, has_orientation(like))


def resample_like(volume: MetaTensor, like: MetaTensor) -> MetaTensor:
    """Interpolate the 3D `volume` linearly on the grid of `like`, with 0 outside its own."""
    if _has_grid_of(volume, like):
        voxels = volume.as_tensor()
    else:
        voxels = Grid(like.shape[-3:], like.affine.numpy()).resample(volume, 1, "grid-constant")
    return mark_orientation(MetaTensor(voxels, affine=like.affine), has_orientation(like))


def _flatten_steps(transform: Any) -> list[Step]:
    if isinstance(transform, transforms.Compose) and not _is_random(transform):
        transform = transform.transforms
    if isinstance(transform, list | tuple):
        return [step for item in transform for step in _flatten_steps(item)]
    return [] if transform is None else [transform]


def _is_random(step: Step) -> bool:
    if isinstance(step, transforms.Compose):  # which is a `Randomizable`, whatever it holds
        return isinstance(step, transforms.OneOf | transforms.SomeOf | transforms.RandomOrder)
    return isinstance(step, transforms.RandomizableTrait)


def _validate_step(step: Step, quantitative_keys: Collection[str]) -> None:
    if not callable(step) or isinstance(step, type):
        raise RelumenError(f"expected a dictionary transform, got {step!r}")
    if _is_random(step):
        raise RelumenError("is random, but a case's result must be reproducible from its record")
    if isinstance(step, transforms.SaveImaged):
        raise RelumenError(
            "is not supported, since the bundle itself writes the postprocessed results to "
            "output_dir, with their record; remove it"
        )
    if isinstance(step, transforms.Transposed):
        raise RelumenError("does not update the affine; use Orientationd")
    if isinstance(step, transforms.LoadImaged) and not get_image_loader(step).auto_select:
        raise RelumenError("reader has no effect, since the bundle reads the files; remove it")
    if not isinstance(step, transforms.MapTransform):
        if type(step).__module__.startswith("monai.") and not isinstance(step, transforms.Lambda):
            raise RelumenError(f"is an array transform; use {type(step).__name__}d, with keys")
    elif _is_normalising(step) and (keys := set(step.keys).intersection(quantitative_keys)):
        raise RelumenError(f"would normalise {_format_keys(keys)}, which has a physical unit")


def _is_normalising(step: Step) -> bool:
    if isinstance(step, transforms.ScaleIntensityd):
        return step.scaler.minv is not None or step.scaler.maxv is not None
    return isinstance(step, _NORMALISING_TYPES)


def _require_invertible(step: transforms.Invertd, data: Mapping[str, Any]) -> None:
    """Raise where `Invertd` would skip a key, or give it the affine of a different grid."""
    for key, original_key in zip(step.keys, step.orig_keys, strict=True):
        if not isinstance(key, str) or key not in data:
            continue
        volume = data[key]
        original = data.get(str(original_key))
        if not isinstance(volume, MetaTensor) or not isinstance(original, MetaTensor):
            raise RelumenError(f"cannot invert {key}, since this case has no image {original_key}")
        if not _has_grid_of(volume, original):
            raise RelumenError(
                f"cannot invert {key} ({_format_grid(volume)}), since it is not on the grid of "
                f"{original_key} ({_format_grid(original)})"
            )


def _has_grid_of(volume: MetaTensor, other: MetaTensor) -> bool:
    """Return whether two volumes share a grid, whatever their channel counts."""
    first, second = (
        MetaTensor(torch.empty(()).expand(item.shape[-3:]), affine=item.affine)
        for item in (volume, other)
    )
    return is_same_grid(first, second)


def _validate_volume(volume: Any, channel_count: int) -> None:
    if not isinstance(volume, MetaTensor) or volume.is_complex():
        raise RelumenError(f"must remain a real MetaTensor, got a {type(volume).__name__}")
    if volume.ndim != 4 or len(volume) != channel_count or not volume.numel():
        raise RelumenError(
            f"must have the shape ({channel_count}, x, y, z), got {tuple(volume.shape)}"
        )


def _format_keys(keys: Collection[Any]) -> str:
    return ", ".join(sorted(map(str, keys)))


def _format_grid(volume: MetaTensor) -> str:
    spacing = " x ".join(f"{size_mm:.3g}" for size_mm in get_spacing_mm(volume))
    return f"{' x '.join(map(str, volume.shape[-3:]))} voxels of {spacing} mm"
