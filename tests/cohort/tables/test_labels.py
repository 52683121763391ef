import pytest

from monai_mvfusion.cohort.index import find_breasts
from monai_mvfusion.errors import InputError
from tests.cohort.archive import labels, labels_by_folder, study, table, uid


@pytest.fixture
def label(tmp_path):
    return lambda *lines, **options: find_breasts(tmp_path / "images", labels=table(tmp_path, *lines), **options)


@pytest.fixture
def two_visits(tmp_path):
    study(tmp_path / "images/old", study="old", StudyDate="20200102", AccessionNumber="01")
    study(tmp_path / "images/new", study="new", StudyDate="20200201", AccessionNumber="02")
    study(tmp_path / "images/other", "B", StudyDate="20200330")


def test_a_label_stays_on_its_side_and_brings_its_extra_columns(tmp_path, label, caplog):
    study(tmp_path / "images", sides="LR")
    datalist = label("patient,side,label,site", "A,L,1,North", "Z,L,0,South")
    assert labels(datalist) == {("A", "L"): 1, ("A", "R"): None}
    assert datalist.items()[0]["extra"] == {"site": "North", "manufacturer": "Acme"}
    assert datalist.unmatched_rows == ["labels.csv, row 3 (patient Z, laterality L)"]
    assert "1 of 2 table rows match no image" in caplog.text
    assert labels(label("patient,side,label", "A,both,1")) == {("A", "L"): 1, ("A", "R"): 1}


@pytest.mark.parametrize(
    ("rule", "expected"), [("both", [1, 1, 0, 0, 1]), ("benign", [None, None, 0, 0, 1]), ("skip", [None] * 4 + [1])]
)
def test_a_label_with_no_side_needs_a_rule_where_it_matters(tmp_path, label, rule, expected):
    for patient, sides in (("A", "LR"), ("B", "LR"), ("C", "R")):
        study(tmp_path / "images" / patient, patient, sides)
    assert labels(label("patient,label", "A,", "C,1"))["C", "R"] == 1
    with pytest.raises(InputError, match=r"row 2 .patient A. gives no side.*--side-rule"):
        label("patient,label", "A,1")
    assert list(labels(label("patient,label", "A,1", "B,0", "C,1", side_rule=rule)).values()) == expected


@pytest.mark.usefixtures("two_visits")
class TestSeveralVisits:
    @pytest.mark.parametrize(
        ("rule", "old", "new"), [("all", 1, 1), ("latest", None, 1), ("earliest", 1, None), ("skip", None, None)]
    )
    def test_a_rule_chooses(self, label, rule, old, new):
        found = label("patient,label", "A,1", "B,0", visit_rule=rule)
        assert labels_by_folder(found) == {"old": old, "new": new, "other": 0}

    @pytest.mark.parametrize(
        ("column", "value"),
        [
            ("study", uid("new")),
            ("study", "02"),
            ("Accession #", "02"),
            ("exam date", "2020-2-1"),
            ("StudyDate", "20200201"),
        ],
    )
    def test_a_column_chooses(self, label, column, value):
        found = label(f"patient,{column},label", f"A,{value},1")
        assert labels_by_folder(found) == {"old": None, "new": 1, "other": None}

    def test_a_label_from_another_day_is_not_taken(self, label):
        assert labels_by_folder(label("patient,exam date,label", "B,30/03/2020,0", "B,3/30/2022,1"))["other"] == 0

    @pytest.mark.parametrize(
        ("lines", "message"),
        [
            (["patient,label", "A,1"], "fits 2 studies.*--visit-rule"),
            (["patient,exam date,label", "A,01/02/2020,1"], "day first or month first"),
            (["patient,exam date,label", "A,Feb 2020,1"], "YYYY-MM-DD"),
            (["patient,accession,label", "B,01,1"], "images are of patient A"),
            (["accession,label", "2,1"], "Spreadsheets drop leading zeros"),
            (["patient,Study ID,label", "B,trial-1,1"], "No row of the table matches.*study=none"),
        ],
    )
    def test_a_doubt_stops_it(self, label, lines, message):
        with pytest.raises(InputError, match=message):
            label(*lines)


def test_visits_that_cannot_be_told_apart_stop_it(tmp_path, label):
    for name, patient in (("x", "A"), ("y", "A"), ("z", "B")):
        study(tmp_path / "images" / name, patient, study=name, AccessionNumber="1")
    with pytest.raises(InputError, match="dates are missing or equal"):
        label("patient,label", "A,1", visit_rule="latest")
    with pytest.raises(InputError, match="several patients"):
        label("accession,label", "1,1")


def test_conflicting_rows_are_an_error_unless_they_are_lesions(tmp_path, label):
    study(tmp_path / "images", sides="LR")
    lines = ("patient,side,birads,size", "A,L,2,5", "A,L,4,9", "A,R,2,", "A,R,3,")
    with pytest.raises(InputError, match=r"row 2 .* and labels.csv, row 3 .* conflicting labels"):
        label(*lines, label_map="2=0,3=skip,4=1")
    datalist = label(*lines, label_map="2=0,3=skip,4=1", any_lesion=True)
    assert labels(datalist) == {("A", "L"): 1, ("A", "R"): None}
    assert datalist.items()[0]["extra"]["size"] == "5; 9"


def test_ids_match_as_text_and_lost_zeros_are_never_guessed(tmp_path, label):
    for patient in ("007", "7", "0042", "ab", "01", "001"):
        study(tmp_path / "images" / patient, patient)
    found = labels_by_folder(label("patient,label", "007,1", "7.0,0", "AB,1", "0042,0", "42,1"))
    assert found == {"007": 1, "7": 0, "ab": 1, "0042": 0, "01": None, "001": None}
    with pytest.raises(InputError, match="no image has the ID 42, but some have 0042"):
        label("patient,label", "42,1")
    assert labels_by_folder(label("patient,label", "42,1", ignore_leading_zeros=True))["0042"] == 1
    with pytest.raises(InputError, match="could be any of 001, 01"):
        label("patient,label", "1,1", ignore_leading_zeros=True)


@pytest.mark.parametrize("skipped", [{"PresentationIntentType": "FOR PROCESSING"}, {"PaddleDescription": "SPOT"}])
def test_a_label_with_no_side_may_mean_a_breast_whose_images_are_skipped(tmp_path, label, skipped):
    study(tmp_path / "images", sides="L")
    study(tmp_path / "images", sides="R", **skipped)
    with pytest.raises(InputError, match="--side-rule"):
        label("patient,label", "A,1")
    assert labels(label("patient,label", "A,1", side_rule="benign")) == {("A", "L"): None}
    sided = label("patient,side,label", "A,L,0", "A,R,1")
    assert (labels(sided), len(sided.unmatched_rows)) == ({("A", "L"): 0}, 1)


def test_a_label_with_no_study_may_mean_a_visit_whose_images_are_skipped(tmp_path, label):
    study(tmp_path / "images/old", study="old", StudyDate="20180101")
    study(tmp_path / "images/other", "B")
    study(tmp_path / "images/work-up", study="work-up", StudyDate="20180108", PaddleDescription="SPOT")
    study(tmp_path / "images/twin", study="twin", StudyDate="20180101", PresentationIntentType="FOR PROCESSING")
    lines = ("patient,side,label", "A,L,1", "B,L,0")
    assert labels_by_folder(label(*lines)) == {"old": 1, "other": 0}

    study(tmp_path / "images/new", study="new", StudyDate="20220101", PresentationIntentType="FOR PROCESSING")
    with pytest.raises(InputError, match="fits 2 studies"):
        label(*lines)
    assert labels_by_folder(label(*lines, visit_rule="latest")) == {"old": None, "other": 0}
    assert labels_by_folder(label(*lines, visit_rule="earliest")) == {"old": 1, "other": 0}


@pytest.mark.parametrize("day", ["1 Feb 2020", "01-FEB-2020", "1 February 2020"])
def test_a_date_may_name_its_month(two_visits, label, day):
    assert labels_by_folder(label("patient,date of exam,label", f"A,{day},1")) == {"old": None, "new": 1, "other": None}


@pytest.mark.parametrize(("named", "other"), ["ab", "ba"])
def test_a_row_for_a_spot_view_stays_with_its_own_folder(tmp_path, label, named, other):
    for name in "ab":
        study(tmp_path / "images" / name, "ANON", study="same")
        study(tmp_path / "images" / name / "spot", "ANON", study="same", PaddleDescription="SPOT")
    datalist = label("path,label", f"{named}/spot/LCC.dcm,1", patient_key="folder:1")
    assert labels_by_folder(datalist) == {named: 1, other: None}
