"""The metrics of scored breasts, each with a 95% interval from a bootstrap over patients."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from monai_mvfusion.errors import InputError
from monai_mvfusion.evaluation.bootstrap import RESAMPLES, Draws, Scores, resample
from monai_mvfusion.evaluation.exams import BOTH_BREASTS, as_exams
from monai_mvfusion.evaluation.intervals import Estimate, estimate
from monai_mvfusion.evaluation.ordinal import OrdinalScores
from monai_mvfusion.evaluation.screening import score_screening
from monai_mvfusion.evaluation.subgroups import group_values
from monai_mvfusion.task import DEFAULT_TASK, Task, class_probabilities

METRICS = {
    "auc": "ROC AUC",
    "macro_f1": "Macro F1",
    "pr_auc": "PR AUC",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "brier": "Brier score",
    "calibration_error": "Calibration error",
}
ORDINAL_METRICS = {
    "kappa": "Quadratic kappa",
    "accuracy": "Accuracy",
    "macro_f1": "Macro F1",
    "auc": "ROC AUC",
    "brier": "Brier score",
}
PAPER_METRICS = ("auc", "macro_f1")

Row = Mapping[str, Any]


def metric_names(task: Task) -> dict[str, str]:
    """A task's metrics by key, with the main one first."""
    return METRICS if task.binary else ORDINAL_METRICS


def judged_rows(rows: Iterable[Row]) -> list[Row]:
    """The breasts that have both a label and a score."""
    return [row for row in rows if row.get("label") is not None and row.get("probability") is not None]


def count_breasts(rows: Sequence[Row], task: Task = DEFAULT_TASK) -> dict[str, Any]:
    """`patients`, `breasts`, and under `classes` the breasts of each. Benign and suspicious also stand on their own."""
    classes = task.count(row.get("label") for row in rows)
    counts = {"patients": len({row["patient"] for row in rows}), "breasts": len(rows), "classes": classes}
    return counts | classes if task == DEFAULT_TASK else counts


def score_rows(
    rows: Iterable[Row], *, task: Task = DEFAULT_TASK, prevalence: float | None = None, seed: int = 0
) -> dict[str, Any]:
    """The content of metrics.json. Decisions are each row's own `prediction`, so folds may differ in threshold.

    Args:
        prevalence: the share of positives for which the screening figures are given, if not the rows' own.
    """
    rows = list(rows)
    judged = judged_rows(rows)
    unscored = sum(row.get("probability") is None for row in rows)
    metrics = {"format": 2, "classes": list(task.classes), **_score_fully(judged, task, prevalence, seed)}
    metrics["counts"] |= {"unscored": unscored, "unlabelled": len(rows) - len(judged) - unscored}
    metrics["bootstrap"] = {"unit": "patient", "resamples": RESAMPLES, "level": 0.95, "seed": seed}
    metrics["exams"] = _score_exams(rows, task, prevalence, seed)
    metrics["subgroups"] = _score_subgroups(judged, task, seed)
    scored_three_ways = [
        row for row in judged if row.get("probability_CC") is not None and row.get("probability_MLO") is not None
    ]
    if scored_three_ways:
        metrics["single_view"] = _score_single_views(scored_three_ways, task, seed)
    return metrics


def score_seeds(runs: Sequence[Sequence[Row]], *, task: Task = DEFAULT_TASK, seed: int = 0) -> dict[str, Estimate]:
    """AUC and macro F1 averaged over runs (one for each training seed), with each run's own value under "seeds"."""
    models = _aligned(runs, task)
    draws = resample(models, seed=seed)
    results = {metric: estimate(metric, _mean(draws), models[0]) for metric in PAPER_METRICS}
    for metric, result in results.items():
        result["seeds"] = [] if result["value"] is None else [float(run[metric][0]) for run in draws]
    return results


def paired_difference(
    runs: Sequence[Sequence[Row]], baseline_runs: Sequence[Sequence[Row]], *, task: Task = DEFAULT_TASK, seed: int = 0
) -> dict[str, Estimate]:
    """AUC and macro F1 of a model minus its baseline's, each averaged over seeds, on the same resampled patients."""
    models = _aligned([*runs, *baseline_runs], task)
    draws = resample(models, seed=seed)
    gains = subtract(_mean(draws[: len(runs)]), _mean(draws[len(runs) :]))
    return {metric: estimate(metric, gains, models[0], difference=True) for metric in PAPER_METRICS}


def as_scores(rows: Sequence[Row], task: Task, suffix: str = "") -> Scores | OrdinalScores:
    """Judged rows, ready for resampling. The suffix "_CC" or "_MLO" takes the scores from one view."""
    for row in rows:
        label, probability = row["label"], row[f"probability{suffix}"]
        if label not in task.labels or not 0 <= probability <= 1:
            raise InputError(
                f"Patient {row['patient']} has label {label!r} and probability {probability!r}: "
                f"metrics need a label from 0 to {task.labels[-1]} and a probability from 0 to 1."
            )
    patients, labels, predictions = ([row[key] for row in rows] for key in ("patient", "label", f"prediction{suffix}"))
    probabilities = probability_table(rows, task, suffix)
    if task.binary:
        return Scores(patients, labels, probabilities[:, 1], predictions, task)
    return OrdinalScores(patients, labels, probabilities, predictions, task)


def probability_table(rows: Sequence[Row], task: Task, suffix: str = "") -> np.ndarray:
    """The probabilities of scored rows, `[breasts, classes]`."""
    return np.array([class_probabilities(row, suffix) for row in rows], dtype=float).reshape(-1, len(task.classes))


def subtract(first: Draws, second: Draws) -> Draws:
    return {metric: first[metric] - second[metric] for metric in first}


def _score(rows: Sequence[Row], task: Task, seed: int) -> dict[str, Any]:
    scores = as_scores(rows, task)
    (draws,) = resample([scores], seed=seed)
    result = {
        "counts": count_breasts(rows, task),
        **{metric: estimate(metric, draws, scores) for metric in metric_names(task)},
        "confusion": scores.confusion,
    }
    if not task.binary:
        result["per_class"] = {
            name: {metric: estimate(f"{metric}_{label}", draws, scores) for metric in ("recall", "auc")}
            for label, name in enumerate(task.classes)
        }
    return result


def _score_fully(rows: Sequence[Row], task: Task, prevalence: float | None, seed: int) -> dict[str, Any]:
    result = _score(rows, task, seed)
    if isinstance(scores := as_scores(rows, task), Scores):
        result["screening"] = score_screening(scores, prevalence=prevalence, seed=seed)
    return result


def _score_exams(rows: Sequence[Row], task: Task, prevalence: float | None, seed: int) -> dict[str, Any]:
    exams = as_exams(rows, task)
    judged = judged_rows(exams)
    result = _score_fully(judged, task, prevalence, seed)
    lone = task.count(exam["label"] for exam in judged if exam["status"] != BOTH_BREASTS)
    result["counts"]["exams"] = result["counts"].pop("breasts")
    result["counts"] |= {"one_breast": lone, "left_out": len(exams) - len(judged)}
    return result


def _score_subgroups(rows: Sequence[Row], task: Task, seed: int) -> dict[str, Any]:
    extras = [row.get("extra") or {} for row in rows]
    subgroups = {}
    for column in sorted({column for extra in extras for column in extra}):
        groups, note = group_values([str(extra.get(column, "")).strip() for extra in extras])
        scored = {name: _score([rows[place] for place in members], task, seed) for name, members in groups.items()}
        subgroups[column] = {"groups": scored, "note": note}
    return subgroups


def _score_single_views(rows: Sequence[Row], task: Task, seed: int) -> dict[str, Any]:
    suffixes = {"both": "", "CC": "_CC", "MLO": "_MLO"}
    models = [as_scores(rows, task, suffix) for suffix in suffixes.values()]
    draws = dict(zip(suffixes, resample(models, seed=seed), strict=True))
    result: dict[str, Any] = {"counts": count_breasts(rows, task)}
    for name, own in draws.items():
        result[name] = {metric: estimate(metric, own, models[0]) for metric in metric_names(task)}
        if name != "both":
            for metric in ("auc",) if task.binary else ("auc", "kappa"):
                gains = subtract(draws["both"], own)
                result[name][f"{metric}_gain"] = estimate(metric, gains, models[0], difference=True)
    return result


def _aligned(runs: Sequence[Sequence[Row]], task: Task) -> list[Scores | OrdinalScores]:
    """Each run's scores for the breasts that every run scored."""
    identity = ("patient", "study", "laterality", "CC", "MLO")
    tables = [{tuple(map(row.get, identity)): row for row in judged_rows(run)} for run in runs]
    shared = [breast for breast in tables[0] if all(breast in table for table in tables)]
    return [as_scores([table[breast] for breast in shared], task) for table in tables]


def _mean(draws: Sequence[Draws]) -> Draws:
    return {metric: np.mean([run[metric] for run in draws], axis=0) for metric in PAPER_METRICS}
