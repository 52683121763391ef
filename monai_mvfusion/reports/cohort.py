"""Who is in a study and who was left out: a paper's first table, and the counts for its flow diagram."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from monai_mvfusion.cohort.datalist import SECTIONS, VIEWS, DataList, Item
from monai_mvfusion.cohort.growth import breast_id
from monai_mvfusion.cohort.summary import kind_of
from monai_mvfusion.evaluation.metrics import Row
from monai_mvfusion.evaluation.shortcuts import known_without_pixels
from monai_mvfusion.evaluation.subgroups import MAX_GROUPS, QUANTITY, group_values
from monai_mvfusion.task import Task

FLOW_COLUMNS = ("unit", "step", "count")


def cohort_table(sections: Mapping[str, Sequence[Row]], task: Task) -> list[dict[str, Any]]:
    """The rows of cohort.csv: a `characteristic`, its `value`, and a cell for each section. Counts are of breasts."""
    rows = [row for section in sections.values() for row in section]
    section_of = np.repeat(list(sections), [len(section) for section in sections.values()])

    def line(characteristic: str, value: str, places: Sequence[int]) -> dict[str, Any]:
        counts = Counter(section_of[list(places)].tolist())
        return {"characteristic": characteristic, "value": value} | {name: counts[name] for name in sections}

    table: list[dict[str, Any]] = [
        {"characteristic": unit, "value": ""}
        | {name: len({tuple(map(row.get, keys)) for row in section}) for name, section in sections.items()}
        for unit, keys in (("patients", ["patient"]), ("exams", ["patient", "study"]))
    ]
    table.append(line("breasts", "", range(len(rows))))
    for label, name in enumerate(task.classes):
        table.append(line("class", name, [place for place, row in enumerate(rows) if row.get("label") == label]))

    facts = [known_without_pixels(row) for row in rows]
    for column in sorted({column for each in facts for column in each}):
        values = [each.get(column, "") for each in facts]
        given = set(filter(None, values))
        if len(given) > MAX_GROUPS and all(map(QUANTITY.fullmatch, given)):
            numbers = np.array([float(value or "nan") for value in values])
            medians = {name: _median(numbers[section_of == name]) for name in sections}
            table.append({"characteristic": column, "value": "median (quartiles)"} | medians)
        table += [line(column, value, places) for value, places in group_values(values)[0].items()]
    return table


def flow(listed: DataList, rows: Sequence[Item], seen: Sequence[Item] = ()) -> list[dict[str, Any]]:
    """The rows of flow.csv: for files and for breasts the total, then what each step took away, then what is left.

    Args:
        rows: the breasts of the list that were given to the model.
        seen: those that were left out because the model knows their patient.
    """
    used = sum(bool(item[view]) for item in listed.items() for view in VIEWS)
    skipped = Counter(f"left out: {kind_of(entry['reason'])}" for entry in listed.skipped)
    files = [("found", used + len(listed.skipped)), *skipped.most_common(), ("in a breast", used)]

    given, known = {breast_id(row): row for row in rows}, set(map(breast_id, seen))
    steps = ["unusable", "no label", "set aside", *(f"in the {name} section" for name in SECTIONS)]
    steps += ["patient known to the model", "not scored"]
    left_out = Counter(dict.fromkeys(steps, 0))
    for section, items in listed.sections.items():
        for item in items:
            if item.get("status"):
                left_out["unusable"] += 1
            elif "label" not in item:
                left_out["no label"] += 1
            elif breast_id(item) in known:
                left_out["patient known to the model"] += 1
            elif breast_id(item) not in given:
                left_out["set aside" if section == "unlabelled" else f"in the {section} section"] += 1
            elif given[breast_id(item)]["probability"] is None:
                left_out["not scored"] += 1
    total = len(listed.items())
    breasts = [("in the list", total), *((f"left out: {step}", count) for step, count in left_out.items() if count)]
    breasts.append(("evaluated", total - left_out.total()))
    units = {"files": files, "breasts": breasts}
    return [{"unit": unit, "step": step, "count": count} for unit, counts in units.items() for step, count in counts]


def _median(numbers: np.ndarray) -> str:
    if np.isnan(numbers).all():
        return ""
    low, middle, high = np.nanquantile(numbers, [0.25, 0.5, 0.75])
    return f"{middle:g} ({low:g} to {high:g})"
