import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from monai_mvfusion.evaluation.shortcuts import check_shortcuts
from monai_mvfusion.task import DEFAULT_TASK
from tests.evaluation.cases import DENSITY, cohort, graded_cohort


def clean(patients, seed):
    """Columns that belong to the patient, and have nothing to do with the label."""
    random = np.random.default_rng([seed, 1])
    columns = {
        "age": random.integers(40, 85, patients),
        "site": random.choice(["north", "south"], patients),
        "room": random.choice(list("abcdefgh"), patients),
        "implant": random.choice([0, 1], patients, p=[0.95, 0.05]),
        "record": [f"R{number}" for number in range(patients)],
    }
    return cohort(patients, seed, **{name: np.repeat(values, 2) for name, values in columns.items()})


def planted(patients):
    """Cancers are mostly imaged on one scanner, and the model has learned only that."""
    rows, random = clean(patients, 0), np.random.default_rng(2)
    for row in rows:
        is_new = random.random() < (0.85 if row["label"] else 0.15)
        row |= {"headers": {"scanner": "new" if is_new else "old"}, "probability": (is_new + random.random()) / 2}
    return rows


@pytest.mark.parametrize("has_training", [True, False])
def test_a_planted_shortcut_is_named_and_the_model_is_at_chance_within_it(has_training):
    rows, training = planted(500)[:400], planted(500)[400:]
    result = check_shortcuts(rows, training if has_training else [], DEFAULT_TASK)
    assert (result["alarms"], result["strongest"]) == (["scanner (header)"], "scanner (header)")
    labels, is_new = [row["label"] for row in rows], [row["headers"]["scanner"] == "new" for row in rows]
    column = result["columns"]["scanner (header)"]
    assert column["auc"]["value"] == pytest.approx(roc_auc_score(labels, is_new), abs=1e-9 if has_training else 0.02)
    assert column["model_auc_within"]["low"] < 0.5 < column["model_auc_within"]["high"] < result["auc"]["low"]
    new = [row for row in rows if row["headers"]["scanner"] == "new"]
    expected = roc_auc_score([row["label"] for row in new], [row["probability"] for row in new])
    assert result["strata"]["new"]["auc"]["value"] == pytest.approx(expected)


def test_the_fit_never_sees_an_evaluated_patient():
    rows = planted(100)
    assert check_shortcuts(rows, rows, DEFAULT_TASK)["fitted_on"] == "the other folds"
    reversed_rule = [row | {"patient": f"other {row['patient']}", "label": 1 - row["label"]} for row in rows]
    assert check_shortcuts(rows, reversed_rule, DEFAULT_TASK)["columns"]["scanner (header)"]["auc"]["value"] < 0.3


def test_a_shortcut_that_only_the_training_patients_can_show_is_named():
    rows = planted(300)
    unrelated = [row | {"headers": {"scanner": ("new", "old")[place % 2]}} for place, row in enumerate(rows[:60])]
    column = check_shortcuts(unrelated, rows[60:], DEFAULT_TASK)["columns"]["scanner (header)"]
    assert column["alarm"] and column["auc"]["value"] == 0.5


def alarms(patients, cohorts):
    results = []
    for seed in range(cohorts):
        rows = clean(3 * patients, seed)
        results.append(check_shortcuts(rows[: 2 * patients], rows[2 * patients :] if seed % 2 else [], DEFAULT_TASK))
    return sum(bool(result and result["alarms"]) for result in results)


def test_clean_cohorts_raise_no_alarm():
    assert alarms(60, 4) == 0


@pytest.mark.slow
def test_false_alarms_at_length():
    print(count := alarms(30, 300))
    assert count <= 6


def test_a_number_that_rises_with_ordered_classes_is_found():
    rows, random = graded_cohort(300), np.random.default_rng(0)
    rows = [row | {"extra": {"age": f"{70 - 8 * row['label'] + random.normal(0, 6):.0f}"}} for row in rows]
    result = check_shortcuts(rows, [], DENSITY)
    assert (result["alarms"], len(result["strata"])) == (["age"], 4)


def test_nothing_to_check():
    assert check_shortcuts(cohort(40, site=["north"] * 80), [], DEFAULT_TASK) is None
    assert check_shortcuts(clean(4, 0), [], DEFAULT_TASK) is None
