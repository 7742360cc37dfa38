"""The pooling layers that `torch.nn` lacks."""

import inspect
import math
import operator
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, SupportsIndex

import numpy as np
from numpy.typing import ArrayLike

from .. import _named as F
from .._general import pool
from .._types import Array, Bins, Op, OutputSize, Padding, PaddingMode, Size
from .._weights import read_axis_weights
from ._pooling import Pooling


class Pool(Pooling):
    """`ndpool.pool` as a layer: any reduction over any axes, with all its options but `out` and `training`.

    Weights and the `p` of "gem", where they are given, become float64 parameters: `weight`, `axis_weights` (one list
    after another), `cell_weights` and `p`. "stochastic" draws afresh on each call in training, and `seed` makes that
    sequence repeatable.
    """

    weight: Array | None = None
    axis_weights: Array | None = None
    cell_weights: Array | None = None
    p: Array | None = None

    def __init__(
        self,
        op: Op,
        kernel_size: Size | None = None,
        stride: Size | None = None,
        padding: Padding = 0,
        dilation: Size = 1,
        ceil_mode: bool = False,
        **options: Any,
    ) -> None:
        self.op, self.kernel_size, self.stride, self.padding = op, kernel_size, stride, padding
        self.dilation, self.ceil_mode, self.options = dilation, ceil_mode, _checked(options)
        if options.get("weights") is not None:
            self.weight = np.array(options.pop("weights"), np.float64)
        if options.get("axis_weights") is not None:
            lists, self.kernel_size = read_axis_weights(options.pop("axis_weights"), options.get("axes"), kernel_size)
            self.axis_weights = np.concatenate(lists, dtype=np.float64)
        if options.get("cell_weights") is not None:
            self.cell_weights = np.array(options.pop("cell_weights"), np.float64)
        if op == "gem" and options.get("p") is not None:
            self.p = np.full(1, options.pop("p"), np.float64)

    def forward(self, x: ArrayLike, **options: Any) -> Any:
        """The output. `options` are more of `ndpool.pool`'s, for this call alone, such as its `mask`."""
        return self._forward(x, **_checked(options))

    def named_parameters(self) -> list[tuple[str, Array]]:
        names = "weight", "axis_weights", "cell_weights", "p"
        return [(name, getattr(self, name)) for name in names if getattr(self, name) is not None]

    def _is_drawing(self) -> bool:
        return self.op == "stochastic" and self.training

    def _arguments(self) -> dict[str, Any]:
        names = "op", "kernel_size", "stride", "padding", "dilation", "ceil_mode"
        arguments = {name: getattr(self, name) for name in names} | self.options
        if self.weight is not None:
            arguments["weights"] = self.weight
        if self.axis_weights is not None:
            arguments["axis_weights"] = np.split(self.axis_weights, np.cumsum(arguments["kernel_size"])[:-1])
        if self.cell_weights is not None:
            arguments["cell_weights"] = self.cell_weights
        if self.p is not None:
            arguments["p"] = self.p.item()
        return arguments

    def _pool(self, x: Any, **options: Any) -> Any:
        arguments = self._arguments()
        if self._is_drawing():
            arguments["training"] = True
        if "seed" in arguments:
            arguments["seed"] = self._seeded(arguments["seed"])
        return pool(x, **arguments | options)

    def __repr__(self) -> str:
        def shown(value: Any) -> str:
            return f"<array of shape {value.shape}>" if isinstance(value, np.ndarray) else repr(value)

        arguments = ", ".join(f"{name}={shown(value)}" for name, value in self._arguments().items())
        return f"{type(self).__name__}({arguments})"


_OPTIONS = inspect.signature(pool).parameters.keys() - {"x", "out", "training"}


def _checked(options: dict[str, Any]) -> dict[str, Any]:
    for name in options.keys() - _OPTIONS:
        hint = ": call train() or eval()" if name == "training" else ""
        raise TypeError(f"{name} is not an option of a Pool layer{hint}")
    return options


class GeM(Pooling):
    """The generalised mean `mean(max(x, eps)^p)^(1/p)` of each plane, or of `output_size` bins of it.

    A plane has `dims` axes, and the result is `(N, C, 1, 1)` by default. `p` is a float64 parameter of shape `(1,)`,
    and so is learned.
    """

    # For layers that were pickled without it.
    dims = 2

    def __init__(
        self,
        p: float = 3.0,
        eps: float = 1e-6,
        *,
        output_size: OutputSize = 1,
        channels_last: bool = False,
        dims: int = 2,
    ) -> None:
        if dims < 1:
            raise ValueError(f"dims is {dims}, but must be at least 1")
        self.p: Array = np.full(1, float(p))
        self.eps, self.output_size, self.channels_last, self.dims = eps, output_size, channels_last, dims

    def named_parameters(self) -> list[tuple[str, Array]]:
        return [("p", self.p)]

    def _pool(self, x: Any) -> Any:
        axes = tuple(range(-self.dims - 1, -1) if self.channels_last else range(-self.dims, 0))
        return pool(x, "gem", output_size=self.output_size, axes=axes, p=self.p.item(), eps=self.eps)

    def __repr__(self) -> str:
        keywords = f"output_size={self.output_size!r}, channels_last={self.channels_last!r}, dims={self.dims!r}"
        return f"{type(self).__name__}(p={self.p.item()!r}, eps={self.eps!r}, {keywords})"


@dataclass(eq=False)
class _Sliding(Pooling):
    kernel_size: Size
    stride: Size | None = None
    padding: Padding = 0
    dilation: Size = 1
    ceil_mode: bool = False
    _: KW_ONLY
    padding_mode: PaddingMode = None
    padding_value: float = 0
    channels_last: bool = False

    def _window(self) -> dict[str, Any]:
        names = "stride", "padding", "dilation", "ceil_mode", "padding_mode", "padding_value", "channels_last"
        return {name: getattr(self, name) for name in names}


@dataclass(eq=False)
class LearnablePool2d(_Sliding):
    """A weighted sum of each window, which starts as its mean.

    The float64 parameter `weight` is `(kH, kW)` for all channels, or `(channels, kH, kW)` if `channels` is given.
    """

    _: KW_ONLY
    channels: int | None = None

    def __post_init__(self) -> None:
        kernel = [operator.index(size) for size in np.ravel(np.array(self.kernel_size, object))]
        if len(kernel) not in (1, 2) or min(kernel) < 1:
            raise ValueError(f"kernel_size is {self.kernel_size}, but must be one or two positive integers")
        if self.channels is not None and self.channels < 0:
            raise ValueError(f"channels is {self.channels}, but must not be negative")
        shape = kernel[0], kernel[-1]
        self.weight: Array = np.full(shape if self.channels is None else (self.channels, *shape), 1 / math.prod(shape))

    def named_parameters(self) -> list[tuple[str, Array]]:
        return [("weight", self.weight)]

    def _pool(self, x: Any) -> Any:
        return F.learnable_pool2d(x, self.weight, **self._window())


@dataclass(eq=False)
class StochasticPool2d(_Sliding):
    """In training, a positive cell of each window, drawn in proportion to its value. Else the expectation of that.

    Each call draws afresh, and `seed` makes that sequence repeatable.
    """

    _: KW_ONLY
    seed: SupportsIndex | None = None

    def _is_drawing(self) -> bool:
        return self.training

    def _pool(self, x: Any) -> Any:
        seed = self._seeded(self.seed)
        return F.stochastic_pool2d(x, self.kernel_size, training=self.training, seed=seed, **self._window())


@dataclass(eq=False)
class SpatialPyramidPool2d(Pooling):
    """Adaptive pools to `level x level` bins for each of `levels`, joined into `(N, C, bins)` or `(N, bins, C)`."""

    levels: Size
    op: Literal["max", "min", "sum", "mean"] = "max"
    _: KW_ONLY
    bins: Bins = "cover"
    channels_last: bool = False

    def _pool(self, x: Any) -> Any:
        return F.spatial_pyramid_pool2d(x, self.levels, self.op, bins=self.bins, channels_last=self.channels_last)
