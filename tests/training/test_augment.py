import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from monai_mvfusion.training import AugmentBatch

PATCH, BREASTS = 14, 12


def augmented(image, **options):
    torch.manual_seed(0)
    return AugmentBatch(**options)({"image": image.clone(), "label": torch.zeros(len(image))})[0]


def test_augmentation_moves_both_views_alike_and_keeps_the_chest_wall_on_the_left():
    image = torch.zeros(32, 2, 64, 32)
    image[:, :, 8:30, 4:12] = 0.9
    result = augmented(image, augment=True, view_dropout=0)
    assert torch.equal(result[:, 0], result[:, 1])
    assert result.min() == 0 and result.max() <= 1
    assert (result[..., :16].sum((1, 2, 3)) > 5 * result[..., 16:].sum((1, 2, 3))).all()
    upside_down = result[:, :, 32:].sum((1, 2, 3)) > result[:, :, :32].sum((1, 2, 3))
    assert 4 < upside_down.sum() < 28
    assert torch.equal(augmented(image, augment=False, view_dropout=0), image)


def test_view_dropout_takes_its_share_and_never_the_only_view():
    image = torch.ones(2000, 2, 2, 2)
    image[1000:, 0] = 0
    present = augmented(image, augment=False, view_dropout=0.4).amax((2, 3))
    assert present[:1000].mean(0).tolist() == pytest.approx([0.8, 0.8], abs=0.04)
    assert present.amax(1).all()


def planted(size, seed):
    """A batch with a spot at another place in each view, and its box. The first breast has no CC, the second no MLO."""
    torch.manual_seed(seed)
    sides, (height, width) = torch.tensor(size).flip(0), size
    corners = (sides * (0.3 + 0.3 * torch.rand(BREASTS, 2, 2))).long()
    image, lesions = torch.zeros(BREASTS, 2, height, width), torch.zeros(BREASTS, 2, 3, 4)
    for view, (x, y) in zip(image.flatten(0, 1), corners.flatten(0, 1), strict=True):
        view[y : y + 6, x : x + 6] = 0.8
    lesions[:, :, 0] = torch.cat([corners / sides, (corners + 6) / sides], dim=2)
    for values in (image, lesions):
        values[0, 0] = values[1, 1] = 0
    paths = {
        view: [None if row == gap else "a.dcm" for row in range(BREASTS)] for gap, view in enumerate(["CC", "MLO"])
    }
    return {"image": image, "lesions": lesions, "label": torch.zeros(BREASTS)} | paths


def as_the_network_sees(image):
    return torch.where(image.amax(dim=(2, 3), keepdim=True) > 0, image, image.flip(1))


def centres_of_mass(image):
    """`[B, 2, 2]`: x and y, in pixels."""
    profiles = (image.sum(dim=axis) / image.sum(dim=(2, 3))[..., None] for axis in (2, 3))
    return torch.stack([profile @ (torch.arange(profile.shape[2]) + 0.5) for profile in profiles], dim=2)


@pytest.mark.parametrize("kind", ["images", "features"])
@given(
    size=st.tuples(st.integers(56, 100), st.integers(42, 70)),
    seed=st.integers(0, 99),
    augment=st.booleans(),
    view_dropout=st.sampled_from([0, 0.5, 1]),
)
def test_a_box_follows_its_spot(kind, size, seed, augment, view_dropout):
    batch = planted(size, seed)
    extent = [-(-side // PATCH) * PATCH for side in size]
    if kind == "features":  # of a backbone that pads the image to whole patches, and keeps each pixel
        padded = functional.pad(as_the_network_sees(batch["image"]), [0, extent[1] - size[1], 0, extent[0] - size[0]])
        batch |= {"image": padded[:, :, None], "summary": centres_of_mass(padded)}
    prepare = AugmentBatch(augment=augment, view_dropout=view_dropout, image_size=size, map_extent=extent)
    shown, (_, boxes), *rest = prepare(batch)

    spots = centres_of_mass(shown[:, :, 0] if kind == "features" else as_the_network_sees(shown))
    pixels = boxes[:, :, 0] * torch.tensor(extent).flip(0).repeat(2)
    assert boxes.shape == (BREASTS, 2, 1, 4)
    torch.testing.assert_close((pixels[..., :2] + pixels[..., 2:]) / 2, spots, rtol=0, atol=0.25)
    torch.testing.assert_close(pixels[..., 2:] - pixels[..., :2], torch.full_like(spots, 6), rtol=0.2, atol=0)
    if kind == "features":
        torch.testing.assert_close(rest[1]["summary"][..., 0], spots[..., 0])


@pytest.mark.parametrize("extras", [{}, {"summary": torch.zeros(BREASTS, 2, 1)}], ids=["images", "features"])
def test_augmentation_gives_no_box_to_a_view_without_one(extras):
    batch = planted((56, 42), 0) | extras
    batch["lesions"][3] = 0
    batch["image"] = batch["image"][:, :, None] if extras else batch["image"]
    _, (_, boxes), *_ = AugmentBatch(augment=True, view_dropout=0.5, image_size=(56, 42), map_extent=(56, 42))(batch)
    has_area = (boxes[..., 2:] > boxes[..., :2]).all(dim=3).flatten(1)
    assert not has_area[3].any() and has_area[4:].all()
