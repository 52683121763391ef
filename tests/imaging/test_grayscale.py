"""The grayscale chain, against pydicom's."""

import numpy as np
import pydicom
import pytest
from pydicom import uid
from pydicom.pixels import apply_modality_lut, apply_voi, apply_windowing

from monai_mvfusion.imaging import read_mammogram, sampling
from tests.imaging.samples import breast, item, lut, write_dicom

RAMP = np.arange(4096, dtype=np.uint16).reshape(64, 64)
CURVE = np.rint(4095 * np.linspace(0, 1, 2000) ** 2)
WINDOW = {"WindowCenter": 2000, "WindowWidth": 1000, "VOILUTFunction": "LINEAR_EXACT"}
WINDOWED = ((RAMP - 1500.0) / 1000).clip(0, 1)


@pytest.fixture
def shown(tmp_path):
    return lambda pixels=RAMP, **tags: read_mammogram(write_dicom(tmp_path / "a", pixels, **tags)).pixels


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize("function", [None, "LINEAR", "LINEAR_EXACT", "SIGMOID"])
@pytest.mark.parametrize("width", [1, 700])
@pytest.mark.filterwarnings("ignore:overflow encountered in exp")
def test_first_window_after_rescale(tmp_path, shown, function, width):
    tags = {"WindowCenter": [3000, 10], "WindowWidth": [width, 20], "RescaleSlope": 2, "RescaleIntercept": -100}
    found = shown(VOILUTFunction=function, **tags)
    dataset = pydicom.dcmread(tmp_path / "a")
    assert found.dtype == np.float32
    assert_close(found, (apply_windowing(apply_modality_lut(RAMP, dataset), dataset) + 100) / 8190)


@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian])
def test_first_lut_wins_over_windows(tmp_path, shown, syntax):
    found = shown(syntax=syntax, VOILUTSequence=[lut(CURVE, first=500), lut(CURVE[::-1])], **WINDOW)
    assert_close(found, apply_voi(RAMP, pydicom.dcmread(tmp_path / "a")) / 4095)


def test_luts_with_odd_descriptors(shown):
    expected = CURVE[RAMP.clip(0, 1999)] / 4095
    assert_close(shown(VOILUTSequence=[lut(CURVE, bits=16)]), expected)
    assert_close(shown(RAMP.astype(np.int16) - 900, BitsStored=16, VOILUTSequence=[lut(CURVE, first=-900)]), expected)
    assert_close(shown(VOILUTSequence=[lut(range(256), bits=8, dtype="u1")]), RAMP.clip(0, 255) / 255)
    short = lut(CURVE)
    short.LUTData = short.LUTData[:100]
    assert_close(shown(VOILUTSequence=[item(LUTExplanation="empty"), short], **WINDOW), WINDOWED)


def test_modality_lut_comes_before_the_window(shown):
    found = shown(ModalityLUTSequence=[lut(CURVE)], **WINDOW)
    assert_close(found, ((CURVE[RAMP.clip(0, 1999)] - 1500) / 1000).clip(0, 1))


@pytest.mark.parametrize("group", ["SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence"])
def test_values_inside_functional_groups(shown, group):
    rescale = item(RescaleSlope=1, RescaleIntercept=1000)
    macros = item(FrameVOILUTSequence=[item(**WINDOW)], PixelValueTransformationSequence=[rescale])
    assert_close(shown(**{group: [macros]}), ((RAMP - 500.0) / 1000).clip(0, 1))


@pytest.mark.parametrize("shape", [None, "INVERSE", "IDENTITY"])
def test_photometric_interpretation_alone_decides_the_one_inversion(shown, shape):
    assert_close(shown(PhotometricInterpretation="MONOCHROME1", PresentationLUTShape=shape, **WINDOW), 1 - WINDOWED)
    assert_close(shown(PresentationLUTShape=shape, **WINDOW), WINDOWED)


@pytest.mark.parametrize("tags", [{}, {"WindowCenter": 100, "WindowWidth": 0}, {"WindowCenter": "", "WindowWidth": ""}])
def test_no_usable_window_means_robust_percentiles(shown, tags):
    pixels = breast()
    pixels[80, :3] = 65535
    found = shown(pixels, BitsStored=16, **tags)
    np.testing.assert_allclose(found, (pixels / np.percentile(pixels[pixels > 0], 99.9)).clip(0, 1), atol=2e-3)


def test_an_inverted_copy_with_no_window_looks_the_same(shown):
    assert_close(shown(4095 - breast(), PhotometricInterpretation="MONOCHROME1"), shown(breast()))


@pytest.mark.parametrize("photometric", ["MONOCHROME1", "MONOCHROME2"])
def test_padding_is_black_and_outside_the_statistics(tmp_path, shown, photometric):
    padded = np.hstack([breast() + 50, np.tile(np.arange(4080, 4096, dtype=np.uint16), (160, 4))])
    dataset = pydicom.dcmread(write_dicom(tmp_path / "b", padded, PhotometricInterpretation=photometric))
    dataset.add_new("PixelPaddingValue", "US", 4095)
    dataset.add_new("PixelPaddingRangeLimit", "US", 4080)
    dataset.save_as(tmp_path / "b")
    found = read_mammogram(tmp_path / "b").pixels
    assert not found[:, 128:].any()
    assert_close(found[:, :128], shown(breast() + 50, PhotometricInterpretation=photometric))


@pytest.mark.parametrize("opencv", {False, sampling._OPENCV_HAS_16_BIT_TABLES})
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.int16])
def test_look_up_equals_plain_indexing(monkeypatch, opencv, dtype):
    monkeypatch.setattr(sampling, "_OPENCV_HAS_16_BIT_TABLES", opencv)
    rng = np.random.default_rng(0)
    stored = rng.integers(0, 2**16, (400, 300)).astype(dtype)
    table = rng.random(256**stored.itemsize, np.float32)
    for view in (stored, stored[5:, ::-1], np.rot90(stored), np.rot90(stored, 3), stored[::-1, 7:8]):
        assert np.array_equal(sampling.look_up(table, view), table[view])
