"""The best and the latest checkpoint of a run, and carrying on from the latest."""

import logging
from dataclasses import replace
from typing import Any

import torch
from ignite.engine import Events
from monai.engines import SupervisedEvaluator, SupervisedTrainer
from torch.optim.lr_scheduler import LRScheduler
from torch.utils.tensorboard import SummaryWriter

from monai_mvfusion.evaluation.decisions import fit_decisions
from monai_mvfusion.files import write_json
from monai_mvfusion.inference import LoadFeaturesd, precision
from monai_mvfusion.networks.backbones.pretrained import read_weights
from monai_mvfusion.runs.folder import RunFolder
from monai_mvfusion.runs.model import Model, cautions, save_bundle, save_model, save_tensors
from monai_mvfusion.runs.selection import is_best_so_far, mark_finished, with_epoch
from monai_mvfusion.runs.settings import Settings
from monai_mvfusion.training import Hardware, ValidationScores, distributed
from monai_mvfusion.workflows.job import TrainingJob

logger = logging.getLogger(__name__)

_NETWORKS = ("network", "average")


def run_training(trainer: SupervisedTrainer, handlers: list[Any], summary_writer: SummaryWriter | None) -> Any:
    """The last step of train.json."""
    (checkpoints,) = (handler for handler in handlers if isinstance(handler, Checkpoints))
    with checkpoints.hardware.full_float32():
        return checkpoints.train(trainer, summary_writer)


class Checkpoints:
    """After each epoch's validation, keep the model if it is the best so far, then the state to carry on from.

    The best is calibrated at once, so a run that was stopped is usable as it stands. latest.pt is written last: an
    epoch that was cut off anywhere is repeated whole.
    """

    def __init__(
        self,
        job: TrainingJob,
        *,
        validator: SupervisedEvaluator,
        scores: ValidationScores,
        lr_scheduler: LRScheduler,
        hardware: Hardware,
    ) -> None:
        self.job, self.validator, self.scores, self.lr_scheduler = job, validator, scores, lr_scheduler
        self.hardware = hardware
        self.best = job.stored.best if job.stored else None
        self.history: list[dict[str, float]] = []

    def attach(self, engine: SupervisedTrainer) -> None:
        self.trainer = engine
        if self.job.settings.recipe.validation_interval > 1:  # a run cannot be stored, or resumed, without a model
            engine.add_event_handler(Events.EPOCH_COMPLETED(once=1), lambda: self.validator.run(1))
        if self.job.writes:
            engine.add_event_handler(Events.EPOCH_COMPLETED, self._save)

    def train(self, trainer: SupervisedTrainer, summary_writer: SummaryWriter | None) -> Settings | None:
        """Run whatever epochs are left, and release the folder."""
        job, stored = self.job, self.job.stored
        try:
            if stored and stored.finished:
                logger.info(f"{job.folder.root} has already finished this training. Nothing was changed.")
                return self.best
            if stored and stored.checkpoint:
                self._restore(stored.checkpoint)
            data = job.data
            logger.info(f"Training on {len(data.training)} breasts, validating on {len(data.validation)}.")
            if len(self.history) < job.settings.recipe.epochs:
                trainer.run()
            if job.writes and self.best:
                self.best = mark_finished(job.folder, self.best, bf16_margin_error=self._bf16_error(self.best))
                self._summarise(self.best)
            return self.best
        finally:
            job.close()
            if summary_writer:
                summary_writer.close()

    def _parts(self) -> dict[str, Any]:
        return {
            "network": distributed.unwrap(self.trainer.network),
            "average": self.validator.network,
            "optimizer": self.trainer.optimizer,
            "lr_scheduler": self.lr_scheduler,
        }

    def _restore(self, checkpoint: dict[str, Any]) -> None:
        # What never changes is kept only in model.pt.
        frozen = read_weights(self.job.folder.weights) if self.job.settings.recipe.frozen else {}
        for name, part in self._parts().items():
            part.load_state_dict(frozen | checkpoint[name] if name in _NETWORKS else checkpoint[name])
        self.history = checkpoint["history"]
        state = self.trainer.state
        state.epoch, state.iteration = len(self.history), len(self.history) * state.epoch_length
        if checkpoint["scaler"]:
            # The trainer makes its scaler only as it starts.
            self.trainer.add_event_handler(Events.STARTED, self._restore_scaler, checkpoint["scaler"])
        logger.info(f"Carrying on after epoch {state.epoch}.")

    def _restore_scaler(self, state: dict[str, Any]) -> None:
        if self.trainer.scaler:
            self.trainer.scaler.load_state_dict(state)

    def _save(self) -> None:
        epoch, folder, scaler = self.trainer.state.epoch, self.job.folder, self.trainer.scaler
        validated = self.validator.state.metrics if self.validator.state.epoch == epoch else {}
        row = {"epoch": epoch} | self.trainer.state.metrics | validated
        if self.best is None:
            self._replace_earlier_run(row)
        elif validated and is_best_so_far(row, self.best):
            self._keep_as_best(row, folder)
        self.history.append(row)
        write_json(folder.history, self.history)
        state = {name: part.state_dict() for name, part in self._parts().items()}
        if self.job.settings.recipe.frozen:
            for name in _NETWORKS:
                state[name] = {key: value for key, value in state[name].items() if not key.startswith("coarse.")}
        extras = {"history": self.history, "scaler": scaler and scaler.state_dict()}
        save_tensors(folder.latest, {"format": 2} | state | extras)
        scores = f", validation AUC {row['val_auc']:.3f}, macro F1 {row['val_macro_f1']:.3f}" if validated else ""
        logger.info(f"Epoch {epoch}/{self.trainer.state.max_epochs}: loss {row['train_loss']:.4f}{scores}")

    def _replace_earlier_run(self, row: dict[str, Any]) -> None:
        """Only now, with an epoch in hand: a training that fails earlier leaves the folder's model as it was."""
        job = self.job
        with job.folder.replacing(job.old_logs) as new:
            if job.config_dir.resolve() != (job.folder.root / "configs").resolve():
                save_bundle(new, job.config_dir, job.settings)
            job.data.datalist.save(new.datalist)
            job.seen.save(new.seen)
            write_json(new.fingerprint, job.fingerprint)
            self._keep_as_best(row, new)

    def _keep_as_best(self, row: dict[str, Any], folder: RunFolder) -> None:
        logits, labels = self.scores.compute()
        recipe = self.job.settings.recipe
        fit = fit_decisions(logits, labels, sensitivity=recipe.sensitivity, specificity=recipe.specificity)
        self.best = with_epoch(self.job.settings, row, fit)
        save_model(folder, self.validator.network.state_dict(), fit.calibration, self.best)

    def _bf16_error(self, best: Settings) -> float | None:
        if self.hardware.dtype != torch.bfloat16:
            return None
        job, device = self.job, self.hardware.device
        breasts, load, encoders = job.data.validation + job.data.training, best.preprocessing.load, []
        network = Model(job.folder, best, job.config_dir).single_network().to(device)
        if best.recipe.frozen:  # the same breasts for every fold and seed, so that the cache has their features
            breasts.sort(key=lambda item: str(item["CC"] or item["MLO"]))
            breasts = breasts[:: max(len(breasts) // precision.SAMPLE, 1)]
            for dtype in (torch.float32, torch.bfloat16):
                encoders.append(LoadFeaturesd(load, network, replace(self.hardware, dtype=dtype)).of_images)
        images = (load(item).to(device) for item in breasts[: precision.SAMPLE])
        return precision.measure_bf16_error(network, images, best.thresholds, encoders)

    def _summarise(self, best: Settings) -> None:
        if outcome := best.outcome:
            logger.info(
                f"Wrote {self.job.folder.weights}: epoch {outcome.best_epoch}, validation AUC "
                f"{outcome.validation_auc:.3f}, {best.threshold_text}."
            )
        for caution in cautions(best):
            logger.info(caution)
