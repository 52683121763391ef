"""bf16 at float32's answers: measure how far it moves a model's margins, and score again where that could matter."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import torch

from monai_mvfusion.networks import MultiViewFusionNet
from monai_mvfusion.networks.folded import fold
from monai_mvfusion.training.metrics import margins_of

TOLERANCE = 0.01
SAMPLE = 32
# The worst of many thousand breasts is about twice the worst of the sample.
HEADROOM = 2

Runner = Callable[[torch.Tensor], torch.Tensor]


@dataclass(frozen=True)
class Guarded:
    """Run `fast`, then `exact` on the breasts whose probability could be off by `TOLERANCE`, or decision be changed."""

    fast: Runner
    exact: Runner
    margin_error: float
    threshold: float

    def __call__(self, image: torch.Tensor) -> torch.Tensor:
        logits = self.fast(image)
        doubtful = is_doubtful(margins_of(logits), self.margin_error, self.threshold)
        if doubtful.any():
            logits[doubtful] = self.exact(image[doubtful])
        return logits


def is_doubtful(margins: torch.Tensor, margin_error: float, threshold: float) -> torch.Tensor:
    low, middle, high = ((margins + side * HEADROOM * margin_error).sigmoid() for side in (-1, 0, 1))
    is_close = torch.maximum(high - middle, middle - low) <= TOLERANCE
    return ~(is_close & ((low >= threshold) == (high >= threshold)))


def measure_bf16_error(network: MultiViewFusionNet, images: Iterable[torch.Tensor], threshold: float) -> float | None:
    """The largest change of a margin over `images`. None if so many would be scored twice that float32 is faster."""
    runners = fold(network, torch.float32), fold(network, torch.bfloat16)
    exact, fast = torch.cat([torch.stack([margins_of(run(image[None])) for run in runners]) for image in images], dim=1)
    error = (fast - exact).abs().max().item()
    return error if is_doubtful(exact, error, threshold).float().mean() < 0.5 else None
