"""A trained network rewritten for inference: batch norm, skip and ReLU fused into each convolution."""

from copy import deepcopy
from typing import Any

import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils import fuse_conv_bn_eval

from monai_mvfusion.networks.multi_view import MultiViewFusionNet


def fold(network: MultiViewFusionNet, dtype: torch.dtype) -> nn.Module:
    """A copy whose residual layers compute in `dtype`. The stem stays in float32, where rounding does the most harm."""
    folded = deepcopy(network).eval().requires_grad_(False)
    for name, place in folded.stages.items():
        stage: Any = folded.get_submodule(place)
        if name == "stem":
            parts = [FoldedConv(stage.conv, stage.norm, torch.float32, relu=True), stage.pool]
        else:
            parts = [FoldedBlock(block, dtype) for block in stage.children()]
        folded.set_submodule(place, nn.Sequential(*parts))
    fusion = folded.fusion
    # Before layer1 and after pooling the features are float32 already, and cheap to fuse.
    fusion_dtype = dtype if "layer1" in dict(folded.coarse.named_children()) and len(folded.fine) else torch.float32
    folded.set_submodule("fusion.conv", FoldedConv(fusion.conv, fusion.norm, fusion_dtype, relu=False))
    folded.set_submodule("fusion.norm", nn.Identity())
    return folded


class FoldedConv(nn.Module):
    def __init__(self, conv: Any, norm: Any, dtype: torch.dtype, *, relu: bool) -> None:
        super().__init__()
        fused = fuse_conv_bn_eval(conv, norm)
        self.geometry = list(conv.padding), list(conv.stride), list(conv.dilation), conv.groups
        self.dtype, self.relu = dtype, relu
        self.weight = _round(fused.weight.detach(), dtype).contiguous(memory_format=torch.channels_last)
        self.bias = fused.bias.detach()
        self.on_onednn = self.weight.is_cpu and _onednn_runs(dtype)
        self._packed: dict[torch.Size, torch.Tensor] = {}

    def forward(self, features: torch.Tensor, skip: torch.Tensor | None = None) -> torch.Tensor:
        features = features.to(self.dtype, memory_format=torch.channels_last)
        relu_now = self.relu and skip is None
        if self.on_onednn:
            # The operator that `torch.compile` would choose, without its need for a compiler and a minute's wait.
            # Unlike conv2d it takes a float32 bias, whose rounding would shift every position alike.
            ops, shape = torch.ops.mkldnn, features.shape
            if shape[1:] not in self._packed:
                self._packed[shape[1:]] = ops._reorder_convolution_weight(self.weight, *self.geometry, list(shape))
            activation = "relu" if relu_now else "none"
            result = ops._convolution_pointwise(
                features, self._packed[shape[1:]], self.bias, *self.geometry, activation, [], ""
            )
        else:
            padding, stride, dilation, groups = self.geometry
            result = functional.conv2d(features, self.weight, None, stride, padding, dilation, groups)
            result += self.bias[:, None, None]
            result = result.relu_() if relu_now else result
        return result if skip is None else result.add_(skip).relu_()


class FoldedBlock(nn.Module):
    """One of MONAI's basic or bottleneck blocks."""

    def __init__(self, block: nn.Module, dtype: torch.dtype) -> None:
        super().__init__()
        parts: dict[str, Any] = dict(block.named_children())
        steps = [(parts[f"conv{n}"], parts[f"bn{n}"]) for n in (1, 2, 3) if f"conv{n}" in parts]
        *self.inner, self.last = (FoldedConv(*step, dtype, relu=True) for step in steps)
        down = parts.get("downsample")
        self.shortcut = FoldedConv(down[0], down[1], dtype, relu=False) if down else nn.Identity()

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        features = features.to(self.last.dtype, memory_format=torch.channels_last)
        skip = self.shortcut(features)
        for step in self.inner:
            features = step(features)
        return self.last(features, skip)


def _onednn_runs(dtype: torch.dtype) -> bool:
    if not torch.backends.mkldnn.is_available():
        return False
    return dtype == torch.float32 or (dtype == torch.bfloat16 and torch.ops.mkldnn._is_mkldnn_bf16_supported())


def _round(weight: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """Carry each tap's rounding error into the next, so that a kernel keeps its sum and smooth tissue its response."""
    taps, error = weight.flatten(2).unbind(2), torch.zeros(())
    rounded = []
    for tap in taps:
        rounded.append((tap + error).to(dtype))
        error = tap + error - rounded[-1]
    return torch.stack(rounded, dim=2).view(weight.shape)
