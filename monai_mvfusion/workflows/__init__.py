"""Run, cross-validate, ablate and export a bundle."""

from monai_mvfusion.configs import init
from monai_mvfusion.workflows.commands import evaluate, predict, preview, train
from monai_mvfusion.workflows.model import open_model
from monai_mvfusion.workflows.predictor import Predictor
from monai_mvfusion.workflows.quantization import quantize
from monai_mvfusion.workflows.recalibration import calibrate
from monai_mvfusion.workflows.self_test import verify
from monai_mvfusion.workflows.settings import Settings
from monai_mvfusion.workflows.sharing import export
from monai_mvfusion.workflows.studies import ablate, crossval

__all__ = [
    "Predictor",
    "Settings",
    "ablate",
    "calibrate",
    "crossval",
    "evaluate",
    "export",
    "init",
    "open_model",
    "predict",
    "preview",
    "quantize",
    "train",
    "verify",
]
