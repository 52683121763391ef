"""The baseline for accuracy: what a researcher writes with timm in an afternoon.

It fine-tunes the whole backbone on single views, and averages a breast's two scores. To compare the learning alone,
it gets this package's cropped images for free.
"""

import math
from collections.abc import Callable

import timm
import torch
from torch.nn import functional

from monai_mvfusion import LoadViewPaird
from monai_mvfusion.cohort.datalist import Item
from monai_mvfusion.training import best_device

BATCH = 8


class TimmScript:
    def __init__(self, backbone: str, image_size: tuple[int, int], clock: Callable[[], float]) -> None:
        torch.manual_seed(0)
        is_vit, self.device, self.clock = "vit" in backbone, best_device(), clock
        sized = {"img_size": image_size} if is_vit else {}
        self.model = timm.create_model(backbone, pretrained=True, num_classes=1, in_chans=1, **sized).to(self.device)
        self.rate = 1e-5 if is_vit else 2e-4
        self.load = LoadViewPaird(image_size, crop="tight", cache="write")

    def train(self, breasts: list[Item], seconds: float) -> float:
        """Train for that long, with the learning rate on a cosine over the time. Returns the epochs that it did."""
        views = [(breast, view) for breast in breasts for view in ("CC", "MLO") if breast[view]]
        optimizer = torch.optim.AdamW(self.model.train().parameters(), self.rate, weight_decay=0.05)
        start, seen = self.clock(), 0
        while True:
            for places in torch.randperm(len(views)).split(BATCH):
                if (progress := (self.clock() - start) / seconds) >= 1:
                    return seen / len(views)
                optimizer.param_groups[0]["lr"] = self.rate * (1 + math.cos(math.pi * progress)) / 2
                batch = [views[place] for place in places]
                images = torch.stack([self._image({view: breast[view]}).sum(dim=0) for breast, view in batch])
                labels = torch.tensor([float(breast["label"]) for breast, _ in batch], device=self.device)
                logits = self._logits(images.flip(1) if torch.rand(()) < 0.5 else images)
                optimizer.zero_grad()
                functional.binary_cross_entropy_with_logits(logits, labels).backward()
                optimizer.step()
                seen += len(batch)

    @torch.no_grad()
    def probability(self, pair: Item) -> float:
        self.model.eval()
        return self._logits(self._image(pair)).mean().sigmoid().item()

    def _image(self, breast: Item) -> torch.Tensor:
        return self.load(breast)["image"].as_tensor()

    def _logits(self, images: torch.Tensor) -> torch.Tensor:
        with torch.autocast("cuda", torch.bfloat16, enabled=self.device.type == "cuda"):
            return self.model((images[:, None].to(self.device) - 0.449) / 0.226)[:, 0].float()
