"""Prediction's way to the audit's choice. It decodes a breast's spare images only after a chosen one has failed."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from monai_mvfusion.cohort.datalist import VIEWS, DataList, Item
from monai_mvfusion.cohort.pairing import Breast
from monai_mvfusion.cohort.scan import under
from monai_mvfusion.cohort.unchanged import check_unchanged
from monai_mvfusion.errors import ImageError
from monai_mvfusion.imaging import Header, ViewCache, read_header


def spare_images(breast: Breast, root: Path) -> dict[str, list[str]]:
    """An item's `spares`: by view, the images that were not chosen and could stand in."""
    spares: dict[str, list[str]] = {}
    for header in breast.images:
        if header.view and not header.refused and header is not breast.views.get(header.view):
            spares.setdefault(header.view, []).append(under(root, header.path))
    return spares


def fall_back(item: Item) -> Item:
    """What changes in a resolved item whose chosen image is unusable, or nothing if no spare can take its place.

    That is `CC` and `MLO`, their `checksums`, and `left_out`: why each of the breast's other images is not used.
    """
    if not item.get("spares"):
        return {}
    try:
        for view in filter(item.get, VIEWS):
            check_unchanged(item, view)
    except ImageError:  # The folder has changed since it was read, so the spares may be another woman's.
        return {}
    headers = []
    for view in VIEWS:
        for path in filter(None, (item[view], *item["spares"].get(view, ()))):
            with suppress(ImageError):  # It has gone since the folder was read.
                headers.append(replace(read_header(path), view=view))  # The view may be from a table.
    breast = Breast("", "", "", headers)
    breast.choose_views(_fault)
    if breast.status or not any(item[view] and Path(item[view]) in breast.unusable for view in VIEWS):
        return {}
    views = dict.fromkeys(VIEWS) | {view: str(header.path) for view, header in breast.views.items()}
    left_out = {str(path): reason for path, reason in breast.left_out().items()}
    checksums = {view: value for view, value in item.get("checksums", {}).items() if views[view] == item[view]}
    return views | {"left_out": left_out, "spares": {}, "checksums": checksums}


def skipped_after(datalist: DataList, scored: Iterable[Item]) -> list[dict[str, str]]:
    """The list's skipped files, brought up to date with the breasts that fell back while they were scored."""
    changed = [breast for breast in scored if "left_out" in breast]
    if not changed:
        return datalist.skipped
    reasons = {entry["path"]: entry["reason"] for entry in datalist.skipped}
    for breast in changed:
        reasons |= {under(datalist.root, Path(path)): reason for path, reason in breast["left_out"].items()}
        for path in filter(None, map(breast.get, VIEWS)):
            reasons.pop(under(datalist.root, Path(path)), None)
    return [{"path": path, "reason": reason} for path, reason in sorted(reasons.items())]


def _fault(header: Header) -> str | None:
    try:
        ViewCache().facts(header.path)
    except ImageError as error:
        return error.reason
    return None
