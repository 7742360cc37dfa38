"""Makes the functions of SciPy and scikit-image run on ndpool."""

from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import numpy as np

from .._enable import state_for
from .._takeover import SMALL, Takeover, Target, require
from .._types import Array, NanPolicy
from . import _others, _rank
from ._arguments import bit_for_bit, has_nan
from ._calls import FUNCTIONS, SCIPY, by_name, has_gaps, omitting_nans, takes_nan_policy

# SciPy is the faster for fewer cells than this, since its calls cost less.
SMALLEST = 8192
# Factors on that: its means take the least time for a cell, and its ranks on several axes the most.
_SMALLEST_MEAN, _SMALLEST_RANK = 5, 1 / 8
_RANKS = "median_filter", "rank_filter", "percentile_filter"
_SUMS = "uniform", "correlate", "convolve", "gaussian", "sobel", "prewitt", "laplace"
# After its first iteration, it looks only at the cells that have just changed.
_MOST_ITERATIONS = 32
_LONGEST_RANK_WINDOW = 25


def _require_size(name: str, x: Any) -> None:
    require(isinstance(x, np.ndarray), "the input is no NumPy array")
    factor = _SMALLEST_MEAN if name.startswith("uniform") else _SMALLEST_RANK if name in _RANKS and x.ndim > 1 else 1
    require(x.ndim and x.size and x.size >= SMALLEST * factor, SMALL)


def _require_gain(name: str, arguments: dict[str, Any]) -> None:
    """Declines unless ndpool would give SciPy's result, and sooner."""
    x = arguments["input"]
    if name.startswith("binary"):
        iterations = arguments.get("iterations", 1)
        require(isinstance(iterations, (int, np.integer)) and iterations <= _MOST_ITERATIONS, "it has many iterations")
    elif not name.startswith(_SUMS):
        if x.ndim == 1 and name in _RANKS:
            # Here it has a method of its own, which is fast for long windows and treats a footprint as a box.
            size, plain = arguments.get("size"), all(arguments.get(key) is None for key in ("footprint", "output"))
            require(plain and isinstance(size, int) and size <= _LONGEST_RANK_WINDOW, "it is fast along one line")
        # What a NaN does to its extremes and ranks depends on where it lies.
        require(not has_nan(np.asarray(x)), "the input has NaNs, and there is no nan_policy")


def _filter(name: str, /, *args: Any, **kwargs: Any) -> Array:
    policy = switch.state if isinstance(switch.state, str) and takes_nan_policy(name) else None
    if not policy:
        _require_size(name, args[0] if args else kwargs.get("input"))
    require("nan_policy" not in kwargs)
    arguments = by_name(name, args, kwargs)
    if policy:
        if has_gaps(arguments):
            return omitting_nans(name, arguments) if policy == "omit" else FUNCTIONS[name](**arguments)
        _require_size(name, arguments["input"])
    _require_gain(name, arguments)
    before = bit_for_bit.set(True)
    try:
        return FUNCTIONS[name](**arguments)
    finally:
        bit_for_bit.reset(before)


def _medfilt2d(*args: Any, **kwargs: Any) -> Array:
    return _filter("median_filter", **_others.as_median_filter(*args, **kwargs))


switch = Takeover(
    [
        *(Target(SCIPY, "scipy.ndimage", name, f"scipy.ndimage.{name}", partial(_filter, name)) for name in FUNCTIONS),
        Target(SCIPY, "scipy.signal", "medfilt2d", "scipy.signal.medfilt2d", _medfilt2d),
        *_others.TARGETS,
        *_rank.TARGETS,
    ]
)


def enable(*, nan_policy: NanPolicy | None = None) -> None:
    """Make the filters and morphology of SciPy and scikit-image run on ndpool, in the whole process.

    Calls that ndpool cannot match, or would do more slowly, stay with those libraries.

    Args:
        nan_policy: By default no bit of a result changes, so extremes and ranks of an input that has a NaN stay with
            SciPy. With "propagate" just the windows that hold a NaN give NaN, and with "omit" NaNs take no part.
    """
    switch.set(state_for(nan_policy))


def disable() -> None:
    """Give those functions their own code back."""
    switch.set(False)


def is_enabled() -> bool:
    """Whether those functions run on ndpool."""
    return bool(switch.state)


def enabled(*, nan_policy: NanPolicy | None = None) -> AbstractContextManager[None]:
    """`enable()` within a `with` block. When the last open block ends, things are as they were before the first."""
    return switch.block(state_for(nan_policy))
