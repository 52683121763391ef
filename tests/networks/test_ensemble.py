from copy import deepcopy
from io import BytesIO

import numpy as np
import pytest
import torch

from monai_mvfusion import MultiViewFusionNet
from monai_mvfusion.evaluation.heatmaps import ViewHeatmaps
from monai_mvfusion.inference.int8 import Int8Network
from monai_mvfusion.networks import FoldEnsemble
from monai_mvfusion.networks.folded import fold
from monai_mvfusion.sharing.formats import as_onnx, as_torchscript
from monai_mvfusion.sharing.quantization import as_int8
from tests.networks.families import breasts, stirred

FINDER = {"backbone": "test_vit2", "fusion_point": "post", "pooling": "finder", "skip_air": True, "blocks": 2}
RESNET = {"backbone": "test_resnet", "fusion_point": "middle"}
CASES = [(FINDER, True), (RESNET, True), (RESNET, False)]


def folds_and_ensemble(options, shared):
    torch.manual_seed(0)
    folds = [stirred(MultiViewFusionNet(**options), breasts(4)) for _ in range(2)]
    for network in folds:
        torch.nn.init.normal_(network.classifier.bias)
        if shared:
            network.coarse.load_state_dict(folds[0].coarse.state_dict())
    return folds, FoldEnsemble(deepcopy(folds), shared_backbone=shared).eval()


@pytest.mark.parametrize(("options", "shared"), [*CASES, (FINDER, False)])
def test_an_ensemble_is_the_mean_of_its_folds_in_every_fast_form(options, shared, caplog):
    folds, ensemble = folds_and_ensemble(options, shared)
    image = breasts(3)
    image[0, 1] = 0
    logits, maps = ensemble.examine(image)
    each = [network.examine(image) for network in folds]
    torch.testing.assert_close(logits, (each[0][0] + each[1][0]) / 2)
    if options is FINDER:
        torch.testing.assert_close(maps.exp(), (each[0][1].exp() + each[1][1].exp()) / 2)
    else:
        assert maps is None
    assert ensemble.map_extent((60, 40)) == folds[0].map_extent((60, 40))
    torch.testing.assert_close(fold(ensemble, torch.float32)(image), logits, atol=1e-4, rtol=0)
    assert 0 < (fold(ensemble, torch.bfloat16)(image) - logits).abs().max() < 0.2
    assert not caplog.text


def test_a_shared_backbone_is_stored_once_and_runs_once():
    folds, ensemble = folds_and_ensemble(FINDER, True)
    assert sum(".coarse." in name for name in ensemble.state_dict()) == len(folds[0].coarse.state_dict())
    calls = []
    for module in ensemble.modules():
        if type(module) is type(folds[0].coarse.stem):
            module.register_forward_hook(lambda *_: calls.append(1))
    logits = ensemble(breasts(2))
    assert len(calls) == 1
    torch.testing.assert_close(ensemble(folds[0].encode_pairs(breasts(2))), logits)


def test_folds_with_their_own_backbones_refuse_the_maps_of_one():
    folds, ensemble = folds_and_ensemble(RESNET, False)
    with pytest.raises(ValueError, match="their own backbone"):
        ensemble(folds[0].encode_pairs(breasts(2)))


def test_the_first_fold_comes_out_again_with_the_mean_bias():
    folds, ensemble = folds_and_ensemble(FINDER, True)
    alone = MultiViewFusionNet.blank(**FINDER).eval()
    alone.load_state_dict(ensemble.first_fold().state_dict())
    shift = ensemble.classifier.bias - folds[0].classifier.bias
    torch.testing.assert_close(alone(breasts(2)), folds[0](breasts(2)) + shift)


@pytest.mark.parametrize("shared", [True, False])
def test_gradient_heatmaps_show_the_evidence_of_every_fold(shared):
    folds, _ = folds_and_ensemble(RESNET, shared)
    torch.nn.init.zeros_(folds[0].classifier.weight)
    ensemble, image = FoldEnsemble(deepcopy(folds), shared_backbone=shared).eval(), breasts(1)[0]
    for view, expected in ViewHeatmaps(folds[1])(image).items():
        assert expected.any()
        np.testing.assert_allclose(ViewHeatmaps(ensemble)(image)[view], expected, atol=1e-4)


@pytest.mark.parametrize(("options", "shared"), [CASES[0], CASES[2]])
def test_torchscript_and_onnx_give_the_ensembles_logits(options, shared):
    pytest.importorskip("onnxruntime")
    _, ensemble = folds_and_ensemble(options, shared)
    image = breasts(3)
    image[1, 0] = 0
    scripted = torch.jit.load(BytesIO(as_torchscript(ensemble, {})))
    for logits in (scripted(image), Int8Network(as_onnx(ensemble, (64, 48)), cores=1)(image)["logits"]):
        torch.testing.assert_close(logits, ensemble(image), atol=1e-4, rtol=0)


def test_int8_reaches_the_backbone_of_every_fold():
    onnx = pytest.importorskip("onnx")
    folds, ensemble = folds_and_ensemble(RESNET, False)
    models = [as_int8(network, (64, 48), breasts(4), weights_digest="") for network in (folds[0], ensemble)]
    one, both = (
        sum(node.op_type == "QuantizeLinear" for node in onnx.load_from_string(model).graph.node) for model in models
    )
    assert one > 10 and both >= 2 * one - 2
    logits = Int8Network(models[1], cores=1)(breasts(4))["logits"]
    torch.testing.assert_close(logits, ensemble(breasts(4)), atol=0.02, rtol=0)
