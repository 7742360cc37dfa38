"""RoI align and RoI pool, with torchvision's arguments."""

from collections.abc import Sequence
from typing import Any, NamedTuple, SupportsIndex

import numpy as np
from numpy.typing import ArrayLike

from ._arrays import as_array
from ._native import Regions
from ._types import Array, Size
from ._vjp import Traced


def roi_align(
    input: ArrayLike,
    boxes: ArrayLike | Sequence[ArrayLike],
    output_size: Size,
    spatial_scale: float = 1.0,
    sampling_ratio: SupportsIndex = -1,
    aligned: bool = False,
) -> Any:
    """Pool each box to a grid of bins, each the mean of linearly interpolated samples.

    Args:
        input: Floats of shape `(N, C, H, W)`, or with one or three axes in place of `H, W`.
        boxes: `(K, 5)`, each row an image's number and then `x1, y1, x2, y2`. Or a list with an `(L, 4)` array for each
            image. In 1-D and 3-D too, a corner has the last axis first.
        output_size: The bins along each axis.
        spatial_scale: What turns a box's coordinates into cells.
        sampling_ratio: A bin's samples along each axis. By default it has one for each cell that it spans.
        aligned: Whether a cell's centre lies half a cell past its index, as in Detectron2.

    Returns:
        An array of shape `(K, C, *output_size)`.

    Examples:
        >>> image = np.arange(16.0).reshape(1, 1, 4, 4)
        >>> ndpool.roi_align(image, [[0, 0, 0, 4, 2]], (1, 2), aligned=True).tolist()
        [[[[2.5, 4.5]]]]
    """
    return _pooled(Regions(output_size, spatial_scale, (sampling_ratio, aligned)), False, input, boxes)


def roi_pool(
    input: ArrayLike, boxes: ArrayLike | Sequence[ArrayLike], output_size: Size, spatial_scale: float = 1.0
) -> Any:
    """Round each box to whole cells, and pool it to a grid of maxima. The arguments are those of `roi_align`.

    A bin is NaN if one of its cells is, and 0 if it has none.

    Examples:
        >>> image = np.arange(16.0).reshape(1, 1, 4, 4)
        >>> ndpool.roi_pool(image, [[0, 0, 0, 3, 1]], (1, 2)).tolist()
        [[[[5.0, 7.0]]]]
    """
    return _pooled(Regions(output_size, spatial_scale, None), True, input, boxes)


def is_list_of_images(boxes: Any) -> bool:
    """Whether boxes are an array for each image, and not rows."""
    return isinstance(boxes, (list, tuple)) and all(np.ndim(entry) != 1 or len(entry) == 0 for entry in boxes)


def check_boxes_of_image(number: int, shape: Sequence[int], rank: int) -> None:
    corners = 2 * (rank - 2)
    if tuple(shape) != (0,) and (len(shape) != 2 or shape[1] != corners):
        raise ValueError(f"the boxes of image {number} have shape {list(shape)}, but must have (L, {corners})")


def _rows(boxes: Any, rank: int) -> Array:
    if not is_list_of_images(boxes):
        return np.asarray(as_array(boxes, "boxes"), np.float64)
    rows = [np.empty((0, max(2 * rank - 3, 1)))]
    for number, entry in enumerate(boxes):
        own = np.asarray(as_array(entry, "boxes"), np.float64)
        check_boxes_of_image(number, own.shape, rank)
        rows += [np.insert(own, 0, number, 1)] if len(own) else []
    return np.concatenate(rows)


def _addressable(array: Array, dtype: np.dtype[Any]) -> Array:
    return np.require(array, dtype.newbyteorder("="), "A")


def _batch(array: Array) -> tuple[int, list[int]]:
    return array.ctypes.data, [stride // array.itemsize for stride in array.strides]


class _Call(NamedTuple):
    """It is also what `vjp` keeps of the call."""

    regions: Regions
    x: Array
    rows: Array
    shape: tuple[int, ...]
    indices: Array | None
    # Bins have no taps to weight.
    kernel_size: Sequence[int] = ()

    def run(self, backward: bool, images: Array, values: Array) -> None:
        arrays = _batch(images), _batch(values), None if self.indices is None else _batch(self.indices)
        self.regions.run(None, self.x.dtype.name, self.x.shape, self.rows, backward, arrays)

    def has(self, wrt: str) -> bool:
        return wrt == "input"

    def backward(self, dy: Array, wrt: str) -> Array:
        if wrt != "input":
            raise TypeError(f"regions have only the gradient of the input, not of {wrt!r}")
        if dy.shape != self.shape:
            raise ValueError(f"the gradient has shape {list(dy.shape)}, but the result has {list(self.shape)}")
        gradient = np.empty_like(self.x)
        self.run(True, gradient, _addressable(dy, self.x.dtype))
        return gradient


def _pooled(regions: Regions, has_indices: bool, input: Any, boxes: Any) -> Any:
    traced = input if isinstance(input, Traced) else None
    x = as_array(traced.value if traced else input, "the input")
    x, rows = _addressable(x, x.dtype), _rows(boxes, x.ndim)
    y = np.empty_like(x, shape=regions.shape(x.dtype.name, x.shape, rows.shape))
    # The caller may change its boxes, or reshape its input, before it asks for the gradient.
    call = _Call(
        regions, x.view(), rows.copy(), y.shape, np.empty_like(y, np.int32) if traced and has_indices else None
    )
    call.run(False, x, y)
    return Traced(y, (*traced.calls, call)) if traced else y
