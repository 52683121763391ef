"""A timm model by name, cut in two at a fusion point. timm is slow to import, so only these functions do that."""

import re
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from monai_mvfusion.errors import InputError, suggest
from monai_mvfusion.files import StrPath
from monai_mvfusion.networks.backbones.convolutional import split_convolutional
from monai_mvfusion.networks.backbones.gray import Colours
from monai_mvfusion.networks.backbones.pretrained import hub_file, load_pretrained
from monai_mvfusion.networks.backbones.stages import CannotSplitError, Stage
from monai_mvfusion.networks.backbones.transformer import split_transformer

# Stored models depend on these names' weights and gray input, whatever timm's defaults become.
PLAIN_RESNETS = {"resnet18": "resnet18.tv_in1k", "resnet34": "resnet34.tv_in1k", "resnet50": "resnet50.a1_in1k"}
_PLAIN_RESNET_COLOURS = Colours((0.449,) * 3, (0.226,) * 3)


@dataclass(frozen=True)
class Backbone:
    coarse: list[Stage]
    fine: list[Stage]
    colours: Colours
    skips_air: bool


def plain_name(name: str) -> str:
    """Refuse what timm would take for a place to fetch from, such as `hf-hub:owner/model` or `local-dir:folder`."""
    if not isinstance(name, str) or not re.fullmatch(r"[\w.-]{1,100}", name, re.ASCII):
        raise InputError(
            "A backbone is the name of one of timm's own models, such as convnext_tiny.fb_in22k_ft_in1k, with no "
            "source or path. Give your own weights with --pretrained FILE."
        )
    return name


def build_backbone(
    name: str, fusion_point: str, *, blocks: int | None, skip_air: bool, pretrained: bool | StrPath
) -> Backbone:
    from timm.models import VisionTransformer

    with NoRandomWeights() if pretrained else nullcontext():
        model = _create(name)
    config = model.pretrained_cfg
    colours = _PLAIN_RESNET_COLOURS if name in PLAIN_RESNETS else Colours(config["mean"], config["std"])
    try:
        if not isinstance(config.get("first_conv"), str) or len(colours.means) != 3:
            raise CannotSplitError("it does not begin with one convolution of a colour image")
        if pretrained:
            load_pretrained(model, name, None if pretrained is True else pretrained, colours)
        if type(model) is VisionTransformer:
            halves = split_transformer(model, fusion_point, blocks, colours, skip_air=skip_air)
            return Backbone(*halves, colours, skips_air=skip_air)
        return Backbone(*split_convolutional(model, fusion_point, blocks, colours), colours, skips_air=False)
    except CannotSplitError as error:
        raise InputError(
            f"The backbone {name} cannot be cut in two: {error}. ResNets, ConvNeXt, EfficientNet, DINOv2 and other "
            "plain ViTs can."
        ) from error


def hub_weights(name: str) -> Path:
    """The file that `pretrained=True` reads."""
    with NoRandomWeights():
        return hub_file(_create(name), name)


@cache
def check_backbone(name: str, blocks: int | None) -> bool:
    """Refuse a backbone that cannot be used. Return whether it can skip air."""
    from timm.models import VisionTransformer

    with NoRandomWeights():
        is_transformer = type(_create(name)) is VisionTransformer
    # A convolutional model is put to a trial run, which blank weights would always pass.
    with torch.random.fork_rng(devices=[]), NoRandomWeights() if is_transformer else nullcontext():
        build_backbone(name, "last", blocks=blocks, skip_air=False, pretrained=False)
    return is_transformer


class NoRandomWeights(TorchFunctionMode):
    """Within this context new layers get zeros, which is far quicker than drawing numbers that will be replaced."""

    _DRAWS = frozenset({"uniform_", "normal_", "trunc_normal_", "kaiming_uniform_", "kaiming_normal_", "erfinv_"})

    def __torch_function__(self, func: Callable, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__name__", None) not in self._DRAWS:
            return func(*args, **(kwargs or {}))
        tensor = args[0] if args else kwargs["tensor"]
        tensor.detach().zero_()
        return tensor


def _create(name: str) -> Any:
    import timm

    full_name = PLAIN_RESNETS.get(plain_name(name), name)
    architecture, _, tag = full_name.partition(".")
    if not timm.is_model(architecture):
        nearest = suggest(architecture, timm.list_models())
        hint = nearest if nearest.endswith("?") else "timm.list_models() lists them."
        raise InputError(f"backbone cannot be {name!r}: timm {timm.__version__} has no such model. {hint}")
    if tag and full_name not in (tagged := timm.list_models(f"{architecture}.*", include_tags=True)):
        raise InputError(f"backbone cannot be {name!r}. {suggest(name, tagged or [architecture])}")
    model: nn.Module = timm.create_model(full_name, num_classes=0)
    if name in PLAIN_RESNETS:
        # As in the paper, whose blocks do not begin as the identity.
        for module in model.modules():
            if isinstance(module, nn.BatchNorm2d):
                module.reset_parameters()
    return model
