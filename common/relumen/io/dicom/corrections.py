"""The corrections that a PET image's header declares."""

from relumen.io.dicom.images import DicomImage

# By defined term of CorrectedImage: the name in records, and enhanced PET's YES/NO attribute.
_CORRECTIONS = {
    "ATTN": ("attenuation", "AttenuationCorrected"),
    "NORM": ("normalisation", "DetectorNormalizationCorrection"),
    "SCAT": ("scatter", "ScatterCorrected"),
    "RAN": ("randoms", "RandomsCorrected"),
    "DECY": ("decay", "DecayCorrected"),
    "DTIM": ("dead time", "DeadTimeCorrected"),
    "MOTN": ("gantry motion", "GantryMotionCorrected"),
    "PMOT": ("patient motion", "PatientMotionCorrected"),
    "CLN": ("count loss", "CountLossNormalizationCorrected"),
    "RADL": ("radial sampling", "NonUniformRadialSamplingCorrected"),
    "DCAL": ("calibration", "SensitivityCalibrated"),
}


def get_correction_terms(image: DicomImage) -> list[str]:
    """Return the values of CorrectedImage, or their equivalents for an enhanced image."""
    terms = [term.strip() for term in image.get_text("CorrectedImage").upper().split("\\") if term]
    return terms or [
        term for term, (_, keyword) in _CORRECTIONS.items() if image.get_text(keyword) == "YES"
    ]


def get_correction_names(image: DicomImage) -> list[str]:
    """Return the names of the standard corrections, such as "attenuation", in a fixed order."""
    terms = get_correction_terms(image)
    return [
        name
        for prefix, (name, _) in _CORRECTIONS.items()
        if any(term.startswith(prefix) for term in terms)  # a suffix gives the method: RANSNG
    ]
