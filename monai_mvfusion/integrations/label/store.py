"""The labels: one small file a breast, and all of them as a table that `mvfusion index` reads."""

import json
from pathlib import Path

from monai_mvfusion.cohort.datalist import CLASS_NAMES, Item
from monai_mvfusion.errors import InputError
from monai_mvfusion.files import StrPath, read_json, write_json
from monai_mvfusion.reports.tables import write_csv

COLUMNS = ("patient", "study", "laterality", "label")
MOST_BYTES = 4096


class LabelStore:
    """A label outlives its breast: one whose images have left the folder of studies stays here and in the table."""

    def __init__(self, folder: Path) -> None:
        self.table, self._folder = folder / "labels.csv", folder / "labels"
        self.rows: dict[str, Item] = {file.stem: _read_row(file) for file in sorted(self._folder.glob("[!.]*.json"))}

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
        write_csv(self.table, COLUMNS, (self.rows[name] for name in sorted(self.rows)))


def read_label(upload: StrPath) -> int:
    """The class in an uploaded file such as `{"label": "benign"}` or `{"label": 0}`."""
    with Path(upload).open("rb") as stream:
        content = stream.read(MOST_BYTES + 1)
    try:
        value = json.loads(content)["label"] if len(content) <= MOST_BYTES else None
    except (ValueError, KeyError, TypeError, RecursionError):
        value = None
    if isinstance(value, str) and value.lower() in CLASS_NAMES:
        return CLASS_NAMES.index(value.lower())
    if type(value) is int and value in (0, 1):
        return value
    raise InputError(
        'A label is a small JSON file: {"label": "benign"} or {"label": "suspicious"}, or else 0 or 1 as its value. '
        f"This one begins {content[:40]!r}."
    )


def _read_row(file: Path) -> Item:
    row = read_json(file)
    if not (isinstance(row, dict) and row.keys() == set(COLUMNS) and row["label"] in (0, 1)):
        raise InputError(f"{file} is not a stored label. Delete it, and label that breast again.")
    return row
