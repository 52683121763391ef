"""Turn a network into an int8 ONNX model. All that follows the backbone stays in float32."""

import logging
import re
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from typing import Any

import torch
from torch import nn

from monai_mvfusion.networks.ensemble import AnyNetwork, backbone_stages
from monai_mvfusion.networks.folded import fold
from monai_mvfusion.networks.int8_stem import with_int8_stem
from monai_mvfusion.networks.rewriting import rewritten
from monai_mvfusion.sharing.formats import as_onnx

logger = logging.getLogger(__name__)

# In a narrower linear layer, int8 saves less time than it takes to convert the input.
NARROWEST = 128


def as_int8(
    network: AnyNetwork, image_size: tuple[int, int], breasts: Iterable[torch.Tensor], *, weights_digest: str
) -> bytes:
    """The model for `Int8Network`. The ranges of its values are measured on `breasts`, each `[2, H, W]`."""
    import onnx

    with TemporaryDirectory() as scratch:
        path = Path(scratch) / "int8.onnx"
        if _wide_linear_layers(network):
            _quantise_linear_layers(network, image_size, breasts, path)
        elif _has_only_full_convolutions(network):
            _quantise_convolutions(network, image_size, breasts, path)
        else:
            logger.info("int8 would spoil this backbone's answers and save no time. ONNX Runtime runs it in float32.")
            path.write_bytes(as_onnx(network, image_size, maps=network.finder is not None))
        model = onnx.load(path)
    onnx.helper.set_model_props(model, {"weights": weights_digest})
    return model.SerializeToString()


def _quantise_convolutions(
    network: AnyNetwork, image_size: tuple[int, int], breasts: Iterable[torch.Tensor], path: Path
) -> None:
    """For ResNets and their like: every value gets a fixed range, and stays int8 from one layer to the next."""
    from onnxruntime import quantization

    model = _exported(with_int8_stem(network), image_size)
    stages = [name for name, _ in backbone_stages(network)]
    is_cut = any("fine." in place for _, place in backbone_stages(network))  # the fusion block lies inside the backbone
    # The exporter names a node by its module, as in `/coarse/layer1/...`, and in a later fold `/coarse/layer1_1/...`.
    inside = re.compile(rf"/(coarse|fine)(_\d+)?/({'|'.join(stages)})(_\d+)?/{'|/fusion[_/]' if is_cut else ''}")
    feeds = ({"image": breast.numpy()[None]} for breast in breasts)
    quantization.quantize_static(
        model,
        path,
        SimpleNamespace(get_next=lambda: next(feeds, None)),
        per_channel=True,
        activation_type=quantization.QuantType.QUInt8,
        op_types_to_quantize=["Conv", "Relu", "MaxPool", "Add", "Concat"],
        nodes_to_exclude=[node.name for node in model.graph.node if not inside.match(node.name)],
    )


def _quantise_linear_layers(
    network: AnyNetwork, image_size: tuple[int, int], breasts: Iterable[torch.Tensor], path: Path
) -> None:
    """For ViTs and ConvNeXt, whose work is in linear layers. The residual stream and attention stay in float32."""
    from onnxruntime import quantization

    network = fold(network, torch.float32)
    ranges = _input_ranges(network, breasts)

    def level(copy: AnyNetwork) -> None:
        for name, (centre, reach) in ranges.items():
            copy.set_submodule(name, LevelledLinear(copy.get_submodule(name), centre, reach))

    model = _exported(rewritten(network, level), image_size)
    levelled = {f"{name}.weight" for name in ranges}
    quantization.quantize_dynamic(
        model,
        path,
        op_types_to_quantize=["MatMul"],
        per_channel=True,
        reduce_range=True,  # 7-bit weights, with which processors that lack VNNI do not overflow
        nodes_to_exclude=[node.name for node in _nodes(model.graph) if levelled.isdisjoint(node.input)],
        extra_options={"EnableSubgraph": True},  # skipping air is a loop
    )


class LevelledLinear(nn.Module):
    """The same linear layer, with its input brought into -1..1 in a way that loses little to 8 bits.

    A few channels and tokens of a transformer are far larger than the rest. So each channel is centred and shares its
    size with its weights (SmoothQuant, arXiv 2211.10438), and then each token is divided by its own largest value.
    """

    def __init__(self, linear: Any, centre: torch.Tensor, reach: torch.Tensor) -> None:
        super().__init__()
        scale = (reach.clamp(min=1e-4) / linear.weight.abs().amax(dim=0).clamp(min=1e-8)).sqrt()
        shift = linear.weight @ centre
        self.centre, self.gain = nn.Buffer(centre), nn.Buffer(1 / scale)
        self.weight = nn.Buffer((linear.weight * scale).T.contiguous())
        self.bias = nn.Buffer(shift if linear.bias is None else shift + linear.bias)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        tokens = (tokens - self.centre) * self.gain
        largest = tokens.abs().amax(dim=-1, keepdim=True) + 1e-9
        return (tokens / largest) @ self.weight * largest + self.bias


def _wide_linear_layers(network: AnyNetwork) -> dict[str, nn.Module]:
    return {
        name: layer
        for _, place in backbone_stages(network)
        for name, layer in network.get_submodule(place).named_modules(prefix=place)
        if type(layer) is nn.Linear and min(layer.weight.shape) >= NARROWEST
    }


def _has_only_full_convolutions(network: AnyNetwork) -> bool:
    """Not so EfficientNet, whose depthwise convolutions give each channel a range of its own."""
    layers = [layer for _, place in backbone_stages(network) for layer in network.get_submodule(place).modules()]
    return not any(
        isinstance(layer, nn.Linear) or (isinstance(layer, nn.Conv2d) and 1 < layer.groups == layer.in_channels)
        for layer in layers
    )


def _input_ranges(network: AnyNetwork, breasts: Iterable[torch.Tensor]) -> dict[str, tuple[torch.Tensor, torch.Tensor]]:
    """For each wide linear layer, the mean of every input channel and its largest distance from that mean."""
    layers = _wide_linear_layers(network)
    seen: dict[nn.Module, list[torch.Tensor]] = {layer: [] for layer in layers.values()}

    def note(layer: nn.Module, inputs: tuple[torch.Tensor]) -> None:
        tokens = inputs[0].flatten(0, -2)
        seen[layer].append(torch.stack([tokens.amin(dim=0), tokens.mean(dim=0), tokens.amax(dim=0)]))

    with ExitStack() as hooks:
        for layer in layers.values():
            hooks.enter_context(layer.register_forward_pre_hook(note))
        for breast in breasts:
            network(breast[None])
    ranges = {}
    for name, layer in layers.items():
        values = torch.stack(seen[layer])
        centre = values[:, 1].mean(dim=0)
        ranges[name] = centre, (values - centre).abs().amax(dim=(0, 1))
    return ranges


def _exported(network: AnyNetwork, image_size: tuple[int, int]) -> Any:
    import onnx
    from onnxruntime.quantization import quant_utils

    model = onnx.load_from_string(as_onnx(network, image_size, maps=network.finder is not None))
    # The exporter has already folded this graph. Unmarked, it would draw advice on the root logger.
    quant_utils.add_pre_process_metadata(model)
    return model


def _nodes(graph: Any) -> Iterator[Any]:
    """With those inside loops."""
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from _nodes(attribute.g)
