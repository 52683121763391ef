"""Where in each view the network finds evidence that the breast is suspicious."""

from copy import deepcopy
from typing import Any

import cv2
import numpy as np
import torch
from monai.utils import convert_to_tensor
from monai.visualize import GradCAM, ModelWithHooks

from monai_mvfusion.cohort.datalist import VIEWS
from monai_mvfusion.networks import MultiViewFusionNet

# Deeper stages blur a lesion's place, and shallower ones answer to every edge.
_STAGE = "layer2"
_BLUR_SHARE_OF_HEIGHT = 1 / 64


class _MarginWithHooks(ModelWithHooks):
    def class_score(self, logits: torch.Tensor, class_idx: int) -> torch.Tensor:
        # The probability depends on the margin alone, and one logit also holds what both classes share.
        return logits[:, class_idx] - logits[:, 0]


class _LayerCAM(GradCAM):
    """Grad-CAM with each position weighted by its own positive gradient, not by the mean over the image."""

    def compute_map(self, x: torch.Tensor, *_: Any, **__: Any) -> torch.Tensor:  # type: ignore[override]
        _logits, (features,), (gradients,) = self.nn_module(x, class_idx=1)
        return (features.detach().float() * gradients.float().relu()).sum(dim=1, keepdim=True)


class ViewHeatmaps:
    """Call with an image [2, H, W] for a map [H, W] of each view that it holds, scaled to its own peak of 1.

    With middle, last or post fusion a map explains the score of the pair, through that view's own Coarse features.
    Pre and early fusion mix the views before they have such features, so each view is shown to the network alone.
    """

    def __init__(self, network: MultiViewFusionNet) -> None:
        self._layer, self._device = network.stages[_STAGE], network.classifier.weight.device
        # MONAI's hooks cannot be removed again, so they go on a copy. Keep one: a hooked network is slow to be freed.
        with torch.inference_mode(False):
            copy = deepcopy(network).requires_grad_(False)
        copy.get_submodule(self._layer).register_forward_pre_hook(lambda _, inputs: inputs[0].detach().requires_grad_())
        hooked = _MarginWithHooks(copy, self._layer, register_forward=True, register_backward=True)
        self._visualiser = _LayerCAM(hooked, self._layer, postprocessing=lambda maps: maps[:, 0].cpu().numpy())  # type: ignore[arg-type]

    def __call__(self, image: torch.Tensor) -> dict[str, np.ndarray]:
        if image.dim() != 3 or len(image) != len(VIEWS):
            raise ValueError(f"Expected one breast as a [2, height, width] tensor, got {list(image.shape)}.")
        present = [index for index, view in enumerate(image) if view.any()]
        with torch.inference_mode(False), torch.enable_grad():
            views = convert_to_tensor(image, dtype=torch.float32, device=self._device).clone()
            if self._layer.startswith("coarse.") and len(present) == len(VIEWS):
                maps = self._visualiser(views[None])
            else:
                # The network doubles a lone view, and Coarse then gives a map for each copy.
                maps = [self._visualiser(views[None, [index, index]]).sum(axis=0) for index in present]
        return {VIEWS[index]: _normalised(heat) for index, heat in zip(present, maps, strict=True)}


def _normalised(heat: np.ndarray) -> np.ndarray:
    # Strided layers leave a grid in the gradients, and positive gradients alone leave a haze over the whole view.
    heat = cv2.GaussianBlur(heat, (0, 0), max(2, _BLUR_SHARE_OF_HEIGHT * len(heat)))
    heat = np.maximum(heat - np.median(heat), 0)
    return heat / heat.max() if heat.any() else heat
