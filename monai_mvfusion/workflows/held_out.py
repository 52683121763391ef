"""What cross-validation and ablation share: train a model, and score breasts that were held out from it."""

from typing import Any

from monai_mvfusion.cohort.datalist import Item
from monai_mvfusion.errors import InputError
from monai_mvfusion.files import StrPath
from monai_mvfusion.runs.folder import RunFolder
from monai_mvfusion.runs.settings import Settings
from monai_mvfusion.runs.training_data import require_files
from monai_mvfusion.training import distributed
from monai_mvfusion.workflows.bundle import requested_settings
from monai_mvfusion.workflows.commands.train import train_like
from monai_mvfusion.workflows.evidence import score_for_evidence
from monai_mvfusion.workflows.predictor import Predictor


def check_request(preset: str, ids: dict[str, Any]) -> Settings:
    """Check the overrides before any work."""
    distributed.join_group()
    if ids.get("start_from"):
        raise InputError("--start-from cannot be used here: its weights may have seen the held-out patients.")
    return requested_settings(preset, ids)


def train_and_score(
    datalist: StrPath,
    run: RunFolder,
    test: list[Item],
    ids: dict[str, Any],
    *,
    first: RunFolder,
    each_view: bool,
    **review: Any,
) -> list[Item]:
    """All runs of a study use the configs of its `first`, even if the package is upgraded in between.

    With `each_view` the rows are those of `score_for_evidence`, which takes `review`.
    """
    require_files(test)
    train_like(first.root, datalist, run.root, **ids)
    distributed.gather(None)  # the model is written
    run.latest.unlink(missing_ok=True)  # four times the model's size, and of no use once it is finished
    with Predictor(run.root, **{name: ids[name] for name in ("device", "precision") if name in ids}) as predictor:
        if each_view:
            return score_for_evidence(predictor.evaluator, predictor.settings, test, **review)
        return predictor.score(test)
