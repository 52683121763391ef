"""Open a file of any supported format. Whatever is wrong with it comes out as one ImageError."""

import hashlib
import stat
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from monai_mvfusion.errors import ImageError
from monai_mvfusion.files import StrPath
from monai_mvfusion.imaging.corrections import corrected_table
from monai_mvfusion.imaging.dicom.header import open_dicom
from monai_mvfusion.imaging.dicom.tags import PREAMBLE_BYTES, has_preamble, starts_with_element
from monai_mvfusion.imaging.grayscale import Grayscale
from monai_mvfusion.imaging.header import Header, Opened, Side, UnusableError
from monai_mvfusion.imaging.pictures import open_picture
from monai_mvfusion.imaging.sampling import look_up, sample_grid
from monai_mvfusion.imaging.volumes import open_volume


@dataclass(frozen=True, eq=False)
class Mammogram:
    """A decoded image, kept as 8- or 16-bit `stored` values and the `table` of their brightness."""

    header: Header
    stored: np.ndarray = field(repr=False)
    table: np.ndarray = field(repr=False)
    doubts: tuple[str, ...] = ()
    """What was corrected in the brightness, such as a negative that was turned back, or is in doubt about it."""

    @cached_property
    def pixels(self) -> np.ndarray:
        """float32 [rows, columns] as stored, with tissue bright and the display range mapped to 0..1."""
        return look_up(self.table, self.stored)

    @property
    def view(self) -> str | None:
        return self.header.view

    @property
    def laterality(self) -> Side | None:
        return self.header.laterality

    @property
    def digest(self) -> str:
        """A hash of the stored values, which no header and no lossless encoding changes."""
        digest = hashlib.sha256(repr(self.stored.shape).encode())
        digest.update(np.ascontiguousarray(self.stored, "<u2" if self.stored.dtype.kind == "u" else "<i2").data)
        return digest.hexdigest()[:20]


def read_header(path: StrPath) -> Header:
    """The facts about an image that need no decoding. Raises ImageError if it is no image or its header is damaged."""
    with _open(path) as opened:
        return opened.header


def read_mammogram(path: StrPath) -> Mammogram:
    """Decode a DICOM, PNG, JPEG, TIFF, NIfTI, NRRD or MHA file. Raises ImageError if it is blank or unreadable.

    >>> image = read_mammogram("study/1.dcm")
    >>> image.pixels.shape, image.view, image.laterality
    ((3062, 2394), 'MLO', 'R')
    """
    with _open(path) as (header, decode):
        if header.refused:
            raise UnusableError(header.refused)
        if decode is None:
            raise UnusableError(header.excluded)
        stored, grayscale = _to_16_bits(*decode())
    lowest, highest = int(stored.min()), int(stored.max())
    if lowest == highest:
        raise ImageError(path, "blank: every pixel has the same value")
    image = Mammogram(header, stored, *corrected_table(stored, grayscale, lowest, highest))
    if np.ptp(image.table[sample_grid(stored, 64)]) == 0 and np.ptp(image.pixels) == 0:
        raise ImageError(path, "blank: its window or padding leaves every pixel with the same brightness")
    return image


@contextmanager
def _open(path: StrPath) -> Iterator[Opened]:
    file = path if isinstance(path, Path) else Path(path)
    try:
        status = file.stat()
        if not stat.S_ISREG(status.st_mode):
            raise UnusableError("not a file")
        if status.st_size == 0:
            raise UnusableError("empty file")
        with file.open("rb") as stream:
            start = stream.read(PREAMBLE_BYTES)
            # The preamble comes first, because a DICOM file may start with a TIFF header.
            if has_preamble(start) or starts_with_element(start):
                yield open_dicom(file, stream, start, status.st_size)
            elif opened := open_picture(file, stream, start, status.st_size) or open_volume(file, status.st_size):
                yield opened
            else:
                raise UnusableError("not an image: expected DICOM, PNG, JPEG, TIFF, NIfTI, NRRD or MHA")
    except Exception as error:  # parsers and decoders raise every kind of error on a damaged file
        raise ImageError(path, _reason(error, file)) from error


def _reason(error: Exception, path: Path) -> str:
    if isinstance(error, UnusableError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return f"cannot be read: {error.strerror}"
    if isinstance(error, MemoryError):
        return "cannot be read: not enough memory"
    if isinstance(error, EOFError | struct.error):
        return "truncated: the file ends early"
    detail = " ".join(str(error).replace(str(path), "the file").replace(path.name, "the file").split())
    return f"damaged or truncated: {detail[-160:] or type(error).__name__}"


def _to_16_bits(stored: np.ndarray, grayscale: Grayscale) -> tuple[np.ndarray, Grayscale]:
    """Whole numbers that fit keep their values. Others are spread over 65,536 steps, and the rescale undoes that."""
    if stored.dtype.kind in "iu" and stored.itemsize <= 2 and stored.dtype.isnative:
        return stored.astype(np.int16) if stored.dtype == np.int8 else stored, grayscale
    if stored.dtype.kind not in "iuf":
        raise UnusableError(f"unsupported: pixels of type {stored.dtype}")
    lowest, highest = float(stored.min()), float(stored.max())
    if not np.isfinite(highest - lowest):
        raise UnusableError("damaged: some pixels are NaN or infinite")
    for dtype in (np.uint16, np.int16):
        fits = np.iinfo(dtype).min <= lowest and highest <= np.iinfo(dtype).max
        if fits and np.array_equal(whole := stored.astype(dtype), stored):
            return whole, grayscale
    step = (highest - lowest) / 65535 or 1.0
    intercept = grayscale.intercept + lowest * grayscale.slope
    rescaled = replace(grayscale, slope=grayscale.slope * step, intercept=intercept, padding=None)
    return np.rint((stored - lowest) / step).astype(np.uint16), rescaled
