"""Multiscale pyramids."""

from collections.abc import Sequence
from typing import Any, SupportsIndex

from numpy.typing import ArrayLike

from ._arrays import as_lazy_input, is_dask, is_masked
from ._call import Operands, Proxy, Spec
from ._levels import Kernels, in_memory, level_by_level
from ._masked import Unmasked
from ._native import pyramid_kernels
from ._types import Array, DType, Method, Middle, Op, Size


def pyramid(
    x: ArrayLike,
    op: Op,
    factor: Size | Sequence[Sequence[SupportsIndex]],
    levels: SupportsIndex | None = None,
    *,
    axes: Size | None = None,
    dtype: DType = None,
    mask: ArrayLike | None = None,
    cell_weights: ArrayLike | None = None,
    skip_nan: bool = False,
    min_count: SupportsIndex | None = None,
    empty: float | None = None,
    count_include_pad: bool | None = None,
    divisor_override: SupportsIndex | None = None,
    p: float | None = None,
    eps: float | None = None,
    training: bool | None = None,
    seed: SupportsIndex | None = None,
    median: Middle | None = None,
    ddof: SupportsIndex | None = None,
    q: float | None = None,
    method: Method | None = None,
) -> list[Array]:
    """Ever smaller versions of an array, which is not itself among them.

    Each level equals `pool(x, op, f, ceil_mode=True)`, where `f` is the product of the factors so far. So ragged edges
    are kept, and rounding and ties do not pile up. For "max", "min", "sum", "mean", "var", "std" and "count", all
    levels come from one pass over `x`. The options that are not described here are those of `pool`.

    Args:
        x: The array, with any strides. It is read in place, also if it is memory-mapped.
        op: Any reduction but "weighted".
        factor: One size for all levels, or a list with a sequence for each, such as `[(1, 2, 2), (2, 2, 2)]`.
        levels: How many levels to make. By default one size serves for as long as it shrinks an axis.
        axes: The axes to pool. It may be left out only if the first factor has an entry for every axis of `x`.

    Returns:
        The levels, largest first.

    Examples:
        >>> x = np.array([1.0, 5.0, 4.0, 2.0, 3.0, 0.0, 8.0, 6.0])
        >>> [level.tolist() for level in ndpool.pyramid(x, "max", 2)]
        [[5.0, 4.0, 3.0, 8.0], [5.0, 8.0], [8.0]]
    """
    source: Any = x if isinstance(x, Proxy) else as_lazy_input(x)
    if is_dask(source):
        from ._dask import check_chunks

        check_chunks(source, "the input")
    pooled, kernels = pyramid_kernels(source.shape, op, factor, levels, axes)
    spec = Spec(
        "general", op, tuple(pooled), kernel_size=1, ceil_mode=True, count_include_pad=count_include_pad,
        divisor_override=divisor_override, p=p, eps=eps, training=training, median=median, ddof=ddof, q=q,
        method=method, skip_nan=skip_nan, min_count=min_count, empty=empty, weighs_cells=cell_weights is not None,
    )  # fmt: skip
    operands = Operands(dtype, seed=seed, mask=mask, cell_weights=cell_weights)
    if not is_masked(source):
        return _levels(source, spec, kernels, operands)
    plain = Unmasked(source, spec, operands)
    results = _levels(plain.data, plain.spec, kernels, plain.operands)
    counts = [None] * len(results) if plain.real is None else _levels(plain.real, plain.counting(), kernels, Operands())
    return list(map(plain.masked, results, counts))


def _levels(x: Any, spec: Spec, kernels: Kernels, operands: Operands) -> list[Any]:
    if is_dask(x):
        from ._dask import lazy_pyramid

        return lazy_pyramid(x, spec, kernels, operands)
    return (level_by_level if isinstance(x, Proxy) else in_memory)(x, spec, kernels, operands)
