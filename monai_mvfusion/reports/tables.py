"""CSV files that a script reads back exactly and a spreadsheet opens safely."""

import csv
import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import numpy as np

from monai_mvfusion.cohort.patients.links import SEEN
from monai_mvfusion.cohort.scan import under
from monai_mvfusion.evaluation.exams import as_exams
from monai_mvfusion.files import StrPath, atomic_path, make_folder
from monai_mvfusion.task import DEFAULT_TASK, Task

PREDICTION_COLUMNS = ("patient", "study", "laterality", "probability", "prediction", "status")
FINDING_COLUMNS = ("patient", "study", "laterality", "view", "path", "rank", "x", "y", "score")
_OPTIONAL_COLUMNS = (
    "label",
    "probability_CC",
    "probability_MLO",
    "note",
    "flags",
    "predicted_class",
    "labelled_class",
    "probability_at_prevalence",
    "fold",
    SEEN,
)


def write_csv(path: StrPath, columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> None:
    """Write the named columns of each row. None is an empty cell, and numbers keep every digit."""
    with atomic_path(path) as scratch, scratch.open("w", encoding="utf-8", newline="") as stream:
        writer = csv.writer(stream)
        writer.writerow(map(_cell, columns))
        writer.writerows([_cell(row.get(column)) for column in columns] for row in rows)


def write_predictions(
    path: StrPath, rows: Iterable[Mapping[str, Any]], task: Task = DEFAULT_TASK, *, side: str = "laterality"
) -> None:
    """Write predictions.csv from any number of scored breasts, in constant memory.

    The list's own columns come last. One whose name is ours, or could pass for a score, gets "list_" before it.
    """
    folder = Path(path).parent
    make_folder(folder)
    fixed, optional = list(PREDICTION_COLUMNS), list(_OPTIONAL_COLUMNS)
    fixed[2] = side
    if not task.binary:
        fixed[3:4] = [f"probability_{name}" for name in task.classes]
        optional = [name.replace("probability_", "prediction_") for name in optional]
    used: set[str] = set()
    extras: dict[str, None] = {}
    # The header depends on the last row too, so the rows wait on disk.
    with TemporaryFile("w+", encoding="utf-8", dir=folder) as waiting:
        for row in rows:
            own, extra = _own_cells(row, task), row.get("extra") or {}
            cells = {column: own[column] for column in (*fixed, *optional) if own.get(column) is not None}
            used.update(cells)
            extras |= dict.fromkeys(extra)
            waiting.write(json.dumps([cells, extra], default=np.generic.item) + "\n")
        waiting.seek(0)
        renamed = _renamed(list(extras))
        write_csv(
            path,
            [*fixed, *(column for column in optional if column in used), *renamed.values()],
            (cells | {renamed[name]: extra[name] for name in extra} for cells, extra in map(json.loads, waiting)),
        )


def write_exams(path: StrPath, breasts: Iterable[Mapping[str, Any]], task: Task) -> None:
    write_predictions(path, as_exams(breasts, task), task, side="higher_side")


def write_findings(path: StrPath, breasts: Iterable[Mapping[str, Any]], *, root: Path | None) -> None:
    """Write findings.csv. An image under `root` is named from there, as in a data list or a lesion table."""

    def named(image: Path) -> str:
        return under(root, image) if root and image.is_relative_to(root) else str(image)

    rows = (
        {**breast, **finding, "path": named(Path(breast[finding["view"]]))}
        for breast in breasts
        for finding in breast.get("findings", ())
    )
    write_csv(path, FINDING_COLUMNS, rows)


def _own_cells(row: Mapping[str, Any], task: Task) -> dict[str, Any]:
    cells = {**row, "flags": "; ".join(row.get("flags") or ()) or None}
    cells |= {f"probability_{name}": value for name, value in (row.get("probabilities") or {}).items()}
    if task != DEFAULT_TASK:
        for key, column in (("prediction", "predicted_class"), ("label", "labelled_class")):
            cells[column] = None if row.get(key) is None else task.classes[row[key]]
    return cells


def _renamed(columns: list[str]) -> dict[str, str]:
    ours, names = {name.casefold() for name in (*PREDICTION_COLUMNS, *_OPTIONAL_COLUMNS)}, {}
    taken = set(columns)
    for column in columns:
        name = column
        if column.casefold() in ours or column.casefold().startswith(("probability_", "prediction_")):
            while name in taken:
                name = f"list_{name}"
            taken.add(name)
        names[column] = name
    return names


def _cell(value: Any) -> Any:
    if isinstance(value, np.generic):
        return _cell(value.item())
    # A leading apostrophe stops a spreadsheet from running the text as a formula.
    if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")):
        return f"'{value}"
    return value
