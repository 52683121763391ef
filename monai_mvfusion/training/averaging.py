"""A moving average of the weights, which is the network that gets validated and kept."""

from copy import deepcopy

import torch
from ignite.engine import Engine, Events
from torch.nn import ParameterList
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from monai_mvfusion.training import distributed

# The average looks back over this share of the steps so far, which suits a demo and a 200-epoch run alike.
HORIZON = 0.1


def frozen_copy(network: torch.nn.Module) -> torch.nn.Module:
    return deepcopy(distributed.unwrap(network)).requires_grad_(False)


class WeightAverage:
    """Keep `network` as the moving average of `source`, or as its plain copy when not `enabled`."""

    def __init__(self, source: torch.nn.Module, network: torch.nn.Module, *, enabled: bool) -> None:
        self.source, self.network, self.enabled = distributed.unwrap(source), network, enabled

    def attach(self, engine: Engine) -> None:
        if self.enabled:
            engine.add_event_handler(Events.EPOCH_STARTED, self._choose)
            engine.add_event_handler(Events.ITERATION_COMPLETED, self._follow)
        engine.add_event_handler(Events.EPOCH_COMPLETED, self._settle)

    def _choose(self) -> None:
        """Only what training changes is averaged, so a frozen part costs no time."""
        source, own = self.source.state_dict(), self.network.state_dict()
        names = [name for name, value in self.source.named_parameters() if value.requires_grad]
        names += [name for name, value in self.source.named_buffers() if name in own and value.is_floating_point()]
        self._followed, self._average = ParameterList(source[name] for name in names), AveragedModel(ParameterList())
        self._average.module = ParameterList(own[name] for name in names)  # the network's own tensors, not a copy

    def _follow(self, engine: Engine) -> None:
        steps = engine.state.iteration - 1  # which a resumed run knows too
        self._average.n_averaged.fill_(steps)
        self._average.multi_avg_fn = get_ema_multi_avg_fn(1 - 1 / (1 + HORIZON * steps))
        self._average.update_parameters(self._followed)

    def _settle(self) -> None:
        if not self.enabled:
            self.network.load_state_dict(self.source.state_dict())
        if distributed.world_size() > 1:
            # Batch-norm statistics differ between CPU processes, and all must validate the weights that are saved.
            for buffer in self.network.buffers():
                torch.distributed.broadcast(buffer, src=0)
