"""Is it the image, or a shortcut? How well the label can be told with no pixels, and what the model adds to that."""

from collections import Counter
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


def check_shortcuts(
    rows: Iterable[Row], training: Sequence[Row], task: Task, *, seed: int = 0
) -> dict[str, Any] | None:
    """The `shortcuts` of metrics.json, or None if no column varies or the breasts are too few.

    A logistic regression on each column, and one on all together, is fitted on `training` and judged on `rows`.
    Without `training`, each fold of `rows` is judged by a fit on the others.
    """
    rows = judged_rows(rows)
    patients, labels = [row["patient"] for row in rows], [row["label"] for row in rows]
    judged_patients = set(patients)
    training = [row for row in training if row["patient"] not in judged_patients]
    everyone = [*rows, *training]
    facts = [known_without_pixels(row) for row in everyone]
    values = {
        name: [each.get(name, "") for each in facts] for name in sorted({name for each in facts for name in each})
    }
    features = {name: _features(name, column, everyone) for name, column in values.items()}
    features = {name: each for name, each in features.items() if any(one != each[0] for one in each[: len(rows)])}
    model = Aucs(patients, labels, probability_table(rows, task), task)
    if not features or model.limiting_patients("auc")[0] < MIN_PATIENTS:
        return None

    folds = np.array([0] * len(rows) + [-1] * len(training)) if training else _folds(rows)
    together = [
        {key: value for one in each for key, value in one.items()} for each in zip(*features.values(), strict=True)
    ]
    guesses = [_guess(each, everyone, folds, task)[: len(rows)] for each in (together, *features.values())]
    # Each fold's fit leans away from that fold's own labels, so breasts are compared within their fold only.
    within_folds = [np.flatnonzero(folds == fold).tolist() for fold in np.unique(folds[: len(rows)])]
    samples = [Aucs(patients, labels, guess, task, strata=within_folds) for guess in guesses]
    all_draws, *draws = resample(samples, seed=seed)

    columns: dict[str, dict[str, Any]] = {}
    for name, own in zip(features, draws, strict=True):
        gain = tested("auc", {"auc": own["auc"] - 0.5}, model)
        auc = estimate("auc", own, model)
        alarm = auc["value"] is not None and auc["value"] >= ALARM_AUC and gain["p"] / 2 < ALARM_LEVEL / len(features)
        columns[name] = {"auc": auc, "alarm": alarm}
    columns = dict(sorted(columns.items(), key=lambda entry: (not entry[1]["alarm"], -(entry[1]["auc"]["value"] or 0))))

    strongest = next(iter(columns))
    strata = {
        name: _strata(values[name][: len(rows)]) for name in columns if name == strongest or columns[name]["alarm"]
    }
    for name, groups in strata.items():
        columns[name]["model_auc_within"] = _model_auc(rows, task, seed, strata=groups.values())
    members = {name: [rows[place] for place in places] for name, places in strata[strongest].items()}
    return {
        "fitted_on": "training patients" if training else "the other folds",
        "auc": estimate("auc", all_draws, model),
        "alarms": [name for name, column in columns.items() if column["alarm"]],
        "columns": columns,
        "strongest": strongest,
        "strata": {
            name: {"counts": count_breasts(own, task), "auc": _model_auc(own, task, seed)}
            for name, own in members.items()
        },
    }


def known_without_pixels(breast: Row) -> dict[str, str]:
    """A breast's columns in the list, its header facts, and which views it has."""
    views = {"views": " and ".join(view for view in VIEWS if breast.get(view))}
    headers = {f"{name} (header)": value for name, value in (breast.get("headers", {}) | views).items()}
    return {name: str(value).strip() for name, value in (headers | (breast.get("extra") or {})).items()}


def _features(name: str, values: Sequence[str], rows: Sequence[Row]) -> list[dict[str, float]]:
    """Each common value is a category. Numbers also count by their size, and by quartile if they are many."""
    pairs = dict.fromkeys(zip(values, (row["patient"] for row in rows), strict=True))
    patients = Counter(value for value, _ in pairs)
    common = {value for value, count in patients.most_common(_MOST_VALUES) if count >= MIN_PATIENTS}
    numbers = [float(value) for value in values if QUANTITY.fullmatch(value)]
    if not numbers or len(numbers) < sum(map(bool, values)):
        return [{f"{name}={value}": 1.0} if value in common else {} for value in values]

    mean, spread = np.mean(numbers), np.std(numbers) or 1.0
    features: list[dict[str, float]] = [{name: (float(value) - mean) / spread} if value else {} for value in values]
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


def _guess(features: Sequence[dict[str, float]], rows: Sequence[Row], folds: np.ndarray, task: Task) -> np.ndarray:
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
