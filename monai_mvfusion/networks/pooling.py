"""Global pooling and the last linear layer. Both stay in float32 under autocast, where rounding would show."""

import torch
from torch import nn


class AveragePool(nn.Module):
    def forward(self, features: torch.Tensor) -> torch.Tensor:
        return features.float().mean(dim=(2, 3), keepdim=True)


class MaxPool(nn.Module):
    def forward(self, features: torch.Tensor) -> torch.Tensor:
        return features.float().amax(dim=(2, 3), keepdim=True)


class GeneralisedMeanPool(nn.Module):
    """The cubic mean: between average and maximum, so that a small lesion is not averaged away."""

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        return features.float().clamp(min=1e-6).pow(3).mean(dim=(2, 3), keepdim=True).pow(1 / 3)


FIXED_POOLINGS = {"average": AveragePool, "max": MaxPool, "gem": GeneralisedMeanPool}
POOLINGS = (*FIXED_POOLINGS, "finder")


class Float32Linear(nn.Linear):
    def forward(self, input: torch.Tensor) -> torch.Tensor:
        # Autocast lowers matrix products but not sums, and unlike a disabled autocast block this can be scripted.
        return (input.float().unsqueeze(1) * self.weight).sum(dim=2) + self.bias
