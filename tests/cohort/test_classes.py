from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from monai_mvfusion.cohort.datalist import DataList, load_datalist
from monai_mvfusion.cohort.index import find_breasts
from monai_mvfusion.cohort.rules import Rules
from monai_mvfusion.cohort.splits import fold_items
from monai_mvfusion.cohort.summary import summarise
from monai_mvfusion.cohort.tables.labels import label_fields
from monai_mvfusion.cohort.tables.rows import read_rows
from monai_mvfusion.errors import InputError
from monai_mvfusion.task import DEFAULT_TASK, Task
from tests.cohort.archive import study, table

DENSITY = Task.parse("A, B,C,D")


def labels_of(tmp_path, column, values, defaults=None, **options):
    lines = [f"patient,side,{column}", *(f"P{number},L,{value}" for number, value in enumerate(values))]
    (tmp_path / "labels.csv").write_text("\n".join(lines))
    rules = Rules.parse(options, defaults or {})
    return read_rows(tmp_path / "labels.csv", rules), rules


@pytest.mark.parametrize(
    ("column", "values", "options", "expected"),
    [
        ("density", ["a", " B", "DENSITY C", "d."], {"columns": "label=density", "classes": "A,B,C,D"}, "0 1 2 3"),
        ("BI-RADS", ["1.0", "BI-RADS 4a", "5", "0"], {"classes": [1, 2, 3, 4, 5], "label_map": "0=skip"}, "0 3 4 skip"),
        ("label", ["A", "C", "Dense"], {"classes": "fatty,dense", "label_map": "A=fatty,C=dense"}, "0 1 1"),
    ],
)
def test_a_table_names_the_classes_in_any_spelling(tmp_path, column, values, options, expected):
    assert [row.label for row in labels_of(tmp_path, column, values, **options)[0]] == expected.split()


def test_other_classes_do_not_take_a_public_sets_map_or_the_words_for_cancer(tmp_path):
    rows, _ = labels_of(tmp_path, "label", [1, 2, 3], {"label_map": {"1": "skip", "2": "0"}}, classes="1,2,3")
    assert [row.label for row in rows] == ["0", "1", "2"]
    with pytest.raises(InputError, match=r"row 2: the label 'M' .* --label-map 'M=skip'"):
        labels_of(tmp_path, "label", ["M"], classes="A,B")
    with pytest.raises(InputError, match="E must map to one of A and B"):
        labels_of(tmp_path, "label", ["A"], classes="A,B", label_map="E=1")


@pytest.mark.parametrize(
    ("tags", "age"),
    [
        ({"PatientAge": "061Y"}, "61"),
        ({"PatientBirthDate": "19600302"}, "59"),
        ({"PatientBirthDate": "19000101"}, None),
    ],
)
def test_a_breast_gets_its_class_and_the_header_facts_that_could_give_it_away(tmp_path, tags, age):
    study(tmp_path / "A", ManufacturerModelName="Mk 2", StudyDate="20200301", **{"PatientAge": None} | tags)
    datalist = find_breasts(tmp_path, labels=table(tmp_path, "patient,label", "A,C"), classes="A,B,C,D")
    (item,) = datalist.items()
    assert (datalist.task, item["label"], item["headers"].pop("age", None)) == (DENSITY, 2, age)
    assert item["headers"] == {"scanner": "Mk 2", "year": "2020", "image size": "96 x 80"}


def test_lesions_give_their_breast_the_highest_class(tmp_path):
    rows, rules = labels_of(tmp_path, "birads", [2, 4, 3], classes="2,3,4,5", any_lesion=True)
    assert label_fields(rows, rules)["label"] == 2


@pytest.mark.parametrize("names", ["A", "A,a", "A,=1+1", "A,skip", "A,,B", ",".join("ABCDEFGHIJKLM")])
def test_names_that_cannot_serve_are_refused(names):
    with pytest.raises(InputError, match="class"):
        Task.parse(names)


def test_a_list_keeps_its_classes_and_one_without_has_the_two_of_old(tmp_path):
    breast = {"CC": "a.dcm", "MLO": None, "patient": "P", "study": "", "laterality": "L", "label": 3}
    DataList(tmp_path, {"test": [breast]}, task=DENSITY).save(tmp_path / "list.json")
    datalist = load_datalist(tmp_path / "list.json")
    assert datalist.task == DENSITY
    assert summarise(datalist).splitlines()[-1].split()[3:7] == ["0", "0", "0", "1"]
    (tmp_path / "old.json").write_text('{"format": 1}')
    assert load_datalist(tmp_path / "old.json").task == DEFAULT_TASK


@given(st.lists(st.integers(0, 3), min_size=16, max_size=80))
def test_folds_share_each_class_evenly(labels):
    folds = fold_items([{"patient": f"P{n}", "label": label} for n, label in enumerate(labels)], 4, seed=0)
    for label in set(labels):
        counts = [Counter(item["label"] for item in fold)[label] for fold in folds]
        assert max(counts) - min(counts) <= 1


def test_a_prediction_is_the_number_of_thresholds_that_the_expected_label_reaches():
    assert DEFAULT_TASK.score([0.7, 0.3], [0.3]) == {"probability": 0.3, "prediction": 1}
    score = DENSITY.score([0.4, 0.3, 0.2, 0.1], [0.5, 1.5, 2.5])
    assert (score["prediction"], score["probability"], score["probabilities"]["D"]) == (1, 0.3, 0.1)
