"""A call to the kernels, for a program that `torch.compile` makes for the CPU."""

import math
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import torch
from torch import Tensor

from .._call import NO_OPERANDS, Operands, Spec
from ._checks import check, example_shape, example_spec
from ._compiled import Kernel, Like, maker, opaque
from ._kernels import Call
from ._private import example
from ._run import conformed
from ._windows import counts_cells, each, is_global, pooled_axes, result_shape, sliding

_FUSED_CHANNELS, _FUSED_TAPS = 16, 9
# A pick is a byte in windows that span up to so many cells.
_BYTE_PICKS = 255
# The operands that are tensors, and the fields of a spec that may be.
_OPERANDS = "weights", "samples", "indices", "mask", "axis_weights", "cell_weights", "offsets"
_FIELDS = "p", "footprint"


def is_better_fused(spec: Spec, x: Tensor, return_indices: bool, operands: Operands) -> bool:
    """Whether Inductor's own loop, which it can fuse with its neighbours, is as fast."""
    has_more = return_indices or counts_cells(spec, None) or any(own is not None for own in operands)
    if has_more or not x.is_floating_point() or spec.op not in ("max", "sum", "mean"):
        return False
    if is_global(spec):
        return spec.op != "max"
    # It has vectors only along the channels.
    is_plain = spec.form == "named" and spec.kernel_size is not None and spec.padding_mode is None
    has_channels_last = x.dim() == 4 and each(spec.axes, 1) == [-2, -1] and example(x.stride(1)) == 1
    taps = math.prod(map(example, each(spec.kernel_size, 2))) if is_plain else math.inf
    return has_channels_last and example(x.shape[1]) >= _FUSED_CHANNELS and taps <= _FUSED_TAPS and not x.requires_grad


class CompiledCall(Call):
    """It learns types and layouts from an example of the input. The real `Call` is made when the program runs."""

    def __init__(self, spec: Spec, x: Tensor, return_indices: bool, operands: Operands) -> None:
        check(spec, x, return_indices, operands)
        like = Like(example_shape(x), [example(stride) for stride in x.stride()], x.dtype)
        super().__init__(
            example_spec(spec), like.empty("meta").requires_grad_(x.requires_grad), operands.dtype, return_indices
        )
        shape = result_shape(spec, x.shape)
        self.result = Like.dense(shape, self.strides or self.result[1], self.dtype)[:2]
        self.gradient = Like.dense(x.shape, self.gradient[1], x.dtype)
        self.spec, self.input, self.strides = spec, Like.of(x), None
        if self.picks_type == torch.uint8 and not self._picks_are_bytes(x):
            self.picks_type = torch.int64
        unset: dict[str, Any] = dict.fromkeys(self._of_spec())
        plain = spec._replace(**unset)
        seed = None if isinstance(operands.seed, Tensor) else operands.seed
        self.options = plain, self.input, operands.dtype, return_indices, seed

    def _picks_are_bytes(self, x: Tensor) -> bool:
        """Whether they are at any size that the program may get."""
        lengths = [x.shape[axis] for axis in pooled_axes(self.spec, x.dim())]
        if self.spec.kernel_size is None:
            return all(isinstance(n, int) for n in [*lengths, *self.result[0][-len(lengths) :]])
        extent = math.prod(own.dilation * (own.kernel - 1) + 1 for own in sliding(self.spec, lengths))
        return isinstance(extent, int) and extent <= _BYTE_PICKS

    def _of_spec(self) -> dict[str, Tensor]:
        return {name: own for name in _FIELDS if isinstance(own := getattr(self.spec, name), Tensor)}

    def forward(self, x: Tensor, operands: Operands, with_picks: bool) -> tuple[Tensor, Tensor | None]:
        with_picks = with_picks and self.picks_type is not None and operands.indices is None
        dtypes: list[Any] = [self.dtype, self.picks_type] if with_picks else [self.dtype]
        results = [Like(*self.result, dtype) for dtype in dtypes]
        tensors = {"x": x, **{name: getattr(operands, name) for name in _OPERANDS}, **self._of_spec()}
        tensors["seed"] = operands.seed if isinstance(operands.seed, Tensor) else None
        y, *picks = opaque(_forward, [with_picks, *self.options], tensors, results)
        return y, picks[0] if with_picks else operands.indices

    def takes(self, *tensors: Tensor | None) -> bool:
        return True

    def backward(self, wrt: str, dy: Tensor, x: Any, picks: Any, others: Mapping[str, Any]) -> Tensor:
        if wrt == "input":
            like = Like(*self.gradient)
        else:
            shape = others[wrt].shape
            like = Like.dense(shape, range(len(shape), 0, -1), others[wrt].dtype)
        tensors = {"dy": dy, "x": x, "picks": picks, **self._of_spec(), **others}
        gradient: Tensor = opaque(_backward, [wrt, *self.options], tensors, [like])[0]
        return gradient


def _calls(fields: Any, like: Any, dtype: Any, return_indices: bool) -> Callable[[Mapping[str, Tensor]], Call]:
    """Gives the call for some tensors, which is always the same unless one of them is a field of its spec."""
    spec, x = Spec(*fields), Like(*like).empty("meta")
    fixed = cache(lambda: Call(spec, x, dtype, return_indices))

    def call(tensors: Mapping[str, Tensor]) -> Call:
        given: dict[str, Any] = {name: tensors[name] for name in _FIELDS if name in tensors}
        return Call(spec._replace(**given), x, dtype, return_indices) if given else fixed()

    return call


@maker
def _forward(with_picks: bool, fields: Any, like: Any, dtype: Any, return_indices: bool, seed: Any) -> Kernel:
    call_for = _calls(fields, like, dtype, return_indices)

    def kernel(x: Tensor, **tensors: Tensor) -> Any:
        call, operands = call_for(tensors), NO_OPERANDS
        if tensors or seed is not None:
            operands = Operands(seed=tensors.get("seed", seed), **{name: tensors.get(name) for name in _OPERANDS})
        x = x if (x.shape, x.stride(), x.dtype) == call.input else conformed("the input", x, *call.input)
        return call.forward(x, operands, with_picks)

    return kernel


@maker
def _backward(wrt: str, fields: Any, like: Any, dtype: Any, return_indices: bool, _: Any) -> Kernel:
    call_for = _calls(fields, like, dtype, return_indices)

    def kernel(dy: Tensor, x: Any = None, picks: Any = None, **others: Tensor) -> Any:
        gradient = call_for(others).backward(wrt, dy, x, picks, others)
        return [gradient.reshape(others[wrt].shape) if wrt == "p" else gradient]

    return kernel
