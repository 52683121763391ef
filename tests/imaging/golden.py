"""Made-up images whose prepared views are on record in golden.json. They use no random numbers and no OpenCV.

A trained model depends on its input, so a record never changes. After adding a crop or an image,
`python -m tests.imaging.golden` adds the missing records and leaves the others as they are.
"""

import json
import tempfile
from itertools import product
from pathlib import Path

import numpy as np
from PIL import Image

from monai_mvfusion.imaging import prepare_view
from tests.imaging.samples import write_dicom

RECORDS = Path(__file__).with_suffix(".json")
CROPS = (False, True, "tight")
WINDOW = {"WindowCenter": 2048, "WindowWidth": 4096}


def tissue(rows, columns, *, muscle=False):
    """A 12-bit breast that fades towards its skin, with a nipple, and a label in the air."""
    y, x = np.mgrid[:rows, :columns]
    depth = np.clip(1 - ((y / rows - 0.52) / 0.38) ** 2 - (x / columns / 0.6) ** 2, 0, 1)
    image = np.sqrt(depth) * (1900 + 300 * np.sin(y / 9) * np.cos(x / 7) + (y * 31 + x * 17) % 97)
    if muscle:
        image = np.where(x / columns / 0.25 + y / rows / 0.5 < 1, 2800 + y % 50, image)
    image[(abs(y / rows - 0.52) < 0.015) & (abs(x / columns - 0.625) < 0.012)] = 700
    image[rows // 20 : rows // 8, columns // 2 : columns * 2 // 3] = 4000
    return np.rint(image).astype(np.uint16)


def film():
    """Fogged air, a white border that touches the breast, and a stripe that joins the label to it."""
    image = np.maximum(tissue(620, 410, muscle=True), 400 + np.arange(410, dtype=np.uint16) // 8)
    image[:9, :300] = image[-14:] = image[:, :5] = 4050
    image[60:150, 215:222] = 3500
    return image


def write_image(name, folder):
    path = folder / name
    if name == "digital":
        write_dicom(path, tissue(700, 530), **WINDOW)
    elif name == "monochrome1 right MLO on its side":
        pixels = np.rot90(4095 - tissue(400, 301, muscle=True)[:, ::-1])
        write_dicom(path, pixels, PhotometricInterpretation="MONOCHROME1", PatientOrientation="FL\\A", **WINDOW)
    elif name == "untagged on its side":
        write_dicom(path, np.rot90(tissue(240, 180, muscle=True)))
    elif name == "narrow window":
        write_dicom(path, tissue(333, 257), WindowCenter=2000, WindowWidth=1600)
    elif name == "sigmoid in black padding":
        pixels = np.pad(tissue(300, 220) + 50, [(0, 0), (0, 40)])
        write_dicom(path, pixels, VOILUTFunction="SIGMOID", **WINDOW)
    elif name == "film":
        Image.fromarray(film() << 4).save(path, "PNG")
    elif name == "small 8-bit":
        Image.fromarray((tissue(60, 45)[:, ::-1] >> 4).astype(np.uint8)).save(path, "PNG")
    return path


IMAGES = (
    "digital",
    "monochrome1 right MLO on its side",
    "untagged on its side",
    "narrow window",
    "sigmoid in black padding",
    "film",
    "small 8-bit",
)


def record(path, crop):
    """The placement; a coarse view, to which every pixel adds; and one row of a fine view, which shows the resizing."""
    coarse, fine = (prepare_view(path, size, crop=crop) for size in [(12, 6), (128, 64)])
    placement = coarse.placement
    return {
        "placement": [placement.quarter_turns, placement.mirrored, *placement.box],
        "levels": [*coarse.levels.ravel().tolist(), *fine.levels[50].tolist()],
    }


if __name__ == "__main__":
    records = json.loads(RECORDS.read_text()) if RECORDS.exists() else {}
    with tempfile.TemporaryDirectory() as scratch:
        for name, crop in product(IMAGES, CROPS):
            records.setdefault(f"{name}, crop={crop}", record(write_image(name, Path(scratch)), crop))
    lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in records.items())
    RECORDS.write_text("{\n" + ",\n".join(lines) + "\n}\n")
