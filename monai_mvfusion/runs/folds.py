"""Join the folds of a cross-validation into one model, which is stored as a run is."""

from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import Any

import numpy as np
import torch

from monai_mvfusion.cohort.datalist import DataList, Item
from monai_mvfusion.configs import CONFIGS
from monai_mvfusion.evaluation.calibration import Calibration, logits_of
from monai_mvfusion.evaluation.decisions import Fit, fit_decisions
from monai_mvfusion.evaluation.metrics import judged_rows
from monai_mvfusion.files import read_json, write_json
from monai_mvfusion.networks import AnyNetwork, FoldEnsemble
from monai_mvfusion.runs.folder import RunFolder
from monai_mvfusion.runs.model import Model, save_bundle, save_model
from monai_mvfusion.runs.seen import Seen
from monai_mvfusion.runs.selection import with_epoch
from monai_mvfusion.runs.settings import Settings
from monai_mvfusion.task import class_probabilities
from monai_mvfusion.training.metrics import one_against_rest_auc

MODEL_PATTERNS = ("models/model.pt", "models/settings.json", "private/*.json", "configs/*", "docs/README.md")


def calibration_of(settings: Settings) -> Calibration:
    """The one that is folded into a model's last layer."""
    outcome = settings.outcome
    return Calibration(outcome.calibration_slope, outcome.calibration_intercept) if outcome else Calibration()


def recalibrate(network: AnyNetwork, settings: Settings, calibration: Calibration) -> None:
    """Put `calibration` into a trained network's last layer, in the place of the one that its `settings` record."""
    old, layer = calibration_of(settings), network.classifier
    shift_back = Calibration(1.0, tuple(np.negative(np.atleast_1d(old.intercept)).tolist()))
    change = shift_back.then(Calibration(1 / old.slope)).then(calibration)
    layer.weight.data, layer.bias.data = change.fold(layer.weight.data, layer.bias.data)


def fitted_on(rows: Sequence[Item], settings: Settings) -> tuple[Fit, Settings]:
    """The calibration and thresholds for scored breasts, and a copy of a trained model's `settings` that has them."""
    judged, recipe = judged_rows(rows), settings.recipe
    logits, labels = logits_of([class_probabilities(row) for row in judged]), [row["label"] for row in judged]
    fit = fit_decisions(logits, labels, sensitivity=recipe.sensitivity, specificity=recipe.specificity)
    outcome = settings.model_dump()["outcome"]
    auc = one_against_rest_auc(torch.from_numpy(logits), torch.tensor(labels))
    epoch = {"epoch": outcome["best_epoch"], "val_loss": outcome["validation_loss"], "val_auc": float(auc)}
    return fit, with_epoch(settings, epoch, fit).changed(outcome={"finished": True})


def with_calibration(row: Item, settings: Settings) -> Item:
    """A breast that was scored with no calibration, as it scores with the calibration and thresholds of `settings`."""
    changes: Item = {}
    for suffix in ("", "_CC", "_MLO"):
        if row.get(f"probability{suffix}") is not None:
            logits = logits_of([class_probabilities(row, suffix)])
            score = settings.task.score(calibration_of(settings).probabilities(logits)[0].tolist(), settings.thresholds)
            changes |= {key + suffix: value for key, value in score.items()}
    return row | changes


def save_ensemble(
    target: RunFolder, runs: Sequence[RunFolder], *, listed: DataList, rows: Sequence[Item], raw_rows: Sequence[Item]
) -> Settings:
    """Write the mean of the `runs` as a model, calibrated on the scores that they gave the breasts held out from them.

    Args:
        listed: every breast of the cross-validation.
        rows: the held-out breasts with their reported scores, which the model card will judge.
        raw_rows: the same breasts as the folds score them with no calibration. If there are any, the folds are averaged
            without their calibrations, and otherwise with them.
    """
    scored = raw_rows or rows
    models = [Model(run, Settings.read(run.settings), CONFIGS) for run in runs]
    outcomes = [model.settings.model_dump()["outcome"] for model in models]
    shared = _have_one_backbone(runs)

    def networks() -> Iterator[Any]:  # one at a time, so that memory holds a shared backbone at most twice
        for model in models:
            network = model.network()
            if raw_rows:
                recalibrate(network, model.settings, Calibration())
            yield network

    fit, settings = fitted_on(scored, models[0].settings)
    # Rounding moves a mean by no more than the mean of what it does to each part.
    errors = [
        own["bf16_margin_error"] / (own["calibration_slope"] if raw_rows else 1)
        for own in outcomes
        if own["bf16_margin_error"] is not None
    ]
    outcome = {
        "best_epoch": max(own["best_epoch"] for own in outcomes),
        "validation_loss": fmean(own["validation_loss"] for own in outcomes),
        "bf16_margin_error": fit.calibration.slope * fmean(errors) if len(errors) == len(runs) else None,
    }
    settings = settings.changed(outcome=outcome, folds={"count": len(runs), "shared_backbone": shared})

    save_bundle(target, CONFIGS, settings)
    listed.save(target.datalist)
    seen = [Seen.read(run.seen) for run in runs]
    everyone = frozenset().union(*(own.trained | own.validated for own in seen))
    Seen(everyone, complete=all(own.complete for own in seen)).save(target.seen)
    breasts = [_for_the_record(row, own) for row, own in zip(rows, scored, strict=True)]
    write_json(target.out_of_fold, {"format": 2, "breasts": breasts})
    save_model(target, FoldEnsemble(networks(), shared_backbone=shared).state_dict(), fit.calibration, settings)
    return settings


def out_of_fold_rows(model: Model) -> list[Item]:
    """The breasts of the cross-validation that made `model`, as it reported them. Any other model has none."""
    return read_json(model.folder.out_of_fold)["breasts"] if model.folder.out_of_fold.exists() else []


def out_of_fold_logits(model: Model) -> tuple[np.ndarray, list[int]]:
    """Their logits under the model's present calibration, which stand in for those of unseen breasts, and labels."""
    rows = judged_rows(out_of_fold_rows(model))
    probabilities = calibration_of(model.settings).probabilities([row["logits"] for row in rows])
    return logits_of(probabilities), [row["label"] for row in rows]


def _for_the_record(reported: Item, scored: Item) -> Item:
    kept = {key: value for key, value in reported.items() if key not in ("signatures", "findings", "heatmaps")}
    return kept | {"logits": logits_of(class_probabilities(scored)).tolist()} if judged_rows([scored]) else kept


def _have_one_backbone(runs: Sequence[RunFolder]) -> bool:
    """By the weights themselves, since a recipe may keep the frozen backbone in one fold and train it in another."""
    first, *others = (torch.load(run.weights, "cpu", weights_only=True, mmap=True) for run in runs)
    coarse = [name for name in first if name.startswith("coarse.")]
    return all(torch.equal(first[name], other[name]) for other in others for name in coarse)
