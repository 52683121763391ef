import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import cohen_kappa_score, f1_score, roc_curve

from monai_mvfusion.errors import InputError
from monai_mvfusion.evaluation.calibration import Calibration, fit_calibration, restate
from monai_mvfusion.evaluation.decisions import choose_threshold, fit_decisions, kappa_thresholds
from tests.evaluation.cases import as_logits, graded, simulate


def fit_margins(margins, labels):
    return fit_calibration(as_logits(margins), labels)


def positive(calibration, margins):
    return calibration.probabilities(as_logits(margins))[:, 1]


def test_ample_data_gives_logistic_regression_and_undoes_the_balanced_prior():
    random = np.random.default_rng(0)
    labels = random.random(20_000) < 0.1
    margins = 0.4 * (random.normal(size=len(labels)) + 1.5 * (labels - 0.5))
    fitted, reference = fit_margins(margins, labels), LogisticRegression(C=1e9).fit(margins[:, None], labels)
    assert fitted.slope == pytest.approx(reference.coef_.item(), rel=0.01)
    assert fitted.intercept == pytest.approx(reference.intercept_.item(), rel=0.01)
    assert expit(margins).mean() > 0.35
    assert positive(fitted, margins).mean() == pytest.approx(labels.mean(), abs=0.002)


@pytest.mark.parametrize("scale", [1e-3, 1, 300])
@pytest.mark.parametrize("labels", [[0, 1], [1, 0], [0] * 20 + [1] * 20, [1] * 100 + [0] * 100, [0] * 500 + [1]])
def test_the_folded_float32_layer_keeps_a_strict_ranking(labels, scale):
    features = scale * torch.linspace(-1, 1, len(labels))[:, None]
    layer = torch.nn.Linear(1, 2)
    layer.load_state_dict({"weight": torch.tensor([[-0.3], [0.7]]), "bias": torch.tensor([0.2, -0.1])})
    margins = layer(features).diff().detach().numpy()[:, 0]
    calibration = fit_margins(margins, labels)
    folded = torch.nn.functional.linear(features, *calibration.fold(layer.weight, layer.bias)).softmax(1)[:, 1]
    assert (folded.diff() > 0).all()
    assert folded.detach().numpy() == pytest.approx(positive(calibration, margins), abs=1e-5)
    assert layer.bias.tolist() == pytest.approx([0.2, -0.1])


def test_two_breasts_do_not_make_it_sure():
    assert positive(fit_margins([-4, 4], [0, 1]), [-4, 4]) == pytest.approx([0.3, 0.7], abs=0.06)


@pytest.mark.parametrize("noise", [0, 1e-5])
def test_noise_that_happens_to_separate_the_classes_is_not_stretched(noise):
    labels = np.arange(200) >= 150
    calibration = fit_margins(0.7 + noise * labels, labels)
    assert positive(calibration, [0.69, 0.71]) == pytest.approx([0.25, 0.25], abs=0.01)


@given(st.lists(st.tuples(st.floats(-1e4, 1e4), st.booleans()), max_size=30))
def test_any_validation_set_gives_a_usable_calibration_and_threshold(cases):
    margins, labels = [margin for margin, _ in cases], [label for _, label in cases]
    calibration = fit_margins(margins, labels)
    assert 0 < calibration.slope <= 10.001
    assert 0 <= choose_threshold(positive(calibration, margins), labels) <= 1


def test_one_class_changes_nothing_and_warns(caplog):
    assert fit_margins([1, 2], [0, 0]) == Calibration(1, 0)
    assert choose_threshold([0.1, 0.2], [0, 0]) == 0.5
    assert caplog.text.count("all of one class") == 2


def test_the_default_threshold_has_the_best_macro_f1_and_avoids_the_scores():
    labels, probabilities, _ = simulate(30, 1)
    probabilities = probabilities.round(2)
    threshold = choose_threshold(probabilities, labels)
    best = max(f1_score(labels, probabilities >= cut, average="macro") for cut in np.unique(probabilities))
    assert f1_score(labels, probabilities >= threshold, average="macro") == pytest.approx(best)
    assert np.abs(probabilities - threshold).min() > 0.004


@pytest.mark.parametrize("target", [0.3, 0.8, 0.95, 1])
def test_a_target_sensitivity_is_reached_as_specifically_as_possible(target):
    labels, probabilities, _ = simulate(100, 2)
    flagged = probabilities >= choose_threshold(probabilities, labels, sensitivity=target)
    false_rate, true_rate, _ = roc_curve(labels, probabilities, drop_intermediate=False)
    assert flagged[labels].mean() >= target
    assert flagged[~labels].mean() == pytest.approx(false_rate[true_rate >= target].min())


@pytest.mark.parametrize("target", [None, 0.5])
def test_separated_classes_are_cut_in_the_middle(target):
    assert choose_threshold([0.1, 0.2, 0.6, 0.9], [0, 0, 1, 1], sensitivity=target) == pytest.approx(0.4)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fit_margins([0, np.nan], [0, 1]), "not finite"),
        (lambda: fit_margins([0, 1], [0]), "one label for each"),
        (lambda: fit_margins([0, 1], [0, 2]), "from 0 to 1"),
        (lambda: choose_threshold([0.1, 0.2], [0, 1], sensitivity=90), "such as 0.9, not 90"),
        (lambda: choose_threshold([0.1, 0.2], [0, 0], sensitivity=0.9), "needs validation breasts of that class"),
        (lambda: Calibration(-1, 0), "positive slope"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(InputError, match=message):
        call()


@pytest.mark.parametrize("target", [0.3, 0.9, 1])
def test_a_target_specificity_is_reached_as_sensitively_as_possible(target):
    labels, probabilities, _ = simulate(100, 2)
    flagged = probabilities >= choose_threshold(probabilities, labels, specificity=target)
    false_rate, true_rate, _ = roc_curve(labels, probabilities, drop_intermediate=False)
    assert 1 - flagged[~labels].mean() >= target
    assert flagged[labels].mean() == pytest.approx(true_rate[1 - false_rate >= target].max())


def test_four_classes_get_their_true_probabilities_back_and_fold_into_the_layer():
    labels, truth = graded(5000, 0)
    logits = 0.4 * np.log(truth) + [1, 0, -1, 2]
    calibration = fit_calibration(logits, labels)
    assert calibration.probabilities(logits) == pytest.approx(truth, abs=0.04)
    weight, bias = calibration.fold(torch.eye(4), torch.zeros(4))
    folded = torch.nn.functional.linear(torch.tensor(logits).float(), weight, bias).softmax(1)
    assert folded.numpy() == pytest.approx(calibration.probabilities(logits), abs=1e-5)
    twice = calibration.probabilities(np.log(calibration.probabilities(logits)))
    assert calibration.then(calibration).probabilities(logits) == pytest.approx(twice)


def test_a_class_that_validation_lacks_stays_possible():
    labels, truth = graded(60, 0)
    fit = fit_decisions(np.log(truth[labels > 0]), labels[labels > 0])
    assert 0.002 < fit.calibration.probabilities(np.log(truth))[:, 0].mean() < 0.1


@pytest.mark.parametrize("separation", [0.7, 2.0])
def test_the_thresholds_of_ordered_classes_give_the_best_kappa(separation):
    labels, truth = graded(20_000, 1, separation)
    grades, thresholds = truth @ np.arange(4), np.array(kappa_thresholds(truth))
    nudged = [thresholds + step * np.eye(4)[place, :3] for place in range(3) for step in (-0.15, 0.15)]
    best, *rivals = (
        cohen_kappa_score(labels, np.digitize(grades, cuts), weights="quadratic")
        for cuts in (thresholds, [0.5, 1.5, 2.5], *nudged)
    )
    assert best > max(*rivals, cohen_kappa_score(labels, truth.argmax(axis=1), weights="quadratic")) - 0.002


def test_another_prevalence_moves_the_probabilities_and_no_decision():
    assert restate(0.5, fitted=0.5, wanted=0.01) == pytest.approx(0.01)
    labels, probabilities, _ = simulate(3000, 0)
    logits = as_logits(np.log(probabilities / (1 - probabilities)))
    sample = fit_decisions(logits, labels)
    screening = sample.at_prevalence(0.01)
    before, after = (fit.calibration.probabilities(logits)[:, 1] for fit in (sample, screening))
    assert 0.01 * after[labels].mean() + 0.99 * after[~labels].mean() == pytest.approx(0.01, rel=0.05)
    assert ((before >= sample.thresholds[0]) == (after >= screening.thresholds[0])).all()
