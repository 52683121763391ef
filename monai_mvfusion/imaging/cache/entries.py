"""The cache's files: checksummed, for their owner alone, and shared by threads, processes and runs."""

import logging
import os
import re
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import platformdirs

from monai_mvfusion.files import StrPath, atomic_path

logger = logging.getLogger(__name__)

_ENTRY_NAME = re.compile(r"(?:[0-9a-f]{40}|\.partial-[0-9a-f]+)\.entry")
_CHECKSUM_BYTES = 4


class Entries:
    """One `kind` of entry, each under a key of 40 hex digits. If they cannot be written, work goes on uncached.

    `root` defaults to $MVFUSION_CACHE, else the user's cache folder.
    """

    def __init__(self, kind: str, root: StrPath | None = None) -> None:
        chosen = root or os.environ.get("MVFUSION_CACHE") or platformdirs.user_cache_dir("monai-mvfusion")
        self.root = Path(chosen).expanduser().absolute()
        self.folder, self.writable = self.root / kind, True

    def path(self, key: str) -> Path:
        return self.folder / key[:2] / f"{key}.entry"

    def read(self, key: str, *, check: bool = True) -> memoryview | None:
        """The content of an entry, or None if it is missing or damaged."""
        try:
            data = memoryview(self.path(key).read_bytes())
        except OSError:
            return None
        content = data[_CHECKSUM_BYTES:]
        return content if not check or data[:_CHECKSUM_BYTES] == _checksum(key, content) else None

    def write(self, key: str, content: bytes) -> None:
        if not self.writable:
            return
        try:
            with atomic_path(self.path(key), durable=False) as scratch:
                scratch.write_bytes(_checksum(key, content) + content)
        except FileNotFoundError:  # the cache was cleared meanwhile
            pass
        except OSError as error:
            self.writable = False
            logger.warning(
                "Cannot write to the image cache in %s (%s). Carrying on without it, which is slower. "
                "Free some space there, or set MVFUSION_CACHE to another folder.",
                self.root,
                error.strerror,
            )

    def files(self) -> Iterator[Path]:
        for shard in self.folder.glob("[0-9a-f][0-9a-f]/"):
            yield from (entry for entry in shard.glob("*.entry") if _ENTRY_NAME.fullmatch(entry.name))

    def clear(self) -> int:
        """Delete the entries, and nothing else in their folder. Returns the bytes freed."""
        freed = 0
        for entry in self.files():
            with suppress(FileNotFoundError):  # another process got there first
                size = entry.stat().st_size
                entry.unlink()
                freed += size
        return freed


def _checksum(key: str, content: bytes | memoryview) -> bytes:
    # The name is included, so that a whole entry under another's name counts as damaged.
    return zlib.crc32(content, zlib.crc32(f"{key}.entry".encode())).to_bytes(_CHECKSUM_BYTES, "little")
