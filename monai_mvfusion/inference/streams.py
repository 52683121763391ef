"""Several breasts at a time, each on its own cores: threads that share a breast wait for each other at each layer."""

from concurrent.futures import ThreadPoolExecutor

import torch
from threadpoolctl import threadpool_limits

from monai_mvfusion.inference.precision import Runner

MOST_STREAMS = 4  # each needs about 0.2 GB
PIXELS_A_CALL = 2**18  # small images go together, or reading the weights would take longer than using them


class Streams:
    def __init__(self, runner: Runner, *, cores: int) -> None:
        self.runner, self.count = runner, min(cores, MOST_STREAMS)
        self._pool = ThreadPoolExecutor(self.count, initializer=_use_threads, initargs=(cores // self.count,))

    def __call__(self, image: torch.Tensor) -> torch.Tensor:
        together = min(PIXELS_A_CALL // image[0, 0].numel(), -(-len(image) // self.count))
        chunks = image.split(max(together, 1))
        if self.count == 1 or len(chunks) == 1:
            return torch.cat([self.runner(chunk) for chunk in chunks])
        return torch.cat(list(self._pool.map(self.runner, chunks)))


def _use_threads(count: int) -> None:
    torch.get_num_threads()  # PyTorch sets a new thread's count at its first call, which must come before ours
    threadpool_limits(count, user_api="openmp")  # for this thread alone, unlike `torch.set_num_threads`
