"""What type checkers see of the functions that exist for several numbers of pooled axes."""

from typing import Any, Literal, Protocol, SupportsIndex, TypedDict, Unpack, overload

from numpy.typing import ArrayLike

from ._types import Array, Bins, Indices, OutputSize, Padding, PaddingMode, Ratio, Size


class Layout(TypedDict, total=False):
    channels_last: bool
    out: Array | None


class SlidingLayout(Layout, total=False):
    padding_mode: PaddingMode
    padding_value: float


# fmt: off
class MaxPool(Protocol):
    @overload
    def __call__(
        self, input: ArrayLike, kernel_size: Size, stride: Size | None = None, padding: Padding = 0, dilation: Size = 1,
        ceil_mode: bool = False, return_indices: Literal[False] = False, **layout: Unpack[SlidingLayout],
    ) -> Array: ...
    @overload
    def __call__(
        self, input: ArrayLike, kernel_size: Size, stride: Size | None = None, padding: Padding = 0, dilation: Size = 1,
        ceil_mode: bool = False, *, return_indices: Literal[True], **layout: Unpack[SlidingLayout],
    ) -> tuple[Array, Indices]: ...
    @overload
    def __call__(
        self, input: ArrayLike, kernel_size: Size, stride: Size | None = None, padding: Padding = 0, dilation: Size = 1,
        ceil_mode: bool = False, return_indices: bool = False, **layout: Unpack[SlidingLayout],
    ) -> Any: ...


class AvgPool(Protocol):
    def __call__(
        self, input: ArrayLike, kernel_size: Size, stride: Size | None = None, padding: Padding = 0,
        ceil_mode: bool = False, count_include_pad: bool = True, divisor_override: SupportsIndex | None = None, *,
        dilation: Size = 1, **layout: Unpack[SlidingLayout],
    ) -> Array: ...


class LpPool(Protocol):
    def __call__(
        self, input: ArrayLike, norm_type: float, kernel_size: Size, stride: Size | None = None,
        ceil_mode: bool = False, *, padding: Padding = 0, dilation: Size = 1, **layout: Unpack[SlidingLayout],
    ) -> Array: ...


class AdaptiveMaxPool(Protocol):
    @overload
    def __call__(
        self, input: ArrayLike, output_size: OutputSize, return_indices: Literal[False] = False, *,
        bins: Bins = "cover", **layout: Unpack[Layout],
    ) -> Array: ...
    @overload
    def __call__(
        self, input: ArrayLike, output_size: OutputSize, *, return_indices: Literal[True], bins: Bins = "cover",
        **layout: Unpack[Layout],
    ) -> tuple[Array, Indices]: ...
    @overload
    def __call__(
        self, input: ArrayLike, output_size: OutputSize, return_indices: bool = False, *, bins: Bins = "cover",
        **layout: Unpack[Layout],
    ) -> Any: ...


class AdaptiveAvgPool(Protocol):
    def __call__(
        self, input: ArrayLike, output_size: OutputSize, *, bins: Bins = "cover", **layout: Unpack[Layout],
    ) -> Array: ...


class FractionalMaxPool(Protocol):
    @overload
    def __call__(
        self, input: ArrayLike, kernel_size: Size, output_size: Size | None = None, output_ratio: Ratio | None = None,
        return_indices: Literal[False] = False, _random_samples: ArrayLike | None = None, *,
        seed: SupportsIndex | None = None, **layout: Unpack[Layout],
    ) -> Array: ...
    @overload
    def __call__(
        self, input: ArrayLike, kernel_size: Size, output_size: Size | None = None, output_ratio: Ratio | None = None,
        *, return_indices: Literal[True], _random_samples: ArrayLike | None = None, seed: SupportsIndex | None = None,
        **layout: Unpack[Layout],
    ) -> tuple[Array, Indices]: ...
    @overload
    def __call__(
        self, input: ArrayLike, kernel_size: Size, output_size: Size | None = None, output_ratio: Ratio | None = None,
        return_indices: bool = False, _random_samples: ArrayLike | None = None, *, seed: SupportsIndex | None = None,
        **layout: Unpack[Layout],
    ) -> Any: ...


class MaxUnpool(Protocol):
    def __call__(
        self, input: ArrayLike, indices: ArrayLike, kernel_size: Size, stride: Size | None = None, padding: Padding = 0,
        output_size: Size | None = None, *, dilation: Size = 1, **layout: Unpack[Layout],
    ) -> Array: ...
