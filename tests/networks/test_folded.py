import pytest
import torch

from monai_mvfusion import MultiViewFusionNet
from monai_mvfusion.networks import FUSION_POINTS
from monai_mvfusion.networks.folded import _round, fold
from monai_mvfusion.networks.int8_stem import with_int8_stem


@pytest.mark.parametrize("onednn", [True, False])
@pytest.mark.parametrize(
    ("backbone", "point"), [*(("resnet18", point) for point in FUSION_POINTS), ("resnet50", "middle")]
)
def test_the_folded_network_gives_the_plain_ones_answer(backbone, point, onednn, monkeypatch):
    """Without oneDNN is the road that CUDA takes."""
    if not onednn:
        monkeypatch.setattr(torch.backends.mkldnn, "is_available", lambda: False)
    torch.manual_seed(0)
    network, image = MultiViewFusionNet(backbone, point), torch.rand(3, 2, 64, 32)
    with torch.no_grad():
        for _ in range(3):
            network(image)  # moves the batch-norm statistics off their start
        expected = network.eval()(image)
        for dtype, tolerance in ((torch.float32, 1e-4), (torch.bfloat16, 0.08)):
            folded = fold(network, dtype)
            for size in (3, 1):
                assert (folded(image[:size]) - expected[:size]).abs().max() < tolerance * expected.abs().max()


def test_rounding_keeps_each_kernels_sum():
    torch.manual_seed(0)
    weight = torch.randn(8, 8, 7, 7)
    careful, plain = (
        (rounded.float() - weight).sum((2, 3)).abs().mean()
        for rounded in (_round(weight, torch.bfloat16), weight.bfloat16())
    )
    assert careful < plain / 4


@pytest.mark.parametrize("point", ["pre", "middle"])
@pytest.mark.parametrize("size", [(64, 32), (65, 35)])
def test_the_int8_stem_computes_the_same(point, size):
    network, image = MultiViewFusionNet(fusion_point=point).eval(), torch.rand(2, 2, *size)
    torch.testing.assert_close(with_int8_stem(network)(image), network(image), rtol=1e-4, atol=1e-4)
