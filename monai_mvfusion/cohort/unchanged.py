"""A list outlives its files: a new export can put another woman's images under the old names."""

import re
from collections.abc import Mapping
from typing import Any

from monai_mvfusion.errors import ImageError
from monai_mvfusion.imaging import ViewCache, read_header
from monai_mvfusion.imaging.fingerprints import file_checksum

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
        if (facts.checksum if facts else file_checksum(path, whole="-" in checksum)).startswith(checksum):
            return
    if digest:
        changed = cache.facts(path).digest != digest
    else:
        changed = bool(checksum) or _is_of_another_patient(item, path)
    if changed:
        raise ImageError(path, CHANGED)


def _is_of_another_patient(item: Mapping[str, Any], path: str) -> bool:
    """For an item with no hash. Its patient may be named after a folder, but its study's UID came from the header."""
    if not _UID.fullmatch(item.get("study") or ""):
        return False
    header = read_header(path)
    return header.study not in (None, item["study"]) and header.patient != item.get("patient")
