"""Any call: its pooled axes go last, and its windows are reduced a slab at a time."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ..._call import Operands, Spec
from .._checks import check
from .._private import demand, example, is_known
from .._run import ordered_samples
from .._windows import each, is_namesake, pooled_axes
from . import ranks, reductions
from .axes import Axes
from .draws import fractions
from .lines import Line, Segments, Sliding, along, line_of_offsets, lines_of
from .namesakes import namesake
from .picks import unpooled
from .slabs import Box, in_slabs, parts_within
from .windows import Slab, Windows, has_one_stage, may_be_empty

# All but `max` and `min`, which may have indices, and the draws of `stochastic`.
_REDUCTIONS: dict[str, Callable[[Windows], Tensor]] = {
    "count": reductions.count,
    "sum": reductions.total,
    "weighted": reductions.weighted,
    "mean": reductions.mean,
    "lp": reductions.lp,
    "gem": reductions.gem,
    "stochastic": reductions.expectation,
    "var": reductions.variance,
    "std": reductions.variance,
    "median": ranks.quantile,
    "quantile": ranks.quantile,
    "mode": ranks.mode,
}
# The memory that a slab may work in, as a multiple of the input in float32.
_BUDGET = 5
# The same where it stands in for a function of PyTorch's that is not deterministic, and that works in none.
_TIGHT_BUDGET = 0.5
# What is assumed of a window whose length depends on data.
_UNKNOWN_TAPS = 64


def translated(spec: Spec, x: Tensor, return_indices: bool, operands: Operands) -> Any:
    # The core knows nothing of these.
    foreign = x.is_quantized or x.is_nested or x.layout != torch.strided
    dtype = None if foreign else check(spec, x, return_indices, operands)
    spec = spec if foreign or operands.weighs_taps() else _as_global(spec, x)
    if (result := namesake(spec, x, return_indices, operands)) is not None:
        return result
    dtype = dtype or check(spec, x, return_indices, operands)
    if x.dtype == torch.uint64:
        raise TypeError("uint64 can be pooled only on the CPU, by ndpool's kernels, since PyTorch cannot compare it")

    axes = Axes(spec, x.dim())
    # PyTorch has few operators for these.
    cells, inner = axes.last(x.long() if x.dtype in (torch.uint16, torch.uint32) else x), axes.in_order(spec)
    if spec.form == "unpool":
        results = [unpooled(inner, cells, axes.last(operands.indices), axes).to(dtype)]
    elif spec.form == "pyramid":
        levels = [inner._replace(form="general", output_size=level) for level in each(spec.output_size, 1)]
        parts = [_pooled(level, cells, axes, False, operands, dtype)[0] for level in levels]
        results = [torch.cat([part.flatten(-len(axes.pooled)) for part in parts], -1)]
    else:
        results = _pooled(inner, cells, axes, return_indices, operands, dtype)
    results = [axes.restored(y).contiguous() if is_namesake(spec) else axes.restored(y) for y in results]
    return tuple(results) if return_indices else results[0]


def _as_global(spec: Spec, x: Tensor) -> Spec:
    """A kernel of symbols that is a whole plane, as one bin. PyTorch's pooling would tie a program to their values."""
    lengths = [x.shape[axis] for axis in pooled_axes(spec, x.dim())]
    sizes = zip(each(spec.kernel_size, len(lengths)), lengths, strict=True)
    whole = all(isinstance(k, torch.SymInt) and is_known(k == n) for k, n in sizes)
    plain = spec.form in ("named", "general") and (spec.padding, spec.divisor_override) == (0, None)
    if not (whole and plain and spec.footprint is None):
        return spec
    return spec._replace(kernel_size=None, output_size=1, stride=None, ceil_mode=False, padding_mode=None)


def _working_type(spec: Spec, input: torch.dtype, result: torch.dtype, operands: Operands) -> torch.dtype:
    if spec.op in ("max", "min"):
        # PyTorch's pooling takes only floats on every device.
        return input if input.is_floating_point else torch.float32 if result.itemsize <= 2 else torch.int64
    if spec.op == "count":
        return input
    if not result.is_floating_point and not operands.weighs_taps() and operands.cell_weights is None:
        return torch.int64
    return torch.float64 if torch.float64 in (input, result) or not input.is_floating_point else torch.float32


def _pooled(spec: Spec, x: Tensor, axes: Axes, return_indices: bool, operands: Operands, dtype: torch.dtype) -> Any:
    """A list of the result and, if they are asked for, its indices."""
    dims, working = len(axes.pooled), _working_type(spec, x.dtype, dtype, operands)
    lengths, planes = list(x.shape[-dims:]), x.dim() - dims
    for weights in (operands.weights, operands.axis_weights, operands.cell_weights) if spec.op != "weighted" else ():
        if weights is not None:
            demand(weights.isfinite() & (weights >= 0), "weights must be finite and not negative")
    if operands.axis_weights is not None:
        lists = operands.axis_weights.split(each(_given_kernel(spec, axes), dims))
        operands = operands._replace(axis_weights=axes.ordered(lists))
    if isinstance(spec.footprint, Tensor):
        spec = spec._replace(footprint=spec.footprint.to(x.device))
    whole = _tensors(spec, x, axes, operands)
    if operands.offsets is None:
        lines = lines_of(spec, lengths, x.device, whole.samples)
    else:
        lines = [line_of_offsets(spec.op, operands.offsets, lengths[0])]
    counts = [*x.shape[:planes], *(line.count for line in lines)]
    if spec.op == "stochastic" and spec.training:
        positions = torch.arange(math.prod(counts), device=x.device)
        order = [*(axis for axis in range(x.dim()) if axis not in axes.pooled), *axes.pooled]
        whole = whole._replace(positions=axes.last(positions.reshape([counts[order.index(a)] for a in range(x.dim())])))

    def compute(tensors: Sequence[Any], box: Box) -> list[Tensor]:
        slab = Slab(*tensors)
        own = lines if slab.samples is None else lines_of(spec, lengths, x.device, slab.samples)
        parts = [line if part is None else line.part(*part) for line, part in zip(own, box[planes:], strict=True)]
        return _results(Windows(spec, slab, parts, working, operands), return_indices, dtype)

    is_tight = is_namesake(spec) and torch.are_deterministic_algorithms_enabled()
    budget = (_TIGHT_BUDGET if is_tight else _BUDGET) * 4 * math.prod(map(example, x.shape))
    memory = _memory(spec, whole, lines, working, return_indices)
    return in_slabs(compute, whole, counts, parts_within(budget, counts, memory), planes)


def _given_kernel(spec: Spec, axes: Axes) -> list[int]:
    """The kernel of a spec that is in order, in the order of the caller's `axes`."""
    return [each(spec.kernel_size, len(axes.given))[axes.pooled.index(axis)] for axis in axes.given]


def _tensors(spec: Spec, x: Tensor, axes: Axes, operands: Operands) -> Slab:
    mask, of_cells = (None if own is None else axes.last(own) for own in (operands.mask, operands.cell_weights))
    weights = None if operands.weights is None else axes.with_rank(axes.kernel(operands.weights))
    samples, dims = None, len(axes.pooled)
    if spec.form.startswith("fractional"):
        shape = [*x.shape[:-dims], dims]
        if operands.samples is None:
            samples = fractions(operands.seed, torch.arange(math.prod(shape), device=x.device), torch.float32)
        else:
            samples = ordered_samples(operands.samples, shape)
        samples = samples.reshape(*shape[:-1], *[1] * (dims - 1), dims)
    return Slab(x, mask if mask is None or mask.dtype == torch.bool else mask != 0, of_cells, weights, samples)


def _memory(
    spec: Spec, slab: Slab, lines: list[Line], dtype: torch.dtype, indices: bool
) -> Callable[[list[int]], float]:
    """About how many bytes it takes to compute a slab of some shape: copies of its span, and of its gathered taps."""
    size, op, slides = max(dtype.itemsize, 4), spec.op, all(isinstance(line, Sliding) for line in lines)
    picks = op in ("max", "min") and (indices or reductions.wants_gradient(slab.x))
    ranks = op in ("median", "quantile", "mode") or (op == "stochastic" and bool(spec.training))
    at_once = ranks or has_one_stage(spec, slab)
    if ranks:
        for_tap = 3 * size + 8 if op != "mode" else 48
    elif op in ("lp", "gem", "stochastic", "var", "std"):
        for_tap = 5 * size
    elif isinstance(lines[0], Segments):
        for_tap = 0
    elif at_once:
        for_tap = 3 * size if picks else 0
    else:
        for_tap = 0 if slides and dtype.is_floating_point else 3 * size
    is_plain = op in ("max", "min", "sum", "weighted") and not (picks or may_be_empty(spec, slab))
    for_cell = 3 * size if is_plain and dtype.is_floating_point else 6 * size + 16 * (picks or ranks)
    sizes = [
        (example(line.count), example(line.span), example(line.taps, _UNKNOWN_TAPS), example(line.dilation))
        for line in lines
    ]

    def memory(shape: list[int]) -> float:
        planes, counts = math.prod(shape[: -len(lines)]), shape[-len(lines) :]
        spans, gathered = [], []
        for line, count, (most, span, taps, dilation) in zip(lines, counts, sizes, strict=True):
            extent = min(span, (taps - 1) * dilation + 1) if line.narrows else span
            spans.append(extent + (span - extent) * max(count - 1, 0) / max(most - 1, 1))
            gathered.append(count * taps)
        by_stage = (math.prod([*spans[:at], gathered[at], *counts[at + 1 :]]) for at in range(len(lines)))
        taps_at_once = math.prod(gathered) if at_once else max(by_stage)
        return planes * (for_cell * max(math.prod(spans), math.prod(counts)) + for_tap * taps_at_once)

    return memory


def _results(windows: Windows, return_indices: bool, dtype: torch.dtype) -> list[Tensor]:
    spec, indices = windows.spec, None
    if spec.op in ("max", "min"):
        y, indices = reductions.extreme(windows, windows.cells, spec.op, return_indices)
    else:
        y = (ranks.draw if spec.op == "stochastic" and spec.training else _REDUCTIONS[spec.op])(windows)
    if not dtype.is_floating_point and spec.op == "mean":
        y = y.round() if y.is_floating_point() else y
        y = y if spec.divisor_override is None else y.clamp(torch.iinfo(dtype).min, torch.iinfo(dtype).max)
    if windows.may_be_empty and spec.op != "count":
        enough, empty = windows.counts() >= int(spec.min_count or 1), _empty(spec, dtype)
        if empty is None:
            demand(enough, f"a window has too few valid cells, and {dtype} has no NaN to say so: give `empty`")
        else:
            y = y.where(enough, empty if y.is_floating_point() else int(empty))
        indices = None if indices is None else indices.where(enough, -1)
    return [y.to(dtype)] if indices is None else [y.to(dtype), indices]


def _empty(spec: Spec, dtype: torch.dtype) -> float | None:
    """The result of a window with too few valid cells, if it has one."""
    if spec.empty is not None:
        return spec.empty
    return 0 if spec.op == "sum" and spec.min_count is None else math.nan if dtype.is_floating_point else None


def only_in_windows(spec: Spec, x: Tensor) -> Tensor:
    """`x` with 1 for each cell that is in no window, whose power's gradient would be 0 times perhaps infinity."""
    if not x.requires_grad:
        return x
    pooled = pooled_axes(spec, x.dim())
    for axis, line in zip(pooled, lines_of(spec, [x.shape[axis] for axis in pooled], x.device), strict=True):
        if line.is_read() is not None or not is_known(line.first + line.span >= line.length):
            places, n = line.table().flatten(), line.length
            cells, copies = line.sources()[places], line.inside()
            for flags in copies, None if (constants := line.constants()) is None else ~constants:
                cells = cells if flags is None else cells.where(flags[places], n)
            reads = cells.new_zeros(n + 1).scatter(0, cells, torch.ones_like(cells))[:n]
            x = x.where(along(reads, axis - x.dim()) > 0, 1)
    return x
