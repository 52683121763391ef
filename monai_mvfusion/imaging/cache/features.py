"""A frozen backbone's features on disk, within a limit of size."""

import logging
import os
import threading
import time
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import numpy as np

from monai_mvfusion.errors import InputError
from monai_mvfusion.imaging.cache.entries import Entries

logger = logging.getLogger(__name__)

LIMIT_VARIABLE, DEFAULT_LIMIT_GB = "MVFUSION_FEATURE_CACHE_GB", 25
_HEADER_BYTES = 16


class FeatureCache:
    """For each key, a map `[h, w, C]` and its summary `[n, C]`, both in float16.

    To stay within the limit it deletes the entries that were used longest ago, but none that it has itself read or
    written: a cohort that does not fit keeps its first part, where it would otherwise lose each entry before its use.
    """

    def __init__(self) -> None:
        self._entries, self._began, self._lock = Entries("features"), time.time() - 0.02, threading.Lock()
        try:
            self._limit = float(os.environ.get(LIMIT_VARIABLE, DEFAULT_LIMIT_GB)) * 1e9
        except ValueError:
            raise InputError(f"{LIMIT_VARIABLE} must be a number of gigabytes, such as 100.") from None
        self._used, self._over_limit = 0, False
        self._sound: set[str] = set()

    @property
    def is_full(self) -> bool:
        return self._over_limit or not self._entries.writable

    def read(self, key: str) -> tuple[np.ndarray, np.ndarray] | None:
        """None for an entry that is missing or damaged. One that was found sound is not checked again in each epoch."""
        check = key not in self._sound
        if (content := self._entries.read(key, check=check)) is None:
            return None
        if check:
            self._sound.add(key)
            with suppress(OSError):
                os.utime(self._entries.path(key))
        rows, columns, channels, _ = np.frombuffer(content, "<u4", count=4)
        values = np.frombuffer(content, "<f2", offset=_HEADER_BYTES).reshape(-1, channels)
        return values[: rows * columns].reshape(rows, columns, channels), values[rows * columns :]

    def write(self, key: str, features: np.ndarray, summary: np.ndarray) -> None:
        header = np.array([*features.shape, len(summary)], "<u4")
        content = b"".join([header.tobytes(), *(part.astype("<f2").tobytes() for part in (features, summary))])
        if self._make_room(len(content)):
            self._entries.write(key, content)

    def _make_room(self, size: int) -> bool:
        with self._lock:
            oldest_last = self._earlier_entries
            while self._used + size > self._limit and oldest_last:
                with suppress(FileNotFoundError):  # another process got there first
                    entry = oldest_last.pop()
                    if (status := entry.stat()).st_mtime < self._began:
                        entry.unlink()
                        self._used -= status.st_size
            if self._used + size <= self._limit:
                self._used += size
            elif not self._over_limit:
                self._over_limit = True
                logger.warning(
                    f"The features do not all fit in the cache's {self._limit / 1e9:g} GB. The rest are computed again "
                    f"in each epoch, which is slow. If {self._entries.root} has the room, raise {LIMIT_VARIABLE}."
                )
            return not self._over_limit

    @cached_property
    def _earlier_entries(self) -> list[Path]:
        found = []
        for entry in self._entries.files():
            with suppress(FileNotFoundError):
                status = entry.stat()
                self._used += status.st_size
                found.append((status.st_mtime, entry))
        return [entry for _, entry in sorted(found, reverse=True)]
