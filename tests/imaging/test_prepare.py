"""Orientation, the breast crop and the way back."""

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from monai_mvfusion.errors import InputError
from monai_mvfusion.imaging import layout, prepare_view, read_mammogram
from tests.imaging.golden import CROPS
from tests.imaging.samples import breast, write_dicom

SIZE = (96, 48)
SHAPE = (400, 320)
FULL_WINDOW = {"WindowCenter": 2048, "WindowWidth": 4096}
OPPOSITE = str.maketrans("APLRHF", "PARLFH")


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    path = tmp_path_factory.mktemp("prepare") / "a.dcm"

    def prepare(pixels, size=SIZE, *, crop=True, **tags):
        return prepare_view(write_dicom(path, pixels.astype(np.uint16), **FULL_WINDOW | tags), size, crop=crop)

    return prepare


def kept(view):
    """The pixels of the stored image that reach the network as something other than black."""
    return view.placement.restore(view.pixels) > 0.002


@given(
    shape=st.tuples(st.integers(200, 700), st.integers(100, 200)), seed=st.integers(0, 99), crop=st.sampled_from(CROPS)
)
def test_a_mirrored_copy_gives_the_same_input(prepared, shape, seed, crop):
    pixels = breast(shape, seed=seed)
    left, right = (prepared(image, crop=crop, WindowCenter=None) for image in (pixels, pixels[:, ::-1]))
    assert (left.chest_wall, right.chest_wall) == ("L", "R")
    assert np.array_equal(left.levels, right.levels)


@pytest.mark.parametrize(
    ("side", "view", "edges"),
    [("L", "CC", ("A", "R")), ("R", "CC", ("P", "L")), ("L", "MLO", ("A", "FR")), ("R", "MLO", ("P", "FL"))],
)
def test_the_orientation_tag_undoes_every_rotation(prepared, side, view, edges):
    pixels = breast() if side == "L" else breast()[:, ::-1]
    expected = prepared(breast()).levels
    for turns in range(4):
        found = prepared(pixels, ImageLaterality=side, ViewPosition=view, PatientOrientation=list(edges))
        assert np.array_equal(found.levels, expected)
        assert found.chest_wall == side
        assert found.doubts == ((layout.UPSIDE_DOWN_CC,) if (view, turns) == ("CC", 2) else ())
        pixels, edges = np.rot90(pixels), (edges[1], edges[0].translate(OPPOSITE))


@pytest.mark.parametrize("turns", [1, 3])
@pytest.mark.parametrize("step", [1, -1])
def test_an_untagged_image_on_its_side_is_turned_and_doubted(prepared, turns, step):
    sideways = np.rot90(breast()[:, ::step], turns)
    found = prepared(sideways)
    assert np.array_equal(found.levels, prepared(breast()).levels)
    assert found.doubts == (layout.TURNED,)
    assert layout.ON_ITS_SIDE in prepared(sideways, PatientOrientation=["A", "F"]).doubts


def test_whole_image_is_only_turned_and_resized(prepared):
    pixels = breast()
    pixels[5:15, 100:120] = 4095
    found = prepared(pixels[:, ::-1], (40, 32), crop=False)
    assert (found.levels.dtype, found.pixels.dtype) == (np.uint16, np.float32)
    np.testing.assert_allclose(found.pixels, pixels.reshape(40, 4, 32, 4).mean(axis=(1, 3)) / 4095, atol=1e-4)


@pytest.mark.parametrize(("air", "noise", "slope"), [(0, 0, 0), (490, 0, 0), (500, 40, 0), (400, 10, 250)])
@pytest.mark.parametrize("frame", [None, "white border", "black padding"])
def test_crop_keeps_the_breast_and_nothing_else(prepared, air, noise, slope, frame):
    clean = breast(SHAPE, reach=0.5)
    background = air + np.random.default_rng(0).normal(0, noise, SHAPE) + np.linspace(0, slope, SHAPE[1])
    pixels = np.where(clean, clean, background)
    pixels[20:50, 110:150] = 4095  # a label inside the breast's box
    tissue = clean > 0
    if frame == "white border":
        pixels[:10] = pixels[-14:] = pixels[:, -12:] = 4050
        tissue[:14] = False
    elif frame == "black padding":
        pixels[:, 190:] = 0
    view = prepared(pixels, SHAPE)
    near_breast = cv2.dilate((clean > 0).view(np.uint8), np.ones((17, 17))) > 0
    assert view.doubts == ()
    assert kept(view)[tissue].mean() > 0.995
    assert not kept(view)[~near_breast].any()
    assert view.placement.box[3] < 172


@pytest.mark.parametrize("border", [np.s_[:, :8], np.s_[150:, :8], np.s_[:9, :200], np.s_[100:350, 286:]])
def test_the_tight_crop_cuts_off_a_border_that_touches_the_breast(prepared, border):
    clean = breast(SHAPE, reach=0.9)
    pixels = clean.copy()
    pixels[border] = 3550  # film is not always scanned as pure white
    loose, tight = (kept(prepared(pixels, SHAPE, crop=crop)) for crop in (True, "tight"))
    assert loose[border].any()
    assert not tight[border].any()
    assert tight[(clean > 0) & (pixels == clean)].mean() > 0.96


def test_the_tight_crop_leaves_out_thin_skin_below_the_breast(prepared):
    pixels = breast(SHAPE)
    pixels[340:, :14] = 1500
    loose, tight = (prepared(pixels, crop=crop).placement.box[1] for crop in (True, "tight"))
    assert tight < 360 < loose


def test_the_tight_crop_keeps_an_implant_and_what_lies_above_a_paddle(prepared):
    pixels = cv2.ellipse(breast(SHAPE), (0, 220), (14, 90), 0, 0, 360, 4000, -1)
    pixels[30:33, :96] = 4000
    assert np.array_equal(prepared(pixels, crop="tight").levels, prepared(pixels).levels)


def test_faint_skin_is_kept(prepared):
    pixels = breast(SHAPE)
    skin = (cv2.dilate(pixels, np.ones((25, 25))) > 0) & (pixels == 0)
    assert kept(prepared(pixels + 50 * skin, SHAPE))[skin].mean() > 0.99


def test_tissue_in_fat_that_the_window_turns_black_is_kept(prepared):
    pixels = 1500 * (breast(SHAPE) > 0)
    pixels[150:290, 10:90] = pixels[200:230, 140:170] = pixels[30:50, 20:50] = 2600
    view = prepared(pixels, SHAPE, WindowCenter=2500, WindowWidth=1000)
    assert kept(view)[pixels == 2600].all()


@pytest.mark.parametrize(("level", "is_kept"), [(700, True), (4095, False)])
def test_a_detached_nipple_is_kept_but_a_marker_is_not(prepared, level, is_kept):
    pixels = breast(SHAPE, reach=0.5)
    pixels[214:226, 164:174] = level
    assert kept(prepared(pixels, SHAPE))[220, 168] == is_kept


def test_with_no_outline_the_whole_image_is_used(prepared):
    pixels = breast((800, 640))[330:560, :200]
    view = prepared(pixels)
    assert layout.NO_OUTLINE in view.doubts
    assert np.array_equal(view.levels, prepared(pixels[:, ::-1], crop=False).levels)


def test_other_doubts(prepared):
    disc = cv2.circle(np.zeros((160, 128), np.uint16), (64, 80), 40, 2000, -1)
    assert prepared(disc).doubts == (layout.UNCLEAR_SIDE,)
    assert prepared(np.where(breast() > 1700, 4095, breast())).doubts == (layout.WASHED_OUT,)


@pytest.mark.parametrize("crop", [True, False])
@pytest.mark.parametrize(("turns", "edges"), [(0, "P\\F"), (1, "F\\A"), (2, "A\\H"), (3, "H\\P")])
def test_restore_puts_a_coarse_map_back_on_the_lesion(tmp_path, crop, turns, edges):
    pixels = breast(SHAPE) // 2
    pixels[270:280, 100:110] = 4000
    pixels = np.rot90(pixels[:, ::-1], turns)
    image = read_mammogram(write_dicom(tmp_path / "a", pixels, PatientOrientation=edges, **FULL_WINDOW))
    view = prepare_view(image, (256, 128), crop=crop)
    restored = view.placement.restore(view.pixels.reshape(128, 2, 64, 2).mean(axis=(1, 3)))
    assert (restored.shape, restored.dtype) == (pixels.shape, np.float32)
    np.testing.assert_allclose(*(np.argwhere(a > 0.7).mean(axis=0) for a in (restored, image.pixels)), atol=1)
    assert view.placement.restore(np.ones((4, 2))).all() != crop
    with pytest.raises(ValueError, match="2D"):
        view.placement.restore(np.ones((1, 4, 2)))


@pytest.mark.parametrize("size", [512, (512,), (0, 4), (4.5, 4), "ab", (10**5, 10**5)])
def test_bad_image_size(size):
    with pytest.raises(InputError, match="image_size"):
        prepare_view("never read", size)
