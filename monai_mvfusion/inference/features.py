"""Compute what a frozen backbone makes of each view once, and read it from the cache from then on."""

import hashlib
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np
import torch
from monai.transforms import Transform

from monai_mvfusion import __version__
from monai_mvfusion.cohort.datalist import VIEWS, Item
from monai_mvfusion.errors import ImageError
from monai_mvfusion.imaging.cache.features import FeatureCache
from monai_mvfusion.inference.streams import Streams
from monai_mvfusion.networks import MultiViewFusionNet
from monai_mvfusion.networks.finder import summarise
from monai_mvfusion.networks.folded import fold
from monai_mvfusion.parallel import thread_map
from monai_mvfusion.progress import progress_bar
from monai_mvfusion.training import Hardware, distributed

_LARGEST_HALF = torch.finfo(torch.float16).max

# By a breast's paths: the keys of its views in the cache, and all else that loading it gave.
Known = dict[tuple[str | None, ...], tuple[list[str], Item]]
_shared: ContextVar[tuple[FeatureCache, dict[bytes, Known]] | None] = ContextVar("shared", default=None)


@contextmanager
def loading_each_breast_once() -> Iterator[None]:
    """A block in which every `LoadFeaturesd` has the same `load`, so none repeats it for a breast that one has seen."""
    token = _shared.set((FeatureCache(), {}))
    try:
        yield
    finally:
        _shared.reset(token)


class LoadFeaturesd(Transform):
    """Like `load`, but "image" holds the Coarse maps `[2, C, h, w]` in float16, and "summary" their `summarise`.

    A missing view gets the other's maps. An entry of the cache is named by the backbone's weights and the view's
    prepared pixels, so it cannot be stale, and all folds, seeds and data lists share it.

    Args:
        load: the transform from a breast to its `image`. It runs once for each breast, so it must not be random.
        network: its `coarse` part must not change from the first call on, for as long as `enabled` is true.
    """

    def __init__(self, load: Callable[[Item], Any], network: MultiViewFusionNet, hardware: Hardware) -> None:
        self.load, self.network, self.hardware = load, network, hardware
        self.enabled = True
        self._cache, self._known_by_backbone = _shared.get() or (FeatureCache(), {})
        self._lock = threading.Lock()

    def __call__(self, data: Mapping[Any, Any]) -> Item:
        item = dict(data)
        if not self.enabled:
            return self.load(item)
        known = self._known.get(_paths(item))
        entries = [self._cache.read(key) for key in known[0]] if known else [None]
        if None in entries:
            entries = self._entries(self._views(item))
        maps, summaries = (np.stack([entries[0][part], entries[-1][part]]) for part in (0, 1))  # type: ignore[index]
        features = {"image": torch.from_numpy(maps).permute(0, 3, 1, 2), "summary": torch.from_numpy(summaries).float()}
        return item | self._known[_paths(item)][1] | features

    def of_images(self, images: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The maps and the summaries of a batch `[B, 2, H, W]` that is already loaded, in float32 on its device."""
        images = images.as_subclass(torch.Tensor)
        views = [view if view.any() else pair[1 - at] for pair in images.cpu() for at, view in enumerate(pair)]
        keys = [self._key(view) for view in views]
        entries = dict(zip(dict.fromkeys(keys), self._entries(dict(zip(keys, views, strict=True))), strict=True))
        parts = (np.stack([entries[key][part] for key in keys]) for part in (0, 1))
        maps, summaries = (torch.from_numpy(part).to(images.device).float() for part in parts)
        return maps.permute(0, 3, 1, 2).unflatten(0, (-1, 2)), summaries.unflatten(0, (-1, 2))

    def prepare(self, items: Sequence[Item]) -> None:
        """Fill the cache with these breasts, in batches. Under torchrun each process takes a share."""

        def missing(item: Item) -> dict[str, torch.Tensor]:
            if _paths(item) in self._known:
                return {}
            try:
                return {key: view for key, view in self._views(item).items() if not self._cache.read(key)}
            except ImageError:  # whoever loads this breast will hear of it
                return {}

        mine = items[distributed.rank() :: distributed.world_size()]
        step = 16 if self.hardware.is_cuda else 4
        breasts = thread_map(missing, mine, ahead=2 * step)
        with progress_bar("Computing features", total=len(mine), unit="breast") as bar:
            # What finds no room in the cache is computed whenever it is needed.
            while not self._cache.is_full and (chunk := list(islice(breasts, step))):
                self._compute({key: view for views in chunk for key, view in views.items()})
                bar.update(len(chunk))
        distributed.gather(None)

    def _views(self, item: Item) -> dict[str, torch.Tensor]:
        """The prepared pixels of the breast's views, by their keys in the cache."""
        loaded = self.load(item)
        image = loaded.pop("image").as_subclass(torch.Tensor).contiguous()
        views = {self._key(view): view for name, view in zip(VIEWS, image, strict=True) if item.get(name)}
        self._known[_paths(item)] = list(views), {key: new for key, new in loaded.items() if new is not item.get(key)}
        return views

    def _key(self, view: torch.Tensor) -> str:
        digest = hashlib.sha256(self._backbone + ascii(view.shape).encode())
        digest.update(view.contiguous().numpy().data)
        return digest.hexdigest()[:40]

    def _entries(self, views: dict[str, torch.Tensor]) -> list[Any]:
        found = {key: self._cache.read(key) for key in views}
        return list((found | self._compute({key: views[key] for key in views if not found[key]})).values())

    def _compute(self, views: dict[str, torch.Tensor]) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        if not views:
            return {}
        with self._lock:  # the network spreads over the cores by itself
            maps = self._encode(torch.stack(list(views.values())).unsqueeze(1).to(self.hardware.device))
            maps = maps.clamp(-_LARGEST_HALF, _LARGEST_HALF)
            parts = [part.half().cpu().numpy() for part in (maps.permute(0, 2, 3, 1), summarise(maps))]
        entries = dict(zip(views, zip(*parts, strict=True), strict=True))
        for key, entry in entries.items():
            self._cache.write(key, *entry)
        return entries

    @property
    def _known(self) -> Known:
        return self._known_by_backbone.setdefault(self._backbone, {})

    @cached_property
    def _backbone(self) -> bytes:
        """A hash of all that decides a view's features, other than its pixels. A release may compute them otherwise."""
        network = self.network
        facts = network.coarse, network.mean, network.deviation, network.skips_air, network.equalises
        digest = hashlib.sha256(f"{__version__} {facts} {network.finder is None} {self.hardware.dtype}".encode())
        for weight in network.coarse.state_dict().values():
            digest.update(weight.cpu().contiguous().numpy().data)
        return digest.digest()

    @cached_property
    def _encode(self) -> Callable[[torch.Tensor], torch.Tensor]:
        encode: Any = fold(self.network, self.hardware.dtype).encode
        if self.hardware.is_cuda:
            return encode
        return Streams(encode, cores=min(self.hardware.cores, torch.get_num_threads()))


def _paths(item: Item) -> tuple[str | None, ...]:
    return tuple(item.get(view) for view in VIEWS)
