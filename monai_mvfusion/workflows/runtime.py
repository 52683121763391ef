"""The network that inference.json and evaluate.json run: a trained model, made fast for this machine."""

from collections.abc import Callable
from copy import deepcopy
from functools import cached_property, partial
from itertools import pairwise
from pathlib import Path

import torch
from torch import nn
from torch.nn.utils import fuse_conv_bn_eval

from monai_mvfusion.files import StrPath
from monai_mvfusion.networks import MultiViewFusionNet
from monai_mvfusion.training import AutocastInferer, Hardware
from monai_mvfusion.workflows.archive import sha256
from monai_mvfusion.workflows.int8 import Int8Network
from monai_mvfusion.workflows.layout import RunFolder
from monai_mvfusion.workflows.model import load_weights, trained_settings
from monai_mvfusion.workflows.settings import checked


class FastNetwork(nn.Module):
    """`network` with the bundle's weights and batch norm folded away, in the hardware's layout and precision; or int8.

    The weights are read at the first call, so that a bundle can be inspected before it is trained.
    """

    def __init__(
        self, network: MultiViewFusionNet, *, bundle_root: StrPath, hardware: Hardware, int8: bool = False
    ) -> None:
        super().__init__()
        # In a tuple, or the evaluator would walk through its modules at every batch, and leave it in training mode.
        self._definition = (network,)
        self.folder, self.hardware = RunFolder(Path(bundle_root)), hardware
        self.precision = "int8" if checked(bool, int8, name="int8") else str(hardware.dtype)

    @cached_property
    def plain(self) -> MultiViewFusionNet:
        """The trained network as it is, in float32."""
        trained_settings(self.folder.root)
        (network,) = self._definition
        load_weights(network, self.folder.weights)
        self.hardware.place(network)
        return network.eval()

    @cached_property
    def weights_digest(self) -> str:
        return sha256(self.folder.weights)

    @cached_property
    def runner(self) -> Callable[[torch.Tensor], torch.Tensor]:
        if self.precision == "int8":
            return Int8Network.read(self.folder.int8, weights_digest=self.weights_digest, cores=self.hardware.cores)
        folded = self.hardware.place(_fold_batch_norm(self.plain, self.hardware.dtype))
        return partial(AutocastInferer(self.hardware), network=folded)

    def load(self) -> None:
        """Read the weights now."""
        _ = self.plain, self.weights_digest, self.runner

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        return self.runner(image)


def _fold_batch_norm(network: nn.Module, dtype: torch.dtype) -> nn.Module:
    network = deepcopy(network)
    for parent in list(network.modules()):
        # In these networks a batch norm is always registered right after the convolution that feeds it.
        for (conv_name, conv), (norm_name, norm) in pairwise(list(parent.named_children())):
            if isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
                setattr(parent, conv_name, fuse_conv_bn_eval(conv, norm).to(dtype))
                setattr(parent, norm_name, nn.Identity())
    return network
