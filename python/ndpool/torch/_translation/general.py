"""Any call: its pooled axes go last, and each window's cells are gathered and reduced."""

import math
from functools import reduce
from typing import Any

import torch
from torch import Tensor

from ..._call import WEIGHTS, Operands, Spec
from .._private import demand, example, is_tracing, statically_known_true
from .._run import make_plan, ordered_samples
from .._windows import each, is_global, is_namesake, needs_several, pooled_axes, sliding, stride_of
from .boxes import pooled_boxes
from .draws import fractions
from .namesakes import namesake
from .reductions import REDUCTIONS, Windows, check_sum_fits, chosen_tap
from .taps import CONSTANT, PADDING, Taps, taps_of

# The fields of a spec that may have an entry for each pooled axis.
_PER_AXIS = "kernel_size", "output_size", "stride", "padding", "dilation", "padding_mode"


def _example(value: Any) -> Any:
    return [_example(entry) for entry in value] if isinstance(value, (list, tuple)) else example(value)


def _example_shape(tensor: Tensor) -> list[int]:
    return [int(example(n)) for n in tensor.shape]


def check(spec: Spec, x: Tensor, return_indices: bool, operands: Operands) -> torch.dtype:
    """Refuses what the kernels would, as far as shapes and types tell. Returns the type of the result."""
    known = Spec(*map(_example, spec))
    if isinstance(spec.p, Tensor):
        known = known._replace(p=2)
    if isinstance(spec.footprint, Tensor):
        known = known._replace(footprint=_ones(_example_shape(spec.footprint)))
    shape = _example_shape(x)
    strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    plan = make_plan(known.operator(), shape, strides, x.dtype, operands.dtype)
    for name in *WEIGHTS, "mask":
        if (tensor := getattr(operands, name)) is not None:
            plan.expects(name, _example_shape(tensor))
    if return_indices and spec.op not in ("max", "min"):
        raise TypeError(f"return_indices is an option of max and min, not of {spec.op}")
    if spec.op == "weighted" and not operands.weighs_taps():
        raise TypeError("weighted pooling needs weights or axis_weights")
    if operands.weights is not None and operands.axis_weights is not None:
        raise TypeError("give weights or axis_weights, not both")
    if operands.indices is not None and _example_shape(operands.indices) != shape:
        raise ValueError(f"indices has shape {list(operands.indices.shape)}, but must have {list(x.shape)}")
    dtype: torch.dtype = getattr(torch, plan.dtype)
    return dtype


def _ones(shape: list[int]) -> Any:
    return [_ones(shape[1:])] * shape[0] if shape else True


def translated(spec: Spec, x: Tensor, return_indices: bool, operands: Operands) -> Any:
    # The core knows nothing of these, and a tracer's sizes are tensors.
    foreign = x.is_quantized or x.is_nested or x.layout != torch.strided or is_tracing()
    dtype = None if foreign else check(spec, x, return_indices, operands)
    spec = spec if foreign or operands.weighs_taps() else _as_global(spec, x)
    if (result := namesake(spec, x, return_indices, operands)) is not None:
        return result
    dtype = dtype or check(spec, x, return_indices, operands)
    if x.dtype == torch.uint64:
        raise TypeError("uint64 can be pooled only as a plain tensor on the CPU, since PyTorch cannot compare it")

    axes = _Axes(spec, x.dim())
    cells, inner = axes.last(x), axes.in_order(spec)
    if spec.form == "unpool":
        results = [
            _unpooled(inner, cells, axes.last(operands.indices), len(axes.pooled), axes.pooled[-1] == x.dim() - 1)
        ]
    elif spec.form == "pyramid":
        levels = [inner._replace(form="general", output_size=level) for level in each(spec.output_size, 1)]
        parts = [_pooled(level, cells, axes, False, operands, dtype)[0] for level in levels]
        results = [torch.cat([part.flatten(-len(axes.pooled)) for part in parts], -1)]
    else:
        results = _pooled(inner, cells, axes, return_indices, axes.operands(spec, operands), dtype)
    results = [axes.restored(y).contiguous() if is_namesake(spec) else axes.restored(y) for y in results]
    return tuple(results) if return_indices else results[0]


def _as_global(spec: Spec, x: Tensor) -> Spec:
    """A kernel of symbols that is a whole plane, as one bin. PyTorch's pooling would tie a program to their values."""
    lengths = [x.shape[axis] for axis in pooled_axes(spec, x.dim())]
    sizes = zip(each(spec.kernel_size, len(lengths)), lengths, strict=True)
    whole = all(isinstance(k, torch.SymInt) and statically_known_true(k == n) for k, n in sizes)
    plain = spec.form in ("named", "general") and (spec.padding, spec.divisor_override) == (0, None)
    if not (whole and plain and spec.footprint is None):
        return spec
    return spec._replace(kernel_size=None, output_size=1, stride=None, ceil_mode=False, padding_mode=None)


class _Axes:
    """Moves the pooled axes last, in the array's own order, and back."""

    def __init__(self, spec: Spec, rank: int) -> None:
        self.form, self.rank, self.given = spec.form, rank, pooled_axes(spec, rank)
        self.pooled, self.end = sorted(self.given), list(range(rank - len(self.given), rank))

    def last(self, tensor: Tensor) -> Tensor:
        return tensor if self.pooled == self.end else tensor.movedim(self.pooled, self.end)

    def restored(self, y: Tensor) -> Tensor:
        if self.form == "pyramid":
            return y.movedim(-1, self.pooled[0])
        if self.form == "squeezed":
            return y.squeeze(self.end)
        return y if self.pooled == self.end else y.movedim(self.end, self.pooled)

    def flat_result(self, y: Tensor) -> Tensor:
        """A result with one last axis for its windows."""
        if self.form == "pyramid":
            return y.movedim(self.pooled[0], -1)
        if self.form == "squeezed":
            return y.unsqueeze(-1)
        # Batched gradients have a rule for `reshape`, and none for `flatten`.
        y, count = self.last(y), len(self.pooled)
        return y.reshape(*y.shape[:-count], math.prod(y.shape[-count:]))

    def _kernel_in_order(self, kernel: Tensor) -> Tensor:
        lead = kernel.dim() - len(self.given)
        return kernel.permute(*range(lead), *(lead + self.given.index(axis) for axis in self.pooled))

    def in_order(self, spec: Spec) -> Spec:
        """The spec, with its entries for the axes in their new order."""
        if self.given == self.pooled:
            return spec

        def ordered(value: Any) -> Any:
            entries = each(value, len(self.given))
            return None if value is None else [entries[self.given.index(axis)] for axis in self.pooled]

        spec = spec._replace(stride=stride_of(spec))
        if spec.footprint is not None:
            spec = spec._replace(footprint=self._kernel_in_order(torch.as_tensor(spec.footprint)))
        return spec._replace(**{name: ordered(getattr(spec, name)) for name in _PER_AXIS})

    def operands(self, spec: Spec, operands: Operands) -> Operands:
        """With the axes of the mask and the weights of cells moved, and one last axis for the weights of taps."""
        weights, mask, of_cells = operands.weights, operands.mask, operands.cell_weights
        if operands.axis_weights is not None:
            lists = operands.axis_weights.split(each(spec.kernel_size, len(self.given)))
            weights = reduce(lambda outer, own: outer.unsqueeze(-1) * own, lists)
        of_cells = None if of_cells is None else self.last(of_cells[(None,) * (self.rank - of_cells.dim())])
        weights = None if weights is None else self._kernel_in_order(weights).flatten(-len(self.given))
        mask = None if mask is None else self.last(mask[(None,) * (self.rank - mask.dim())]) != 0
        return operands._replace(weights=weights, mask=mask, axis_weights=None, cell_weights=of_cells)


def _working_type(spec: Spec, input: torch.dtype, result: torch.dtype) -> torch.dtype:
    if not result.is_floating_point:
        return torch.int64
    if spec.op in ("max", "min"):
        return input
    return torch.float64 if torch.float64 in (input, result) or not input.is_floating_point else torch.float32


def _pooled(spec: Spec, x: Tensor, axes: _Axes, return_indices: bool, operands: Operands, dtype: torch.dtype) -> Any:
    """A list of the result and, if they are asked for, its indices."""
    count, valid = len(axes.pooled), operands.mask
    if spec.skip_nan and x.is_floating_point():
        valid = ~x.isnan() if valid is None else valid & ~x.isnan()
    weighs = operands.cell_weights is not None or (spec.op == "mean" and operands.weights is not None)
    for weights in (operands.weights, operands.cell_weights) if weighs else ():
        if weights is not None:
            demand(weights.isfinite() & (weights >= 0), "weights must be finite and not negative")
    if operands.cell_weights is not None:
        valid = operands.cell_weights != 0 if valid is None else valid & (operands.cell_weights != 0)
    cells, indices = (
        x.to(_working_type(spec, x.dtype, torch.float64 if weighs and not dtype.is_floating_point else dtype)),
        None,
    )
    valid = None if valid is None else valid.expand(*valid.shape[:-count], *x.shape[-count:])
    if not return_indices and not weighs and (boxes := pooled_boxes(spec, cells, count, valid, operands)):
        y, counts = boxes
    else:
        y, indices, counts = _gathered(spec, cells, axes, valid, operands, x.dtype.itemsize == 8)
    if not dtype.is_floating_point and spec.divisor_override is not None:
        y = y.clamp(*((0, 1) if dtype == torch.bool else (torch.iinfo(dtype).min, torch.iinfo(dtype).max)))
    y = y.round() if weighs and not dtype.is_floating_point else y
    if counts is not None and spec.op != "count":
        enough, empty = counts >= int(spec.min_count or 1), _empty(spec, dtype)
        if empty is None:
            demand(enough, f"a window has too few valid cells, and {dtype} has no NaN to say so: give `empty`")
        else:
            y = torch.where(enough, y, empty if y.is_floating_point() else int(empty))
        indices = None if indices is None else torch.where(enough, indices, -1)
    return [y.to(dtype), indices] if return_indices else [y.to(dtype)]


def _empty(spec: Spec, dtype: torch.dtype) -> float | None:
    """The result of a window with too few valid cells, if it has one."""
    if spec.empty is not None:
        return spec.empty
    return 0 if spec.op == "sum" and spec.min_count is None else math.nan if dtype.is_floating_point else None


def _samples(x: Tensor, count: int, operands: Operands) -> Tensor:
    shape = [*x.shape[:-count], count]
    if operands.samples is not None:
        return ordered_samples(operands.samples, shape)
    samples: Tensor = fractions(operands.seed, torch.arange(math.prod(shape), device=x.device), torch.float32)
    return samples.reshape(shape)


def _gathered(spec: Spec, x: Tensor, axes: _Axes, valid: Tensor | None, operands: Operands, is_wide: bool) -> Any:
    """The result, the indices of an extreme, and each window's valid cells if it may have too few.

    `is_wide` says whether the input had cells of 64 bits.
    """
    count = len(axes.pooled)
    samples = _samples(x, count, operands) if spec.form.startswith("fractional") else None
    spec = spec._replace(bins="cover") if is_global(spec) else spec
    taps = taps_of(spec, list(x.shape[-count:]), x.device, samples)

    def gather(tensor: Tensor) -> Any:
        flat = tensor.flatten(-count)
        if is_global(spec):
            return flat.unsqueeze(-2)
        places = taps.cells.flatten(-2)
        flat = flat.index_select(-1, places) if samples is None else flat.gather(-1, places)
        return flat.unflatten(-1, taps.cells.shape[-2:])

    may_be_empty = valid is not None or needs_several(spec) or spec.footprint is not None
    cells, valid = gather(x), None if valid is None else gather(valid)
    padding = 0 if taps.kinds is None else (taps.kinds == PADDING).sum(-1)
    if taps.kinds is not None:
        if "constant" in each(spec.padding_mode, 1):
            value = spec.padding_value if x.is_floating_point() else int(spec.padding_value)
            cells = torch.where(taps.kinds == CONSTANT, value, cells)
            kept = not (spec.skip_nan and math.isnan(value))
            valid = None if valid is None else torch.where(taps.kinds == CONSTANT, kept, valid)
        valid = taps.kinds <= CONSTANT if valid is None else valid & (taps.kinds <= CONSTANT)
    weights = taps.weights
    if spec.op == "mean" and operands.weights is not None:
        weights = operands.weights.to(cells.dtype).unsqueeze(-2)
        valid, may_be_empty = weights != 0 if valid is None else valid & (weights != 0), True
        valid = valid.expand(*valid.shape[:-2], *cells.shape[-2:])
    if operands.cell_weights is not None:
        own = gather(
            operands.cell_weights.to(cells.dtype).expand(*operands.cell_weights.shape[:-count], *x.shape[-count:])
        )
        own = own if taps.kinds is None else torch.where(taps.kinds == CONSTANT, 1, own)
        weights = own if weights is None else own * weights
    if spec.op == "count":
        real = torch.ones_like(cells, dtype=torch.bool) if valid is None else valid.expand(cells.shape)
        return real.sum(-1).unflatten(-1, taps.shape), None, None
    counts = None
    if may_be_empty:
        valid = torch.ones_like(taps.cells, dtype=torch.bool) if valid is None else valid
        counts = valid.sum(-1)
        # The cells of a window that has too few must not spoil the gradient.
        valid = valid & (counts >= int(spec.min_count or 1)).unsqueeze(-1)
        counts = counts.unflatten(-1, taps.shape)

    def positions() -> Tensor:
        shape = [*x.shape[:-count], *taps.shape]
        whole = torch.empty(shape, device="meta").movedim(axes.end, axes.pooled).shape
        return axes.last(torch.arange(math.prod(shape), device=x.device).reshape(whole)).flatten(-count)

    unit = 1 if taps.weights is None else math.prod(taps.shape)
    windows = Windows(
        cells if valid is None else torch.where(valid, cells, 0), valid, padding, positions, weights, unit
    )
    if spec.op == "sum" and not cells.is_floating_point() and is_wide:
        check_sum_fits(windows.cells)
    if spec.op not in ("max", "min"):
        return REDUCTIONS[spec.op](spec, windows, operands).unflatten(-1, taps.shape), None, counts
    chosen = chosen_tap(windows, spec.op)
    indices = windows._replace(cells=_indices(taps).expand(cells.shape)).at(chosen)
    return windows.at(chosen).unflatten(-1, taps.shape), indices.unflatten(-1, taps.shape), counts


def _indices(taps: Taps) -> Tensor:
    return taps.cells if taps.kinds is None else torch.where(taps.kinds == CONSTANT, -1, taps.cells)


def _unpooled(spec: Spec, x: Tensor, indices: Tensor, count: int, channels_first: bool) -> Any:
    if spec.output_size is not None:
        size = each(spec.output_size, count)
        size = size[-count:] if channels_first or len(size) == count else size[-count - 1 : -1]
    else:
        size, sizes = [], (spec.kernel_size, stride_of(spec), spec.dilation, spec.padding)
        for m, k, s, d, padding in zip(x.shape[-count:], *(each(entry, count) for entry in sizes), strict=True):
            same = isinstance(padding, str) and padding != "valid"
            removed = 0 if isinstance(padding, str) else sum(each(padding, 2))
            size.append(m * s if same else (m - 1) * s + d * (k - 1) + 1 - removed)
    zeros = x.new_zeros(*x.shape[:-count], math.prod(size))
    return zeros.scatter(-1, indices.flatten(-count).long(), x.flatten(-count)).unflatten(-1, size)


def picked_gradient(spec: Spec, shape: Any, dy: Tensor, picks: Tensor, tap_strides: Any) -> Tensor:
    """The gradient of an input of this shape, from the indices that the kernels saved, or their picks of a byte."""
    axes = _Axes(spec, len(shape))
    lengths = [shape[axis] for axis in axes.pooled]
    dy, indices = axes.flat_result(dy), axes.flat_result(picks).long()
    if tap_strides is not None:
        spec, chosen, rest = axes.in_order(spec), torch.zeros_like(indices), indices
        for position, axis in enumerate(axes.pooled):
            own = spec._replace(footprint=None, **_of_axis(spec, position, len(lengths)))
            cells = taps_of(own, [lengths[position]], dy.device)
            stride, dilation = tap_strides[axis]
            if stride:
                tap, rest = rest // stride // dilation, rest % stride
            else:
                tap = torch.zeros_like(rest) if cells.kinds is None else cells.kinds[0].argmin()
            chosen = chosen * cells.cells.shape[-1] + tap
        table = _indices(taps_of(spec, lengths, dy.device))
        windows = torch.arange(table.shape[0], device=dy.device)
        indices = torch.where(indices == 0xFF, -1, table[windows, chosen.clamp(max=table.shape[1] - 1)])
    zeros = dy.new_zeros(*dy.shape[:-1], math.prod(lengths))
    gradient = zeros.scatter_add(-1, indices.clamp(min=0), torch.where(indices < 0, 0, dy))
    return gradient.reshape(*dy.shape[:-1], *lengths).movedim(axes.end, axes.pooled)


def _of_axis(spec: Spec, position: int, count: int) -> dict[str, Any]:
    """The fields of a spec that pools just one of its axes."""
    fields = spec._replace(stride=stride_of(spec))._asdict()
    return {name: [each(fields[name], count)[position]] for name in _PER_AXIS if fields[name] is not None}


def only_in_windows(spec: Spec, x: Tensor) -> Tensor:
    """`x` with 1 for each cell that is in no window, whose power's gradient would be 0 times perhaps infinity."""
    if not x.requires_grad:
        return x
    pooled = pooled_axes(spec, x.dim())
    lengths = [x.shape[axis] for axis in pooled]
    for position, (axis, n, own) in enumerate(zip(pooled, lengths, sliding(spec, lengths), strict=True)):
        covers = own.stride <= own.kernel, own.dilation == 1, own.span >= own.before + n
        if not all(map(statically_known_true, covers)):
            taps = taps_of(spec._replace(**_of_axis(spec, position, len(pooled))), [n], x.device)
            cells = taps.cells if taps.kinds is None else torch.where(taps.kinds < CONSTANT, taps.cells, n)
            reads = torch.zeros(n + 1, dtype=torch.int64, device=x.device)
            reads = reads.scatter(0, cells.flatten(), torch.ones_like(cells).flatten())[:n]
            x = x.where(reads.reshape(n, *[1] * (x.dim() - 1 - axis)) > 0, 1)
    return x
