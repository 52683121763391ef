"""ImageNet weights, from the Hugging Face hub or a local file. There is no fallback to random ones."""

from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import nn

from monai_mvfusion.errors import InputError
from monai_mvfusion.files import StrPath

HUB_FILE = "model.safetensors"


def load_imagenet_weights(resnet: nn.Module, hub_name: str, file: StrPath | None) -> None:
    path = _download(hub_name) if file is None else Path(file)
    weights = {name: value for name, value in read_weights(path).items() if not name.startswith("fc.")}
    try:
        resnet.load_state_dict(weights)
    except RuntimeError as error:
        raise InputError(f"{path} does not hold this backbone's weights. {_how_to_supply(hub_name)}") from error


def read_weights(path: Path) -> dict[str, torch.Tensor]:
    """A flat state dict from a safetensors or PyTorch file. No code in the file runs."""
    if not path.is_file():
        raise InputError(f"{path}: no such weights file.")
    try:
        weights = load_file(path) if path.suffix == ".safetensors" else torch.load(path, "cpu", weights_only=True)
    except Exception as error:  # a damaged file fails in as many ways as it has bytes
        raise InputError(f"{path} is damaged, or holds more than plain weights ({type(error).__name__}).") from error
    if not isinstance(weights, dict) or not all(isinstance(value, torch.Tensor) for value in weights.values()):
        raise InputError(f"{path} is not a flat state dict of tensors.")
    return weights


def _download(hub_name: str) -> Path:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    cached = try_to_load_from_cache(hub_name, HUB_FILE)
    try:
        return Path(cached if isinstance(cached, str) else hf_hub_download(hub_name, HUB_FILE))
    except Exception as error:  # the hub's client raises its own errors and those of its HTTP library
        raise InputError(
            f"The ImageNet weights {hub_name} could not be downloaded ({type(error).__name__}). "
            f"{_how_to_supply(hub_name)} To train from random weights on purpose, pass --pretrained False."
        ) from error


def _how_to_supply(hub_name: str) -> str:
    return f"Fetch https://huggingface.co/{hub_name}/resolve/main/{HUB_FILE} and pass --pretrained PATH."
