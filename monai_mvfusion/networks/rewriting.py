"""The one way to a faster form of a network, which checks it against the plain one."""

import logging
from collections.abc import Callable
from copy import deepcopy

import torch

from monai_mvfusion.networks.ensemble import AnyNetwork

logger = logging.getLogger(__name__)


def rewritten(network: AnyNetwork, rewrite: Callable[[AnyNetwork], None], *, tolerance: float = 0.01) -> AnyNetwork:
    """A copy for inference that `rewrite` has changed, or a plain copy if that would change its answer.

    Args:
        tolerance: how far the classifier's input may move on a trial image, as a share of its length. The default
            leaves room for a GPU's TF32 convolutions.
    """
    copy = _frozen(network)
    expected = _trial(copy)
    try:
        rewrite(copy)
        if (_trial(copy) - expected).norm() <= tolerance * expected.norm():
            return copy
        reason = "it gives another answer"
    except (RuntimeError, AttributeError) as error:
        reason = str(error)
    logger.warning(f"This network runs in its plain float32 form, because a faster one failed: {reason}")
    return _frozen(network)


def _frozen(network: AnyNetwork) -> AnyNetwork:
    return deepcopy(network).eval().requires_grad_(False)


def _trial(network: AnyNetwork) -> torch.Tensor:
    """The features of a made-up breast. Its logits could be near zero, and tell little."""
    image = torch.rand(1, 2, 64, 48, generator=torch.Generator().manual_seed(0))
    image[..., 32:] = 0
    inputs: list[torch.Tensor] = []
    with network.classifier.register_forward_pre_hook(lambda _, given: inputs.extend(given)):
        network(image.to(network.classifier.weight.device))
    return inputs[0]
