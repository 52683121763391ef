"""Negatives and whitened breasts are put right, images with no breast are refused, and sound ones are left alone."""

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from monai_mvfusion.cohort.phantoms import draw_view
from monai_mvfusion.errors import ImageError
from monai_mvfusion.imaging import corrections, layout, prepare_view, read_mammogram
from tests.imaging.golden import CROPS, WINDOW, film
from tests.imaging.samples import breast, lut, write_dicom

SIZE = (64, 32)
SHAPE = (200, 160)
NOISE = np.random.default_rng(0).normal(size=SHAPE)


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("corrections") / "a.dcm"
    return lambda pixels, **tags: read_mammogram(write_dicom(path, pixels.astype(np.uint16), **tags))


@given(
    seed=st.integers(0, 999),
    rows=st.integers(48, 400),
    view=st.sampled_from(["CC", "MLO"]),
    turns=st.integers(0, 3),
    tags=st.sampled_from([{}, WINDOW]),
)
def test_a_negative_gives_the_pixels_of_its_positive(read, seed, rows, view, turns, tags):
    pixels, _ = draw_view(np.random.default_rng(seed), (rows, rows * 4 // 5), side="L", view=view, depth=0.5)
    pixels = np.rot90(pixels, turns)
    positive, negative = read(pixels, **tags), read(4095 - pixels, **tags)
    assert (positive.doubts, negative.doubts) == ((), (corrections.TURNED_BACK,))
    np.testing.assert_allclose(negative.pixels, positive.pixels, atol=1e-6)
    prepare_view(negative, SIZE)


@pytest.mark.parametrize("crop", CROPS)
def test_a_negative_picture_is_turned_back_under_every_crop(tmp_path, crop):
    for name, pixels in (("positive", film()), ("negative", 4095 - film())):
        Image.fromarray(pixels << 4).save(tmp_path / name, "PNG")
    positive, negative = (prepare_view(tmp_path / name, SIZE, crop=crop) for name in ("positive", "negative"))
    assert (positive.doubts, negative.doubts) == ((), (corrections.TURNED_BACK,))
    np.testing.assert_allclose(negative.levels, positive.levels, atol=1)


def test_a_wrong_monochrome1_tag_is_undone_and_padding_stays_black(read):
    pixels = np.pad(breast() + 10, [(0, 0), (0, 30)])
    image = read(pixels, PhotometricInterpretation="MONOCHROME1", PixelPaddingValue=0, **WINDOW)
    assert image.doubts == (corrections.TURNED_BACK,)
    np.testing.assert_allclose(image.pixels, pixels / 4095, atol=1e-6)


@pytest.mark.parametrize("width", [6, 40])
def test_a_white_frame_does_not_make_a_negative(read, width):
    assert read(np.pad(breast(reach=0.95), width, constant_values=4095)).doubts == ()


def test_a_negative_with_little_air_is_doubted(read):
    y, x = np.mgrid[-1:1:200j, -1:1:160j]
    image = read(1000 + 1000 * (x**2 + y**2) + 200 * NOISE * (x**2 + y**2 < 0.7), **WINDOW)
    assert image.doubts == (corrections.MAYBE_NEGATIVE,)


@pytest.mark.parametrize(
    "voi",
    [
        {"WindowCenter": 128, "WindowWidth": 256},
        {"WindowCenter": 600, "WindowWidth": 600, "VOILUTFunction": "SIGMOID"},
        {"VOILUTSequence": [lut(np.minimum(16 * np.arange(4096), 4095))]},
    ],
)
@pytest.mark.parametrize("air", [0, 300])
def test_a_window_that_whitens_the_breast_is_replaced(read, voi, air):
    pixels = np.maximum(breast(), air)
    image = read(pixels, **voi)
    assert image.doubts == (corrections.NEW_WINDOW,)
    assert np.array_equal(image.pixels, read(pixels).pixels)


def marker(background):
    text = cv2.putText(np.zeros(SHAPE, np.uint8), "L CC", (90, 30), cv2.FONT_HERSHEY_SIMPLEX, 0.5, 255, 2)
    return np.where(text > 127, 4000, background)


UNUSABLE = {
    "noise": (2000 + 100 * NOISE, layout.NO_BREAST),
    "even noise": (np.random.default_rng(0).integers(0, 4096, (64, 48)), layout.NO_BREAST),
    "noise on black": (np.maximum(500 * NOISE, 0), layout.NO_BREAST),
    "enlarged noise": (cv2.resize(2000 + 100 * NOISE, (640, 800)), layout.NO_BREAST),
    "shading": (np.linspace(0, 3000, SHAPE[1]) + 100 + 10 * NOISE, layout.NO_BREAST),
    "marker": (marker(0), layout.NO_BREAST),
    "marker in noise": (marker(200 + 20 * NOISE), layout.NO_BREAST),
    "marker on white": (4095 - marker(0), "no breast|washed out"),
    "step wedge": (np.zeros(SHAPE) + np.arange(SHAPE[1]) // 20 * 500, layout.NO_BREAST),
    "silhouette": (4095 * (breast() > 0), layout.ALL_WHITE),
    "black silhouette": (4095 * (breast() == 0), layout.ALL_WHITE),
}


@pytest.mark.parametrize("name", UNUSABLE)
@pytest.mark.parametrize("tags", [{}, WINDOW])
def test_an_image_with_nothing_to_score_is_refused(read, name, tags):
    pixels, reason = UNUSABLE[name]
    with pytest.raises(ImageError, match=reason):
        prepare_view(read(pixels, **tags), SIZE, crop=False)


@pytest.mark.parametrize(
    "pixels",
    [breast((8, 6)), breast((40, 32)), breast(reach=3), np.pad(breast(), [(300, 300), (0, 500)])],
    ids=["tiny", "small", "filling the frame", "small in a large frame"],
)
def test_a_breast_of_any_size_is_accepted_as_it_is(read, pixels):
    image = read(pixels)
    assert image.doubts == ()
    assert prepare_view(image, SIZE, crop="tight").levels.any()
