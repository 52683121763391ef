"""The folds of a cross-validation as one network."""

import math
from collections.abc import Iterable
from copy import deepcopy
from typing import Any

import torch
from torch import nn

from monai_mvfusion.networks.finder import summarise
from monai_mvfusion.networks.multi_view import MultiViewFusionNet
from monai_mvfusion.networks.pooling import Float32Linear


class FoldEnsemble(nn.Module):
    """The mean of several networks' logits. It is called as a `MultiViewFusionNet` is.

    The networks' last layers are joined into one `classifier`, whose input is all their vectors side by side.

    Args:
        networks: all of one architecture. They are taken apart, and cannot be used on their own afterwards.
        shared_backbone: they have the same Coarse part, so only the first one's is kept, and it runs once.
    """

    __jit_unused_properties__ = ["finder"]  # noqa: RUF012 (TorchScript needs a list)

    def __init__(self, networks: Iterable[MultiViewFusionNet], *, shared_backbone: bool) -> None:
        super().__init__()
        self.members, heads = nn.ModuleList(), []
        for network in networks:
            heads.append(network.classifier)
            network.set_submodule("classifier", nn.Identity())
            if shared_backbone and len(self.members):
                network.coarse = nn.Sequential()
                network.stages = {name: path for name, path in network.stages.items() if path.startswith("fine.")}
            self.members.append(network)
        self.shared_backbone, self.has_finder = shared_backbone, network.finder is not None
        self.classifier = Float32Linear(len(heads) * heads[0].in_features, heads[0].out_features)
        with torch.no_grad():
            self.classifier.weight.copy_(torch.cat([head.weight for head in heads], dim=1) / len(heads))
            self.classifier.bias.copy_(torch.stack([head.bias for head in heads]).mean(dim=0))

    @property
    def finder(self) -> nn.Module | None:
        """The first fold's, to tell whether the folds have one."""
        return self._first().finder

    def forward(self, image: torch.Tensor, summary: torch.Tensor | None = None) -> torch.Tensor:
        return self.examine(image, summary)[0]

    def examine(
        self, image: torch.Tensor, summary: torch.Tensor | None = None
    ) -> tuple[torch.Tensor, torch.Tensor | None]:
        """As `MultiViewFusionNet.examine`. A position's score is the logarithm of its mean odds over the folds."""
        if self.shared_backbone:
            if image.dim() != 5:
                image = self.encode_pairs(image)
            if self.has_finder and summary is None:
                # With every size spelt out, or the ONNX exporter loses track of them.
                channels, rows, columns = int(image.shape[2]), int(image.shape[3]), int(image.shape[4])
                summary = summarise(image.reshape(-1, channels, rows, columns).float()).reshape(-1, 2, 4, channels)
        elif image.dim() == 5:
            raise ValueError("These folds each have their own backbone, so they need the images and not Coarse maps.")
        vectors: list[torch.Tensor] = []
        maps: list[torch.Tensor] = []
        for member in self.members:
            vector, scores = member.examine(image, summary)  # type: ignore[operator]
            vectors.append(vector)
            if scores is not None:
                maps.append(scores)
        logits = self.classifier(torch.cat(vectors, dim=1))
        if len(maps) == 0:
            return logits, None
        return logits, torch.stack(maps).logsumexp(dim=0) - math.log(len(maps))

    def encode_pairs(self, image: torch.Tensor) -> torch.Tensor:
        """The Coarse maps of the shared backbone."""
        return self.members[0].encode_pairs(image)  # type: ignore[operator]

    def map_extent(self, image_size: tuple[int, int]) -> tuple[int, int]:
        return self._first().map_extent(image_size)

    def first_fold(self) -> MultiViewFusionNet:
        """A copy of the first fold as a network of its own, which can be trained further."""
        network, folds = deepcopy(self._first()), len(self.members)
        weight = self.classifier.weight.detach().chunk(folds, dim=1)[0] * folds
        network.classifier = Float32Linear(weight.shape[1], weight.shape[0])
        network.classifier.load_state_dict({"weight": weight, "bias": self.classifier.bias})
        return network

    def _first(self) -> Any:
        return self.members[0]


AnyNetwork = MultiViewFusionNet | FoldEnsemble


def members_of(network: nn.Module) -> dict[str, MultiViewFusionNet]:
    """The folds of an ensemble, or a single network itself, each under what the names of its layers begin with."""
    parts = network.named_modules()
    return {path and f"{path}.": part for path, part in parts if isinstance(part, MultiViewFusionNet)}


def backbone_stages(network: nn.Module) -> list[tuple[str, str]]:
    """The name and the path of each stage of the backbone, or of every fold's backbone."""
    members = members_of(network).items()
    return [(name, prefix + path) for prefix, member in members for name, path in member.stages.items()]
