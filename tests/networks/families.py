"""One tiny timm model of each family, with weights that make every layer count."""

from functools import cache

import timm
import torch
from safetensors.torch import save_file

from monai_mvfusion import MultiViewFusionNet

# `test_vit` has a class token. `test_vit2` has a register token and DINOv2's layer scales.
FAMILIES = ["test_resnet", "test_convnext", "test_efficientnet", "test_vit2"]


def stirred(module, image):
    """Scales that begin at or near zero would hide whole blocks, and so would batch norm's first statistics."""
    with torch.no_grad():
        for name, weight in module.named_parameters():
            if weight.dim() == 1 and not name.endswith("bias"):
                weight.uniform_(0.5, 1)
            elif name.endswith(("_token", "prefix")):
                weight.normal_()
        for norm in module.modules():
            if isinstance(norm, torch.nn.BatchNorm2d):
                norm.momentum = 0.9
        module.train()(image)
    return module.eval()


@cache
def timm_model(name, **options):
    torch.manual_seed(0)
    model = timm.create_model(name, **options)
    return stirred(model, torch.randn(4, options.get("in_chans", 3), 64, 64))


def tiny_network(backbone, fusion_point="middle", **options):
    torch.manual_seed(0)
    return stirred(MultiViewFusionNet(backbone, fusion_point, **options), breasts(4))


def breasts(count, size=(64, 48)):
    """Noise, with air on the right that begins at another place in each view."""
    image = torch.rand(count, 2, *size, generator=torch.Generator().manual_seed(count))
    for number, view in enumerate(image.flatten(0, 1)):
        view[(number % 3) * size[0] // 4 :, size[1] // 3 :] = 0
    return image


def from_timm(model, name, folder, fusion_point="last", **options):
    save_file(model.state_dict(), folder / "weights.safetensors")
    return MultiViewFusionNet(name, fusion_point, pretrained=folder / "weights.safetensors", **options).eval()


def pretrained_ids(name, folder):
    """The IDs for the default recipe on this backbone, with weights from a file so that it is frozen."""
    save_file(timm_model(name).state_dict(), folder / "weights.safetensors")
    return {"backbone": name, "pretrained": folder / "weights.safetensors", "image_size": [56, 40]}


def in_colour(model, gray):
    mean, deviation = (torch.tensor(model.pretrained_cfg[key]).view(1, 3, 1, 1) for key in ("mean", "std"))
    return (gray - mean) / deviation
