from functools import partial

import pytest

from monai_mvfusion.cohort.index import build_datalist, find_breasts
from monai_mvfusion.errors import InputError
from tests.cohort.archive import dicom, labels, pairs, png, reasons, study, table, uid

index = partial(build_datalist, audit=False)
OWN_PAIRS = {(f"{name}/LCC.dcm", f"{name}/LMLO.dcm") for name in "abc"}


def anonymised(root, patient, **tags):
    for name in "abc":
        study(root / name, patient, study=name, AccessionNumber=f"N{name}", **tags)
    return root


@pytest.mark.parametrize("patient", ["", "Anonymous", "12345"])
def test_blank_or_shared_ids_stop_an_index_but_not_a_prediction(tmp_path, patient):
    anonymised(tmp_path, patient)
    with pytest.raises(InputError, match=r"PatientID.*--patient-key folder:1"):
        index(tmp_path)
    assert pairs(find_breasts(tmp_path)) == OWN_PAIRS
    assert set(labels(index(tmp_path, patient_key="folder:1"))) == {(name, "L") for name in "abc"}
    assert set(labels(index(tmp_path, patient_key="study"))) == {(uid(name), "L") for name in "abc"}


@pytest.mark.parametrize("study_uid", [None, "1.2.3"])
def test_with_the_study_spoilt_too_nothing_is_paired_until_a_key_is_named(tmp_path, study_uid):
    for name in "abc":
        study(tmp_path / name, "ANON", StudyInstanceUID=study_uid)
    with pytest.raises(InputError, match="share the PatientID 'ANON'"):
        index(tmp_path)
    assert all(None in pair for pair in pairs(find_breasts(tmp_path)))
    assert pairs(index(tmp_path, patient_key="folder:1")) == OWN_PAIRS


def test_a_table_column_can_name_the_patient(tmp_path):
    root = anonymised(tmp_path / "images", "ANON")
    by_accession = table(tmp_path, "accession,Code,label", "Na,x,0", "Nb,y,1")
    datalist = index(root, labels=by_accession, patient_key="column:Code")
    assert labels(datalist) == {("x", "L"): 0, ("y", "L"): 1}
    assert "gives it no patient" in reasons(datalist)["c/LCC.dcm"]

    by_path = table(tmp_path, "path,Code,label", "a/LCC.dcm,x,1", "a/LMLO.dcm,x,1")
    assert labels(index(root, labels=by_path, patient_key="column:Code")) == {("x", "L"): 1}
    for lines, message in (
        (["accession,Code", "Na,x", "Na,y"], "one study two patients"),
        (["Code,label", "x,1"], "needs a table with a path, study or accession"),
        (["accession,Code", "other,x"], "gives no image a patient"),
    ):
        with pytest.raises(InputError, match=message):
            index(root, labels=table(tmp_path, *lines), patient_key="column:Code")


def test_one_stray_file_with_no_id_is_skipped(tmp_path):
    for name in "abcde":
        study(tmp_path / name, name, "LR")
    dicom(tmp_path / "stray.dcm", "")
    assert reasons(index(tmp_path)) == {"stray.dcm": "the PatientID gives it no patient"}


@pytest.mark.parametrize("key", ["date", "accession", "patient", "folder:1"])
def test_a_study_key_rejoins_images_that_each_got_a_study(tmp_path, caplog, key):
    for view in ("CC", "MLO"):
        dicom(tmp_path / f"visit/{view}", view=view, study=view, AccessionNumber="7")
    assert len(index(tmp_path).items()) == 2
    assert "--study-key" in caplog.text
    assert pairs(index(tmp_path, study_key=key)) == {("visit/CC", "visit/MLO")}


def test_two_pictures_of_one_view_need_a_study(tmp_path):
    names = [f"{year}/{view}.png" for year in (2020, 2022) for view in ("CC", "MLO")]
    rows = [f"{png(tmp_path / name)},A,L,{name[5:-4]}" for name in names]
    listing = table(tmp_path, "path,patient,side,view", *rows)
    with pytest.raises(InputError, match="whether they are from one visit"):
        index(tmp_path, labels=listing)
    assert pairs(index(tmp_path, labels=listing, study_key="folder:1")) == {tuple(names[:2]), tuple(names[2:])}
    dated = table(
        tmp_path, "path,patient,side,view,exam date", *(f"{r},{n[:4]}" for r, n in zip(rows, names, strict=True))
    )
    assert pairs(index(tmp_path, labels=dated)) == {tuple(names[:2]), tuple(names[2:])}
