"""What can be known about an image without decoding it, whatever its format."""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from monai_mvfusion.imaging.grayscale import Grayscale

MAX_PIXELS = 120_000_000
MAX_FILE_BYTES = 2**30

Side = Literal["L", "R"]


class UnusableError(Exception):
    """The reason why the file in hand cannot be used. `read` adds the path and raises ImageError."""


class Person(NamedTuple):
    """What a file says of its patient besides the ID. It serves to check IDs, and is never written out."""

    name: str = ""
    birth_date: str = ""
    issuer: str = ""


class Drawback(StrEnum):
    """A sign that an image is not the whole, standard view as the scanner made it. The gravest comes first."""

    MAYBE_SLICE = "possibly one slice of a volume"
    PARTIAL = "a partial view of the breast"
    ADDITIONAL = "an additional view rather than the standard one"
    CAPTURE = "a Secondary Capture"
    UNMARKED = "not marked as a For Presentation mammogram"
    COPY = "made from another image of the same view"
    SMALL = "much smaller than another image of the same view"
    UNUSUAL_TYPE = "of an unusual image type"
    LOSSY = "compressed with loss"
    EIGHT_BITS = "stored in 8 bits"
    SECONDARY = "made after the examination"
    DERIVED = "a derived image"


_DOUBTFUL = (Drawback.MAYBE_SLICE, Drawback.PARTIAL, Drawback.ADDITIONAL)


class Rejection(NamedTuple):
    """What a rejection note says: why it withdraws images, and their SOP Instance UIDs."""

    reason: str
    instances: frozenset[str]


@dataclass(frozen=True, slots=True)
class Header:
    """One file's identity and kind. Only DICOM files say more than their format and size."""

    path: Path
    format: str
    patient: str | None = None
    study: str | None = None
    accession: str | None = None
    series: str | None = None
    instance: str | None = None
    laterality: Side | None = None
    view: str | None = None
    synthetic: bool = False
    acquired: str = ""
    """YYYYMMDDHHMMSS.FFFFFF, with zeros for the parts that are missing, or "" if all are."""
    study_date: str = ""
    instance_number: int | None = None
    manufacturer: str | None = None
    scanner: str = ""
    station: str = ""
    age: int | None = None
    """The patient's, in years, at the study."""
    series_description: str = ""
    rows: int = 0
    columns: int = 0
    excluded: str | None = None
    """Why this is not a standard image of one breast."""
    raw: bool = False
    implant_displaced: bool = False
    refused: str | None = None
    """Why the image will not be decoded: it is past a size limit."""
    quarter_turns: int | None = None
    """Anticlockwise quarter turns that stand the image upright, or None if the file does not say."""
    person: Person = field(default=Person(), repr=False)
    drawbacks: tuple[Drawback, ...] = ()
    """What counts against this image where its view has several. COPY and SMALL show only beside the others."""
    sources: tuple[str, ...] = ()
    """The SOP Instance UIDs of the processed images that this one was made from."""
    rejection: Rejection | None = None
    """Set if the file is a rejection note."""

    @property
    def doubts(self) -> tuple[str, ...]:
        """The drawbacks that a user must hear of if the image is used all the same."""
        return tuple(drawback.value for drawback in self.drawbacks if drawback in _DOUBTFUL)


class Opened(NamedTuple):
    """A file whose header has been read. `decode` gives its stored values and the way to display them.

    It is None where the file does not hold one gray image; `header.excluded` then says what it is.
    """

    header: Header
    decode: Callable[[], tuple[np.ndarray, Grayscale]] | None


def size_refusal(rows: int, columns: int, file_bytes: int) -> str | None:
    if rows * columns > MAX_PIXELS:
        return f"too large: {rows} x {columns} pixels is above the limit of {MAX_PIXELS // 10**6} megapixels"
    if file_bytes > MAX_FILE_BYTES:
        return f"too large: the file's {file_bytes:,} bytes are above the limit of {MAX_FILE_BYTES // 2**30} GiB"
    return None
