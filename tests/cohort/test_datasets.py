import csv
import shutil
from collections import Counter

import pytest
from pydicom import Dataset

from monai_mvfusion.cohort.index import build_datalist, find_breasts
from monai_mvfusion.cohort.splits import check_no_leak
from monai_mvfusion.errors import InputError
from tests.cohort.archive import assert_every_file_is_listed_once, dicom, labels, pairs, reasons, table

NO_VIEW = {"ViewPosition": None, "ImageLaterality": None, "PatientOrientation": None}


def read_csv(path):
    with path.open(newline="") as stream:
        return list(csv.DictReader(stream))


@pytest.mark.filterwarnings("ignore:Invalid value for VR UI")
def test_vindr_follows_the_papers_task_and_the_official_split(tmp_path):
    rows = ["study_id,series_id,image_id,laterality,view_position,height,width,breast_birads,breast_density,split"]
    grades = {"a0": "24", "b1": "25", "c2": "13", "d3": "42", "e4": "22"}
    for name, own in grades.items():
        for side, grade in zip("LR", own, strict=True):
            for number, view in enumerate(("CC", "CC" if (name, side) == ("e4", "R") else "MLO")):
                image, part = f"{name}{side}{number}", "test" if name == "d3" else "training"
                tags = NO_VIEW | dict.fromkeys(("SOPClassUID", "PatientID", "ImageType"))
                tags |= {"StudyInstanceUID": name, "SOPInstanceUID": image}
                dicom(tmp_path / f"images/{name}/{image}.dicom", "x", side, view, **tags)
                rows.append(f"{name},s,{image},{side},{view},96,80,BI-RADS {grade},DENSITY C,{part}")
    table(tmp_path, *rows, name="breast-level_annotations.csv")
    table(tmp_path, "study_id,finding", name="finding_annotations.csv")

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
    images = [(10, 1, "L", "CC", 1), (10, 2, "L", "MLO", 1), (10, 3, "L", "AT", 1), (10, 4, "R", "MLO", 0)]
    images += [(11, 1, "R", "CC", 0), (11, 6, "R", "MLO", 0), (11, 7, "R", "MLO", 0)]
    for patient, image, side, view, _ in images:
        dicom(
            tmp_path / f"train_images/{patient}/{image}.dcm", str(patient), side, view, InstanceNumber=image, **NO_VIEW
        )
    dicom(tmp_path / "test_images/12/9.dcm", "12", **NO_VIEW)
    rows = (",".join(map(str, (2, *image, 0))) for image in images)
    table(tmp_path, "site_id,patient_id,image_id,laterality,view,cancer,BIRADS", *rows, name="train.csv")
    table(tmp_path, "site_id,patient_id,image_id,laterality,view,prediction_id", "1,12,9,L,CC,12_L", name="test.csv")

    datalist = build_datalist(tmp_path, dataset="rsna")
    assert labels(datalist) == {("10", "L"): 1, ("10", "R"): 0, ("11", "R"): 0, ("12", "L"): None}
    assert ("train_images/11/1.dcm", "train_images/11/7.dcm") in pairs(datalist)
    assert reasons(datalist)["train_images/10/3.dcm"] == "neither CC nor MLO: the view is AT"


def cbis_image(root, name, patient_id=None, **tags):
    side, view = name.split("_")[3:5]
    film = {"Modality": "MG", "SOPClassUID": "1.2.840.10008.5.1.4.1.1.7", "WindowCenter": None, "WindowWidth": None}
    tags = NO_VIEW | film | {"PatientOrientation": view} | tags
    return dicom(root / f"CBIS-DDSM/{name}/1/2/1-1.dcm", patient_id or name, side[0], view, **tags)


def test_cbis_ddsm_joins_its_images_and_lesions_into_breasts(tmp_path, caplog):
    lesions = {
        "calc_case_description_test_set.csv": [("Calc-Test_P_90001_LEFT", "BENIGN")],
        "mass_case_description_train_set.csv": [
            ("Mass-Training_P_90001_RIGHT", "MALIGNANT"),
            ("Mass-Training_P_90002_LEFT", "MALIGNANT"),
            ("Mass-Training_P_90002_LEFT", "BENIGN"),
            ("Mass-Training_P_90003_LEFT", "BENIGN_WITHOUT_CALLBACK"),
        ],
    }
    root = tmp_path / "download/manifest/images"
    for file, own in lesions.items():
        rows = ["patient_id,breast density,left or right breast,image view,assessment,pathology,image file path"]
        for name, pathology in own:
            for view in ("CC", "MLO"):
                cbis_image(root, f"{name}_{view}", f"P_90001_LEFT_{view}.dcm" if "Test" in name else None)
                cbis_image(root, f"{name}_{view}_1")
                rows.append(f"P_{name.split('_')[2]},2,{name.split('_')[3]},{view},4,{pathology},{name}_{view}/0.dcm")
        table(tmp_path / "tables", *rows, name=file)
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


def test_an_unknown_data_set_is_refused(tmp_path):
    with pytest.raises(InputError, match="Did you mean 'cbis-ddsm'"):
        find_breasts(tmp_path, dataset="cbis_ddsm")


def rebuild_cmmd(root, tables, keep):
    listing = (tables / "file_listing.txt").read_text().split()
    paths = {f"{line.split('/')[2]}_{line.split('/')[-1].removesuffix('.dcm')}": line for line in listing}
    for row in filter(keep, read_csv(tables / "dicom_headers.csv")):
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
    for name in {row["image file path"].partition("/")[0] for path in tables.glob("*.csv") for row in read_csv(path)}:
        cbis_image(tmp_path, name)
    datalist = build_datalist(tmp_path, dataset="cbis-ddsm", labels=tables, audit=False)
    assert (len(datalist.items()), len({item["patient"] for item in datalist.items()})) == (1708, 1566)
    assert Counter(item["label"] for item in datalist.items() if item["CC"] and item["MLO"]) == {0: 737, 1: 587}
    check_no_leak(datalist)
