"""The metrics of scored breasts, each with a 95% interval from a bootstrap over patients."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from monai_mvfusion.errors import InputError
from monai_mvfusion.evaluation.bootstrap import RESAMPLES, Draws, Scores, resample
from monai_mvfusion.evaluation.intervals import Estimate, estimate
from monai_mvfusion.evaluation.subgroups import group_values

METRICS = {
    "auc": "ROC AUC",
    "macro_f1": "Macro F1",
    "pr_auc": "PR AUC",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "brier": "Brier score",
    "calibration_error": "Calibration error",
}
PAPER_METRICS = ("auc", "macro_f1")

Row = Mapping[str, Any]


def judged_rows(rows: Iterable[Row]) -> list[Row]:
    """The breasts that have both a label and a score."""
    return [row for row in rows if row.get("label") is not None and row.get("probability") is not None]


def count_breasts(rows: Sequence[Row]) -> dict[str, int]:
    patients, suspicious = len({row["patient"] for row in rows}), int(sum(row["label"] for row in rows))
    return {"patients": patients, "breasts": len(rows), "benign": len(rows) - suspicious, "suspicious": suspicious}


def score_rows(rows: Iterable[Row], *, seed: int = 0) -> dict[str, Any]:
    """The content of metrics.json. Decisions are each row's own `prediction`, so folds may differ in threshold."""
    rows = list(rows)
    judged = judged_rows(rows)
    unscored = sum(row.get("probability") is None for row in rows)
    metrics = {"format": 1, **_score(judged, seed)}
    metrics["counts"] |= {"unscored": unscored, "unlabelled": len(rows) - len(judged) - unscored}
    metrics["bootstrap"] = {"unit": "patient", "resamples": RESAMPLES, "level": 0.95, "seed": seed}
    metrics["subgroups"] = _score_subgroups(judged, seed)
    scored_three_ways = [
        row for row in judged if row.get("probability_CC") is not None and row.get("probability_MLO") is not None
    ]
    if scored_three_ways:
        metrics["single_view"] = _score_single_views(scored_three_ways, seed)
    return metrics


def score_seeds(runs: Sequence[Sequence[Row]], *, seed: int = 0) -> dict[str, Estimate]:
    """AUC and macro F1 averaged over runs (one for each training seed), with each run's own value under "seeds"."""
    models = _aligned(runs)
    draws = resample(models, seed=seed)
    results = {metric: estimate(metric, _mean(draws), models[0]) for metric in PAPER_METRICS}
    for metric, result in results.items():
        result["seeds"] = [] if result["value"] is None else [float(run[metric][0]) for run in draws]
    return results


def paired_difference(
    runs: Sequence[Sequence[Row]], baseline_runs: Sequence[Sequence[Row]], *, seed: int = 0
) -> dict[str, Estimate]:
    """AUC and macro F1 of a model minus its baseline's, each averaged over seeds, on the same resampled patients."""
    models = _aligned([*runs, *baseline_runs])
    draws = resample(models, seed=seed)
    gains = _subtract(_mean(draws[: len(runs)]), _mean(draws[len(runs) :]))
    return {metric: estimate(metric, gains, models[0], difference=True) for metric in PAPER_METRICS}


def _score(rows: Sequence[Row], seed: int) -> dict[str, Any]:
    scores = _scores(rows)
    (draws,) = resample([scores], seed=seed)
    return {
        "counts": count_breasts(rows),
        **{metric: estimate(metric, draws, scores) for metric in METRICS},
        "confusion": scores.confusion,
    }


def _score_subgroups(rows: Sequence[Row], seed: int) -> dict[str, Any]:
    extras = [row.get("extra") or {} for row in rows]
    subgroups = {}
    for column in sorted({column for extra in extras for column in extra}):
        groups, note = group_values([str(extra.get(column, "")).strip() for extra in extras])
        scored = {name: _score([rows[position] for position in members], seed) for name, members in groups.items()}
        subgroups[column] = {"groups": scored, "note": note}
    return subgroups


def _score_single_views(rows: Sequence[Row], seed: int) -> dict[str, Any]:
    suffixes = {"both": "", "CC": "_CC", "MLO": "_MLO"}
    models = [_scores(rows, suffix) for suffix in suffixes.values()]
    draws = dict(zip(suffixes, resample(models, seed=seed), strict=True))
    result: dict[str, Any] = {"counts": count_breasts(rows)}
    for name, own in draws.items():
        result[name] = {metric: estimate(metric, own, models[0]) for metric in METRICS}
        if name != "both":
            result[name]["auc_gain"] = estimate("auc", _subtract(draws["both"], own), models[0], difference=True)
    return result


def _scores(rows: Sequence[Row], suffix: str = "") -> Scores:
    for row in rows:
        label, probability = row["label"], row[f"probability{suffix}"]
        if label not in (0, 1) or not 0 <= probability <= 1:
            raise InputError(
                f"Patient {row['patient']} has label {label!r} and probability {probability!r}: "
                "metrics need a label of 0 or 1 and a probability from 0 to 1."
            )
    columns = ("patient", "label", f"probability{suffix}", f"prediction{suffix}")
    return Scores(*([row[column] for row in rows] for column in columns))


def _aligned(runs: Sequence[Sequence[Row]]) -> list[Scores]:
    """Each run's scores for the breasts that every run scored."""
    identity = ("patient", "study", "laterality", "CC", "MLO")
    tables = [{tuple(map(row.get, identity)): row for row in judged_rows(run)} for run in runs]
    shared = [breast for breast in tables[0] if all(breast in table for table in tables)]
    return [_scores([table[breast] for breast in shared]) for table in tables]


def _mean(draws: Sequence[Draws]) -> Draws:
    return {metric: np.mean([run[metric] for run in draws], axis=0) for metric in PAPER_METRICS}


def _subtract(first: Draws, second: Draws) -> Draws:
    return {metric: first[metric] - second[metric] for metric in PAPER_METRICS}
