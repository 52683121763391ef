"""Load a breast's two views as the network's input."""

from collections.abc import Hashable, Mapping, Sequence
from itertools import chain
from typing import Any, Literal

import numpy as np
import torch
from monai.data import MetaTensor
from monai.transforms import MapTransform

from monai_mvfusion.cohort.datalist import MAX_LESIONS, VIEWS
from monai_mvfusion.cohort.unchanged import check_unchanged
from monai_mvfusion.errors import ImageError, InputError, check_choice
from monai_mvfusion.imaging import (
    DEFAULT_IMAGE_SIZE,
    Crop,
    PreparedView,
    ViewCache,
    check_crop,
    check_image_size,
    prepare_view,
    read_mammogram,
    to_unit_range,
)
from monai_mvfusion.imaging.display import Display, display_of
from monai_mvfusion.parallel import side_by_side

CACHE_MODES = ("off", "read", "write")


class LoadViewPaird(MapTransform):
    """Read the files under "CC" and "MLO" into "image": float32 [2, H, W] in 0..1, oriented, cropped and resized.

    A view that is None becomes a channel of zeros. A file that cannot be used raises ImageError, and so does one
    that is no longer the image that its data list describes. For a trained model, take `load_transform(MODEL)`, which
    has the model's own size and crop.

    The result also has these keys, always and in the same shape, so that batches stack:
        "lesions": float32 [2, MAX_LESIONS, 4]. The item's boxes as (xmin, ymin, xmax, ymax) in fractions of "image",
            clipped to it, and then rows of zeros.
        "placement": int64 [2, 8]. `Placement.from_numbers(row)` leads back to the stored pixels. Zeros for no view.
        "doubts": what was corrected in the images or is still in doubt, as text. Usually "".

    Args:
        image_size: height and width.
        crop: True keeps only the breast, and "tight" also cuts off film borders that touch it. False keeps the whole
            image, as the paper does.
        cache: "read" uses the views that are in the disk cache, and "write" also adds the missing ones.
        displays: also give "displays", by view a small copy of the whole image to draw on, from the same decoding.

    >>> LoadViewPaird(image_size=(1024, 512))({"CC": "cc.dcm", "MLO": "mlo.dcm"})["image"].shape
    torch.Size([2, 1024, 512])
    """

    def __init__(
        self,
        image_size: Sequence[int] = DEFAULT_IMAGE_SIZE,
        *,
        crop: Crop = True,
        cache: Literal["off", "read", "write"] = "off",
        displays: bool = False,
    ) -> None:
        super().__init__(VIEWS)
        check_choice("cache", cache, CACHE_MODES)
        self.image_size, self.crop, self.cache = check_image_size(image_size), check_crop(crop), cache
        self.displays = displays
        self._view_cache = None if cache == "off" else ViewCache()

    def __call__(self, data: Mapping[Any, Any]) -> dict[Hashable, Any]:
        names = [name for name in VIEWS if data.get(name)]
        if not names:
            raise InputError(f"a breast needs a path under 'CC' or 'MLO'; this item has the keys {list(data)}")
        for name in names:
            check_unchanged(data, name)
        image = np.zeros((len(VIEWS), *self.image_size), np.float32)
        lesions = np.zeros((len(VIEWS), MAX_LESIONS, 4), np.float32)
        placements = np.zeros((len(VIEWS), 8), np.int64)
        stored_boxes = data["lesions"] if isinstance(data.get("lesions"), Mapping) else {}
        displays: dict[str, Display] = {}

        def load(name: str) -> list[str]:
            if self.displays:
                decoded = read_mammogram(data[name])
                view, displays[name] = prepare_view(decoded, self.image_size, crop=self.crop), display_of(decoded)
            else:
                view = self._prepare(data[name])
            channel = VIEWS.index(name)
            to_unit_range(view.levels, out=image[channel])
            boxes = view.placement.boxes_to_view(stored_boxes.get(name, []))
            boxes = boxes[(boxes[:, 2:] > boxes[:, :2]).all(axis=1)]
            if len(boxes) > MAX_LESIONS:
                raise ImageError(data[name], f"{len(boxes)} lesion boxes, above the limit of {MAX_LESIONS} in one view")
            lesions[channel, : len(boxes)] = boxes
            placements[channel] = view.placement.numbers()
            return [f"{name}: {doubt}" for doubt in view.doubts]

        doubts = side_by_side(load, names)
        return {
            **data,
            "image": MetaTensor(torch.from_numpy(image), meta={"original_channel_dim": 0}),
            "lesions": torch.from_numpy(lesions),
            "placement": torch.from_numpy(placements),
            "doubts": "; ".join(chain(*doubts)),
            **({"displays": displays} if self.displays else {}),
        }

    def _prepare(self, path: str) -> PreparedView:
        if self._view_cache is None:
            return prepare_view(path, self.image_size, crop=self.crop)
        return self._view_cache.view(path, self.image_size, crop=self.crop, store=self.cache == "write")
