import torch

from monai_mvfusion.networks.contrast import equalise


def test_a_flat_and_a_contrasty_image_get_the_same_detail_and_air_stays_black():
    texture = torch.randn(1, 1, 168, 84, generator=torch.Generator().manual_seed(0)).clamp(-3, 3)
    tissue = (torch.arange(84) < 60).float()
    flat, contrasty = (equalise((0.5 + spread * texture) * tissue) for spread in (0.05, 0.15))
    torch.testing.assert_close(flat, contrasty, atol=0.02, rtol=0)
    assert flat[..., :60].std() > 3 * 0.05
    assert not flat[..., 60:].any()
    assert not equalise(torch.zeros(1, 1, 33, 32)).any()
