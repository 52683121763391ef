"""The classifier's input for each breast, on its way to embeddings.npy."""

from base64 import b64decode, b64encode
from collections.abc import Sequence

import numpy as np
import torch

from monai_mvfusion.files import StrPath, atomic_path


def as_text(embedding: torch.Tensor) -> str:
    """The form in which an embedding waits in a score, and so in the journal of an unfinished prediction."""
    return b64encode(embedding.cpu().numpy().astype("<f4").tobytes()).decode()


def write_embeddings(path: StrPath, texts: Sequence[str | None]) -> None:
    """A .npy file of float32 `[breasts, width]`. A breast with no embedding gets a row of NaN."""
    width = len(b64decode(next(filter(None, texts), ""))) // 4
    missing = np.full(width, np.nan, "<f4").tobytes()
    with atomic_path(path) as scratch, scratch.open("wb") as stream:
        header = {"descr": "<f4", "fortran_order": False, "shape": (len(texts), width)}
        np.lib.format.write_array_header_1_0(stream, header)
        stream.writelines(b64decode(text) if text else missing for text in texts)
