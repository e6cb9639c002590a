"""Synthetic DICOM, written with pydicom alone and so independent of the code under test."""

import numpy as np
import pydicom
from pydicom import Dataset, uid
from scipy.spatial.transform import Rotation

PATIENT = {
    "PatientName": "Zyxwvu^Quëntin",
    "PatientID": "ID7734901",
    "PatientBirthDate": "19470316",
    "AccessionNumber": "ACC5521907",
}
IDENTIFIERS = ["Zyxwvu", "ID7734901", "19470316", "ACC5521907"]
LPS_TO_RAS = np.diag([-1.0, -1, 1, 1])


def create_lps_affine(spacing=(0.9, 1.1, 1.3), degrees=(12, -7, 20)):
    affine = np.eye(4)
    affine[:3, :3] = Rotation.from_euler("xyz", degrees, degrees=True).as_matrix() * spacing
    affine[:3, 3] = [-31, 12, 7]
    return affine


def create_dataset(**attributes):
    dataset = Dataset()
    dataset.update(attributes)
    return dataset


def _round_values(values):
    return [round(float(value), 6) for value in values]


def _get_geometry_attributes(affine, index):
    spacing_mm = np.linalg.norm(affine[:3, :3], axis=0)
    return (
        {
            "PixelSpacing": _round_values([spacing_mm[1], spacing_mm[0]]),
            "SliceThickness": round(spacing_mm[2], 6),
        },
        {"ImageOrientationPatient": _round_values((affine[:3, :2] / spacing_mm[:2]).T.ravel())},
        {"ImagePositionPatient": _round_values((affine @ [0, 0, index, 1])[:3])},
    )


def _create_instance(sop_class, series_number, pixels, attributes):
    attributes = dict(attributes)
    private = attributes.pop("private", {})
    image = create_dataset(
        SpecificCharacterSet="ISO_IR 100",
        **PATIENT,
        SOPClassUID=sop_class,
        SOPInstanceUID=uid.generate_uid(),
        StudyInstanceUID="1.2.826.0.1.3680043.8.498.1",
        SeriesInstanceUID=f"1.2.826.0.1.3680043.8.498.2.{series_number}",
        FrameOfReferenceUID="1.2.826.0.1.3680043.8.498.3",
        SeriesNumber=series_number,
        StudyDate="20260102",
        StudyTime="100000",
        Modality="MR",
        ImageType=["ORIGINAL", "PRIMARY", "M"],
        BodyPartExamined="HEAD",
        PatientPosition="HFS",
    )
    image.update(attributes)
    for tag, (vr, value) in private.items():
        image.add_new(tag, vr, value)
    image.set_pixel_data(np.ascontiguousarray(pixels), "MONOCHROME2", 16)
    return image


def _save_instance(image, path, syntax):
    path.parent.mkdir(parents=True, exist_ok=True)
    if syntax.is_compressed:
        image.compress(syntax)
    else:
        image.file_meta.TransferSyntaxUID = syntax
    image.save_as(path, enforce_file_format=True)


def write_classic(
    directory,
    series_number,
    frames,
    affine,
    syntax=uid.ExplicitVRLittleEndian,
    get_image_attributes=None,
    **attributes,
):
    """Write (frames, x, y, z) integers as one file per slice, with shuffled file names."""
    is_pet = attributes.get("Modality") == "PT"
    sop_class = uid.PositronEmissionTomographyImageStorage if is_pet else uid.MRImageStorage
    image_indices = list(np.ndindex(len(frames), frames.shape[3]))
    for name, (frame, index) in zip(
        np.random.default_rng(series_number).permutation(len(image_indices)),
        image_indices,
        strict=True,
    ):
        image_attributes = {
            key: value
            for group in _get_geometry_attributes(affine, index)
            for key, value in group.items()
        }
        image_attributes |= {"InstanceNumber": int(name) + 1} | (
            get_image_attributes(frame, index) if get_image_attributes else {}
        )
        image = _create_instance(
            sop_class, series_number, frames[frame, :, :, index].T, attributes | image_attributes
        )
        _save_instance(image, directory / f"S{series_number}I{name}", syntax)


def write_enhanced(
    directory,
    series_number,
    frames,
    affine,
    syntax=uid.ExplicitVRLittleEndian,
    get_image_attributes=None,
    **attributes,
):
    """Write one file with its images in reverse order. The callback gives functional groups."""
    is_pet = attributes.get("Modality") == "PT"
    image_indices = list(np.ndindex(len(frames), frames.shape[3]))[::-1]
    groups = []
    for frame, index in image_indices:
        image_attributes = {"PlanePositionSequence": _get_geometry_attributes(affine, index)[2]}
        image_attributes |= get_image_attributes(frame, index) if get_image_attributes else {}
        groups.append(
            create_dataset(
                **{name: [create_dataset(**values)] for name, values in image_attributes.items()}
            )
        )
    measures, orientation, _ = _get_geometry_attributes(affine, 0)
    shared = create_dataset(
        PixelMeasuresSequence=[create_dataset(**measures)],
        PlaneOrientationSequence=[create_dataset(**orientation)],
    )
    attributes |= {
        "SharedFunctionalGroupsSequence": [shared],
        "PerFrameFunctionalGroupsSequence": groups,
    }
    pixels = np.stack([frames[frame, :, :, index].T for frame, index in image_indices])
    sop_class = uid.EnhancedPETImageStorage if is_pet else uid.EnhancedMRImageStorage
    _save_instance(
        _create_instance(sop_class, series_number, pixels, attributes),
        directory / f"S{series_number}.dcm",
        syntax,
    )


def read_derived(directory):
    """Read real values as (images, rows, columns) by InstanceNumber, and the headers."""
    images = sorted(map(pydicom.dcmread, directory.iterdir()), key=lambda i: i.InstanceNumber)
    return np.stack([pydicom.pixels.apply_rescale(i.pixel_array, i) for i in images]), images


def create_noisy_sphere(shape=(24, 28, 12), intensity=800, seed=0):
    coordinates = np.moveaxis(np.indices(shape), 0, -1) / shape - 0.5
    mask = np.linalg.norm(coordinates, axis=-1) < 0.42
    return np.abs(intensity * (mask + np.random.default_rng(seed).normal(0, 0.07, shape)))


def write_flair(directory, series_number=5, description="t2_space_FLAIR", **options):
    voxels = create_noisy_sphere(seed=series_number).astype(np.uint16)
    write_classic(
        directory,
        series_number,
        voxels[None],
        create_lps_affine(),
        SeriesDescription=description,
        **options,
    )
    return voxels


def write_localiser(directory, series_number=1):
    for axis in range(3):
        affine = create_lps_affine(degrees=90 * np.eye(3)[axis])
        scout = np.ones((1, 8, 8, 2), np.uint16)
        write_classic(
            directory / f"scout{axis}", series_number, scout, affine, SeriesDescription="scout"
        )


TRACER = {
    "RadionuclideTotalDose": 2e8,
    "RadionuclideHalfLife": 3600,
    "RadiopharmaceuticalStartDateTime": "20260102090000",
    "RadionuclideCodeSequence": [],
}
SUV_PER_BQ_ML = 80_000 / 1e8  # 80 kg, one half-life after the injection
PET_ATTRIBUTES = {
    "Modality": "PT",
    "Units": "BQML",
    "DecayCorrection": "START",
    "CorrectedImage": ["ATTN", "DECY"],
    "SeriesDate": "20260102",
    "SeriesTime": "100000",
    "AcquisitionDate": "20260102",
    "ActualFrameDuration": 60_000,
    "PatientWeight": 80,
    "RadiopharmaceuticalInformationSequence": [create_dataset(**TRACER)],
}


def write_pet(directory, series_number=9, frame_count=3, **attributes):
    """Write a PET series with a different slope for each slice, and return its Bq/ml."""
    stored = np.stack(
        [create_noisy_sphere((20, 20, 10), 9000, seed) for seed in range(frame_count)]
    ).astype(np.int16)
    slopes = 0.1 * (1 + np.arange(frame_count)[:, None] + np.arange(10) / 10).round(3)

    def get_image_attributes(frame, index):
        return {
            "RescaleSlope": round(slopes[frame, index], 6),
            "RescaleIntercept": 0,
            "FrameReferenceTime": 60_000 * frame + 30_000,
            "AcquisitionTime": f"10{frame:02d}00",
        }

    write_classic(
        directory,
        series_number,
        stored,
        create_lps_affine((2, 2, 2.5)),
        get_image_attributes=get_image_attributes,
        **PET_ATTRIBUTES | attributes,
    )
    return stored * slopes[:, None, None]


def simulate_tube_flow(shape=(16, 18, 12)):
    """Return two frames of m/s along the array's axes, in a tube oblique to all of them."""
    axis = np.array([2, -1, 1.5]) / np.sqrt(7.25)
    coordinates_mm = 1.5 * (np.moveaxis(np.indices(shape), 0, -1) - np.array(shape) / 2)
    speed = (1 - (np.cross(coordinates_mm, axis) ** 2).sum(-1) / 5**2).clip(0)
    return np.stack([peak * axis[:, None, None, None] * speed for peak in (0.9, 0.4)])


FLOW_AFFINE = create_lps_affine((1.5, 1.5, 1.5), (5, -8, 10))  # its axes are near L, P and S


def write_flow(directory, vendor, names=None):
    """Write and return `simulate_tube_flow()`. The series hold z, x and -y, in that order."""

    def get_trigger_time(frame, _):
        return {"TriggerTime": 50 * frame}

    flow = simulate_tube_flow()
    components = [flow[:, 2], flow[:, 0], -flow[:, 1]]
    directions = FLOW_AFFINE[:3, [2, 0, 1]].T / 1.5 * np.array([[1], [1], [-1]])
    magnitude = (200 + 600 * flow.any(1)).astype(np.uint16)
    write_classic(
        directory,
        10,
        magnitude,
        FLOW_AFFINE,
        get_image_attributes=get_trigger_time,
        SeriesDescription="4D flow",
    )
    phase_attributes = {"ImageType": ["ORIGINAL", "PRIMARY", "P"], "SeriesDescription": "4D flow"}
    for component_index, (component, name) in enumerate(
        zip(components, names or ["fh", "rl", "pa"], strict=True)
    ):
        stored = np.round(2048 + component / 1.5 * 2048).astype(np.uint16)
        if vendor == "enhanced":

            def get_groups(frame, index, direction=directions[component_index]):
                return {
                    "CardiacSynchronizationSequence": {
                        "NominalCardiacTriggerDelayTime": 50 * frame
                    },
                    "MRVelocityEncodingSequence": {
                        "VelocityEncodingDirection": direction.tolist(),
                        "VelocityEncodingMaximumValue": 150,
                    },
                    "PixelValueTransformationSequence": {
                        "RescaleSlope": 2,
                        "RescaleIntercept": -4096,
                    },
                }

            image_attributes = phase_attributes | {"Manufacturer": "Siemens Healthineers"}
            write_enhanced(
                directory,
                11 + component_index,
                stored,
                FLOW_AFFINE,
                get_image_attributes=get_groups,
                **image_attributes,
            )
            continue
        image_attributes = {
            "siemens": phase_attributes
            | {
                "SequenceName": f"fl3d1{name and '_v150'}{name}",
                "RescaleSlope": 2,
                "RescaleIntercept": -4096,
            },
            "philips": phase_attributes
            | {"SeriesDescription": f"4D flow {name.upper()}"}
            | {"RescaleSlope": round(150 / 2048, 9), "RescaleIntercept": -150},
            "ge": {"SeriesDescription": f"{name.upper().replace('FH', 'IS')} Flow"},
            "other": phase_attributes,
        }[vendor]
        stored = (
            np.round(1000 * component).astype(np.int16) if vendor in ("ge", "other") else stored
        )
        write_classic(
            directory,
            11 + component_index,
            stored,
            FLOW_AFFINE,
            get_image_attributes=get_trigger_time,
            Manufacturer=vendor,
            **image_attributes,
        )
    return flow


def write_flow_images(directory, images, trigger_times_ms=(0, 50), **shared):
    """Write axial images, each a tuple of series number, (frames, x, y, z) and attributes."""
    for index, (series_number, pixels, attributes) in enumerate(images):
        write_classic(
            directory / str(index),
            series_number,
            pixels,
            create_lps_affine((1.5, 1.5, 1.5), (0, 0, 0)),
            get_image_attributes=lambda frame, _: {"TriggerTime": trigger_times_ms[frame]},
            **shared | attributes,
        )


def write_study(directory):
    """Write a scanner's export: a series for each bundle, among unrelated series."""
    write_localiser(directory)
    write_flair(directory / "t1", 4, "t1_mprage")
    write_flair(directory / "flair")
    write_flair(directory / "tof", 7, "tof_3d")
    write_pet(directory / "pet")
    write_flow(directory / "flow", "siemens")
    (directory / "notes.txt").write_text("not an image")
    return directory
