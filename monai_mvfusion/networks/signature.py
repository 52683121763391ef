"""Make weights refuse a network that has their keys and shapes but computes something else."""

from typing import Any

import torch
from torch import nn

KEY = "signature"
_LENGTH = 512


def sign(network: nn.Module, **choices: object) -> None:
    """Keep `choices` as text in a buffer, and compare them with those of any weights that are loaded."""
    text = " ".join(f"{name}={value}" for name, value in choices.items()).ljust(_LENGTH)
    # As floats that are rounded when read, because tools that average weights would truncate integers.
    network.register_buffer(KEY, torch.tensor(list(text.encode()), dtype=torch.float32))
    network.register_load_state_dict_pre_hook(_compare)


def _choices(signature: torch.Tensor) -> dict[str, str]:
    text = bytes(signature.flatten().round().to(torch.uint8).tolist()).decode(errors="replace")
    return {name: value for name, _, value in (word.partition("=") for word in text.split())}


def _compare(network: nn.Module, weights: dict[str, torch.Tensor], prefix: str, *_: Any) -> None:
    own = network.get_buffer(KEY)
    # Weights from before 0.3.0 have none.
    theirs, ours = _choices(weights.get(prefix + KEY, own)), _choices(own)
    differences = [
        f"{name}={theirs[name]}, not {ours[name]}" for name in ours if theirs.get(name, ours[name]) != ours[name]
    ]
    if differences:
        raise RuntimeError(
            f"These weights belong to a network with {'; '.join(differences)}. "
            "monai_mvfusion.load_network(MODEL) builds the right one."
        )
    weights[prefix + KEY] = own.clone()  # PyTorch gives this hook a copy of the dict
