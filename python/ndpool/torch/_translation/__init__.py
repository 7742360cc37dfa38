"""The second of the two ways: a call as PyTorch's own operators, for a tensor that something watches or owns.

That is an exporter, `torch.func`, a subclass with its own operators, or another device. Sizes may be symbols, and
values unknown, so nothing here branches on either. If PyTorch is asked to be deterministic, it can be in all of this.
"""

from .general import only_in_windows, translated
from .namesakes import namesake
from .picks import picked_gradient
from .regions import translated_regions

__all__ = ["namesake", "only_in_windows", "picked_gradient", "translated", "translated_regions"]
