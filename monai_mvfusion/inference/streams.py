"""Several breasts at a time, each on its own cores: threads that share a breast wait for each other at each layer."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Generic, TypeVar

import torch
from threadpoolctl import threadpool_limits

from monai_mvfusion.inference.outputs import Outputs

MOST_STREAMS = 4  # each needs about 0.2 GB
PIXELS_A_CALL = 2**18  # small images go together, or reading the weights would take longer than using them

Result = TypeVar("Result", torch.Tensor, Outputs)


class Streams(Generic[Result]):
    def __init__(self, runner: Callable[[torch.Tensor], Result], *, cores: int) -> None:
        self.runner: Callable[[torch.Tensor], Result] = runner
        self.count = min(cores, MOST_STREAMS)
        self._pool = ThreadPoolExecutor(self.count, initializer=_use_threads, initargs=(cores // self.count,))

    def __call__(self, image: torch.Tensor) -> Result:
        together = min(PIXELS_A_CALL // image[0, 0].numel(), -(-len(image) // self.count))
        chunks = image.split(max(together, 1))
        spread = map if self.count == 1 or len(chunks) == 1 else self._pool.map
        parts = list(spread(self.runner, chunks))
        if isinstance(parts[0], dict):
            return {name: torch.cat([part[name] for part in parts]) for name in parts[0]}
        return torch.cat(parts)


def _use_threads(count: int) -> None:
    torch.get_num_threads()  # PyTorch sets a new thread's count at its first call, which must come before ours
    threadpool_limits(count, user_api="openmp")  # for this thread alone, unlike `torch.set_num_threads`
