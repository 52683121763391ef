"""Two sets of scores on the same breasts: each metric's difference, paired and resampled by patient."""

from dataclasses import dataclass
from typing import Any

from monai_mvfusion.cohort.datalist import Item
from monai_mvfusion.cohort.patients.links import SAME_ID, SAME_IMAGE, SEEN
from monai_mvfusion.cohort.tables.scores import Side
from monai_mvfusion.errors import InputError
from monai_mvfusion.evaluation.bootstrap import RESAMPLES, resample
from monai_mvfusion.evaluation.exams import as_exams
from monai_mvfusion.evaluation.intervals import estimate, tested
from monai_mvfusion.evaluation.metrics import as_scores, count_breasts, metric_names, subtract
from monai_mvfusion.task import SCORE_KEYS, Task

_FROM_CALLS = ("macro_f1", "sensitivity", "specificity", "kappa", "accuracy")

Key = tuple[str, ...]


@dataclass(frozen=True)
class Matched:
    """The labelled breasts, or exams, that both sides scored, in one order."""

    unit: str
    a: list[Item]
    b: list[Item]
    left_out: dict[str, int]


def match(a: Side, b: Side, task: Task, *, match_ids: bool = True) -> Matched:
    """By patient, by study if both sides name one, and by side. If one has no sides, whole exams are compared.

    Patients whom either side's model has seen are left out. Without `match_ids`, only those known by an image are.
    """
    by_breast = a.has_sides and b.has_sides
    by_study = all(any(row["study"] for row in side.rows) for side in (a, b))
    keys = ["patient", *(["study"] if by_study else []), *(["laterality"] if by_breast else [])]
    first, second = (
        _by_key(as_exams(side.rows, task) if side.has_sides and not by_breast else side.rows, keys, side.name)
        for side in (a, b)
    )
    scored = [{key for key, row in side.items() if row["probability"] is not None} for side in (first, second)]
    if not (shared := sorted(scored[0] & scored[1])):
        examples = " and ".join(f"({', '.join(min(side, default=['none']))})" for side in scored)
        raise InputError(f"{a.name} and {b.name} score nothing in common. By {', '.join(keys)}, they begin {examples}.")

    signs = (SAME_IMAGE, SAME_ID) if match_ids else (SAME_IMAGE,)
    unseen = [key for key in shared if first[key].get(SEEN) not in signs and second[key].get(SEEN) not in signs]
    if not unseen:
        raise InputError(
            f"All that {a.name} and {b.name} both scored is of patients whom a model was trained or validated on. "
            "Compare on other patients. If these are other people with equal IDs, pass --match-ids False."
        )

    labels = {}
    for key in unseen:
        given = {side[key].get("label") for side in (first, second)} - {None}
        if len(given) > 1:
            raise InputError(f"{a.name} and {b.name} give different labels to {_describe(keys, key)}.")
        if given:
            labels[key] = given.pop()
    if not labels:
        raise InputError(f"Neither {a.name} nor {b.name} has labels for what both scored. One needs a label column.")
    left_out = {"only_a": len(scored[0] - scored[1]), "only_b": len(scored[1] - scored[0])}
    left_out |= {"seen": len(shared) - len(unseen), "unlabelled": len(unseen) - len(labels)}
    rows_a, rows_b = ([side[key] | {"label": label} for key, label in labels.items()] for side in (first, second))
    return Matched("breasts" if by_breast else "exams", rows_a, rows_b, left_out)


def compare_sides(a: Side, b: Side, matched: Matched, task: Task, *, seed: int = 0) -> dict[str, Any]:
    """The content of comparison.json. Each difference is B minus A, for the metrics that both sides can give."""
    samples = [as_scores(rows, task) for rows in (matched.a, matched.b)]
    draws = resample(samples, seed=seed)
    counts = count_breasts(matched.a, task)
    counts[matched.unit] = counts.pop("breasts")
    result = {"format": 1, "classes": list(task.classes), "unit": matched.unit, "counts": counts | matched.left_out}
    for name, side, sample, own in zip("ab", (a, b), samples, draws, strict=True):
        result[name] = {"source": side.name} | {
            metric: estimate(metric, own, sample) for metric in _metrics(side, task)
        }
    differences = subtract(draws[1], draws[0])
    for metric in _metrics(a, task):
        # Noise inflates the calibration error, by more for one model than another, so it has no fair test.
        if metric in _metrics(b, task) and metric != "calibration_error":
            result[f"{metric}_difference"] = tested(metric, differences, samples[0])
    return result | {"bootstrap": {"unit": "patient", "resamples": RESAMPLES, "level": 0.95, "seed": seed}}


def _metrics(side: Side, task: Task) -> list[str]:
    """A call of two classes counts as a score with two values, whose AUC is the mean of sensitivity and specificity."""
    can_give = dict.fromkeys(_FROM_CALLS, side.has_calls) | {"auc": side.has_scores or task.binary}
    can_give["pr_auc"] = side.has_scores
    return [metric for metric in metric_names(task) if can_give.get(metric, side.has_probabilities)]


def _by_key(rows: list[Item], keys: list[str], name: str) -> dict[Key, Item]:
    """A table with a row for each image may repeat a breast, if it says the same each time."""
    found: dict[Key, Item] = {}
    for row in rows:
        key = tuple(row[column] for column in keys)
        earlier = found.setdefault(key, row)
        if any(earlier.get(column) != row.get(column) for column in ("study", "label", *SCORE_KEYS)):
            raise InputError(
                f"{row.get('place', name)} has a second, different result for {_describe(keys, key)}. Both sides need "
                "one row for each breast, and a study column if a patient has several exams."
            )
    return found


def _describe(keys: list[str], key: Key) -> str:
    return ", ".join(f"{column} {value}" for column, value in zip(keys, key, strict=True))
