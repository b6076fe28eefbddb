"""Runs only if ADAKIT_DATA names a folder that holds PngSuite as `pngsuite/`."""

import os
from pathlib import Path

import cv2
import numpy as np
import pytest
from samples import read


@pytest.mark.skipif("ADAKIT_DATA" not in os.environ, reason="ADAKIT_DATA is not set")
def test_pngsuite_looks_as_libpng_shows_it():
    images = read(Path(os.environ["ADAKIT_DATA"], "pngsuite"), labelled=False)[1]
    assert len(images) > 150
    for item in images.items:
        raw = cv2.imread(item.sample.image, cv2.IMREAD_UNCHANGED)
        pixels = np.atleast_3d(raw / np.iinfo(raw.dtype).max)
        alpha = pixels[..., 3:] if pixels.shape[2] == 4 else 1
        expected = 255 * (pixels[..., :3][..., ::-1] * alpha + 1 - alpha)
        seen = np.asarray(item.picture(None))
        wrong = abs(seen - expected).max(2) > 2.5
        if raw.ndim == 2 and b"tRNS" in Path(item.sample.image).read_bytes():
            wrong &= seen.min(2) < 255  # OpenCV drops the transparent shade of a grey image
        assert not wrong.any(), item.sample.image
