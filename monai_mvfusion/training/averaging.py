"""A moving average of the weights, which is the network that gets validated and kept."""

from copy import deepcopy

import torch
from ignite.engine import Engine, Events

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
            engine.add_event_handler(Events.ITERATION_COMPLETED, self._follow)
        engine.add_event_handler(Events.EPOCH_COMPLETED, self._settle)

    def _follow(self, engine: Engine) -> None:
        weight = 1 / (1 + HORIZON * (engine.state.iteration - 1))
        torch._foreach_lerp_(_floats(self.network), _floats(self.source), weight)

    def _settle(self) -> None:
        if not self.enabled:
            self.network.load_state_dict(self.source.state_dict())
        if distributed.world_size() > 1:
            # Batch-norm statistics differ between CPU processes, and all must validate the weights that are saved.
            for buffer in self.network.buffers():
                torch.distributed.broadcast(buffer, src=0)


def _floats(network: torch.nn.Module) -> list[torch.Tensor]:
    return [value for value in network.state_dict().values() if value.is_floating_point()]
