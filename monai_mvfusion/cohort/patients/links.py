"""Which breasts must stay in one section: those of one person, under whatever IDs, and those that share an image."""

import logging
import os
import unicodedata
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from monai_mvfusion.cohort.datalist import VIEWS, Item, add_flag, describe
from monai_mvfusion.cohort.pairing import Breast
from monai_mvfusion.cohort.patients.lookalikes import components, lookalike_groups
from monai_mvfusion.cohort.patients.people import is_anonymisers, split_people

logger = logging.getLogger(__name__)

Mark = tuple[str, str]
"""Something that points to a person: its kind, and its value."""

NAMING_KINDS = ("patient", "uid")
"""The kinds of mark that someone gave out, so that two hospitals can give the same one to different people."""

SEEN, SAME_IMAGE, SAME_ID = "seen_by_model", "same image", "same ID"
"""The column of predictions.csv that marks a patient whom the model has seen, and the two ways of knowing her."""

_MOST_LINKED = 10


def identities(item: Item, root: str = "") -> Iterator[Mark]:
    """What an item may not share with an item of another section. Compare them as `folded` gives them."""
    for patient in (item["patient"], *item.get("linked", ())):
        yield "patient", patient
    for view in VIEWS:
        if item.get(view):
            yield "file", os.path.normpath(os.path.join(root, item[view]))  # noqa: PTH118 (Path keeps "..")
    yield from image_marks(item)


def image_marks(item: Item) -> Iterator[Mark]:
    """The identities that an item's images keep under another ID and in another folder."""
    for uid in item.get("uids", ()):
        yield "uid", uid
    for digest in item.get("digests", {}).values():
        yield "pixels", digest
    for checksum in item.get("checksums", {}).values():
        yield "bytes", checksum.partition("-")[0]  # The part that is there with or without an audit.


def folded(mark: Mark) -> Mark:
    """IDs that differ only in letter case are one person's."""
    return ("patient", unicodedata.normalize("NFKC", mark[1]).casefold()) if mark[0] == "patient" else mark


def patient_groups(items: Sequence[Item]) -> list[int]:
    """A number for each item, from 0 up. One patient, or patients who are linked or share an image, get one number."""
    return connect([map(folded, identities(item)) for item in items])


def connect(marks: Sequence[Iterable[Hashable]]) -> list[int]:
    """A number for each collection of marks, from 0 up, that is the same for those that a chain of marks joins."""
    first: dict[Hashable, int] = {}
    links = [(at, other) for at, own in enumerate(marks) for mark in own if (other := first.setdefault(mark, at)) != at]
    return components(np.array(links, dtype=int).reshape(-1, 2).T, len(marks)).tolist()


def look_marks(items: Sequence[Item]) -> list[dict[str, Mark]]:
    """For each item, a mark on each view that looks like a copy of another view among `items`."""
    views = [(place, view) for place, item in enumerate(items) for view in item.get("signatures", {})]
    copies: defaultdict[int, list[tuple[int, str]]] = defaultdict(list)
    signatures = [items[place]["signatures"][view] for place, view in views]
    for entry, group in zip(views, lookalike_groups(signatures), strict=True):
        copies[group].append(entry)
    patients = len({item["patient"] for item in items})
    marks: list[dict[str, Mark]] = [{} for _ in items]
    for group, members in copies.items():
        # Pictures that many patients seem to share have too little tissue in them to tell anyone apart.
        if len(members) > 1 and not is_anonymisers(len({items[place]["patient"] for place, _ in members}), patients):
            for place, view in members:
                marks[place][view] = "look", str(group)
    return marks


def link_patients(breasts: Sequence[Breast], items: Sequence[Item], studies: Mapping[Path, str | None]) -> None:
    """Give items their `uids`, and `linked` and a flag where one person seems to have several IDs.

    `studies` has each file's own StudyInstanceUID, before a table or a key gave its study another name.
    """
    holders: defaultdict[str, set[str]] = defaultdict(set)
    uids = []
    for breast in breasts:
        uids.append({uid for image in breast.images for uid in (studies.get(image.path), image.instance) if uid})
        for uid in uids[-1]:
            holders[uid].add(breast.patient)
    patients = {breast.patient for breast in breasts}
    for item, own in zip(items, uids, strict=True):
        if trusted := sorted(uid for uid in own if not is_anonymisers(len(holders[uid]), len(patients))):
            item["uids"] = trusted

    spellings: defaultdict[Mark, set[str]] = defaultdict(set)
    for patient in patients:
        spellings[folded(("patient", patient))].add(patient)
    evidence = {
        "one ID but for letter case": spellings.values(),
        "one study or image UID": (ids for ids in holders.values() if not is_anonymisers(len(ids), len(patients))),
        "one name and birth date": map(set, split_people(image for breast in breasts for image in breast.images)),
    }
    twins: dict[str, tuple[str, str]] = {}
    same_person: defaultdict[str, list[Mark]] = defaultdict(list)
    for why, sets in evidence.items():
        for ids in sorted(sorted(ids) for ids in sets if len(ids) > 1):
            for place, patient in enumerate(ids):
                twins.setdefault(patient, (why, ids[place - 1]))
                same_person[patient].append(("person", ids[0]))
    for item in items:
        if twin := twins.get(item["patient"]):
            add_flag(item, f"one person under two IDs: it and patient {twin[1]} have {twin[0]}")
    if twins:
        patient, (why, other) = min(twins.items())
        logger.warning(
            "%d IDs seem to belong to a person who has another, and stay in one section with it. "
            "The patients %s and %s have %s.",
            *(len(twins), patient, other, why),
        )

    looks = look_marks(items)
    _flag_lookalikes(items, looks)
    marks = [
        [*identities(item), *look.values(), *same_person.get(item["patient"], ())]
        for item, look in zip(items, looks, strict=True)
    ]
    _record_links(items, connect(marks))


def _flag_lookalikes(items: Sequence[Item], looks: Sequence[Mapping[str, Mark]]) -> None:
    """Exact copies have their flag from the audit."""
    versions: defaultdict[Mark, dict[str, tuple[Item, str]]] = defaultdict(dict)
    views = [(item, view, mark) for item, own in zip(items, looks, strict=True) for view, mark in own.items()]
    for item, view, mark in views:
        versions[mark].setdefault(item["digests"][view], (item, view))
    for item, view, mark in views:
        others = (held for digest, held in versions[mark].items() if digest != item["digests"][view])
        if found := next(others, None):
            whose = "this breast" if found[0] is item else describe(found[0])
            add_flag(item, f"a changed copy of another image: {view} looks like the {found[1]} of {whose}")


def _record_links(items: Sequence[Item], groups: Sequence[int]) -> None:
    """The evidence may be a name, or an unlabelled breast, which those who read the list later do not have."""
    members: defaultdict[int, set[str]] = defaultdict(set)
    for item, group in zip(items, groups, strict=True):
        members[group].add(item["patient"])
    firsts = {group: sorted(ids)[:_MOST_LINKED] for group, ids in members.items() if len(ids) > 1}
    for item, group in zip(items, groups, strict=True):
        if group in firsts:  # In a larger group, its first IDs are enough to join everyone.
            item["linked"] = [patient for patient in firsts[group] if patient != item["patient"]]
