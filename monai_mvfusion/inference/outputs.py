"""All that one pass of a network gives for a batch, kept together so that it can travel on any thread."""

from collections.abc import Callable

import torch

from monai_mvfusion.cohort.datalist import VIEWS
from monai_mvfusion.networks import AnyNetwork

# "logits"; the "maps" of a network with a finder; and the "embedding" if it was asked for. Each has a row a breast.
Outputs = dict[str, torch.Tensor]
Runner = Callable[[torch.Tensor], Outputs]
# From images to their Coarse maps, and the summaries of those if they are at hand.
Encoder = Callable[[torch.Tensor], tuple[torch.Tensor, torch.Tensor | None]]


def examining(network: AnyNetwork, *, embeddings: bool = False) -> Runner:
    """With `embeddings`, `network` is changed for good, so give a copy."""
    if embeddings:
        network.classifier.register_forward_hook(
            lambda _, inputs, logits: torch.cat([logits, inputs[0].to(logits.dtype)], dim=1)
        )

    def run(image: torch.Tensor) -> Outputs:
        logits, maps = network.examine(image)
        outputs = {"logits": logits}
        if embeddings:
            classes = network.classifier.out_features
            outputs = {"logits": logits[:, :classes], "embedding": logits[:, classes:]}
        return outputs if maps is None else outputs | {"maps": maps}

    return run


def examining_features(network: AnyNetwork, encode: Encoder | None = None, *, each_view: bool) -> Runner:
    """With `each_view`, the outputs also have "logits_CC" and "logits_MLO": what each view gives on its own.

    The Coarse part runs once for all three, or not at all if `encode` has its maps from elsewhere.
    """

    def run(image: torch.Tensor) -> Outputs:
        features, summary = encode(image) if encode else (network.encode_pairs(image), None)
        logits, maps = network.examine(features, summary)
        outputs = {"logits": logits} if maps is None else {"logits": logits, "maps": maps}
        for channel, view in enumerate(VIEWS if each_view else ()):
            twice = (part if part is None else part[:, [channel, channel]] for part in (features, summary))
            outputs[f"logits_{view}"] = network(*twice)
        return outputs

    return run
