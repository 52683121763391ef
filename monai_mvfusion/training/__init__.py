"""The parts that the bundle's engines are assembled from: data, loss, metrics, handlers and hardware choices."""

from monai_mvfusion.training.augment import AugmentBatch
from monai_mvfusion.training.averaging import WeightAverage, frozen_copy
from monai_mvfusion.training.distributed import parallelise
from monai_mvfusion.training.frozen import FrozenEpochs, Trainee, parameter_groups, warmup_cosine
from monai_mvfusion.training.hardware import AutocastInferer, Hardware, best_device, tune_process
from monai_mvfusion.training.loaders import ScoringLoader, TrainingLoader
from monai_mvfusion.training.loss import BreastLoss, ClassFocalLoss
from monai_mvfusion.training.metrics import ValidationScores
from monai_mvfusion.training.progress import MeanLoss, Progress, SeedEachEpoch

__all__ = [
    "AugmentBatch",
    "AutocastInferer",
    "BreastLoss",
    "ClassFocalLoss",
    "FrozenEpochs",
    "Hardware",
    "MeanLoss",
    "Progress",
    "ScoringLoader",
    "SeedEachEpoch",
    "Trainee",
    "TrainingLoader",
    "ValidationScores",
    "WeightAverage",
    "best_device",
    "frozen_copy",
    "parallelise",
    "parameter_groups",
    "tune_process",
    "warmup_cosine",
]
