"""All that one pass of a network gives for a batch, kept together so that it can travel on any thread."""

from collections.abc import Callable

import torch

from monai_mvfusion.networks import AnyNetwork

# "logits"; the "maps" of a network with a finder; and the "embedding" if it was asked for. Each has a row a breast.
Outputs = dict[str, torch.Tensor]
Runner = Callable[[torch.Tensor], Outputs]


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
