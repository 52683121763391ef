import pytest
import torch
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from monai_mvfusion import MultiViewFusionNet
from monai_mvfusion.errors import InputError
from monai_mvfusion.networks import AGGREGATIONS, FusionBlock
from monai_mvfusion.networks.fusion import Aggregation
from monai_mvfusion.networks.pooling import FIXED_POOLINGS
from tests.networks.families import breasts, tiny_network


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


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


def test_poolings():
    features = torch.tensor([[[[0.0, 0.0], [0.0, 2.0]]]])
    pooled = {name: pool()(features).item() for name, pool in FIXED_POOLINGS.items()}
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
    with pytest.raises(InputError, match="at least 2"):
        MultiViewFusionNet(num_classes=1)
    with pytest.raises(ValueError, match=r"got \[1, 3, 32, 32\]"):
        MultiViewFusionNet()(torch.rand(1, 3, 32, 32))


@pytest.mark.parametrize(
    "choice",
    [{"pooling": "gem"}, {"skip": "none"}, {"examined_view": "CC"}, {"skip_air": True}, {"fusion_point": "post"}],
)
def test_weights_refuse_a_network_with_the_same_keys_and_leave_it_as_it_was(choice):
    own = {"backbone": "test_vit", "fusion_point": "last", "blocks": 1}
    weights, other = dict(MultiViewFusionNet(**own).state_dict()), MultiViewFusionNet.blank(**own | choice)
    assert weights.keys() == other.state_dict().keys()
    ((name, value),) = choice.items()
    with pytest.raises(RuntimeError, match=rf"network with {name}=\w+, not {value}\. .*load_network"):
        other.load_state_dict(weights)
    assert not other.classifier.weight.any()


def test_averaged_weights_and_those_without_a_signature_load_into_their_own_network():
    net = tiny_network("test_convnext", blocks=1)
    average = AveragedModel(net, multi_avg_fn=get_ema_multi_avg_fn(0.7), use_buffers=True)
    for _ in range(5):
        average.update_parameters(net)
    federated = {key: sum(share * value for share in (0.1, 0.2, 0.7)) for key, value in net.state_dict().items()}
    released = {key: value for key, value in net.state_dict().items() if key != "signature"}
    for weights in (average.module.state_dict(), federated, released):
        blank = MultiViewFusionNet.blank(backbone="test_convnext", blocks=1, dropout=0.3).eval()
        blank.load_state_dict(weights)
        torch.testing.assert_close(blank(breasts(1)), net(breasts(1)))
        assert torch.equal(blank.signature, net.signature)
    assert "signature" not in released
