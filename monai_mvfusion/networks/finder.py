"""The lesion finder: a small network that scores each position of a view, and pools the view where it looks."""

import torch
from torch import nn
from torch.nn import functional

from monai_mvfusion.networks.backbones.transformer import tissue_of

AIR = -1e4
VECTOR_WIDTH = 32
_MAP_WIDTH = 32


def summarise(features: torch.Tensor) -> torch.Tensor:
    """Maps `[N, C, h, w]` to `[N, 4, C]`: each channel's mean, deviation, maximum and minimum over the tissue.

    The extremes are those of 3 x 3 averages, which answer to a lesion and not to one noisy position.
    """
    tissue = tissue_of(features).float()
    count = tissue.sum(dim=(2, 3), keepdim=True).clamp(min=1)
    mean = features.sum(dim=(2, 3), keepdim=True) / count
    centred = (features - mean) * tissue
    deviation = (centred.square().sum(dim=(2, 3), keepdim=True) / count + 1e-6).sqrt()
    smooth = functional.avg_pool2d(functional.pad(centred, [1, 1, 1, 1]), 3, 1)
    highest, lowest = smooth.amax(dim=(2, 3), keepdim=True), smooth.amin(dim=(2, 3), keepdim=True)
    return torch.stack([mean, deviation, mean + highest, mean + lowest], dim=1).flatten(2)


class LesionFinder(nn.Module):
    """Turn the maps `[2B, C, h, w]` of CC, MLO, CC, MLO, ... into a vector and a score map for each view.

    The sum of exp(score) over a region is the odds that a lesion lies in it, and air has a score of -10,000. The
    vector is a linear function of the view's summary, of its features pooled by the softmax of the scores, of the
    odds of the whole view, and of how well the two views agree on the lesion's depth.

    Args:
        dropout: the share of channels that the scoring does without, in training.
    """

    def __init__(self, channels: int, *, dropout: float) -> None:
        super().__init__()
        self.air, self.dropout = AIR, nn.Dropout(dropout)
        self.reduce = nn.Linear(channels, _MAP_WIDTH)
        self.context = nn.ModuleList(nn.Conv2d(_MAP_WIDTH, _MAP_WIDTH, 3, padding=d, dilation=d) for d in (1, 2))
        self.score = nn.Conv2d(_MAP_WIDTH, 1, 1)
        inputs = 5 * channels + 2
        self.norm = nn.BatchNorm1d(inputs)
        self.project = nn.Linear(inputs, VECTOR_WIDTH, bias=False)
        nn.init.normal_(self.project.weight, std=0.01)
        self.register_buffer("emphasis", _emphasis(channels, lesion=0.5, odds=2.0))

    def rely_on_scores(self) -> None:
        """For a finder that boxes teach: let what it finds count for more than the summary.

        From labels alone it learns the training breasts' quirks more than it learns lesions, so then it counts little.
        """
        self.set_emphasis(_emphasis(self.reduce.in_features, lesion=2.0, odds=12.0))

    @torch.no_grad()
    def set_emphasis(self, emphasis: torch.Tensor) -> None:
        """Change how fast the weight of each input of the vector learns, and not what the vector is now."""
        self.project.weight *= self.get_buffer("emphasis") / emphasis
        self.get_buffer("emphasis").copy_(emphasis)

    def scoring_parameters(self) -> list[nn.Parameter]:
        return [weight for part in (self.reduce, self.context, self.score) for weight in part.parameters()]

    def forward(self, features: torch.Tensor, summary: torch.Tensor | None = None) -> tuple[torch.Tensor, torch.Tensor]:
        """The vectors `[2B, VECTOR_WIDTH, 1, 1]` and the scores `[2B, h, w]`. `summary` saves computing it again."""
        if not torch.jit.is_scripting():
            with torch.autocast(features.device.type, enabled=False):  # rounding would show in the probability
                return self._look(features.float(), summary)
        return self._look(features.float(), summary)

    def _look(self, features: torch.Tensor, summary: torch.Tensor | None) -> tuple[torch.Tensor, torch.Tensor]:
        if summary is None:
            summary = summarise(features)
        mean, deviation = summary[:, 0], summary[:, 1]
        positions = features.permute(0, 2, 3, 1).flatten(1, 2)
        own = self._scores(positions, int(features.shape[2]), mean, deviation)
        support = _support_of_other_view(own)
        agreement = (own.flatten(1).softmax(dim=1) * support.flatten(1)).sum(dim=1, keepdim=True).log()
        scores = own + support.log()
        lesion = (scores.flatten(1).softmax(dim=1).unsqueeze(1) @ positions)[:, 0]
        odds = scores.flatten(1).logsumexp(dim=1, keepdim=True)
        described = torch.cat([summary.flatten(1), lesion, odds, agreement], dim=1)
        return self.project(self.norm(described) * self.emphasis)[:, :, None, None], scores

    def _scores(self, positions: torch.Tensor, rows: int, mean: torch.Tensor, deviation: torch.Tensor) -> torch.Tensor:
        # Each view is standardised by its own statistics, which takes out much of what differs between scanners.
        # That goes into the weights, which are far fewer than the features.
        scale = self.dropout(1 / (deviation + 0.1 * deviation.mean(dim=1, keepdim=True)))
        weights = self.reduce.weight.T * scale.unsqueeze(2)
        reduced = (
            (positions @ weights).reshape(positions.shape[0], rows, -1, self.reduce.out_features).permute(0, 3, 1, 2)
        )
        tissue = tissue_of(reduced.detach())
        offset = self.reduce.bias - (mean.unsqueeze(1) @ weights)[:, 0]
        hidden = functional.gelu(reduced + offset[:, :, None, None]) * tissue
        for conv in self.context:
            hidden = hidden + functional.gelu(conv(hidden))
        # Before training, a view of any size has about even odds.
        area = tissue.float().sum(dim=(2, 3), keepdim=True).clamp(min=1)
        return (self.score(hidden) - area.log()).masked_fill(~tissue, self.air)[:, 0]


def _emphasis(channels: int, *, lesion: float, odds: float) -> torch.Tensor:
    """A factor for each input of the vector. All are small, which acts as a ridge penalty."""
    agreement = 12.0
    factors = torch.cat([torch.ones(4 * channels), torch.full((channels,), lesion), torch.tensor([odds, agreement])])
    return factors * 1.4 / len(factors) ** 0.5


def _support_of_other_view(scores: torch.Tensor) -> torch.Tensor:
    """For each position, from 0.1 to 1.1: how much the other view looks at the same depth.

    A lesion lies about as far from the nipple in CC as in MLO. The crop runs from the chest wall to the nipple, so a
    column stands for a depth.
    """
    looks = scores.flatten(1).softmax(dim=1).reshape_as(scores).sum(dim=1)
    depth = torch.ones_like(looks[0]).cumsum(dim=0)
    distance = (depth.unsqueeze(1) - depth) / depth[-1]
    other = looks.reshape(-1, 2, looks.shape[1]).flip(1).flatten(0, 1)
    return (0.1 + other @ (-0.5 * (distance / 0.15).square()).exp()).unsqueeze(1).expand_as(scores)
