"""What every family of backbones is cut into."""

from dataclasses import dataclass
from itertools import takewhile

from torch import nn

from monai_mvfusion.errors import InputError

FUSION_POINTS = ("pre", "early", "middle", "last", "post")
# timm's names for the parts that follow the last feature map.
_HEAD = ("global_pool", "attn_pool", "fc_norm", "pre_logits", "head_drop", "head", "classifier", "fc")


class CannotSplitError(Exception):
    """The message ends the sentence "NAME cannot be cut in two: "."""


@dataclass(frozen=True)
class Stage:
    """A part of a backbone that turns one `[B, C, h, w]` map into another, with `width` channels."""

    name: str
    module: nn.Module
    width: int


def body_of(model: nn.Module) -> dict[str, nn.Module]:
    """A timm model's parts without its pooling and classifier."""
    return dict(takewhile(lambda child: child[0] not in _HEAD, model.named_children()))


def check_blocks(blocks: int | None, available: int) -> None:
    if blocks is not None and not 1 <= blocks <= available:
        raise InputError(f"blocks cannot be {blocks}: this backbone has {available}. Use None for all of them.")
