"""Put each breast in its section, by a seeded split or by the one that the table gives."""

import logging
import math
import re
from collections.abc import Sequence

from monai_mvfusion.cohort.audit import add_flag
from monai_mvfusion.cohort.datalist import SECTIONS, SPLIT_SECTIONS, Item, describe
from monai_mvfusion.cohort.splits import patient_groups, split_items
from monai_mvfusion.errors import InputError
from monai_mvfusion.task import DEFAULT_TASK, Task

logger = logging.getLogger(__name__)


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
    items: Sequence[Item], given: Sequence[str | None], shares: Sequence[float], *, seed: int, task: Task = DEFAULT_TASK
) -> dict[str, list[Item]]:
    """Split the usable, labelled items. `given` holds the section that the table names for each, if any."""
    sections: dict[str, list[Item]] = {name: [] for name in SECTIONS}
    usable = []
    for item, section in zip(items, given, strict=True):
        if "label" in item and "status" not in item:
            usable.append((item, section))
        else:
            sections["unlabelled"].append(item)
    if any(section for _, section in usable):
        _follow_table(usable, sections)
        if not sections["validation"] and shares[0]:
            sections["training"], sections["validation"] = split_items(sections["training"], shares[:2], seed=seed)
    else:
        sections |= zip(SPLIT_SECTIONS, split_items([item for item, _ in usable], shares, seed=seed), strict=True)

    for name, share in zip(SPLIT_SECTIONS, shares, strict=True):
        present = {item["label"] for item in sections[name]}
        missing = [word for label, word in enumerate(task.classes) if label not in present]
        if usable and share and missing:
            logger.warning(
                "The %s section has no %s breast, and needs every class. Label more patients, or change the split.",
                name,
                " and no ".join(missing),
            )
    return sections


def _follow_table(usable: Sequence[tuple[Item, str | None]], sections: dict[str, list[Item]]) -> None:
    """Keep the table's test set whole, and set aside whatever would leak into it or into validation."""
    groups = patient_groups([item for item, _ in usable])
    furthest: dict[int, str] = {}
    for (item, section), group in zip(usable, groups, strict=True):
        if section is None:
            raise InputError(
                f"The table's split column is empty for {describe(item)}. Fill it in, or pass --columns split=none."
            )
        furthest[group] = max(furthest.get(group, section), section, key=SPLIT_SECTIONS.index)
    leaks = 0
    for (item, section), group in zip(usable, groups, strict=True):
        if section == furthest[group]:
            sections[furthest[group]].append(item)
        else:
            add_flag(
                item, f"set aside to prevent a leak: in {section}, but its patient or image is in {furthest[group]}"
            )
            sections["unlabelled"].append(item)
            leaks += 1
    if leaks:
        logger.warning("The given split shares patients or images between sections: %d breasts are set aside.", leaks)
