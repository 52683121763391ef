"""A list outlives its files: a new export can put another woman's images under the old names."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

from monai_mvfusion.cohort.datalist import VIEWS, Item
from monai_mvfusion.errors import ImageError
from monai_mvfusion.imaging import ViewCache, read_header
from monai_mvfusion.imaging.fingerprints import file_checksum
from monai_mvfusion.parallel import thread_map

CHANGED = "not the image that was indexed; run `mvfusion index` again"

_UID = re.compile(r"\d+(\.\d+){3,}|2\.25\.\d+")


def check_unchanged(item: Mapping[str, Any], view: str) -> None:
    """Raise ImageError unless the file under `item[view]`, an absolute path, is the image that the item describes.

    Where it lies and when it was written play no part. A file with other bytes passes if it has the audited pixels.
    """
    path, cache = item[view], ViewCache()
    checksum, digest = item.get("checksums", {}).get(view), item.get("digests", {}).get(view)
    if checksum:
        facts = cache.known_facts(path)  # They spare reading a file that has not been touched since its audit.
        if (facts.checksum if facts else _checksum(path, _state(path), whole="-" in checksum)).startswith(checksum):
            return
    if digest:
        if cache.facts(path).digest != digest:
            raise ImageError(path, CHANGED)
    elif checksum or _is_of_another_patient(item, path):
        raise ImageError(path, CHANGED)


def changed_files(items: Sequence[Item]) -> list[str]:
    """The files of usable items that are other images now. One that cannot be decoded fails when it is loaded."""

    def changed(item: Item) -> list[str]:
        paths = []
        for view in filter(item.get, VIEWS):
            try:
                check_unchanged(item, view)
            except ImageError as error:
                if error.reason == CHANGED:
                    paths.append(item[view])
        return paths

    return [path for paths in thread_map(changed, (item for item in items if not item.get("status"))) for path in paths]


def _state(path: str) -> tuple[int, ...]:
    status = Path(path).stat()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


@lru_cache(maxsize=2**17)
def _checksum(path: str, state: tuple[int, ...], *, whole: bool) -> str:
    """Training checks each file in every epoch, and reads it again only if its `state` has changed."""
    return file_checksum(path, whole=whole)


def _is_of_another_patient(item: Mapping[str, Any], path: str) -> bool:
    """For an item with no hash. Its patient may be named after a folder, but its study's UID came from the header."""
    if not _UID.fullmatch(item.get("study") or ""):
        return False
    header = read_header(path)
    return header.study not in (None, item["study"]) and header.patient != item.get("patient")
