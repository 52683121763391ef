"""The labels: one small file a breast, and all of them as a table that `mvfusion index` reads."""

import json
from pathlib import Path

from monai_mvfusion.cohort.datalist import Item
from monai_mvfusion.errors import InputError
from monai_mvfusion.files import StrPath, read_json, write_json
from monai_mvfusion.reports.tables import write_csv
from monai_mvfusion.task import DEFAULT_TASK, Task

COLUMNS = ("patient", "study", "laterality", "label")
MOST_BYTES = 4096


class LabelStore:
    """A label outlives its breast: one whose images have left the folder of studies stays here and in the table."""

    def __init__(self, folder: Path, task: Task = DEFAULT_TASK) -> None:
        self.task = task
        self.table, self._folder = folder / "labels.csv", folder / "labels"
        files = sorted(self._folder.glob("[!.]*.json"))
        self.rows: dict[str, Item] = {file.stem: _read_row(file, task) for file in files}

    def __contains__(self, name: str) -> bool:
        return name in self.rows

    def path(self, name: str) -> Path:
        if name not in self.rows:
            raise InputError(f"{name!r} has no label.")
        return self._folder / f"{name}.json"

    def save(self, name: str, breast: Item, label: int) -> None:
        row = {column: (breast | {"label": label})[column] for column in COLUMNS}
        write_json(self._folder / f"{name}.json", row)
        self.rows[name] = row
        self.write_table()

    def remove(self, name: str) -> None:
        self.path(name).unlink(missing_ok=True)
        del self.rows[name]
        self.write_table()

    def write_table(self) -> None:
        rows = [self.rows[name] for name in sorted(self.rows)]
        if self.task != DEFAULT_TASK:  # `index --classes` reads names, which may themselves be numbers
            rows = [row | {"label": self.task.classes[row["label"]]} for row in rows]
        write_csv(self.table, COLUMNS, rows)


def read_label(upload: StrPath, task: Task = DEFAULT_TASK) -> int:
    """The class in an uploaded file such as `{"label": "benign"}` or `{"label": 0}`."""
    with Path(upload).open("rb") as stream:
        content = stream.read(MOST_BYTES + 1)
    try:
        value = json.loads(content)["label"] if len(content) <= MOST_BYTES else None
    except (ValueError, KeyError, TypeError, RecursionError):
        value = None
    names = [name.casefold() for name in task.classes]
    # Where the classes are themselves numbers, as BI-RADS categories are, a number is a name and never a place.
    if type(value) is int and any(name.isdigit() for name in names):
        value = str(value)
    if isinstance(value, str) and value.casefold() in names:
        return names.index(value.casefold())
    if type(value) is int and value in task.labels:
        return value
    raise InputError(
        f'A label is a small JSON file such as {{"label": "{task.positive}"}}, with one of {task}. '
        f"This one begins {content[:40]!r}."
    )


def _read_row(file: Path, task: Task) -> Item:
    row = read_json(file)
    if not (isinstance(row, dict) and row.keys() == set(COLUMNS) and row["label"] in task.labels):
        raise InputError(f"{file} is not a stored label. Delete it, and label that breast again.")
    return row
