"""The public data sets, each as it is downloaded. To add one, add an entry to `DATASETS`."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from monai_mvfusion.cohort.tables.cbis import find_cbis_masks, fix_cbis_header, fix_cbis_row
from monai_mvfusion.cohort.tables.lesions import Boxes
from monai_mvfusion.cohort.tables.rows import Row
from monai_mvfusion.errors import InputError, check_choice
from monai_mvfusion.imaging import Header

logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class PublicSet:
    """What sets a data set apart from a hospital's export, for which the defaults stand.

    Attributes:
        tables: The names of its label tables, as lower-case patterns.
        optional_tables: Those whose absence is worth no warning.
        lesion_table: The name of its table of boxes, if it has one.
        find_masks: Finds each image's boxes from the headers of all its files, for a set that has masks.
        rules: Its values for the options of `Rules`.
        fix_header: Gives a header the patient, side and view that the set keeps elsewhere.
        fix_row: Changes a row in place.
        extra: What else travels with a breast, from its patient's ID.
    """

    tables: Sequence[str] = ()
    optional_tables: Sequence[str] = ()
    lesion_table: str | None = None
    find_masks: Callable[[Sequence[Header]], Boxes] = lambda headers: {}
    rules: Mapping[str, Any] = field(default_factory=dict)
    fix_header: Callable[[Header], Header] = lambda header: header
    fix_row: Callable[[Row], None] = lambda row: None
    extra: Callable[[str], dict[str, str]] = lambda patient: {}

    def find_tables(self, folder: Path, files: Sequence[Path]) -> list[Path]:
        """The set's tables among the `files` of `folder`, or else in the two folders above it."""
        found = _find_named((*self.tables, *self.optional_tables), folder, files)
        missing = ", ".join(pattern for pattern in self.tables if not found[pattern])
        if not any(found.values()):
            raise InputError(f"Found no {missing} in {folder} or just above it. Say where it is with --labels.")
        if missing:
            logger.warning("Found no %s in %s: labels may be missing or incomplete.", missing, folder)
        return [path for path in found.values() if path]

    def find_lesion_table(self, label_tables: Sequence[Path]) -> Path | None:
        """The set's table of boxes, which lies beside its label table."""
        if not self.lesion_table:
            return None
        folder = label_tables[0].parent
        if not (found := _find_named([self.lesion_table], folder, list(folder.iterdir()))[self.lesion_table]):
            logger.warning("Found no %s in %s, so the list has no lesions.", self.lesion_table, folder)
        return found


def _find_named(patterns: Sequence[str], folder: Path, files: Sequence[Path]) -> dict[str, Path | None]:
    above = [path for parent in folder.parents[:2] for path in sorted(parent.glob("*.*"))]
    inside = sorted((path for path in files if _is_table(path)), key=lambda path: (len(path.parts), path))
    return {
        pattern: next((path for path in (*inside, *above) if _is_named(path, pattern)), None) for pattern in patterns
    }


def _is_table(path: Path) -> bool:
    return path.name.lower().endswith((".csv", ".xlsx"))


def _is_named(path: Path, pattern: str) -> bool:
    return _is_table(path) and fnmatchcase(path.name.lower(), pattern)


DATASETS = {
    "vindr": PublicSet(
        tables=["breast-level_annotations.csv"],
        lesion_table="finding_annotations.csv",
        rules={
            "columns": {"path": "image_id", "study": "study_id", "label": "breast_birads"},
            "label_map": {"1": "skip", "2": "0", "3": "skip", "4": "1", "5": "1"},
            "patient_key": "study",
            "prefer_table": True,
        },
        fix_row=lambda row: row.drop_extras("series_id|height|width"),
    ),
    "cmmd": PublicSet(
        tables=["cmmd_clinicaldata*"],
        rules={"columns": {"patient": "ID1", "label": "classification"}},
        extra=lambda patient: {"subset": patient.partition("-")[0]},
    ),
    "cbis-ddsm": PublicSet(
        tables=[f"{lesion}?case?description?{part}?set*" for lesion in ("calc", "mass") for part in ("train", "test")],
        rules={"patient_key": "header", "study_key": "patient", "any_lesion": True},
        find_masks=find_cbis_masks,
        fix_header=fix_cbis_header,
        fix_row=fix_cbis_row,
    ),
    "rsna": PublicSet(
        tables=["train.csv"],
        optional_tables=["test.csv"],
        rules={"columns": {"path": "image_id"}, "study_key": "patient", "prefer_table": True},
        fix_row=lambda row: row.drop_extras("prediction_id"),
    ),
}


def get_dataset(name: str | None) -> PublicSet:
    if name is None:
        return PublicSet()
    name = {key.lower(): key for key in DATASETS}.get(str(name).lower(), name)
    check_choice("--dataset", name, DATASETS)
    return DATASETS[name]
