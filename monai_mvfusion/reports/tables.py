"""CSV files that a script reads back exactly and a spreadsheet opens safely."""

import csv
import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import numpy as np

from monai_mvfusion.files import StrPath, atomic_path, make_folder

PREDICTION_COLUMNS = ("patient", "study", "laterality", "probability", "prediction", "status")
_OPTIONAL_COLUMNS = ("label", "probability_CC", "probability_MLO", "note", "flags")


def write_csv(path: StrPath, columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> None:
    """Write the named columns of each row. None is an empty cell, and numbers keep every digit."""
    with atomic_path(path) as scratch, scratch.open("w", encoding="utf-8", newline="") as stream:
        writer = csv.writer(stream)
        writer.writerow(map(_cell, columns))
        writer.writerows([_cell(row.get(column)) for column in columns] for row in rows)


def write_predictions(path: StrPath, rows: Iterable[Mapping[str, Any]]) -> None:
    """Write predictions.csv from any number of scored breasts, in constant memory."""
    folder = Path(path).parent
    make_folder(folder)
    known = (*PREDICTION_COLUMNS, *_OPTIONAL_COLUMNS)
    used = set(PREDICTION_COLUMNS)
    # The header depends on the last row too, so the rows wait on disk.
    with TemporaryFile("w+", encoding="utf-8", dir=folder) as waiting:
        for row in rows:
            cells = {column: row[column] for column in known if row.get(column) is not None}
            if flags := cells.pop("flags", None):
                cells["flags"] = "; ".join(flags)
            used.update(cells)
            waiting.write(json.dumps(cells, default=np.generic.item) + "\n")
        waiting.seek(0)
        write_csv(path, [column for column in known if column in used], map(json.loads, waiting))


def _cell(value: Any) -> Any:
    if isinstance(value, np.generic):
        return _cell(value.item())
    # A leading apostrophe stops a spreadsheet from running the text as a formula.
    if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")):
        return f"'{value}"
    return value
