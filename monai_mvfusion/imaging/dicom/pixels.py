"""A DICOM file's stored values, in any transfer syntax, and its instructions for showing them."""

import io

import numpy as np
from pydicom import uid

from monai_mvfusion.imaging import codecs
from monai_mvfusion.imaging.dicom.tags import ITEM, PIXEL_DATA, UNDEFINED_LENGTH, DicomFile, Tags
from monai_mvfusion.imaging.grayscale import Grayscale, Lut, Window
from monai_mvfusion.imaging.header import UnusableError

_TRUNCATED = "truncated: the file ends inside its pixel data"
_STRAY_SHARE = 0.01  # Writers that round a length up to a block may fill it with anything.
_LARGEST_BLOCK = 2**16


def decode_dicom(file: DicomFile) -> tuple[np.ndarray, Grayscale]:
    tags = file.tags
    shape = tags.word("Rows") or 0, tags.word("Columns") or 0
    allocated = tags.word("BitsAllocated") or 0
    if allocated not in (8, 16, 32, 64):
        raise UnusableError(f"unsupported: {allocated} bits allocated to a pixel")
    dtype = np.dtype(f"{tags.byte_order}{'u' if file.pixel_tag == PIXEL_DATA else 'f'}{allocated // 8}")
    bits, signed = tags.word("BitsStored") or allocated, tags.word("PixelRepresentation") == 1
    high_bit = tags.word("HighBit") or 0
    if not _is_encapsulated(file):
        stored = _read_native(file, shape, dtype)
    elif file.syntax in uid.JPEG2000TransferSyntaxes:
        # Where the stream's precision and BitsStored differ, the stream is right (PS3.5 8.2.4).
        stored, bits = codecs.decode_jpeg2000(_read_frame(file), shape)
        high_bit = bits - 1
    elif file.syntax in uid.JPEGLSTransferSyntaxes:
        frame = _read_frame(file)
        stored = codecs.decode_jpeg(frame, shape, jpeg_ls=True, signed=signed)
        bits = min(bits, codecs.jpeg_ls_precision(frame))  # The sign is the stream's top bit.
    elif file.syntax in uid.JPEGTransferSyntaxes:
        stored = codecs.decode_jpeg(_read_frame(file), shape, signed=signed)
    elif file.syntax == uid.RLELossless:
        stored = codecs.decode_rle(_read_frame(file), shape, dtype)
    else:
        raise UnusableError(f"unsupported: transfer syntax {file.syntax or 'not stated'} for compressed pixel data")
    if stored.dtype.kind != "f":
        stored = _keep_stored_bits(stored, bits, high_bit, signed=signed)
    return stored, _read_grayscale(tags, signed=signed)


def _is_encapsulated(file: DicomFile) -> bool:
    if file.pixel_length == UNDEFINED_LENGTH:
        return True
    # Some writers give compressed data a length, and some decompress it and leave the transfer syntax as it was.
    return file.syntax not in uid.UncompressedTransferSyntaxes and file.pixel_stream(4).read(4) == ITEM


def _read_native(file: DicomFile, shape: tuple[int, int], dtype: np.dtype) -> np.ndarray:
    count = shape[0] * shape[1]
    needed, length = count * dtype.itemsize, file.pixel_length
    mismatch = f"damaged: {length:,} bytes of pixel data, where the header implies {needed:,}"
    if not needed <= length <= 2 * needed + _LARGEST_BLOCK:
        raise UnusableError(mismatch)
    values = np.zeros(length // dtype.itemsize, dtype)
    if file.pixel_stream(length).readinto(values.view(np.uint8)) < needed:  # type: ignore[attr-defined]
        raise UnusableError(_TRUNCATED)
    if values.size > count and not _rest_is_padding(values, shape):
        raise UnusableError(mismatch)
    return values[:count].reshape(shape).astype(dtype.newbyteorder("="), copy=False)


def _rest_is_padding(values: np.ndarray, shape: tuple[int, int]) -> bool:
    """Whether the values beyond `shape` are filler, rather than a sign that Rows or Columns is too small."""
    rows, columns = shape
    rest = values[rows * columns :]
    if rest.size > _STRAY_SHARE * rows * columns and np.ptp(rest) > 0:
        return False
    # The last rows of a wider image may be air, which looks like filler. But at the true width, each pixel is like
    # the one below it.
    wider = values.size // rows
    places = np.arange(0, rows * columns - wider, 61)
    sample = values[places].astype(np.float64)
    return bool(np.abs(values[places + columns] - sample).sum() <= np.abs(values[places + wider] - sample).sum())


def _read_frame(file: DicomFile) -> bytes:
    """The only frame. Its closing delimiter may be missing or malformed: the decoders check that it is whole."""
    stream, fragments = file.stream, []
    end = stream.seek(0, io.SEEK_END)
    stream.seek(file.pixel_offset)
    while len(start := stream.read(8)) == 8 and start.startswith(ITEM):
        fragments.append(stream.read(min(int.from_bytes(start[4:], "little"), end - stream.tell())))
    if fragments and not fragments[0].startswith(b"\xff"):  # the offset table, which a few writers leave out
        del fragments[0]
    if not fragments:
        raise UnusableError(_TRUNCATED)
    return b"".join(fragments)


def _keep_stored_bits(stored: np.ndarray, bits: int, high_bit: int, *, signed: bool) -> np.ndarray:
    """Drop the bits that old files use for overlays, and extend the sign. Values that fit `bits` are never shifted."""
    width = 8 * stored.itemsize
    stored, as_signed = stored.view(f"u{stored.itemsize}"), stored.view(f"i{stored.itemsize}")
    spare = max(0, width - bits)
    if spare and stored.max() >> bits:
        if signed and -(2 ** (bits - 1)) <= as_signed.min() and as_signed.max() < 2 ** (bits - 1):
            return as_signed
        if bits <= high_bit < width:
            stored = stored >> (high_bit + 1 - bits)
        stored = stored & (2**bits - 1)
    return (stored << spare).view(as_signed.dtype) >> spare if signed else stored


def _read_grayscale(tags: Tags, *, signed: bool) -> Grayscale:
    rescale = next(iter(tags.macro("PixelValueTransformationSequence")), tags)
    slope, intercept = rescale.number("RescaleSlope") or 1.0, rescale.number("RescaleIntercept") or 0.0
    modality_lut = _first_lut(tags.items("ModalityLUTSequence"), signed=signed, to_unit=False)
    holders = [*tags.macro("FrameVOILUTSequence"), tags]
    voi_luts = [item for holder in holders for item in holder.items("VOILUTSequence")]
    can_be_negative = modality_lut is None and (signed or intercept < 0 or slope < 0)
    ends = (tags.word(keyword, signed=signed) for keyword in ("PixelPaddingValue", "PixelPaddingRangeLimit"))
    padding = [end for end in ends if end is not None]
    return Grayscale(
        slope=slope,
        intercept=intercept,
        modality_lut=modality_lut,
        voi=_first_lut(voi_luts, signed=can_be_negative, to_unit=True) or _first_window(holders),
        inverted=tags.code("PhotometricInterpretation") == "MONOCHROME1",
        padding=(min(padding), max(padding)) if padding else None,
    )


def _first_window(holders: list[Tags]) -> Window | None:
    for holder in holders:
        center, width = holder.number("WindowCenter"), holder.number("WindowWidth")
        if center is not None and width is not None and width > 0:
            return Window(center, width, holder.code("VOILUTFunction") or "LINEAR")
    return None


def _first_lut(items: list[Tags], *, signed: bool, to_unit: bool) -> Lut | None:
    for item in items:
        descriptor, entries = item.words("LUTDescriptor"), item.words("LUTData")
        if len(descriptor) != 3 or not entries.any():
            continue
        count, first, bits = int(descriptor[0]) or 2**16, int(descriptor[1]), int(descriptor[2])
        if bits == 8 and len(entries) == (count + 1) // 2:
            entries = entries.astype("<u2").view(np.uint8)
        if len(entries) < count:
            continue
        entries = entries[:count].astype(np.float64)
        if to_unit:
            # Some writers declare 16 bits for 12-bit entries, or the reverse.
            used = int(entries.max()).bit_length()
            entries /= 2 ** (bits if used <= bits < used + 4 else max(used, 1)) - 1
        return Lut(first - 2**16 if signed and first >= 2**15 else first, entries)
    return None
