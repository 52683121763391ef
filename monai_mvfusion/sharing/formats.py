"""A network as TorchScript and as ONNX, each with a free batch size and nothing about this machine."""

import warnings
import zipfile
from copy import deepcopy
from io import BytesIO

import torch

from monai_mvfusion.networks.backbones.transformer import TokenBlocks


def as_torchscript(network: torch.nn.Module, extra_files: dict[str, str]) -> bytes:
    scripted, stripped = BytesIO(), BytesIO()
    with warnings.catch_warnings(action="ignore"):  # PyTorch calls TorchScript deprecated
        torch.jit.save(torch.jit.script(network), scripted, _extra_files=extra_files)
    # The debug records hold the path of every source file.
    with zipfile.ZipFile(scripted) as source, zipfile.ZipFile(stripped, "w") as target:
        for member in source.infolist():
            if not member.filename.endswith(".debug_pkl"):
                target.writestr(zipfile.ZipInfo(member.filename), source.read(member))
    return stripped.getvalue()


def as_onnx(network: torch.nn.Module, image_size: tuple[int, int], *, maps: bool = False) -> bytes:
    """With `maps`, the score maps of the network's finder are a second output."""
    outputs = ["pred", "maps"] if maps else ["pred"]
    buffer, example = BytesIO(), torch.rand(2, 2, *image_size)
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            _traced(network, example, maps=maps),
            (example,),
            buffer,  # type: ignore[arg-type]
            input_names=["image"],
            output_names=outputs,
            dynamic_axes={name: {0: "batch"} for name in ("image", *outputs)},
            opset_version=17,
            dynamo=False,  # the other exporter writes source paths into every node
        )
    return buffer.getvalue()


def _traced(network: torch.nn.Module, example: torch.Tensor, *, maps: bool) -> torch.nn.Module:
    """The exporter's own trace would fix the batch size: in a ViT's shapes, and in its loop over the views."""
    network = deepcopy(network).eval()
    if maps:  # not by a wrapper, which would change the names of all nodes
        network.forward = network.examine  # type: ignore[assignment]
    for name, part in list(network.named_modules()):
        if isinstance(part, TokenBlocks) and part.skip_air:
            network.set_submodule(name, torch.jit.script(part))
        if isinstance(part, torch.nn.BatchNorm1d) and not part.affine:  # the exporter reads its width from its weights
            part.weight = torch.nn.Parameter(torch.ones(part.num_features))
            part.bias = torch.nn.Parameter(torch.zeros(part.num_features))
    return torch.jit.trace(network, example, check_trace=False)
