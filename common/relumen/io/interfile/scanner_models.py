"""The cylindrical scanners that STIR 6.3 knows by name, whose headers may omit their geometry."""

from typing import NamedTuple

from relumen.io.interfile.header import normalise_text


class ScannerModel(NamedTuple):
    """A scanner's geometry, in the units of Interfile headers."""

    ring_count: int
    detectors_per_ring: int
    inner_diameter_cm: float
    interaction_depth_cm: float
    ring_spacing_cm: float
    bin_size_cm: float


# Each key lists a model's name and its aliases.
SCANNER_MODELS = {
    "ECAT 931": ScannerModel(8, 512, 102, 0.7, 1.35, 0.3129),
    "ECAT 951": ScannerModel(16, 512, 102, 0.7, 0.675, 0.312932),
    "ECAT 953": ScannerModel(16, 384, 76.5, 0.7, 0.675, 0.312932),
    "ECAT 921; ECAT EXACT; EXACT": ScannerModel(24, 384, 82.5, 0.7, 0.675, 0.3375),
    "ECAT 925; ECAT ART": ScannerModel(24, 384, 82.5, 0.7, 0.675, 0.3375),
    "ECAT 961; ECAT HR": ScannerModel(24, 784, 82.4, 0.7, 0.625, 0.165),
    "ECAT 962; ECAT HR+": ScannerModel(32, 576, 82.4, 0.7, 0.485, 0.225),
    "ECAT EXACT 3D; EXACT 3D; ECAT HR++; ECAT 966": ScannerModel(48, 576, 82.4, 0.7, 0.485, 0.225),
    "ECAT 1080; Biograph 16; 1080": ScannerModel(41, 672, 82.4, 0.7, 0.4, 0.2),
    "test_scanner": ScannerModel(4, 504, 65.6, 0.7, 0.40625, 0.208626),
    "Siemens mMR; mMR; 2008": ScannerModel(64, 504, 65.6, 0.7, 0.40625, 0.208626),
    "Siemens mCT; mCT; 2011; 1104; 1094": ScannerModel(55, 672, 84.2, 0.7, 0.4054, 0.2005),
    "Siemens Vision 600; Vision 600; 1208": ScannerModel(80, 798, 82, 0.7, 0.329114, 0.16),
    "PRT-1; RPT": ScannerModel(16, 384, 74.6, 0.7, 0.675, 0.31088),
    "GE Advance; Advance": ScannerModel(18, 672, 92.695, 0.84, 0.85, 0.1970177),
    "GE Discovery LS; Discovery LS": ScannerModel(18, 672, 92.695, 0.84, 0.85, 0.1970177),
    "GE Discovery ST; Discovery ST": ScannerModel(24, 420, 88.62, 0.84, 0.654, 0.3195),
    "GE Discovery STE; Discovery STE": ScannerModel(24, 560, 88.62, 0.84, 0.654, 0.2397),
    "GE Discovery RX; Discovery RX": ScannerModel(24, 630, 88.62, 0.94, 0.654, 0.213),
    "GE Discovery 600; Discovery 600": ScannerModel(24, 512, 80.99, 0.84, 0.654, 0.23974),
    "GE Signa PET/MR; PET/MR Signa; Signa PET/MR": ScannerModel(
        45, 448, 62.36, 0.85, 0.556, 0.201565
    ),
    "GE Discovery 690; Discovery 690; GE Discovery 710; Discovery 710": ScannerModel(
        24, 576, 81.02, 0.94, 0.654, 0.21306
    ),
    "GE Discovery MI 3 rings; Discovery MI3; Discovery MI": ScannerModel(
        27, 544, 74.22, 0.94, 0.552296, 0.2206
    ),
    "GE Discovery MI 4 rings; Discovery MI4; Discovery MI": ScannerModel(
        36, 544, 74.22, 0.94, 0.552296, 0.2206
    ),
    "GE Discovery MI 5 rings; Discovery MI5; Discovery MI": ScannerModel(
        45, 544, 74.22, 0.94, 0.552296, 0.2206
    ),
    "GE Discovery MI 6 rings; Discovery MI6; Discovery MI": ScannerModel(
        54, 544, 74.22, 0.94, 0.552296, 0.2206
    ),
    "Positron HZL/R": ScannerModel(32, 384, 156, 0.7, 0.51875, 0.2),
    "RATPET": ScannerModel(8, 112, 11.5, 0.7, 0.625, 0.165),
    "PANDA": ScannerModel(1, 2048, 7.55, 1, 0.3, 0.01),
    "HYPERimage": ScannerModel(22, 490, 20.794, 0.3, 0.14, 0.14),
    "nanoPET": ScannerModel(81, 468, 34.8, 0.5, 0.117, 0.117),
    "HRRT": ScannerModel(104, 576, 46.953, 0.7, 0.24375, 0.121875),
    "Allegro; Philips Allegro": ScannerModel(29, 644, 86.01, 1.2, 0.63, 0.43),
    "GeminiTF; Philips GeminiTF": ScannerModel(44, 644, 90.034, 0.8, 0.4, 0.4),
    "UPENN_5rings": ScannerModel(280, 594, 76.4, 0.7, 0.39655, 0.2),
    "UPENN_5rings_no_gaps": ScannerModel(200, 576, 76.4, 0.7, 0.39655, 0.208349),
    "UPENN_6rings": ScannerModel(336, 594, 76.4, 0.7, 0.39655, 0.202035),
    "UPENN_6rings_no_gaps": ScannerModel(240, 576, 76.4, 0.7, 0.39655, 0.208),
}


def find_scanner_model(name: str, min_ring_count: float) -> ScannerModel | None:
    """Look up `name`. Of the models that share an alias, take the first with enough rings."""
    matches = [
        model
        for names, model in SCANNER_MODELS.items()
        if normalise_text(name) in normalise_text(names).split(";")
    ]
    return min(matches, key=lambda model: model.ring_count < min_ring_count, default=None)
