from itertools import product

import pytest
import torch
from monai.networks.nets import resnet18
from safetensors.torch import save_file

from monai_mvfusion import MultiViewFusionNet
from monai_mvfusion.errors import InputError
from monai_mvfusion.networks import AGGREGATIONS, BACKBONES, FUSION_POINTS, POOLINGS, SKIPS, FusionBlock
from monai_mvfusion.networks.backbones import build_resnet
from monai_mvfusion.networks.fusion import Aggregation


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize(("fusion_point", "aggregation", "skip"), list(product(FUSION_POINTS, AGGREGATIONS, SKIPS)))
def test_every_variant_learns_and_is_symmetric_only_when_it_should_be(fusion_point, aggregation, skip):
    net = MultiViewFusionNet(fusion_point=fusion_point, aggregation=aggregation, skip=skip)
    image = torch.rand(3, 2, 64, 32)
    logits = net(image)
    assert logits.shape == (3, 2)
    torch.nn.functional.cross_entropy(logits, torch.tensor([0, 1, 1])).backward()
    assert [name for name, weight in net.named_parameters() if not weight.grad.abs().sum() > 0] == []

    with torch.no_grad():
        unchanged = torch.allclose(net(image.flip(1)), logits, atol=1e-4)
    assert unchanged == (aggregation == "average" and skip in ("none", "both"))


@pytest.mark.parametrize(
    ("backbone", "fusion_point"), [*product(["resnet18"], FUSION_POINTS), ("resnet34", "middle"), ("resnet50", "last")]
)
def test_split_backbone_computes_what_the_unsplit_one_does(backbone, fusion_point, tmp_path):
    whole = build_resnet(BACKBONES[backbone], pretrained=False)
    whole(torch.rand(2, 3, 64, 32))  # moves the batch-norm statistics off their start
    save_file(whole.state_dict(), tmp_path / "weights.safetensors")
    net = MultiViewFusionNet(backbone, fusion_point, pretrained=tmp_path / "weights.safetensors").eval()
    gray = torch.randn(2, 1, 64, 32)
    expected = whole.eval()(gray.repeat(1, 3, 1, 1))
    torch.testing.assert_close(net.fine(net.coarse(gray)).flatten(1), expected, rtol=1e-3, atol=1e-3)
    assert net(torch.rand(1, 2, 64, 32)).shape == (1, 2)


@pytest.mark.parametrize(
    ("fusion_point", "shape"),
    [
        ("pre", (3, 128, 64)),
        ("early", (64, 32, 16)),
        ("middle", (128, 16, 8)),
        ("last", (512, 4, 2)),
        ("post", (512, 1, 1)),
    ],
)
def test_cut_points(fusion_point, shape):
    assert MultiViewFusionNet(fusion_point=fusion_point).coarse(torch.rand(2, 1, 128, 64)).shape[1:] == shape


@pytest.mark.parametrize(
    ("skip", "examined_view", "added"),
    [("none", "MLO", 0), ("examined", "MLO", 10), ("examined", "CC", 1), ("auxiliary", "MLO", 1), ("both", "CC", 11)],
)
def test_skip_adds_the_named_view_after_the_relu(skip, examined_view, added):
    block = FusionBlock(1, aggregation="concat", skip=skip, examined_view=examined_view, skip_gain=1).eval()
    torch.nn.init.constant_(block.conv.weight, -1)
    assert block(torch.ones(1, 1, 1, 1), torch.full((1, 1, 1, 1), 10.0)).item() == added


def test_a_new_fusion_rule_needs_one_entry(monkeypatch):
    class Maximum(Aggregation):
        forward = staticmethod(torch.maximum)

    monkeypatch.setitem(AGGREGATIONS, "maximum", Maximum)
    net, image = MultiViewFusionNet(aggregation="maximum", skip="none").eval(), torch.rand(1, 2, 64, 32)
    torch.testing.assert_close(net(image), net(image.flip(1)))


def test_a_missing_view_is_replaced_by_the_other():
    net, view = MultiViewFusionNet().eval(), torch.rand(1, 1, 64, 32)
    for pair in ([view, 0 * view], [0 * view, view]):
        assert torch.equal(net(torch.cat(pair, 1)), net(torch.cat([view, view], 1)))


def test_poolings():
    features = torch.tensor([[[[0.0, 0.0], [0.0, 2.0]]]])
    pooled = {name: pool()(features).item() for name, pool in POOLINGS.items()}
    assert pooled == pytest.approx({"average": 0.5, "max": 2, "gem": 2 ** (1 / 3)})


def test_logits_stay_float32_under_autocast_and_the_network_can_be_scripted():
    net, image = MultiViewFusionNet(pooling="gem").eval(), torch.rand(1, 2, 32, 32)
    with torch.autocast("cpu", torch.bfloat16):
        assert net(image).dtype == torch.float32
    torch.testing.assert_close(torch.jit.script(net)(image), net(image))


def test_mistakes_are_named():
    with pytest.raises(InputError, match=r"fusion_point cannot be 'midle'\. Did you mean 'middle'"):
        MultiViewFusionNet(fusion_point="midle")
    with pytest.raises(InputError, match="never learns"):
        MultiViewFusionNet(skip_gain=0)
    with pytest.raises(ValueError, match=r"got \[1, 3, 32, 32\]"):
        MultiViewFusionNet()(torch.rand(1, 3, 32, 32))


def test_imagenet_weights_come_from_the_hub():
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file

    net = MultiViewFusionNet(pretrained=True)
    published = load_file(hf_hub_download("timm/resnet18.tv_in1k", "model.safetensors", local_files_only=True))
    assert torch.equal(net.fine.layer4[1].conv2.weight, published["layer4.1.conv2.weight"])


def test_no_fallback_to_random_weights(monkeypatch, tmp_path):
    def offline(*args, **kwargs):
        raise ConnectionError

    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *args: None)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", offline)
    with pytest.raises(InputError, match=r"could not be downloaded.*--pretrained PATH"):
        MultiViewFusionNet(pretrained=True)

    file = tmp_path / "weights.pt"
    with pytest.raises(InputError, match="no such weights file"):
        MultiViewFusionNet(pretrained=file)
    file.write_text("not weights")
    with pytest.raises(InputError, match="damaged"):
        MultiViewFusionNet(pretrained=file)
    torch.save({"model": {}}, file)
    with pytest.raises(InputError, match="not a flat state dict"):
        MultiViewFusionNet(pretrained=file)
    torch.save(resnet18(spatial_dims=2, bias_downsample=False).state_dict(), file)
    with pytest.raises(InputError, match="does not hold this backbone's weights"):
        MultiViewFusionNet("resnet34", pretrained=file)
