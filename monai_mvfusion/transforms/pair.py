"""Load a breast's two views as the network's input."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, Literal

import numpy as np
import torch
from monai.data import MetaTensor
from monai.transforms import MapTransform

from monai_mvfusion.cohort.datalist import VIEWS
from monai_mvfusion.cohort.unchanged import check_unchanged
from monai_mvfusion.errors import InputError, check_choice
from monai_mvfusion.imaging import DEFAULT_IMAGE_SIZE, ViewCache, check_image_size, prepare_view, to_unit_range
from monai_mvfusion.parallel import side_by_side

CACHE_MODES = ("off", "read", "write")


class LoadViewPaird(MapTransform):
    """Read the files under "CC" and "MLO" into "image": float32 [2, H, W] in 0..1, oriented, cropped and resized.

    A view that is None becomes a channel of zeros. A file that cannot be used raises ImageError, and so does one
    that is no longer the image that its data list describes.

    Args:
        image_size: height and width.
        crop: keep only the breast. False keeps the whole image, as the paper does.
        cache: "read" uses the views that are in the disk cache, and "write" also adds the missing ones.

    >>> LoadViewPaird(image_size=(1024, 512))({"CC": "cc.dcm", "MLO": "mlo.dcm"})["image"].shape
    torch.Size([2, 1024, 512])
    """

    def __init__(
        self,
        image_size: Sequence[int] = DEFAULT_IMAGE_SIZE,
        *,
        crop: bool = True,
        cache: Literal["off", "read", "write"] = "off",
    ) -> None:
        super().__init__(VIEWS)
        check_choice("cache", cache, CACHE_MODES)
        self.image_size, self.crop, self.cache = check_image_size(image_size), crop, cache
        self._view_cache = None if cache == "off" else ViewCache()

    def __call__(self, data: Mapping[Any, Any]) -> dict[Hashable, Any]:
        paths = [data.get(view) for view in VIEWS]
        if not any(paths):
            raise InputError(f"a breast needs a path under 'CC' or 'MLO'; this item has the keys {list(data)}")
        for view in filter(data.get, VIEWS):
            check_unchanged(data, view)
        image = np.zeros((len(VIEWS), *self.image_size), np.float32)
        present = [(channel, path) for channel, path in zip(image, paths, strict=True) if path]
        side_by_side(lambda view: to_unit_range(self._levels(view[1]), out=view[0]), present)
        return {**data, "image": MetaTensor(torch.from_numpy(image), meta={"original_channel_dim": 0})}

    def _levels(self, path: str) -> np.ndarray:
        if self._view_cache is None:
            return prepare_view(path, self.image_size, crop=self.crop).levels
        return self._view_cache.levels(path, self.image_size, crop=self.crop, store=self.cache == "write")
