"""What all the functions do before they read their arguments, and when ndpool declines a call."""

import functools
import inspect
import math
from collections.abc import Callable
from typing import Any, ParamSpec

import numpy as np
import scipy.ndimage

from .._enable import state_for
from .._takeover import Declined, Library
from .._types import Array
from ._arguments import has_nan, omits_nans

_P = ParamSpec("_P")

SCIPY = Library("scipy", (1, 15), (1, 99))
SKIMAGE = Library("skimage", (0, 25), (0, 26))


def has_gaps(arguments: dict[str, Any]) -> bool:
    """Whether a call meets a NaN: in its input, or past the edges of that."""
    x, cval = np.asarray(arguments["input"]), arguments.get("cval")
    is_nan = isinstance(cval, (float, np.floating)) and math.isnan(cval)
    if is_nan and "constant" in str(arguments.get("mode")):
        return True
    return bool(
        x.ndim and x.size and (has_nan(x) if x.dtype.char in "fd" else x.dtype.kind in "fc" and np.isnan(x).any())
    )


def omitting_nans(name: str, arguments: dict[str, Any]) -> Array:
    before = omits_nans.set(True)
    try:
        return FUNCTIONS[name](**arguments)
    except Declined as declined:
        cause = f"{name} has NaNs to omit, which SciPy cannot do, but {declined}"
    finally:
        omits_nans.reset(before)
    raise ValueError(cause)


# By name, each function without its way back to SciPy.
FUNCTIONS: dict[str, Callable[..., Array]] = {}


def by_name(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    """The arguments of a call that would not fail for their number or names."""
    try:
        bound = _signature(name).bind(*args, **kwargs).arguments
    except TypeError as error:
        raise Declined(str(error)) from None
    more: dict[str, Any] = bound.pop("kwargs", {})
    return bound | more


@functools.cache
def _signature(name: str) -> inspect.Signature:
    return inspect.signature(FUNCTIONS[name])


def takes_nan_policy(name: str) -> bool:
    return "nan_policy" in _signature(name).parameters


def like_scipy(function: Callable[_P, Array]) -> Callable[_P, Array]:
    """Makes a function hand what it cannot do to its namesake in SciPy, and see to its `nan_policy` if it has one."""
    name = function.__name__
    FUNCTIONS[name] = function

    @functools.wraps(function)
    def public(*args: _P.args, **kwargs: _P.kwargs) -> Array:
        policy: Any = kwargs.pop("nan_policy", None) if takes_nan_policy(name) else None
        try:
            if state_for(policy) == "omit" and has_gaps(arguments := by_name(name, args, kwargs)):
                return omitting_nans(name, arguments)
            return function(*args, **kwargs)
        except Declined:
            pass
        result: Array = getattr(scipy.ndimage, name)(*args, **kwargs)
        return result

    public.__module__ = "ndpool.ndimage"
    public.__doc__ = f"{function.__doc__}\n\nThe arguments and the result are those of `scipy.ndimage.{name}`."
    if takes_nan_policy(name):
        public.__doc__ += '\nA window with a NaN gives NaN, unless `nan_policy` is "omit": then NaNs take no part.'
    return public
