import pickle

import numpy as np
import pytest
import torch
from monai.data import MetaTensor, list_data_collate
from monai.transforms import Compose, LoadImage, LoadImaged, Resized

from monai_mvfusion import LoadViewPaird, MammogramReader, read_mammogram
from monai_mvfusion.errors import ImageError, InputError
from monai_mvfusion.imaging import Placement, prepare_view
from monai_mvfusion.transforms import CropBreast, CropBreastd, OrientBreast, OrientBreastd
from tests.imaging.samples import breast, write_dicom

SIZE = (64, 32)


@pytest.fixture
def pair(tmp_path):
    turned = np.rot90(breast(seed=1)[:, ::-1])
    return {
        "CC": str(write_dicom(tmp_path / "cc")),
        "MLO": write_dicom(tmp_path / "mlo", turned, ViewPosition="MLO", Laterality="R", PatientOrientation="FL\\A"),
        "label": 1,
    }


@pytest.mark.parametrize("crop", [True, False, "tight"])
def test_pair_is_cc_then_mlo(pair, crop):
    loaded = pickle.loads(pickle.dumps(LoadViewPaird(list(SIZE), crop=crop)))(pair)
    image = loaded.pop("image")
    assert loaded.items() >= pair.items()
    assert isinstance(image, MetaTensor)
    assert image.dtype == torch.float32
    assert np.array_equal(image, [prepare_view(pair[view], SIZE, crop=crop).pixels for view in ("CC", "MLO")])


def test_boxes_land_on_their_lesion_and_lead_back(tmp_path):
    pixels = breast() // 2
    pixels[90:110, 30:46] = 4000
    pixels = np.rot90(pixels[:, ::-1])
    rows, columns = np.nonzero(pixels == 4000)
    box, in_the_air = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1], [0, 120, 5, 128]
    path = str(write_dicom(tmp_path / "mlo", pixels, PatientOrientation="F\\A"))
    loaded = LoadViewPaird(SIZE)({"CC": None, "MLO": path, "lesions": {"MLO": [in_the_air, box]}})
    lesions = loaded["lesions"]
    assert lesions.any(dim=2).nonzero().tolist() == [[1, 0]]
    y, x = np.nonzero(loaded["image"][1].numpy() > 0.7)
    bright = [x.min(), y.min(), x.max() + 1, y.max() + 1]
    np.testing.assert_allclose(lesions[1, 0].numpy() * [32, 64, 32, 64], bright, atol=1)
    back = Placement.from_numbers(loaded["placement"][1]).boxes_to_stored(lesions[1, :1].numpy())
    np.testing.assert_allclose(back, [box], atol=1e-3)


def test_breasts_with_and_without_boxes_or_doubts_stack(pair, tmp_path):
    plain = {"CC": pair["CC"], "MLO": pair["CC"]}
    odd = plain | {"MLO": str(write_dicom(tmp_path / "negative", 4095 - breast())), "lesions": {"CC": [[5, 80, 9, 90]]}}
    batch = list_data_collate([LoadViewPaird(SIZE)(item) for item in (plain, odd)])
    assert (batch["lesions"].shape, batch["placement"].shape) == ((2, 2, 32, 4), (2, 2, 8))
    assert batch["doubts"] == ["", "MLO: the image was a negative and was turned back"]


def test_a_missing_view_is_zeros(pair):
    load = LoadViewPaird(SIZE)
    both, one = load(pair)["image"], load(pair | {"CC": None})["image"]
    assert not one[0].any()
    assert torch.equal(one[1], both[1])


def test_cache_modes(pair, tmp_path, monkeypatch):
    monkeypatch.setenv("MVFUSION_CACHE", str(tmp_path / "cache"))
    expected = LoadViewPaird(SIZE)(pair)["image"]
    for mode, entries in [("read", 0), ("write", 2), ("read", 2)]:
        assert torch.equal(LoadViewPaird(SIZE, cache=mode)(pair)["image"], expected)
        assert len(list(tmp_path.rglob("*.entry"))) == entries


def test_mistakes(pair, tmp_path):
    with pytest.raises(InputError, match="Did you mean 'write'"):
        LoadViewPaird(cache="wirte")
    with pytest.raises(InputError, match="tight, True or False"):
        LoadViewPaird(crop="tihgt")
    with pytest.raises(ImageError, match="33 lesion boxes"):
        LoadViewPaird(SIZE)(pair | {"lesions": {"CC": [[5, 80, 9, 90]] * 33}})
    with pytest.raises(InputError, match="'cc'"):
        LoadViewPaird()({"cc": pair["CC"]})
    with pytest.raises(ImageError, match="gone"):
        LoadViewPaird()(pair | {"MLO": tmp_path / "gone"})
    with pytest.raises(InputError, match="EnsureChannelFirst"):
        OrientBreast()(breast())
    with pytest.raises(InputError, match="one file"):
        LoadImage(MammogramReader())([pair["CC"], pair["MLO"]])


def test_reader(pair):
    image = LoadImage(MammogramReader())(pair["MLO"])
    assert np.array_equal(image, read_mammogram(pair["MLO"]).pixels)
    assert (image.meta["view"], image.meta["laterality"]) == ("MLO", "R")
    assert MammogramReader().verify_suffix(pair["CC"])
    assert not MammogramReader().verify_suffix(__file__)


def test_a_refused_file_does_not_fall_back_to_a_stock_reader(tmp_path):
    with pytest.raises(ImageError, match="blank"):
        LoadImage(MammogramReader())(write_dicom(tmp_path / "a.dcm", np.zeros((9, 9), np.uint16)))


def test_the_separate_steps_match_the_pair_loader(pair):
    keys = ["CC", "MLO"]
    load = LoadImaged(keys, reader=MammogramReader(), ensure_channel_first=True)
    steps = Compose([load, OrientBreastd(keys), OrientBreastd(keys), CropBreastd(keys), Resized(keys, SIZE)])(pair)
    batch = list_data_collate([steps["CC"], steps["MLO"]])
    assert (batch[:, 0] - LoadViewPaird(SIZE)(pair)["image"]).abs().mean() < 0.01


def test_the_affine_follows_the_pixels(pair):
    source = LoadImage(MammogramReader(), ensure_channel_first=True)(pair["MLO"])
    result = CropBreast()(OrientBreast()(source))
    row, column = (source.affine.inverse() @ result.affine @ torch.tensor([70.0, 9, 0, 1]).double())[:2].round().int()
    assert result[0, 70, 9] == source[0, row, column] > 0
    assert result.applied_operations == []
    assert source.meta["quarter_turns"] == 3


def test_plain_arrays_in_any_range():
    right = breast()[None, :, ::-1].astype(np.float32)
    assert np.array_equal(OrientBreast()(right), breast()[None])
    cropped = CropBreast()(right)
    assert cropped.shape[2] < 85
    assert cropped.sum().item() == pytest.approx(right.sum(), rel=1e-3)
    assert CropBreast()(np.zeros((1, 9, 9), np.float32)).shape == (1, 9, 9)
