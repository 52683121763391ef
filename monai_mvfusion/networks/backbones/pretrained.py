"""A backbone's first weights, from the Hugging Face hub or a user's file. There is no fallback to random ones."""

import logging
import math
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import nn

from monai_mvfusion.errors import InputError
from monai_mvfusion.files import StrPath
from monai_mvfusion.networks.backbones.gray import Colours
from monai_mvfusion.networks.backbones.stages import body_of

logger = logging.getLogger(__name__)

HUB_FILE = "model.safetensors"
Weights = dict[str, torch.Tensor]


def load_pretrained(model: Any, name: str, file: StrPath | None, colours: Colours) -> None:
    """Fill all of a timm model but its head, from the hub if there is no `file`."""
    path = hub_file(model, name) if file is None else Path(file)
    parts = {*body_of(model), *dict(model.named_parameters(recurse=False))}
    wanted = {
        key: value
        for key, value in model.state_dict().items()
        if key.split(".")[0] in parts and not key.endswith("num_batches_tracked")
    }
    found = _find_backbone(read_checkpoint(path), wanted, path)
    _adapt(found, model, colours)

    # Other keys belong to a head, but a further block means another model.
    part_names = tuple(f"{part}." for part in parts)
    problems = {
        "missing": [key for key in wanted if key not in found],
        "of another shape": [
            f"{key} is {list(found[key].shape)} and not {list(value.shape)}"
            for key, value in wanted.items()
            if key in found and found[key].shape != value.shape
        ],
        "not in this backbone": [
            key for key in found if key not in wanted and key.startswith(part_names) and "num_batches" not in key
        ],
        "not finite": [key for key in wanted if key in found and not found[key].sum(dtype=torch.float32).isfinite()],
    }
    if not found.keys() & wanted.keys():
        problems["in the file instead"] = list(found)
    if listed := [f"{len(keys)} {kind} ({_some(keys)})" for kind, keys in problems.items() if keys]:
        keys = "; ".join(listed)
        raise InputError(f"{path} does not hold the weights of {name}, under timm's names. Its keys: {keys}.")
    model.load_state_dict({key: found[key] for key in wanted}, strict=False)


def hub_file(model: Any, name: str) -> Path:
    """The file of a timm model's published weights, which is downloaded unless the hub's cache has it."""
    return _download(_hub_name(model, name))


def read_weights(path: Path) -> Weights:
    """A flat state dict from a safetensors or PyTorch file. No code in the file runs."""
    weights = _read(path)
    if not isinstance(weights, dict) or not all(isinstance(value, torch.Tensor) for value in weights.values()):
        raise InputError(f"{path} is not a flat state dict of tensors.")
    return weights


def read_checkpoint(path: Path) -> Weights:
    """Every tensor in a training checkpoint, by its keys joined with dots. No code in the file runs."""
    weights = dict(_tensors(_read(path, skip_objects=True), ""))
    if not weights:
        raise InputError(f"{path} holds no state dict. Save one with torch.save(model.state_dict(), FILE).")
    return weights


class _Skipped:
    """Stands in for what checkpoints hold beside their weights, such as parsed options or a NumPy score."""

    def __init__(self, *_: object) -> None:
        pass

    def __setstate__(self, _: object) -> None:
        pass


def _read(path: Path, *, skip_objects: bool = False) -> object:
    if not path.is_file():
        raise InputError(f"{path}: no such weights file.")
    try:
        if path.suffix.lower() == ".safetensors":
            return load_file(path)
        names = []
        if skip_objects and zipfile.is_zipfile(path):
            names = torch.serialization.get_unsafe_globals_in_checkpoint(path)
        with torch.serialization.safe_globals([(_Skipped, name) for name in names]):
            return torch.load(path, "cpu", weights_only=True)
    except Exception as error:  # a damaged file fails in as many ways as it has bytes
        raise InputError(f"{path} is damaged, or holds more than plain weights ({type(error).__name__}).") from error


def _tensors(content: object, prefix: str) -> Iterator[tuple[str, torch.Tensor]]:
    for key, value in content.items() if isinstance(content, dict) else ():
        if isinstance(value, torch.Tensor):
            yield f"{prefix}{key}", value
        else:
            yield from _tensors(value, f"{prefix}{key}.")


def _find_backbone(weights: Weights, wanted: Weights, path: Path) -> Weights:
    """The tensors behind the prefix that has the most of the wanted keys, such as `state_dict.module.encoder.`."""
    # timm's `features_only` models spell `stages.0` as `stages_0`.
    spellings = {key.replace(".", "_", 1): key for key in wanted} | {key: key for key in wanted}
    counts: dict[str, int] = {}
    for key in weights:
        for start in (0, *(index + 1 for index, letter in enumerate(key) if letter in "._")):
            if key[start:] in spellings:
                counts[key[:start]] = counts.get(key[:start], 0) + 1
    most = max(counts.values(), default=0)
    prefix, *others = [prefix for prefix, count in counts.items() if count == most] or [""]
    if others and most == len(wanted):
        logger.warning(f"{path} holds this backbone more than once. Using {prefix}* and not {others[0]}*.")
    inside = {key.removeprefix(prefix): value for key, value in weights.items() if key.startswith(prefix)}
    return {spellings.get(key, key): value for key, value in inside.items()}


def _adapt(found: Weights, model: Any, colours: Colours) -> None:
    """Take weights that were trained on one channel or, for a ViT, on square images of another size."""
    from timm.layers import Conv2dSame, resample_abs_pos_embed

    first = model.pretrained_cfg["first_conv"]
    weight = found.get(f"{first}.weight")
    is_plain = type(model.get_submodule(first)) in (nn.Conv2d, Conv2dSame)
    if is_plain and weight is not None and weight.dim() == 4 and weight.shape[1] == 1:
        found[f"{first}.weight"] = colours.spread(weight)

    positions = found.get("pos_embed")
    if positions is not None and positions.dim() == 3 and hasattr(model, "no_embed_class"):
        prefix_length = 0 if model.no_embed_class else model.num_prefix_tokens
        patches = positions.shape[1] - prefix_length
        if patches > 0 and math.isqrt(patches) ** 2 == patches:
            grid = model.patch_embed.grid_size
            found["pos_embed"] = resample_abs_pos_embed(positions, grid, num_prefix_tokens=prefix_length)


def _some(keys: list[str]) -> str:
    return ", ".join(keys[:3]) + (", ..." if len(keys) > 3 else "")


def _hub_name(model: Any, name: str) -> str:
    hub_name = model.pretrained_cfg.get("hf_hub_id") or ""
    if not hub_name.startswith("timm/"):
        raise InputError(f"timm publishes no weights for {name}. Pass --pretrained PATH, or False for random ones.")
    return hub_name


def _download(hub_name: str) -> Path:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    cached = try_to_load_from_cache(hub_name, HUB_FILE)
    try:
        return Path(cached if isinstance(cached, str) else hf_hub_download(hub_name, HUB_FILE))
    except Exception as error:  # the hub's client raises its own errors and those of its HTTP library
        raise InputError(
            f"The pretrained weights {hub_name} could not be downloaded ({type(error).__name__}). "
            f"Fetch https://huggingface.co/{hub_name}/resolve/main/{HUB_FILE} and pass --pretrained PATH. "
            "To train from random weights on purpose, pass --pretrained False."
        ) from error
