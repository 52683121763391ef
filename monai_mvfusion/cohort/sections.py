"""Put each breast in its section: the one that an earlier list or the table gives, or else one drawn by lot."""

import logging
import math
import re
from collections.abc import Iterable, Sequence
from typing import Any

from monai_mvfusion.cohort.datalist import SECTIONS, SPLIT_SECTIONS, DataList, Item, add_flag, describe
from monai_mvfusion.cohort.growth import (
    START_AFRESH,
    breast_id,
    earlier_sections,
    sections_by_breast,
    sections_by_patient,
)
from monai_mvfusion.cohort.patients.links import patient_groups
from monai_mvfusion.cohort.splits import split_items, split_newcomers
from monai_mvfusion.errors import InputError
from monai_mvfusion.task import DEFAULT_TASK, Task

logger = logging.getLogger(__name__)

Sections = dict[str, list[Item]]


def parse_shares(split: str | Sequence[float]) -> list[float]:
    """The shares of training, validation and test, from "70:15:15" or three numbers."""
    try:
        parts = re.split(r"[:,/]", split.strip("[]()")) if isinstance(split, str) else split
        shares = [float(part) for part in parts]
    except (TypeError, ValueError):
        shares = []
    if len(shares) != len(SPLIT_SECTIONS) or min(shares) < 0 or not 0 < sum(shares) < math.inf:
        raise InputError(f"--split takes the shares of training, validation and test, as in 70:15:15; got {split!r}.")
    return shares


def assign_sections(
    items: Sequence[Item],
    given: Sequence[str | None],
    shares: Sequence[float],
    *,
    seed: int,
    old: DataList | None = None,
    task: Task = DEFAULT_TASK,
) -> tuple[Sections, dict[str, Any]]:
    """The sections, and the list's `split`. `given` holds the section that the table names for each item, if any.

    Linked breasts go to one section. One that the table or `old` puts in another is set aside.
    """
    names_validation = "validation" in given
    given = [section if _is_usable(item) else None for item, section in zip(items, given, strict=True)]
    earlier = earlier_sections(items, old) if old else [None] * len(items)
    groups = patient_groups(items)
    # What a model may have learned from stays in training. Before there is one, the table's test set stays whole.
    kept = _first_of_each(groups, (sections and sections[1] for sections in earlier), SPLIT_SECTIONS)
    section_of = _first_of_each(groups, given, SPLIT_SECTIONS[::-1]) | kept
    was_in, reserved = (sections_by_breast(old), sections_by_patient(old)) if old else ({}, {})

    sections: Sections = {name: [] for name in SECTIONS}
    newcomers, not_for_test, set_aside = [], [], []
    for item, named, before, group in zip(items, given, earlier, groups, strict=True):
        section = section_of.get(group)
        if named == "training" and not names_validation and "validation" in (section, before and before[0]):
            named = "validation"
        if named and (was := was_in.get(breast_id(item), named)) != named:
            raise InputError(
                f"The table puts {describe(item)} in {named}, and the old list has it in {was}. Empty that cell of the "
                f"split column to keep the old section. {START_AFRESH}"
            )
        own = named or (before and before[0])
        if not _is_usable(item):
            sections["unlabelled"].append(item)
        elif not section:
            newcomers.append(item)
        elif own and own != section:
            add_flag(item, f"set aside to prevent a leak: in {own}, but its patient or image is in {section}")
            sections["unlabelled"].append(item)
            set_aside.append(item)
            if before and not named:
                reserved.setdefault(item["patient"], before[0])
        elif section == "training" and group not in kept and not names_validation and shares[0]:
            not_for_test.append(item)
        else:
            sections[section].append(item)

    if sections["validation"]:
        _deal(not_for_test, [*shares[:2], 0], sections, seed)
    elif not_for_test:
        training, sections["validation"] = split_items(not_for_test, shares[:2], seed=seed)
        sections["training"] += training
    _deal(newcomers, shares, sections, seed)
    place = {id(item): place for place, item in enumerate(items)}
    for members in sections.values():
        members.sort(key=lambda item: place[id(item)])

    if set_aside:
        logger.warning(
            "%d breasts are set aside, because their patient or image is also in another section. The first is %s.",
            len(set_aside),
            describe(set_aside[0]),
        )
    _warn_of_missing_classes(sections, shares, task)
    present = {item["patient"] for name in SPLIT_SECTIONS for item in sections[name]}
    reserved = {patient: name for patient, name in sorted(reserved.items()) if patient not in present}
    return sections, {"seed": seed, "shares": list(shares), "reserved": reserved}


def _is_usable(item: Item) -> bool:
    return "label" in item and "status" not in item


def _first_of_each(groups: Sequence[int], sections: Iterable[str | None], order: Sequence[str]) -> dict[int, str]:
    """For each group, the first in `order` among the sections of its members."""
    first: dict[int, str] = {}
    for group, section in zip(groups, sections, strict=True):
        if section:
            first[group] = min(first.get(group, section), section, key=order.index)
    return first


def _deal(items: Sequence[Item], shares: Sequence[float], sections: Sections, seed: int) -> None:
    if items:
        placed = [sections[name] if share else [] for name, share in zip(SPLIT_SECTIONS, shares, strict=True)]
        for name, part in zip(SPLIT_SECTIONS, split_newcomers(items, shares, placed, seed=seed), strict=True):
            sections[name] += part


def _warn_of_missing_classes(sections: Sections, shares: Sequence[float], task: Task) -> None:
    if not any(sections[name] for name in SPLIT_SECTIONS):
        return
    for name, share in zip(SPLIT_SECTIONS, shares, strict=True):
        present = {item["label"] for item in sections[name]}
        missing = [word for label, word in enumerate(task.classes) if label not in present]
        if share and missing:
            logger.warning(
                "The %s section has no %s breast, and needs every class. Label more patients, or change the split.",
                name,
                " and no ".join(missing),
            )
