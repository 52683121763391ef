"""Every family as TorchScript, as ONNX and in int8."""

from io import BytesIO

import onnx
import pytest
import torch

from monai_mvfusion.inference.int8 import Int8Network
from monai_mvfusion.sharing import quantization
from monai_mvfusion.sharing.formats import as_onnx, as_torchscript
from tests.networks.families import breasts, tiny_network

SIZE = (70, 50)


def logits_of(model):
    run = Int8Network(model, cores=1)
    return lambda image: run(image)["logits"]


def operators(graph):
    return [node.op_type for node in quantization._nodes(graph)]


@pytest.mark.filterwarnings("ignore:`torch.jit")
@pytest.mark.parametrize(
    ("backbone", "fusion_point", "skip_air"),
    [
        ("test_vit2", "post", True),
        ("test_convnext", "post", False),
        ("test_vit", "middle", True),
        ("test_vit", "pre", True),
        ("test_vit", "early", False),
        ("test_convnext", "last", False),
        ("test_efficientnet", "middle", False),
    ],
)
def test_both_formats_give_the_networks_answer_at_any_batch_size(backbone, fusion_point, skip_air):
    pooling = "finder" if fusion_point == "post" else "average"
    network = tiny_network(backbone, fusion_point, skip_air=skip_air, blocks=2, pooling=pooling, equalise=True)
    image = breasts(3, SIZE)
    image[1, 0] = 0
    exported = as_onnx(network, SIZE)
    for run in (torch.jit.load(BytesIO(as_torchscript(network, {}))), logits_of(exported)):
        for size in (3, 1):
            torch.testing.assert_close(run(image[:size]), network(image[:size]), rtol=1e-4, atol=1e-6)
    loops = [node for node in onnx.load_from_string(exported).graph.node if node.op_type == "Loop"]
    assert bool(loops) == skip_air
    assert all({"NonZero", "Softmax"} <= set(operators(loop.attribute[0].g)) for loop in loops)
    assert b".py" not in exported


@pytest.mark.parametrize(
    ("backbone", "skip_air", "products"), [("test_vit2", True, 8), ("test_vit", False, 8), ("test_convnext", False, 2)]
)
def test_int8_takes_the_wide_linear_layers_and_keeps_the_answer(backbone, skip_air, products, monkeypatch, caplog):
    monkeypatch.setattr(quantization, "NARROWEST", 32)  # ConvNeXt's first block here is 24 wide
    network, image = tiny_network(backbone, "post", skip_air=skip_air, blocks=2), breasts(3, SIZE)
    model = quantization.as_int8(network, SIZE, breasts(2, SIZE), weights_digest="digest")
    assert operators(onnx.load_from_string(model).graph).count("MatMulInteger") == products
    run, expected = logits_of(model), network(image)
    assert (run(image) - expected).abs().max() < 0.05 * expected.abs().max()
    torch.testing.assert_close(run(image[:1]), run(image)[:1])
    assert not caplog.records


@pytest.mark.parametrize(("fusion_point", "fusion_is_int8"), [("middle", True), ("last", False)])
def test_int8_leaves_what_follows_a_resnet_in_float32(fusion_point, fusion_is_int8):
    network = tiny_network("resnet18", fusion_point, blocks=2)
    graph = onnx.load_from_string(quantization.as_int8(network, SIZE, breasts(2, SIZE), weights_digest="")).graph
    restored = {node.output[0] for node in graph.node if node.op_type == "DequantizeLinear"}
    is_int8 = {node.name: node.input[1] in restored for node in graph.node if node.op_type == "Conv"}
    assert is_int8.pop("/fusion/conv/Conv") == fusion_is_int8
    assert list(is_int8.values()) == [True] * 5
    assert not [node for node in graph.node if node.name.startswith("/classifier/") and restored & set(node.input)]


@pytest.mark.parametrize("backbone", ["test_vit2", "resnet18"])
def test_int8_gives_the_finders_maps(backbone, monkeypatch):
    monkeypatch.setattr(quantization, "NARROWEST", 32)
    network, image = tiny_network(backbone, "post", pooling="finder", skip_air=True, blocks=2), breasts(3, SIZE)
    model = quantization.as_int8(network, SIZE, image, weights_digest="")
    assert {"MatMulInteger", "QuantizeLinear"} & set(operators(onnx.load_from_string(model).graph))
    torch.testing.assert_close(Int8Network(model, cores=1)(image)["maps"], network.examine(image)[1], rtol=0, atol=0.1)


def test_int8_steps_aside_for_efficientnet():
    network, image = tiny_network("test_efficientnet"), breasts(2, SIZE)
    run = logits_of(quantization.as_int8(network, SIZE, image, weights_digest=""))
    torch.testing.assert_close(run(image), network(image), rtol=1e-4, atol=1e-6)
