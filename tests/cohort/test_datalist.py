import json
from pathlib import Path

import jsonschema
import pytest

from monai_mvfusion.cohort.datalist import DataList, DataListFile, load_datalist
from monai_mvfusion.cohort.splits import check_no_leak
from monai_mvfusion.errors import InputError

PUBLISHED = Path(__file__).parents[2] / "data_lists"
SCHEMA = json.loads((PUBLISHED / "schema.json").read_text())
BREAST = {"CC": "a/cc.dcm", "MLO": None, "patient": "007", "study": "", "laterality": "L", "label": 1}


def written(tmp_path, **data):
    (tmp_path / "list.json").write_text(json.dumps({"format": 1} | data))
    return tmp_path / "list.json"


def test_a_list_survives_saving_and_meets_the_schema(tmp_path):
    skipped = [{"path": "é.txt", "reason": "not an image"}]
    datalist = DataList(tmp_path / "images é", {"test": [BREAST]}, skipped, True, ["row 2"])
    datalist.save(tmp_path / "list.json")
    assert load_datalist(tmp_path / "list.json") == datalist
    jsonschema.validate(json.loads((tmp_path / "list.json").read_text()), SCHEMA)


def test_monai_reads_a_section(tmp_path):
    from monai.data import load_decathlon_datalist

    (tmp_path / "cc.dcm").touch()
    DataList(tmp_path, {"training": [BREAST | {"CC": "cc.dcm"}]}).save(tmp_path / "list.json")
    (item,) = load_decathlon_datalist(tmp_path / "list.json", False, "training", base_dir=tmp_path)
    assert (item["CC"], item["MLO"], item["label"]) == (str(tmp_path / "cc.dcm"), None, 1)


def test_paths_follow_the_root(tmp_path):
    path = written(tmp_path, root="images", training=[BREAST])
    assert load_datalist(path).resolved() == [BREAST | {"CC": str(tmp_path / "images/a/cc.dcm")}]
    moved = load_datalist(path, root=tmp_path / "moved")
    assert moved.resolved("training")[0]["CC"] == str(tmp_path / "moved/a/cc.dcm")
    assert (moved.resolved("test"), moved.sections["training"]) == ([], [BREAST])
    with pytest.raises(InputError, match="Did you mean 'training'"):
        moved.resolved("train")


def test_a_null_label_is_no_label(tmp_path):
    assert "label" not in load_datalist(written(tmp_path, unlabelled=[BREAST | {"label": None}])).items()[0]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"test": [BREAST, BREAST | {"label": 2}]}, "test, item 2, label: .* found 2"),
        ({"test": [BREAST | {"label": None}]}, "item 1, label"),
        ({"test": [BREAST | {"patient": 7, "laterality": "left"}]}, "patient: .* found 7 .and 1 more"),
        ({"test": [BREAST | {"CC": None}]}, "both null"),
        ({"test": [BREAST | {"patient": ""}]}, "patient: must not be empty"),
        ({"testing": []}, "Did you mean 'test'"),
        ({"format": 3}, "format"),
        ({"test": [BREAST | {"lesions": {"CC": [[5, 5, 3, 9]]}}]}, "lesions, CC, item 1: a box is xmin"),
    ],
)
def test_a_wrong_list_is_refused_with_the_place(tmp_path, data, message):
    with pytest.raises(InputError, match=message):
        load_datalist(written(tmp_path, **data))


def test_what_is_no_list_is_refused(tmp_path):
    (tmp_path / "array.json").write_text("[]")
    with pytest.raises(InputError, match="expected a JSON object"):
        load_datalist(tmp_path / "array.json")
    with pytest.raises(InputError, match="is a folder"):
        load_datalist(tmp_path)


def test_the_published_schema_is_the_one_that_loading_checks():
    assert DataListFile.model_json_schema() == SCHEMA


@pytest.mark.parametrize("name", ["minimal.json", "full.json"])
def test_the_examples_are_valid(name):
    jsonschema.validate(json.loads((PUBLISHED / name).read_text()), SCHEMA)
    datalist = load_datalist(PUBLISHED / name)
    check_no_leak(datalist)
    assert {item["label"] for item in datalist.sections["training"]} == {0, 1}
