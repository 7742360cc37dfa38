"""The core's random numbers, so that a seed gives the same draws in both ways."""

from typing import Any

import torch
from torch import Tensor

_WORD = 2**32 - 1
_ROTATIONS = (13, 15, 26, 6), (17, 29, 16, 24)


def fractions(seed: Any, positions: Tensor, dtype: torch.dtype) -> Any:
    """A number in `[0, 1)` for each position: Threefry-2x32 with 20 rounds, on words of 32 bits in int64."""
    low, high = seed & _WORD, (seed >> 32) & _WORD
    keys = low, high, low ^ high ^ 0x1BD11BDA
    a, b = (positions + low) & _WORD, ((positions >> 32) + high) & _WORD
    for step in range(1, 6):
        for bits in _ROTATIONS[1 - step % 2]:
            a = (a + b) & _WORD
            b = (((b << bits) & _WORD) | (b >> (32 - bits))) ^ a
        a, b = (a + keys[step % 3]) & _WORD, (b + keys[(step + 1) % 3] + step) & _WORD
    if dtype == torch.float64:
        return ((a << 21) | (b >> 11)).to(dtype) * 2.0**-53
    return (a >> 8).to(dtype) * 2.0**-24
