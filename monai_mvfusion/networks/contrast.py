"""Give every view the same local contrast, whatever the scanner or film made of it."""

import torch
from torch.nn import functional


def equalise(views: torch.Tensor) -> torch.Tensor:
    """Views `[N, 1, H, W]` in 0..1: halve the slow changes of brightness, and give the detail one deviation.

    Slow means wider than a sixth of the height, which few lesions are. Black is air, and stays black.
    """
    height, width = int(views.shape[2]), int(views.shape[3])
    tissue = (views > 0).float()
    cell = max(height // 84, 1)
    sums = functional.avg_pool2d(torch.cat([views, tissue], dim=1), [cell, cell], ceil_mode=True)
    reach = height // cell // 12
    sums = functional.avg_pool2d(functional.pad(sums, [reach, reach, reach, reach]), [2 * reach + 1, 1], [1, 1])
    sums = functional.avg_pool2d(sums, [1, 2 * reach + 1], [1, 1])
    sums = functional.interpolate(sums, [height, width], mode="bilinear")
    slow = sums[:, :1] / sums[:, 1:].clamp(min=1e-3)
    detail = (views - slow) * tissue
    count = tissue.sum(dim=(2, 3), keepdim=True).clamp(min=1)
    deviation = (detail.square().sum(dim=(2, 3), keepdim=True) / count).sqrt()
    return (0.25 + 0.5 * slow + 0.17 * detail / (deviation + 1e-3)) * tissue
