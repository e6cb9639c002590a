"""Generated files in the layouts of M4Raw and of OpenNeuro ds003949."""

import json

import h5py
import nibabel
import numpy as np
from scipy.spatial.transform import Rotation

M4RAW_HEADER = (
    '<ns0:ismrmrdHeader xmlns:ns0="http://www.ismrm.org/ISMRMRD"><ns0:encoding>'
    "<ns0:echoTrainLength>1</ns0:echoTrainLength></ns0:encoding></ns0:ismrmrdHeader>"
)
ANNEX_KEY = "MD5E-s19793624--5f24035ed9ecfb50575cda7e8e9724ec.nii.gz"


def render_head(size=48, slice_count=8, shift_mm=(0, 0, 0), angle_deg=0):
    """Evaluate an analytic head at (slice, row, column), so that motion needs no interpolation."""
    in_plane = (np.arange(size) - size // 2) * 240 / size
    slices = (np.arange(slice_count) - slice_count // 2) * 6.0
    z, y, x = np.meshgrid(slices, in_plane, in_plane, indexing="ij")
    rotation = Rotation.from_euler("z", angle_deg, degrees=True).as_matrix()
    points = (np.stack([x, y, z], -1) - shift_mm) @ rotation
    rng = np.random.default_rng(0)
    waves = np.cos(points @ rng.normal(0, 0.1, (3, 12)) + rng.uniform(0, 6, 12)).sum(-1)
    radius = np.linalg.norm(points / [70, 90, 70], axis=-1)
    return (100 + 8 * waves) / (1 + np.exp(20 * (radius - 1)))


def write_m4raw_file(path, image, rng, noise_std=5.0):
    """Write four coils of unit total sensitivity, with a new phase in each repetition."""
    coils = 0.5 * image[:, None] * np.exp(1j * rng.uniform(0, 6, (4, 1, 1)))
    coils = coils + rng.normal(0, noise_std, (*coils.shape, 2)) @ [1, 1j]
    axes = (-2, -1)
    kspace = np.fft.fftshift(np.fft.fft2(np.fft.ifftshift(coils, axes), norm="ortho"), axes)
    magnitude = np.linalg.norm(coils, axis=1)
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        file.create_dataset("kspace", data=kspace.astype(np.complex64), compression="gzip")
        file["reconstruction_rss"] = magnitude.astype(np.float32)
        file["ismrmrd_header"] = M4RAW_HEADER
        file.attrs.update(acquisition="AXFLAIR", max=magnitude.max(), patient_id="0" * 32)
    return magnitude


def render_angiogram(shape=(65, 68, 64)):
    """Return a head with one bright artery, as integers."""
    x, y, z = np.meshgrid(*(np.linspace(-1, 1, size) for size in shape), indexing="ij")
    artery = np.exp(-((x - 0.3 * np.sin(3 * y)) ** 2 + z**2) / 0.01)
    head = (x**2 + y**2 < 0.8) * (100 + 400 * artery)
    return (head + np.random.default_rng(0).uniform(0, 8, shape)).astype(np.int16)


def write_angiogram(root, subject, session, voxels, affine, phase_direction="ROW"):
    """Write an image and its sidecar, whose SpacingBetweenSlices is that of Siemens's slabs."""
    directory = root / subject / session / "anat"
    directory.mkdir(parents=True)
    path = directory / f"{subject}_{session}_angio.nii.gz"
    nibabel.save(nibabel.Nifti1Image(voxels, affine), path)
    sidecar = {
        "Manufacturer": "Siemens",
        "SpacingBetweenSlices": 21,
        "InPlanePhaseEncodingDirectionDICOM": phase_direction,
    }
    (directory / f"{subject}_{session}_angio.json").write_text(json.dumps(sidecar))
    return path
