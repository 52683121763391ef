import numpy as np
import pytest
from PIL import Image, ImageDraw

from monai_mvfusion.cohort.datalist import DataList
from monai_mvfusion.errors import InputError
from monai_mvfusion.imaging import prepare_view
from monai_mvfusion.reports import preview
from monai_mvfusion.reports.preview import write_preview
from tests.imaging.samples import breast, write_dicom


@pytest.fixture
def images(tmp_path):
    write_dicom(tmp_path / "cc")
    write_dicom(tmp_path / "mlo", breast(seed=1)[:, ::-1])
    return tmp_path


@pytest.fixture
def written(monkeypatch):
    """Every line of text that is drawn."""
    lines, draw = [], ImageDraw.ImageDraw.text

    def record(self, place, text, *args, **options):
        lines.append(text)
        draw(self, place, text, *args, **options)

    monkeypatch.setattr(ImageDraw.ImageDraw, "text", record)
    return lines


def item(patient, **more):
    return {"CC": "cc", "MLO": "mlo", "patient": patient, "laterality": "L"} | more


@pytest.mark.parametrize("crop", [True, False, "tight"])
def test_the_sheet_shows_the_network_input(images, crop):
    size = height, width = preview.VIEW_SIDE, preview.VIEW_SIDE // 2
    (path,) = write_preview(DataList(images, {"unlabelled": [item("a")]}), images / "out", image_size=size, crop=crop)
    sheet, top = np.asarray(Image.open(path))[..., 0], preview.LINE + 2 * preview.GAP
    for name, left in (("cc", preview.GAP), ("mlo", preview.GAP + width + 2)):
        expected = prepare_view(images / name, size, crop=crop).levels >> 8
        assert np.array_equal(sheet[top + 20 : top + height, left : left + width], expected[20:])


def test_a_lesion_is_boxed_and_a_correction_is_named_without_an_audit(images, written):
    pixels = breast() // 2
    pixels[100:110, 30:46] = 4000
    write_dicom(images / "mlo", 4095 - pixels[:, ::-1])
    marked = item("a", CC=None, lesions={"MLO": [[128 - 46, 100, 128 - 30, 110]]})
    (path,) = write_preview(DataList(images, {"unlabelled": [marked]}), images / "out")
    sheet = np.asarray(Image.open(path))
    outline = np.argwhere((sheet == preview.LESION).all(axis=2))
    (top, left), (bottom, right) = outline.min(axis=0), outline.max(axis=0)
    assert sheet[top + 2 : bottom - 1, left + 2 : right - 1].min() > 200
    assert "negative" in " ".join(written)


def test_doubtful_breasts_come_first_with_their_reasons(images, written):
    (images / "empty").touch()
    sections = {
        "training": [item("p-sound", label=1), item("p-single", CC=None, label=0), item("p-moved", MLO="gone")],
        "unlabelled": [item("p-flagged", flags=["odd side"]), item("p-bad", CC="empty", status="CC: empty file")],
    }
    write_preview(DataList(images, sections), images / "out")
    patients = [line for line in written if line.startswith("p-")]
    assert patients == ["p-bad", "p-flagged", "p-single", "p-sound", "p-moved"]
    assert {"odd side", "no CC view", "CC: empty file", "L, suspicious, training"} < set(written)
    assert any(line.startswith("MLO: cannot be read") for line in written)


def test_a_labelled_breast_with_a_blank_view_is_set_aside_with_one_reason(images, written):
    write_preview(DataList(images, {"unlabelled": [item("a", CC=None, label=0, status="CC: blank")]}), images / "out")
    assert written[-2:] == ["L, benign, set aside", "CC: blank"]


def test_long_text_stays_in_its_tile(images, written):
    write_preview(DataList(images, {"unlabelled": [item("Zoë\n" + "W" * 500, flags=["why " * 500])]}), images / "out")
    assert sum(line.endswith("…") for line in written) == 2
    assert sum(line.startswith("why") for line in written) == preview.CAPTION_LINES - 2


def test_a_long_list_takes_several_sheets(images):
    out = images / "out"
    assert len(write_preview(DataList(images, {"unlabelled": [item("a")] * 19}), out, image_size=(16, 16))) == 2


def test_empty_list(images):
    with pytest.raises(InputError, match="no breast"):
        write_preview(DataList(images, {}), images / "out")
