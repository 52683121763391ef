"""Find what a table's IDs and paths name in the archive, and fill in headers from the rows that name a file."""

import logging
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from monai_mvfusion.cohort.datalist import VIEWS
from monai_mvfusion.cohort.rules import Rules
from monai_mvfusion.cohort.tables.rows import Row
from monai_mvfusion.errors import InputError
from monai_mvfusion.imaging import Header

logger = logging.getLogger(__name__)

NamedFile = tuple[Row, Path]
_FILLED = ("patient", "study", "accession", "laterality", "view")


class IdMatcher:
    """The archive's IDs of one kind, looked up as a table spells them.

    Case and a trailing ".0" are forgiven where only one ID fits. Lost leading zeros are forgiven only on request,
    since 007 and 7 can be two people.
    """

    def __init__(self, in_archive: Iterable[str | None], in_table: Iterable[str], rules: Rules) -> None:
        self._ids = set(filter(None, in_archive))
        self._listed = set(in_table)
        self._ignore_zeros = rules.ignore_leading_zeros
        self._alike: defaultdict[str, list[str]] = defaultdict(list)
        for name in sorted(self._ids):
            self._alike[_spelling(name).lstrip("0")].append(name)

    def find(self, name: str, row: Row) -> str | None:
        if name in self._ids:
            return name
        alike = self._alike.get(_spelling(name).lstrip("0"), [])
        same = [other for other in alike if _spelling(other) == _spelling(name)]
        # An ID that has a row of its own is not what this row meant.
        found = same or [other for other in alike if other not in self._listed]
        if len(found) > 1:
            raise InputError(f"{row.place}: {name} could be any of {', '.join(found[:5])}. Write the ID in full.")
        if found and not same and not self._ignore_zeros:
            raise InputError(
                f"{row.place}: no image has the ID {name}, but some have {found[0]}. Spreadsheets drop leading zeros. "
                "Export that column as text, or pass --ignore-leading-zeros if the two are the same."
            )
        return found[0] if found else None


class FileFinder:
    """Finds the file that a row names: by its path from `root` or from the table, or by its bare name or UID."""

    def __init__(self, headers: Sequence[Header], root: Path) -> None:
        self._root = root
        self._by_path = {str(header.path): header for header in headers}

    def find(self, row: Row) -> list[Path]:
        """No file, one, or the copies of one DICOM image."""
        written = row.path.replace("\\", "/")
        places = [os.path.normpath(base / written) for base in (self._root, row.table.parent)]
        if exact := [self._by_path[place].path for place in places if place in self._by_path]:
            return exact[:1]
        if "/" in written:
            keys = [(_fold(place), "") for place in (*places, *map(os.path.realpath, places))]
        else:
            owners = [*filter(None, (row.study, row.patient)), ""]
            keys = [(name, owner) for name in (_fold(written), _spelling(written)) for owner in owners]
        found = next(filter(None, map(self._by_name.get, keys)), [])
        found = [header for header in found if header.format] or found  # 1.png, not the 1.json beside it
        if len({header.instance or header.path for header in found}) > 1:
            raise InputError(
                f"{row.place}: {row.path} could be {found[0].path} or {found[-1].path}. Give its whole path."
            )
        return [header.path for header in found]

    @cached_property
    def _by_name(self) -> dict[tuple[str, str], list[Header]]:
        """Files by name and, where many share a name such as CC.png, also by whose they are."""
        root, real_root = str(self._root), os.path.realpath(self._root)
        index: defaultdict[tuple[str, str], list[Header]] = defaultdict(list)
        for path, header in self._by_path.items():
            names = (path, real_root + path.removeprefix(root), header.path.name, header.path.stem, header.instance)
            for name in {_fold(name) for name in names if name}:
                index[name, ""].append(header)
        for (name, _), group in [entry for entry in index.items() if len(entry[1]) > 1]:
            for header in group:
                for owner in {header.patient, header.study, *header.path.parts[len(self._root.parts) : -1]}:
                    if owner:
                        index[name, owner].append(header)
        return index


def fill_headers(headers: Sequence[Header], named: Sequence[NamedFile], rules: Rules) -> dict[Path, Header]:
    """Each file's header, with what it lacks taken from the rows that name it."""
    filled = {header.path: header for header in headers}
    patients = IdMatcher((header.patient for header in headers), (row.patient for row, _ in named), rules)
    first_rows: dict[Path, Row] = {}
    spellings: dict[tuple[str, ...], Row] = {}
    overruled: list[str] = []
    for row, path in named:
        _check_agree(first_rows.setdefault(path, row), row)
        header = filled[path]
        said: dict[str, Any] = {role: value for role in _FILLED if (value := getattr(row, role))}
        if row.patient and (not header.patient or rules.prefer_table or rules.patients_from_table):
            _check_spelling(spellings, row, "patient")
        elif row.patient and rules.patient_key in (None, "header"):
            said["patient"] = patients.find(row.patient, row) or row.patient
        else:
            said.pop("patient", None)  # The user's key will replace both.
        if row.study and (not header.study or rules.prefer_table):
            _check_spelling(spellings, row, "study")
        for conflict in _conflicts(header, said, rules):
            overruled.append(f"{row.place} gives {conflict}")
            if not rules.prefer_table:
                raise InputError(f"{overruled[-1]}. Correct the row, or pass --prefer-table if it is right.")
        if not rules.prefer_table:  # A table's own names for visits must not join two studies.
            said = {role: value for role, value in said.items() if role == "patient" or not getattr(header, role)}
        filled[path] = replace(header, study_date=header.study_date or row.date, **said)
    if overruled:
        logger.warning("The table overrules a header %d times. The first: %s.", len(overruled), overruled[0])
    return filled


def _conflicts(header: Header, said: Mapping[str, str], rules: Rules) -> Iterator[str]:
    if header.excluded or not {header.view, said.get("view")}.intersection(VIEWS):
        return  # The image is skipped whoever is right.
    for role in ("laterality", "view") if rules.patients_from_table else ("patient", "laterality", "view"):
        if (held := getattr(header, role)) and said.get(role, held) != held:
            yield f"the {role} {said[role]}, but the header of {header.path} says {held}"


def _check_spelling(seen: dict[tuple[str, ...], Row], row: Row, role: str) -> None:
    """Two spellings of one ID would part a pair, or put one patient on both sides of the split."""
    name = getattr(row, role)
    first = seen.setdefault((role, row.patient if role == "study" else "", _spelling(name).rstrip(".")), row)
    if getattr(first, role) != name:
        raise InputError(
            f"{first.place} has the {role} {getattr(first, role)!a} and row {row.number} has {name!a}. "
            f"Spell one {role} one way."
        )


def _check_agree(first: Row, row: Row) -> None:
    if row.laterality == "LR":
        raise InputError(f"{row.place}: one image cannot be of both sides. Write L or R.")
    for role in _FILLED:
        if getattr(first, role) != getattr(row, role):
            raise InputError(f"{first} and {row} name one file, but differ in its {role}.")


def _fold(text: str) -> str:
    # macOS stores accents decomposed, and it and Windows ignore case.
    return unicodedata.normalize("NFKC", text).casefold()


def _spelling(name: str) -> str:
    return re.sub(r"^(\d+)\.0$", r"\1", _fold(name))
