import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as sk

from monai_mvfusion.evaluation.exams import as_exams
from monai_mvfusion.evaluation.metrics import score_rows
from monai_mvfusion.task import DEFAULT_TASK
from tests.evaluation.cases import DENSITY, cohort, scored, simulate


def values(figures):
    return {name: figure["value"] for name, figure in figures.items() if isinstance(figure, dict) and "value" in figure}


def test_a_worked_example_in_the_sample_and_at_five_cancers_in_a_thousand():
    # Sensitivity 80% and specificity 90%.
    rows = scored([1] * 10 + [0] * 30, [0.9] * 8 + [0.1] * 29 + [0.9] * 3)
    sample, restated = (score_rows(rows, prevalence=share)["screening"] for share in (None, 0.005))
    assert (sample["prevalence"], sample["restated"], restated["prevalence"]) == (0.25, False, 0.005)
    expected = {"ppv": 8 / 11, "npv": 27 / 29, "recall_rate": 11 / 40, "found_per_1000": 200, "missed_per_1000": 50}
    assert values(sample) == pytest.approx(expected)
    # Of 1,000: 4 found, 1 missed, 99.5 false alarms and 895.5 cleared.
    expected = {"ppv": 4 / 103.5, "npv": 895.5 / 896.5, "recall_rate": 0.1035, "found_per_1000": 4}
    assert values(restated) == pytest.approx(expected | {"missed_per_1000": 1})
    assert "most extreme score" in sample["ruled_out_at_sensitivity"]["0.95"]["note"]


@given(st.integers(0, 1000), st.sampled_from([1, 9]))
def test_points_of_the_curve_equal_scikit_learn(seed, digits):
    labels, probabilities, _ = simulate(40, seed)
    probabilities = probabilities.round(digits)
    screening = score_rows(scored(labels, probabilities))["screening"]
    false_rate, true_rate, cuts = sk.roc_curve(labels, probabilities, drop_intermediate=False)
    for target, value in values(screening["sensitivity_at_specificity"]).items():
        assert value == pytest.approx(true_rate[1 - false_rate >= float(target) - 1e-9].max())
    for target, value in values(screening["specificity_at_sensitivity"]).items():
        first = np.argmax(true_rate >= float(target) - 1e-9)
        below = probabilities < cuts[first]
        assert value == pytest.approx(1 - false_rate[first])
        assert screening["ruled_out_at_sensitivity"][target]["value"] == pytest.approx(below.mean())
        assert screening["missed_per_1000_at_sensitivity"][target]["value"] == pytest.approx(
            1000 * np.mean(below & labels)
        )


def test_a_model_that_recalls_nobody_has_no_predictive_value():
    metrics = score_rows(scored([0, 1] * 6, np.linspace(0, 0.4, 12)))
    assert json.loads(json.dumps(metrics, allow_nan=False))["screening"]["ppv"]["value"] is None


def test_exam_metrics_equal_scikit_learn_on_the_higher_breast():
    rows = [row | {"study": "S", "label": row["label"] * (place % 3 > 0)} for place, row in enumerate(cohort(80))][:-1]
    exams = pd.DataFrame(rows).groupby("patient")[["label", "probability", "prediction"]].max()
    metrics = score_rows(rows)["exams"]
    assert metrics["auc"]["value"] == pytest.approx(sk.roc_auc_score(exams.label, exams.probability))
    assert metrics["screening"]["ppv"]["value"] == pytest.approx(sk.precision_score(exams.label, exams.prediction))
    assert (metrics["counts"]["exams"], sum(metrics["counts"]["one_breast"].values())) == (80, 1)


@pytest.mark.parametrize(
    ("right", "expected"),
    [
        ({"label": 1, "probability": 0.8, "prediction": 1}, (1, 0.8, "R", "ok")),
        ({"probability": 0.1, "prediction": 0}, (None, 0.3, "L", "ok")),
        ({"label": 1, "probability": None}, (1, 0.3, "L", "one breast: R was not scored")),
        (
            {"study": "later", "label": 1, "probability": 0.8, "prediction": 1},
            (0, 0.3, "L", "one breast: R is missing"),
        ),
    ],
)
def test_how_two_breasts_make_an_exam(right, expected):
    left = {"patient": "P", "study": "S", "laterality": "L", "label": 0, "probability": 0.3, "prediction": 0}
    exam = as_exams([left, {"patient": "P", "study": "S", "laterality": "R"} | right], DEFAULT_TASK)[0]
    assert tuple(map(exam.get, ("label", "probability", "higher_side", "status"))) == expected


def test_the_denser_breast_decides_however_sure_the_other_is():
    sure, denser = (DENSITY.score(each, (0.5, 1.5, 2.5)) for each in ([0, 1, 0, 0], [0, 0.4, 0.5, 0.1]))
    breasts = [{"patient": "P", "laterality": side} | score for side, score in (("L", sure), ("R", denser))]
    assert as_exams(breasts, DENSITY)[0]["probabilities"] == denser["probabilities"]
