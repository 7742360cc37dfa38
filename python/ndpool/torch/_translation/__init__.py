"""The second of the two ways: a call as PyTorch's own operators, for a tensor that something watches or owns.

That is a compiler, an exporter, `torch.func`, a subclass or another device. Sizes may be symbols, and values unknown,
so nothing here branches on either.
"""

from .general import check, only_in_windows, picked_gradient, translated
from .namesakes import namesake
from .regions import translated_regions

__all__ = ["check", "namesake", "only_in_windows", "picked_gradient", "translated", "translated_regions"]
