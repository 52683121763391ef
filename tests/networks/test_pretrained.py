from argparse import Namespace

import numpy as np
import pytest
import timm
import torch

from monai_mvfusion import MultiViewFusionNet
from monai_mvfusion.errors import InputError
from tests.networks.families import FAMILIES, timm_model


def network_from(content, backbone, folder):
    torch.save(content, folder / "weights.pth")
    return MultiViewFusionNet(backbone, "last", pretrained=folder / "weights.pth").eval()


def behind(prefix, weights):
    return {prefix + key: value for key, value in weights.items()}


@pytest.mark.parametrize(
    "saved",
    [
        lambda weights: {"state_dict": behind("module.", weights), "epoch": 3, "args": Namespace(lr=0.1)},
        lambda weights: {"model": weights, "auc": np.float64(0.8), "optimizer": {"state": {0: {"m": torch.ones(1)}}}},
        lambda weights: behind("net.image_encoder.", weights) | {"net.text.stem.0.weight": torch.ones(1)},
        lambda weights: {"student": weights, "teacher": weights},
        lambda weights: {key.replace("stages.", "stages_"): value for key, value in weights.items()},
    ],
)
def test_weights_are_found_however_they_were_saved(saved, tmp_path):
    weights = timm_model("test_convnext", num_classes=5).state_dict()
    net = network_from(saved(weights), "test_convnext", tmp_path)
    assert torch.equal(net.coarse.layer4[-1].mlp.fc2.weight, weights["stages.3.blocks.1.mlp.fc2.weight"])


@pytest.mark.parametrize("backbone", FAMILIES)
def test_weights_for_one_channel_compute_what_they_did(backbone, tmp_path):
    model, gray = timm_model(backbone, in_chans=1), torch.rand(2, 1, 64, 32)
    standardised = (gray - np.mean(model.pretrained_cfg["mean"])) / np.mean(model.pretrained_cfg["std"])
    last, (tokens_as_map,) = model.forward_intermediates(standardised, 1, norm=True)
    found = network_from(model.state_dict(), backbone, tmp_path).encode(gray)
    torch.testing.assert_close(found, tokens_as_map if "vit" in backbone else last, rtol=1e-3, atol=1e-3)


def test_a_vit_may_have_been_trained_at_another_size(tmp_path):
    small = timm_model("test_vit", img_size=64).state_dict()
    expected = timm.create_model("test_vit", pretrained=True, pretrained_cfg_overlay={"state_dict": dict(small)})
    positions = network_from(small, "test_vit", tmp_path).coarse.stem.positions
    torch.testing.assert_close(positions.flatten(0, 1), expected.pos_embed[0, 1:])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda weights: weights.pop("blocks.2.attn.qkv.bias"), r"1 missing \(blocks.2.attn.qkv.bias"),
        (lambda weights: weights.update(cls_token=torch.ones(3)), r"another shape \(cls_token is \[3\] and not"),
        (lambda weights: weights.update({"blocks.6.x": torch.ones(1)}), r"not in this backbone \(blocks.6.x"),
        (lambda weights: weights.update({"norm.bias": torch.full([64], torch.nan)}), r"not finite \(norm.bias"),
        (lambda weights: (weights.clear(), weights.update(other=torch.ones(1))), r"instead \(model.other"),
        (dict.clear, "holds no state dict"),
    ],
)
def test_keys_that_do_not_fit_are_named(change, message, tmp_path):
    weights = dict(timm_model("test_vit").state_dict())
    change(weights)
    with pytest.raises(InputError, match=message):
        network_from({"model": weights}, "test_vit", tmp_path)


def test_an_object_in_a_checkpoint_is_never_run(tmp_path):
    class MakesAFile:
        def __reduce__(self):
            return open, (str(tmp_path / "made"), "w")

    network_from({"model": timm_model("test_vit").state_dict(), "extra": MakesAFile()}, "test_vit", tmp_path)
    assert not (tmp_path / "made").exists()


def test_hub_weights_need_no_network_once_they_are_cached(monkeypatch):
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file

    MultiViewFusionNet(pretrained=True)
    published = load_file(hf_hub_download("timm/resnet18.tv_in1k", "model.safetensors", local_files_only=True))
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *_: pytest.fail("the hub was asked"))
    net = MultiViewFusionNet(pretrained=True)
    assert torch.equal(net.fine.layer4[1].conv2.weight, published["layer4.1.conv2.weight"])


def test_no_fallback_to_random_weights(monkeypatch, tmp_path):
    def offline(*args, **kwargs):
        raise ConnectionError

    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *args: None)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", offline)
    with pytest.raises(InputError, match=r"could not be downloaded.*--pretrained PATH"):
        MultiViewFusionNet(pretrained=True)
    with pytest.raises(InputError, match="publishes no weights for efficientnet_b0_gn"):
        MultiViewFusionNet("efficientnet_b0_gn", pretrained=True)

    file = tmp_path / "weights.pt"
    with pytest.raises(InputError, match="no such weights file"):
        MultiViewFusionNet(pretrained=file)
    file.write_text("not weights")
    with pytest.raises(InputError, match="damaged"):
        MultiViewFusionNet(pretrained=file)
