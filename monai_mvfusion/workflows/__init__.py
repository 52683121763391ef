"""Run, cross-validate, ablate and export a bundle."""

from monai_mvfusion.configs import init
from monai_mvfusion.runs.model import open_model
from monai_mvfusion.runs.settings import Settings
from monai_mvfusion.workflows.commands.ablate import ablate
from monai_mvfusion.workflows.commands.calibrate import calibrate
from monai_mvfusion.workflows.commands.crossval import crossval
from monai_mvfusion.workflows.commands.evaluate import evaluate
from monai_mvfusion.workflows.commands.export import export
from monai_mvfusion.workflows.commands.predict import predict
from monai_mvfusion.workflows.commands.preview import preview
from monai_mvfusion.workflows.commands.quantize import quantize
from monai_mvfusion.workflows.commands.train import train
from monai_mvfusion.workflows.commands.verify import verify
from monai_mvfusion.workflows.predictor import Predictor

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
