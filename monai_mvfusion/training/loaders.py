"""Batches of breasts, read on threads while the network works. Threads need no fork and no copies between processes."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import torch
from monai.data import Dataset

from monai_mvfusion.errors import ImageError, InputError
from monai_mvfusion.parallel import thread_map
from monai_mvfusion.training import distributed
from monai_mvfusion.training.hardware import Hardware

Batch = dict[str, Any]

MOST_READERS = 8  # each holds a breast at full size; further cores share the decoding of those


class ScoringLoader:
    """Each breast of this process's shard once, in order, with no padding.

    A batch has all that the dataset's transform outputs: tensors and `label` stacked, and other values, such as a
    varying number of boxes, as lists. It also has `index` (places in `dataset.data`) and `errors` (the `ImageError`
    of each breast that could not be read, and whose tensors are zeros).

    Args:
        image_size: lets an unreadable breast pass as a blank. Without it, such a breast stops the work.
    """

    def __init__(
        self, dataset: Dataset, *, batch_size: int, hardware: Hardware, image_size: Sequence[int] | None = None
    ) -> None:
        self.dataset, self.batch_size, self.hardware, self.image_size = dataset, batch_size, hardware, image_size

    def order(self) -> Sequence[int]:
        return range(distributed.rank(), len(self.dataset), distributed.world_size())

    def __len__(self) -> int:
        return math.ceil(len(self.order()) / self.batch_size)

    def __iter__(self) -> Iterator[Batch]:
        workers = min(self.hardware.cores, MOST_READERS)
        # Not `dataset[index]`, whose wrapper logs an error at length and retypes it.
        transforms = self.dataset.transform.flatten().transforms  # type: ignore[union-attr]
        read = partial(self._read, transforms)
        breasts = thread_map(read, self.order(), workers=workers, ahead=self.batch_size + workers)
        while chunk := list(islice(breasts, self.batch_size)):
            indices, items, errors = zip(*chunk, strict=True)
            keys = dict.fromkeys(key for item in items for key in item)
            batch = {key: self._collate(key, [item.get(key) for item in items], errors) for key in keys}
            yield batch | {"index": indices, "errors": errors}

    def _read(self, transforms: Sequence[Any], index: int) -> tuple[int, Batch, ImageError | None]:
        item = source = self.dataset.data[index]
        try:
            for transform in transforms:
                item = transform(item)
        except ImageError as error:
            if self.image_size is None:
                raise
            # A fresh error holds no traceback, and so no decoded pixels.
            return index, source | {"image": torch.zeros(2, *self.image_size)}, ImageError(error.path, error.reason)
        return index, item, None

    def _collate(self, key: str, values: list[Any], errors: Sequence[ImageError | None]) -> Any:
        tensors = [value for value, error in zip(values, errors, strict=True) if torch.is_tensor(value) and not error]
        model = next(filter(torch.is_tensor, [*tensors, *values]), None)
        if model is None:
            return torch.tensor(values) if key == "label" and None not in values else values
        values = [torch.zeros_like(model) if error else value for value, error in zip(values, errors, strict=True)]
        if not all(torch.is_tensor(value) and value.shape == model.shape for value in values):
            raise InputError(f"{key!r} must be a tensor of one shape for every breast. If it varies, make it a list.")
        shape, layout = (len(values), *model.shape), (0, *(axis + 1 for axis in model.dim_order()))
        stacked = torch.empty_permuted(shape, layout, dtype=model.dtype, pin_memory=self.hardware.is_cuda)
        for row, value in zip(stacked, values, strict=True):
            row.copy_(value.as_subclass(torch.Tensor))
        return stacked


class TrainingLoader(ScoringLoader):
    """Full batches in an order that depends only on `seed` and `epoch`, so that a resumed run sees the same ones.

    Args:
        batch_size: breasts a step over all processes together.
        balance: draw both classes equally often.
    """

    def __init__(self, dataset: Dataset, *, batch_size: int, hardware: Hardware, seed: int, balance: bool) -> None:
        super().__init__(dataset, batch_size=batch_size // distributed.world_size(), hardware=hardware)
        self.seed, self.balance, self.epoch = seed, balance, 1

    def order(self) -> Sequence[int]:
        step = self.batch_size * distributed.world_size()
        draws = math.ceil(len(self.dataset) / step) * step
        rng = np.random.default_rng([self.seed, self.epoch])
        labels = np.array([item["label"] if self.balance else 0 for item in self.dataset.data])
        pools = [np.flatnonzero(labels == label) for label in np.unique(labels)]
        # Cycling through a pool repeats no breast before all of its class have been seen.
        drawn = np.concatenate([np.resize(rng.permutation(pool), math.ceil(draws / len(pools))) for pool in pools])
        return rng.permutation(drawn)[distributed.rank() : draws : distributed.world_size()].tolist()
