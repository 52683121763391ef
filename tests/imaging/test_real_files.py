"""Public sample files, with ITK as a second decoder."""

import csv

import numpy as np
import pytest

from monai_mvfusion.errors import ImageError
from monai_mvfusion.imaging import prepare_view, read_header, read_mammogram
from monai_mvfusion.imaging.corrections import TURNED_BACK
from monai_mvfusion.imaging.prepare import layout_of

BLANK = "images/822_1942326353.jpg"
SAMPLES = [
    ("fo-dicom/GH133.dcm", "MLO", "R", None),
    ("fo-dicom/OutOfBoundsOverlay.dcm", "CC", "L", "stereotactic"),
    ("nema-wg04/MG1_J2KI", "MLO", "L", None),
    ("nema-wg04/MG1_JPLY", "MLO", "L", None),
    ("openrem-headers/MG-Im-GE-SenDS-scaled.dcm", "CC", "L", "FOR PROCESSING"),
    ("openrem-headers/MG-Im-GE_Seno_1_ForPresentation.dcm", "CC", "L", None),
    ("openrem-headers/MG-Im-GE_Seno_1_ForProcessing.dcm", "CC", "L", "FOR PROCESSING"),
    ("openrem-headers/MG-Im-GE_Seno_2_ForPresentation.dcm", "CC", "L", None),
    ("openrem-headers/MG-Im-Hologic-PropProj.dcm", "CC", "R", "tomosynthesis projections"),
    ("medcognetics/jpeg2k_3d.dcm", "CC", "L", "tomosynthesis volume"),
]


@pytest.mark.parametrize(("name", "view", "side", "excluded"), SAMPLES)
def test_headers(real_data, name, view, side, excluded):
    header = read_header(real_data / "dicom-samples" / name)
    assert (header.view, header.laterality) == (view, side)
    assert header.excluded is None if excluded is None else excluded in header.excluded


@pytest.mark.parametrize(("name", "side"), [(name, side) for name, _, side, _ in SAMPLES[:8]])
def test_pixels_agree_with_itk(real_data, name, side):
    itk = pytest.importorskip("itk")
    path = real_data / "dicom-samples" / name
    image = read_mammogram(path)
    theirs = itk.array_from_image(itk.imread(str(path), imageio=itk.GDCMImageIO.New()))[0].astype(np.int32)
    if image.header.raw:  # these are MONOCHROME1, which ITK inverts
        assert np.ptp(theirs + image.stored) == 0
    else:
        assert np.array_equal(theirs, image.stored)
    if image.header.rows > 100:
        view = prepare_view(image, (64, 32))
        assert (view.chest_wall, view.doubts) == (side, ())


def survey(folder):
    """The files that are refused, and those whose chest wall is not on the table's side or that raise a doubt."""
    refused, doubtful = {}, set()
    with (folder / "index.csv").open(encoding="utf-8") as table:
        for row in csv.DictReader(table):
            try:
                view = prepare_view(folder / row["path"], (64, 32))
            except ImageError as error:
                refused[row["patient"]] = error.reason.split(":")[0]
                continue
            if view.chest_wall != row["laterality"] or view.doubts:
                doubtful.add((row["patient"], row["view"]))
    return refused, doubtful


@pytest.mark.slow
@pytest.mark.parametrize(("name", "machines", "count"), [("rsna-subset", ("29", "210"), 363), ("cbis-mass", (), 0)])
def test_exactly_the_negatives_are_turned_back(real_data, name, machines, count):
    with (real_data / name / "index.csv").open(encoding="utf-8") as table:
        rows = [row for row in csv.DictReader(table) if row["path"] != BLANK]
    found = {row["path"]: prepare_view(real_data / name / row["path"], (32, 16), crop="tight").doubts for row in rows}
    assert found == {row["path"]: (TURNED_BACK,) if row.get("machine") in machines else () for row in rows}
    assert sum(map(bool, found.values())) == count


def test_the_hardest_pictures(real_data):
    for view in ("CC", "MLO"):  # white borders all round
        assert prepare_view(real_data / f"cbis-mass/images/00576_LEFT_{view}.jpg", (32, 16)).doubts == ()
    large = real_data / "rsna-subset/images/3174_2048033825.jpg"  # more breast than air
    assert prepare_view(large, (32, 16)).doubts == (TURNED_BACK,)
    with pytest.raises(ImageError, match="no breast"):
        prepare_view(real_data / "rsna-subset" / BLANK, (32, 16))


@pytest.mark.slow
def test_the_tight_crop_keeps_the_masses(real_data):
    shares = []
    with (real_data / "cbis-mass/boxes.csv").open(encoding="utf-8") as table:
        for row in csv.DictReader(table):
            layout = layout_of(read_mammogram(real_data / "cbis-mass" / row["path"]), tight=True)
            left, top, right, bottom = (max(0, int(row[edge])) for edge in ("xmin", "ymin", "xmax", "ymax"))
            shares.append(layout.breast.restore(layout.mask)[top:bottom, left:right].mean())
    assert np.mean(shares) > 0.995
    assert min(shares) > 0.5


def test_film(real_data):
    assert survey(real_data / "cbis-ddsm-png") == ({}, {("P_00127", "CC"), ("P_00127", "MLO")})


def test_mcbd(real_data):
    refused, doubtful = survey(real_data / "mcbd")
    assert refused == dict.fromkeys(["08", "10", "11", "20", "33", "112"], "blank")
    assert doubtful == {(patient, view) for patient in ("38", "119") for view in ("CC", "MLO")}
