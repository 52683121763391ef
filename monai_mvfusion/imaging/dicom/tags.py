"""A DICOM header as pydicom parses it, with values taken from their bytes.

pydicom's own conversion of values warns or raises on what anonymisers leave behind, and takes half as long again.
"""

import io
import math
import struct
import zlib
from dataclasses import dataclass
from functools import partial
from typing import Any, BinaryIO

import numpy as np
from pydicom import Dataset, uid
from pydicom.charset import convert_encodings, decode_bytes
from pydicom.datadict import keyword_dict
from pydicom.filereader import read_dataset
from pydicom.valuerep import STANDARD_VR, TEXT_VR_DELIMS
from pydicom.values import convert_SQ

from monai_mvfusion.imaging.header import UnusableError

PREAMBLE_BYTES = 132
UNDEFINED_LENGTH = 0xFFFFFFFF
PIXEL_DATA, FLOAT_PIXEL_DATA, DOUBLE_PIXEL_DATA = 0x7FE00010, 0x7FE00008, 0x7FE00009
ITEM, _BIG_ENDIAN_ITEM = b"\xfe\xff\x00\xe0", b"\xff\xfe\xe0\x00"
_LARGEST_VALUE = 2**24
_DEFLATED_HEADER_BYTES = 2**24
_VRS = {vr.value.encode() for vr in STANDARD_VR}


class Tags:
    """A data set or a sequence item, read by keyword. An absent or malformed value reads as empty."""

    def __init__(self, dataset: Dataset, *, little_endian: bool) -> None:
        self._elements: dict[int, Any] = {int(tag): element for tag, element in dataset.items()}
        self.little_endian = little_endian
        self.byte_order = "<" if little_endian else ">"

    def __contains__(self, tag: int) -> bool:
        return tag in self._elements

    def raw(self, keyword: str) -> bytes:
        element = self._elements.get(keyword_dict[keyword])
        return element.value if element is not None and isinstance(element.value, bytes) else b""

    def text(self, keyword: str) -> str:
        value = self.raw(keyword)
        if value.isascii() and b"\x1b" not in value:
            return value.decode().strip(" \0")
        encodings = convert_encodings(self.raw("SpecificCharacterSet").decode("latin-1").strip(" \0").split("\\"))
        text = decode_bytes(value, encodings, TEXT_VR_DELIMS)
        # Replacement characters would make two different IDs equal.
        return (value.decode("latin-1") if "\ufffd" in text else text).strip(" \0")

    def code(self, keyword: str) -> str:
        return self.text(keyword).upper()

    def number(self, keyword: str) -> float | None:
        """The first value of a decimal or integer string."""
        value = self.raw(keyword)
        try:
            number = float(value.split(b"\\")[0].strip(b" \0").replace(b",", b".")) if value else math.nan
        except ValueError:
            return None
        return number if math.isfinite(number) else None

    def word(self, keyword: str, *, signed: bool = False) -> int | None:
        value = self.raw(keyword)[:2]
        return int.from_bytes(value, "little" if self.little_endian else "big", signed=signed) if value else None

    def words(self, keyword: str) -> np.ndarray:
        value = self.raw(keyword)
        return np.frombuffer(value, f"{self.byte_order}u2", len(value) // 2)

    def items(self, keyword: str) -> list["Tags"]:
        element = self._elements.get(keyword_dict[keyword])
        if element is None or not element.value:
            return []
        items, little_endian = element.value, self.little_endian
        if isinstance(items, bytes):  # pydicom has parsed only the sequences of undefined length so far
            if not items.startswith((ITEM, _BIG_ENDIAN_ITEM)):
                return []
            little_endian = items.startswith(ITEM)  # A sequence of VR UN is little endian in any file.
            items = convert_SQ(items, element.is_implicit_VR, little_endian)
        return [Tags(item, little_endian=little_endian) for item in items]

    def macro(self, keyword: str) -> list["Tags"]:
        """The items of one functional group of the first frame, where enhanced objects keep their values."""
        groups = self.items("PerFrameFunctionalGroupsSequence")[:1] + self.items("SharedFunctionalGroupsSequence")
        return [item for group in groups for item in group.items(keyword)]


@dataclass(frozen=True)
class DicomFile:
    """A parsed header. `pixel_tag` is None if there is no pixel data; otherwise it starts at `pixel_offset`."""

    stream: BinaryIO
    meta: Tags
    tags: Tags
    syntax: str
    dataset_offset: int
    pixel_tag: int | None
    pixel_offset: int
    pixel_length: int

    def pixel_stream(self, needed: int) -> BinaryIO:
        """A stream at the first byte of the pixel data, of which a deflated file gives `needed` bytes at most."""
        stream = self.stream
        if self.syntax == uid.DeflatedExplicitVRLittleEndian:
            stream = _inflate(stream, self.dataset_offset, self.pixel_offset + needed)
        stream.seek(self.pixel_offset)
        return stream


def has_preamble(start: bytes) -> bool:
    return start[128:PREAMBLE_BYTES] == b"DICM"


def starts_with_element(start: bytes) -> bool:
    """Whether a file with no preamble opens with an early element of the file meta or the identifying group."""
    if len(start) < 8:
        return False
    order = ">" if start[0] == 0 else "<"
    group, element, length = struct.unpack_from(f"{order}HHL", start)
    return group in (2, 8) and element < 0x100 and (start[4:6] in _VRS or length < 256)


def parse_dicom(stream: BinaryIO, start: bytes, file_bytes: int) -> DicomFile:
    """Read up to the pixel data. `start` is the first PREAMBLE_BYTES of the file."""
    stream.seek(PREAMBLE_BYTES if has_preamble(start) else 0)
    # Below the top level, pydicom tells implicit from explicit VR by the bytes, in silence. Some files misstate it.
    read = partial(read_dataset, is_implicit_VR=False, defer_size=_LARGEST_VALUE, at_top_level=False)
    meta = Tags(read(stream, is_little_endian=True, stop_when=lambda tag, *_: tag >> 16 != 2), little_endian=True)
    syntax, dataset_offset = meta.text("TransferSyntaxUID"), stream.tell()
    source, size = stream, file_bytes
    if syntax == uid.DeflatedExplicitVRLittleEndian:  # dcmread would inflate the whole file, however large
        source = _inflate(stream, dataset_offset, _DEFLATED_HEADER_BYTES)
        size = len(source.getvalue())
    little_endian = syntax != uid.ExplicitVRBigEndian if syntax else _peek(source) != b"\0\x08"
    pixels: list[int] = []

    def at_pixels(tag: int, _vr: str | None, length: int) -> bool:
        group = tag >> 16
        if group == 0x7FE0 and int(tag) in (PIXEL_DATA, FLOAT_PIXEL_DATA, DOUBLE_PIXEL_DATA):
            pixels[:] = int(tag), source.tell(), length
            return True
        if group == 0 and length == 0:
            raise UnusableError("damaged: the DICOM header runs into zeros, as after an interrupted copy")
        return False

    dataset = read(source, is_little_endian=little_endian, stop_when=at_pixels)
    if not pixels and (not dataset or _end_of(list(dataset.values())[-1], size) != size):
        raise UnusableError("truncated: the file ends inside its DICOM header")
    pixel_tag, offset, length = pixels or (0, 0, 0)
    tags = Tags(dataset, little_endian=little_endian)
    return DicomFile(stream, meta, tags, syntax, dataset_offset, pixel_tag or None, offset, length)


def _end_of(element: Any, default: int) -> int:
    length = getattr(element, "length", UNDEFINED_LENGTH)
    return default if length == UNDEFINED_LENGTH else element.value_tell + length


def _peek(stream: BinaryIO) -> bytes:
    start = stream.read(2)
    stream.seek(-len(start), io.SEEK_CUR)
    return start


def _inflate(stream: BinaryIO, offset: int, limit: int) -> io.BytesIO:
    stream.seek(offset)
    inflater, result = zlib.decompressobj(-zlib.MAX_WBITS), io.BytesIO()
    while result.tell() < limit and not inflater.eof and (chunk := stream.read(2**20)):
        result.write(inflater.decompress(chunk, limit - result.tell()))
    result.seek(0)
    return result
