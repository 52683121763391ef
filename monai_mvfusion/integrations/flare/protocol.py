"""What the server and the sites tell each other."""

from dataclasses import dataclass, field
from typing import Annotated, Any, Self

import numpy as np
import torch
from pydantic import Field

from monai_mvfusion.errors import InputError
from monai_mvfusion.runs.settings import Settings
from monai_mvfusion.validation import Count, Part

TASKS = ("prepare", "train", "validate", "finish")

Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class Message:
    """From a site, `facts` holds whole numbers only."""

    weights: Arrays = field(default_factory=dict)
    facts: dict[str, Any] = field(default_factory=dict)


class Plan(Part):
    """One federation. It holds no path and no expression, so it cannot make a site read a file or run code."""

    settings: Settings
    rounds: Count
    sites: tuple[Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]*$")], ...]

    def last_epoch(self, round_number: int) -> int:
        return round_number * self.settings.recipe.epochs // self.rounds

    def checked(self) -> Self:
        if self.rounds > (epochs := self.settings.recipe.epochs):
            raise InputError(f"--rounds {self.rounds} is more than --epochs {epochs}: a round is at least one epoch.")
        if not self.settings.task.binary:
            raise InputError(
                f"A federation needs two classes, not {self.settings.task}: sites share only counts of one score, and "
                "more classes cannot be calibrated from those. Merge them with --label-map in `mvfusion index`."
            )
        if len({*self.sites, "server"}) <= len(self.sites):
            raise InputError(f"Each site needs a name of its own, other than 'server'; got {', '.join(self.sites)}.")
        return self


def as_arrays(state: dict[str, torch.Tensor], *, prefix: str = "") -> Arrays:
    """Copies of the parameters and batch-norm statistics. Step counters are of no use to anyone else."""
    return {prefix + name: value.cpu().numpy().copy() for name, value in state.items() if value.is_floating_point()}


def with_arrays(state: dict[str, torch.Tensor], arrays: Arrays) -> dict[str, torch.Tensor]:
    return {name: torch.tensor(arrays[name]) if name in arrays else value for name, value in state.items()}
