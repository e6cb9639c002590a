"""Scanner files against the simulated phantom that they encode."""

import functools
import json
import sys
from dataclasses import replace

import h5py
import nibabel
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from raw_mr_files import (
    CALIBRATION,
    NOISE,
    VOXEL_MM,
    Acquisition,
    compute_nrmse,
    compute_phantom_error,
    transform_centred,
)
from scipy.spatial.transform import Rotation

import relumen
from relumen import RelumenError
from relumen.cli import main
from relumen.data.volume import create_volume, reorient_to_ras
from relumen.io.raw import read_raw_mr
from relumen.io.raw.cfl import write_cfl
from relumen.mrpet.inference.cases import find_mrpet_cases

OBLIQUE_AXES = Rotation.from_euler("xyz", [25, -40, 70], degrees=True).as_matrix()[:, [1, 0, 2]]


@functools.cache
def load_predictor(method):
    return relumen.load("mrpet_vascular", method=method)


def reconstruct_file(path, method="grappa"):
    return load_predictor(method).predict({"mr": read_raw_mr(path)})


def list_checks(prediction):
    return [warning.check for warning in prediction.warnings]


def run_command(source, output_directory):
    assert main(["mrpet", str(source), "-o", str(output_directory), "--method=sense"]) == 0
    (record_path,) = output_directory.glob("*/*.json")
    return json.loads(record_path.read_text())


@pytest.mark.parametrize("vendor", ["SIEMENS", "Siemens Healthineers", "GE MEDICAL SYSTEMS"])
def test_lesion_position_is_correct_for_each_vendor(tmp_path, vendor):
    scan = Acquisition((27, 32, 1), OBLIQUE_AXES, vendor, oversampling=2).acquire((14, -6, 4))
    prediction = reconstruct_file(scan.write_ismrmrd(tmp_path / "scan"))
    assert compute_phantom_error(prediction.volumes["mra"]) < 0.03


@settings(max_examples=6, deadline=None, derandomize=True, database=None)
@given(st.permutations(range(3)), st.floats(2, 9), st.integers(0, 1000))
def test_slices_in_any_order_and_orientation_form_one_volume(
    tmp_path_factory, order, distance_mm, seed
):
    scan = Acquisition(axes=Rotation.random(rng=seed).as_matrix() * (-1) ** seed)
    for counter, index in enumerate(order):
        scan.acquire(scan.axes @ [3, -2, index * distance_mm], slice=counter)
    path = scan.write_ismrmrd(tmp_path_factory.mktemp("slices") / "scan.mrd")
    volume = reconstruct_file(path).volumes["mra"]
    assert volume.shape == (28, 32, 3) and compute_phantom_error(volume) < 0.03


@pytest.mark.parametrize("noise_std", [0, 0.01])
def test_slice_outside_the_object_is_dark(tmp_path, noise_std):
    scan = Acquisition(noise_std=noise_std)
    scan.acquire().acquire((0, 0, 500), slice=1)
    prediction = reconstruct_file(scan.write_ismrmrd(tmp_path / "scan.h5"), "network")
    assert prediction.volumes["mra"][..., 1].max() < 0.1 and not prediction.warnings


@pytest.mark.parametrize(("overlap", "edge_gain"), [(3, 0.5), (2.5, 1), (0, 0.6)])
def test_slabs_merge_without_a_band(tmp_path, overlap, edge_gain):
    scan = Acquisition((26, 28, 10), OBLIQUE_AXES)
    for counter, sign in enumerate((1, -1)):
        profile = np.r_[edge_gain, (1 + edge_gain) / 2, np.ones(8)][::sign]
        position = scan.axes[:, 2] * sign * (10 - overlap) / 2 * VOXEL_MM
        scan.acquire(position, range(28), functools.partial(np.multiply, profile), slice=counter)
    prediction = reconstruct_file(scan.write_ismrmrd(tmp_path / "scan.h5"), "zero_filling")
    assert compute_phantom_error(prediction.volumes["mra"]) < 0.03 and not prediction.warnings


@pytest.mark.parametrize(
    ("positions_mm", "reason"),
    [((0, 5, 15), "unevenly spaced, 5 to 10 mm"), ((0, 0, 5), "unevenly spaced")],
)
def test_irregular_slices_are_rejected(tmp_path, positions_mm, reason):
    scan = Acquisition()
    for counter, z in enumerate(positions_mm):
        scan.acquire((0, 0, z), slice=counter)
    with pytest.raises(RelumenError, match=rf"scan\.h5: .*{reason}"):
        read_raw_mr(scan.write_ismrmrd(tmp_path / "scan.h5"))


def test_slices_without_geometry_follow_their_counter(tmp_path):
    scan = Acquisition()
    for counter in (1, 0):
        scan.acquire(weight=functools.partial(np.multiply, counter + 1), slice=counter)
    path = replace(scan, axes=np.zeros((3, 3))).write_ismrmrd(tmp_path / "scan.h5")
    assert not read_raw_mr(path).in_scanner
    volume = reconstruct_file(path).volumes["mra"]
    assert volume[..., 1].sum() / volume[..., 0].sum() == pytest.approx(2, rel=0.03)


@pytest.mark.parametrize("calibration", ["first frame", "interleaved"])
def test_repetitions_are_frames(tmp_path, calibration):
    scan = Acquisition()
    gains = [1, 1, 1] if calibration == "interleaved" else [1, 3j, -2]
    for index, gain in enumerate(gains):
        lines = None if (index, calibration) == (0, "first frame") else range(index % 2, 32, 2)
        scan.acquire(lines=lines, weight=functools.partial(np.multiply, gain), repetition=index)
    frames = reconstruct_file(scan.write_ismrmrd(tmp_path / "scan.h5"), "sense").volumes["mra"]
    for frame, gain in zip(frames, gains, strict=True):
        assert compute_phantom_error(frame, abs(gain)) < 0.03


def test_averages_do_not_cancel_under_phase_drift(tmp_path):
    scan = Acquisition().acquire().acquire(weight=lambda image: image * np.exp(2j), average=1)
    volume = reconstruct_file(scan.write_ismrmrd(tmp_path / "scan.h5")).volumes["mra"]
    assert compute_phantom_error(volume) < 0.03


@pytest.mark.parametrize("layout", ["separate", "separate from line 0", "embedded"])
def test_calibration_mode_is_inferred_from_lines(tmp_path, layout):
    scan = Acquisition()
    lines = scan.get_central_lines()
    if layout == "embedded":
        scan.acquire(lines=lines[1::2], flags=CALIBRATION)
    else:
        scan.acquire(lines=lines, weight=lambda image: 5j * image**2, flags=CALIBRATION)
    if layout == "separate from line 0":
        for readout in scan.readouts:
            readout["kspace_encode_step_1"] -= lines[0]
    scan.acquire(lines=range(0, 32, 2))
    prediction = reconstruct_file(scan.write_ismrmrd(tmp_path / "scan.h5"), "network")
    assert compute_phantom_error(prediction.volumes["mra"]) < 0.03 and not prediction.warnings


def test_spike_between_the_samples_of_the_image_grid_is_repaired(tmp_path):
    scan = Acquisition(oversampling=2).acquire()
    scan.readouts[5]["samples"][:, 9] += 20
    prediction = reconstruct_file(scan.write_ismrmrd(tmp_path / "scan.h5"))
    assert compute_phantom_error(prediction.volumes["mra"]) < 0.03
    assert prediction.measurements["mr_spike_count"] == 1


@pytest.mark.parametrize(
    ("prescan_line_count", "expected_checks"), [(12, []), (32, ["mr_measurement_ambiguous"])]
)
def test_last_imaging_measurement_is_selected(tmp_path, prescan_line_count, expected_checks):
    path = tmp_path / "scan.h5"
    prescan = Acquisition()
    prescan.acquire(lines=prescan.get_central_lines(prescan_line_count), weight=np.sqrt)
    prescan.write_ismrmrd(path, "dataset_9")
    Acquisition().acquire().write_ismrmrd(path, "dataset_10")
    Acquisition().acquire(flags=NOISE).write_ismrmrd(path, "dataset_11")
    prediction = reconstruct_file(path)
    assert compute_phantom_error(prediction.volumes["mra"]) < 0.03
    assert list_checks(prediction) == expected_checks


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b"<encoding>", b"<patientName>M\xfcller & <Son</patientName><encoding>"),
        (b"<systemVendor>", b"<receiverChannels>32</receiverChannels><systemVendor>"),
        (b"<y>32</y>", b"<y> 31.9995 </y>"),
        (b"<trajectory>cartesian</trajectory>", b"<unknown><trajectory>a</trajectory></unknown>"),
        (b"<z>1</z>", b""),
    ],
)
def test_only_the_header_fields_in_use_must_be_valid(tmp_path, old, new):
    scan = Acquisition().acquire()
    header = scan.format_header().replace(old, new)
    slab = read_raw_mr(scan.write_ismrmrd(tmp_path / "a.h5", header=header)).read_slab(0, 0)
    expected = read_raw_mr(scan.write_ismrmrd(tmp_path / "b.h5")).read_slab(0, 0)
    np.testing.assert_array_equal(slab.kspace, expected.kspace)
    np.testing.assert_allclose(slab.affine, expected.affine, atol=0.01)


def test_invalid_header_field_is_named(tmp_path):
    scan = Acquisition().acquire()
    header = scan.format_header().replace(b"<x>28</x>", b"<x>NaN</x>")
    with pytest.raises(RelumenError, match=r"a\.h5: .*encodedSpace/matrixSize/x must be"):
        read_raw_mr(scan.write_ismrmrd(tmp_path / "a.h5", header=header))


@pytest.mark.parametrize("is_raid", [True, False])
def test_twix_slabs_reconstruct_to_phantom(tmp_path, is_raid):
    scan = Acquisition((24, 28, 4 if is_raid else 1), OBLIQUE_AXES, "SIEMENS", oversampling=2)
    for counter, distance_mm in enumerate((8, -4)):
        position = scan.axes[:, 2] * distance_mm + [2, 0, 1]
        scan.acquire(position, scan.get_central_lines(), np.sqrt, flags=CALIBRATION, slice=counter)
        scan.acquire(position, range(28), slice=counter)
    path = scan.write_twix(tmp_path / "meas", is_raid)
    assert compute_phantom_error(reconstruct_file(path).volumes["mra"]) < 0.03
    path.write_bytes(path.read_bytes()[:-1000])
    with pytest.raises(RelumenError, match=r"meas: .*truncated"):
        read_raw_mr(path)


def test_missing_twixtools_error_names_extra(tmp_path, monkeypatch):
    path = Acquisition(axes=OBLIQUE_AXES).acquire().write_twix(tmp_path / "meas.dat")
    monkeypatch.setitem(sys.modules, "twixtools", None)
    with pytest.raises(RelumenError, match=r"relumen\[twix\].*siemens_to_ismrmrd"):
        read_raw_mr(path)


def test_air_gap_of_the_real_siemens_phantom_is_anterior(public_data):
    prediction = reconstruct_file(public_data / "raw/siemens_twix/gre.dat", "zero_filling")
    image = reorient_to_ras(prediction.volumes["mra"]).numpy()[..., 0]
    widths = (image > 0.5 * np.percentile(image, 80)).sum(0)
    widths = widths[widths > 40]
    # The water's surface is flat, and so wider than the round bottom.
    assert widths[-5:].mean() > 1.4 * widths[:5].mean() and not prediction.warnings


@pytest.mark.parametrize("coil_count", [1, 4])
def test_fastmri_matches_its_reference_by_array_index(tmp_path, coil_count):
    scan = Acquisition(vendor="SIEMENS", coil_count=coil_count, oversampling=2)
    coil_images = np.stack([scan.simulate_coil_images((0, 0, z)) for z in (8, 0, 30)])
    kspace = transform_centred(coil_images)[..., 0]
    with h5py.File(tmp_path / "file_brain.h5", "w") as file:
        file["kspace"] = (kspace + scan.sample_noise(kspace.shape)).squeeze()
        file["ismrmrd_header"] = scan.format_header()
    volume = reconstruct_file(tmp_path / "file_brain.h5").volumes["mra"]
    expected = np.moveaxis(np.linalg.norm(coil_images[..., 0], axis=1), 0, -1)[14:42]
    assert compute_nrmse(volume, expected) < 0.03


def test_files_of_any_name_are_cases(tmp_path):
    for name in ("a/meas_1.raw", "b/meas_1.raw", "meas_2", "joint/tof.mrd"):
        Acquisition().acquire().write_ismrmrd(tmp_path / "in" / name)
    (tmp_path / "in/notes.dat").write_text("not a scan")
    image = nibabel.Nifti1Image(np.ones((4, 4, 4), np.float32), np.eye(4))
    (tmp_path / "images").mkdir()
    for name in ("in/joint/pet.nii", "images/s1_angio.nii.gz", "images/s1_pet.nii", "images/7.nii"):
        image.to_filename(tmp_path / name)
    (tmp_path / "images/7.json").write_text('{"Modality": "PT"}')

    def list_modalities(source):
        return {case.name: list(case.read()) for case in find_mrpet_cases(tmp_path / source)}

    assert list_modalities("in") == {
        "a_meas_1": ["mr"],
        "b_meas_1": ["mr"],
        "meas_2": ["mr"],
        "joint": ["mr", "pet"],
    }
    assert list_modalities("images") == {"s1_angio": ["mr"], "s1_pet": ["pet"], "7": ["pet"]}
    assert list_modalities("in/a/meas_1.raw") == {"meas_1": ["mr"]}


def test_command_writes_frames_and_reports_repairs(tmp_path):
    scan = Acquisition().acquire().acquire(repetition=1)
    for readout in scan.readouts:
        readout["samples"][2] = 0
    record = run_command(scan.write_ismrmrd(tmp_path / "dynamic.h5"), tmp_path / "out")
    assert nibabel.load(tmp_path / "out/dynamic/dynamic_mra.nii.gz").shape == (28, 32, 1, 2)
    assert record["status"] == "ok" and "without signal" in record["measurements"]["notes"][0]


def test_upscaled_frames_of_slabs_guide_a_pet_image(tmp_path):
    scan = Acquisition((24, 24, 4))
    for repetition, counter in np.ndindex(2, 2):
        scan.acquire((0, 0, 12 * counter), range(24), slice=counter, repetition=repetition)
    pet = create_volume(scan.rng.poisson(20, (1, 12, 12, 8)), np.diag([4.0, 4, 4, 1]))
    scans = {"mr": read_raw_mr(scan.write_ismrmrd(tmp_path / "scan.h5")), "pet": pet}
    volumes = relumen.load("mrpet_vascular", mra_upscale=2).predict(scans).volumes
    assert volumes["mra"].shape == (2, 48, 48, 14) and volumes["pet"].shape == pet.shape
    assert compute_phantom_error(volumes["mra"][1]) < 0.04


def test_slab_gap_and_aborted_slab_need_review(tmp_path):
    scan = Acquisition((24, 32, 2))
    for counter, lines in enumerate((range(32), range(32), scan.get_central_lines())):
        scan.acquire((0, 0, 12 * counter), lines, slice=counter)
    prediction = reconstruct_file(scan.write_ismrmrd(tmp_path / "scan.h5"), "zero_filling")
    assert list_checks(prediction) == ["mr_sampling_incomplete", "mr_slab_gap"]


def test_known_spacing_is_not_requested(tmp_path):
    write_cfl(tmp_path / "scan.cfl", Acquisition().simulate_kspace())
    (tmp_path / "case.json").write_text('{"spacing_mm": [4, 4, 5]}')
    (warning,) = run_command(tmp_path / "scan.cfl", tmp_path / "out")["warnings"]
    assert "mr_affine" in warning["message"] and "spacing" not in warning["message"]
