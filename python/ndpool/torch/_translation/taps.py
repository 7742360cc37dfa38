"""Windows as tables that name the cell of each tap."""

from collections.abc import Callable
from functools import reduce
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..._call import Spec
from .._private import statically_known_true
from .._windows import Sliding, each, larger, sliding

# What a tap is. Over several axes, the highest wins.
REAL, CONSTANT, PADDING, OUTSIDE = range(4)


class Taps(NamedTuple):
    """Both tables are `(windows, taps)`, after the axes of the planes if each plane has its own."""

    # Where in a plane of `length` cells each tap reads, also if it is not real.
    cells: Tensor
    # `None` if all are real.
    kinds: Tensor | None
    length: int
    # The windows along each axis.
    shape: list[int]
    # For area bins: a table of how much of its cell each tap has, where a whole one is the number of windows.
    weights: Tensor | None = None


def taps_of(spec: Spec, lengths: list[int], device: torch.device, samples: Tensor | None = None) -> Taps:
    """For pooled axes of these lengths. `samples` place fractional windows, with an entry for each axis."""
    count = len(lengths)
    if samples is not None:
        sizes = zip(
            lengths, each(spec.kernel_size, count), each(spec.output_size, count), samples.unbind(-1), strict=True
        )
        ratio = spec.form == "fractional_ratio"
        axes = [_fractional(n, k, larger(1, torch.sym_int(n * m)) if ratio else m, u) for n, k, m, u in sizes]
    elif spec.kernel_size is None:
        bins = zip(lengths, each(spec.output_size, count), strict=True)
        axes = [_adaptive(n, n if m is None else m, spec.bins, device) for n, m in bins]
    else:
        modes = zip(lengths, sliding(spec, lengths), each(spec.padding_mode, count), strict=True)
        axes = [_sliding(n, axis, mode, device) for n, axis, mode in modes]
    taps = reduce(_product, axes)
    if spec.footprint is None:
        return taps
    holes = torch.as_tensor(spec.footprint, device=device).flatten() == 0
    return taps._replace(kinds=torch.where(holes, OUTSIDE, _kinds(taps)))


def _kinds(taps: Taps) -> Tensor:
    return torch.zeros_like(taps.cells) if taps.kinds is None else taps.kinds


def _product(outer: Taps, inner: Taps) -> Taps:
    def joined(join: Callable[..., Tensor], a: Tensor, b: Tensor) -> Tensor:
        return join(a[..., :, None, :, None], b[..., None, :, None, :]).flatten(-2).flatten(-3, -2)

    kinds = None if outer.kinds is None and inner.kinds is None else joined(torch.maximum, _kinds(outer), _kinds(inner))
    cells = joined(torch.add, outer.cells * inner.length, inner.cells)
    weights = (
        None if outer.weights is None or inner.weights is None else joined(torch.mul, outer.weights, inner.weights)
    )
    return Taps(cells, kinds, outer.length * inner.length, outer.shape + inner.shape, weights)


def _sliding(n: int, axis: Sliding, mode: str | None, device: torch.device) -> Taps:
    starts = torch.arange(axis.windows, device=device)[:, None] * axis.stride - axis.before
    places = starts + torch.arange(axis.kernel, device=device) * axis.dilation
    if statically_known_true(axis.before == 0) and statically_known_true(axis.span <= n):
        return Taps(places, None, n, [axis.windows])
    cells = places.clamp(0, n - 1)
    beyond = torch.where(cells == places, REAL, {None: PADDING, "constant": CONSTANT}.get(mode, REAL))
    if mode == "wrap":
        cells = places % n
    elif mode in ("reflect", "symmetric"):
        period = 2 * n if mode == "symmetric" else larger(2 * n - 2, 1)
        phase = places % period
        cells = torch.where(phase < n, phase, period - phase - int(mode == "symmetric"))
    return Taps(cells, torch.where(places < n + axis.after, beyond, OUTSIDE), n, [axis.windows])


def _adaptive(n: int, m: int, bins: str, device: torch.device) -> Taps:
    number, divisor = torch.arange(m, device=device)[:, None], larger(m, 1)
    if bins != "area" and statically_known_true(n % divisor == 0):
        return Taps(number * (n // divisor) + torch.arange(n // divisor, device=device), None, n, [m])
    starts = number * (n // divisor) if bins == "block" else number * n // divisor
    if bins == "block":
        ends, longest = torch.where(number == m - 1, n, starts + n // divisor), n - (m - 1) * (n // divisor)
    elif bins == "partition":
        ends, longest = torch.maximum((number + 1) * n // divisor, starts + 1), n // divisor + 1
    else:
        ends, longest = ((number + 1) * n + m - 1) // divisor, n // divisor + 2
    places = starts + torch.arange(longest, device=device)
    taps = Taps(places.clamp(max=n - 1), torch.where(places < ends, REAL, OUTSIDE), n, [m])
    if bins != "area":
        return taps
    common = torch.minimum((places + 1) * m, (number + 1) * n) - torch.maximum(places * m, number * n)
    return taps._replace(weights=common.clamp(min=0))


def _fractional(n: int, k: int, m: Any, sample: Tensor) -> Taps:
    """Each step rounds in the sample's type."""
    number, sample = torch.arange(m, device=sample.device), sample[..., None]
    alpha = torch.full_like(sample, n - k) / torch.full_like(sample, larger(m - 1, 1))
    starts = (((number + sample) * alpha).floor() - (sample * alpha).floor()).long().clamp(max=n - k)
    starts = torch.where(number == m - 1, n - k, starts)
    return Taps(starts[..., None] + torch.arange(k, device=sample.device), None, n, [m])
