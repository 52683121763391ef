"""What an earlier list settles for the next one: everyone's section, the seed and the shares."""

import logging
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from monai_mvfusion.cohort.datalist import SECTIONS, SPLIT_SECTIONS, DataList, Item
from monai_mvfusion.cohort.patients.links import connect, folded, image_marks, look_marks
from monai_mvfusion.cohort.splits import split_items
from monai_mvfusion.errors import InputError
from monai_mvfusion.validation import checked

logger = logging.getLogger(__name__)

DEFAULT_SEED, DEFAULT_SHARES = 0, [70.0, 15.0, 15.0]
START_AFRESH = "Pass --overwrite to split everyone afresh; a model of the old list has then seen some test patients."


def sections_by_patient(datalist: DataList) -> dict[str, str]:
    """The section of each patient who has or once had one."""
    present = {item["patient"]: name for name in reversed(SPLIT_SECTIONS) for item in datalist.sections[name]}
    return datalist.split.get("reserved", {}) | present


def sections_by_breast(datalist: DataList) -> dict[tuple[str, str, str], str]:
    return {breast_id(item): name for name in SPLIT_SECTIONS for item in datalist.sections[name]}


def breast_id(item: Item) -> tuple[str, str, str]:
    return item["patient"], item.get("study", ""), item["laterality"]


def earlier_sections(items: Sequence[Item], old: DataList) -> list[tuple[str, str] | None]:
    """For each item that `old` knows: its own section, and the one nearest to training that holds one of its images.

    Images count for more than IDs, because a new export may give everyone another ID.
    """
    by_patient, by_breast = sections_by_patient(old), sections_by_breast(old)
    by_folded = {folded(("patient", patient)): name for patient, name in by_patient.items()}
    before = [(item, name) for name in SECTIONS for item in old.sections[name]]
    everyone = [*items, *(item for item, _ in before)]
    looks = look_marks(everyone)
    groups = connect([[*image_marks(item), *look.values()] for item, look in zip(everyone, looks, strict=True)])
    held: defaultdict[int, set[str]] = defaultdict(set)
    for (item, name), group in zip(before, groups[len(items) :], strict=True):
        if section := (name if name in SPLIT_SECTIONS else by_patient.get(item["patient"])):
            held[group].add(section)

    earlier: list[tuple[str, str] | None] = []
    for item, group in zip(items, groups, strict=False):
        patient = item["patient"]
        own = by_breast.get(breast_id(item)) or by_patient.get(patient) or by_folded.get(folded(("patient", patient)))
        if sections := sorted(held[group], key=SPLIT_SECTIONS.index):
            earlier.append((own if own in sections else sections[-1], sections[0]))
        else:
            earlier.append((own, own) if own else None)
    return earlier


def seed_and_shares(old: DataList | None, seed: int | None, shares: list[float] | None) -> tuple[int, list[float]]:
    """Those that are given, or else the old list's, or else the defaults."""
    recorded = old.split if old else {}
    seed = recorded.get("seed", DEFAULT_SEED) if seed is None else checked(int, seed, name="seed")
    if shares is None and old and not recorded and not _was_split_by(old, seed, DEFAULT_SHARES):
        shares = [float(len(old.sections[name])) for name in SPLIT_SECTIONS]
    return seed, shares or recorded.get("shares", DEFAULT_SHARES)


def check_same_split(old: DataList, seed: int | None, shares: list[float] | None) -> None:
    """Refuse a seed or shares that cannot take effect, since everyone in `old` keeps their section."""
    if (seed is None and shares is None) or not sections_by_patient(old):
        return
    seed, shares = seed_and_shares(old, seed, shares or (None if old.split else DEFAULT_SHARES))
    if old.split:
        scale = sum(shares) / sum(old.split["shares"])
        same_shares = all(math.isclose(new, was * scale) for new, was in zip(shares, old.split["shares"], strict=True))
        if seed == old.split["seed"] and same_shares:
            return
        was = f"was split with {_options(old.split['seed'], old.split['shares'])}, not"
    elif _was_split_by(old, seed, shares):
        return
    else:
        was = "was not split with"
    raise InputError(
        f"The old list {was} {_options(seed, shares)}. Leave those options out to keep everyone's section. "
        f"{START_AFRESH}"
    )


def check_nothing_is_lost(old: DataList, new: DataList) -> None:
    """Refuse to replace a list by one that lacks most of its labels or all its lesions, or has other classes."""
    labelled = [item for item in old.items() if "label" in item]
    now = [item for item in new.items() if "label" in item]
    marks = {mark for item in now for mark in (breast_id(item), *image_marks(item))}
    lost = sum(marks.isdisjoint([breast_id(item), *image_marks(item)]) for item in labelled)
    advice = "name another file with --out, or pass --overwrite."
    if labelled and now and old.task != new.task:
        raise InputError(f"The list at --out has the classes {old.task}. Give those with --classes, {advice}")
    if 2 * lost > len(labelled):
        raise InputError(
            f"{lost} of the {len(labelled)} labelled breasts of the list at --out would be missing or have no label in "
            f"the new one. Give the same folder and --labels as before, {advice}"
        )
    if any("lesions" in item for item in old.items()) and not any("lesions" in item for item in new.items()):
        raise InputError(f"The list at --out has lesions, and the new one has none. Give --lesions again, {advice}")
    if lost:
        logger.warning("%d labelled breasts of the old list are missing or have no label in the new one.", lost)


def combined(base: DataList, grown: DataList) -> DataList:
    """One list that knows the sections of both, as when `--extend` is run again with the same `--out`."""
    first, second = sections_by_patient(base), sections_by_patient(grown)
    if moved := [patient for patient, name in first.items() if second.get(patient, name) != name]:
        raise InputError(
            f"Patient {moved[0]} is in {first[moved[0]]} in the list to extend, and in {second[moved[0]]} in the list "
            "at --out. Name another file with --out, or pass --overwrite to replace that one."
        )
    seed, shares = seed_and_shares(grown if grown.split else base, None, None)
    return replace(
        base,
        sections={name: base.sections[name] + grown.sections[name] for name in SECTIONS},
        split={"seed": seed, "shares": shares, "reserved": second | first},
    )


def _was_split_by(old: DataList, seed: int, shares: Sequence[float]) -> bool:
    """A list of format 1 names neither its seed nor its shares, so its split is made again and compared."""
    training, validation, test = sections = [old.sections[name] for name in SPLIT_SECTIONS]
    if split_items(training + validation + test, shares, seed=seed) == sections:
        return True
    # Where a table named the test section, only validation was drawn.
    return bool(shares[0] and validation) and split_items(training + validation, shares[:2], seed=seed) == sections[:2]


def _options(seed: int, shares: Sequence[float]) -> str:
    return f"--seed {seed} --split {':'.join(f'{share:g}' for share in shares)}"
