"""JPEG-LS input is decoded by GDCM, because pyjpegls is not a default dependency."""

import numpy as np
import pytest
from dicom_files import create_lps_affine, write_classic, write_enhanced
from pydicom import uid
from pydicom.pixels import get_decoder

from relumen.io.dicom import ImageStack, find_series


@pytest.mark.parametrize("syntax", [uid.JPEGLSLossless, uid.JPEGLSNearLossless])
@pytest.mark.parametrize("dtype", [np.uint16, np.int16])
@pytest.mark.parametrize("write", [write_classic, write_enhanced])
def test_gdcm_alone_decodes_jpeg_ls(tmp_path, monkeypatch, write, dtype, syntax):
    limits = np.iinfo(dtype)
    voxels = np.zeros((24, 30, 3), dtype)
    voxels[4:12, 4:12] = np.random.default_rng(0).integers(limits.min, limits.max, (8, 8, 3))
    write(tmp_path, 3, voxels[None], create_lps_affine(), syntax)
    plugins = get_decoder(syntax)._available
    monkeypatch.setattr(get_decoder(syntax), "_available", {"gdcm": plugins["gdcm"]})
    (series,) = find_series(tmp_path)
    np.testing.assert_array_equal(ImageStack.from_series(series).read_volume().numpy(), voxels)
