"""The orienting and cropping steps of LoadViewPaird, for pipelines of one's own."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import torch
from monai.config import KeysCollection, NdarrayOrTensor
from monai.data import MetaTensor, get_track_meta
from monai.transforms import Flip, MapTransform, Rotate90, SpatialCrop, Transform
from monai.utils import convert_to_tensor

from monai_mvfusion.errors import InputError
from monai_mvfusion.imaging import Layout, find_layout
from monai_mvfusion.transforms.reader import UNKNOWN_TURNS


class OrientBreast(Transform):
    """Stand a [C, H, W] image upright with its chest wall on the left. The first channel, tissue bright, decides.

    >>> Compose([LoadImage(MammogramReader(), ensure_channel_first=True), OrientBreast(), CropBreast()])("cc.dcm")
    """

    def __call__(self, img: NdarrayOrTensor) -> torch.Tensor:
        image, layout = _survey(img)
        if layout.whole.quarter_turns:
            image = _untraced(Rotate90(layout.whole.quarter_turns), image)
        if layout.whole.mirrored:
            image = _untraced(Flip(1), image)
        if isinstance(image, MetaTensor) and layout.whole.quarter_turns:
            image.meta = {**image.meta, "quarter_turns": 0}
        return image


class CropBreast(Transform):
    """Cut a [C, H, W] image to the box around the breast and set the rest of that box to 0. It is not turned."""

    def __call__(self, img: NdarrayOrTensor) -> torch.Tensor:
        image, layout = _survey(img)
        if layout.mask is None:
            return image
        keep = layout.breast.restore(layout.mask)
        rows, columns = np.flatnonzero(keep.any(axis=1)), np.flatnonzero(keep.any(axis=0))
        crop = SpatialCrop(roi_start=(rows[0], columns[0]), roi_end=(rows[-1] + 1, columns[-1] + 1))
        return _untraced(crop, image * torch.from_numpy(keep).to(image.device))


class _EachKeyd(MapTransform):
    transform: Transform

    def __init__(self, keys: KeysCollection, *, allow_missing_keys: bool = False) -> None:
        super().__init__(keys, allow_missing_keys)

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        return {**data, **{key: self.transform(data[key]) for key in self.key_iterator(data)}}


class OrientBreastd(_EachKeyd):
    """Dictionary version of OrientBreast. Each key is oriented by its own pixels."""

    transform = OrientBreast()


class CropBreastd(_EachKeyd):
    """Dictionary version of CropBreast. Each key is cropped to its own breast."""

    transform = CropBreast()


def _survey(img: NdarrayOrTensor) -> tuple[torch.Tensor, Layout]:
    image = convert_to_tensor(img, track_meta=get_track_meta())
    if image.ndim != 3:
        raise InputError(f"expected an image of shape [C, H, W], got {list(image.shape)}; use EnsureChannelFirst")
    brightness = image[0].detach().float().cpu().numpy()
    lowest, highest = brightness.min(), brightness.max()
    if lowest < 0 or highest > 1:
        brightness = (brightness - lowest) / ((highest - lowest) or 1)
    turns = int(getattr(image, "meta", {}).get("quarter_turns", UNKNOWN_TURNS))
    return image, find_layout(brightness, quarter_turns=None if turns == UNKNOWN_TURNS else turns)


def _untraced(transform: Any, image: torch.Tensor) -> torch.Tensor:
    """Update the affine, but leave no record that would confuse the inversion of the transforms around this one."""
    with transform.trace_transform(False):
        return transform(image)
