import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as sk

from monai_mvfusion.evaluation.metrics import ORDINAL_METRICS, score_rows
from monai_mvfusion.evaluation.ordinal import OrdinalScores
from monai_mvfusion.reports.tables import write_predictions
from tests.evaluation.cases import DENSITY, graded, graded_cohort


def by_scikit_learn(labels, probabilities, predictions):
    return {
        "kappa": sk.cohen_kappa_score(labels, predictions, weights="quadratic", labels=range(4)),
        "accuracy": sk.accuracy_score(labels, predictions),
        "macro_f1": sk.f1_score(labels, predictions, average="macro"),
        "auc": sk.roc_auc_score(labels, probabilities, multi_class="ovr"),
        "brier": sk.brier_score_loss(labels, probabilities),
    }


def test_every_metric_equals_scikit_learn_on_predictions_csv(tmp_path):
    rows = graded_cohort(200)
    write_predictions(tmp_path / "predictions.csv", rows, DENSITY)
    table, metrics = pd.read_csv(tmp_path / "predictions.csv"), score_rows(rows, task=DENSITY)
    probabilities = table.filter(like="probability").to_numpy()
    expected = by_scikit_learn(table.label, probabilities, table.prediction)
    assert {name: metrics[name]["value"] for name in ORDINAL_METRICS} == pytest.approx(expected, abs=1e-12)
    assert all(metrics[name]["low"] < metrics[name]["value"] < metrics[name]["high"] for name in ORDINAL_METRICS)
    assert metrics["confusion"] == sk.confusion_matrix(table.labelled_class, table.predicted_class).tolist()
    recalls = [result["recall"]["value"] for result in metrics["per_class"].values()]
    assert recalls == pytest.approx(sk.recall_score(table.label, table.prediction, average=None))


@given(st.integers(0, 10_000))
def test_patient_weights_equal_really_repeating_the_patients(seed):
    labels, probabilities = graded(240, seed, 1.0)
    patients, predictions = np.arange(240) // 2, probabilities.argmax(axis=1)
    weights = np.random.default_rng(seed).integers(4, size=120)
    measured = OrdinalScores(patients, labels, probabilities, predictions, DENSITY).measure(weights[None])
    repeated = [np.repeat(values, weights[patients], axis=0) for values in (labels, probabilities, predictions)]
    assert {name: measured[name].item() for name in ORDINAL_METRICS} == pytest.approx(by_scikit_learn(*repeated))


def test_a_class_that_does_not_occur_keeps_its_distance_and_is_in_no_mean():
    rows = [row for row in graded_cohort(200) if 1 not in (row["label"], row["prediction"])]
    labels, predictions = ([row[key] for row in rows] for key in ("label", "prediction"))
    metrics = score_rows(rows, task=DENSITY)
    kappa = sk.cohen_kappa_score(labels, predictions, weights="quadratic", labels=range(4))
    assert metrics["kappa"]["value"] == pytest.approx(kappa)
    assert metrics["macro_f1"]["value"] == pytest.approx(sk.f1_score(labels, predictions, average="macro"))
    assert metrics["auc"]["value"] == pytest.approx(np.mean([metrics["per_class"][c]["auc"]["value"] for c in "ACD"]))
    assert "there is no B breast" in metrics["per_class"]["B"]["auc"]["note"]
    assert score_rows([], task=DENSITY)["kappa"]["value"] is None
