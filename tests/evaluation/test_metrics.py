import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest
from sklearn import metrics as sk
from sklearn.calibration import calibration_curve

from monai_mvfusion.errors import InputError
from monai_mvfusion.evaluation.bootstrap import Scores
from monai_mvfusion.evaluation.metrics import METRICS, paired_difference, score_rows, score_seeds
from monai_mvfusion.reports.tables import write_predictions
from tests.evaluation.cases import cohort, scored, simulate


def by_scikit_learn(labels, probabilities, predictions):
    observed, predicted = calibration_curve(labels, probabilities, n_bins=10)
    sizes = np.histogram(-np.asarray(probabilities), -np.linspace(0, 1, 11)[::-1])[0][::-1]
    return {
        "auc": sk.roc_auc_score(labels, probabilities),
        "macro_f1": sk.f1_score(labels, predictions, average="macro"),
        "pr_auc": sk.average_precision_score(labels, probabilities),
        "sensitivity": sk.recall_score(labels, predictions),
        "specificity": sk.recall_score(labels, predictions, pos_label=0),
        "brier": sk.brier_score_loss(labels, probabilities),
        "calibration_error": np.average(np.abs(observed - predicted), weights=sizes[sizes > 0]),
    }


def auc_of(rows, column="probability"):
    return sk.roc_auc_score([row["label"] for row in rows], [row[column] for row in rows])


@pytest.mark.parametrize("digits", [1, 17])
def test_every_metric_equals_scikit_learn_on_predictions_csv(tmp_path, digits):
    labels, probabilities, patients = simulate(80, 0)
    probabilities = probabilities.round(digits)
    rows = scored(labels, probabilities, patients=patients, threshold=0.3)
    rows[80:] = scored(labels, probabilities, patients=patients, threshold=0.6)[80:]
    write_predictions(tmp_path / "predictions.csv", rows)
    table = pd.read_csv(tmp_path / "predictions.csv")
    metrics = score_rows(rows)
    expected = by_scikit_learn(table.label, table.probability, table.prediction)
    assert {name: metrics[name]["value"] for name in METRICS} == pytest.approx(expected, abs=1e-12)
    assert list(metrics["confusion"].values()) == sk.confusion_matrix(table.label, table.prediction).ravel().tolist()
    assert all(metrics[name]["low"] < metrics[name]["value"] < metrics[name]["high"] for name in METRICS)


@given(st.integers(0, 10_000))
def test_patient_weights_equal_really_repeating_the_patients(seed):
    labels, probabilities, patients = simulate(40, seed)
    probabilities = probabilities.round(1)
    weights = np.random.default_rng(seed).integers(4, size=40)
    measured = Scores(patients, labels, probabilities, probabilities > 0.4).measure(weights[None])
    repeated = [np.repeat(values, weights[patients]) for values in (labels, probabilities, probabilities > 0.4)]
    assert {name: measured[name].item() for name in METRICS} == pytest.approx(by_scikit_learn(*repeated))


def coverage(patients, cohorts, overconfidence):
    labels, probabilities, _ = simulate(200_000, 10**6, overconfidence=overconfidence)
    truth = by_scikit_learn(labels, probabilities, probabilities >= 0.35)
    results = [score_rows(cohort(patients, seed, overconfidence=overconfidence)) for seed in range(cohorts)]
    return {
        name: np.mean([r[name]["low"] <= truth[name] <= r[name]["high"] for r in results if r[name]["low"] is not None])
        for name in METRICS
    }


def test_intervals_cover_the_truth_when_a_patients_breasts_are_alike():
    covered = coverage(60, 200, 2.5)
    assert covered.pop("calibration_error") >= 0.92
    assert covered == pytest.approx(dict.fromkeys(covered, 0.95), abs=0.035)


@pytest.mark.slow
@pytest.mark.parametrize("overconfidence", [1.0, 2.5])
@pytest.mark.parametrize("patients", [40, 200])
def test_coverage_at_length(patients, overconfidence):
    covered = coverage(patients, 1000, overconfidence)
    print(patients, overconfidence, {name: round(float(share), 3) for name, share in covered.items()})
    assert covered.pop("calibration_error") >= 0.94
    assert covered == pytest.approx(dict.fromkeys(covered, 0.95), abs=0.03)


def test_the_result_depends_on_the_seed_and_not_on_row_order():
    rows = cohort(40)
    assert score_rows(rows)["auc"] == score_rows(rows[::-1])["auc"] != score_rows(rows, seed=1)["auc"]


def test_unscored_and_unlabelled_breasts_are_left_out_and_counted():
    rows = cohort(40)
    unscored = rows[0] | {"probability": None, "prediction": None}
    unlabelled = {"patient": "new", "laterality": "L", "probability": 0.2, "prediction": 0}
    metrics = score_rows([*rows, unscored, unlabelled, unlabelled])
    assert metrics["auc"] == score_rows(rows)["auc"]
    counts = metrics["counts"]
    assert (counts["patients"], counts["breasts"], counts["unscored"], counts["unlabelled"]) == (40, 80, 1, 2)


@pytest.mark.parametrize(
    ("labels", "note", "still_given"),
    [
        ([], "no breast has both", []),
        ([0] * 9, "one class only: there is no suspicious", ["specificity", "brier", "calibration_error"]),
        ([0, 0] + [1] * 9, "benign breast, and has 2", ["sensitivity", "brier", "calibration_error"]),
    ],
)
def test_too_little_data_gives_a_reason_in_place_of_a_number(labels, note, still_given):
    metrics = json.loads(json.dumps(score_rows(scored(labels, np.linspace(0, 1, len(labels)))), allow_nan=False))
    assert note in metrics["auc"]["note"]
    assert [name for name in METRICS if metrics[name]["value"] is not None] == still_given


@pytest.mark.parametrize("right", [0, 6])
def test_a_perfect_or_perfectly_wrong_small_sample_gets_the_exact_interval(right):
    probabilities = np.linspace(0.1, 0.9, 12)
    metrics = score_rows(scored([0] * 6 + [1] * 6, probabilities if right else probabilities[::-1]))
    for name in ("auc", "sensitivity", "specificity", "macro_f1"):
        assert (metrics[name]["low"], metrics[name]["high"]) == pytest.approx(binomtest(right, 6).proportion_ci())
        assert "exact binomial interval for 6 patients" in metrics[name]["note"]


def test_a_probability_that_is_not_a_number_is_refused():
    with pytest.raises(InputError, match="P00001 has label 1 and probability nan"):
        score_rows(scored([0, 1], [0.5, np.nan]))


def test_each_subgroup_is_scored_on_its_own_breasts():
    rows = cohort(100, site=["north"] * 120 + ["south"] * 78 + [" "] * 2)
    del rows[-1]["extra"]
    groups = score_rows(rows)["subgroups"]["site"]["groups"]
    assert list(groups) == ["north", "south", "(blank)"]
    assert groups["north"]["auc"]["value"] == pytest.approx(auc_of(rows[:120]))
    assert groups["(blank)"]["counts"]["breasts"] == 2
    assert groups["(blank)"]["auc"]["value"] is None


def test_single_views_are_compared_on_the_breasts_that_have_both():
    rows = cohort(100)
    for row, guess in zip(rows[:160], np.random.default_rng(0).random(160), strict=False):
        row |= {"probability_CC": guess, "prediction_CC": int(guess > 0.5)}
        row |= {"probability_MLO": row["probability"], "prediction_MLO": row["prediction"]}
    single = score_rows(rows)["single_view"]
    assert single["counts"]["breasts"] == 160
    assert single["CC"]["auc_gain"]["value"] == pytest.approx(auc_of(rows[:160]) - auc_of(rows[:160], "probability_CC"))
    assert single["CC"]["auc_gain"]["low"] > 0
    assert single["MLO"]["auc_gain"]["high"] == 0
    assert "understates" in single["MLO"]["auc_gain"]["note"]
    assert "single_view" not in score_rows(rows[160:])


def test_pairing_resolves_a_gain_that_separate_intervals_cannot():
    baseline = cohort(100)
    better = [
        [row | {"probability": row["probability"] ** (1 - lift * row["label"])} for row in baseline[::-1]]
        for lift in (0.05, 0.15)
    ]
    gain, alone = paired_difference(better, [baseline])["auc"], score_seeds(better)["auc"]
    assert alone["seeds"] == pytest.approx([auc_of(run) for run in better])
    assert gain["value"] == pytest.approx(np.mean(alone["seeds"]) - auc_of(baseline))
    assert gain["low"] > 0
    assert alone["low"] < auc_of(baseline)


def test_a_paired_difference_uses_only_breasts_that_both_models_scored():
    rows = cohort(60)
    assert paired_difference([rows[:90]], [rows[20:]])["auc"]["value"] == 0
