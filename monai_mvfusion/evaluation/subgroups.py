"""Divide breasts by one of the user's extra columns, into few enough groups to read."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

MAX_GROUPS = 12
BLANK, OTHER = "(blank)", "(other values)"
_MIN_BREASTS_TO_NAME = 10
# Longer runs of digits are identifiers or dates, whose quartiles mean nothing.
QUANTITY = re.compile(r"[-+]?\d{1,5}(\.\d+)?")


def group_values(values: Sequence[str]) -> tuple[dict[str, list[int]], str | None]:
    """The positions that belong to each group, in reading order, and a note if values were merged or left out."""
    counts = Counter(value for value in values if value)
    numeric = all(QUANTITY.fullmatch(value) for value in counts)
    note = None
    if len(counts) <= MAX_GROUPS:
        names = {value: value for value in sorted(counts, key=float if numeric else str)}
    elif numeric:
        names, note = _quartiles(counts), "numbers, divided at their quartiles"
    else:
        common = [value for value, count in counts.most_common(MAX_GROUPS - 1) if count >= _MIN_BREASTS_TO_NAME]
        if not common:
            return {}, f"not divided: none of its {len(counts)} values has {_MIN_BREASTS_TO_NAME} breasts"
        names = {value: value for value in sorted(common)}
        note = f"{len(counts) - len(common)} rarer values are pooled"

    members = defaultdict(list)
    for position, value in enumerate(values):
        members[names.get(value, OTHER) if value else BLANK].append(position)
    return {name: members[name] for name in (*names.values(), OTHER, BLANK) if name in members}, note


def _quartiles(counts: Counter[str]) -> dict[str, str]:
    cuts = np.quantile([float(value) for value in counts.elements()], [0.25, 0.5, 0.75], method="lower")
    bands = defaultdict(list)
    for value in sorted(counts, key=float):
        bands[np.searchsorted(cuts, float(value))].append(value)
    return {value: f"{band[0]} to {band[-1]}" if band[1:] else value for band in bands.values() for value in band}
