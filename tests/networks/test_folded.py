from itertools import product

import pytest
import torch

from monai_mvfusion.networks import FUSION_POINTS
from monai_mvfusion.networks.folded import _round, fold
from monai_mvfusion.networks.int8_stem import with_int8_stem
from tests.networks.families import FAMILIES, breasts, tiny_network


def kinds(network):
    return {type(module).__name__ for module in network.modules()}


@pytest.mark.parametrize(
    ("backbone", "point"), [*product(["test_resnet"], FUSION_POINTS), *product(FAMILIES[1:], ["pre", "middle", "post"])]
)
def test_the_folded_network_gives_the_plain_ones_answer(backbone, point, caplog):
    network, image = tiny_network(backbone, point, skip_air=True), breasts(3)
    expected = network(image).detach()
    for dtype, tolerance in ((torch.float32, 1e-4), (torch.bfloat16, 0.08)):
        folded = fold(network, dtype)
        for size in (3, 1):
            assert (folded(image[:size]) - expected[:size]).abs().max() < tolerance * expected.abs().max()
    assert not kinds(fold(network, torch.float32)) & {"BatchNorm2d", "BatchNormAct2d", "LayerScale"}
    assert not caplog.records


def test_bf16_keeps_a_vits_residual_stream_and_what_follows_in_float32():
    folded, types = fold(tiny_network("test_vit", "last", skip_air=True), torch.bfloat16), {}
    block = folded.coarse.layer1.layer.blocks[-1]
    for name, module in {"product": block.mlp, "stream": block, "fusion": folded.fusion.conv}.items():
        module.register_forward_hook(lambda _, __, result, name=name: types.update({name: result.dtype}))
    folded(breasts(1))
    assert types == {"product": torch.bfloat16, "stream": torch.float32, "fusion": torch.float32}


class NormalisesAnotherBranch(torch.nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.conv, self.norm = torch.nn.Conv2d(channels, channels, 1), torch.nn.BatchNorm2d(channels)
        torch.nn.init.constant_(self.norm.weight, 3)

    def forward(self, features):
        return self.conv(features) + self.norm(features)


def test_a_form_that_gives_another_answer_steps_aside(caplog):
    network = tiny_network("test_resnet")
    network.coarse.layer1.append(NormalisesAnotherBranch(32).eval())
    torch.testing.assert_close(fold(network, torch.float32)(breasts(1)), network(breasts(1)))
    assert "plain float32 form" in caplog.text


def test_rounding_keeps_each_kernels_sum():
    torch.manual_seed(0)
    weight = torch.randn(8, 8, 7, 7)
    careful, plain = (
        (rounded.float() - weight).sum((2, 3)).abs().mean()
        for rounded in (_round(weight, torch.bfloat16), weight.bfloat16())
    )
    assert careful < plain / 4


@pytest.mark.parametrize(
    ("backbone", "point"), [("resnet18", "pre"), ("resnet18", "middle"), *product(FAMILIES, ["middle"])]
)
def test_the_int8_stem_computes_the_same(backbone, point, caplog):
    network = tiny_network(backbone, point, blocks=2)
    reshaped = with_int8_stem(network)
    for image in (breasts(2, (64, 32)), breasts(2, (65, 35))):
        torch.testing.assert_close(reshaped(image), network(image), rtol=1e-4, atol=1e-4)
    assert ("_Unshuffled" in kinds(reshaped)) == (backbone == "resnet18")
    assert not caplog.records
