import json

import nibabel
import numpy as np
import pytest

PET_METADATA = {
    "Manufacturer": "Siemens",
    "ManufacturersModelName": "mMR",
    "Units": "kBq/mL",
    "TracerName": "FDG",
    "TracerRadionuclide": "F18",
    "InjectedRadioactivity": 185,
    "InjectedRadioactivityUnits": "MBq",
    "InjectedMass": "n/a",
    "InjectedMassUnits": "n/a",
    "SpecificRadioactivity": "n/a",
    "SpecificRadioactivityUnits": "n/a",
    "ModeOfAdministration": "bolus",
    "TimeZero": "10:00:00",
    "ScanStart": 0,
    "InjectionStart": 0,
    "FrameTimesStart": [0, 60],
    "FrameDuration": [60, 60],
    "AcquisitionMode": "list mode",
    "ImageDecayCorrected": True,
    "ImageDecayCorrectionTime": 0,
    "ReconMethodName": "OSEM",
    "ReconMethodParameterLabels": ["none"],
    "ReconFilterType": "none",
    "AttenuationCorrection": "MR-based",
}


class DatasetBuilder:
    """Writes a BIDS data set of small images, each with different noise."""

    def __init__(self, root):
        self.root = root
        self.rng = np.random.default_rng(0)
        self.add_json("dataset_description.json", {"Name": "Study", "BIDSVersion": "1.10.0"})
        self.add_json("pet.json", PET_METADATA)

    def add_json(self, name, content):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(content, ensure_ascii=False), encoding="utf-8")
        return path

    def add_images(self, *names):
        for name in names:
            radius = np.linalg.norm(np.indices((16, 18, 16)) - 7.5, axis=0)
            signal = 100.0 * (radius < 7) + 80 * (radius < 3)
            if "_pet." in name:
                signal = np.stack([signal, 2 * signal], -1)
            voxels = np.abs(signal + self.rng.normal(0, 8, signal.shape)).astype(np.float32)
            image = nibabel.Nifti1Image(voxels, np.diag([-1.0, 1.0, 1.2, 1.0]))
            image.header.set_xyzt_units("mm", "sec")
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            nibabel.save(image, self.root / name)


@pytest.fixture
def dataset(tmp_path):
    return DatasetBuilder(tmp_path / "my study")
