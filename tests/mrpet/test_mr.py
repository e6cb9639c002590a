import shutil
import subprocess

import h5py
import ismrmrd
import nibabel
import numpy as np
import pytest
import torch
from ismrmrd import xsd
from scipy.spatial.transform import Rotation

import relumen
from relumen import RelumenError
from relumen.cli import main
from relumen.io.raw import read_ismrmrd
from relumen.io.raw.cfl import read_cfl, write_cfl
from relumen.mrpet.reconstruction.classical_mr import reconstruct_wavelet_cs
from relumen.mrpet.reconstruction.kspace_preprocessing import preprocess_kspace
from relumen.physics.noise import sample_complex_noise
from relumen.physics.sampling import sample_variable_density_mask
from relumen.physics.sense import SenseOperator

AXES = Rotation.from_euler("xyz", [20, -10, 40], degrees=True).as_matrix()
POSITION_MM = np.array([5.0, -12, 30])


def compute_nrmse(result, reference):
    return ((torch.as_tensor(result) - reference).norm() / reference.norm()).item()


def reconstruct_kspace(kspace, method="wavelet_cs", **settings):
    return relumen.load("mrpet_vascular", method=method, **settings)(kspace).as_tensor()


def undersample_kspace(kspace, acceleration):
    rng = np.random.default_rng(0)
    mask = sample_variable_density_mask(kspace.shape[2:], acceleration, rng, 16)
    return (kspace + 0.005 * sample_complex_noise(kspace.shape, rng)) * mask


@pytest.mark.parametrize(
    ("shape", "acceleration"), [((13, 48, 41), 4), ((1, 65, 60), 4), ((50, 81, 1), 2)]
)
def test_methods_outperform_zero_filling_and_are_scale_equivariant(
    simulate_mr_phantom, shape, acceleration
):
    image, kspace = simulate_mr_phantom(shape)
    kspace = undersample_kspace(kspace, acceleration)
    zero_filling_error = compute_nrmse(reconstruct_kspace(kspace, "zero_filling"), image)
    for method, max_error_ratio in (
        ("sense", 0.7),
        ("grappa", 0.9),
        ("wavelet_cs", 0.5),
        ("hankel_cs", 0.5),
    ):
        result = reconstruct_kspace(kspace, method)
        assert compute_nrmse(result, image) < max_error_ratio * zero_filling_error
        assert compute_nrmse(1e12 * reconstruct_kspace(1e-12 * kspace, method), result) < 2e-3


@pytest.mark.parametrize("coil_count", [1, 2, 64])
def test_reconstruction_is_accurate_for_any_coil_count(simulate_mr_phantom, coil_count):
    image, kspace = simulate_mr_phantom((1, 48, 40), coil_count)
    assert compute_nrmse(reconstruct_kspace(kspace), image) < 0.03


def test_kspace_without_calibration_region_is_rejected(simulate_mr_phantom):
    kspace = simulate_mr_phantom((8, 32, 32))[1]
    kspace[:, :, ::2] = 0
    with pytest.raises(RelumenError, match="has no calibration region"):
        reconstruct_kspace(kspace)


def write_ismrmrd(path, kspace, encoded_line_count=None):
    """Write (coils, 40, 30, 12) as 2 averages, oversampled and truncated in read and phase."""

    def create_encoding_space(matrix_size, fov_mm):
        return xsd.encodingSpaceType(
            matrixSize=xsd.matrixSizeType(**dict(zip("xyz", matrix_size, strict=True))),
            fieldOfView_mm=xsd.fieldOfViewMm(**dict(zip("xyz", fov_mm, strict=True))),
        )

    limits = xsd.encodingLimitsType(kspace_encoding_step_1=xsd.limitType(maximum=25, center=11))
    encoding = xsd.encodingType(
        encodedSpace=create_encoding_space((40, encoded_line_count or 26, 12), (80, 45, 36)),
        reconSpace=create_encoding_space((20, 26, 12), (40, 39, 36)),
        encodingLimits=limits,
        trajectory=xsd.trajectoryType.CARTESIAN,
    )
    header = xsd.ismrmrdHeader(
        experimentalConditions=xsd.experimentalConditionsType(H1resonanceFrequency_Hz=1),
        encoding=[encoding],
    )
    directions = {
        f"{name}_dir": tuple(axis)
        for name, axis in zip(("read", "phase", "slice"), AXES.T, strict=True)
    }
    readouts = []
    for y, z, average in np.ndindex(26, 12, 2):
        samples = kspace[:, 4:, y + 4, z].numpy() * (0.5, 1.5)[average]
        readout = ismrmrd.Acquisition.from_array(
            samples, center_sample=16, position=tuple(POSITION_MM), **directions
        )
        readout.idx.kspace_encode_step_1 = y
        readout.idx.kspace_encode_step_2 = z
        readouts.append(readout)
    with ismrmrd.File(path, "w") as file:
        file["dataset"].header = header
        file["dataset"].acquisitions = readouts


def test_ismrmrd_oversampling_and_partial_fourier_preserve_image_and_affine(
    simulate_mr_phantom, tmp_path
):
    kspace = simulate_mr_phantom((40, 30, 12))[1]
    write_ismrmrd(tmp_path / "kspace.h5", kspace)
    raw = read_ismrmrd(tmp_path / "kspace.h5")
    result = (
        relumen.load("mrpet_vascular", method="zero_filling").predict({"mr": raw}).volumes["mra"]
    )
    kspace[:, :4] = kspace[:, :, :4] = 0
    assert compute_nrmse(result, reconstruct_kspace(kspace, "zero_filling")[10:30, 2:28]) < 0.03
    expected_lps_mm = POSITION_MM + AXES @ [2 * 3, 1.5 * -2, 3 * 1]
    np.testing.assert_allclose(
        (result.affine.numpy() @ [13, 11, 7, 1])[:3], expected_lps_mm * [-1, -1, 1], atol=1e-4
    )


def test_ismrmrd_header_inconsistent_with_data_is_rejected(simulate_mr_phantom, tmp_path):
    write_ismrmrd(
        tmp_path / "kspace.h5", simulate_mr_phantom((40, 30, 12))[1], encoded_line_count=20
    )
    with pytest.raises(RelumenError, match=r"kspace\.h5: .*is 20 along y"):
        read_ismrmrd(tmp_path / "kspace.h5")


def test_ismrmrd_tools_phantom_has_expected_image_and_spacing(tmp_path):
    if not (tool := shutil.which("ismrmrd_generate_cartesian_shepp_logan")):
        pytest.skip("ismrmrd-tools is not installed")
    path = tmp_path / "kspace.h5"
    subprocess.run([tool, "-m", "64", "-O", "2", "-C", "-n", "0.005", "-o", path], check=True)
    assert main(["mrpet", str(path), "-o", str(tmp_path / "out")]) == 0
    result = nibabel.load(next(tmp_path.glob("out/*/*_mra.nii.gz")))
    with h5py.File(path) as file:
        coils = file["dataset/coil_images"][0].view(np.complex64)
    expected = torch.from_numpy(np.linalg.norm(coils, axis=0).T[32:96, :, None])
    assert result.header.get_zooms() == pytest.approx([300 / 64, 300 / 64, 6])
    assert compute_nrmse(result.get_fdata(), expected) < 0.08


def test_cfl_uses_bart_axis_order_and_validates_file_size(tmp_path):
    np.arange(24, dtype="<c8").tofile(tmp_path / "a.cfl")
    (tmp_path / "a.hdr").write_bytes(b"\xef\xbb\xbf# Dimensions\r\n2 3 1 4 1 1 \r\n# Command\r\n")
    coils = read_cfl(tmp_path / "a.cfl")
    assert coils.shape == (4, 2, 3, 1)
    assert coils[3, 1, 2, 0] == 1 + 2 * 2 + 3 * 6
    write_cfl(tmp_path / "b.cfl", coils)
    assert (tmp_path / "b.cfl").read_bytes() == (tmp_path / "a.cfl").read_bytes()
    (tmp_path / "a.hdr").write_text("# Dimensions\n2 3 1 5\n")
    with pytest.raises(RelumenError, match=r"a.cfl: has 192 bytes, but a.hdr declares 240"):
        read_cfl(tmp_path / "a.cfl")


def test_real_slice_reconstruction_predicts_held_out_samples(public_data):
    path = public_data / "raw/brain_kspace_8ch/cartesian_ksp.npy"
    kspace = torch.from_numpy(np.load(path))[:, None]
    generator = torch.Generator().manual_seed(0)
    held_out_mask = (kspace[0] != 0) & (torch.rand(1, 230, 180, generator=generator) < 0.1)
    held_out_mask[:, 103:127, 78:102] = False
    problem = preprocess_kspace(kspace * ~held_out_mask)
    samples = SenseOperator(problem.operator.maps, held_out_mask).forward(
        reconstruct_wavelet_cs(problem)[0]
    )
    predicted = problem.scale * samples[:, held_out_mask].norm(dim=0)
    assert compute_nrmse(predicted, kspace[:, held_out_mask].norm(dim=0)) < 0.4


def test_separate_calibration_scan_is_used_only_for_coil_maps(simulate_mr_phantom, tmp_path):
    kspace = simulate_mr_phantom((40, 30, 12))[1]
    path = tmp_path / "kspace.h5"
    write_ismrmrd(path, kspace)
    predict = relumen.load("mrpet_vascular", method="sense").predict
    expected = predict({"mr": read_ismrmrd(path)}).volumes["mra"].as_tensor()
    with ismrmrd.File(path, "r") as file:
        header = file["dataset"].header
        readouts = file["dataset"].acquisitions[:]
    header.encoding[0].parallelImaging = xsd.parallelImagingType(
        accelerationFactor=xsd.accelerationFactorType(
            kspace_encoding_step_1=2, kspace_encoding_step_2=1
        ),
        calibrationMode=xsd.calibrationModeType.SEPARATE,
    )
    imaging = [readout for readout in readouts if readout.idx.kspace_encode_step_1 % 2]
    calibration = [ismrmrd.Acquisition.from_bytes(readout.to_bytes()) for readout in readouts]
    for readout in calibration:
        readout.data[:] *= 7j
        readout.set_flag(ismrmrd.ACQ_IS_PARALLEL_CALIBRATION)
    with ismrmrd.File(path, "w") as file:
        file["dataset"].header = header
        file["dataset"].acquisitions = calibration + imaging
    assert (
        compute_nrmse(predict({"mr": read_ismrmrd(path)}).volumes["mra"].as_tensor(), expected)
        < 0.08
    )


@pytest.mark.parametrize("method", ["network", "wavelet_cs"])
def test_off_centre_partial_fourier_kspace_is_recentred(simulate_mr_phantom, method):
    kspace = undersample_kspace(simulate_mr_phantom((24, 48, 40))[1], 3)
    kspace[:, :5] = kspace[:, :, :11] = 0
    shifted = kspace.roll((-5, -11), (1, 2))  # as when the zeros are put at the wrong end
    torch.testing.assert_close(
        reconstruct_kspace(shifted, method), reconstruct_kspace(kspace, method)
    )


def test_wrong_ismrmrd_centre_discards_no_samples(simulate_mr_phantom, tmp_path):
    path = tmp_path / "kspace.h5"
    write_ismrmrd(path, simulate_mr_phantom((40, 30, 12))[1])
    predictor = relumen.load("mrpet_vascular", method="sense")
    expected = predictor.predict({"mr": read_ismrmrd(path)}).volumes["mra"]
    with h5py.File(path, "r+") as file:
        file["dataset/xml"][0] = file["dataset/xml"][0].replace(b"center>11<", b"center>0<")
    result = predictor.predict({"mr": read_ismrmrd(path)}).volumes["mra"]
    assert compute_nrmse(result, expected) < 0.01


def test_ismrmrd_declared_size_exceeding_data_is_rejected(simulate_mr_phantom, tmp_path):
    path = tmp_path / "kspace.h5"
    write_ismrmrd(path, simulate_mr_phantom((40, 30, 12))[1])
    with h5py.File(path, "r+") as file:
        file["dataset/xml"][0] = file["dataset/xml"][0].replace(b"<z>12<", b"<z>60000<")
    with pytest.raises(RelumenError, match="far more than it holds"):
        read_ismrmrd(path)
    with h5py.File(path, "r+") as file:
        file["dataset/data"].resize((10**9,))
    with pytest.raises(RelumenError, match="1,000,000,000 readouts"):
        read_ismrmrd(path)
