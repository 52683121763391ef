"""The choices that a user makes about an archive and its table, checked on entry."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Self

from monai_mvfusion.errors import InputError, check_option, flag, suggest
from monai_mvfusion.task import DEFAULT_TASK, Task
from monai_mvfusion.validation import checked

ROLES = ("patient", "study", "accession", "date", "laterality", "label", "path", "view", "split")
NO_COLUMN = "none"

_CHOICES = {
    "patient_key": ("header", "study", "folder:N", "column:NAME"),
    "study_key": ("header", "accession", "date", "patient", "folder:N"),
    "side_rule": ("both", "benign", "skip"),
    "visit_rule": ("all", "latest", "earliest", "skip"),
}


@dataclass(frozen=True, kw_only=True)
class Rules:
    """The options that `build_datalist` and `find_breasts` share. Each also takes the text that a user types.

    Attributes:
        columns: The table's column for a role, as in "patient=MRN,label=Pathology". "date=none" turns a role off.
        classes: The classes, lowest first, as in "A,B,C,D". Benign and suspicious by default.
        label_map: Label values to a class or skip, as in "1=skip,2=0,3=skip,4=1,5=1".
        sheet: The sheet to read, where a workbook has several tables.
        encoding: The encoding of a CSV file.
        patient_key: What names a patient: header, study, folder:N (the Nth folder level) or column:NAME.
        study_key: What names a visit: header, accession, date, patient (one visit each) or folder:N.
        side_rule: For a label with no side where both breasts are there: both, benign (only benign labels go to
            both) or skip.
        visit_rule: For a label with no study where there are several: all, latest, earliest or skip.
        any_lesion: Rows are lesions, and a breast has the highest class among its rows.
        prefer_table: Where a row that names an image disagrees with its header, the row is right.
        ignore_leading_zeros: Match 123 in the table to 00123 in a header.
    """

    columns: Mapping[str, str] = field(default_factory=dict)
    classes: Task = DEFAULT_TASK
    label_map: Mapping[str, str] = field(default_factory=dict)
    sheet: str | None = None
    encoding: str = "utf-8-sig"
    patient_key: str | None = None
    study_key: str | None = None
    side_rule: str | None = None
    visit_rule: str | None = None
    any_lesion: bool = False
    prefer_table: bool = False
    ignore_leading_zeros: bool = False

    @classmethod
    def parse(cls, options: Mapping[str, Any], defaults: Mapping[str, Any]) -> Self:
        """`options` on top of a data set's `defaults`. None means that an option was not given."""
        known = {each.name: each.type for each in fields(cls)}
        values = dict(defaults)
        for name, value in options.items():
            check_option(name, known)
            if value is None:
                continue
            if name == "columns":
                values[name] = {**defaults.get(name, {}), **_columns(value)}
            elif name == "classes":
                values[name] = Task.parse(value)
            elif name == "label_map":
                values[name] = _pairs(name, value, "2=0,4=1,3=skip")
            elif known[name] is bool:
                values[name] = checked(bool, value, name=name)
            else:
                values[name] = _choice(name, str(value).strip()) if name in _CHOICES else str(value)
        if values.get("classes", DEFAULT_TASK) != DEFAULT_TASK and options.get("label_map") is None:
            values.pop("label_map", None)  # A data set's own map is for benign and suspicious.
        source, _, column = values.get("patient_key", "").partition(":")
        if source == "column":
            values["columns"] = {**values.get("columns", {}), "patient": column}
        return cls(**values)

    @property
    def patients_from_table(self) -> bool:
        return (self.patient_key or "").startswith("column:")


def _choice(name: str, value: str) -> str:
    form = re.sub(r"^column:.+", "column:NAME", re.sub(r"^folder:[1-9][0-9]{0,2}$", "folder:N", value))
    if form not in _CHOICES[name] or value == "folder:N":
        level = " N is a level: folder:1 means the folders directly in the image folder." if "folder" in value else ""
        raise InputError(f"{flag(name)} cannot be {value!r}. Choose from: {', '.join(_CHOICES[name])}.{level}")
    return value


def _columns(value: object) -> dict[str, str]:
    pairs = _pairs("columns", value, "patient=MRN,label=Pathology")
    columns = {role.lower().replace("side", "laterality"): name for role, name in pairs.items()}
    for role in columns:
        if role not in ROLES:
            raise InputError(f"--columns has no role {role!r}. {suggest(role, ROLES)}")
    return columns


def _pairs(name: str, value: object, example: str) -> dict[str, str]:
    if isinstance(value, Mapping):
        return {str(key).strip(): str(target).strip() for key, target in value.items()}
    # A comma that no "=" follows is part of a column's name.
    parts = [part.rpartition("=") for part in re.split(r",(?=[^,]*=)", str(value).strip(", "))]
    pairs = {key.strip(): target.strip() for key, _, target in parts}
    if not (all(pairs) and all(pairs.values()) and len(pairs) == len(parts)):
        raise InputError(f"{flag(name)} takes NAME=VALUE pairs, each name once, such as {example}; got {value!r}.")
    return pairs
