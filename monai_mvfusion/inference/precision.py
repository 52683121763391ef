"""bf16 at float32's answers: measure how far it moves a model's margins, and score again where that could matter."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import zip_longest

import torch

from monai_mvfusion.inference.outputs import Encoder, Outputs, Runner, examining_features
from monai_mvfusion.networks import AnyNetwork
from monai_mvfusion.networks.folded import fold

TOLERANCE = 0.01
SAMPLE = 32
# The worst of many thousand breasts is about twice the worst of the sample.
HEADROOM = 2


@dataclass(frozen=True)
class Guarded:
    """Run `fast`, then `exact` on the breasts whose probability could be off by `TOLERANCE`, or decision be changed."""

    fast: Runner
    exact: Runner
    margin_error: float
    thresholds: Sequence[float]

    def __call__(self, image: torch.Tensor) -> Outputs:
        outputs = self.fast(image)
        logits = [values for name, values in outputs.items() if name.startswith("logits")]  # each view's too
        doubtful = torch.stack([is_doubtful(each, self.margin_error, self.thresholds) for each in logits]).any(dim=0)
        if doubtful.any():
            for name, values in self.exact(image[doubtful]).items():
                outputs[name][doubtful] = values
        return outputs


def is_doubtful(logits: torch.Tensor, margin_error: float, thresholds: Sequence[float]) -> torch.Tensor:
    """If no difference of two logits moves by more than some amount, neither do the log-odds of any set of classes."""

    def bounds(probabilities: torch.Tensor) -> list[torch.Tensor]:
        return [(probabilities.clamp(0, 1).logit() + side * HEADROOM * margin_error).sigmoid() for side in (-1, 1)]

    probabilities = logits.double().softmax(dim=1)
    low, high = bounds(probabilities)
    is_close = (torch.maximum(high - probabilities, probabilities - low) <= TOLERANCE).all(dim=1)
    # The grade is the sum, over each class but the first, of the probability of that class or a higher one.
    lowest, highest = (tails.sum(dim=1, keepdim=True) for tails in bounds(1 - probabilities.cumsum(dim=1)[:, :-1]))
    cuts = probabilities.new_tensor(thresholds)
    return ~(is_close & ((lowest >= cuts) == (highest >= cuts)).all(dim=1))


def measure_bf16_error(
    network: AnyNetwork, images: Iterable[torch.Tensor], thresholds: Sequence[float], encoders: Sequence[Encoder] = ()
) -> float | None:
    """The largest change of a difference of logits. None if so many would be scored twice that float32 is faster.

    Args:
        encoders: give a frozen backbone's features in float32 and in bf16, if those may be in the cache.
    """
    pairs = zip_longest((torch.float32, torch.bfloat16), encoders)
    runners = [examining_features(fold(network, dtype), encode, each_view=False) for dtype, encode in pairs]
    exact, fast = torch.cat([torch.stack([run(image[None])["logits"] for run in runners]) for image in images], dim=1)
    change = fast - exact
    error = (change.amax(dim=1) - change.amin(dim=1)).max().item()
    return error if is_doubtful(exact, error, thresholds).float().mean() < 0.5 else None
