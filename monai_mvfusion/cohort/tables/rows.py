"""A label table's rows, with the role of each column and the meaning of each word worked out."""

import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from monai_mvfusion.cohort.datalist import VIEWS
from monai_mvfusion.cohort.rules import NO_COLUMN, Rules
from monai_mvfusion.cohort.tables.reading import Table, plain, read_table
from monai_mvfusion.errors import InputError, suggest
from monai_mvfusion.task import DEFAULT_TASK, Task

logger = logging.getLogger(__name__)

# For each role, the names that surely mean it, then those that do only when there is no sure one.
COLUMN_NAMES = {
    "patient": ("patient patientid patientnumber patientno patid pid mrn", "subject subjectid case caseid id id1"),
    "study": ("study studyuid studyinstanceuid", "studyid exam examid visit visitid"),
    "accession": ("accession accessionnumber accessionno accessionnum accessionid accno accnum", "acc"),
    "date": (
        "studydate examdate examinationdate mammogramdate mammographydate dateofstudy dateofexam dateofmammogram",
        "acquisitiondate",
    ),
    "laterality": ("laterality side breastside imagelaterality leftright leftorright leftorrightbreast", "breast lr"),
    "label": (
        "label pathology diagnosis classification class cancer malignant malignancy target groundtruth outcome",
        "result pathologyresult biopsyresult histology",
    ),
    "path": ("path filepath imagepath file filename imagefile", "image imageid imagename sopinstanceuid"),
    "view": ("view viewposition imageview", "projection"),
    "split": ("split", "partition"),
}
_KNOWN = {name for tiers in COLUMN_NAMES.values() for tier in tiers for name in tier.split()}
_KEYS = ("patient", "study", "accession", "path")

SKIP = "skip"
"""The label of a row whose breast is to stay out of the task."""


def _words(meanings: Mapping[str, str]) -> dict[str, str]:
    return {word: meaning for meaning, words in meanings.items() for word in words.split()}


_LABELS = _words(
    {
        "0": "0 benign b negative normal no false benignwithoutcallback",
        "1": "1 malignant m suspicious positive cancer yes true",
    }
)
SIDES = _words({"L": "l left lt leftbreast", "R": "r right rt rightbreast", "LR": "b both bilateral lr"})
_SECTIONS = _words({"training": "train training", "validation": "val valid validation dev", "test": "test testing"})
_VIEWS = _words({"CC": "cc craniocaudal", "MLO": "mlo mediolateraloblique"})
# In these columns a 1 is no cancer: BI-RADS 1 is a negative mammogram.
_BIRADS = re.compile("birads|assessment")
_INVERTED = re.compile("(is)?(benign|normal|negative|healthy)")


@dataclass(slots=True, eq=False)
class Row:
    """One row. A role that the table lacks or leaves empty is ""."""

    table: Path
    number: int
    extra: dict[str, str]
    patient: str = ""
    study: str = ""
    accession: str = ""
    date: str = ""
    laterality: str = ""  # L, R, or LR for both
    label: str = ""  # a place in the task's classes, or SKIP
    path: str = ""
    view: str = ""
    split: str = ""

    @property
    def place(self) -> str:
        return f"{self.table.name}, row {self.number}"

    def drop_extras(self, pattern: str) -> None:
        self.extra = {name: value for name, value in self.extra.items() if not re.search(pattern, name)}

    def __str__(self) -> str:
        cells = (f"{role} {getattr(self, role)}" for role in (*_KEYS, "date", "laterality") if getattr(self, role))
        return f"{self.place} ({', '.join(cells)})"


def read_rows(path: Path, rules: Rules) -> list[Row]:
    """Read a label table. An unknown word, or a doubt about a column, is an error that names it."""
    known = _KNOWN | {plain(name) for name in rules.columns.values()}
    table = read_table(path, known, sheet=rules.sheet, encoding=rules.encoding)
    roles = _find_roles(table, rules)
    extras = {index: name for index, name in enumerate(table.columns) if name and index not in roles.values()}
    labels = label_words(table.columns[roles["label"]], rules.label_map, rules.classes) if "label" in roles else {}
    spellings = {index: _usual_spellings(table, index) for index in extras}
    rows = []
    for number, written in table.lines:
        cells = [unicodedata.normalize("NFC", cell) for cell in written]  # An accent can be typed in two ways.
        extra = {name: spellings[index][written[index]] for index, name in extras.items() if written[index]}
        row = Row(path, number, extra, **{role: cells[index] for role, index in roles.items()})
        if not any(getattr(row, role) for role in _KEYS):
            if row.label:
                raise InputError(f"{row.place} has a label but no {' or '.join(r for r in _KEYS if r in roles)}.")
            continue
        _interpret(row, labels, table.columns[roles.get("label", 0)], rules.classes)
        rows.append(row)
    if "path" in roles and (others := Counter(row.view for row in rows if row.view not in ("", *VIEWS))):
        counts = ", ".join(f"{view!r} ({count})" for view, count in others.most_common(8))
        logger.warning("%s lists views that are neither CC nor MLO, and are left out: %s.", path.name, counts)
    return rows


def _usual_spellings(table: Table, index: int) -> dict[str, str]:
    """Each value of a column in its commonest spelling, so that "NORTH" and "North." are one subgroup."""
    counts = Counter(cells[index] for _, cells in table.lines)
    usual: dict[str, str] = {}
    return {
        value: usual.setdefault(
            unicodedata.normalize("NFKC", value).casefold().rstrip("."), unicodedata.normalize("NFC", value)
        )
        for value in sorted(counts, key=lambda value: (-counts[value], value))
    }


def _interpret(row: Row, labels: Mapping[str, str], label_column: str, task: Task) -> None:
    for role in _KEYS:
        if re.fullmatch(r"\d([.,]\d+)?[Ee]\+\d+", value := getattr(row, role)):
            raise InputError(
                f"{row.place}: the {role} {value} is a long ID that a spreadsheet has rounded. "
                "Export the table again with that column as text."
            )
    for role, words in (("laterality", SIDES), ("split", _SECTIONS)):
        if value := getattr(row, role):
            if _word(value) not in words:
                raise InputError(
                    f"{row.place}: {value!r} is not a {role}. Use one of: {', '.join(words)}. If another column or "
                    f"none holds the {role}, pass --columns {role}=NAME or --columns {role}={NO_COLUMN}."
                )
            setattr(row, role, words[_word(value)])
    if row.view:
        side, view = _word(row.view)[:1].upper(), _word(row.view)[1:]
        if side in ("L", "R") and view in _VIEWS:
            if row.laterality not in ("", side):
                raise InputError(f"{row.place}: the view {row.view} is not of the side {row.laterality}.")
            row.laterality, row.view = side, view
        row.view = _VIEWS.get(_word(row.view), row.view.upper())
    if row.label:
        meaning = meaning_of(row.label, labels)
        if meaning is None:
            advice = f"Correct it, or give it a class or skip, as in --label-map '{row.label}=skip'."
            if task == DEFAULT_TASK:
                advice = (
                    "Correct it, or give each value 0 (benign), 1 (suspicious) or skip with --label-map. For BI-RADS: "
                    "--label-map 0=skip,1=skip,2=0,3=skip,4=1,5=1,6=skip. For other classes: --classes A,B,C,D"
                )
            raise InputError(
                f"{row.place}: the label {row.label!r} in column {label_column!r} is not one of: {', '.join(labels)}. "
                + advice
            )
        row.label = meaning


def meaning_of(cell: str, words: Mapping[str, str]) -> str | None:
    """What `words` make of a cell, however it is spelled. BI-RADS 4A is 4 unless it has a meaning of its own."""
    return words.get(_word(cell)) or words.get(re.sub("^4[abc]$", "4", _word(cell)))


@lru_cache(maxsize=1024)
def _word(cell: str) -> str:
    """A value without the ways of spelling it: "BI-RADS 4A" is "4a", and "1.0" is "1". "-1" and "1?" are not "1"."""
    text = re.sub(r"^(bi.?rads|density|acr)\W*(?=\d|[a-d]$)", "", unicodedata.normalize("NFKC", cell).casefold())
    if re.search(r"\d", text):
        return re.sub(r"^(\d+)([.,]0*)?(e\+0+)?$", r"\1", text).replace(" ", "")
    return re.sub(r"[\s_/.-]+", "", text) or text


def label_words(column: str, label_map: Mapping[str, str], task: Task) -> dict[str, str]:
    """The label, or SKIP, that each word in a label column stands for."""
    return _cancer_words(column, label_map) if task == DEFAULT_TASK else _class_words(label_map, task)


def _class_words(label_map: Mapping[str, str], task: Task) -> dict[str, str]:
    names = {_word(name): str(label) for label, name in enumerate(task.classes)}
    if len(names) < len(task.classes):
        raise InputError(f"--classes: some of {task} differ only in spelling, so a table could not tell them apart.")
    return names | _mapped(label_map, names, f"one of {task}, or to skip")


def _mapped(label_map: Mapping[str, str], targets: Mapping[str, str], wanted: str) -> dict[str, str]:
    mapped = {}
    for value, target in label_map.items():
        meaning = SKIP if target.lower() in (SKIP, "none") else targets.get(_word(target))
        if meaning is None:
            raise InputError(f"--label-map: {value} must map to {wanted}; got {target!r}.")
        mapped[_word(value)] = meaning
    return mapped


def _cancer_words(column: str, label_map: Mapping[str, str]) -> dict[str, str]:
    mapped = _mapped(label_map, _LABELS, "0, 1 or skip")
    if _BIRADS.search(plain(column)) or _INVERTED.fullmatch(plain(column)):
        if not mapped:
            raise InputError(
                f"In a column named {column!r}, 1 does not mean suspicious. Say what each value means with "
                "--label-map, as in --label-map 1=skip,2=0,3=skip,4=1,5=1 for BI-RADS, or keep the values "
                "as classes with --classes."
            )
        return mapped
    if any(word[:1].isdigit() for word in mapped):  # A scale of the user's own: 0 and 1 lose their usual meaning.
        return {word: meaning for word, meaning in _LABELS.items() if not word.isdigit()} | mapped
    return _LABELS | mapped


def _find_roles(table: Table, rules: Rules) -> dict[str, int]:
    roles = {role: _named(table, role, name) for role, name in rules.columns.items() if name.lower() != NO_COLUMN}
    free = {index: plain(name) for index, name in enumerate(table.columns) if index not in roles.values()}
    own_words = rules.label_map or rules.classes != DEFAULT_TASK
    for role, tiers in COLUMN_NAMES.items():
        if role in rules.columns:
            continue
        sure, likely = ([index for index, name in free.items() if name in tier.split()] for tier in tiers)
        if role == "label" and not own_words:
            sure = _without_free_text(table, sure)
        grades = [index for index, name in free.items() if role == "label" and _BIRADS.search(name)]
        # Beside a path, a BI-RADS column is the label only when the user maps it.
        describes_images = "path" in roles or any(name in COLUMN_NAMES["path"][0].split() for name in free.values())
        if found := sure or likely or (grades if own_words or not describes_images else []):
            roles[role] = only_column(table, role, found)
    have = f"Its columns are: {', '.join(filter(None, table.columns))[:500]}."
    if not roles.keys() & set(_KEYS):
        raise InputError(
            f"{table.path} has no patient, study, accession or path column. {have} Name one, as in "
            "--columns patient=NAME. A table needs a header row, and commas, semicolons or tabs between its cells."
        )
    if not roles.keys() & {"label", "path"} and not rules.patients_from_table and "label" not in rules.columns:
        raise InputError(
            f"{table.path} has no label column. {have} Name it with --columns label=NAME, or pass --columns "
            f"label={NO_COLUMN} if it has none. A column for each side must become a row for each breast."
        )
    if "label" in roles:
        _check_unused_columns(table, roles, rules)
    return roles


def _values(table: Table, index: int) -> set[str]:
    return {_word(cell) for cell in {cells[index] for _, cells in table.lines} if cell}


def _without_free_text(table: Table, found: list[int]) -> list[int]:
    """A column called "label" has no rival in a diagnosis that is written in other words."""
    if not any(plain(table.columns[index]) == "label" for index in found):
        return found
    return [i for i in found if plain(table.columns[i]) == "label" or _values(table, i) <= _LABELS.keys()]


def _check_unused_columns(table: Table, roles: Mapping[str, int], rules: Rules) -> None:
    """Stop where a column that has no role looks like the side, or like the one that --label-map is meant for."""
    needs_side = not {"laterality", "path"} & roles.keys() and "laterality" not in rules.columns
    mapped = set() if "label" in rules.columns else set(map(_word, rules.label_map)) - _values(table, roles["label"])
    for index, name in enumerate(table.columns):
        if index in roles.values():
            continue
        if needs_side and (sides := {SIDES.get(word) for word in _values(table, index)}) & {"L", "R"} and all(sides):
            raise InputError(
                f"{table.path}: the column {name!r} looks like the side. Pass --columns 'laterality={name}' if it is "
                f"the side that the label belongs to, or else --columns laterality={NO_COLUMN}."
            )
        if mapped and _BIRADS.search(plain(name)) and mapped & {word.rstrip("abc") for word in _values(table, index)}:
            raise InputError(
                f"{table.path}: --label-map fits the column {name!r}, but the label would come from "
                f"{table.columns[roles['label']]!r}. Choose with --columns label=NAME."
            )


def _named(table: Table, role: str, name: str) -> int:
    exact = [index for index, column in enumerate(table.columns) if column == name]
    found = exact or [index for index, column in enumerate(table.columns) if plain(column) == plain(name)]
    if not found:
        raise InputError(f"{table.path} has no column {name!r} for the {role}. {suggest(name, table.columns)}")
    return only_column(table, role, found)


def only_column(table: Table, role: str, found: list[int]) -> int:
    if any(cells[index] != cells[found[0]] for _, cells in table.lines for index in found[1:]):
        names = [table.columns[index] for index in found]
        fix = f"Choose with --columns {role}=NAME." if len(set(names)) > 1 else "Rename all but one."
        raise InputError(
            f"{table.path}: the {role} could be in any of the columns {', '.join(map(repr, names))}. {fix}"
        )
    return found[0]
