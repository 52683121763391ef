import errno

import pytest
import torch
from monai.data import Dataset

from monai_mvfusion.errors import ImageError
from monai_mvfusion.imaging.cache import entries
from monai_mvfusion.inference import LoadFeaturesd, features
from monai_mvfusion.networks.finder import summarise
from monai_mvfusion.training import Hardware, ScoringLoader
from tests.networks.families import FAMILIES, breasts, tiny_network

pytestmark = pytest.mark.usefixtures("own_cache")

IMAGES = breasts(3, (56, 40))
ITEMS = [{"CC": f"{number}-CC", "MLO": f"{number}-MLO", "number": number} for number in range(3)]
CPU = Hardware.choose("cpu", "fp32")


def finder_network(backbone="test_vit2", **options):
    return tiny_network(backbone, "post", **{"pooling": "finder", "skip_air": True} | options)


def loader(network, images=IMAGES, hardware=CPU):
    def load(item):
        if item["number"] is None:
            raise ImageError(item["CC"], "is damaged")
        present = torch.tensor([bool(item[view]) for view in ("CC", "MLO")])
        return item | {"image": images[item["number"]] * present[:, None, None], "doubts": "none"}

    return LoadFeaturesd(load, network, hardware)


def stored(folder):
    return sorted(folder.rglob("*.entry"))


@pytest.mark.parametrize("backbone", FAMILIES)
def test_cached_features_are_the_networks_own_and_give_its_logits(backbone, encoded):
    network, image = finder_network(backbone), IMAGES.clone()
    items = [ITEMS[0], ITEMS[1] | {"CC": None}, ITEMS[2] | {"MLO": None}]
    image[1, 0] = image[2, 1] = 0
    loader(network).prepare(items)
    loaded = list(map(loader(network), items))
    assert sum(encoded) == 4
    maps, summary = (torch.stack([item[key] for item in loaded]) for key in ("image", "summary"))
    with torch.no_grad():
        own = network.encode_pairs(image)
        in_float16 = {"rtol": 1e-3, "atol": 1e-3}
        torch.testing.assert_close(maps.float(), own, **in_float16)
        torch.testing.assert_close(summary.flatten(0, 1), summarise(own.flatten(0, 1)), **in_float16)
        torch.testing.assert_close(network(maps, summary), network(image), rtol=0, atol=5e-3)


def test_later_epochs_get_all_that_the_first_got_without_the_images():
    load = loader(finder_network())
    first = load(ITEMS[0])
    load.load = lambda item: pytest.fail("the images were read again")
    again = load(ITEMS[0] | {"label": 1})
    assert (again["doubts"], again["label"]) == ("none", 1) and torch.equal(again["image"], first["image"])


@pytest.mark.parametrize(
    "change", ["nothing", "weight", "statistic", "pixel", "size", "air", "contrast", "precision", "release"]
)
def test_no_change_finds_a_stale_entry(change, encoded, monkeypatch):
    backbone = "test_resnet" if change == "statistic" else "test_vit2"
    loader(finder_network(backbone))(ITEMS[0])
    network = finder_network(backbone, skip_air=change != "air", equalise=change == "contrast")
    images, hardware = IMAGES.clone(), CPU
    if change == "weight":
        list(network.coarse.parameters())[-1].data[0] += 1e-3
    elif change == "statistic":
        next(value for name, value in network.coarse.named_buffers() if "running_mean" in name)[0] += 1e-3
    elif change == "pixel":
        images[0, :, 0, 0] += 1e-3
    elif change == "size":
        images = images.reshape(3, 2, 40, 56)  # the same bytes
    elif change == "precision":
        hardware = Hardware(CPU.device, torch.bfloat16, CPU.cores)
    elif change == "release":
        monkeypatch.setattr(features, "__version__", "99.0")
    loader(network, images, hardware)(ITEMS[0])
    assert sum(encoded) == (2 if change == "nothing" else 4)


@pytest.mark.parametrize("disk", ["has room", "is full"])
@pytest.mark.parametrize("damage", ["deleted", "cut short", "one bit", "another's"])
def test_a_damaged_entry_is_computed_again(damage, disk, own_cache, encoded, monkeypatch):
    def no_space(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    network = finder_network()
    expected = loader(network)(ITEMS[0])["image"]
    entry, other = stored(own_cache)
    content = bytearray(entry.read_bytes())
    content[99] ^= 64
    entry.write_bytes({"cut short": content[:99], "another's": other.read_bytes()}.get(damage, content))
    if damage == "deleted":
        entry.unlink()
    if disk == "is full":
        monkeypatch.setattr(entries, "atomic_path", no_space)
    load = loader(network)
    load.prepare(ITEMS[:1])
    for _ in range(2):
        assert torch.equal(load(ITEMS[0])["image"], expected)
    assert encoded == ([2, 1] if disk == "has room" else [2, 1, 1, 1])


def test_a_cache_that_is_cleared_during_training_fills_again(own_cache):
    load = loader(finder_network())
    expected = [load(ITEMS[0])["image"] for _ in range(2)][-1]
    for entry in stored(own_cache):
        entry.unlink()
    assert torch.equal(load(ITEMS[0])["image"], expected) and len(stored(own_cache)) == 2


def test_an_unreadable_breast_is_named_or_costs_only_its_own_row():
    load = loader(finder_network())
    items = [{"CC": "bad.dcm", "MLO": None, "number": None}, *ITEMS[:2]]
    load.prepare(items)
    with pytest.raises(ImageError, match=r"bad\.dcm"):
        list(ScoringLoader(Dataset(items, load), batch_size=3, hardware=CPU))
    (batch,) = ScoringLoader(Dataset(items, load), batch_size=3, hardware=CPU, image_size=(56, 40))
    assert [bool(error) for error in batch["errors"]] == [True, False, False]
    for key in ("image", "summary"):
        assert not batch[key][0].any() and torch.equal(batch[key][2], load(ITEMS[1])[key])
