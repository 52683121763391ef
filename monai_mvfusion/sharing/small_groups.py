"""What a model card may say of patients: nothing about a group so small that its members could be recognised."""

from collections.abc import Sequence

from monai_mvfusion.cohort.datalist import Item
from monai_mvfusion.cohort.splits import patient_groups
from monai_mvfusion.evaluation.subgroups import OTHER, group_values
from monai_mvfusion.task import Task

MIN_GROUP = 11  # patients; the cell size rule of the US Centers for Medicare & Medicaid Services


def count_patients(items: Sequence[Item]) -> int:
    return len(set(patient_groups(items))) if items else 0


def is_large_enough(items: Sequence[Item]) -> bool:
    return count_patients(items) >= MIN_GROUP


def section_counts(items: Sequence[Item], task: Task) -> list[int | None]:
    """Patients, breasts and the breasts of each class, with None for what is withheld.

    One small class withholds them all, or it could be had by subtraction.
    """
    totals: list[int | None] = [count_patients(items), len(items)] if is_large_enough(items) else [None, None]
    classes = [[item for item in items if item["label"] == label] for label in task.labels]
    shown = all(is_large_enough(members) for members in classes if members)
    return totals + [len(members) if shown else None for members in classes]


def large_groups(items: Sequence[Item], column: str) -> dict[str, list[Item]]:
    """`items` divided by an extra column. Every one is in a group, so the totals leave no remainder to work out.

    Small groups are pooled without their names. A pool that is still small takes in the smallest of the others.
    """
    values = [str(item.get("extra", {}).get(column, "")).strip() for item in items]
    places, _ = group_values(values)
    groups = {name: [items[place] for place in members] for name, members in _open_ended(places, values).items()}
    pool = groups.pop(OTHER, [])
    for name in sorted(groups, key=lambda name: count_patients(groups[name])):
        if not is_large_enough(groups[name]) or (pool and not is_large_enough(pool)):
            pool += groups.pop(name)
    return groups | {OTHER: pool} if groups and pool else groups


def _open_ended(groups: dict[str, list[int]], values: Sequence[str]) -> dict[str, list[int]]:
    """The ends of a range of numbers, such as the greatest age, are one patient's values."""
    bands = [name for name in groups if " to " in name and name not in values]
    names = {}
    for name in bands:
        low, high = name.split(" to ")
        if float(high) == max(map(float, filter(None, values))):
            names[name] = f"{low} and above"
        elif float(low) == min(map(float, filter(None, values))):
            names[name] = f"up to {high}"
    return {names.get(name, name): members for name, members in groups.items()}
