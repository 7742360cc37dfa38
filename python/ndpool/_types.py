"""The types of arguments and results."""

from collections.abc import Sequence
from typing import Any, Literal, SupportsIndex, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

Array: TypeAlias = NDArray[Any]
Indices: TypeAlias = NDArray[np.int64]
DType: TypeAlias = DTypeLike | None

Size: TypeAlias = SupportsIndex | Sequence[SupportsIndex]
OutputSize: TypeAlias = SupportsIndex | Sequence[SupportsIndex | None]
Ratio: TypeAlias = float | Sequence[float]
Padding: TypeAlias = Size | Sequence[Sequence[SupportsIndex]] | Literal["valid", "same", "same_lower"]
_Mode: TypeAlias = Literal["constant", "edge", "reflect", "symmetric", "wrap"] | None
PaddingMode: TypeAlias = _Mode | Sequence[_Mode]
Bins: TypeAlias = Literal["cover", "partition", "block", "area"]
Op: TypeAlias = Literal[
    "max", "min", "sum", "mean", "lp", "gem", "weighted", "stochastic", "median", "mode", "quantile", "var", "std",
    "count",
]  # fmt: skip
AxisWeights: TypeAlias = Sequence[ArrayLike] | ArrayLike
Middle: TypeAlias = Literal["lower", "upper", "midpoint"]
Method: TypeAlias = Literal["linear", "lower", "higher", "midpoint", "nearest"]
NanPolicy: TypeAlias = Literal["propagate", "omit"]
