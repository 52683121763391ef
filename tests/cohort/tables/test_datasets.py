import shutil
from collections import Counter

import pytest
from pydicom import Dataset

from monai_mvfusion.cohort.index import build_datalist, find_breasts
from monai_mvfusion.cohort.splits import check_no_leak
from monai_mvfusion.cohort.tables.datasets import DATASETS, PublicSet
from monai_mvfusion.errors import InputError
from tests.cohort.archive import assert_every_file_is_listed_once, dicom, labels, pairs, reasons, study, table
from tests.cohort.public_sets import cbis_image, write_cbis_ddsm, write_rsna, write_vindr
from tests.support import read_rows


@pytest.mark.filterwarnings("ignore:Invalid value for VR UI")
def test_vindr_follows_the_papers_task_and_the_official_split(tmp_path):
    grades = write_vindr(tmp_path)
    datalist = build_datalist(tmp_path, dataset="vindr")
    task = {"2": 0, "4": 1, "5": 1}
    assert labels(datalist) == {(n, side): task.get(own[i]) for n, own in grades.items() for i, side in enumerate("LR")}
    assert [item["patient"] for item in datalist.sections["test"]] == ["d3", "d3"]
    assert {item["label"] for item in datalist.sections["validation"]} == {0, 1}
    assert ("images/e4/e4R1.dicom", None) in pairs(datalist)
    assert datalist.items()[0]["extra"] == {"breast_density": "DENSITY C", "manufacturer": "Acme"}
    assert_every_file_is_listed_once(datalist)
    assert labels(find_breasts(tmp_path / "images", dataset="VinDr")) == labels(datalist)


def test_rsna_takes_view_and_side_from_its_tables(tmp_path):
    write_rsna(tmp_path)
    datalist = build_datalist(tmp_path, dataset="rsna")
    assert labels(datalist) == {("10", "L"): 1, ("10", "R"): 0, ("11", "R"): 0, ("12", "L"): None}
    assert ("train_images/11/1.dcm", "train_images/11/7.dcm") in pairs(datalist)
    assert reasons(datalist)["train_images/10/3.dcm"] == "neither CC nor MLO: the view is AT"


def test_cbis_ddsm_joins_its_images_and_lesions_into_breasts(tmp_path, caplog):
    root = tmp_path / "download/manifest/images"
    write_cbis_ddsm(root, tmp_path / "tables")
    dicom(root / "stray.dcm")

    with pytest.raises(InputError, match=r"Found no calc.*--labels"):
        build_datalist(root, dataset="cbis-ddsm")
    datalist = build_datalist(root, dataset="cbis-ddsm", labels=tmp_path / "tables")
    assert labels(datalist) == {("P_90001", "L"): 0, ("P_90001", "R"): 1, ("P_90002", "L"): 1, ("P_90003", "L"): 0}
    assert all(cc.endswith("_CC/1/2/1-1.dcm") and cc.replace("_CC", "_MLO") == mlo for cc, mlo in pairs(datalist))
    assert [[item["laterality"] for item in datalist.items(name)] for name in ("test", "unlabelled")] == [["L"], ["R"]]
    assert Counter(reasons(datalist).values()) == {
        "lesion crop or mask, not a whole breast": 8,
        "not named as a CBIS-DDSM image": 1,
    }
    assert "labels may be missing" in caplog.text
    check_no_leak(datalist)


def test_a_new_data_set_needs_one_entry(tmp_path, monkeypatch):
    monkeypatch.setitem(DATASETS, "INbreast", PublicSet(tables=["cases.csv"], rules={"columns": {"label": "truth"}}))
    study(tmp_path, "A")
    table(tmp_path, "patient,side,truth", "A,L,1", name="cases.csv")
    assert labels(find_breasts(tmp_path, dataset="inbreast")) == {("A", "L"): 1}


def test_an_unknown_data_set_is_refused(tmp_path):
    with pytest.raises(InputError, match="Did you mean 'cbis-ddsm'"):
        find_breasts(tmp_path, dataset="cbis_ddsm")


def rebuild_cmmd(root, tables, keep):
    listing = (tables / "file_listing.txt").read_text().split()
    paths = {f"{line.split('/')[2]}_{line.split('/')[-1].removesuffix('.dcm')}": line for line in listing}
    for row in filter(keep, read_rows(tables / "dicom_headers.csv")):
        code = Dataset()
        code.CodeValue, code.CodingSchemeDesignator, code.CodeMeaning = row["__CodeValue"], "SCT", row["__CodeMeaning"]
        tags = {
            name: row[f"__{name}"] for name in ("StudyInstanceUID", "SOPInstanceUID", "StudyDate", "InstanceNumber")
        }
        tags |= {"ViewPosition": None, "Manufacturer": "", "ViewCodeSequence": [code]}
        view = "CC" if code.CodeMeaning == "cranio-caudal" else "MLO"
        dicom(root / paths[row["image_id"]], row["__PatientID"], row["laterality"], view, **tags)
    shutil.copy(tables / "CMMD_clinicaldata_revision.xlsx", root)


def test_cmmd_labels_a_side_and_names_its_subset(real_data, tmp_path):
    rebuild_cmmd(tmp_path, real_data / "cmmd-tables", lambda row: row["patient_id"] in ("D1-0001", "D2-0001"))
    found = [(item["extra"]["subset"], item.get("label")) for item in find_breasts(tmp_path, dataset="cmmd").items()]
    assert Counter(found) == {("D1", 0): 1, ("D2", 1): 1, ("D2", None): 1}


@pytest.mark.slow
def test_the_whole_of_cmmd_has_its_known_counts(real_data, tmp_path):
    rebuild_cmmd(tmp_path, real_data / "cmmd-tables", lambda row: True)
    datalist = build_datalist(tmp_path / "CMMD", dataset="cmmd")
    assert Counter(labels(datalist).values()) == {0: 556, 1: 1316, None: 729}
    assert all(None not in pair for pair in pairs(datalist))
    assert (len(datalist.sections["unlabelled"]), datalist.skipped, datalist.unmatched_rows) == (729, [], [])
    check_no_leak(datalist)


@pytest.mark.slow
def test_the_whole_of_cbis_ddsm_has_its_known_counts(real_data, tmp_path):
    tables = real_data / "cbis-ddsm-tables"
    for name in {row["image file path"].partition("/")[0] for path in tables.glob("*.csv") for row in read_rows(path)}:
        cbis_image(tmp_path, name)
    datalist = build_datalist(tmp_path, dataset="cbis-ddsm", labels=tables, audit=False)
    assert (len(datalist.items()), len({item["patient"] for item in datalist.items()})) == (1708, 1566)
    assert Counter(item["label"] for item in datalist.items() if item["CC"] and item["MLO"]) == {0: 737, 1: 587}
    check_no_leak(datalist)
