"""Writing a sinogram as an Interfile header and data file that STIR can read."""

import math
from dataclasses import astuple
from pathlib import Path

from relumen.data.sinogram import Sinogram
from relumen.io.atomic import stage_files
from relumen.io.interfile.header import RAS_SIGNS


def write_interfile(path: Path, sinogram: Sinogram) -> None:
    """Write the header to `path`, and the data to the same name with the suffix `.s`."""
    scanner = sinogram.scanner
    data_name = path.with_suffix(".s").name
    plane_counts, min_ring_differences, max_ring_differences = (
        "{" + ",".join(map(str, column)) + "}"
        for column in zip(*map(astuple, scanner.segments), strict=True)
    )
    positions = {signs: position for position, signs in RAS_SIGNS.items()}
    orientation, rotation = positions[sinogram.ras_signs] if sinogram.ras_signs else ("", "")
    keys = {
        "!INTERFILE": "",
        "!imaging modality": "PT",
        "name of data file": data_name,
        "!type of data": "PET",
        "patient orientation": orientation.replace("in", "_in"),
        "patient rotation": rotation,
        "imagedata byte order": "LITTLEENDIAN",
        "!PET data type": "Emission",
        "applied corrections": "{arc correction}" if scanner.bin_mm else "{None}",
        "!number format": "float",
        "!number of bytes per pixel": 4,
        "number of dimensions": 4,
        "matrix axis label [4]": "segment",
        "!matrix size [4]": len(scanner.segments),
        "matrix axis label [3]": "axial coordinate",
        "!matrix size [3]": plane_counts,
        "matrix axis label [2]": "view",
        "!matrix size [2]": scanner.view_count,
        "matrix axis label [1]": "tangential coordinate",
        "!matrix size [1]": scanner.bin_count,
        "minimum ring difference per segment": min_ring_differences,
        "maximum ring difference per segment": max_ring_differences,
        "number of rings": scanner.ring_count,
        "number of detectors per ring": scanner.detectors_per_ring,
        "inner ring diameter (cm)": scanner.radius_mm / 5,
        "average depth of interaction (cm)": 0,
        "distance between rings (cm)": scanner.ring_spacing_mm / 10,
        "default bin size (cm)": scanner.voxel_mm / 10,
        "effective central bin size (cm)": (scanner.bin_mm or scanner.voxel_mm) / 10,
        "view offset (degrees)": math.degrees(scanner.view_offset_rad),
        "maximum number of non-arc-corrected bins": scanner.bin_count,
        "default number of arc-corrected bins": scanner.bin_count,
        "number of time frames": len(sinogram.counts),
        "!END OF INTERFILE": "",
    }
    with stage_files(path.parent) as staging_directory:
        sinogram.counts.astype("<f4").tofile(staging_directory / data_name)
        (staging_directory / path.name).write_text(
            "".join(f"{key} := {value}\n" for key, value in keys.items())
        )
