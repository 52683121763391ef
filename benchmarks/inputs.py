"""Archives to time: textured phantoms at a scanner's size, or very many small ones."""

import csv
from itertools import product
from pathlib import Path

import imagecodecs
import numpy as np
from pydicom import uid
from pydicom.encaps import encapsulate

from monai_mvfusion.cohort.phantoms import as_dicom, draw_view

FULL_SIZE = (3518, 2800)
ENCODINGS = {
    "uncompressed": None,
    "JPEG lossless": (
        uid.JPEGLosslessSV1,
        lambda p: imagecodecs.jpeg8_encode(p, lossless=True, predictor=1, bitspersample=12),
    ),
    "JPEG 2000": (
        uid.JPEG2000Lossless,
        lambda p: imagecodecs.jpeg2k_encode(p, codecformat="j2k", reversible=True, bitspersample=12),
    ),
}


def write_archive(
    folder: Path, *, breasts: int, encoding: str = "uncompressed", shape: tuple[int, int] = FULL_SIZE
) -> Path:
    """`folder`/images and `folder`/labels.csv, unless they are there.

    In a large or compressed archive, breasts take turns between 8 drawings. In a small one, the audit would take that
    for a few patients under many IDs, so each breast has its own.
    """
    if (folder / "labels.csv").exists():
        return folder
    rng, codec, templates, rows = np.random.default_rng(1), ENCODINGS[encoding], {}, []
    for number, view in product(range(breasts), ("CC", "MLO")):
        patient, side, label = f"B{number // 2:06d}", "LR"[number % 2], number // 2 % 2
        if (number % 8, view) not in templates or (breasts < 200 and not codec):
            pixels, _ = draw_view(rng, shape, side=side, view=view, depth=0.5 if label else None)
            templates[number % 8, view] = pixels, codec and encapsulate([codec[1](pixels)])
        pixels, stream = templates[number % 8, view]
        if not codec:  # makes each image its own, or the audit would find copies
            pixels[shape[0] // 2, :4] = pixels[shape[0] // 2, -4:] = [
                1000 + (number >> shift & 63) for shift in (0, 6, 12, 18)
            ]
        dataset = as_dicom(pixels, patient=patient, side=side, view=view)
        if codec:
            dataset.file_meta.TransferSyntaxUID, dataset.PixelData = codec[0], stream
            dataset["PixelData"].VR, dataset["PixelData"].is_undefined_length = "OB", True
        path = folder / "images" / patient / f"{side}-{view}.dcm"
        path.parent.mkdir(parents=True, exist_ok=True)
        dataset.save_as(path, enforce_file_format=True)
        if view == "CC":
            rows.append((patient, side, label))
    with (folder / "labels.csv").open("w", newline="") as stream:
        csv.writer(stream).writerows([("patient", "laterality", "label"), *rows])
    return folder


def pairs(images: Path) -> list[dict[str, str]]:
    """The breasts of a folder by their file names, which is all that the baselines do about pairing."""
    found = sorted(images.rglob("*CC.*"))
    return [{"CC": str(cc), "MLO": str(cc.with_name(cc.name.replace("CC", "MLO")))} for cc in found]
