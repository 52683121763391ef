"""A network as TorchScript and as ONNX, each with a free batch size and nothing about this machine."""

import warnings
import zipfile
from copy import deepcopy
from io import BytesIO

import torch

from monai_mvfusion.networks.transformer import TokenBlocks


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


def as_onnx(network: torch.nn.Module, image_size: tuple[int, int]) -> bytes:
    buffer, example = BytesIO(), torch.rand(2, 2, *image_size)
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            _traced(network, example),
            (example,),
            buffer,  # type: ignore[arg-type]
            input_names=["image"],
            output_names=["pred"],
            dynamic_axes={"image": {0: "batch"}, "pred": {0: "batch"}},
            opset_version=17,
            dynamo=False,  # the other exporter writes source paths into every node
        )
    return buffer.getvalue()


def _traced(network: torch.nn.Module, example: torch.Tensor) -> torch.nn.Module:
    """The exporter's own trace would fix the batch size: in a ViT's shapes, and in its loop over the views."""
    network = deepcopy(network).eval()
    for name, part in list(network.named_modules()):
        if isinstance(part, TokenBlocks) and part.skip_air:
            network.set_submodule(name, torch.jit.script(part))
    return torch.jit.trace(network, example, check_trace=False)
