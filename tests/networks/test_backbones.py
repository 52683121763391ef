"""The contract that every family of backbones keeps."""

from itertools import product

import pytest
import torch
from monai.networks import nets
from torch.nn import functional

from monai_mvfusion import MultiViewFusionNet
from monai_mvfusion.errors import InputError
from monai_mvfusion.networks import AGGREGATIONS, FUSION_POINTS, SKIPS
from monai_mvfusion.networks.backbones import check_backbone
from tests.networks.families import FAMILIES, breasts, from_timm, in_colour, stirred, timm_model, tiny_network
from tests.support import python


def last_map(net, gray):
    features = net.encode(gray)
    for place in net.stages.values():
        if place.startswith("fine."):
            features = net.get_submodule(place)(features)
    return features


@pytest.mark.parametrize(("backbone", "fusion_point"), list(product(FAMILIES, FUSION_POINTS)))
def test_every_variant_learns_and_is_symmetric_only_when_it_should_be(backbone, fusion_point):
    image = breasts(3, (37, 35))
    for aggregation, skip in product(AGGREGATIONS, SKIPS):
        torch.manual_seed(0)
        net = MultiViewFusionNet(backbone, fusion_point, aggregation, skip, num_classes=3, blocks=2, skip_air=True)
        logits = stirred(net, image).train()(image)
        assert logits.shape == (3, 3)
        functional.cross_entropy(logits, torch.tensor([0, 1, 2])).backward()
        assert [name for name, weight in net.named_parameters() if not weight.grad.abs().sum() > 0] == []
        with torch.no_grad():
            unchanged = torch.allclose(net(image.flip(1)), logits, atol=1e-5)
        assert unchanged == (aggregation == "average" and skip in ("none", "both"))


@pytest.mark.parametrize(
    ("backbone", "fusion_point"),
    [
        *product(FAMILIES[:-1], FUSION_POINTS),
        # At middle fusion a ViT's class and register tokens begin again after the fusion block.
        *product(["test_vit", "test_vit2"], ["pre", "early", "last", "post"]),
        *product(["test_nfnet", "test_byobnet", "regnety_002", "tf_mobilenetv3_small_minimal_100"], ["middle"]),
    ],
)
def test_the_stages_in_a_row_compute_what_timm_does(backbone, fusion_point, tmp_path):
    model, gray = timm_model(backbone), torch.rand(2, 1, 80, 48)
    expected = model.forward_intermediates(in_colour(model, gray), 1, norm=True)
    expected = expected[1][0] if "vit" in backbone else expected[0]
    found = last_map(from_timm(model, backbone, tmp_path, fusion_point), gray)
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("backbone", ["test_convnext", "test_vit", "test_resnet"])
def test_unequal_means_and_deviations_are_kept(backbone, tmp_path, monkeypatch):
    import timm

    create, colours = timm.create_model, {"mean": (0.2, 0.5, 0.6), "std": (0.1, 0.3, 0.4)}
    monkeypatch.setattr(timm, "create_model", lambda *a, **k: create(*a, **k, pretrained_cfg_overlay=colours))
    model, gray = stirred(timm.create_model(backbone), torch.rand(2, 3, 64, 64)), torch.rand(2, 1, 64, 32)
    expected = model.forward_intermediates(in_colour(model, gray), 1, norm=True)[1][0]
    torch.testing.assert_close(from_timm(model, backbone, tmp_path).encode(gray), expected, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize(("backbone", "fusion_point"), [("resnet18", "pre"), ("resnet18", "middle")])
def test_plain_resnets_compute_what_monais_do_under_their_released_keys(backbone, fusion_point, tmp_path):
    options = {"spatial_dims": 2, "conv1_t_stride": 2, "bias_downsample": False, "feed_forward": False}
    whole, gray = stirred(getattr(nets, backbone)(**options), torch.rand(2, 3, 64, 32)), torch.rand(2, 1, 64, 32)
    net = from_timm(whole, backbone, tmp_path, fusion_point)
    expected = whole(((gray - 0.449) / 0.226).repeat(1, 3, 1, 1))
    torch.testing.assert_close(net.fine(net.encode(gray)).flatten(1), expected, rtol=1e-3, atol=1e-3)
    keys = [key.replace("stem.conv", "conv1").replace("stem.norm", "bn1") for key in net.state_dict()]
    assert [key.partition(".")[2] for key in keys if key.startswith(("coarse", "fine"))] == list(whole.state_dict())


@pytest.mark.parametrize(
    ("backbone", "blocks", "shapes"),
    [
        ("resnet18", None, [(64, 32, 16), (128, 16, 8), (512, 4, 2)]),
        ("resnet18", 2, [(64, 32, 16), (64, 32, 16), (64, 32, 16)]),
        ("test_convnext", None, [(24, 32, 16), (32, 16, 8), (64, 4, 2)]),
        ("test_convnext", 3, [(24, 32, 16), (24, 32, 16), (32, 16, 8)]),
        ("test_efficientnet", None, [(24, 64, 32), (32, 16, 8), (256, 4, 2)]),
        ("test_vit", 3, [(64, 8, 4)] * 3),
    ],
)
def test_cut_points(backbone, blocks, shapes):
    for point, shape in zip(FUSION_POINTS, [(3, 128, 64), *shapes, shapes[-1]], strict=True):
        net = MultiViewFusionNet.blank(backbone=backbone, fusion_point=point, blocks=blocks)
        assert net.encode(torch.rand(2, 1, 128, 64)).shape[1:] == shape
        assert any(place.startswith("fine") for place in net.stages.values()) == (point not in ("last", "post"))


@pytest.mark.parametrize(
    ("backbone", "blocks", "index"), [("test_vit2", 3, 2), ("test_convnext", 3, 1), ("test_resnet", 2, 2)]
)
def test_blocks_stops_where_timm_would(backbone, blocks, index, tmp_path):
    model, gray = timm_model(backbone), torch.rand(2, 1, 64, 32)
    (expected,) = model.forward_intermediates(in_colour(model, gray), [index], norm=True, intermediates_only=True)
    found = from_timm(model, backbone, tmp_path, blocks=blocks).encode(gray)
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("backbone", FAMILIES)
def test_forward_is_classify_of_encode_and_a_lone_view_is_encoded_once(backbone):
    net, image = tiny_network(backbone, "post", skip_air=True), breasts(3)
    doubled = image.clone()
    doubled[0, 0], doubled[2, 1] = image[0, 1], image[2, 0]
    expected = net.classify(torch.stack([net.encode(pair[:, None]) for pair in doubled]))
    image[0, 0] = image[2, 1] = 0
    encoded = []
    net.coarse.register_forward_pre_hook(lambda _, inputs: encoded.append(len(inputs[0])))
    torch.testing.assert_close(net(image), expected, rtol=1e-4, atol=1e-5)
    assert encoded == [4]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("hf-hub:timm/resnet18.a1_in1k", "no source or path"),
        ("local-dir:models", "no source or path"),
        ("timm/resnet18", "no source or path"),
        ("resnet81", "no such model. Did you mean"),
        ("convnext_tiny.fb_in22k_ft_in2k", "Did you mean 'convnext_tiny.fb_in22k_ft_in1k'"),
        ("test_maxvit", "test_maxvit cannot be cut in two"),
        ("test_mambaout", "test_mambaout cannot be cut in two"),
        ("test_vit_relpos", "test_vit_relpos cannot be cut in two"),
    ],
)
def test_a_backbone_that_cannot_be_used_is_refused_by_name(name, message):
    with pytest.raises(InputError, match=message):
        check_backbone(name, None)


@pytest.mark.parametrize(("backbone", "count"), [("test_vit", 6), ("test_convnext", 9), ("test_efficientnet", 5)])
def test_too_many_blocks_are_refused(backbone, count):
    assert check_backbone(backbone, count) == (backbone == "test_vit")
    with pytest.raises(InputError, match=f"this backbone has {count}"):
        check_backbone(backbone, count + 1)


def test_importing_the_networks_does_not_import_timm():
    assert python("-c", "import sys, monai_mvfusion.networks.folded; sys.exit('timm' in sys.modules)").returncode == 0
