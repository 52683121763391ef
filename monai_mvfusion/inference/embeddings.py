"""The classifier's input for each breast, taken from the pass that scores it."""

from base64 import b64decode, b64encode
from collections.abc import Sequence
from typing import TypeVar

import numpy as np
import torch
from torch import nn

from monai_mvfusion.files import StrPath, atomic_path

Network = TypeVar("Network", bound=nn.Module)


def with_embeddings(network: Network) -> Network:
    """Make `network` give each breast's embedding after its logits. As one tensor, they stay together on any thread."""
    classifier = network.get_submodule("classifier")
    classifier.register_forward_hook(lambda _, inputs, logits: torch.cat([logits, inputs[0].to(logits.dtype)], dim=1))
    return network


def as_text(embedding: torch.Tensor) -> str:
    """The form in which an embedding waits in a score, and so in the journal of an unfinished prediction."""
    return b64encode(embedding.cpu().numpy().astype("<f4").tobytes()).decode()


def write_embeddings(path: StrPath, texts: Sequence[str | None]) -> None:
    """A .npy file of float32 `[breasts, width]`. A breast with no embedding gets a row of NaN."""
    width = len(b64decode(next(filter(None, texts), ""))) // 4
    missing = np.full(width, np.nan, "<f4").tobytes()
    with atomic_path(path) as scratch, scratch.open("wb") as stream:
        header = {"descr": "<f4", "fortran_order": False, "shape": (len(texts), width)}
        np.lib.format.write_array_header_1_0(stream, header)
        stream.writelines(b64decode(text) if text else missing for text in texts)
