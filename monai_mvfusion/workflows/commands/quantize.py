"""Make a run's int8 model, and keep it only if it ranks the validation breasts as well."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from monai_mvfusion.cohort.datalist import Item
from monai_mvfusion.cohort.splits import split_items
from monai_mvfusion.errors import InputError
from monai_mvfusion.evaluation.calibration import logits_of
from monai_mvfusion.files import StrPath, write_bytes
from monai_mvfusion.inference.int8 import onnxruntime
from monai_mvfusion.progress import progress_bar
from monai_mvfusion.runs.folder import CHECKSUMS
from monai_mvfusion.runs.model import Model
from monai_mvfusion.runs.starter import STARTER
from monai_mvfusion.runs.training_data import TrainingData, require_files
from monai_mvfusion.sharing.quantization import as_int8
from monai_mvfusion.task import class_probabilities
from monai_mvfusion.training.metrics import one_against_rest_auc
from monai_mvfusion.workflows.predictor import Predictor

logger = logging.getLogger(__name__)

MAX_AUC_DROP = 0.005
CALIBRATION_BREASTS = 32
JUDGED_SHARE = 0.25  # of a cross-validation's breasts


def quantize(
    model: StrPath, datalist: StrPath | None = None, *, dataset_dir: StrPath | None = None, trust: bool = False
) -> Path:
    """Write models/model.int8.onnx. Its ranges come from training images, and validation breasts judge it."""
    onnxruntime()
    with Predictor(model, trust=trust, precision="fp32") as predictor:
        folder = predictor.model.folder
        listed = folder.read_datalist(datalist, root=dataset_dir)
        if model == STARTER or (folder.root / CHECKSUMS).exists() or not listed:
            raise InputError(
                "quantize needs a run and its data list. For an export or the starter, first make a run with "
                f"`mvfusion calibrate`, then name the list: mvfusion quantize RUN LIST.json (got {model})."
            )
        predictor.settings.task.require_same(listed.task, whose=str(datalist))
        if predictor.settings.folds and not listed.items("validation"):
            # It has seen them all. That flatters both forms alike, and only their difference counts.
            training, validation = split_items(listed.items("training"), (1 - JUDGED_SHARE, JUDGED_SHARE), seed=0)
            listed = replace(listed, sections={"training": training, "validation": validation})
        data = TrainingData.select(listed, single_views=predictor.settings.recipe.single_views)
        sample = data.training[:: -(-len(data.training) // CALIBRATION_BREASTS)]
        require_files(sample + data.validation)
        network = predictor.evaluator.network
        quantised = _quantised(predictor.model, sample, network.weights_digest)

        plain = _probabilities(predictor, data.validation)
        network.try_int8(quantised)
        fast = _probabilities(predictor, data.validation)

    labels = torch.tensor([item["label"] for item in data.validation])
    before, after = (one_against_rest_auc(torch.tensor(logits_of(each)), labels) for each in (plain, fast))
    name = "the AUC on breasts that it has seen" if predictor.settings.folds and not datalist else "validation AUC"
    change = f"{name} is {after:.4f} against {before:.4f}"
    change += f", and probabilities move by up to {abs(fast - plain).max():.3f}"
    if before - after > MAX_AUC_DROP:
        raise InputError(f"The int8 model is refused: {change}. The AUC may drop by {MAX_AUC_DROP} at most.")
    write_bytes(folder.int8, quantised)
    logger.info(f"Wrote {folder.int8}: {change}.")
    return folder.int8


def _probabilities(predictor: Predictor, items: list[Item]) -> np.ndarray:
    rows = predictor.score(items)
    if failed := next((row for row in rows if row["probability"] is None), None):
        raise InputError(f"Validation patient {failed['patient']} was {failed['status']}")
    return np.array([class_probabilities(row) for row in rows])


def _quantised(model: Model, sample: list[Item], weights_digest: str) -> bytes:
    preprocessing = model.settings.preprocessing
    with progress_bar("Measuring ranges", total=len(sample), unit="breast") as bar:

        def breasts() -> Iterator[torch.Tensor]:
            for item in sample:
                yield preprocessing.load(item)
                bar.update()

        return as_int8(model.network(), preprocessing.image_size, breasts(), weights_digest=weights_digest)
