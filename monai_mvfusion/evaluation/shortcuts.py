"""Is it the image, or a shortcut? How well the label can be told with no pixels, and what the model adds to that."""

from collections import ChainMap, Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from sklearn.feature_extraction import DictVectorizer
from sklearn.linear_model import LogisticRegression

from monai_mvfusion.cohort.datalist import VIEWS
from monai_mvfusion.evaluation.bootstrap import Aucs, resample
from monai_mvfusion.evaluation.intervals import MIN_PATIENTS, Estimate, estimate, tested
from monai_mvfusion.evaluation.metrics import Row, count_breasts, judged_rows, probability_table
from monai_mvfusion.evaluation.subgroups import QUANTITY, group_values
from monai_mvfusion.task import Task

# An alarm needs a column that is both certain and strong enough to matter. The level is shared among the columns.
ALARM_LEVEL, ALARM_AUC = 0.01, 0.55
_OWN_FOLDS = 5
_MOST_VALUES = 100

Features = list[dict[str, float]]


def check_shortcuts(
    rows: Iterable[Row], training: Sequence[Row], task: Task, *, seed: int = 0
) -> dict[str, Any] | None:
    """The `shortcuts` of metrics.json, or None if no column varies or the breasts are too few.

    A logistic regression on each column, and one on all together, is fitted on `training` and judged on `rows`.
    Where `training` has too few other patients, each fold of `rows` is judged by a fit on the others.
    """
    rows = judged_rows(rows)
    judged_patients = {row["patient"] for row in rows}
    training = [row for row in training if row["patient"] not in judged_patients]
    everyone = [*rows, *training] if 2 * len(training) >= len(rows) else rows
    facts = [known_without_pixels(row) for row in everyone]
    values = {name: [each.get(name, "") for each in facts] for name in sorted(set().union(*facts))}
    features = {name: _features(name, column, everyone) for name, column in values.items()}
    features = {name: each for name, each in features.items() if any(one != each[0] for one in each[: len(rows)])}
    if not features or _model_auc(rows, task, seed)["value"] is None:
        return None

    held_out = _folds(rows) if everyone is rows else np.array([0] * len(rows) + [-1] * len(training))
    merged = [dict(ChainMap(*each)) for each in zip(*features.values(), strict=True)]
    (together, _), *alone = _judge([merged, *features.values()], everyone, held_out, task, seed)
    # A test section is often too small to show what the model had every chance to learn, so all patients count too.
    overall = alone if everyone is rows else _judge(list(features.values()), everyone, _folds(everyone), task, seed)
    level = ALARM_LEVEL / len(features) / (1 if everyone is rows else 2)
    columns: dict[str, dict[str, Any]] = {
        name: {"auc": auc, "auc_in_all_patients": all_auc, "alarm": min(doubt, all_doubt) < level}
        for name, (auc, doubt), (all_auc, all_doubt) in zip(features, alone, overall, strict=True)
    }
    ranked = sorted(columns, key=lambda name: (not columns[name]["alarm"], -(columns[name]["auc"]["value"] or 0)))
    alarms = [name for name in ranked if columns[name]["alarm"]]

    strata = {name: _strata(values[name][: len(rows)]) for name in alarms or ranked[:1]}
    for name, groups in strata.items():
        columns[name]["model_auc_within"] = _model_auc(rows, task, seed, strata=groups.values())
    members = {name: [rows[place] for place in places] for name, places in strata[ranked[0]].items()}
    return {
        "fitted_on": "the other folds" if everyone is rows else "training patients",
        "auc": together,
        "alarms": alarms,
        "columns": {name: columns[name] for name in ranked},
        "strongest": ranked[0],
        "strata": {
            name: {"counts": count_breasts(own, task), "auc": _model_auc(own, task, seed)}
            for name, own in members.items()
        },
    }


def _judge(
    inputs: Sequence[Features], rows: Sequence[Row], folds: np.ndarray, task: Task, seed: int
) -> list[tuple[Estimate, float]]:
    """For each input, its AUC on the rows of folds 0 and up, and a one-sided p value: 1 if it is too weak to matter."""
    judged = np.flatnonzero(folds >= 0)
    patients, labels = ([rows[place][key] for place in judged.tolist()] for key in ("patient", "label"))
    # Each fold's fit leans away from that fold's own labels, so breasts are compared within their fold only.
    within = [np.flatnonzero(folds[judged] == fold).tolist() for fold in np.unique(folds[judged])]
    samples = [Aucs(patients, labels, _guess(each, rows, folds, task)[judged], task, strata=within) for each in inputs]
    results = []
    for sample, draws in zip(samples, resample(samples, seed=seed), strict=True):
        auc, gain = estimate("auc", draws, sample), tested("auc", {"auc": draws["auc"] - 0.5}, sample)
        results.append((auc, gain["p"] / 2 if (auc["value"] or 0) >= ALARM_AUC else 1.0))
    return results


def known_without_pixels(breast: Row) -> dict[str, str]:
    """A breast's columns in the list, its header facts, and which views it has."""
    views = {"views": " and ".join(view for view in VIEWS if breast.get(view))}
    headers = {f"{name} (header)": value for name, value in (breast.get("headers", {}) | views).items()}
    return {name: str(value).strip() for name, value in (headers | (breast.get("extra") or {})).items()}


def _features(name: str, values: Sequence[str], rows: Sequence[Row]) -> Features:
    """Each common value is a category. Numbers also count by their size, and by quartile if they are many."""
    pairs = dict.fromkeys(zip(values, (row["patient"] for row in rows), strict=True))
    patients = Counter(value for value, _ in pairs)
    common = {value for value, count in patients.most_common(_MOST_VALUES) if count >= MIN_PATIENTS}
    numbers = [float(value) for value in values if QUANTITY.fullmatch(value)]
    if not numbers or len(numbers) < sum(map(bool, values)):
        return [{f"{name}={value}": 1.0} if value in common else {} for value in values]

    mean, spread = np.mean(numbers), np.std(numbers) or 1.0
    features: Features = [{name: (float(value) - mean) / spread} if value else {} for value in values]
    for group, places in group_values(values)[0].items():
        for place in places:
            features[place][f"{name}={group}"] = 1.0
    return features


def _folds(rows: Sequence[Row]) -> np.ndarray:
    """The rows' own folds, or else patients dealt out in turn, class by class."""
    if len(own := [row["fold"] for row in rows if "fold" in row]) == len(rows) and len(set(own)) > 1:
        return np.array(own)
    patients = dict.fromkeys(patient for _, patient in sorted((-row["label"], row["patient"]) for row in rows))
    fold_of = {patient: place % _OWN_FOLDS for place, patient in enumerate(patients)}
    return np.array([fold_of[row["patient"]] for row in rows])


def _guess(features: Features, rows: Sequence[Row], folds: np.ndarray, task: Task) -> np.ndarray:
    """Each class's probability for the rows of folds 0 and up, from a fit on all other rows."""
    table, labels = DictVectorizer().fit_transform(features), np.array([row["label"] for row in rows])
    guesses = np.zeros((len(rows), len(task.classes)))
    for fold in np.unique(folds[folds >= 0]):
        judged = folds == fold
        if len(set(labels[~judged])) > 1:
            fitted = LogisticRegression(max_iter=1000).fit(table[~judged], labels[~judged])
            guesses[np.ix_(judged, fitted.classes_)] = fitted.predict_proba(table[judged])
    return guesses


def _strata(values: Sequence[str]) -> dict[str, list[int]]:
    return group_values(values)[0] or {"all": list(range(len(values)))}


def _model_auc(rows: Sequence[Row], task: Task, seed: int, *, strata: Iterable[list[int]] | None = None) -> Estimate:
    patients, labels = [row["patient"] for row in rows], [row["label"] for row in rows]
    sample = Aucs(patients, labels, probability_table(rows, task), task, strata=strata)
    return estimate("auc", resample([sample], seed=seed)[0], sample)
