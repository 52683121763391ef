"""Public sample files, with ITK as a second decoder."""

import csv

import numpy as np
import pytest

from monai_mvfusion.errors import ImageError
from monai_mvfusion.imaging import prepare_view, read_header, read_mammogram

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


def test_film(real_data):
    assert survey(real_data / "cbis-ddsm-png") == ({}, {("P_00127", "CC"), ("P_00127", "MLO")})


def test_mcbd(real_data):
    refused, doubtful = survey(real_data / "mcbd")
    assert refused == dict.fromkeys(["08", "10", "11", "20", "33", "112"], "blank")
    assert doubtful == {(patient, view) for patient in ("38", "119") for view in ("CC", "MLO")}
