"""Where in each view the network finds evidence that the breast is suspicious."""

import cv2
import numpy as np
import torch
from monai.networks import eval_mode
from monai.utils import convert_to_tensor

from monai_mvfusion.cohort.datalist import VIEWS
from monai_mvfusion.networks import MultiViewFusionNet

# Deeper stages blur a lesion's place, and shallower ones answer to every edge.
_STAGE = "layer2"
_BLUR_SHARE_OF_HEIGHT = 1 / 64


class ViewHeatmaps:
    """Call with an image [2, H, W] for a map [H, W] of each view that it holds, scaled to its own peak of 1.

    With middle, last or post fusion a map explains the score of the pair, through that view's own Coarse features.
    Pre and early fusion mix the views before they have such features, so each view is shown to the network alone.
    """

    def __init__(self, network: MultiViewFusionNet) -> None:
        self._network, self._layer = network, network.stages[_STAGE]
        self._device = network.classifier.weight.device

    def __call__(self, image: torch.Tensor) -> dict[str, np.ndarray]:
        if image.dim() != 3 or len(image) != len(VIEWS):
            raise ValueError(f"Expected one breast as a [2, height, width] tensor, got {list(image.shape)}.")
        present = [index for index, view in enumerate(image) if view.any()]
        with eval_mode(self._network), torch.inference_mode(False), torch.enable_grad():
            views = convert_to_tensor(image, dtype=torch.float32, device=self._device).clone()
            if self._layer.startswith("coarse.") and len(present) == len(VIEWS):
                maps = self._layer_cam(views[None])
            else:
                # The network doubles a lone view, and Coarse then gives a map for each copy.
                maps = [self._layer_cam(views[None, [index, index]]).sum(axis=0) for index in present]
        return {VIEWS[index]: _normalised(heat) for index, heat in zip(present, maps, strict=True)}

    def _layer_cam(self, views: torch.Tensor) -> np.ndarray:
        """Grad-CAM with each position weighted by its own positive gradient, not by the mean over the image."""
        kept = []

        def keep(_module: object, _inputs: object, output: torch.Tensor) -> torch.Tensor:
            kept.append(output.detach().requires_grad_())
            return kept[0].clone()  # the next layer may work in place

        # Not MONAI's GradCAM, whose hooks can never be removed from a network.
        with self._network.get_submodule(self._layer).register_forward_hook(keep):
            logits = self._network(views)
        # The probability depends on the margin alone, and one logit also holds what both classes share.
        (gradients,) = torch.autograd.grad((logits[:, 1] - logits[:, 0]).sum(), kept)
        maps = (kept[0].detach() * gradients.relu()).sum(dim=1, keepdim=True)
        return torch.nn.functional.interpolate(maps, views.shape[2:], mode="bilinear")[:, 0].cpu().numpy()


def _normalised(heat: np.ndarray) -> np.ndarray:
    # Strided layers leave a grid in the gradients, and positive gradients alone leave a haze over the whole view.
    heat = cv2.GaussianBlur(heat, (0, 0), max(2, _BLUR_SHARE_OF_HEIGHT * len(heat)))
    heat = np.maximum(heat - np.median(heat), 0)
    return heat / heat.max() if heat.any() else heat
