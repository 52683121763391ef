import pytest

from monai_mvfusion.cli.index import index
from monai_mvfusion.cohort.datalist import DataList
from monai_mvfusion.runs.advice import auc_advice, needed_for_threshold, unscored_advice, warn_of_small_sections
from monai_mvfusion.runs.model import cautions
from monai_mvfusion.workflows import Settings
from tests.support import open_to_others


def section(benign, suspicious, **facts):
    labels = [0] * benign + [1] * suspicious
    return [{"patient": number, "label": label, **facts} for number, label in enumerate(labels)]


@pytest.mark.parametrize(
    ("changed", "targets", "message"),
    [
        ({}, {}, None),
        ({"test": []}, {}, None),
        ({"training": section(50, 9)}, {}, "training section has too few patients, 9 suspicious (needs 10)"),
        ({"validation": section(9, 1)}, {"sensitivity": 0.9}, "1 suspicious (needs 10), to choose an epoch and a "),
        ({"validation": section(9, 19)}, {"sensitivity": 0.95}, "for a sensitivity of 0.95. Label more"),
        ({"test": section(4, 2) * 3}, {}, "4 benign (needs 5) and 2 suspicious (needs 5), for metrics"),
        ({"test": section(5, 0) + section(0, 5, status="blank")}, {}, "0 suspicious"),
    ],
)
def test_a_section_that_is_too_small_is_named(tmp_path, caplog, changed, targets, message):
    enough = {"training": section(10, 10), "validation": section(5, 5), "test": section(5, 5)}
    warn_of_small_sections(DataList(tmp_path, enough | changed), **targets)
    assert [message in line for line in caplog.messages] == ([True] if message else [])


def test_a_target_needs_enough_cases_to_miss_one():
    needed = [needed_for_threshold(2, sensitivity=target)[1] for target in (None, 0.5, 0.9, 0.95, 0.98, 1)]
    assert needed == [5, 10, 10, 20, 50, 100]
    assert needed_for_threshold(2, specificity=0.95) == [20, 5]


@pytest.mark.parametrize(
    ("value", "low", "message"),
    [
        (None, None, "Too few"),
        (0.06, 0, "worse"),
        (0.55, 0.52, "hardly"),
        (0.7, 0.4, "includes"),
        (0.7, 0.6, None),
    ],
)
def test_an_auc_that_shows_nothing_says_so(value, low, message):
    assert [message in line for line in auc_advice({"value": value, "low": low})] == ([True] if message else [])


def test_unscored_breasts_are_counted_by_cause():
    scored = {"probability": 0.0, "status": "ok"}
    failed = [{"probability": None, "status": f"not scored: {view}: blank: all 0"} for view in ("CC", "MLO")]
    assert unscored_advice([scored]) == []
    assert "2 of 3 breasts could not be scored" in (advice := unscored_advice([scored, *failed])[0])
    assert "blank (2)" in advice


def test_a_hopeless_model_says_so_wherever_it_is_used(trained_run):
    settings = Settings.read(trained_run / "models" / "settings.json")
    (few,) = cautions(settings)  # its validation section has a handful of patients
    assert "threshold was set on too few" in few
    (hopeless,) = cautions(settings.changed(outcome={"validation_auc": 0.06, "too_few_for_threshold": False}))
    assert "0.060, worse than chance" in hopeless


def test_index_warns_and_writes_a_private_list(phantoms, tmp_path, caplog):
    index(str(phantoms / "images"), str(tmp_path / "lists" / "list.json"), labels=phantoms / "labels.csv", audit=False)
    assert "validation section has too few patients" in caplog.text
    assert open_to_others(tmp_path / "lists") == []
