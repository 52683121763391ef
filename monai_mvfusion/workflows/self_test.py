"""Phantoms with their expected scores, which let a receiver confirm that their machine gives the same answers."""

import logging
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np
from pydantic import BaseModel
from scipy.special import logit

from monai_mvfusion.cohort.datalist import VIEWS
from monai_mvfusion.cohort.phantoms import as_dicom, draw_view
from monai_mvfusion.errors import InputError
from monai_mvfusion.files import StrPath, read_json
from monai_mvfusion.validation import checked
from monai_mvfusion.workflows.archive import refuse_extra_files
from monai_mvfusion.workflows.model import Model, cautions, open_model
from monai_mvfusion.workflows.predictor import Predictor

logger = logging.getLogger(__name__)

EXPECTED = "self_test/expected.json"
MASS_DEPTHS = {"clear": None, "mass": 0.5}
# Log-odds, because a probability near 0 or 1 would hide a difference.
FP32_LOGIT_TOLERANCE = 0.02
PROBABILITY_TOLERANCE = 0.01


class Expected(BaseModel):
    clear: float
    mass: float


def self_test_files(model: Model) -> dict[str, bytes]:
    """The files for an export. The pixels travel with it, since drawing them again could differ between libraries."""
    rng = np.random.default_rng(0)
    files = {
        f"self_test/{name}-{view}.png": cv2.imencode(
            ".png", draw_view(rng, (320, 256), side="R", view=view, depth=depth)[0]
        )[1].tobytes()
        for name, depth in MASS_DEPTHS.items()
        for view in VIEWS
    }
    return files | {EXPECTED: Expected(**_score(model, files, precision="fp32")).model_dump_json(indent=1).encode()}


def verify(model: StrPath, *, trust: bool = False) -> None:
    """Check an export's checksums and configs, then score its phantoms in float32 and in this machine's precision."""
    with open_model(model, trust=trust) as opened:
        root = opened.folder.root
        if not (root / EXPECTED).exists():
            raise InputError(f"{model} has no self-test. Only what `mvfusion export` wrote can be verified.")
        refuse_extra_files(root, shown_as=model)
        expected: Expected = checked(Expected, read_json(root / EXPECTED), where=f"{model}: {EXPECTED}: ")
        files = {f"self_test/{file.name}": file.read_bytes() for file in root.glob("self_test/*.png")}
        exact_scores, fast_scores = _score(opened, files, precision="fp32"), _score(opened, files, precision="auto")
    for name, wanted in expected:
        found = f"Phantom {name!r}: expected {wanted:.5f}, got {exact_scores[name]:.5f} in float32"
        found += f" and {fast_scores[name]:.5f} by default."
        gap = np.ptp(logit(np.clip([wanted, exact_scores[name]], 1e-5, 1 - 1e-5)))
        if not (gap <= FP32_LOGIT_TOLERANCE and abs(fast_scores[name] - wanted) <= PROBABILITY_TOLERANCE):
            raise InputError(f"{found} Compare the installed versions with those in the model card.")
        logger.info(found)
    for line in (*cautions(opened.settings), f"{model} is whole, and this machine gives its expected scores."):
        logger.info(line)


def _score(model: Model, files: dict[str, bytes], *, precision: str) -> dict[str, float]:
    """Through DICOM files, so that the reader is tested too."""
    with TemporaryDirectory() as scratch, Predictor(model, precision=precision) as predictor:
        breasts = [{view: Path(scratch) / f"{name}-{view}.dcm" for view in VIEWS} for name in MASS_DEPTHS]
        for view, path in (entry for breast in breasts for entry in breast.items()):
            pixels = cv2.imdecode(np.frombuffer(files[f"self_test/{path.stem}.png"], np.uint8), cv2.IMREAD_UNCHANGED)
            dataset = as_dicom(np.asarray(pixels), patient="PHANTOM", side="R", view=view, inverted=view == "MLO")
            dataset.save_as(path, enforce_file_format=True)
        return {name: row["probability"] for name, row in zip(MASS_DEPTHS, predictor.score(breasts), strict=True)}
