"""Find the images that are copies of one another, though inverted, mirrored, turned, resized or saved with loss."""

import base64
from collections.abc import Sequence

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from monai_mvfusion.imaging.fingerprints import SIGNATURE_SIDE

MOST_DIFFERENT_BITS = 0.15
"""Copies differ in a smaller share of their signatures. docs/your-data.md has what was measured on real images."""

_ROUNDS = 48
_KEY_BYTES, _MOST_DIFFERENT_KEY_BITS = 8, 14
_CHUNK = 4096
_QUARTER_BITS = SIGNATURE_SIDE**2 // 4
# A signature has four quarters: its even or odd rows, by its even or odd columns. Mirroring an image flips every bit in
# two quarters and none in the others, and inverting it flips all four.
_MIRRORINGS = np.array([[1, 1, 1, 1], [1, -1, 1, -1], [1, 1, -1, -1], [1, -1, -1, 1]])


def lookalike_groups(signatures: Sequence[str]) -> list[int]:
    """A number for each signature, from 0 up, that is the same for copies of one image.

    Comparing all pairs would take quadratic time. Each round instead sorts the signatures by some of their bits and
    compares neighbours. Copies agree in most bits, so they come next to each other in some round.
    """
    if len(signatures) < 2:
        return [0] * len(signatures)
    rng = np.random.default_rng(0)
    quarters = _quarters(signatures, rng.permutation(_QUARTER_BITS))
    groups = np.arange(len(signatures))
    for number in range(_ROUNDS):
        chosen = quarters[:, number % 4].take(rng.permutation(quarters.shape[2])[:_KEY_BYTES], axis=1)
        keys = chosen.view(">u8")[:, 0].astype(np.uint64)
        keys = np.minimum(keys, ~keys)  # The same for a quarter and its flipped self.
        order = np.argsort(keys, kind="stable")
        close = np.bitwise_count(keys[order[:-1]] ^ keys[order[1:]]) <= _MOST_DIFFERENT_KEY_BITS
        neighbours = np.stack([order[:-1][close], order[1:][close]])
        neighbours = neighbours[:, np.not_equal(*groups[neighbours // 2])]
        alike = _difference(*quarters[neighbours]) <= MOST_DIFFERENT_BITS
        if (pairs := groups[neighbours[:, alike] // 2]).size:
            groups = components(pairs, len(groups))[groups]
    return groups.tolist()


def components(pairs: np.ndarray, count: int) -> np.ndarray:
    """A number for each of `count` things, from 0 up, that is the same for those joined by a column of `pairs`."""
    graph = coo_array((np.ones(pairs.shape[1]), tuple(pairs)), shape=(count, count))
    return connected_components(graph, directed=False)[1]


def _quarters(signatures: Sequence[str], shuffle: np.ndarray) -> np.ndarray:
    """Bytes [2 * signatures, 4, 32]: each signature, and then that of its image turned on its side.

    Neighbouring bits often agree, so they are shuffled to make each byte tell more.
    """
    chunks = []
    for start in range(0, len(signatures), _CHUNK):
        packed = np.frombuffer(b"".join(map(base64.b64decode, signatures[start : start + _CHUNK])), np.uint8)
        bits = np.unpackbits(packed).reshape(-1, SIGNATURE_SIDE, SIGNATURE_SIDE)
        both = np.stack([bits, bits.transpose(0, 2, 1)], axis=1).reshape(-1, SIGNATURE_SIDE, SIGNATURE_SIDE)
        quarters = np.stack([both[:, row::2, column::2] for row in (0, 1) for column in (0, 1)], axis=1)
        chunks.append(np.packbits(quarters.reshape(-1, 4, _QUARTER_BITS).take(shuffle, axis=2), axis=2))
    return np.concatenate(chunks)


def _difference(ones: np.ndarray, others: np.ndarray) -> np.ndarray:
    """The share of bits in which each pair differs, under the mirroring and inversion that fit it best."""
    differing = np.bitwise_count((ones ^ others).view(np.uint64)).sum(axis=2, dtype=np.int64)
    agreement = np.abs((_QUARTER_BITS - 2 * differing) @ _MIRRORINGS.T).max(axis=1) / (4 * _QUARTER_BITS)
    return (1 - agreement) / 2
