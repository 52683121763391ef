"""Look at the pixels before any training: unusable images, copies, and sides that disagree."""

from collections import defaultdict
from collections.abc import Sequence

from monai_mvfusion.cohort.datalist import Item, add_flag, describe
from monai_mvfusion.cohort.pairing import Breast
from monai_mvfusion.errors import ImageError
from monai_mvfusion.imaging import Header, ImageFacts, ViewCache
from monai_mvfusion.parallel import thread_map
from monai_mvfusion.progress import progress_bar


def audit_breasts(breasts: Sequence[tuple[Breast, Item]]) -> None:
    """Decode each chosen view once, choosing again where one is unusable, and give each item its hashes and `flags`."""
    cache = ViewCache()

    def inspect(entry: tuple[Breast, Item]) -> None:
        breast, item = entry
        facts: dict[Header, ImageFacts] = {}

        def fault(header: Header) -> str | None:
            try:
                if header not in facts:  # Training will want a labelled breast's view, so this decode makes it.
                    facts[header] = cache.facts(header.path, keep_view="label" in item)
            except ImageError as error:
                return error.reason
            return None

        breast.choose_views(fault)
        item["checksums"] = {view: facts[header].checksum for view, header in breast.views.items()}
        item["digests"] = {view: facts[header].digest for view, header in breast.views.items()}
        item["signatures"] = {view: facts[header].signature for view, header in breast.views.items()}
        for view, header in breast.views.items():
            if (side := facts[header].chest_wall) != breast.laterality:
                add_flag(item, f"the side disagrees with the image: listed as {breast.laterality}, {view} looks {side}")
            for doubt in facts[header].doubts:
                add_flag(item, f"{doubt}: {view}")

    with progress_bar("Checking images", total=len(breasts), unit="breast") as progress:
        for _ in thread_map(inspect, breasts, ahead=64):
            progress.update()
    _flag_copies([item for _, item in breasts])


def _flag_copies(items: Sequence[Item]) -> None:
    holders: defaultdict[str, list[tuple[Item, str]]] = defaultdict(list)
    for item in items:
        for view, digest in item["digests"].items():
            holders[digest].append((item, view))
    for copies in holders.values():
        if len(copies) < 2:
            continue
        by_label = {item["label"]: (item, view) for item, view in copies if "label" in item}
        for place, (item, view) in enumerate(copies):
            opposite = next((held for label, held in by_label.items() if label != item.get("label", label)), None)
            other, other_view = opposite or copies[place - 1]
            problem = "the same pixels with different labels" if opposite else "the same pixels under two names"
            whose = "this breast" if other is item else describe(other)
            add_flag(item, f"{problem}: {view} is a copy of the {other_view} of {whose}")
