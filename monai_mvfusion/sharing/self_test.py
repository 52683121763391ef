"""Phantoms with their expected scores, which let a receiver confirm that their machine gives the same answers."""

from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np
from pydantic import BaseModel

from monai_mvfusion.cohort.datalist import VIEWS, Item
from monai_mvfusion.cohort.phantoms import as_dicom, draw_view
from monai_mvfusion.task import class_probabilities, grade

EXPECTED = "self_test/expected.json"
MASS_DEPTHS = {"clear": None, "mass": 0.5}

Scorer = Callable[[list[Item]], list[Item]]


class Expected(BaseModel):
    clear: float
    mass: float


def self_test_files(score: Scorer) -> dict[str, bytes]:
    """The files for an export. The pixels travel with it, since drawing them again could differ between libraries."""
    rng = np.random.default_rng(0)
    files = {
        f"self_test/{name}-{view}.png": cv2.imencode(
            ".png", draw_view(rng, (320, 256), side="R", view=view, depth=depth)[0]
        )[1].tobytes()
        for name, depth in MASS_DEPTHS.items()
        for view in VIEWS
    }
    return files | {EXPECTED: Expected(**score_phantoms(score, files)).model_dump_json(indent=1).encode()}


def score_phantoms(score: Scorer, files: dict[str, bytes]) -> dict[str, float]:
    """Through DICOM files, so that the reader is tested too. A score is the grade, scaled to 0..1."""
    with TemporaryDirectory() as scratch:
        breasts = [{view: Path(scratch) / f"{name}-{view}.dcm" for view in VIEWS} for name in MASS_DEPTHS]
        for view, path in (entry for breast in breasts for entry in breast.items()):
            pixels = cv2.imdecode(np.frombuffer(files[f"self_test/{path.stem}.png"], np.uint8), cv2.IMREAD_UNCHANGED)
            dataset = as_dicom(np.asarray(pixels), patient="PHANTOM", side="R", view=view, inverted=view == "MLO")
            dataset.save_as(path, enforce_file_format=True)
        return {
            name: grade(row) / (len(class_probabilities(row)) - 1)
            for name, row in zip(MASS_DEPTHS, score(breasts), strict=True)
        }
