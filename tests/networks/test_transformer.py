import pytest
import torch
from timm.layers import resample_abs_pos_embed_nhwc
from torch.nn import functional

from monai_mvfusion.networks import FUSION_POINTS
from monai_mvfusion.networks.backbones import transformer
from tests.networks.families import breasts, from_timm, in_colour, timm_model, tiny_network


@pytest.fixture(params=[0, 10**6], ids=["view by view", "all at once, as on a GPU"])
def either_way(request, monkeypatch):
    monkeypatch.setattr(transformer, "FEW_PATCHES", request.param)


@pytest.mark.parametrize("size", [(48, 24), (37, 37), (3, 2), (100, 11)])
def test_positions_are_resized_as_timm_does(size):
    grid = torch.randn(37, 37, 4)
    expected = resample_abs_pos_embed_nhwc(grid[None], list(size))[0]
    torch.testing.assert_close(transformer.resample(grid, *size), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("backbone", ["test_vit", "test_vit2"])
def test_skipping_air_is_timms_masked_attention_with_zeros_for_air(backbone, either_way, tmp_path):
    model, views = timm_model(backbone), breasts(2, (64, 48)).flatten(0, 1)[:, None]
    views[0, 0, 63, 47] = 1 / 65535  # the faintest pixel makes its patch tissue
    tissue = functional.max_pool2d(views, 16).flatten(1) > 0
    visible = functional.pad(tissue, (1, 0), value=True)[:, None, None]
    expected = model.forward_features(in_colour(model, views), attn_mask=visible)[:, 1:] * tissue[..., None]
    net = from_timm(model, backbone, tmp_path, skip_air=True)
    found = net.encode(views).flatten(2).mT
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-3)
    assert not found[~tissue].any()
    assert not net.encode(0 * views).any()


@pytest.mark.parametrize("fusion_point", FUSION_POINTS)
def test_only_tissue_reaches_the_last_block_whatever_else_is_in_the_batch(fusion_point, either_way):
    net, image = tiny_network("test_vit", fusion_point, skip_air=True, blocks=2), breasts(3)
    image[0, :, :, 16:] = 0
    together, lengths = net(image), []
    last_block = net.get_submodule(list(net.stages.values())[-1]).blocks[-1]
    last_block.register_forward_pre_hook(lambda _, inputs: lengths.append(inputs[0].shape[1]))
    torch.testing.assert_close(net(image[:1]), together[:1], rtol=1e-4, atol=1e-5)
    assert set(lengths) == {1 + 4}  # the class token, and one column of the 4 x 3 patches


@pytest.mark.parametrize("fusion_point", ["pre", "last"])
def test_a_size_between_two_patches_is_padded_with_black(fusion_point):
    net, image = tiny_network("test_vit", fusion_point, skip_air=True, blocks=1), breasts(2, (50, 35))
    torch.testing.assert_close(net(image), net(functional.pad(image, (0, 13, 0, 14))))


def test_skip_air_leaves_a_convolutional_backbone_as_it_is():
    plain, skipping = (tiny_network("test_convnext", skip_air=skip_air) for skip_air in (False, True))
    skipping.load_state_dict(plain.state_dict())
    assert torch.equal(skipping(breasts(1)), plain(breasts(1)))
