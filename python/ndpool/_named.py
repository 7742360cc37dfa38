"""PyTorch's functions, and others in their style. Each only picks windows and a reduction.

They take `(N, C, *spatial)` or `(C, *spatial)`, or with `channels_last=True`, `(N, *spatial, C)` or `(*spatial, C)`.
"""

from collections.abc import Callable
from typing import Any, Literal, SupportsIndex, TypeVar, cast

import numpy as np
from numpy.typing import ArrayLike

from ._call import Operands, call
from ._signatures import AdaptiveAvgPool, AdaptiveMaxPool, AvgPool, FractionalMaxPool, LpPool, MaxPool, MaxUnpool
from ._types import Array, Bins, OutputSize, Padding, PaddingMode, Ratio, Size

_F = TypeVar("_F", bound=Callable[..., Any])

_LAYOUTS = """

    The input is `(N, C, {spatial})` or `(C, {spatial})`, or with `channels_last` has its channels last. The result goes
    to `out` if that is given. `ndpool.pool` describes the other arguments.
    """
_EXAMPLE = """
    Examples:
        >>> x = np.array([[[1.0, 5.0, 4.0, 2.0], [3.0, 0.0, 8.0, 6.0]]])
        >>> ndpool.{name}(x, {arguments}).tolist()
        {result}
    """
# The arguments and the result of that example, for the functions that have it.
_EXAMPLES = {
    "max_pool2d": ("2", "[[[5.0, 8.0]]]"),
    "avg_pool2d": ("2, stride=1", "[[[2.25, 4.25, 5.0]]]"),
    "lp_pool2d": ("1, 2", "[[[9.0, 20.0]]]"),
    "adaptive_max_pool2d": ("(2, 1)", "[[[5.0], [8.0]]]"),
    "adaptive_avg_pool2d": ("1", "[[[3.625]]]"),
}


def _axes(dims: int) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The pooled axes with channels first, and with channels last."""
    return tuple(range(-dims, 0)), tuple(range(-dims - 1, -1))


def _public(dims: int) -> Callable[[_F], _F]:
    """Names and documents a function for a number of pooled axes."""

    def name(function: _F) -> _F:
        function.__name__ = function.__qualname__ = f"{function.__name__}{dims}d"
        function.__module__ = "ndpool"
        function.__doc__ = (function.__doc__ or "").rstrip() + _LAYOUTS.format(
            spatial=("L", "H, W", "D, H, W")[dims - 1]
        )
        if function.__name__ in _EXAMPLES:
            arguments, result = _EXAMPLES[function.__name__]
            function.__doc__ += _EXAMPLE.format(name=function.__name__, arguments=arguments, result=result)
        return function

    return name


def _max_pool(dims: int) -> MaxPool:
    first, last = _axes(dims)

    @_public(dims)
    def max_pool(
        input: ArrayLike,
        kernel_size: Size,
        stride: Size | None = None,
        padding: Padding = 0,
        dilation: Size = 1,
        ceil_mode: bool = False,
        return_indices: bool = False,
        *,
        padding_mode: PaddingMode = None,
        padding_value: float = 0,
        channels_last: bool = False,
        out: Array | None = None,
    ) -> Any:
        """The largest cell of each sliding window, and with `return_indices` where in its plane that is."""
        axes = last if channels_last else first
        names = (
            "form", "op", "axes", "kernel_size", "stride", "padding", "dilation", "ceil_mode", "padding_mode",
            "padding_value",
        )  # fmt: skip
        fields = (
            names, "named", "max", axes, kernel_size, stride, padding, dilation, ceil_mode, padding_mode, padding_value,
        )  # fmt: skip
        return call(input, fields, return_indices, out)

    return cast(MaxPool, max_pool)


def _avg_pool(dims: int) -> AvgPool:
    first, last = _axes(dims)

    @_public(dims)
    def avg_pool(
        input: ArrayLike,
        kernel_size: Size,
        stride: Size | None = None,
        padding: Padding = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: SupportsIndex | None = None,
        *,
        dilation: Size = 1,
        padding_mode: PaddingMode = None,
        padding_value: float = 0,
        channels_last: bool = False,
        out: Array | None = None,
    ) -> Any:
        """The mean of each sliding window. As in PyTorch, padding counts as zeros unless `count_include_pad` is off."""
        axes = last if channels_last else first
        names = (
            "form", "op", "axes", "kernel_size", "stride", "padding", "dilation", "ceil_mode", "count_include_pad",
            "divisor_override", "padding_mode", "padding_value",
        )  # fmt: skip
        fields = (
            names, "named", "mean", axes, kernel_size, stride, padding, dilation, ceil_mode, count_include_pad,
            divisor_override, padding_mode, padding_value,
        )  # fmt: skip
        return call(input, fields, False, out)

    return avg_pool


def _lp_pool(dims: int) -> LpPool:
    first, last = _axes(dims)

    @_public(dims)
    def lp_pool(
        input: ArrayLike,
        norm_type: float,
        kernel_size: Size,
        stride: Size | None = None,
        ceil_mode: bool = False,
        *,
        padding: Padding = 0,
        dilation: Size = 1,
        padding_mode: PaddingMode = None,
        padding_value: float = 0,
        channels_last: bool = False,
        out: Array | None = None,
    ) -> Any:
        """The norm `(sum of abs(x)^p)^(1/p)` of each sliding window, where `p` is `norm_type` and may be infinite."""
        axes = last if channels_last else first
        names = (
            "form", "op", "axes", "kernel_size", "stride", "padding", "dilation", "ceil_mode", "p", "padding_mode",
            "padding_value",
        )  # fmt: skip
        fields = (
            names, "named", "lp", axes, kernel_size, stride, padding, dilation, ceil_mode, norm_type, padding_mode,
            padding_value,
        )  # fmt: skip
        return call(input, fields, False, out)

    return lp_pool


def _adaptive_max_pool(dims: int) -> AdaptiveMaxPool:
    first, last = _axes(dims)

    @_public(dims)
    def adaptive_max_pool(
        input: ArrayLike,
        output_size: OutputSize,
        return_indices: bool = False,
        *,
        bins: Bins = "cover",
        channels_last: bool = False,
        out: Array | None = None,
    ) -> Any:
        """The largest cell of each of `output_size` bins, and with `return_indices` where in its plane that is."""
        axes = last if channels_last else first
        names = "form", "op", "axes", "output_size", "bins"
        fields = names, "named", "max", axes, output_size, bins
        return call(input, fields, return_indices, out)

    return cast(AdaptiveMaxPool, adaptive_max_pool)


def _adaptive_avg_pool(dims: int) -> AdaptiveAvgPool:
    first, last = _axes(dims)

    @_public(dims)
    def adaptive_avg_pool(
        input: ArrayLike,
        output_size: OutputSize,
        *,
        bins: Bins = "cover",
        channels_last: bool = False,
        out: Array | None = None,
    ) -> Any:
        """The mean of each of `output_size` bins."""
        axes = last if channels_last else first
        names = "form", "op", "axes", "output_size", "bins"
        fields = names, "named", "mean", axes, output_size, bins
        return call(input, fields, False, out)

    return adaptive_avg_pool


def _fractional_max_pool(dims: int) -> FractionalMaxPool:
    first, last = _axes(dims)

    @_public(dims)
    def fractional_max_pool(
        input: ArrayLike,
        kernel_size: Size,
        output_size: Size | None = None,
        output_ratio: Ratio | None = None,
        return_indices: bool = False,
        _random_samples: ArrayLike | None = None,
        *,
        seed: SupportsIndex | None = None,
        channels_last: bool = False,
        out: Array | None = None,
    ) -> Any:
        """The largest cell of windows that each plane spreads at random: `output_size` of them, or `output_ratio`.

        `seed` makes them repeatable, and so do PyTorch's `_random_samples`, of shape `(N, C, pooled axes)`.
        """
        if output_size is None and output_ratio is None:
            raise ValueError("give output_size or output_ratio")
        form, size = ("fractional_ratio", output_ratio) if output_size is None else ("fractional", output_size)
        axes = last if channels_last else first
        names = "form", "op", "axes", "kernel_size", "output_size"
        fields = names, form, "max", axes, kernel_size, size
        return call(input, fields, return_indices, out, Operands(seed=seed, samples=_random_samples))

    return cast(FractionalMaxPool, fractional_max_pool)


def _max_unpool(dims: int) -> MaxUnpool:
    first, last = _axes(dims)

    @_public(dims)
    def max_unpool(
        input: ArrayLike,
        indices: ArrayLike,
        kernel_size: Size,
        stride: Size | None = None,
        padding: Padding = 0,
        output_size: Size | None = None,
        *,
        dilation: Size = 1,
        channels_last: bool = False,
        out: Array | None = None,
    ) -> Any:
        """Zeros, with each value at the index that max pooling gave for it. Of two for one cell, the later stays.

        `output_size`, for the pooled axes or for all, may be any that holds the indices.
        """
        axes = last if channels_last else first
        names = "form", "op", "axes", "kernel_size", "output_size", "stride", "padding", "dilation"
        fields = names, "unpool", "max", axes, kernel_size, output_size, stride, padding, dilation
        return call(input, fields, False, out, Operands(indices=indices))

    return max_unpool


max_pool1d, max_pool2d, max_pool3d = map(_max_pool, (1, 2, 3))
avg_pool1d, avg_pool2d, avg_pool3d = map(_avg_pool, (1, 2, 3))
lp_pool1d, lp_pool2d, lp_pool3d = map(_lp_pool, (1, 2, 3))
adaptive_max_pool1d, adaptive_max_pool2d, adaptive_max_pool3d = map(_adaptive_max_pool, (1, 2, 3))
adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d = map(_adaptive_avg_pool, (1, 2, 3))
fractional_max_pool2d, fractional_max_pool3d = map(_fractional_max_pool, (2, 3))
max_unpool1d, max_unpool2d, max_unpool3d = map(_max_unpool, (1, 2, 3))

_FIRST, _LAST = _axes(2)


def stochastic_pool2d(
    input: ArrayLike,
    kernel_size: Size,
    stride: Size | None = None,
    padding: Padding = 0,
    training: bool = False,
    *,
    seed: SupportsIndex | None = None,
    dilation: Size = 1,
    ceil_mode: bool = False,
    padding_mode: PaddingMode = None,
    padding_value: float = 0,
    channels_last: bool = False,
    out: Array | None = None,
) -> Array:
    """In `training`, a positive cell of each window, drawn in proportion to its value. Else the expectation of that.

    A window with no positive cell gives 0. Without a `seed`, each call draws afresh. Shapes are as for `max_pool2d`.
    """
    axes = _LAST if channels_last else _FIRST
    names = (
        "form", "op", "axes", "kernel_size", "stride", "padding", "dilation", "ceil_mode", "training", "padding_mode",
        "padding_value",
    )  # fmt: skip
    fields = (
        names, "named", "stochastic", axes, kernel_size, stride, padding, dilation, ceil_mode, training, padding_mode,
        padding_value,
    )  # fmt: skip
    return cast(Array, call(input, fields, False, out, Operands(seed=seed)))


def learnable_pool2d(
    input: ArrayLike,
    weights: ArrayLike,
    *,
    stride: Size | None = None,
    padding: Padding = 0,
    dilation: Size = 1,
    ceil_mode: bool = False,
    padding_mode: PaddingMode = None,
    padding_value: float = 0,
    channels_last: bool = False,
    out: Array | None = None,
) -> Array:
    """The weighted sum of each sliding window. Shapes are as for `max_pool2d`.

    `weights` is `(kH, kW)` for all channels, or `(C, kH, kW)`. It is converted to the input's type.
    """
    shape = tuple(weights.shape) if hasattr(weights, "shape") else np.shape(weights)
    if len(shape) not in (2, 3):
        raise ValueError(f"weights has shape {list(shape)}, but must have (kH, kW) or (C, kH, kW)")
    axes = _LAST if channels_last else _FIRST
    names = (
        "form", "op", "axes", "kernel_size", "stride", "padding", "dilation", "ceil_mode", "padding_mode",
        "padding_value",
    )  # fmt: skip
    fields = (
        names, "named", "weighted", axes, shape[-2:], stride, padding, dilation, ceil_mode, padding_mode, padding_value,
    )  # fmt: skip
    return cast(Array, call(input, fields, False, out, Operands(weights=weights)))


def spatial_pyramid_pool2d(
    input: ArrayLike,
    levels: Size,
    op: Literal["max", "min", "sum", "mean"] = "max",
    *,
    bins: Bins = "cover",
    channels_last: bool = False,
    out: Array | None = None,
) -> Array:
    """Adaptive pools to `level x level` bins for each of `levels`, each row-major, joined along one axis.

    `(N, C, H, W)` gives `(N, C, B)` and, with `channels_last`, `(N, H, W, C)` gives `(N, B, C)`. N may be missing.
    """
    axes = _LAST if channels_last else _FIRST
    names = "form", "op", "axes", "output_size", "bins"
    fields = names, "pyramid", op, axes, levels, bins
    return cast(Array, call(input, fields, False, out))
