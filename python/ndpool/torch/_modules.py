"""The pooling modules of `torch.nn`, computed by ndpool. Each subclasses its namesake, with the same arguments."""

from typing import Any

from torch import Tensor, nn

from . import _functions as F


class _MaxPool:
    def forward(self: Any, input: Tensor) -> Any:
        window = self.kernel_size, self.stride, self.padding, self.dilation, self.ceil_mode
        return self._pool(input, *window, self.return_indices)


class MaxPool1d(_MaxPool, nn.MaxPool1d):
    """`torch.nn.MaxPool1d`, on ndpool."""

    _pool = staticmethod(F.max_pool1d)


class MaxPool2d(_MaxPool, nn.MaxPool2d):
    """`torch.nn.MaxPool2d`, on ndpool."""

    _pool = staticmethod(F.max_pool2d)


class MaxPool3d(_MaxPool, nn.MaxPool3d):
    """`torch.nn.MaxPool3d`, on ndpool."""

    _pool = staticmethod(F.max_pool3d)


class _AvgPool:
    def forward(self: Any, input: Tensor) -> Any:
        window = self.kernel_size, self.stride, self.padding, self.ceil_mode
        return self._pool(input, *window, self.count_include_pad, getattr(self, "divisor_override", None))


class AvgPool1d(_AvgPool, nn.AvgPool1d):
    """`torch.nn.AvgPool1d`, on ndpool."""

    _pool = staticmethod(F.avg_pool1d)


class AvgPool2d(_AvgPool, nn.AvgPool2d):
    """`torch.nn.AvgPool2d`, on ndpool."""

    _pool = staticmethod(F.avg_pool2d)


class AvgPool3d(_AvgPool, nn.AvgPool3d):
    """`torch.nn.AvgPool3d`, on ndpool."""

    _pool = staticmethod(F.avg_pool3d)


class _LPPool:
    def forward(self: Any, input: Tensor) -> Any:
        return self._pool(input, self.norm_type, self.kernel_size, self.stride, self.ceil_mode)


class LPPool1d(_LPPool, nn.LPPool1d):
    """`torch.nn.LPPool1d`, on ndpool."""

    _pool = staticmethod(F.lp_pool1d)


class LPPool2d(_LPPool, nn.LPPool2d):
    """`torch.nn.LPPool2d`, on ndpool."""

    _pool = staticmethod(F.lp_pool2d)


class LPPool3d(_LPPool, nn.LPPool3d):
    """`torch.nn.LPPool3d`, on ndpool."""

    _pool = staticmethod(F.lp_pool3d)


class _AdaptiveMaxPool:
    def forward(self: Any, input: Tensor) -> Any:
        return self._pool(input, self.output_size, self.return_indices)


class AdaptiveMaxPool1d(_AdaptiveMaxPool, nn.AdaptiveMaxPool1d):
    """`torch.nn.AdaptiveMaxPool1d`, on ndpool."""

    _pool = staticmethod(F.adaptive_max_pool1d)


class AdaptiveMaxPool2d(_AdaptiveMaxPool, nn.AdaptiveMaxPool2d):
    """`torch.nn.AdaptiveMaxPool2d`, on ndpool."""

    _pool = staticmethod(F.adaptive_max_pool2d)


class AdaptiveMaxPool3d(_AdaptiveMaxPool, nn.AdaptiveMaxPool3d):
    """`torch.nn.AdaptiveMaxPool3d`, on ndpool."""

    _pool = staticmethod(F.adaptive_max_pool3d)


class _AdaptiveAvgPool:
    def forward(self: Any, input: Tensor) -> Any:
        return self._pool(input, self.output_size)


class AdaptiveAvgPool1d(_AdaptiveAvgPool, nn.AdaptiveAvgPool1d):
    """`torch.nn.AdaptiveAvgPool1d`, on ndpool."""

    _pool = staticmethod(F.adaptive_avg_pool1d)


class AdaptiveAvgPool2d(_AdaptiveAvgPool, nn.AdaptiveAvgPool2d):
    """`torch.nn.AdaptiveAvgPool2d`, on ndpool."""

    _pool = staticmethod(F.adaptive_avg_pool2d)


class AdaptiveAvgPool3d(_AdaptiveAvgPool, nn.AdaptiveAvgPool3d):
    """`torch.nn.AdaptiveAvgPool3d`, on ndpool."""

    _pool = staticmethod(F.adaptive_avg_pool3d)


class _FractionalMaxPool:
    def forward(self: Any, input: Tensor) -> Any:
        window = self.kernel_size, self.output_size, self.output_ratio
        return self._pool(input, *window, self.return_indices, self._random_samples)


class FractionalMaxPool2d(_FractionalMaxPool, nn.FractionalMaxPool2d):
    """`torch.nn.FractionalMaxPool2d`, on ndpool."""

    _pool = staticmethod(F.fractional_max_pool2d)


class FractionalMaxPool3d(_FractionalMaxPool, nn.FractionalMaxPool3d):
    """`torch.nn.FractionalMaxPool3d`, on ndpool."""

    _pool = staticmethod(F.fractional_max_pool3d)


class _MaxUnpool:
    def forward(self: Any, input: Tensor, indices: Tensor, output_size: list[int] | None = None) -> Any:
        return self._pool(input, indices, self.kernel_size, self.stride, self.padding, output_size)


class MaxUnpool1d(_MaxUnpool, nn.MaxUnpool1d):
    """`torch.nn.MaxUnpool1d`, on ndpool."""

    _pool = staticmethod(F.max_unpool1d)


class MaxUnpool2d(_MaxUnpool, nn.MaxUnpool2d):
    """`torch.nn.MaxUnpool2d`, on ndpool."""

    _pool = staticmethod(F.max_unpool2d)


class MaxUnpool3d(_MaxUnpool, nn.MaxUnpool3d):
    """`torch.nn.MaxUnpool3d`, on ndpool."""

    _pool = staticmethod(F.max_unpool3d)
