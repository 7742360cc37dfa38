"""The modules that `torch.nn` lacks. They take `(N, C, H, W)` or `(C, H, W)`, in any memory format."""

import math
from typing import Any, Literal

import torch
from torch import Tensor, nn

from .._types import Bins, OutputSize, Padding, Size
from . import _functions as F
from ._windows import each


class _Module(nn.Module):
    _shown: tuple[str, ...]

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={getattr(self, name)!r}" for name in self._shown)


class GeM(_Module):
    """The generalised mean `mean(max(x, eps)^p)^(1/p)` of each plane, or of `output_size` bins of it.

    A plane is the last `dims` axes, and the result is `(N, C, 1, 1)` by default. `p` is a parameter of shape `(1,)`,
    and so is learned.
    """

    _shown = "eps", "output_size", "dims"
    # For modules that were pickled without them.
    dims, _first_p = 2, 3.0

    def __init__(
        self,
        p: float = 3.0,
        eps: float = 1e-6,
        *,
        output_size: OutputSize = 1,
        dims: int = 2,
        device: Any = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        if dims < 1:
            raise ValueError(f"dims is {dims}, but must be at least 1")
        self.eps, self.output_size, self.dims = eps, output_size, dims
        self.p, self._first_p = nn.Parameter(torch.empty(1, device=device, dtype=dtype)), float(p)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Give `p` the value that the module was made with."""
        nn.init.constant_(self.p, self._first_p)

    def forward(self, input: Tensor) -> Any:
        axes = tuple(range(-self.dims, 0))
        return F.pool(input, "gem", output_size=self.output_size, axes=axes, p=self.p, eps=self.eps)


class LearnablePool2d(_Module):
    """A weighted sum of each window, which starts as its mean.

    The parameter `weight` is `(kH, kW)` for all channels, or `(channels, kH, kW)` if `channels` is given.
    """

    _shown = "kernel_size", "stride", "padding", "dilation", "ceil_mode", "channels"

    def __init__(
        self,
        kernel_size: Size,
        stride: Size | None = None,
        padding: Padding = 0,
        dilation: Size = 1,
        ceil_mode: bool = False,
        *,
        channels: int | None = None,
        device: Any = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        kernel = each(kernel_size, 2)
        if len(kernel) != 2 or min(kernel) < 1:
            raise ValueError(f"kernel_size is {kernel_size}, but must be one or two positive integers")
        shape = kernel if channels is None else [channels, *kernel]
        self.weight = nn.Parameter(torch.empty(shape, device=device, dtype=dtype))
        self.kernel_size, self.stride, self.padding, self.dilation = kernel_size, stride, padding, dilation
        self.ceil_mode, self.channels = ceil_mode, channels
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Make it a mean again."""
        nn.init.constant_(self.weight, 1 / math.prod(self.weight.shape[-2:]))

    def forward(self, input: Tensor) -> Any:
        return F.learnable_pool2d(
            input,
            self.weight,
            stride=self.stride,
            padding=self.padding,
            dilation=self.dilation,
            ceil_mode=self.ceil_mode,
        )


class StochasticPool2d(_Module):
    """In training, a positive cell of each window, drawn in proportion to its value. Else the expectation of that."""

    _shown = "kernel_size", "stride", "padding", "dilation", "ceil_mode"

    def __init__(
        self,
        kernel_size: Size,
        stride: Size | None = None,
        padding: Padding = 0,
        dilation: Size = 1,
        ceil_mode: bool = False,
    ) -> None:
        super().__init__()
        self.kernel_size, self.stride, self.padding, self.dilation = kernel_size, stride, padding, dilation
        self.ceil_mode = ceil_mode

    def forward(self, input: Tensor) -> Any:
        window = self.kernel_size, self.stride, self.padding
        return F.stochastic_pool2d(input, *window, self.training, dilation=self.dilation, ceil_mode=self.ceil_mode)


class SpatialPyramidPool2d(_Module):
    """Adaptive pools to `level x level` bins for each of `levels`, joined into `(N, C, bins)`."""

    _shown = "levels", "op", "bins"

    def __init__(self, levels: Size, op: Literal["max", "min", "sum", "mean"] = "max", *, bins: Bins = "cover") -> None:
        super().__init__()
        self.levels, self.op, self.bins = levels, op, bins

    def forward(self, input: Tensor) -> Any:
        return F.spatial_pyramid_pool2d(input, self.levels, self.op, bins=self.bins)
