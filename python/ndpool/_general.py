"""Any reduction over any axes."""

from typing import Any, Literal, SupportsIndex, TypedDict, Unpack, overload

from numpy.typing import ArrayLike

from ._call import call, operands_if_any
from ._offsets import count_windows
from ._types import Array, AxisWeights, Bins, DType, Indices, Method, Middle, Op, OutputSize, Padding, PaddingMode, Size
from ._weights import kernel_of_weights, read_axis_weights


class Options(TypedDict, total=False):
    """The keywords that `pool` and `global_pool` share."""

    dtype: DType
    out: Array | None
    mask: ArrayLike | None
    skip_nan: bool
    min_count: SupportsIndex | None
    empty: float | None
    count_include_pad: bool | None
    divisor_override: SupportsIndex | None
    p: float | None
    eps: float | None
    weights: ArrayLike | None
    cell_weights: ArrayLike | None
    training: bool | None
    seed: SupportsIndex | None
    median: Middle | None
    ddof: SupportsIndex | None
    q: float | None
    method: Method | None


class WindowOptions(Options, total=False):
    output_size: OutputSize | None
    bins: Bins
    footprint: ArrayLike | None
    offsets: ArrayLike | None
    axis_weights: AxisWeights | None
    padding_mode: PaddingMode
    padding_value: float
    axes: Size | None


@overload
def pool(
    x: ArrayLike, op: Op, kernel_size: Size | None = None, stride: Size | None = None, padding: Padding = 0,
    dilation: Size = 1, ceil_mode: bool = False, *, return_indices: Literal[False] = False,
    **options: Unpack[WindowOptions],
) -> Array: ...  # fmt: skip
@overload
def pool(
    x: ArrayLike, op: Op, kernel_size: Size | None = None, stride: Size | None = None, padding: Padding = 0,
    dilation: Size = 1, ceil_mode: bool = False, *, return_indices: Literal[True], **options: Unpack[WindowOptions],
) -> tuple[Array, Indices]: ...  # fmt: skip
def pool(
    x: ArrayLike,
    op: Op,
    kernel_size: Size | None = None,
    stride: Size | None = None,
    padding: Padding = 0,
    dilation: Size = 1,
    ceil_mode: bool = False,
    *,
    output_size: OutputSize | None = None,
    bins: Bins = "cover",
    footprint: ArrayLike | None = None,
    offsets: ArrayLike | None = None,
    padding_mode: PaddingMode = None,
    padding_value: float = 0,
    axes: Size | None = None,
    return_indices: bool = False,
    dtype: DType = None,
    out: Array | None = None,
    mask: ArrayLike | None = None,
    skip_nan: bool = False,
    min_count: SupportsIndex | None = None,
    empty: float | None = None,
    count_include_pad: bool | None = None,
    divisor_override: SupportsIndex | None = None,
    p: float | None = None,
    eps: float | None = None,
    weights: ArrayLike | None = None,
    axis_weights: AxisWeights | None = None,
    cell_weights: ArrayLike | None = None,
    training: bool | None = None,
    seed: SupportsIndex | None = None,
    median: Middle | None = None,
    ddof: SupportsIndex | None = None,
    q: float | None = None,
    method: Method | None = None,
) -> Any:
    """Reduce windows over any axes of an array.

    Windows do not overlap unless you give a `stride`: for a filter, give `stride=1, padding="same"`. A mean of integers
    is rounded unless you give a `dtype`. Sizes follow the order of `axes`, and one number serves them all. An option of
    another reduction is a `TypeError`.

    Args:
        x: The array, with any strides. It is read in place. A masked array is pooled under its mask, and gives one
            that is masked where a window is empty. A Dask array, bare or in a DataArray, gives a lazy one.
        op: "max", "min", "sum", "mean", "var", "std", "median", "quantile", "weighted", or "count", which is of the
            valid cells; for floats "lp", "gem" or "stochastic"; and for integers and bool "mode", which is the smallest
            of the most frequent values.
        kernel_size: The cells of a sliding window. Or else give `footprint`, weights, `output_size` or `offsets`.
        stride: The distance between windows, by default `kernel_size`.
        padding: A number, one per axis, one `(before, after)` pair per axis, "valid", "same" or "same_lower".
            Without a `padding_mode`, cells of padding take no part in the result.
        dilation: The distance between a window's cells.
        ceil_mode: Whether to keep a last window that the end of an axis cuts short.
        output_size: The number of adaptive bins. `None` in a sequence keeps that axis.
        bins: How bins divide an axis: "cover" (as in PyTorch), "partition", "block", or "area", which cuts cells as
            OpenCV's `INTER_AREA` does.
        footprint: The window as an array with an axis for each pooled axis. Only its nonzero entries belong to a
            window. Floats must be 0 or 1.
        offsets: Windows of any lengths along one axis: window `i` is `offsets[i]:offsets[i + 1]`. Or it has a row of
            a start and a stop for each, as `rolling_offsets` gives. Neither starts nor stops may ever fall.
        padding_mode: What the padding holds, as in `numpy.pad`: "constant", "edge", "reflect", "symmetric" or "wrap".
            It may be a sequence with one of those, or `None`, for each axis.
        padding_value: The value of "constant" padding.
        axes: The axes to pool. It may be left out only if the size has an entry for every axis of `x`.
        return_indices: For "max" and "min": also return each chosen cell's index, row-major over the pooled axes.
        dtype: For "sum", "mean", "var", "std", "median", "quantile" and "weighted": a float type for the result.
        out: An array of the result's shape and type to write it to. It may overlap `x`.
        mask: It is 0 for cells to leave out, and is broadcast to the shape of `x`. Floats must be 0 or 1.
        skip_nan: Whether to leave NaNs out too.
        min_count: The valid cells that a window needs. One with fewer gives `empty`, the index -1 and no gradient.
            By default it needs one, but the "sum" of none is 0.
        empty: By default NaN. Integers and bools have none, so without this an empty window of those is an error.
        count_include_pad: For "mean": whether the divisor counts padding. It does not by default.
        divisor_override: For "mean": the divisor.
        p: The exponent of "lp" (2 by default) or "gem" (3).
        eps: For "gem": the least that a cell counts as, 1e-6 by default.
        weights: For "weighted" and "mean": of the kernel's shape, or with one axis more in front for the last axis not
            pooled. A mean divides by those of its valid cells. Its weights cannot be negative, and 0 leaves a cell out.
        axis_weights: The same for a separable kernel, and faster: a list of weights for each pooled axis, or one for
            all. A tap weighs the product of its entries.
        cell_weights: For "sum", "mean", "var" and "std": the weight of each cell, broadcast as `mask` is. They cannot
            be negative, and 0 leaves a cell out.
        training: For "stochastic": whether to draw a cell. By default it gives the expectation.
        seed: For "stochastic": makes the draws repeatable.
        median: For "median": of two middle cells the "lower" (by default), the "upper", or their "midpoint".
        ddof: For "var" and "std": they divide by the number of cells less this, 0 by default.
        q: For "quantile": which one, from 0 to 1.
        method: For "quantile", as in `numpy.quantile`: "linear" (by default), "lower", "higher", "midpoint" or
            "nearest".

    Returns:
        An array whose axes have the same order in memory as those of `x`, or that and the indices.

    Examples:
        >>> x = np.array([[1.0, 5.0, 4.0, 2.0], [3.0, 0.0, 8.0, 6.0]])
        >>> ndpool.pool(x, "max", (2, 2)).tolist()  # of blocks
        [[5.0, 8.0]]
        >>> ndpool.pool(x, "median", 3, stride=1, padding="same", padding_mode="edge", axes=1).tolist()  # a filter
        [[1.0, 4.0, 4.0, 2.0], [3.0, 3.0, 6.0, 6.0]]
        >>> ndpool.pool(x, "mean", (2, 2), mask=x > 0).tolist()  # of some cells only
        [[3.0, 5.0]]
    """
    if offsets is not None:
        output_size = count_windows(offsets, kernel_size=kernel_size, output_size=output_size, footprint=footprint)
    elif axis_weights is not None:
        axis_weights, kernel_size = read_axis_weights(axis_weights, axes, kernel_size)
    elif weights is not None and kernel_size is None and output_size is None and footprint is None:
        kernel_size = kernel_of_weights(weights, axes)
    operands = operands_if_any(dtype, weights, seed, None, None, mask, axis_weights, cell_weights, offsets)
    names = (
        "form", "op", "axes", "kernel_size", "output_size", "stride", "padding", "dilation", "ceil_mode", "bins",
        "count_include_pad", "divisor_override", "p", "eps", "training", "median", "ddof", "skip_nan", "min_count",
        "empty", "q", "method", "footprint", "padding_mode", "padding_value", "weighs_cells", "has_offsets",
    )  # fmt: skip
    fields = (
        names, "general", op, axes, kernel_size, output_size, stride, padding, dilation, ceil_mode, bins,
        count_include_pad, divisor_override, p, eps, training, median, ddof, skip_nan, min_count, empty, q, method,
        footprint, padding_mode, padding_value, cell_weights is not None, offsets is not None,
    )  # fmt: skip
    return call(x, fields, return_indices, out, operands)


@overload
def global_pool(
    x: ArrayLike, op: Op, axes: Size, *, keepdims: bool = False, return_indices: Literal[False] = False,
    **options: Unpack[Options],
) -> Array: ...  # fmt: skip
@overload
def global_pool(
    x: ArrayLike, op: Op, axes: Size, *, keepdims: bool = False, return_indices: Literal[True],
    **options: Unpack[Options],
) -> tuple[Array, Indices]: ...  # fmt: skip
def global_pool(
    x: ArrayLike,
    op: Op,
    axes: Size,
    *,
    keepdims: bool = False,
    return_indices: bool = False,
    dtype: DType = None,
    out: Array | None = None,
    mask: ArrayLike | None = None,
    skip_nan: bool = False,
    min_count: SupportsIndex | None = None,
    empty: float | None = None,
    count_include_pad: bool | None = None,
    divisor_override: SupportsIndex | None = None,
    p: float | None = None,
    eps: float | None = None,
    weights: ArrayLike | None = None,
    cell_weights: ArrayLike | None = None,
    training: bool | None = None,
    seed: SupportsIndex | None = None,
    median: Middle | None = None,
    ddof: SupportsIndex | None = None,
    q: float | None = None,
    method: Method | None = None,
) -> Any:
    """Reduce whole axes, which the result lacks unless `keepdims` is set. The other options are those of `pool`.

    Examples:
        >>> x = np.array([[1.0, 5.0, 4.0, 2.0], [3.0, 0.0, 8.0, 6.0]])
        >>> ndpool.global_pool(x, "mean", axes=1).tolist()
        [3.0, 4.25]
    """
    operands = operands_if_any(dtype, weights, seed, None, None, mask, None, cell_weights)
    names = (
        "form", "op", "axes", "output_size", "count_include_pad", "divisor_override", "p", "eps", "training", "median",
        "ddof", "skip_nan", "min_count", "empty", "q", "method", "weighs_cells",
    )  # fmt: skip
    fields = (
        names, "general" if keepdims else "squeezed", op, axes, 1, count_include_pad, divisor_override, p, eps,
        training, median, ddof, skip_nan, min_count, empty, q, method, cell_weights is not None,
    )  # fmt: skip
    return call(x, fields, return_indices, out, operands)
