"""The pooling modules of `torch.nn`, with their arguments. Keywords add what ndpool's functions have beside those."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, SupportsIndex

from numpy.typing import ArrayLike

from .. import _named as F
from .._types import Bins, OutputSize, Padding, PaddingMode, Ratio, Size
from ._pooling import Pooling, Shape


class _Named(Pooling):
    _function: ClassVar[Callable[..., Any]]

    def _call(self: Any, *args: Any, **kwargs: Any) -> Any:
        return type(self)._function(*args, channels_last=self.channels_last, **kwargs)


class _Sliding(_Named):
    def _call(self: Any, *args: Any, **kwargs: Any) -> Any:
        return super()._call(*args, padding_mode=self.padding_mode, padding_value=self.padding_value, **kwargs)


@dataclass(eq=False)
class _MaxPool(_Sliding):
    kernel_size: Size
    stride: Size | None = None
    padding: Padding = 0
    dilation: Size = 1
    return_indices: bool = False
    ceil_mode: bool = False
    _: KW_ONLY
    padding_mode: PaddingMode = None
    padding_value: float = 0
    channels_last: bool = False

    def _pool(self, x: Any) -> Any:
        window = self.kernel_size, self.stride, self.padding, self.dilation, self.ceil_mode
        return self._call(x, *window, self.return_indices)


@dataclass(eq=False)
class _AvgPool(_Sliding):
    kernel_size: Size
    stride: Size | None = None
    padding: Padding = 0
    ceil_mode: bool = False
    count_include_pad: bool = True
    divisor_override: SupportsIndex | None = None
    _: KW_ONLY
    dilation: Size = 1
    padding_mode: PaddingMode = None
    padding_value: float = 0
    channels_last: bool = False

    def _pool(self, x: Any) -> Any:
        window = self.kernel_size, self.stride, self.padding, self.ceil_mode
        return self._call(x, *window, self.count_include_pad, self.divisor_override, dilation=self.dilation)


@dataclass(eq=False)
class _LPPool(_Sliding):
    norm_type: float
    kernel_size: Size
    stride: Size | None = None
    ceil_mode: bool = False
    _: KW_ONLY
    padding: Padding = 0
    dilation: Size = 1
    padding_mode: PaddingMode = None
    padding_value: float = 0
    channels_last: bool = False

    def _pool(self, x: Any) -> Any:
        window = self.kernel_size, self.stride, self.ceil_mode
        return self._call(x, self.norm_type, *window, padding=self.padding, dilation=self.dilation)


@dataclass(eq=False)
class _AdaptiveMaxPool(_Named):
    output_size: OutputSize
    return_indices: bool = False
    _: KW_ONLY
    bins: Bins = "cover"
    channels_last: bool = False

    def _pool(self, x: Any) -> Any:
        return self._call(x, self.output_size, self.return_indices, bins=self.bins)


@dataclass(eq=False)
class _AdaptiveAvgPool(_Named):
    output_size: OutputSize
    _: KW_ONLY
    bins: Bins = "cover"
    channels_last: bool = False

    def _pool(self, x: Any) -> Any:
        return self._call(x, self.output_size, bins=self.bins)


@dataclass(eq=False)
class _FractionalMaxPool(_Named):
    kernel_size: Size
    output_size: Size | None = None
    output_ratio: Ratio | None = None
    return_indices: bool = False
    _random_samples: ArrayLike | None = None
    _: KW_ONLY
    seed: SupportsIndex | None = None
    channels_last: bool = False

    def __post_init__(self) -> None:
        if (self.output_size is None) == (self.output_ratio is None):
            raise ValueError("give one of output_size and output_ratio")

    def _is_drawing(self) -> bool:
        return True

    def _pool(self, x: Any) -> Any:
        window = self.kernel_size, self.output_size, self.output_ratio
        return self._call(x, *window, self.return_indices, self._random_samples, seed=self._seeded(self.seed))


@dataclass(eq=False)
class _MaxUnpool(_Named):
    kernel_size: Size
    stride: Size | None = None
    padding: Padding = 0
    _: KW_ONLY
    dilation: Size = 1
    channels_last: bool = False

    def forward(self, x: ArrayLike, indices: ArrayLike | None = None, output_size: Size | None = None) -> Any:
        """Zeros, with each cell of `x` at its index. `output_size` is for the pooled axes, or for all."""
        if indices is None:
            raise TypeError(f"{type(self).__name__} needs the indices that max pooling gave")
        return self._forward(x, indices, output_size)

    def output_shape(self, shape: Sequence[SupportsIndex], output_size: Size | None = None) -> tuple[int, ...]:
        return tuple(self._pool(Shape(shape), None, output_size))

    def _pool(self, x: Any, indices: Any = None, output_size: Size | None = None) -> Any:
        return self._call(x, indices, self.kernel_size, self.stride, self.padding, output_size, dilation=self.dilation)


class MaxPool1d(_MaxPool):
    """`ndpool.max_pool1d` as a layer."""

    _function = F.max_pool1d


class MaxPool2d(_MaxPool):
    """`ndpool.max_pool2d` as a layer."""

    _function = F.max_pool2d


class MaxPool3d(_MaxPool):
    """`ndpool.max_pool3d` as a layer."""

    _function = F.max_pool3d


class AvgPool1d(_AvgPool):
    """`ndpool.avg_pool1d` as a layer."""

    _function = F.avg_pool1d


class AvgPool2d(_AvgPool):
    """`ndpool.avg_pool2d` as a layer."""

    _function = F.avg_pool2d


class AvgPool3d(_AvgPool):
    """`ndpool.avg_pool3d` as a layer."""

    _function = F.avg_pool3d


class LPPool1d(_LPPool):
    """`ndpool.lp_pool1d` as a layer."""

    _function = F.lp_pool1d


class LPPool2d(_LPPool):
    """`ndpool.lp_pool2d` as a layer."""

    _function = F.lp_pool2d


class LPPool3d(_LPPool):
    """`ndpool.lp_pool3d` as a layer."""

    _function = F.lp_pool3d


class AdaptiveMaxPool1d(_AdaptiveMaxPool):
    """`ndpool.adaptive_max_pool1d` as a layer."""

    _function = F.adaptive_max_pool1d


class AdaptiveMaxPool2d(_AdaptiveMaxPool):
    """`ndpool.adaptive_max_pool2d` as a layer."""

    _function = F.adaptive_max_pool2d


class AdaptiveMaxPool3d(_AdaptiveMaxPool):
    """`ndpool.adaptive_max_pool3d` as a layer."""

    _function = F.adaptive_max_pool3d


class AdaptiveAvgPool1d(_AdaptiveAvgPool):
    """`ndpool.adaptive_avg_pool1d` as a layer."""

    _function = F.adaptive_avg_pool1d


class AdaptiveAvgPool2d(_AdaptiveAvgPool):
    """`ndpool.adaptive_avg_pool2d` as a layer."""

    _function = F.adaptive_avg_pool2d


class AdaptiveAvgPool3d(_AdaptiveAvgPool):
    """`ndpool.adaptive_avg_pool3d` as a layer."""

    _function = F.adaptive_avg_pool3d


class FractionalMaxPool2d(_FractionalMaxPool):
    """`ndpool.fractional_max_pool2d` as a layer."""

    _function = F.fractional_max_pool2d


class FractionalMaxPool3d(_FractionalMaxPool):
    """`ndpool.fractional_max_pool3d` as a layer."""

    _function = F.fractional_max_pool3d


class MaxUnpool1d(_MaxUnpool):
    """`ndpool.max_unpool1d` as a layer."""

    _function = F.max_unpool1d


class MaxUnpool2d(_MaxUnpool):
    """`ndpool.max_unpool2d` as a layer."""

    _function = F.max_unpool2d


class MaxUnpool3d(_MaxUnpool):
    """`ndpool.max_unpool3d` as a layer."""

    _function = F.max_unpool3d
