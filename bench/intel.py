"""Intel's IPP as a peer, where it is installed. Each function gives the call to time, or `None` if IPP has none.

Its scratch is made beforehand, and its result within the call, as ndpool's is.
"""

import ctypes
import functools
import sys
import tempfile
from pathlib import Path

import numpy as np

# The suffix of a function for each type, and the type's number in `IppDataType`.
_TYPES = {"uint8": ("8u", 1), "uint16": ("16u", 5), "float32": ("32f", 13), "float64": ("64f", 19)}
_BORDER_REPLICATE, _AREA_INTERPOLATION = 1, 8


class _Pair(ctypes.Structure):
    """An `IppiSize` or an `IppiPoint`."""

    _fields_ = (("x", ctypes.c_int), ("y", ctypes.c_int))


@functools.cache
def _libraries():
    files = sorted(Path(sys.prefix, "lib").glob("libipp*.so.12"))
    if not files:
        return []
    # They load each other from their own folder, by longer names than their wheel gives them.
    folder = Path(tempfile.mkdtemp())
    for file, suffix in ((file, suffix) for file in files for suffix in ("", ".1")):
        (folder / (file.name + suffix)).symlink_to(file)
    parts = "core", "vm", "s", "i"
    loaded = [ctypes.CDLL(str(folder / f"libipp{part}.so.12.1"), ctypes.RTLD_GLOBAL) for part in parts]
    loaded[0].ippInit()
    return loaded


def _call(name, *arguments):
    library = next(own for own in _libraries() if hasattr(own, name))
    pointers = (own.ctypes.data_as(ctypes.c_void_p) if isinstance(own, np.ndarray) else own for own in arguments)
    if (status := getattr(library, name)(*pointers)) < 0:
        raise RuntimeError(f"{name} gave the status {status}")


def _scratch(query, *arguments, answers=1):
    """As many bytes as the query's first answer asks for."""
    sizes = np.zeros((answers, 1), np.intc)
    _call(query, *arguments, *sizes)
    return np.zeros(sizes[0, 0] + 64, np.uint8)


def _size(shape):
    return _Pair(shape[1], shape[0])


def _on_image(name, x, shape, *rest):
    def run():
        y = np.empty(shape, x.dtype)
        _call(name, x, x.strides[0], y, y.strides[0], *rest)
        return y

    return run


def square_filter(kind, x, side):
    """`kind` is "Median", "Max" or "Box"."""
    if not _libraries() or x.ndim != 2 or x.dtype.name not in list(_TYPES)[:3]:
        return None
    (suffix, number), sizes = _TYPES[x.dtype.name], (_size(x.shape), _Pair(side, side))
    scratch = _scratch(f"ippiFilter{kind}BorderGetBufferSize", *sizes, number, 1)
    constant = None if kind == "Box" else np.ctypeslib.as_ctypes_type(x.dtype)()
    return _on_image(f"ippiFilter{kind}Border_{suffix}_C1R", x, x.shape, *sizes, _BORDER_REPLICATE, constant, scratch)


def area_resize(x, size):
    """For RGB bytes."""
    if not _libraries():
        return None
    sizes = _size(x.shape), _size(size)
    plan = _scratch("ippiResizeGetSize_8u", *sizes, _AREA_INTERPOLATION, 0, answers=2)
    _call("ippiResizeSuperInit_8u", *sizes, plan)
    scratch = _scratch("ippiResizeGetBufferSize_8u", plan, sizes[1], 3)
    return _on_image("ippiResizeSuper_8u_C3R", x, (*size, 3), _Pair(0, 0), sizes[1], plan, scratch)


def rolling_median(x, window):
    if not _libraries():
        return None
    suffix, number = _TYPES[x.dtype.name]
    scratch = _scratch("ippsFilterMedianGetBufferSize", window, number)
    return lambda: _call(f"ippsFilterMedian_{suffix}", x, np.empty_like(x), len(x), window, None, None, scratch)
