import csv
import subprocess
import sys

import numpy as np
import pydicom
import pytest

from monai_mvfusion.cohort.datalist import load_datalist
from monai_mvfusion.cohort.index import build_datalist, find_breasts, summarise
from monai_mvfusion.cohort.phantoms import write_phantoms
from monai_mvfusion.cohort.splits import check_no_leak
from monai_mvfusion.errors import InputError
from tests.cohort.archive import assert_every_file_is_listed_once, dicom, pairs, pixels, reasons, study, table, uid

BLANK = np.zeros((96, 80), np.uint16)


def by_patient(datalist):
    return {item["patient"]: item for item in datalist.items()}


def section_of(datalist):
    return {item["patient"] + item["laterality"]: name for name, own in datalist.sections.items() for item in own}


def patients(root, names):
    for name in names:
        study(root / name, name)
    return table(root, "patient,label", *(f"{name},{number % 2}" for number, name in enumerate(names)))


def test_phantoms_become_a_split_list_with_no_doubts(tmp_path):
    labels = write_phantoms(tmp_path, patients=10, shape=(96, 80))
    datalist = build_datalist(tmp_path / "images", labels=labels, split="60:20:20")
    assert [len(section) for section in datalist.sections.values()] == pytest.approx([12, 4, 4, 0], abs=2)
    assert datalist.demo
    assert not any("flags" in item for item in datalist.items())
    check_no_leak(datalist)
    datalist.save(tmp_path / "list.json")
    assert load_datalist(tmp_path / "list.json") == datalist
    assert summarise(datalist).splitlines()[-1].split() == ["all", "10", "20", "10", "10", "0", "0"]


def test_a_bad_file_costs_only_its_breast_and_a_repeat_takes_its_place(tmp_path):
    labels = patients(tmp_path, ["blank", "cut", "huge", "repeat", "sound"])
    dicom(tmp_path / "blank/LCC.dcm", "blank", image=BLANK)
    (tmp_path / "cut/LCC.dcm").write_bytes((tmp_path / "cut/LCC.dcm").read_bytes()[:-5000])
    dicom(tmp_path / "huge/LCC.dcm", "huge", Rows=20000, Columns=20000)
    dicom(tmp_path / "repeat/later.dcm", "repeat", image=BLANK, AcquisitionDateTime="20300101120000")
    datalist = build_datalist(tmp_path, labels=labels)

    statuses = {item["patient"]: item["status"] for item in datalist.sections["unlabelled"]}
    assert statuses == {name: f"CC: {reasons(datalist)[f'{name}/LCC.dcm']}" for name in ("blank", "cut", "huge")}
    assert "blank" in statuses["blank"]
    assert "megapixel" in by_patient(find_breasts(tmp_path))["huge"]["status"]
    assert ("repeat/LCC.dcm", "repeat/LMLO.dcm") in pairs(datalist)
    assert "blank" in reasons(datalist)["repeat/later.dcm"]
    assert not datalist.demo
    assert "Doubtful breasts (3)" in summarise(datalist)
    assert_every_file_is_listed_once(datalist)


def test_copies_and_wrong_sides_are_flagged_and_copies_stay_together(tmp_path):
    labels = patients(tmp_path, "abcdefgh")
    for patient, view, source in ("a", "CC", 1), ("b", "MLO", 1), ("c", "CC", 2), ("c", "MLO", 2):
        dicom(tmp_path / patient / f"L{view}.dcm", patient, view=view, image=pixels(source, "L", "CC"))
    dicom(tmp_path / "d/LCC.dcm", "d", image=pixels(3, "R", "CC"))
    datalist = build_datalist(tmp_path, labels=labels)
    assert {name: item["flags"][0] for name, item in by_patient(datalist).items() if "flags" in item} == {
        "a": f"the same pixels with different labels: CC is a copy of the MLO of patient b, study {uid('b')}, side L",
        "b": f"the same pixels with different labels: MLO is a copy of the CC of patient a, study {uid('a')}, side L",
        "c": "the same pixels under two names: CC is a copy of the MLO of this breast",
        "d": "the side disagrees with the image: listed as L, CC looks R",
    }
    for seed in range(4):
        sections = section_of(build_datalist(tmp_path, labels=labels, seed=seed))
        assert sections["aL"] == sections["bL"]


def test_a_given_split_is_kept_and_what_would_leak_is_set_aside(tmp_path):
    patients(tmp_path, "abcdefg")
    study(tmp_path / "e", "e", "R")
    dicom(tmp_path / "g/LCC.dcm", "g", image=pydicom.dcmread(tmp_path / "f/LCC.dcm").pixel_array)
    rows = ["a,L,0,train", "b,L,1,train", "c,L,0,train", "d,L,1,train", "e,L,0,test", "f,L,1,test"]
    labels = table(tmp_path, "patient,side,label,split", *rows, "e,R,0,train", "g,L,1,train")
    datalist = build_datalist(tmp_path, labels=labels)
    sections = section_of(datalist)
    assert sorted(sections[f"{name}L"] for name in "abcd") == ["training", "training", "validation", "validation"]
    assert [sections[name] for name in ("eL", "fL", "eR", "gL")] == ["test", "test", "unlabelled", "unlabelled"]
    assert "2  set aside to prevent a leak" in summarise(datalist)
    check_no_leak(datalist)

    labels = table(tmp_path, "patient,side,label,split", *rows, "g,L,1,")
    assert section_of(build_datalist(tmp_path, labels=labels))["gL"] == "test"  # It follows its copy.
    assert len(build_datalist(tmp_path, labels=labels, columns="split=none", split=(0, 0, 1)).sections["test"]) == 7


def test_a_class_missing_from_a_section_is_reported(tmp_path, caplog):
    datalist = build_datalist(tmp_path, labels=patients(tmp_path, "abcde"), audit=False)
    assert [record.getMessage().partition(",")[0] for record in caplog.records] == [
        "The test section has no suspicious breast"
    ]
    assert not any("digests" in item for item in datalist.items())


@pytest.mark.parametrize("split", ["70:30", "a:b:c", "0:0:0", "1:-1:1", "nan:1:1", 70])
def test_a_wrong_split_is_refused(tmp_path, split):
    with pytest.raises(InputError, match="--split takes"):
        build_datalist(tmp_path, split=split)


def test_indexing_imports_neither_torch_nor_monai():
    check = "import sys, monai_mvfusion.cohort.index; print(sorted({'torch', 'monai'} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", check], text=True).strip() == "[]"


def test_film_pictures_index_as_they_come(real_data):
    datalist = build_datalist(real_data / "cbis-ddsm-png", labels=real_data / "cbis-ddsm-png/index.csv")
    found = {name: (item["label"], len(item.get("flags", []))) for name, item in by_patient(datalist).items()}
    assert (found["P_00041"], found["P_00127"]) == ((0, 0), (1, 2))  # The second is stored mirrored.


@pytest.mark.slow
def test_the_audit_finds_the_known_bad_cases_of_mcbd(real_data, tmp_path):
    with (real_data / "mcbd/index.csv").open() as stream:
        rows = list(csv.DictReader(stream))
    columns = ("path", "patient", "laterality", "view", "label")
    labels = table(tmp_path, ",".join(columns), *(",".join(row[name] for name in columns) for row in rows))
    datalist = build_datalist(real_data / "mcbd", labels=labels)
    doubted = {name for name, item in by_patient(datalist).items() if "status" in item or "flags" in item}
    assert doubted == {row["patient"] for row in rows if row["problem"]} | {"30"}  # 119 holds a copy of its MLO.
    assert len(datalist.items()) == 181
