"""What can be known about an image without decoding it, whatever its format."""

from collections.abc import Callable
from dataclasses import dataclass, field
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
