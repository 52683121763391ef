"""Made-up four-view DICOM studies with a learnable finding, for the demo, the tests and the benchmarks."""

import csv
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Literal

import cv2
import numpy as np
from pydicom import Dataset, uid

from monai_mvfusion.files import StrPath, atomic_path

MANUFACTURER = "monai-mvfusion phantom"
WHITE = 4095
ORIENTATIONS = {("L", "CC"): "A\\R", ("R", "CC"): "P\\L", ("L", "MLO"): "A\\FR", ("R", "MLO"): "P\\FL"}

Task = Literal["lesion", "two-view"]


@dataclass(frozen=True)
class Spot:
    """A round density, in pixels of the stored image."""

    row: int
    column: int
    radius: int

    def box(self, shape: tuple[int, int]) -> tuple[int, int, int, int]:
        """xmin, ymin, xmax, ymax, within an image of `shape`."""
        xmin, ymin = max(self.column - self.radius, 0), max(self.row - self.radius, 0)
        return xmin, ymin, min(self.column + self.radius + 1, shape[1]), min(self.row + self.radius + 1, shape[0])


def write_phantoms(
    folder: StrPath, *, patients: int, seed: int = 0, shape: tuple[int, int] = (320, 256), task: Task = "lesion"
) -> Path:
    """Write `images/`, `lesions.csv` and `labels.csv` into `folder`, and return the last.

    Half the breasts are positive. With `task="lesion"` they have a mass in both views. With `"two-view"` every view has
    one, near the chest wall or far from it, and the depths agree in a positive breast: one view alone tells nothing.
    """
    folder = Path(folder)
    rng = np.random.default_rng(seed)
    positive = iter(rng.permutation(2 * patients) % 2)
    labels: list[tuple[object, ...]] = [("patient", "laterality", "label")]
    lesions: list[tuple[object, ...]] = [("path", "row", "column", "radius", "xmin", "ymin", "xmax", "ymax")]
    for number, side in product(range(patients), "LR"):
        patient, label = f"PHANTOM-{seed}-{number:04d}", int(next(positive))
        labels.append((patient, side, label))
        for view, depth in zip(("CC", "MLO"), _depths(rng, task, label), strict=True):
            pixels, spot = draw_view(rng, shape, side=side, view=view, depth=depth)
            name = f"{patient}/{side}-{view}.dcm"
            # Some scanners store white as zero, and the demo should meet both kinds.
            dataset = as_dicom(pixels, patient=patient, side=side, view=view, inverted=number % 3 == 2)
            with atomic_path(folder / "images" / name, durable=False) as scratch:
                dataset.save_as(scratch, enforce_file_format=True)
            if spot:
                lesions.append((name, spot.row, spot.column, spot.radius, *spot.box(shape)))
    for name, rows in (("lesions.csv", lesions), ("labels.csv", labels)):
        with atomic_path(folder / name) as scratch, scratch.open("w", newline="", encoding="utf-8") as stream:
            csv.writer(stream).writerows(rows)
    return folder / "labels.csv"


def _depths(rng: np.random.Generator, task: Task, label: int) -> tuple[float | None, float | None]:
    """Each view's mass, as a share of the way from chest wall to nipple."""
    if task == "lesion":
        depth = rng.uniform(0.3, 0.65)
        return (depth, depth) if label else (None, None)
    first, other = rng.permutation([0.3, 0.7])
    return first, first if label else other


def draw_view(
    rng: np.random.Generator, shape: tuple[int, int], *, side: str, view: str, depth: float | None
) -> tuple[np.ndarray, Spot | None]:
    """A 12-bit textured breast with a burned-in marker, and a mass at `depth` unless that is None."""
    rows, columns = shape
    y, x = np.arange(rows, dtype=np.float32)[:, None], np.arange(columns, dtype=np.float32)[None, :]
    centre, half_height, reach = rows * rng.uniform(0.5, 0.54), rows * rng.uniform(0.35, 0.42), columns * 0.5
    reach *= rng.uniform(0.9, 1.2)
    inside = np.clip(1 - ((y - centre) / half_height) ** 2 - (x / reach) ** 2, 0, 1)
    image = inside**0.25 * (0.42 + _texture(rng, shape))
    if view == "MLO":
        muscle = np.clip(8 * (1 - x / (0.35 * reach) - y / (0.5 * rows)), 0, 1)
        image = np.maximum(image, 0.55 * muscle)

    spot = None
    if depth is not None:
        row, column = centre + half_height * rng.uniform(-0.25, 0.25), reach * depth
        radius = rows * rng.uniform(0.035, 0.05)
        image = image + 0.35 * np.exp(-((((y - row) ** 2 + (x - column) ** 2) / radius**2) ** 2))
        spot = Spot(round(row), round(column if side == "L" else columns - 1 - column), round(radius))

    image = image if side == "L" else image[:, ::-1]
    levels = np.ascontiguousarray(WHITE * image.clip(0, 1)).astype(np.uint16)
    marker = np.zeros(shape, np.uint8)
    corner = (round(columns * (0.72 if side == "L" else 0.04)), round(rows * 0.08))
    cv2.putText(marker, f"{side} {view}", corner, cv2.FONT_HERSHEY_SIMPLEX, columns / 600, 255, max(1, rows // 400))
    levels[marker > 127] = WHITE
    return levels, spot


def _texture(rng: np.random.Generator, shape: tuple[int, int]) -> np.ndarray:
    texture = 0.01 * rng.standard_normal(shape, dtype=np.float32)
    for cells, strength in ((8, 0.04), (24, 0.03), (72, 0.02)):
        coarse = rng.standard_normal((cells, cells), dtype=np.float32)
        texture += strength * cv2.resize(coarse, shape[::-1], interpolation=cv2.INTER_CUBIC)
    return texture


def as_dicom(pixels: np.ndarray, *, patient: str, side: str, view: str, inverted: bool = False) -> Dataset:
    """A For Presentation mammogram whose UIDs depend only on the arguments."""
    dataset = Dataset()
    dataset.SOPClassUID = uid.DigitalMammographyXRayImageStorageForPresentation
    dataset.PatientID = dataset.PatientName = patient
    dataset.StudyInstanceUID = uid.generate_uid(entropy_srcs=[MANUFACTURER, patient])
    dataset.SeriesInstanceUID = uid.generate_uid(entropy_srcs=[MANUFACTURER, patient, side, view])
    dataset.SOPInstanceUID = uid.generate_uid(entropy_srcs=[dataset.SeriesInstanceUID])
    dataset.StudyDate, dataset.StudyTime = "20000101", "120000"
    dataset.Modality, dataset.Manufacturer = "MG", MANUFACTURER
    dataset.ImageType = ["DERIVED", "PRIMARY"]
    dataset.PresentationIntentType = "FOR PRESENTATION"
    dataset.ImageLaterality, dataset.ViewPosition = side, view
    dataset.PatientOrientation = ORIENTATIONS[side, view]
    dataset.WindowCenter, dataset.WindowWidth = (WHITE + 1) // 2, WHITE + 1
    dataset.PresentationLUTShape = "INVERSE" if inverted else "IDENTITY"
    stored, photometric = (WHITE - pixels, "MONOCHROME1") if inverted else (pixels, "MONOCHROME2")
    dataset.set_pixel_data(stored, photometric, bits_stored=12, generate_instance_uid=False)
    return dataset
