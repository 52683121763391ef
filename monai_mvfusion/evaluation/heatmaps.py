"""Where in each view the network finds evidence that the breast is suspicious."""

from contextlib import ExitStack

import cv2
import numpy as np
import torch
from monai.networks import eval_mode
from monai.utils import convert_to_tensor
from torch.nn import functional

from monai_mvfusion.cohort.datalist import VIEWS
from monai_mvfusion.networks.backbones.transformer import Patches
from monai_mvfusion.networks.ensemble import AnyNetwork, members_of

# A ResNet's deeper stages blur a lesion's place, and shallower ones answer to every edge.
_RESNET_STAGE = "layer2"
_BLUR_SHARE_OF_HEIGHT = 1 / 64


class ViewHeatmaps:
    """Call with an image [2, H, W] for a map [H, W] of each view that it holds, scaled to its own peak of 1.

    This is Grad-CAM with each position weighted by its own gradient, not by the mean over the image. A ResNet's
    features are never negative, and only positive gradients count (LayerCAM). Elsewhere both signs do (HiResCAM).
    With more than two classes, the evidence is for the last against the first.

    With middle, last or post fusion a map explains the score of the pair, through that view's own Coarse features.
    Pre and early fusion mix the views before they have such features, so each view is shown to the network alone.
    """

    def __init__(self, network: AnyNetwork) -> None:
        from timm.models.resnet import BasicBlock, Bottleneck

        self._network = network
        self._is_resnet = any(isinstance(part, BasicBlock | Bottleneck) for part in network.modules())
        self._padding = next((part for part in network.modules() if isinstance(part, Patches)), torch.nn.Identity())
        members = members_of(network)
        stages = next(iter(members.values())).stages
        layers = [place for name, place in stages.items() if name != "stem"]
        self._layer = ([place for place in layers if place.startswith("coarse.")] or layers)[-1]
        if self._is_resnet:
            self._layer = stages.get(_RESNET_STAGE, self._layer)
        # Folds that each have this layer add their evidence up.
        self._places = [prefix + self._layer for prefix, own in members.items() if self._layer in own.stages.values()]

    def __call__(self, image: torch.Tensor) -> dict[str, np.ndarray]:
        if image.dim() != 3 or len(image) != len(VIEWS):
            raise ValueError(f"Expected one breast as a [2, height, width] tensor, got {list(image.shape)}.")
        present = [index for index, view in enumerate(image) if view.any()]
        with torch.inference_mode(False):
            device = self._network.classifier.weight.device
            views = convert_to_tensor(image, dtype=torch.float32, device=device).clone()
            if self._layer.startswith("coarse.") and len(present) == len(VIEWS):
                maps = list(self._evidence(views))
            else:
                # A lone view goes in twice, and Coarse then gives a map for each copy.
                maps = [self._evidence(views[[index, index]]).sum(axis=0) for index in present]
        return {VIEWS[index]: _normalised(heat) for index, heat in zip(present, maps, strict=True)}

    def _evidence(self, views: torch.Tensor) -> np.ndarray:
        """A map of the image's size for each time that the layer runs."""
        kept = []

        def start_gradients(_layer: object, _inputs: object, features: torch.Tensor) -> torch.Tensor:
            torch.set_grad_enabled(True)  # from here on, until `eval_mode` ends
            kept.append(features.detach().requires_grad_())
            return kept[-1].clone()  # the next layer may work in place

        # Not MONAI's GradCAM, whose hooks can never be removed from a network.
        with eval_mode(self._network), ExitStack() as hooks:
            for place in self._places:
                hooks.enter_context(self._network.get_submodule(place).register_forward_hook(start_gradients))
            logits = self._network(views[None])[0]
            # The probability depends on the margin alone, and one logit also holds what both classes share.
            gradients = torch.cat(torch.autograd.grad(logits[-1] - logits[0], kept), dim=1)
        weights = gradients.relu() if self._is_resnet else gradients
        maps = (torch.cat(kept, dim=1).detach() * weights).sum(dim=1, keepdim=True)
        covered = self._padding(views[None]).shape[2:]  # a ViT's last patches can reach past the image
        height, width = views.shape[1:]
        return functional.interpolate(maps, covered, mode="bilinear")[:, 0, :height, :width].cpu().numpy()


def _normalised(heat: np.ndarray) -> np.ndarray:
    # Strided layers leave a grid in the gradients, and positive gradients alone leave a haze over the whole view.
    heat = cv2.GaussianBlur(heat, (0, 0), max(2, _BLUR_SHARE_OF_HEIGHT * len(heat)))
    heat = np.maximum(heat - np.median(heat), 0)
    return heat / heat.max() if heat.any() else heat
