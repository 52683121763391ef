"""Made-up images, and DICOM files of them in every encoding."""

from functools import partial

import cv2
import imagecodecs
import numpy as np
from pydicom import Dataset, FileMetaDataset, dcmwrite, uid
from pydicom.encaps import encapsulate

ENCODERS = {
    uid.JPEGLosslessSV1: lambda image, bits: imagecodecs.jpeg8_encode(image, lossless=True, bitspersample=bits),
    uid.JPEGLossless: lambda image, bits: imagecodecs.jpeg8_encode(
        image, lossless=True, predictor=5, bitspersample=bits
    ),
    uid.JPEGLSLossless: lambda image, _: imagecodecs.jpegls_encode(image),
    uid.JPEG2000Lossless: lambda image, bits: imagecodecs.jpeg2k_encode(
        image, codecformat="J2K", reversible=True, bitspersample=bits
    ),
    uid.HTJ2KLossless: lambda image, _: imagecodecs.htj2k_encode(image, reversible=True),
    uid.JPEGExtended12Bit: lambda image, bits: imagecodecs.jpeg8_encode(image, level=95, bitspersample=bits),
}
NATIVE = [
    uid.ExplicitVRLittleEndian,
    uid.ImplicitVRLittleEndian,
    uid.ExplicitVRBigEndian,
    uid.DeflatedExplicitVRLittleEndian,
]
LOSSLESS = [*NATIVE, uid.RLELossless, *(syntax for syntax in ENCODERS if syntax != uid.JPEGExtended12Bit)]


def breast(shape=(160, 128), *, seed=0, reach=0.6):
    """A 12-bit left MLO: textured, with the muscle at the top left and air of exactly 0."""
    y, x = np.meshgrid(*(np.linspace(0, 1, length) for length in shape), indexing="ij")
    inside = (((y - 0.55) / 0.33) ** 2 + (x / reach) ** 2 < 1) | ((y < 0.55) & (x < reach / 2))
    rng = np.random.default_rng(seed)
    texture = cv2.resize(rng.uniform(1200, 2400, (12, 12)), shape[::-1]) + rng.uniform(0, 100, shape)
    return (inside * (texture + 900 * (x / reach + y < 0.4))).astype(np.uint16)


def item(**tags):
    dataset = Dataset()
    for keyword, value in tags.items():
        if value is not None:
            setattr(dataset, keyword, value)
    return dataset


def lut(entries, *, first=0, bits=12, dtype="<u2"):
    dataset = Dataset()
    dataset.add_new("LUTDescriptor", "SS" if first < 0 else "US", [len(entries), first, bits])
    dataset.add_new("LUTData", "OW", np.asarray(entries, dtype).tobytes())
    return dataset


def dataset_of(pixels=None, *, syntax=uid.ExplicitVRLittleEndian, **tags):
    """A For Presentation mammogram. A tag given as None is left out."""
    pixels = breast() if pixels is None else pixels
    bits = tags.get("BitsStored", 12 if pixels.itemsize == 2 else 8 * pixels.itemsize)
    defaults = {
        "SOPClassUID": uid.DigitalMammographyXRayImageStorageForPresentation,
        "SOPInstanceUID": "1.2.3.4.5",
        "Modality": "MG",
        "Rows": pixels.shape[0],
        "Columns": pixels.shape[1],
        "SamplesPerPixel": 1,
        "PhotometricInterpretation": "MONOCHROME2",
        "BitsAllocated": 8 * pixels.itemsize,
        "BitsStored": bits,
        "HighBit": bits - 1,
        "PixelRepresentation": int(pixels.dtype.kind == "i"),
    }
    dataset = item(**defaults | tags)
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.MediaStorageSOPClassUID = dataset.get("SOPClassUID", "1.2.3.4")
    dataset.file_meta.MediaStorageSOPInstanceUID = "1.2.3.4.5"
    dataset.file_meta.TransferSyntaxUID = syntax
    if syntax == uid.RLELossless:
        dataset.compress(syntax, pixels, encoding_plugin="pydicom")
    elif syntax in ENCODERS:
        is_jpeg2000 = syntax in uid.JPEG2000TransferSyntaxes
        codes = pixels if is_jpeg2000 else pixels.view(f"u{pixels.itemsize}") & (2**bits - 1)
        frame = bytes(ENCODERS[syntax](np.ascontiguousarray(codes), bits))
        dataset.add_new("PixelData", "OB", encapsulate([frame], fragments_per_frame=2))
    else:
        order = ">" if syntax == uid.ExplicitVRBigEndian else "<"
        data = pixels.astype(pixels.dtype.newbyteorder(order)).tobytes()
        dataset.add_new("PixelData", "OB" if pixels.itemsize == 1 else "OW", data)
    return dataset


save = partial(dcmwrite, enforce_file_format=True)


def write_dicom(path, pixels=None, **options):
    save(path, dataset_of(pixels, **options))
    return path
