"""Prepared views and audit facts on disk, so that an image is decoded once."""

import hashlib
import json
import os
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields
from pathlib import Path

import numpy as np

from monai_mvfusion.errors import ImageError
from monai_mvfusion.files import StrPath
from monai_mvfusion.imaging import prepare
from monai_mvfusion.imaging.cache.entries import Entries
from monai_mvfusion.imaging.fingerprints import file_checksum, signature
from monai_mvfusion.imaging.header import Side
from monai_mvfusion.imaging.placement import Placement
from monai_mvfusion.imaging.prepare import (
    RECIPE_CROP,
    RECIPE_SIZE,
    Crop,
    PreparedView,
    check_crop,
    check_image_size,
    layout_of,
    prepare_view,
)
from monai_mvfusion.imaging.read import read_mammogram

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
        self._entries = Entries("prepared-views", folder)
        self.folder = self._entries.root

    def view(self, path: StrPath, image_size: Sequence[int], *, crop: Crop = True, store: bool = True) -> PreparedView:
        """`prepare_view(path, image_size, crop=crop)`. With `store=False` a miss adds no entry."""
        size, source = check_image_size(image_size), _Source.of(path)
        entry = self._view_entry(source, size, crop)
        if (content := self._entries.read(entry)) is not None:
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
        if keep_view and image.stored.size >= RECIPE_SIZE[0] * RECIPE_SIZE[1]:
            view = prepare_view(image, RECIPE_SIZE, crop=RECIPE_CROP)
            self._write(self._view_entry(source, RECIPE_SIZE, RECIPE_CROP), source, _pack_view(view))
            facts = ImageFacts(image.digest, view.chest_wall, view.doubts, *fingerprints)
        else:
            layout = layout_of(image)
            facts = ImageFacts(image.digest, layout.chest_wall, layout.doubts, *fingerprints)
        self._write(self._facts_entry(source), source, json.dumps(asdict(facts)).encode())
        return facts

    def known_facts(self, path: StrPath) -> ImageFacts | None:
        """`facts`, if the cache has them for the file as it is now."""
        if (content := self._entries.read(self._facts_entry(_Source.of(path)))) is None:
            return None
        stored = json.loads(bytes(content))
        return ImageFacts(**stored | {"doubts": tuple(stored["doubts"])})

    def clear(self) -> int:
        """Delete the cache's entries, features too, and nothing else in its folder. Returns the bytes freed."""
        return self._entries.clear() + Entries("features", self.folder).clear()

    def _facts_entry(self, source: _Source) -> str:
        return self._entry(source, *(field.name for field in fields(ImageFacts)))

    def _view_entry(self, source: _Source, size: tuple[int, int], crop: Crop) -> str:
        return self._entry(source, "view", size, check_crop(crop))

    def _entry(self, source: _Source, *settings: object) -> str:
        return hashlib.sha256(ascii((prepare.PREPROCESSING_VERSION, source, settings)).encode()).hexdigest()[:40]

    def _write(self, entry: str, source: _Source, content: bytes) -> None:
        if _Source.of(source.path) == source:  # or else it changed while it was being decoded
            self._entries.write(entry, content)


def _pack_view(view: PreparedView) -> bytes:
    facts = [view.placement.numbers(), view.chest_wall, view.doubts]
    return view.levels.astype("<u2").tobytes() + json.dumps(facts).encode()


def _unpack_view(content: memoryview, size: tuple[int, int]) -> PreparedView:
    levels = np.frombuffer(content, "<u2", count=size[0] * size[1]).reshape(size).astype(np.uint16)
    numbers, chest_wall, doubts = json.loads(bytes(content[levels.nbytes :]))
    return PreparedView(levels, Placement.from_numbers(numbers), chest_wall, tuple(doubts))
