"""Whom a model has seen, so that it is never scored on them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

from monai_mvfusion.cohort.datalist import Item
from monai_mvfusion.cohort.splits import identities, patient_groups
from monai_mvfusion.files import read_json, write_json
from monai_mvfusion.validation import Part, checked

UNKNOWN_OVERLAP = "Overlap with the training patients cannot be checked: some or all of them are not listed here."


@dataclass(frozen=True)
class Seen:
    """Patient IDs, files and pixel hashes. Not `complete` when the weights came from an export, which holds none."""

    trained: frozenset[str] = frozenset()
    validated: frozenset[str] = frozenset()
    complete: bool = True

    @classmethod
    def read(cls, path: Path) -> Self:
        if not path.exists():
            return cls(complete=False)
        data = checked(_SeenFile, read_json(path), where=f"{path}: ")
        return cls(data.trained, data.validated, data.complete)

    def save(self, path: Path) -> None:
        marks = {"trained": sorted(self.trained), "validated": sorted(self.validated)}
        write_json(path, {"format": 1, "complete": self.complete} | marks)

    def plus(self, *, trained: Iterable[Item] = (), validated: Iterable[Item] = ()) -> Self:
        return type(self)(self.trained | _marks(trained), self.validated | _marks(validated), self.complete)


class _SeenFile(Part):
    format: Literal[1]
    complete: bool
    trained: frozenset[str]
    validated: frozenset[str]


def leave_out(items: Sequence[Item], marks: frozenset[str], *, match_ids: bool = True) -> tuple[list[Item], list[Item]]:
    """The items of patients who bear none of `marks`, and the rest."""
    if not checked(bool, match_ids, name="match_ids"):
        marks = frozenset(mark for mark in marks if not mark.startswith("patient:"))
    groups = patient_groups(items)
    known = {group for item, group in zip(items, groups, strict=True) if not marks.isdisjoint(_marks([item]))}
    kept = [item for item, group in zip(items, groups, strict=True) if group not in known]
    return kept, [item for item, group in zip(items, groups, strict=True) if group in known]


def _marks(items: Iterable[Item]) -> frozenset[str]:
    return frozenset(f"{kind}:{value}" for item in items for kind, value in identities(item))
