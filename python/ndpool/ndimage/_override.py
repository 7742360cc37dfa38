"""Makes SciPy's own functions run on ndpool.

Each keeps its identity and gets other code. So it makes no difference who has imported it already, or under what name.
"""

import inspect
import types
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import scipy.ndimage

from .._switch import Switch
from ._arguments import FUNCTIONS, ForScipy, bit_for_bit, has_nan

# SciPy is the faster for fewer cells than this, since its calls cost less.
SMALLEST = 8192
# Factors on that: its means take the least time for a cell, and its ranks on several axes the most.
_SMALLEST_MEAN, _SMALLEST_RANK = 5, 1 / 8
_RANKS = "median_filter", "rank_filter", "percentile_filter"
_SUMS = "uniform", "correlate", "convolve", "gaussian", "sobel", "prewitt", "laplace"
# After its first iteration, it looks only at the cells that have just changed.
_MOST_ITERATIONS = 32
_LONGEST_RANK_WINDOW = 25

# For each function that has been taken over, a copy of it as it was.
_originals: dict[types.FunctionType, types.FunctionType] = {}


def _serves(name: str, arguments: dict[str, Any]) -> bool:
    """Whether ndpool would give SciPy's result, and sooner."""
    x = arguments["input"]
    if not isinstance(x, np.ndarray) or not x.ndim or not x.size:
        return False
    factor = _SMALLEST_MEAN if name.startswith("uniform") else _SMALLEST_RANK if name in _RANKS and x.ndim > 1 else 1
    if x.size < SMALLEST * factor:
        return False
    if name.startswith("binary"):
        iterations = arguments.get("iterations", 1)
        return isinstance(iterations, (int, np.integer)) and int(iterations) <= _MOST_ITERATIONS
    if x.ndim == 1 and name in _RANKS:
        # Here it has a method of its own, which is fast for long windows and treats a footprint as a box.
        size, plain = arguments.get("size"), all(arguments.get(key) is None for key in ("footprint", "output"))
        if not (plain and isinstance(size, int) and size <= _LONGEST_RANK_WINDOW):
            return False
    # What a NaN does to its extremes and ranks depends on where it lies.
    return name.startswith(_SUMS) or not has_nan(np.asarray(x))


def _dispatcher(name: str, original: Callable[..., Any]) -> Callable[..., Any]:
    ours = FUNCTIONS[name]
    parameters = inspect.signature(ours).parameters

    def dispatch(*args: Any, **kwargs: Any) -> Any:
        arguments = dict(zip(parameters, args, strict=False)) | kwargs
        # A later SciPy may have more arguments.
        if "input" in arguments and arguments.keys() <= parameters.keys() and _serves(name, arguments):
            before = bit_for_bit.set(True)
            try:
                return ours(*args, **kwargs)
            except ForScipy:
                pass
            finally:
                bit_for_bit.reset(before)
        return original(*args, **kwargs)

    return dispatch


def _trampoline(*args: Any, _dispatch: Any, **kwargs: Any) -> Any:
    # This code runs with SciPy's globals, so what it calls must come as a default.
    return _dispatch(*args, **kwargs)


def _change(on: bool) -> None:
    for name in FUNCTIONS if on else []:
        function = inspect.unwrap(getattr(scipy.ndimage, name))
        original = types.FunctionType(function.__code__, function.__globals__, name, function.__defaults__)
        original.__kwdefaults__, _originals[function] = function.__kwdefaults__, original
        function.__signature__ = inspect.signature(function)
        function.__kwdefaults__ = {**(original.__kwdefaults__ or {}), "_dispatch": _dispatcher(name, original)}
        function.__code__ = _trampoline.__code__.replace(co_name=name)
    for function, original in [] if on else list(_originals.items()):
        function.__code__, function.__kwdefaults__ = original.__code__, original.__kwdefaults__
        function.__dict__.pop("__signature__", None)
        del _originals[function]


_switch = Switch(_change)


def enable() -> None:
    """Make `scipy.ndimage`'s filters and morphology run on ndpool, in the whole process.

    No bit of a result changes. So extremes and ranks of an input that has a NaN stay with SciPy, and so do calls for
    which SciPy is faster.
    """
    _switch.set(True)


def disable() -> None:
    """Give SciPy's functions their own code back."""
    _switch.set(False)


def is_enabled() -> bool:
    """Whether SciPy's functions run on ndpool."""
    return _switch.is_on


def enabled() -> AbstractContextManager[None]:
    """`enable()` within a `with` block. When the last open block ends, things are as they were before the first."""
    return _switch.block()
