"""A trained network rewritten for inference. Layers that are not known here stay as they are."""

from functools import partial
from itertools import pairwise
from typing import Any

import torch
from torch import nn
from torch.nn.utils import fuse_conv_bn_eval

from monai_mvfusion.networks.ensemble import AnyNetwork, backbone_stages
from monai_mvfusion.networks.rewriting import rewritten


def fold(network: AnyNetwork, dtype: torch.dtype) -> AnyNetwork:
    """A faster copy, whose backbone layers multiply in `dtype`.

    The stem, where rounding does the most harm, stays in float32. So do the fusion block, the pooling and the
    classifier, and the residual stream of a ViT.
    """
    if dtype == torch.float32:
        return rewritten(network, _fold_scales)
    return rewritten(network, partial(_lower_precision, dtype=dtype), tolerance=0.25)


def _fold_scales(network: AnyNetwork) -> None:
    for module in list(network.modules()):
        _fold_batch_norms(module)
        _fold_layer_scales(module)
    network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]


def _fold_batch_norms(module: nn.Module) -> None:
    """Each batch norm goes into the convolution that comes just before it."""
    from timm.layers import BatchNormAct2d, Conv2dSame

    children: list[tuple[str, Any]] = list(module.named_children())
    for (conv_name, conv), (norm_name, norm) in pairwise(children):
        is_pair = type(conv) in (nn.Conv2d, Conv2dSame) and type(norm) in (nn.BatchNorm2d, BatchNormAct2d)
        if is_pair and conv.out_channels == norm.num_features:
            module.set_submodule(conv_name, fuse_conv_bn_eval(conv, norm))
            module.set_submodule(norm_name, norm.act if type(norm) is BatchNormAct2d else nn.Identity())


def _fold_layer_scales(block: Any) -> None:
    """Each branch of a ViT block ends in a linear layer and a scale for each channel."""
    from timm.models.vision_transformer import Block

    if type(block) is not Block:
        return
    for scale_name, linear_name in (("ls1", "attn.proj"), ("ls2", "mlp.fc2")):
        if (gamma := getattr(block.get_submodule(scale_name), "gamma", None)) is not None:
            linear: Any = block.get_submodule(linear_name)
            linear.weight *= gamma[:, None]
            if linear.bias is not None:
                linear.bias *= gamma
            block.set_submodule(scale_name, nn.Identity())


def _lower_precision(network: AnyNetwork, dtype: torch.dtype) -> None:
    """Batch norm is not folded here: as a rounded bias, it would shift every position alike."""
    for name, place in backbone_stages(network):
        if name == "stem":
            continue
        layer = network.get_submodule(place)
        for module in layer.modules():
            if type(module) in (nn.Conv2d, nn.Linear):
                module.weight = nn.Parameter(_round(module.get_parameter("weight"), dtype), requires_grad=False)
        network.set_submodule(place, _Autocast(layer, dtype))
    network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]


class _Autocast(nn.Module):
    def __init__(self, layer: nn.Module, dtype: torch.dtype) -> None:
        super().__init__()
        self.layer, self.dtype = layer, dtype

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        with torch.autocast(features.device.type, self.dtype):
            return self.layer(features).float()


def _round(weight: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """Carry each tap's rounding error into the next, so that a kernel keeps its sum and smooth tissue its response."""
    taps, error = weight.reshape(*weight.shape[:2], -1).unbind(2), torch.zeros(())
    rounded = []
    for tap in taps:
        rounded.append((tap + error).to(dtype))
        error = tap + error - rounded[-1]
    return torch.stack(rounded, dim=2).view(weight.shape)
