"""Registration on ITK: deformable for scans of one contrast, and rigid for any two."""

from typing import TYPE_CHECKING, Any

import numpy as np
from monai.data import MetaTensor
from nibabel import affines
from numpy.typing import NDArray

from relumen.data.volume import create_volume
from relumen.errors import RelumenError

if TYPE_CHECKING:
    import SimpleITK

_CONTROL_POINT_SPACING_MM = 40.0
_SAMPLES_PER_LEVEL = 12_000
_SAMPLING_SEED = 1
_RIGID_LEVELS_MM = (8.0, 4.0)  # the voxel sizes of the pyramid's levels


def coregister(moving: MetaTensor, fixed: MetaTensor, fixed_mask: MetaTensor) -> MetaTensor:
    """Register `moving` to `fixed` inside `fixed_mask`, and resample it by cubic splines.

    The two must have the same contrast, but may differ in gain.
    """
    import SimpleITK

    moving_image = _to_itk(moving)
    fixed_image = _to_itk(fixed)
    mask = _to_itk(fixed_mask) > 0.5
    is_inside = fixed_mask.numpy() > 0.5

    def resample_moving(transform: "SimpleITK.Transform", interpolator: int) -> NDArray[np.float32]:
        image = SimpleITK.Resample(moving_image, fixed_image, transform, interpolator)
        return np.asarray(SimpleITK.GetArrayFromImage(image).T)

    def create_method(transform: "SimpleITK.Transform", levels_mm: list[float]) -> Any:
        method = SimpleITK.ImageRegistrationMethod()
        method.SetInitialTransform(transform)
        shrink_factors = [max(1, round(size / min(fixed_image.GetSpacing()))) for size in levels_mm]
        method.SetShrinkFactorsPerLevel(shrink_factors)
        method.SetSmoothingSigmasPerLevel([size / 2 for size in levels_mm])
        method.SetMetricFixedMask(SimpleITK.BinaryDilate(mask, [2] * 3))
        method.SetMetricSamplingStrategy(method.RANDOM)
        sampling_fractions = [
            min(1.0, _SAMPLES_PER_LEVEL * n**3 / is_inside.sum()) for n in shrink_factors
        ]
        method.SetMetricSamplingPercentagePerLevel(sampling_fractions, _SAMPLING_SEED)
        # Threads sum in a varying order; a single thread makes the result reproducible.
        method.SetNumberOfWorkUnits(1)
        return method

    def compute_correlation(transform: "SimpleITK.Transform") -> float:
        values = resample_moving(transform, SimpleITK.sitkLinear)[is_inside]
        return float(np.corrcoef(values, fixed.numpy()[is_inside])[0, 1]) if values.std() else -1.0

    # One session's scans share coordinates, whatever their fields of view; two sessions' do not.
    centroid_transform = SimpleITK.AffineTransform(
        SimpleITK.CenteredTransformInitializer(
            fixed_image, moving_image, SimpleITK.AffineTransform(3)
        )
    )
    header_transform = SimpleITK.AffineTransform(3)
    header_transform.SetCenter(centroid_transform.GetCenter())
    affine = max(header_transform, centroid_transform, key=compute_correlation)
    method = create_method(affine, [4.0, 2.0])
    method.SetMetricAsCorrelation()
    method.SetOptimizerAsRegularStepGradientDescent(1.0, 1e-3, 200, gradientMagnitudeTolerance=1e-9)
    method.SetOptimizerScalesFromPhysicalShift()
    method.Execute(fixed_image, moving_image)

    extent_mm = np.multiply(fixed_image.GetSize(), fixed_image.GetSpacing())
    mesh = [max(1, round(size / _CONTROL_POINT_SPACING_MM)) for size in extent_mm]
    spline = SimpleITK.BSplineTransformInitializer(fixed_image, mesh)
    method = create_method(spline, [2.0])
    method.SetMovingInitialTransform(affine)
    method.SetMetricAsMeanSquares()  # with this many parameters, far faster than correlation
    method.SetOptimizerAsLBFGS2(1e-7, numberOfIterations=20, lineSearchMaximumEvaluations=10)
    method.Execute(
        fixed_image * float(1 / fixed.numpy()[is_inside].mean()),
        moving_image * float(1 / resample_moving(affine, SimpleITK.sitkLinear)[is_inside].mean()),
    )
    aligned = resample_moving(SimpleITK.CompositeTransform([affine, spline]), SimpleITK.sitkBSpline)
    return create_volume(aligned, fixed.affine.numpy())


def estimate_rigid_motion(moving: MetaTensor, fixed: MetaTensor) -> NDArray[np.float64]:
    """Estimate the 4 x 4 matrix from RAS millimetres in `fixed` to the same anatomy in `moving`.

    It maximises mutual information, starting from the alignment that the affines give.
    """
    import SimpleITK

    moving_image = _to_itk(moving)
    fixed_image = _to_itk(fixed)
    centre = affines.apply_affine(fixed.affine.numpy(), (np.array(fixed.shape) - 1) / 2)
    motion = SimpleITK.Euler3DTransform(centre.tolist())
    method = SimpleITK.ImageRegistrationMethod()
    method.SetInitialTransform(motion)
    shrink_factors = [
        max(1, round(size / min(fixed_image.GetSpacing()))) for size in _RIGID_LEVELS_MM
    ]
    method.SetShrinkFactorsPerLevel(shrink_factors)
    method.SetSmoothingSigmasPerLevel([size / 2 for size in _RIGID_LEVELS_MM])
    method.SetMetricAsMattesMutualInformation(32)
    method.SetMetricSamplingStrategy(method.RANDOM)
    sampling_fractions = [
        min(1.0, 4 * _SAMPLES_PER_LEVEL * n**3 / fixed.numel()) for n in shrink_factors
    ]
    method.SetMetricSamplingPercentagePerLevel(sampling_fractions, _SAMPLING_SEED)
    method.SetNumberOfWorkUnits(1)
    method.SetOptimizerAsRegularStepGradientDescent(1.0, 1e-3, 150, 0.7, 1e-9)
    method.SetOptimizerScalesFromPhysicalShift()
    try:
        method.Execute(fixed_image, moving_image)
    except RuntimeError as error:
        raise RelumenError("the images to align are blank or do not overlap") from error
    rotation = np.reshape(motion.GetMatrix(), (3, 3))
    return np.asarray(
        affines.from_matvec(rotation, centre + motion.GetTranslation() - rotation @ centre)
    )


def undo_motion(volume: MetaTensor, motion: NDArray[np.float64]) -> MetaTensor:
    """Resample `volume` on its grid, to invert a `motion` from `estimate_rigid_motion`."""
    import SimpleITK

    transform = SimpleITK.AffineTransform(motion[:3, :3].ravel().tolist(), motion[:3, 3].tolist())
    resampled = SimpleITK.Resample(_to_itk(volume), transform, SimpleITK.sitkLinear)
    return create_volume(SimpleITK.GetArrayFromImage(resampled).T, volume.affine.numpy())


def _to_itk(volume: MetaTensor) -> "SimpleITK.Image":
    """Convert `volume` in RAS coordinates; ITK's LPS convention only affects its file readers."""
    import SimpleITK

    affine = volume.affine.numpy()
    spacing = affines.voxel_sizes(affine)
    image = SimpleITK.GetImageFromArray(volume.numpy().T)
    image.SetSpacing(spacing.tolist())
    image.SetOrigin(affine[:3, 3].tolist())
    image.SetDirection((affine[:3, :3] / spacing).ravel().tolist())
    return image
