import numpy as np
import pytest
import torch
from scipy.ndimage import uniform_filter

from monai_mvfusion import MultiViewFusionNet
from monai_mvfusion.errors import InputError
from monai_mvfusion.networks.finder import summarise
from tests.networks.families import FAMILIES, breasts, tiny_network


def test_the_summary_is_that_of_the_tissue_alone():
    features = torch.randn(1, 3, 6, 5, generator=torch.Generator().manual_seed(0)) + 4
    features[..., 3:] = 0
    for channel, found in zip(features[0].numpy(), summarise(features)[0].T, strict=True):
        tissue = channel[:, :3]
        smooth = uniform_filter(np.where(channel == 0, tissue.mean(), channel), 3, mode="constant", cval=tissue.mean())
        assert found.tolist() == pytest.approx([tissue.mean(), tissue.std(), smooth.max(), smooth.min()], abs=1e-4)


@pytest.mark.parametrize("backbone", FAMILIES)
def test_the_finder_never_looks_at_air_and_scores_a_breast_whatever_its_batch(backbone):
    network, image = tiny_network(backbone, "post", pooling="finder", skip_air=True), breasts(3, (96, 96))
    image[..., 64:] = 0
    logits, maps = network.examine(image)
    assert maps.shape[:2] == (3, 2)
    assert maps[..., -1].max() < -9000 < maps[..., 0].min()
    torch.testing.assert_close(network(image[1:2]), logits[1:2], rtol=1e-3, atol=1e-5)
    features = network.encode_pairs(image)
    torch.testing.assert_close(network(features, summarise(features.flatten(0, 1)).unflatten(0, (3, 2))), logits)


def test_the_finder_needs_each_views_own_map():
    with pytest.raises(InputError, match="needs the fusion point post, not middle"):
        MultiViewFusionNet("test_vit", "middle", pooling="finder")
