"""Check a received zip, and that this machine gives its expected scores."""

import logging

import numpy as np
from scipy.special import logit

from monai_mvfusion.errors import InputError
from monai_mvfusion.files import StrPath, read_json
from monai_mvfusion.runs.archive import refuse_extra_files
from monai_mvfusion.runs.model import cautions, open_model
from monai_mvfusion.sharing.self_test import EXPECTED, Expected, score_phantoms
from monai_mvfusion.validation import checked
from monai_mvfusion.workflows.predictor import Predictor

logger = logging.getLogger(__name__)

# Log-odds, because a probability near 0 or 1 would hide a difference.
FP32_LOGIT_TOLERANCE = 0.02
PROBABILITY_TOLERANCE = 0.01


def verify(model: StrPath, *, trust: bool = False) -> None:
    """Check an export's checksums and configs, then score its phantoms in float32 and in this machine's precision."""
    with open_model(model, trust=trust) as opened:
        root = opened.folder.root
        if not (root / EXPECTED).exists():
            raise InputError(f"{model} has no self-test. Only what `mvfusion export` wrote can be verified.")
        refuse_extra_files(root, shown_as=model)
        expected: Expected = checked(Expected, read_json(root / EXPECTED), where=f"{model}: {EXPECTED}: ")
        files = {f"self_test/{file.name}": file.read_bytes() for file in root.glob("self_test/*.png")}
        with Predictor(opened, precision="fp32") as exact, Predictor(opened) as fast:
            exact_scores, fast_scores = score_phantoms(exact.score, files), score_phantoms(fast.score, files)
    for name, wanted in expected:
        found = f"Phantom {name!r}: expected {wanted:.5f}, got {exact_scores[name]:.5f} in float32"
        found += f" and {fast_scores[name]:.5f} by default."
        gap = np.ptp(logit(np.clip([wanted, exact_scores[name]], 1e-5, 1 - 1e-5)))
        if not (gap <= FP32_LOGIT_TOLERANCE and abs(fast_scores[name] - wanted) <= PROBABILITY_TOLERANCE):
            raise InputError(f"{found} Compare the installed versions with those in the model card.")
        logger.info(found)
    for line in (*cautions(opened.settings), f"{model} is whole, and this machine gives its expected scores."):
        logger.info(line)
