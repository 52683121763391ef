"""What an index found, in a few lines."""

from collections import Counter
from collections.abc import Iterable

from monai_mvfusion.cohort.datalist import SECTIONS, VIEWS, DataList, describe

_EXAMPLES = 12
_KINDS = 12


def summarise(datalist: DataList) -> str:
    """The first doubtful breasts by name, then the counts: doubts, skipped files, and breasts by section."""
    items = datalist.items()
    doubtful = [item for item in items if "status" in item] + [
        item for item in items if item.get("flags") and "status" not in item
    ]
    lines = [f"Doubtful breasts ({len(doubtful)}), which `mvfusion preview` shows first:"] if doubtful else []
    for item in doubtful[:_EXAMPLES]:
        notes = [f"not used ({item['status']})"] if "status" in item else item["flags"]
        lines.append(f"  {describe(item)}: {'; '.join(notes)}")
    if len(doubtful) > _EXAMPLES:
        lines.append(f"  and {len(doubtful) - _EXAMPLES} more, under `status` and `flags` in the list")

    flags = (kind for item in items for kind in sorted({kind_of(flag) for flag in item.get("flags", [])}))
    lines += _tally("Flagged breasts", flags)
    lines += _tally("Skipped files", (kind_of(entry["reason"]) for entry in datalist.skipped))
    if marked := [boxes for item in items for boxes in item.get("lesions", {}).values()]:
        lines += ["", f"Lesions: {sum(map(len, marked))} boxes on {len(marked)} views"]
    if datalist.unmatched_rows:
        lines += ["", f"Table rows that match no image: {len(datalist.unmatched_rows)}"]

    columns = ("patients", "breasts", *datalist.task.classes, "one view", "unusable")
    lines += ["", " " * 10 + "".join(f" {column:>11}" for column in columns)]
    for name, section in (*((name, datalist.sections[name]) for name in SECTIONS), ("all", items)):
        labels = datalist.task.count(item.get("label") for item in section).values()
        single = sum("status" not in item and not all(item[view] for view in VIEWS) for item in section)
        unusable = sum("status" in item for item in section)
        counts = (len({item["patient"] for item in section}), len(section), *labels, single, unusable)
        lines.append(f"{name:<10}" + "".join(f" {n:>{max(len(c), 11)}}" for n, c in zip(counts, columns, strict=True)))
    return "\n".join(lines).lstrip("\n")


def commonest(reasons: Iterable[str]) -> str:
    """The main kinds among `reasons` with their counts, for a one-line message."""
    return "; ".join(f"{kind} ({count})" for kind, count in Counter(map(kind_of, reasons)).most_common(4))


def kind_of(reason: str) -> str:
    """A reason without the details of one file."""
    return reason.partition(": ")[0]


def _tally(title: str, kinds: Iterable[str]) -> list[str]:
    counts = Counter(kinds).most_common()
    if len(counts) > _KINDS:
        counts[_KINDS - 1 :] = [("other reasons", sum(count for _, count in counts[_KINDS - 1 :]))]
    return ["", title, *(f"{count:>8}  {kind}" for kind, count in counts)] if counts else []
