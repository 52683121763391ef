"""The commands as functions, and the steps that the configs name."""

from monai_mvfusion.configs import init
from monai_mvfusion.runs.model import open_model
from monai_mvfusion.runs.settings import Settings
from monai_mvfusion.workflows import launch
from monai_mvfusion.workflows.checkpoints import Checkpoints, run_training
from monai_mvfusion.workflows.commands.ablate import ablate
from monai_mvfusion.workflows.commands.calibrate import calibrate
from monai_mvfusion.workflows.commands.compare import compare
from monai_mvfusion.workflows.commands.crossval import crossval
from monai_mvfusion.workflows.commands.evaluate import evaluate
from monai_mvfusion.workflows.commands.export import export
from monai_mvfusion.workflows.commands.predict import predict
from monai_mvfusion.workflows.commands.preview import preview
from monai_mvfusion.workflows.commands.quantize import quantize
from monai_mvfusion.workflows.commands.train import train
from monai_mvfusion.workflows.commands.verify import verify
from monai_mvfusion.workflows.evidence import evaluate_to_folder, labelled_breasts
from monai_mvfusion.workflows.job import TrainingJob, can_freeze
from monai_mvfusion.workflows.prediction import predict_to_folder, read_breasts
from monai_mvfusion.workflows.predictor import Predictor
from monai_mvfusion.workflows.runtime import FastNetwork
from monai_mvfusion.workflows.scoring import bundle_settings, inference_evaluator

__all__ = [
    "Checkpoints",
    "FastNetwork",
    "Predictor",
    "Settings",
    "TrainingJob",
    "ablate",
    "bundle_settings",
    "calibrate",
    "can_freeze",
    "compare",
    "crossval",
    "evaluate",
    "evaluate_to_folder",
    "export",
    "inference_evaluator",
    "init",
    "labelled_breasts",
    "launch",
    "open_model",
    "predict",
    "predict_to_folder",
    "preview",
    "quantize",
    "read_breasts",
    "run_training",
    "train",
    "verify",
]
