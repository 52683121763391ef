"""Small handlers around each training epoch."""

import math

import numpy as np
import torch
from ignite.engine import Engine, Events

from monai_mvfusion.progress import progress_bar
from monai_mvfusion.training import distributed
from monai_mvfusion.training.metrics import diverged


class SeedEachEpoch:
    """Derive all of an epoch's randomness from the seed and its number, so that no random state has to be saved."""

    def __init__(self, seed: int) -> None:
        self.seed = seed

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(Events.EPOCH_STARTED, self)

    def __call__(self, engine: Engine) -> None:
        engine.data_loader.epoch = engine.state.epoch  # type: ignore[attr-defined]
        entropy = np.random.SeedSequence([self.seed, engine.state.epoch, distributed.rank()])
        torch.manual_seed(int(entropy.generate_state(1)[0]))


class MeanLoss:
    """Put the epoch's `train_loss` and first `learning_rate` in the trainer's metrics. Stop if a loss is not finite."""

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(Events.EPOCH_STARTED, self._start)
        engine.add_event_handler(Events.ITERATION_COMPLETED, self._add)
        engine.add_event_handler(Events.EPOCH_COMPLETED, self._finish)

    def _start(self, engine: Engine) -> None:
        self._losses: list[float] = []
        engine.state.metrics["learning_rate"] = engine.optimizer.param_groups[0]["lr"]  # type: ignore[attr-defined]

    def _add(self, engine: Engine) -> None:
        self._losses.append(engine.state.output["loss"].item())  # type: ignore[index,call-overload]
        if not math.isfinite(self._losses[-1]):
            raise diverged(f"The loss in epoch {engine.state.epoch}")

    def _finish(self, engine: Engine) -> None:
        engine.state.metrics["train_loss"] = float(np.mean(distributed.gather(self._losses)))


class Progress:
    """A bar over an engine's batches, in the first process."""

    def __init__(self, title: str) -> None:
        self.title = title

    def attach(self, engine: Engine) -> None:
        if distributed.rank() == 0:
            engine.add_event_handler(Events.EPOCH_STARTED, self._open)
            engine.add_event_handler(Events.ITERATION_COMPLETED, lambda: self._bar.update())
            engine.add_event_handler(Events.EPOCH_COMPLETED, lambda: self._bar.close())

    def _open(self, engine: Engine) -> None:
        title = self.title.format(epoch=engine.state.epoch, epochs=engine.state.max_epochs)
        self._bar = progress_bar(title, total=engine.state.epoch_length, unit="batch")
