"""Cut a convolutional timm model into a stem and one layer for each resolution: `layer1`, `layer2` and so on."""

from collections import OrderedDict
from collections.abc import Iterator
from itertools import groupby
from typing import Any

import torch
from torch import nn

from monai_mvfusion.networks.backbones.gray import Colours, GrayToRgb
from monai_mvfusion.networks.backbones.stages import CannotSplitError, Stage, body_of, check_blocks

# Odd and not square, so that a model that needs certain sizes is found out now.
_TRIAL_SIZE = (71, 45)


def split_convolutional(
    model: Any, fusion_point: str, blocks: int | None, colours: Colours
) -> tuple[list[Stage], list[Stage]]:
    """The Coarse and the Fine stages."""
    steps = dict(step for name, part in body_of(model).items() for step in _steps(name, part))
    shapes = _output_shapes(model, list(steps.values()))
    stem, *layers = _stages(list(steps.items()), shapes, blocks)

    rgb = Stage("rgb", GrayToRgb(colours), 3)
    if fusion_point == "pre":
        return [rgb], [stem, *layers]
    cut = {"early": 0, "middle": (len(layers) + 1) // 2}.get(fusion_point, len(layers))
    conv = model.get_submodule(model.pretrained_cfg["first_conv"])
    if not colours.can_fold_into(conv):
        return [rgb, stem, *layers[:cut]], layers[cut:]
    colours.fold_into(conv)
    return [stem, *layers[:cut]], layers[cut:]


def _steps(name: str, module: nn.Module) -> Iterator[tuple[str, nn.Module]]:
    """The blocks and single layers that `module` runs one after another."""
    from timm.models.regnet import RegStage

    children = dict(module.named_children())
    is_row = type(module).forward is nn.Sequential.forward or isinstance(module, RegStage)
    if is_row or children.keys() in ({"blocks"}, {"downsample", "blocks"}):
        for child_name, child in children.items():
            yield from _steps(f"{name}.{child_name}", child)
    elif not isinstance(module, nn.Identity):
        yield name, module


@torch.no_grad()
def _output_shapes(model: Any, steps: list[nn.Module]) -> list[torch.Size]:
    """Run the steps in a row, which must give what the model itself does."""
    image = torch.rand(1, 3, *_TRIAL_SIZE, generator=torch.Generator().manual_seed(0))
    features, shapes = image, []
    try:
        expected = model.eval().forward_features(image)
        for step in steps:
            features = step(features)
            shapes.append(features.shape)
        same = features.shape == expected.shape and torch.allclose(features, expected, equal_nan=True)
    except Exception as error:  # each family fails in its own way
        raise CannotSplitError("it needs a fixed image size, or its parts do not run in a row") from error
    finally:
        model.train()
    if not same or any(len(shape) != 4 for shape in shapes) or features.shape[1] != model.num_features:
        raise CannotSplitError("its parts do not hand one feature map from each to the next")
    return shapes


def _stages(steps: list[tuple[str, nn.Module]], shapes: list[torch.Size], blocks: int | None) -> list[Stage]:
    places = [index for index, (name, step) in enumerate(steps) if index and _is_block(name, step)]
    if not places:
        raise CannotSplitError("it is not made of blocks")
    check_blocks(blocks, len(places))
    kept = places[:blocks]
    # A layer ends with its last block, so the downsampling that follows opens the next one.
    ends = [max(same) + 1 for _, same in groupby(kept, key=lambda index: shapes[index][2:])]
    if len(ends) == 1 and len(kept) > 1:
        ends.insert(0, kept[(len(kept) - 1) // 2] + 1)  # so that middle fusion still has blocks on both sides
    if kept == places:
        ends[-1] = len(steps)

    start = places[0]
    stages = [Stage("stem", _stem(dict(steps[:start])), shapes[start - 1][1])]
    for number, end in enumerate(ends, 1):
        layer = nn.Sequential(*(step for _, step in steps[start:end]))
        stages.append(Stage(f"layer{number}", layer, shapes[end - 1][1]))
        start = end
    return stages


def _is_block(name: str, step: nn.Module) -> bool:
    holds_convolution = any(isinstance(part, nn.Conv2d) and part is not step for part in step.modules())
    return holds_convolution and not name.startswith(("stem", "final_conv")) and "downsample" not in name


def _stem(steps: dict[str, nn.Module]) -> nn.Sequential:
    if list(steps) == ["conv1", "bn1", "act1", "maxpool"]:
        conv, norm, act, pool = steps.values()
        if isinstance(act, nn.ReLU) and isinstance(pool, nn.MaxPool2d):
            # A ResNet's. Max-pooling commutes with the ReLU, and leaves it a quarter of the values.
            return nn.Sequential(OrderedDict(conv=conv, norm=norm, pool=pool, act=act))
    return nn.Sequential(*steps.values())
