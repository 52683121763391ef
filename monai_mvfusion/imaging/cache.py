"""Prepared views and audit facts on disk, so that an image is decoded once."""

import hashlib
import json
import logging
import os
import re
import time
import zlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, fields
from pathlib import Path

import numpy as np
import platformdirs

from monai_mvfusion.errors import ImageError
from monai_mvfusion.files import StrPath, atomic_path
from monai_mvfusion.imaging import prepare
from monai_mvfusion.imaging.fingerprints import file_checksum, signature
from monai_mvfusion.imaging.header import Side
from monai_mvfusion.imaging.placement import Placement
from monai_mvfusion.imaging.prepare import (
    DEFAULT_IMAGE_SIZE,
    RECIPE_CROP,
    Crop,
    PreparedView,
    check_crop,
    check_image_size,
    layout_of,
    prepare_view,
)
from monai_mvfusion.imaging.read import read_mammogram

logger = logging.getLogger(__name__)

_ENTRY_NAME = re.compile(r"(?:[0-9a-f]{40}|\.partial-[0-9a-f]+)\.entry")
_CHECKSUM_BYTES = 4
_CLOCK_TICK_SECONDS = 0.02


@dataclass(frozen=True)
class ImageFacts:
    """What the audit needs from an image's pixels."""

    digest: str
    chest_wall: Side
    doubts: tuple[str, ...]
    signature: str
    checksum: str


@dataclass(frozen=True)
class _Source:
    """One state of one file. The change time catches a copy that keeps the size and the modification time."""

    path: str
    size: int
    modified_ns: int
    changed_ns: int

    @classmethod
    def of(cls, path: StrPath) -> "_Source":
        try:
            status = Path(path).stat()
        except OSError as error:
            raise ImageError(path, f"cannot be read: {error.strerror}") from error
        return cls(os.path.realpath(path), status.st_size, status.st_mtime_ns, status.st_ctime_ns)

    def settle(self) -> None:
        """File times move in ticks, so wait out the tick of the last write: a later one then changes the key."""
        age = time.time() - self.changed_ns / 1e9
        if abs(age) < _CLOCK_TICK_SECONDS:
            time.sleep(_CLOCK_TICK_SECONDS - age)


class ViewCache:
    """A folder of checksummed entries that only its owner can read. Threads, processes and runs may share it.

    `folder` defaults to $MVFUSION_CACHE, else the user's cache folder. If it cannot be written, work goes on uncached.
    """

    def __init__(self, folder: StrPath | None = None) -> None:
        chosen = folder or os.environ.get("MVFUSION_CACHE") or platformdirs.user_cache_dir("monai-mvfusion")
        self.folder = Path(chosen).expanduser().absolute()
        self._entries = self.folder / "prepared-views"
        self._writable = True

    def view(self, path: StrPath, image_size: Sequence[int], *, crop: Crop = True, store: bool = True) -> PreparedView:
        """`prepare_view(path, image_size, crop=crop)`. With `store=False` a miss adds no entry."""
        size, source = check_image_size(image_size), _Source.of(path)
        entry = self._view_entry(source, size, crop)
        if (content := _read(entry)) is not None:
            return _unpack_view(content, size)
        if store:
            source.settle()
        view = prepare_view(path, size, crop=crop)
        if store:
            self._write(entry, source, _pack_view(view))
        return view

    def levels(self, path: StrPath, image_size: Sequence[int], *, crop: Crop = True, store: bool = True) -> np.ndarray:
        return self.view(path, image_size, crop=crop, store=store).levels

    def facts(self, path: StrPath, *, keep_view: bool = False) -> ImageFacts:
        """`keep_view` also stores the default view from the same decoding, unless it would be larger than the image."""
        source = _Source.of(path)
        if known := self.known_facts(path):
            return known
        source.settle()
        image = read_mammogram(path)
        fingerprints = signature(image), file_checksum(path, whole=True)
        if keep_view and image.stored.size >= DEFAULT_IMAGE_SIZE[0] * DEFAULT_IMAGE_SIZE[1]:
            view = prepare_view(image, DEFAULT_IMAGE_SIZE, crop=RECIPE_CROP)
            self._write(self._view_entry(source, DEFAULT_IMAGE_SIZE, RECIPE_CROP), source, _pack_view(view))
            facts = ImageFacts(image.digest, view.chest_wall, view.doubts, *fingerprints)
        else:
            layout = layout_of(image)
            facts = ImageFacts(image.digest, layout.chest_wall, layout.doubts, *fingerprints)
        self._write(self._facts_entry(source), source, json.dumps(asdict(facts)).encode())
        return facts

    def known_facts(self, path: StrPath) -> ImageFacts | None:
        """`facts`, if the cache has them for the file as it is now."""
        if (content := _read(self._facts_entry(_Source.of(path)))) is None:
            return None
        stored = json.loads(bytes(content))
        return ImageFacts(**stored | {"doubts": tuple(stored["doubts"])})

    def clear(self) -> int:
        """Delete the cache's entries, and nothing else in its folder. Returns the bytes freed."""
        freed = 0
        for shard in self._entries.glob("[0-9a-f][0-9a-f]/"):
            for entry in shard.glob("*.entry"):
                if _ENTRY_NAME.fullmatch(entry.name):
                    with suppress(FileNotFoundError):  # another process got there first
                        size = entry.stat().st_size
                        entry.unlink()
                        freed += size
        return freed

    def _facts_entry(self, source: _Source) -> Path:
        return self._entry(source, *(field.name for field in fields(ImageFacts)))

    def _view_entry(self, source: _Source, size: tuple[int, int], crop: Crop) -> Path:
        return self._entry(source, "view", size, check_crop(crop))

    def _entry(self, source: _Source, *settings: object) -> Path:
        key = hashlib.sha256(ascii((prepare.PREPROCESSING_VERSION, source, settings)).encode()).hexdigest()[:40]
        return self._entries / key[:2] / f"{key}.entry"

    def _write(self, entry: Path, source: _Source, content: bytes) -> None:
        if not self._writable or _Source.of(source.path) != source:  # it changed while it was being decoded
            return
        try:
            with atomic_path(entry, durable=False) as scratch:
                scratch.write_bytes(_checksum(entry, content) + content)
        except FileNotFoundError:  # the cache was cleared meanwhile
            pass
        except OSError as error:
            self._writable = False
            logger.warning(
                "Cannot write to the image cache in %s (%s). Carrying on without it, which is slower. "
                "Free some space there, or set MVFUSION_CACHE to another folder.",
                self.folder,
                error.strerror,
            )


def _pack_view(view: PreparedView) -> bytes:
    facts = [view.placement.numbers(), view.chest_wall, view.doubts]
    return view.levels.astype("<u2").tobytes() + json.dumps(facts).encode()


def _unpack_view(content: memoryview, size: tuple[int, int]) -> PreparedView:
    levels = np.frombuffer(content, "<u2", count=size[0] * size[1]).reshape(size).astype(np.uint16)
    numbers, chest_wall, doubts = json.loads(bytes(content[levels.nbytes :]))
    return PreparedView(levels, Placement.from_numbers(numbers), chest_wall, tuple(doubts))


def _checksum(entry: Path, content: bytes | memoryview) -> bytes:
    # The name is included, so that a whole entry under another's name counts as damaged.
    return zlib.crc32(content, zlib.crc32(entry.name.encode())).to_bytes(_CHECKSUM_BYTES, "little")


def _read(entry: Path) -> memoryview | None:
    """The content of an entry, or None if it is missing or damaged."""
    try:
        data = memoryview(entry.read_bytes())
    except OSError:
        return None
    content = data[_CHECKSUM_BYTES:]
    return content if data[:_CHECKSUM_BYTES] == _checksum(entry, content) else None
