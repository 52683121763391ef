"""Seeded, stratified splits that keep a patient, and patients who share an image, together."""

import hashlib
import os
from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Sequence

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from monai_mvfusion.cohort.datalist import SPLIT_SECTIONS, VIEWS, DataList, Item, describe
from monai_mvfusion.errors import InputError


def check_no_leak(datalist: DataList) -> None:
    """Refuse a list in which a patient, a file or an image's pixels are in two of training, validation and test."""
    seen: dict[tuple[str, str], tuple[str, Item]] = {}
    for section in SPLIT_SECTIONS:
        for item in datalist.sections[section]:
            for kind, value in identities(item, str(datalist.root)):
                first_section, first = seen.setdefault((kind, value), (section, item))
                if first_section != section:
                    what = f"The same image ({describe(first)}; {describe(item)})"
                    raise InputError(
                        f"{what if kind == 'pixels' else f'The {kind} {value}'} is in both {first_section} and "
                        f"{section}, which would inflate the scores. Keep it in one section, or make the list again "
                        "with `mvfusion index`."
                    )


def patient_groups(items: Sequence[Item]) -> list[int]:
    """A number for each item, from 0 up. One patient, or patients who share an image, get one number."""
    first: dict[tuple[str, str], int] = {}
    links = [(index, first.setdefault(mark, index)) for index, item in enumerate(items) for mark in identities(item)]
    ends = np.array(links, dtype=int).reshape(-1, 2).T
    graph = coo_array((np.ones(len(links)), tuple(ends)), shape=(len(items), len(items)))
    return connected_components(graph, directed=False)[1].tolist()


def split_items(items: Sequence[Item], shares: Sequence[float], *, seed: int) -> list[list[Item]]:
    """Deal labelled items into parts of about `shares`, class by class. Each part keeps the order of `items`.

    Every part with a share gets two or more classes whenever the data allows, and the earlier parts are served first.
    The result depends on the patients, labels and seed, not on file names or order.
    """
    if not shares or min(shares) < 0 or not 0 < sum(shares) < float("inf"):
        raise InputError(f"The shares of a split must be zero or more, and not all zero; got {list(shares)}.")
    groups = patient_groups(items)
    labels: defaultdict[int, Counter[int]] = defaultdict(Counter)
    names: dict[int, str] = {}
    for item, group in zip(items, groups, strict=True):
        labels[group][item["label"]] += 1
        patient: str = item["patient"]
        names[group] = min(names.get(group, patient), patient)
    order = sorted(labels, key=lambda group: hashlib.sha256(f"{seed} {names[group]!a}".encode()).digest())

    open_parts = [part for part, share in enumerate(shares) if share]
    part_of = _one_of_each_class(order, labels, open_parts)
    filled: list[Counter[int]] = [Counter() for _ in shares]
    for group, part in part_of.items():
        filled[part].update(labels[group])
    totals = Counter(item["label"] for item in items)

    def crowding(group: int, part: int) -> float:
        # Sainte-Laguë apportionment within each class.
        return (
            sum(n * (filled[part][label] + n / 2) / totals[label] for label, n in labels[group].items()) / shares[part]
        )

    # Large groups go first, so that the small ones can even out the parts.
    for group in sorted(order, key=lambda group: (-labels[group].total(), sum(labels[group].elements()))):
        if group not in part_of:
            part_of[group] = min((crowding(group, part), part) for part in open_parts)[1]
            filled[part_of[group]].update(labels[group])

    parts: list[list[Item]] = [[] for _ in shares]
    for item, group in zip(items, groups, strict=True):
        parts[part_of[group]].append(item)
    return parts


def fold_items(items: Sequence[Item], folds: int, *, seed: int) -> list[list[Item]]:
    """The held-out items of each of `folds` equal folds, grouped and stratified as `split_items` does."""
    if not isinstance(folds, int) or folds < 2:
        raise InputError(f"--folds must be a whole number of at least 2; got {folds!r}.")
    if folds > len(items) or not all(parts := split_items(items, [1] * folds, seed=seed)):
        patients = len(set(patient_groups(items)))
        raise InputError(f"{patients} labelled patients are too few for {folds} folds. Lower --folds.")
    return parts


def identities(item: Item, root: str = "") -> Iterator[tuple[str, str]]:
    """What an item may not share with an item of another section."""
    yield "patient", item["patient"]
    for view in VIEWS:
        if item.get(view):
            yield "file", os.path.normpath(os.path.join(root, item[view]))  # noqa: PTH118 (Path keeps "..")
    for digest in item.get("digests", {}).values():
        yield "pixels", digest


def _one_of_each_class(order: list[int], labels: dict[int, Counter[int]], parts: list[int]) -> dict[int, int]:
    """Start each part with a group of each class, or with one group that has several."""
    classes = sorted({label for counts in labels.values() for label in counts})
    pure = [deque(group for group in order if set(labels[group]) == {label}) for label in classes]
    mixed = deque(group for group in order if len(labels[group]) > 1)
    part_of = {}
    for part in parts:
        left = [queue for queue in pure if queue]
        for queue in [mixed] if mixed and len(left) < 2 else left:
            part_of[queue.popleft()] = part
    return part_of
