"""Gating, private dates and tracers of PET series, as read and as written to derived series."""

import re

import numpy as np
import pytest
from dicom_files import (
    PET_ATTRIBUTES,
    SUV_PER_BQ_ML,
    TRACER,
    create_dataset,
    create_lps_affine,
    read_derived,
    write_classic,
    write_enhanced,
    write_pet,
)

from relumen.io.dicom.pet import PetSeries
from relumen.io.dicom.results import write_pet as write_derived_pet
from relumen.io.dicom.series import find_series
from relumen.mrpet.inference.cases import find_mrpet_cases

PROVENANCE = {"bundle": "mrpet_vascular", "bundle_version": "1", "weights_sha256": None}
SLICE_COUNT = 4
GE_TAG = 0x0009100D
SIEMENS_TAG = 0x00711022
ENHANCED_ATTRIBUTES = {
    "Modality": "PT",
    "DecayCorrected": "YES",
    "AttenuationCorrected": "YES",
    "ScatterCorrected": "NO",
    "RescaleType": "BQML",
    "PatientWeight": 80,
    "RadiopharmaceuticalInformationSequence": [create_dataset(**TRACER)],
}


def create_frames(frame_count):
    """Return frames whose voxels equal the frame's number, counting from 1."""
    numbers = np.arange(1, frame_count + 1, dtype=np.int16)
    return numbers[:, None, None, None] * np.ones((4, 4, SLICE_COUNT), np.int16)


def read_series(directory):
    (series,) = find_series(directory)
    return PetSeries.of(series)


def read_pet_image(directory):
    (case,) = find_mrpet_cases(directory)
    return case.read()["pet"]


def derive_series(tmp_path):
    """Write `tmp_path/in` as the derived series `tmp_path/out`, and return its headers."""
    source = read_series(tmp_path / "in")
    write_derived_pet(tmp_path / "out", source.frames(), source, PROVENANCE)
    return read_derived(tmp_path / "out")[1]


def assert_gated_round_trip(tmp_path, dciodvfy, *, trigger_times_ms, interval_count=1):
    assert read_pet_image(tmp_path / "in").is_gated
    images = derive_series(tmp_path)
    frame_count = len(trigger_times_ms)
    assert [image.TriggerTime for image in images[::SLICE_COUNT]] == trigger_times_ms
    assert [image.ImageIndex for image in images] == list(range(1, len(images) + 1))
    assert images[0].SeriesType == ["GATED", "IMAGE"]
    assert images[0].NumberOfRRIntervals == interval_count
    assert images[0].NumberOfTimeSlots == frame_count // interval_count
    np.testing.assert_allclose(
        read_series(tmp_path / "out").frames().numpy(), create_frames(frame_count), rtol=1e-4
    )
    errors = dciodvfy(images[-1].filename)
    if images[-1].BeatRejectionFlag == "Y":
        # The standard requires the R-R limits here; dciodvfy tests for DYNAMIC in place of GATED.
        errors = [error for error in errors if not re.search("present when.*RRValue>", error)]
    assert errors == []
    return images


@pytest.mark.parametrize("trigger_times_ms", [[0, 200, 400, 600], [300], [0, 0, 0]])
def test_gated_series_stays_gated(tmp_path, dciodvfy, trigger_times_ms):
    def get_image_attributes(frame, index):
        is_ordered_by_index = len(set(trigger_times_ms)) == 1
        image_index = frame * SLICE_COUNT + index + 1 if is_ordered_by_index else None
        return {"TriggerTime": trigger_times_ms[frame], "ImageIndex": image_index}

    frames = create_frames(len(trigger_times_ms))
    attributes = PET_ATTRIBUTES | {"SeriesType": ["GATED", "IMAGE"]}
    write_classic(
        tmp_path / "in",
        1,
        frames,
        create_lps_affine(),
        get_image_attributes=get_image_attributes,
        **attributes,
    )
    assert_gated_round_trip(tmp_path, dciodvfy, trigger_times_ms=trigger_times_ms)


@pytest.mark.parametrize("has_indices", [True, False])
@pytest.mark.parametrize("beat_rejection", ["Y", "N", None])
def test_rr_intervals_keep_their_slots(tmp_path, dciodvfy, has_indices, beat_rejection):
    def get_image_attributes(frame, index):
        interval, slot = divmod(frame, 3)
        return {
            "TriggerTime": 250 * slot,
            "FrameTime": 240,
            "LowRRValue": 700 + 200 * interval,
            "HighRRValue": 900 + 200 * interval,
            "IntervalsAcquired": 500 - interval,
            "ImageIndex": frame * SLICE_COUNT + index + 1 if has_indices else None,
        }

    attributes = PET_ATTRIBUTES | {
        "SeriesType": ["GATED", "IMAGE"],
        "NumberOfTimeSlots": 3 if has_indices else None,
        "BeatRejectionFlag": beat_rejection,
        "TriggerSourceOrType": "EKG",
        "HeartRate": 66,
    }
    frames = create_frames(6)
    write_classic(
        tmp_path / "in",
        1,
        frames,
        create_lps_affine(),
        get_image_attributes=get_image_attributes,
        **attributes,
    )
    last = assert_gated_round_trip(
        tmp_path, dciodvfy, trigger_times_ms=[0, 250, 500] * 2, interval_count=2
    )[-1]
    assert (last.FrameTime, last.IntervalsAcquired, last.HeartRate) == (240, 499, 66)
    assert last.TriggerSourceOrType == "EKG"
    assert last.get("LowRRValue") == (None if beat_rejection == "N" else 900)


@pytest.mark.parametrize("cycle", ["Cardiac", "Respiratory"])
def test_enhanced_gated_series_stays_gated(tmp_path, dciodvfy, cycle):
    def get_groups(frame, index):
        return {f"{cycle}SynchronizationSequence": {f"Nominal{cycle}TriggerDelayTime": 300 * frame}}

    frames = create_frames(3)
    write_enhanced(
        tmp_path / "in",
        1,
        frames,
        create_lps_affine(),
        get_image_attributes=get_groups,
        **ENHANCED_ATTRIBUTES,
    )
    last = assert_gated_round_trip(tmp_path, dciodvfy, trigger_times_ms=[0, 300, 600])[-1]
    assert last.FrameTime == 300
    assert last.CorrectedImage == ["ATTN", "DECY"]


def test_dynamic_series_is_not_gated(tmp_path):
    write_pet(tmp_path / "in", TriggerTime=0)
    assert not read_pet_image(tmp_path / "in").is_gated
    assert derive_series(tmp_path)[0].SeriesType == ["DYNAMIC", "IMAGE"]


def assert_suv_and_date(tmp_path, expected_date, leaked_date):
    images = derive_series(tmp_path)
    for name in ("in", "out"):
        factors = read_series(tmp_path / name).suv_factors()
        np.testing.assert_allclose(factors, SUV_PER_BQ_ML, rtol=1e-6)
    assert images[0].SeriesDate == expected_date
    assert not [
        path for path in tmp_path.glob("out/*") if leaked_date.encode() in path.read_bytes()
    ]


@pytest.mark.parametrize("tag", [GE_TAG, SIEMENS_TAG])
@pytest.mark.parametrize("private_date", ["20251103", "20260101", "20260103", "20270704"])
@pytest.mark.parametrize("injection_date", ["shifted", "unshifted", "absent"])
def test_unshifted_private_date_is_aligned(tmp_path, tag, private_date, injection_date):
    """The series time is 09:50, so only the private time of day gives the expected SUV."""
    date = {"shifted": "20260102", "unshifted": private_date}.get(injection_date)
    tracer = create_dataset(
        **TRACER | {"RadiopharmaceuticalStartDateTime": date and f"{date}090000"}
    )
    tracer.RadiopharmaceuticalStartTime = "090000"
    tracer.private_block(0x0071, "VENDOR", create=True).add_new(0x30, "DT", private_date)
    write_pet(
        tmp_path / "in",
        frame_count=1,
        SeriesTime="095000",
        RadiopharmaceuticalInformationSequence=[tracer],
        private={tag: ("DT", f"{private_date}100000.00")},
    )
    assert_suv_and_date(tmp_path, "20260102", private_date)


@pytest.mark.parametrize("private_time", ["064500", "133000"])
def test_private_time_outside_the_scan_is_ignored(tmp_path, private_time):
    write_pet(tmp_path / "in", frame_count=1, private={GE_TAG: ("DT", f"20251103{private_time}")})
    assert_suv_and_date(tmp_path, "20260102", "20251103")


def test_private_time_before_midnight_gets_the_previous_date(tmp_path):
    tracer = create_dataset(**TRACER | {"RadiopharmaceuticalStartDateTime": "20260101225500"})
    attributes = PET_ATTRIBUTES | {
        "SeriesTime": "000500",
        "AcquisitionTime": "000500",
        "RadiopharmaceuticalInformationSequence": [tracer],
        "private": {SIEMENS_TAG: ("DT", "20251103235500")},
    }
    write_classic(tmp_path / "in", 1, create_frames(1), create_lps_affine(), **attributes)
    assert_suv_and_date(tmp_path, "20260101", "20251103")


def test_private_date_does_not_replace_emptied_dates(tmp_path):
    tracer = create_dataset(**TRACER, RadiopharmaceuticalStartTime="090000")
    del tracer.RadiopharmaceuticalStartDateTime
    write_pet(
        tmp_path / "in",
        frame_count=1,
        **dict.fromkeys(["StudyDate", "SeriesDate", "AcquisitionDate"]),
        RadiopharmaceuticalInformationSequence=[tracer],
        private={GE_TAG: ("DT", "20251103100000")},
    )
    assert derive_series(tmp_path)[0].SeriesDate != "20251103"
    np.testing.assert_allclose(read_series(tmp_path / "out").suv_factors(), SUV_PER_BQ_ML, 1e-6)


def test_enhanced_decay_reference_days_before_scan_is_preserved(tmp_path):
    tracer = create_dataset(**TRACER | {"RadionuclideHalfLife": 282_000})
    attributes = ENHANCED_ATTRIBUTES | {
        "RadiopharmaceuticalInformationSequence": [tracer],
        "DecayCorrectionDateTime": TRACER["RadiopharmaceuticalStartDateTime"],
        "FrameAcquisitionDateTime": "20260106100000",
    }
    write_enhanced(tmp_path, 1, create_frames(1), create_lps_affine(), **attributes)
    np.testing.assert_allclose(read_series(tmp_path).suv_factors(), 80_000 / 2e8, rtol=1e-6)


@pytest.mark.parametrize("write_series", [write_classic, write_enhanced])
@pytest.mark.parametrize(
    ("name", "code", "expected"),
    [
        ("H2O -- water", {"CodeMeaning": "Oxygen-water O^15^"}, "H2O -- water"),
        ("", {"CodeValue": "C-B1039", "CodeMeaning": "Oxygen-water O^15^"}, "Oxygen-water O^15^"),
        ("", {"CodeValue": "C-B1039"}, "C-B1039"),
        ("", None, None),
    ],
)
def test_tracer_is_read(tmp_path, write_series, name, code, expected):
    codes = [create_dataset(**code)] if code else []
    tracers = [create_dataset(Radiopharmaceutical=name, RadiopharmaceuticalCodeSequence=codes)]
    attributes = {"Modality": "PT", "RadiopharmaceuticalInformationSequence": tracers}
    write_series(tmp_path, 1, create_frames(1), create_lps_affine(), **attributes)
    assert read_pet_image(tmp_path).tracer == expected
