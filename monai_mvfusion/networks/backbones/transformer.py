"""Cut a vision transformer (ViT) into stages that exchange maps, and leave out the air around the breast.

In every map of a network that skips air, a position whose channels are all zero is air.
"""

from typing import Any

import torch
from torch import nn
from torch.nn import functional

from monai_mvfusion.networks.backbones.gray import Colours, GrayToRgb
from monai_mvfusion.networks.backbones.stages import CannotSplitError, Stage, check_blocks

# With fewer patches, reading the weights once for each view takes a CPU longer than padding the views to one length.
FEW_PATCHES = 128


def split_transformer(
    model: Any, fusion_point: str, blocks: int | None, colours: Colours, *, skip_air: bool
) -> tuple[list[Stage], list[Stage]]:
    """The Coarse and the Fine stages."""
    from timm.layers import PatchEmbed

    if type(model.patch_embed) is not PatchEmbed:
        raise CannotSplitError("its patches are not embedded by one convolution")
    check_blocks(blocks, len(model.blocks))
    kept, width = list(model.blocks)[:blocks], model.embed_dim
    patches = Patches(model.patch_embed.patch_size, black=-colours.gray_mean / colours.gray_deviation)

    def stage(name: str, start: int, end: int) -> Stage:
        before = model.norm_pre if start == 0 else nn.Identity()
        after = model.norm if end == len(kept) else nn.Identity()
        return Stage(name, TokenBlocks(_prefix(model), before, kept[start:end], after, skip_air=skip_air), width)

    if fusion_point == "pre":
        rgb = RgbPatches(colours, patches, skip_air=skip_air)
        stem = Stage("stem", PatchEmbedding(model, Patches(patches.size, black=0.0), skip_air=skip_air), width)
        return [Stage("rgb", rgb, 3)], [stem, stage("layer1", 0, len(kept))]
    colours.fold_into(model.patch_embed.proj)
    stem = Stage("stem", PatchEmbedding(model, patches, skip_air=skip_air), width)
    if fusion_point == "early":
        return [stem], [stage("layer1", 0, len(kept))]
    if fusion_point == "middle" and len(kept) > 1:
        half = (len(kept) + 1) // 2
        return [stem, stage("layer1", 0, half)], [stage("layer2", half, len(kept))]
    return [stem, stage("layer1", 0, len(kept))], []


def tissue_of(features: torch.Tensor) -> torch.Tensor:
    """Where a map `[B, C, h, w]` is not air, as `[B, 1, h, w]` of bool."""
    return features.abs().amax(dim=1, keepdim=True) > 0


class Patches(nn.Module):
    """Pad an image with `black`, at the bottom and on the right, to a whole number of patches."""

    def __init__(self, size: tuple[int, int], *, black: float) -> None:
        super().__init__()
        self.size, self.black = size, black

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        below, right = -int(image.shape[2]) % self.size[0], -int(image.shape[3]) % self.size[1]
        return functional.pad(image, [0, right, 0, below], value=self.black)

    def tissue(self, padded: torch.Tensor) -> torch.Tensor:
        """1 for each patch that is not wholly black, and 0 for the others."""
        brightest = functional.max_pool2d((padded.float() - self.black).abs(), self.size).amax(dim=1, keepdim=True)
        return (brightest > 1e-5).float()  # above rounding, and below one level of a 16-bit image


class RgbPatches(nn.Module):
    """The Coarse part of pre fusion: the padded image in three colours, with zeros for the patches of air."""

    def __init__(self, colours: Colours, patches: Patches, *, skip_air: bool) -> None:
        super().__init__()
        self.rgb, self.patches, self.skip_air = GrayToRgb(colours), patches, skip_air

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        padded = self.patches(image)
        if self.skip_air:
            rows, columns = self.patches.size
            tissue = self.patches.tissue(padded).repeat_interleave(rows, dim=2).repeat_interleave(columns, dim=3)
            return self.rgb(padded) * tissue
        return self.rgb(padded)


class PatchEmbedding(nn.Module):
    """An image of any size as a map of tokens, each with its position added."""

    def __init__(self, model: Any, patches: Patches, *, skip_air: bool) -> None:
        super().__init__()
        self.patches, self.skip_air = patches, skip_air
        self.conv, self.norm = model.patch_embed.proj, model.patch_embed.norm
        rows, columns = model.patch_embed.grid_size
        if model.pos_embed is None:
            raise CannotSplitError("it has no learned position embedding")
        self.positions = nn.Parameter(model.pos_embed.detach()[0, -rows * columns :].reshape(rows, columns, -1).clone())

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        padded = self.patches(image)
        tokens = self.norm(self.conv(padded).permute(0, 2, 3, 1))
        positions = resample(self.positions, int(tokens.shape[1]), int(tokens.shape[2]))
        features = (tokens + positions).permute(0, 3, 1, 2)
        return features * self.patches.tissue(padded) if self.skip_air else features


class TokenBlocks(nn.Module):
    """Transformer blocks from map to map. The class and register tokens, `prefix`, begin and end in here."""

    def __init__(
        self, prefix: torch.Tensor, before: nn.Module, blocks: list[nn.Module], after: nn.Module, *, skip_air: bool
    ) -> None:
        super().__init__()
        self.prefix, self.prefix_length = nn.Parameter(prefix), prefix.shape[1]
        self.before, self.blocks, self.after = before, nn.ModuleList(blocks), after
        self.skip_air = skip_air

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        grid = features.permute(0, 2, 3, 1)
        tokens = grid.flatten(1, 2).float()
        if self.skip_air:
            tissue = tissue_of(features).flatten(1)
            # Attention needs a token, so an empty view lends its first.
            taken = torch.cat([tissue[:, :1] | ~tissue.any(dim=1, keepdim=True), tissue[:, 1:]], dim=1)
            tokens = self._without_air(tokens, taken) * tissue.unsqueeze(2)
        else:
            tokens = self._attend(tokens, None)
        return tokens.reshape_as(grid).permute(0, 3, 1, 2)

    def _without_air(self, tokens: torch.Tensor, taken: torch.Tensor) -> torch.Tensor:
        if not torch.jit.is_scripting():  # noqa: SIM102 (TorchScript leaves out only a block of exactly this form)
            if not tokens.is_cpu or tokens.shape[1] <= FEW_PATCHES:
                return self._all_views_at_once(tokens, taken)
        results = []
        for view in range(tokens.shape[0]):
            places = taken[view].nonzero()
            tissue = self._attend(tokens[view].index_select(0, places[:, 0]).unsqueeze(0), None)[0]
            results.append(tokens[view].scatter(0, places.expand_as(tissue), tissue))
        return torch.stack(results)

    def _all_views_at_once(self, tokens: torch.Tensor, taken: torch.Tensor) -> torch.Tensor:
        """Each view's tissue first, then masked air up to the length of the largest view."""
        order = (~taken).to(torch.uint8).argsort(dim=1, stable=True)[:, : taken.sum(dim=1).max()]
        places = order.unsqueeze(2).expand(-1, -1, tokens.shape[2])
        visible = functional.pad(taken.gather(1, order), (self.prefix_length, 0), value=True)
        return tokens.scatter(1, places, self._attend(tokens.gather(1, places), visible[:, None, None]))

    def _attend(self, tokens: torch.Tensor, visible: torch.Tensor | None) -> torch.Tensor:
        tokens = self.before(torch.cat([self.prefix.expand(tokens.shape[0], -1, -1), tokens], dim=1))
        for block in self.blocks:
            tokens = block(tokens, attn_mask=visible)
        return self.after(tokens[:, self.prefix_length :])


def resample(grid: torch.Tensor, rows: int, columns: int) -> torch.Tensor:
    """Resize `[h, w, C]` as timm does, bicubic with antialiasing, by two matrix products: ONNX has no such resize."""
    by_rows = _bicubic(int(grid.shape[0]), rows).to(grid.device) @ grid.flatten(1)
    return _bicubic(int(grid.shape[1]), columns).to(grid.device) @ by_rows.reshape(rows, int(grid.shape[1]), -1)


def _bicubic(old: int, new: int) -> torch.Tensor:
    """The `[new, old]` weights of Keys' cubic kernel, widened when it shrinks."""
    step = old / new
    centres = (torch.arange(new).float().unsqueeze(1) + 0.5) * step
    distance = ((torch.arange(old).float() + 0.5 - centres).abs() / max(step, 1.0)).clamp(max=2.0)
    near = (1.5 * distance - 2.5) * distance * distance + 1
    far = ((2.5 - 0.5 * distance) * distance - 4) * distance + 2
    weights = torch.where(distance < 1, near, far)
    return weights / weights.sum(dim=1, keepdim=True)


def _prefix(model: Any) -> torch.Tensor:
    tokens = [token for token in (model.cls_token, model.reg_token) if token is not None]
    prefix = torch.cat([torch.zeros(1, 0, model.embed_dim), *tokens], dim=1)
    if not model.no_embed_class:
        prefix = prefix + model.pos_embed[:, : prefix.shape[1]]
    return prefix.detach()
