"""Whom a model has seen, so that it is never scored on them."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

from monai_mvfusion.cohort.datalist import VIEWS, Item
from monai_mvfusion.cohort.patients.links import (
    NAMING_KINDS,
    SAME_ID,
    SAME_IMAGE,
    SEEN,
    Mark,
    connect,
    folded,
    identities,
    look_marks,
)
from monai_mvfusion.errors import ImageError
from monai_mvfusion.files import read_json, write_json
from monai_mvfusion.imaging import ViewCache
from monai_mvfusion.imaging.cbis import read_cbis_name
from monai_mvfusion.parallel import thread_map
from monai_mvfusion.validation import Part, checked

UNKNOWN_OVERLAP = (
    "Overlap with the training patients cannot be checked: some or all of them, or their images, are not listed here."
)


@dataclass(frozen=True)
class Seen:
    """Marks such as "patient:007": IDs, UIDs, and the hashes and signatures of images.

    Not `complete` when the weights came from an export, which holds none, or when no image is on record.
    """

    trained: frozenset[str] = frozenset()
    validated: frozenset[str] = frozenset()
    complete: bool = True

    @classmethod
    def read(cls, path: Path) -> Self:
        if not path.exists():
            return cls(complete=False)
        data = checked(_SeenFile, read_json(path), where=f"{path}: ")
        # Format 1 has no hashes where the list had no audit, so a patient under another ID would go unnoticed.
        knows_images = data.format > 1 or any(mark.startswith("pixels:") for mark in data.trained)
        return cls(data.trained, data.validated, data.complete and knows_images)

    def save(self, path: Path) -> None:
        marks = {"trained": sorted(self.trained), "validated": sorted(self.validated)}
        write_json(path, {"format": 2, "complete": self.complete} | marks)

    def plus_marks(self, trained: frozenset[str]) -> Self:
        return type(self)(self.trained | trained, self.validated, self.complete)

    def plus(self, *, trained: Iterable[Item] = (), validated: Iterable[Item] = ()) -> Self:
        """With these breasts too. Their paths must be absolute: images that no audit has hashed are decoded."""
        return type(self)(self.trained | _marks(trained), self.validated | _marks(validated), self.complete)


class _SeenFile(Part):
    format: Literal[1, 2]
    complete: bool
    trained: frozenset[str]
    validated: frozenset[str]


def leave_out(
    items: Sequence[Item], marks: frozenset[str], *, match_ids: bool = True, decode: bool = True
) -> tuple[list[Item], list[Item]]:
    """The items of patients who bear none of `marks` and have no copy of an image among them, and the rest.

    Args:
        decode: hash the pixels of images that no audit has. Without that, only a copy of the whole file is found.
    """
    ignored = () if checked(bool, match_ids, name="match_ids") else NAMING_KINDS
    known: set[Mark] = {folded((kind, value)) for kind, _, value in (mark.partition(":") for mark in marks)}
    known = {mark for mark in known if mark[0] not in ignored}
    hashed = _with_hashes(items) if decode and any(kind in ("pixels", "signature") for kind, _ in known) else items
    # Each known image takes part in the search for copies as a patient of its own.
    images = [{"patient": value, "signatures": {"CC": value}} for kind, value in sorted(known) if kind == "signature"]
    looks = look_marks([*hashed, *images]) if images else [{} for _ in items]
    known.update(mark for look in looks[len(items) :] for mark in look.values())
    borne = [{*map(folded, identities(item)), *look.values()} for item, look in zip(hashed, looks, strict=False)]
    for item, own in zip(items, borne, strict=True):
        if name := read_cbis_name(item["patient"]):  # CBIS-DDSM's headers and folders name an image, not a patient
            own.add(folded(("patient", name.patient)))
    groups = connect(borne)
    seen = {group for own, group in zip(borne, groups, strict=True) if not known.isdisjoint(own)}
    kept = [item for item, group in zip(items, groups, strict=True) if group not in seen]
    return kept, [item for item, group in zip(items, groups, strict=True) if group in seen]


def mark_seen(items: Sequence[Item], seen: Seen) -> list[Item]:
    """The items, with `seen_by_model` on those of patients whom the model has seen. It decodes no image."""
    marks = seen.trained | seen.validated
    _, known = leave_out(items, marks, decode=False)
    _, by_image = leave_out(known, marks, match_ids=False, decode=False)
    how = dict.fromkeys(map(id, known), SAME_ID) | dict.fromkeys(map(id, by_image), SAME_IMAGE)
    return [item | {SEEN: how[id(item)]} if id(item) in how else item for item in items]


def _marks(items: Iterable[Item]) -> frozenset[str]:
    marks: set[str] = set()
    for item in _with_hashes(list(items)):
        # A hash is better than a path, under which a later export may put someone else.
        marks.update(f"{kind}:{value}" for kind, value in identities(item) if kind != "file" or not item.get("digests"))
        marks.update(f"signature:{value}" for value in item.get("signatures", {}).values())
    return frozenset(marks)


def _with_hashes(items: Sequence[Item]) -> Sequence[Item]:
    """The items with the `digests` and `signatures` that an audit gives. A file that cannot be decoded has none."""
    cache = ViewCache()

    def lacking(item: Item) -> list[str]:
        return [view for view in VIEWS if item.get(view) and view not in item.get("signatures", {})]

    def hashed(item: Item) -> Item:
        digests, signatures = dict(item.get("digests", {})), dict(item.get("signatures", {}))
        for view in lacking(item):
            with suppress(ImageError):
                facts = cache.facts(item[view])
                if digests.setdefault(view, facts.digest) == facts.digest:
                    signatures[view] = facts.signature
        return item | {"digests": digests, "signatures": signatures}

    return list(thread_map(hashed, items)) if any(map(lacking, items)) else items
