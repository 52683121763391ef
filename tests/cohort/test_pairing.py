import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from monai_mvfusion.cohort.index import find_breasts
from monai_mvfusion.cohort.pairing import pair_headers
from monai_mvfusion.errors import InputError
from monai_mvfusion.imaging import read_header
from tests.cohort.archive import assert_every_file_is_listed_once, dicom, pairs, reasons, study

SYNTHETIC = {"ImageType": ["DERIVED", "PRIMARY", "", "GENERATED_2D"], "AcquisitionDateTime": "20000101230000"}
RAW = {"PresentationIntentType": "FOR PROCESSING"}


@pytest.fixture(scope="module")
def messy(tmp_path_factory):
    root = tmp_path_factory.mktemp("messy")
    study(root / "first", sides="LR", AcquisitionDateTime="20000101100000")
    dicom(root / "first/again.dcm", AcquisitionDateTime="20000101100500")
    dicom(root / "first/lateral.dcm", view="ML")
    study(root / "first/raw", **RAW)
    study(root / "first/synthetic", **SYNTHETIC)
    dicom(root / "second/only.dcm", view="MLO", study="second")
    dicom(root / "B/acquired.dcm", "B")
    study(root / "B/synthetic", "B", **SYNTHETIC)
    dicom(root / "C/acquired.dcm", "C")
    dicom(root / "C/synthetic.dcm", "C", view="MLO", **SYNTHETIC)
    dicom(root / "C/right.dcm", "C", "R", "MLO")
    return root


def test_views_pair_within_one_patient_study_side_and_kind(messy):
    datalist = find_breasts(messy)
    assert pairs(datalist) == {
        ("first/again.dcm", "first/LMLO.dcm"),
        ("first/RCC.dcm", "first/RMLO.dcm"),
        (None, "second/only.dcm"),
        ("B/synthetic/LCC.dcm", "B/synthetic/LMLO.dcm"),
        ("C/acquired.dcm", None),
        (None, "C/right.dcm"),
    }
    expected = {"LCC.dcm": "repeat", "lateral.dcm": "ML", "raw/LCC.dcm": "PROCESSING", "synthetic/LCC.dcm": "synthetic"}
    assert all(word in reasons(datalist)[f"first/{name}"] for name, word in expected.items())
    assert_every_file_is_listed_once(datalist)


@pytest.fixture(scope="module")
def with_ties(messy, tmp_path_factory):
    root = shutil.copytree(messy, tmp_path_factory.mktemp("ties") / "images")
    for number in range(2):  # Different pixels under identical headers.
        dicom(root / f"D/{number}.dcm", "D", SOPInstanceUID="1.2")
    return root


def contents(datalist):
    return [
        (
            item["patient"],
            item["study"],
            item["laterality"],
            view,
            item[view] and (datalist.root / item[view]).read_bytes(),
        )
        for item in datalist.items()
        for view in ("CC", "MLO")
    ]


@given(random=st.randoms(use_true_random=True))
def test_renaming_shuffling_and_duplicating_files_changes_no_pair(with_ties, tmp_path_factory, random):
    root = tmp_path_factory.mktemp("renamed")
    for source in sorted(with_ties.rglob("*.dcm")):
        for _ in range(random.choice([1, 1, 2, 3])):
            target = root / random.choice(["", "a", "z/é y"]) / f"{random.random()}{random.choice(['', '_R_CC.png'])}"
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(source, target)
    datalist = find_breasts(root)
    assert contents(datalist) == contents(find_breasts(with_ties))
    assert_every_file_is_listed_once(datalist)


@given(random=st.randoms(use_true_random=True))
def test_the_order_of_headers_changes_no_pair(with_ties, random):
    headers = [read_header(path) for path in sorted(with_ties.rglob("*.dcm"))]
    shuffled = random.sample(headers, len(headers))
    assert [each.views for each in pair_headers(shuffled)[0]] == [each.views for each in pair_headers(headers)[0]]


def test_images_of_nobody_pair_with_nothing(tmp_path):
    study(tmp_path, "", StudyInstanceUID=None)
    breasts, _ = pair_headers(map(read_header, tmp_path.iterdir()))
    assert [list(breast.views) for breast in breasts] == [["CC"], ["MLO"]]


def test_an_archive_of_raw_images_says_so(tmp_path):
    study(tmp_path, **RAW)
    with pytest.raises(InputError, match="export the FOR PRESENTATION images"):
        find_breasts(tmp_path)


def test_real_headers_are_paired_or_skipped_for_their_reason(real_data):
    datalist = find_breasts(real_data / "dicom-samples")
    assert "PROCESSING" in reasons(datalist)["openrem-headers/MG-Im-GE_Seno_1_ForProcessing.dcm"]
    assert "tomosynthesis" in reasons(datalist)["medcognetics/jpeg2k_3d.dcm"]
    assert (None, "fo-dicom/GH133.dcm") in pairs(datalist)
    assert_every_file_is_listed_once(datalist)
