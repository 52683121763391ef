"""Seeded, stratified splits that keep a patient, and patients who share an image, together."""

import hashlib
from collections import Counter, defaultdict, deque
from collections.abc import Mapping, Sequence
from itertools import accumulate

from monai_mvfusion.cohort.datalist import SPLIT_SECTIONS, DataList, Item, describe
from monai_mvfusion.cohort.patients.links import folded, identities, patient_groups
from monai_mvfusion.errors import InputError

_NARROW_VALIDATION = 0.1


def check_no_leak(datalist: DataList) -> None:
    """Refuse a list in which a patient, a file or an image's pixels are in two of training, validation and test."""
    seen: dict[tuple[str, str], tuple[str, Item]] = {}
    for section in SPLIT_SECTIONS:
        for item in datalist.sections[section]:
            for kind, value in identities(item, str(datalist.root)):
                first_section, first = seen.setdefault(folded((kind, value)), (section, item))
                if first_section != section:
                    what = f"The same {'UID' if kind == 'uid' else 'image'} ({describe(first)}; {describe(item)})"
                    if kind in ("patient", "file"):
                        what = f"The {kind} {value}"
                    raise InputError(
                        f"{what} is in both {first_section} and "
                        f"{section}, which would inflate the scores. Keep it in one section, or make the list again "
                        "with `mvfusion index`."
                    )


def split_items(items: Sequence[Item], shares: Sequence[float], *, seed: int) -> list[list[Item]]:
    """Deal labelled items into parts of about `shares`, class by class. Each part keeps the order of `items`.

    Every part with a share gets two or more classes whenever the data allows, and the earlier parts are served first.
    The result depends on the patients, labels and seed, not on file names or order.
    """
    if not shares or min(shares) < 0 or not 0 < sum(shares) < float("inf"):
        raise InputError(f"The shares of a split must be zero or more, and not all zero; got {list(shares)}.")
    groups, labels, lots = _draw_lots(items, seed)
    order = sorted(labels, key=lots.__getitem__)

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


def split_newcomers(
    items: Sequence[Item], shares: Sequence[float], placed: Sequence[Sequence[Item]], *, seed: int
) -> list[list[Item]]:
    """Deal labelled items into training, validation and test, so that with those already `placed` they near `shares`.

    The patients of each class stand in the order of their lots, which depend only on the ID and the seed. Validation
    lies between training and test, so a few more patients can push someone into or out of validation, but not across
    it. Where validation is too narrow for that, it is held over a fixed lot, and the sections' sizes give way.
    """
    groups, labels, lots = _draw_lots(items, seed)
    fixed_point = (shares[0] + shares[1] / 2) / sum(shares) if shares[0] and shares[2] else float(not shares[2])
    is_narrow = shares[1] < _NARROW_VALIDATION * sum(shares)
    filled = [Counter(item["label"] for item in part) for part in placed]
    part_of = {}
    for label in sorted({item["label"] for item in items}, reverse=True):
        order = sorted((group for group in labels if max(labels[group]) == label), key=lots.__getitem__)
        counts = _section_sizes(
            [labels[group][label] for group in order],
            # A patient goes with her highest class. The lowest comes last, and evens out the sections' sizes.
            [part.total() if label == 0 else part[label] for part in filled],
            shares,
            lacking=[bool(share) and not part[label] for share, part in zip(shares, filled, strict=True)],
            before_point=sum(lots[group] < fixed_point for group in order) if is_narrow else None,
        )
        for group, part in zip(order, [part for part, count in enumerate(counts) for _ in range(count)], strict=True):
            part_of[group] = part
            filled[part].update(labels[group])
    return [[item for item, group in zip(items, groups, strict=True) if part_of[group] == part] for part in range(3)]


def fold_items(items: Sequence[Item], folds: int, *, seed: int) -> list[list[Item]]:
    """The held-out items of each of `folds` equal folds, grouped and stratified as `split_items` does."""
    if not isinstance(folds, int) or folds < 2:
        raise InputError(f"--folds must be a whole number of at least 2; got {folds!r}.")
    if folds > len(items) or not all(parts := split_items(items, [1] * folds, seed=seed)):
        patients = len(set(patient_groups(items)))
        raise InputError(f"{patients} labelled patients are too few for {folds} folds. Lower --folds.")
    return parts


def _draw_lots(items: Sequence[Item], seed: int) -> tuple[list[int], Mapping[int, Counter[int]], dict[int, float]]:
    """Each item's group, and each group's labels and its lot, which lies between 0 and 1."""
    groups = patient_groups(items)
    labels: defaultdict[int, Counter[int]] = defaultdict(Counter)
    names: dict[int, str] = {}
    for item, group in zip(items, groups, strict=True):
        labels[group][item["label"]] += 1
        patient: str = item["patient"]
        names[group] = min(names.get(group, patient), patient)
    hashes = {group: hashlib.sha256(f"{seed} {name!a}".encode()).digest() for group, name in names.items()}
    return groups, labels, {group: int.from_bytes(digest[:6]) / 2**48 for group, digest in hashes.items()}


def _section_sizes(
    breasts: list[int], filled: list[int], shares: Sequence[float], *, lacking: list[bool], before_point: int | None
) -> list[int]:
    """How many patients of a class go to each section, from the number of `breasts` of each in the order of lots."""
    if not breasts:
        return [0, 0, 0]
    total, patients = sum(breasts) + sum(filled), len(breasts)
    room = [max(total * share / sum(shares) - count, 0) for share, count in zip(shares, filled, strict=True)]
    middles = [end - size / 2 for end, size in zip(accumulate(breasts), breasts, strict=True)]
    first, second = (sum(middle < sum(breasts) * sum(room[:end]) / sum(room) for middle in middles) for end in (1, 2))
    training, validation, _ = _with_one_each([first, second - first, patients - second], lacking)
    if before_point is not None:
        training = min(max(training, before_point - validation), before_point)
    return _with_one_each([training, validation, patients - training - validation], lacking)


def _with_one_each(sizes: list[int], lacking: list[bool]) -> list[int]:
    """Give each section that is `lacking` a patient, from a section that can spare one or else from a later one."""
    for part in range(3):
        if lacking[part] and not sizes[part]:
            donors = [other for other in (1, 0, 2) if sizes[other] > lacking[other]]
            if donors := donors or [other for other in (2, 1) if other > part and sizes[other]]:
                sizes[donors[0]] -= 1
                sizes[part] += 1
    return sizes


def _one_of_each_class(order: list[int], labels: Mapping[int, Counter[int]], parts: list[int]) -> dict[int, int]:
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
