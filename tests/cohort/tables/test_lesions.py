import shutil

import cv2
import numpy as np
import pytest

from monai_mvfusion.cohort.datalist import load_datalist
from monai_mvfusion.cohort.index import build_datalist
from monai_mvfusion.cohort.phantoms import write_phantoms
from monai_mvfusion.errors import InputError
from tests.cohort.archive import assert_every_file_is_listed_once, dicom, reasons, study, table
from tests.cohort.public_sets import cbis_image, write_cbis_ddsm, write_vindr
from tests.support import read_rows

BOXES = "path,xmin,ymin,xmax,ymax"


def lesions(datalist):
    return {item[view]: boxes for item in datalist.items() for view, boxes in item.get("lesions", {}).items()}


def index(folder, *lines):
    """One breast of 80 x 96 pixels."""
    study(folder / "a")
    return build_datalist(folder, lesions=table(folder, *lines, name="lesions.csv"), audit=False)


def mask(*boxes, shape=(96, 80), values=(255, 255)):
    image = np.zeros(shape, np.uint8)
    for (xmin, ymin, xmax, ymax), value in zip(boxes, values, strict=False):
        image[ymin:ymax, xmin:xmax] = value
    return image


def test_boxes_reach_their_views_and_the_saved_list(tmp_path):
    datalist = index(tmp_path, BOXES, "a/LCC.dcm,10,20,30,40.5", "LCC,0,0,81,96", "a/LMLO.dcm,,,,", "gone.dcm,1,1,5,5")
    assert datalist.items()[0]["lesions"] == {"CC": [[0, 0, 80, 96], [10, 20, 30, 40.5]]}
    assert datalist.unmatched_rows == ["lesions.csv, row 5 (path gone.dcm)"]
    datalist.save(tmp_path / "list.json")
    assert load_datalist(tmp_path / "list.json") == datalist


def test_a_table_as_a_spreadsheet_saves_it(tmp_path):
    lines = ("Reader 1", "", "Y max;File name;X min;Y min;X max", "40,5; A\\lcc.dcm ;10,0;2E+01;\uff13\uff10", ";;;;")
    assert lesions(index(tmp_path, *lines)) == {"a/LCC.dcm": [[10, 20, 30, 40.5]]}


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ((BOXES, "LCC,1,1,5,5", "LMLO,60,10,90,30"), "row 3: .* outside .*LMLO.dcm, which is 80 pixels wide and 96"),
        ((BOXES, "LCC,-5,10,20,30"), "row 2: .* outside"),
        ((BOXES, "LCC,40,40,10,10"), "row 2: .* not a width and height"),
        ((BOXES, "LCC,0,0,1,1"), "row 2: .* shares of the image"),
        ((BOXES, "LCC,1,2,30,"), "row 2 has no ymax"),
        ((BOXES, "LCC,1,2,30,inf"), "row 2: the ymax 'inf' is not a number"),
        ((BOXES, 'LCC,1,2,30,"1,234"'), "row 2: .* could be 1234 or 1.234"),
        ((BOXES, ",1,2,30,40"), "row 2 has a lesion but no path"),
        ((BOXES, "other.dcm,1,2,30,40"), "No path in .* leads to an image"),
        (("path,x,y,width,height", "LCC,1,2,30,40"), "no column xmin, ymin, xmax, ymax"),
        (("path,mask", "LCC,gone.png"), "row 2: the mask gone.png is not in"),
        (("path,mask", "LCC,lesions.csv"), "row 2: the mask .* not an image"),
        (("path,mask", "LCC,small.png"), "row 2: .* is 40 x 48 pixels, and its image is 80 x 96"),
    ],
)
def test_a_wrong_row_is_named(tmp_path, lines, message):
    cv2.imwrite(str(tmp_path / "small.png"), mask((1, 1, 5, 5), shape=(48, 40)))
    with pytest.raises(InputError, match=message):
        index(tmp_path, *lines)


APART, TOUCHING = [[8, 16, 24, 32], [40, 48, 56, 72]], [[8, 16, 24, 32], [24, 16, 40, 48]]


@pytest.mark.parametrize(
    ("name", "image", "boxes"),
    [
        ("m.png", mask(*APART), APART),
        ("m.png", 255 - mask(*APART), APART),
        ("m.png", mask(*TOUCHING, values=(1, 2)), TOUCHING),
        ("m.jpg", mask([9, 13, 21, 30]), [[9, 13, 21, 30]]),
        ("m.png", mask(), None),
    ],
)
def test_a_mask_becomes_a_box_around_each_lesion(tmp_path, name, image, boxes):
    cv2.imwrite(str(tmp_path / name), image)
    assert lesions(index(tmp_path, "path,mask", f"a/LCC.dcm,{name}")).get("a/LCC.dcm") == boxes


def test_a_mask_with_its_images_header_is_not_taken_for_a_repeat(tmp_path):
    dicom(tmp_path / "mask.dcm", image=mask(*APART).astype(np.uint16), InstanceNumber=9)
    datalist = index(tmp_path, "path,mask", "a/LCC.dcm,mask.dcm")
    assert (lesions(datalist), reasons(datalist)["mask.dcm"]) == ({"a/LCC.dcm": APART}, "a lesion mask")
    assert_every_file_is_listed_once(datalist)


def test_a_box_follows_a_copy_of_its_image_but_not_a_repeat(tmp_path, caplog):
    study(tmp_path / "a")
    shutil.copy(tmp_path / "a/LCC.dcm", tmp_path / "copy.dcm")
    dicom(tmp_path / "earlier.dcm", view="MLO", AcquisitionDate="19990101", AcquisitionTime="0800")
    (item,) = index(tmp_path, BOXES, "copy.dcm,1,2,30,40", "earlier.dcm,1,2,30,40").items()
    assert (item["MLO"], item["lesions"]) == ("a/LMLO.dcm", {"CC": [[1, 2, 30, 40]]})
    assert "The lesions of 1 images are left out" in caplog.text


def test_the_phantoms_table_is_a_lesion_table(tmp_path):
    labels = write_phantoms(tmp_path, patients=3, shape=(96, 80))
    found = lesions(build_datalist(tmp_path / "images", labels=labels, lesions=tmp_path / "lesions.csv"))
    centres = {path: ((box[0] + box[2]) // 2, (box[1] + box[3]) // 2) for path, (box,) in found.items()}
    assert centres == {
        row["path"]: (int(row["column"]), int(row["row"])) for row in read_rows(tmp_path / "lesions.csv")
    }


@pytest.mark.filterwarnings("ignore:Invalid value for VR UI")
def test_vindr_brings_its_findings(tmp_path):
    write_vindr(tmp_path)
    assert lesions(build_datalist(tmp_path, dataset="vindr", audit=False)) == {
        "images/a0/a0R0.dicom": [[50.13, 20.5, 70, 40]],
        "images/a0/a0R1.dicom": [[60, 0, 80, 30]],
    }
    assert not lesions(build_datalist(tmp_path, dataset="vindr", lesions="none", audit=False))


def test_cbis_ddsm_finds_masks_among_crops_and_scales_them(tmp_path):
    write_cbis_ddsm(tmp_path, tmp_path)  # Its lesion 1 of each view has a crop as large as the image.
    name = "Mass-Training_P_90002_LEFT"
    masks = {
        "CC_2": mask([8, 16, 24, 32], [70, 90, 71, 91]),
        "CC_3": mask([30, 36, 42, 54], shape=(72, 60)),
        "MLO_2": mask([2, 2, 9, 9], shape=(20, 30)),
    }
    for lesion, image in masks.items():
        cbis_image(tmp_path, f"{name}_{lesion}", image=image.astype(np.uint16), SeriesDescription="cropped images")
    assert lesions(build_datalist(tmp_path, dataset="cbis-ddsm", audit=False)) == {
        f"CBIS-DDSM/{name}_CC/1/2/1-1.dcm": [[8, 16, 24, 32], [40, 48, 56, 72]]
    }


def test_every_real_box_is_taken(real_data):
    folder = real_data / "cbis-mass"
    found = lesions(build_datalist(folder, labels=folder / "index.csv", lesions=folder / "boxes.csv", audit=False))
    assert {(path, *box) for path, boxes in found.items() for box in boxes} == {
        (row["path"], *(int(row[name]) for name in BOXES.split(",")[1:])) for row in read_rows(folder / "boxes.csv")
    }


def test_more_lesions_than_training_takes_are_refused_at_once(tmp_path):
    rows = [f"a/LCC.dcm,{left},1,{left + 2},5" for left in range(33)]
    assert len(lesions(index(tmp_path, BOXES, *rows[:32]))["a/LCC.dcm"]) == 32
    with pytest.raises(InputError, match=r"LCC\.dcm has 33 lesions, above the limit of 32"):
        index(tmp_path, BOXES, *rows)
