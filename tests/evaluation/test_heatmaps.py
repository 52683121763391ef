import csv

import numpy as np
import pytest
import torch
from monai.data import MetaTensor

from monai_mvfusion.cohort.datalist import VIEWS
from monai_mvfusion.cohort.phantoms import write_phantoms
from monai_mvfusion.evaluation.heatmaps import ViewHeatmaps
from monai_mvfusion.imaging import prepare_view
from monai_mvfusion.networks import MultiViewFusionNet
from tests.networks.families import FAMILIES, breasts, tiny_network

FUSION_POINTS = ["pre", "early", "middle", "last", "post"]
SPOTS = {"CC": (32, 32), "MLO": (96, 32)}


def brightness_detector(fusion_point):
    """Equal positive weights: the margin rises with whatever is brighter than the mean."""
    network = MultiViewFusionNet(fusion_point=fusion_point, skip="none").eval().requires_grad_(False)
    for module in network.modules():
        if isinstance(module, torch.nn.Conv2d):
            module.weight.fill_(1 / module.weight[0].numel())
    network.classifier.weight.copy_(torch.tensor([[-1.0], [1.0]]))
    return network


def spotted_pair():
    image = torch.full((2, 128, 64), 0.3)
    for channel, (row, column) in zip(image, SPOTS.values(), strict=True):
        channel[row - 8 : row + 8, column - 8 : column + 8] = 1
    return image


def distance_of_peak(heat, place):
    return np.hypot(*np.subtract(np.unravel_index(heat.argmax(), heat.shape), place))


@pytest.mark.parametrize("fusion_point", FUSION_POINTS)
def test_each_map_shows_its_own_views_spot_and_not_the_others(fusion_point):
    maps = ViewHeatmaps(brightness_detector(fusion_point))(spotted_pair())
    for view, other in (VIEWS, VIEWS[::-1]):
        assert (maps[view].shape, maps[view].min(), maps[view].max()) == ((128, 64), 0, 1)
        assert distance_of_peak(maps[view], SPOTS[view]) < 8
        assert maps[view][SPOTS[other]] < 0.01


@pytest.mark.parametrize("fusion_point", ["pre", "middle"])
def test_a_missing_view_has_no_map(fusion_point):
    network, image = brightness_detector(fusion_point), spotted_pair()
    image[0] = 0
    maps = ViewHeatmaps(network)(image)
    assert list(maps) == ["MLO"]
    assert distance_of_peak(maps["MLO"], SPOTS["MLO"]) < 8
    assert ViewHeatmaps(network)(0 * image) == {}


def test_evidence_that_both_classes_share_leaves_the_map_empty():
    network = brightness_detector("middle")
    network.classifier.weight.fill_(1)
    assert not ViewHeatmaps(network)(spotted_pair())["CC"].any()


def test_it_works_during_inference_and_leaves_the_network_as_it_was():
    network = MultiViewFusionNet().train()
    with torch.inference_mode():
        maps = ViewHeatmaps(network)(MetaTensor(spotted_pair()))
    assert maps["CC"] == pytest.approx(ViewHeatmaps(network)(spotted_pair())["CC"])
    assert network.training
    assert all(parameter.requires_grad and parameter.grad is None for parameter in network.parameters())
    assert not any(module._forward_hooks or module._forward_pre_hooks for module in network.modules())
    with pytest.raises(ValueError, match=r"got \[1, 2, 128, 64\]"):
        ViewHeatmaps(network)(spotted_pair()[None])


@pytest.mark.parametrize("fusion_point", FUSION_POINTS)
@pytest.mark.parametrize("backbone", FAMILIES)
def test_every_family_gives_each_view_a_map_of_its_size(backbone, fusion_point):
    maps = ViewHeatmaps(tiny_network(backbone, fusion_point, skip_air=True, blocks=2))(breasts(1, (70, 50))[0])
    assert [(heat.shape, heat.min(), heat.max()) for heat in maps.values()] == [((70, 50), 0, 1)] * 2


@pytest.mark.parametrize(("backbone", "size"), [("test_vit", (130, 66)), ("test_convnext", (128, 64))])
def test_a_backbone_with_signed_features_shows_the_spot_that_its_classifier_looks_for(backbone, size):
    network = tiny_network(backbone, "last", aggregation="average", skip="both", blocks=2)
    plain = torch.full((2, *size), 0.3)
    spotted = plain.clone()
    spotted[:, :128, :64] = spotted_pair()
    with torch.no_grad():
        network.fusion.norm.weight.zero_()
        usual, unusual = (network.encode(views[:, None]).mean(dim=(0, 2, 3)) for views in (plain, spotted))
        network.classifier.weight.copy_(torch.stack([usual, unusual]))
    maps = ViewHeatmaps(network)(spotted)
    assert max(distance_of_peak(maps[view], SPOTS[view]) for view in VIEWS) < 12


def phantom_breasts(folder, patients, seed):
    """Each breast's label, prepared views, tensor, and lesions by view."""
    labels = write_phantoms(folder, patients=patients, seed=seed)
    lesions = {row["path"]: row for row in csv.DictReader((folder / "lesions.csv").read_text().splitlines())}
    for row in csv.DictReader(labels.read_text().splitlines()):
        names = {view: f"{row['patient']}/{row['laterality']}-{view}.dcm" for view in VIEWS}
        prepared = {view: prepare_view(folder / "images" / name, (128, 64)) for view, name in names.items()}
        image = torch.from_numpy(np.stack([view.pixels for view in prepared.values()]))
        yield row, prepared, image, {view: lesions[name] for view, name in names.items() if name in lesions}


def trained(fusion_point, cohort):
    torch.manual_seed(0)
    images = torch.stack([image for _, _, image, _ in cohort])
    labels = torch.tensor([int(row["label"]) for row, *_ in cohort])
    network = MultiViewFusionNet(fusion_point=fusion_point, pretrained=True, pooling="gem")
    batches = [batch for _ in range(5) for batch in torch.randperm(len(labels)).split(16)]
    optimiser = torch.optim.AdamW(network.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 4e-4, total_steps=len(batches))
    for batch in batches:
        # A gain of zero for one view in ten is view dropout.
        gains = (0.8 + 0.3 * torch.rand(len(batch), 2, 1, 1)) * (torch.rand(len(batch), 2, 1, 1) > 0.1)
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(network(images[batch] * gains), labels[batch]).backward()
        optimiser.step()
        schedule.step()
    return network


@pytest.mark.slow
@pytest.mark.parametrize("fusion_point", FUSION_POINTS)
def test_a_trained_networks_peak_lies_on_the_lesion_of_unseen_phantoms(tmp_path, fusion_point):
    network = trained(fusion_point, list(phantom_breasts(tmp_path / "training", 100, seed=0)))
    heatmaps, hits = ViewHeatmaps(network), {"L": [], "R": []}
    for row, prepared, image, lesions in phantom_breasts(tmp_path / "test", 50, seed=2):
        for view, heat in heatmaps(image).items() if lesions else ():
            place, radius = (int(lesions[view]["row"]), int(lesions[view]["column"])), int(lesions[view]["radius"])
            hits[row["laterality"]].append(distance_of_peak(prepared[view].placement.restore(heat), place) <= radius)
    print(fusion_point, {side: f"{sum(found)}/{len(found)}" for side, found in hits.items()})
    assert min(np.mean(found) for found in hits.values()) >= 0.9
