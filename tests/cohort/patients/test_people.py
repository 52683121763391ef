import pytest

from monai_mvfusion.cohort.index import build_datalist, find_breasts
from monai_mvfusion.errors import InputError
from monai_mvfusion.imaging import read_header
from tests.cohort.archive import dicom, pairs, study


def tags(person):
    return dict(zip(("PatientName", "PatientBirthDate", "IssuerOfPatientID"), person.split("|"), strict=True))


def two_views(root, one, other):
    dicom(root / "cc", view="CC", **tags(one))
    dicom(root / "mlo", view="MLO", **tags(other))


@pytest.mark.parametrize(
    ("one", "other", "tag"),
    [
        ("Alpha^One||", "Beta^Two||", "PatientName"),
        ("Alpha^One||", "Alpha^Two||", "PatientName"),
        ("Alpha^One|19500607|", "Beta^Two|19500607|", "PatientName"),
        ("Case^001|19000101|", "Case^002|19000101|", "PatientName"),
        ("Alpha^One|19500607|", "Alpha^One|19610607|", "PatientBirthDate"),
        ("||North", "||South", "IssuerOfPatientID"),
    ],
)
def test_two_people_under_one_id_stop_an_index_and_are_never_paired(tmp_path, one, other, tag):
    two_views(tmp_path, one, other)
    with pytest.raises(InputError, match=f"two people .* differ in {tag}.*--patient-key") as caught:
        build_datalist(tmp_path, audit=False)
    assert "Alpha" not in str(caught.value) + repr(read_header(tmp_path / "cc"))
    assert pairs(find_breasts(tmp_path)) == {("cc", None), (None, "mlo")}
    assert pairs(build_datalist(tmp_path, audit=False, patient_key="header")) == {("cc", "mlo")}


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("Alpha^One||North", "ONE ALPHA^^^||NORTH"),
        ("Alpha^One^B||", "Alpha^One^Beta||"),
        ("Alpha^One|19500607|North", "Anonymous||"),
        ("Alpha^One|19500607|", "Beta^One|19500607|"),
        ("Alpha^One|19500607|North", "Alpha^One|19500607|South"),
    ],
)
def test_one_person_written_in_two_ways_is_paired(tmp_path, one, other):
    two_views(tmp_path, one, other)
    assert pairs(build_datalist(tmp_path, audit=False)) == {("cc", "mlo")}


def test_two_people_with_a_study_each_keep_their_pairs_in_a_prediction(tmp_path, caplog):
    for name in ("Alpha", "Beta"):
        study(tmp_path / "site" / name, study=name, PatientName=name)
    with pytest.raises(InputError, match="two people"):
        build_datalist(tmp_path, audit=False)
    assert pairs(find_breasts(tmp_path)) == {(f"site/{n}/LCC.dcm", f"site/{n}/LMLO.dcm") for n in ("Alpha", "Beta")}
    build_datalist(tmp_path, audit=False, patient_key="folder:1")
    assert "folder:1 seems to join two people" in caplog.text


@pytest.mark.parametrize(("ids", "warned"), [(["007", "7"], True), (["1", "2", "3", "4"], False)])
def test_one_person_under_two_ids_is_reported(tmp_path, caplog, ids, warned):
    for patient in ids:
        study(tmp_path / patient, patient, **tags("Alpha^One|19500607|"))
    build_datalist(tmp_path, audit=False)
    assert (f"{' and '.join(ids)} have one name" in caplog.text) == warned


def test_one_patient_with_many_visits_is_an_ordinary_export(tmp_path):
    for year in range(2018, 2023):
        study(tmp_path / str(year), "4711", study=year, StudyDate=f"{year}0101")
    assert [item["patient"] for item in build_datalist(tmp_path, audit=False).items()] == ["4711"] * 5
