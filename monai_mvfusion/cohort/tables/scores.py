"""One side of a comparison: our predictions, another tool's scores or a reader's calls."""

import math
import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from monai_mvfusion.cohort.datalist import Item, load_datalist
from monai_mvfusion.cohort.patients.links import SEEN
from monai_mvfusion.cohort.tables.reading import Table, plain, read_table
from monai_mvfusion.cohort.tables.rows import COLUMN_NAMES, SIDES, label_words, meaning_of
from monai_mvfusion.errors import InputError, suggest
from monai_mvfusion.files import read_json
from monai_mvfusion.task import DEFAULT_TASK, Task

# For each role its usual names. The first that a table has is taken.
_NAMES = {role: " ".join(COLUMN_NAMES[role]).split() for role in ("patient", "study", "laterality", "label")} | {
    "score": ["probability", "prob", "score", "risk"],
    "call": ["prediction", "call", "decision"],
}
_KNOWN = {name for names in _NAMES.values() for name in names}
_LIST_LABEL = "label"
_NOT_A_CLASS = ("CC", "MLO", "at_prevalence")
_BLANKS = ("", "na", "n/a", "nan", "none", "null", "-")
_SUBCATEGORIES = {"4a": "4", "4b": "4.3", "4c": "4.6"}


@dataclass(frozen=True)
class Side:
    """Scored rows. Where a side has no scores or no calls, its rows hold stand-ins that no metric may use."""

    name: str
    rows: list[Item]
    has_scores: bool
    has_probabilities: bool
    has_calls: bool
    has_sides: bool


@dataclass(frozen=True)
class ScoreTable:
    """A side's cells, before the task is known."""

    name: str
    table: Table
    column: str | None
    task: Task | None

    @classmethod
    def open(cls, source: str, *, encoding: str = "utf-8-sig") -> Self:
        """`source` is a folder of results, a table or a data list, with ":COLUMN" after it to name the scores."""
        path, column = Path(source), None
        if not path.exists() and ":" in source:
            file, _, column = source.rpartition(":")
            path = Path(file)
        if path.is_dir():
            path /= "predictions.csv"
        if not path.is_file():
            raise InputError(f"{path}: no such file. Name an evaluation's folder, a table, or LIST.json:COLUMN.")
        if path.suffix.lower() == ".json":
            table, task, column = _from_list(path, column)
            return cls(source, table, column, task)
        table = read_table(path, _KNOWN | {plain(column or "score")}, encoding=encoding)
        return cls(source, table, column, _task_of(table))

    def read(self, task: Task) -> Side:
        roles = self._roles()
        each_class = [f"probability_{name}" for name in task.classes]
        by_class = not task.binary and not self.column and set(each_class) <= set(self.table.columns)
        score, call = roles.get("score"), roles.get("call")
        if self.column or not (by_class or score or call):
            score, call = None, self._chosen(roles)
        words = self._class_words(task)
        if task.binary and not score and call and not self._holds_calls(call, words):
            score, call = call, None

        calls = self._classes(call, words) if call else None
        scores: list[Any]
        if by_class:
            scores = [None if None in row else row for row in zip(*map(self._numbers, each_class), strict=True)]
        elif task.binary and score:
            scores = self._two_classes(score)
        elif calls:
            scores = [None if each is None else [float(each == label) for label in task.labels] for each in calls]
        else:
            raise InputError(f"{self.name} needs a call for each breast, or the columns {', '.join(each_class)}.")

        rows = self._identities(roles)
        labels = self._classes(roles["label"], words) if "label" in roles else [None] * len(rows)
        for row, label, probabilities, called in zip(rows, labels, scores, calls or [0] * len(rows), strict=True):
            row |= {"label": label, "probability": None}
            if probabilities is not None and called is not None:
                row |= task.score(probabilities, []) | {"prediction": called}
        has_scores = by_class or bool(task.binary and score)
        has_probabilities = by_class or (has_scores and plain(score or "").startswith("prob"))
        return Side(self.name, rows, has_scores, has_probabilities, bool(call), "laterality" in roles)

    def _roles(self) -> dict[str, str]:
        columns = {plain(column): column for column in reversed(self.table.columns) if column != self.column}
        if "higherside" in columns:  # our exams.csv
            columns = {name: column for name, column in columns.items() if name not in _NAMES["laterality"]}
        found = {role: [columns[name] for name in names if name in columns] for role, names in _NAMES.items()}
        if not found["patient"]:
            raise InputError(f"{self.table.path} has no patient column. Its columns are: {self._listing()}.")
        return {role: names[0] for role, names in found.items() if names}

    def _chosen(self, roles: Mapping[str, str]) -> str:
        """The column that the user named, or else the only one that has no other role."""
        if self.column:
            matches = [name for name in self.table.columns if plain(name) == plain(self.column)]
            if not matches:
                raise InputError(
                    f"{self.table.path} has no column {self.column!r}. {suggest(self.column, self.table.columns)}"
                )
            return self.column if self.column in matches else matches[0]
        others = [name for name in self.table.columns if name and name not in roles.values()]
        if len(others) != 1:
            raise InputError(
                f"Name the column of scores or calls, as in {self.table.path}:COLUMN. There are: {self._listing()}."
            )
        return others[0]

    def _identities(self, roles: Mapping[str, str]) -> list[Item]:
        patients, studies, sides = (
            self._cells(roles.get(role), raw=True) for role in ("patient", "study", "laterality")
        )
        rows = []
        for (number, _), patient, study, side in zip(self.table.lines, patients, studies, sides, strict=True):
            place, laterality = f"{self.table.path}, row {number}", meaning_of(side, SIDES) or ""
            if not patient or ("laterality" in roles and laterality not in ("L", "R")):
                raise InputError(f"{place} needs a patient and a side, L or R, and has {patient!r} and {side!r}.")
            rows.append({"patient": patient, "study": study, "laterality": laterality, "place": place})
        if SEEN in self.table.columns:
            rows = [row | {SEEN: how} for row, how in zip(rows, self._cells(SEEN), strict=True)]
        return rows

    def _class_words(self, task: Task) -> dict[str, str]:
        places = {str(label): str(label) for label in task.labels}
        if not self.column and "predicted_class" in self.table.columns:  # ours, in which a number is always a place
            return places
        names = label_words("label", {}, task)
        return names if any(name.isdigit() for name in task.classes) else names | places

    def _holds_calls(self, column: str, words: Mapping[str, str]) -> bool:
        """One class name settles it, so that a typo in another row is named as that."""
        cells = set(self._cells(column)) - {""}
        calls = {cell for cell in cells if meaning_of(cell, words)}
        return calls == cells or any(cell[0].isalpha() for cell in calls)

    def _classes(self, column: str, words: Mapping[str, str]) -> list[int | None]:
        if column == _LIST_LABEL and self.table.path.suffix.lower() == ".json":
            return [int(cell) if cell else None for cell in self._cells(column)]
        classes = []
        for (number, _), cell in zip(self.table.lines, self._cells(column), strict=True):
            if cell and meaning_of(cell, words) is None:
                raise InputError(
                    f"{self.table.path}, row {number}: {cell!r} in column {column!r} is not one of: {', '.join(words)}."
                )
            classes.append(int(meaning_of(cell, words) or 0) if cell else None)
        return classes

    def _numbers(self, column: str) -> list[float | None]:
        is_probability, is_birads = plain(column).startswith("prob"), bool(re.search("birads|assess", plain(column)))
        numbers: list[float | None] = []
        for (row, _), cell in zip(self.table.lines, self._cells(column), strict=True):
            text = re.sub(r"^bi.?rads\W*", "", cell.casefold()).replace(",", ".")
            try:
                number = float(_SUBCATEGORIES.get(text, text).removesuffix("%") or 0) / (100 if "%" in text else 1)
            except ValueError:
                number = math.nan
            if not math.isfinite(number) or (is_probability and not 0 <= number <= 1):
                wanted = "a probability from 0 to 1" if is_probability else "a number"
                raise InputError(f"{self.table.path}, row {row}: {cell!r} in column {column!r} is not {wanted}.")
            # BI-RADS 0 asks for more images. It is no step below 1.
            numbers.append(None if not cell or (is_birads and number == 0) else number)
        return numbers

    def _two_classes(self, column: str) -> list[list[float] | None]:
        numbers = self._numbers(column)
        if not plain(column).startswith("prob"):  # only the order counts
            distinct = sorted({number for number in numbers if number is not None})
            ranks = {number: place / len(distinct) for place, number in enumerate(distinct)}
            numbers = [None if number is None else ranks[number] for number in numbers]
        return [None if number is None else [1 - number, number] for number in numbers]

    def _cells(self, column: str | None, *, raw: bool = False) -> list[str]:
        if column is None:
            return [""] * len(self.table.lines)
        place = self.table.columns.index(column)
        cells = [unicodedata.normalize("NFC", cells[place]) for _, cells in self.table.lines]
        return cells if raw else ["" if cell.casefold() in _BLANKS else cell for cell in cells]

    def _listing(self) -> str:
        return ", ".join(filter(None, self.table.columns))[:500]


def _from_list(path: Path, column: str | None) -> tuple[Table, Task, str]:
    datalist = load_datalist(path)
    extras = sorted({name for item in datalist.items() for name in item.get("extra", {})})
    if column is None or column not in extras:
        raise InputError(f"Name one of the list's columns, as in {path}:COLUMN. {suggest(column, extras)}")
    own = ("patient", "study", "laterality", _LIST_LABEL)
    lines = [
        (number, [*(str(item.get(key, "")) for key in own), item.get("extra", {}).get(column, "")])
        for number, item in enumerate(datalist.items(), start=1)
    ]
    name = f"list_{column}" if plain(column) in own else column
    return Table(path, [*own, name], lines), datalist.task, name


def _task_of(table: Table) -> Task | None:
    """The classes that a table's columns, or the metrics.json beside one of ours, give away."""
    names = [name.removeprefix("probability_") for name in table.columns if name.startswith("probability_")]
    if len(classes := [name for name in names if name not in _NOT_A_CLASS]) > 2:
        return Task.parse(classes)
    metrics = table.path.with_name("metrics.json")
    if table.path.name in ("predictions.csv", "exams.csv") and metrics.is_file():
        content = read_json(metrics)
        return Task.parse(content.get("classes", DEFAULT_TASK.classes)) if isinstance(content, dict) else None
    return None
