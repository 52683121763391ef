"""Train on a frozen backbone's cached features first, and perhaps train the backbone too after that."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from ignite.engine import Engine, Events
from torch import nn
from torch.optim.lr_scheduler import LambdaLR

from monai_mvfusion.networks import MultiViewFusionNet

# Once the backbone thaws, the head is already trained and only has to follow it.
_THAWED_HEAD_RATE = 0.1


class Trainee(nn.Module):
    """The network as the trainer calls it: it gives the finder's maps with the logits, so that the loss sees both."""

    def __init__(self, network: MultiViewFusionNet, *, stays_frozen: bool) -> None:
        super().__init__()
        self.module = network
        network.coarse.requires_grad_(not stays_frozen)

    def forward(self, image: torch.Tensor, summary: torch.Tensor | None = None) -> Any:
        return self.module.examine(image, summary)


class FrozenEpochs:
    """For the first `epochs` epochs, freeze the Coarse part and have `features` load its cached output.

    Args:
        features: the `LoadFeaturesd` of the training and the validation data, whose breasts are `items`.
    """

    def __init__(self, epochs: int, *, features: Any, items: Sequence[Any]) -> None:
        self.epochs, self.features, self._unprepared = epochs, features, items

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(Events.EPOCH_STARTED, self)

    def __call__(self, engine: Engine) -> None:
        frozen = self.features.enabled = engine.state.epoch <= self.epochs
        self.features.network.coarse.requires_grad_(not frozen)
        if frozen and self._unprepared:
            self.features.prepare(self._unprepared)
            self._unprepared = ()


def parameter_groups(
    network: nn.Module, *, learning_rate: float, backbone_rate: float | None, finder_rate: float | None = None
) -> list[dict[str, Any]]:
    """The head, the finder's scoring layers and the backbone's layers. None learns faster than `learning_rate`."""
    inner = next(part for part in network.modules() if isinstance(part, MultiViewFusionNet))
    backbone = [weight for place in inner.stages.values() for weight in inner.get_submodule(place).parameters()]
    finder = inner.finder.scoring_parameters() if inner.finder else []
    taken = {*backbone, *finder}
    head = [weight for weight in inner.parameters() if weight not in taken]
    groups = (head, None), (finder, finder_rate), (backbone, backbone_rate)
    return [{"params": weights, "lr": min(learning_rate, rate or learning_rate)} for weights, rate in groups]


def warmup_cosine(optimizer: torch.optim.Optimizer, *, steps: int, frozen_steps: int) -> LambdaLR:
    """Warm up for a tenth of the steps, then decay along a cosine: once while frozen, and once more after that."""

    def schedule(after_thaw: float) -> Callable[[int], float]:
        def factor(step: int) -> float:
            if step < frozen_steps:
                return _cycle(step, frozen_steps)
            return _cycle(step - frozen_steps, steps - frozen_steps) * (after_thaw if frozen_steps else 1)

        return factor

    # The last of `parameter_groups` is the backbone.
    heads = [schedule(_THAWED_HEAD_RATE) for _ in optimizer.param_groups[:-1]]
    return LambdaLR(optimizer, [*heads, schedule(1.0)])


def _cycle(step: int, steps: int) -> float:
    warmup = steps // 10
    if step < warmup:
        return 0.1 + 0.9 * step / warmup
    return 0.5 + 0.5 * math.cos(math.pi * (step - warmup) / max(steps - warmup, 1))
