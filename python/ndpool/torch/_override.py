"""Makes PyTorch's own pooling operators run on ndpool.

A kernel here takes a call only if PyTorch would accept it and give the same result. Any other goes to PyTorch's
original kernel, which then also raises its own errors.
"""

import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from functools import cache, lru_cache, partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import _report
from .._call import Spec
from .._native import Plan
from .._switch import State, Switch
from .._takeover import require, serve
from ._private import is_plain, is_saved_unchanged
from ._regions import TORCHVISION_KERNELS
from ._run import empty, format_of, has_strides, make_plan, ordered_samples, run
from ._windows import each

# With fewer cells than this, PyTorch is done before a Python kernel has begun.
_FEW_CELLS = 4096
_FULL = torch.float32, torch.float64
_FLOATS = (*_FULL, torch.float16, torch.bfloat16)
_ORDERED = (*_FLOATS, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)
# An attribute of the storage of indices, which says what call has made them.
_ORIGIN = "_ndpool_origin"


def _spec(form: str, op: Any, lengths: Any, **fields: Any) -> Spec:
    return Spec(form, op, tuple(range(-len(lengths), 0)), **fields)


def _half_padded(kernel: Any, padding: Any, dims: int) -> bool:
    return all(2 * p <= k for p, k in zip(each(padding, dims), each(kernel, dims), strict=True))


def _max(lengths: Any, kernel: Any, stride: Any = (), padding: Any = 0, dilation: Any = 1, ceil: bool = False) -> Any:
    fits = _half_padded(kernel, padding, len(lengths)) and dilation != ()
    # A call leaves out its defaults and its backward does not, but both must get the same spec.
    padding, dilation = tuple(each(padding, len(lengths))), tuple(each(dilation, len(lengths)))
    window = {"kernel_size": kernel, "stride": stride, "padding": padding, "dilation": dilation, "ceil_mode": ceil}
    return fits and _spec("named", "max", lengths, **window)


def _avg(
    lengths: Any, kernel: Any, stride: Any = (), padding: Any = 0, ceil: bool = False, pad: bool = True, by: Any = None
) -> Any:
    dims = len(lengths)
    fits = _half_padded(kernel, padding, dims) and (dims < 3 or all(map(int.__ge__, lengths, each(kernel, dims))))
    window = {"kernel_size": kernel, "stride": stride, "padding": padding, "ceil_mode": ceil}
    return fits and _spec("named", "mean", lengths, count_include_pad=pad, divisor_override=by, **window)


def _adaptive_max(lengths: Any, size: Any) -> Any:
    return len(size) == len(lengths) and _spec("named", "max", lengths, output_size=size)


def _adaptive_avg(lengths: Any, size: Any) -> Any:
    return len(size) == len(lengths) and _spec("named", "mean", lengths, output_size=size)


def _fractional(lengths: Any, kernel: Any, size: Any) -> Any:
    fits = all(m + k - (len(lengths) == 2) <= n for n, k, m in zip(lengths, kernel, size, strict=True))
    return fits and _spec("fractional", "max", lengths, kernel_size=kernel, output_size=size)


def _unpool(lengths: Any, size: Any, stride: Any = (1, 1, 1), padding: Any = (0, 0, 0)) -> Any:
    fits = len(size) == len(lengths) and len(stride) == len(padding) == 3 and min(stride) > 0
    return fits and _spec("unpool", "max", lengths, kernel_size=1, output_size=size)


class _Family(NamedTuple):
    """An operator and its backward operator."""

    dims: int
    # From the pooled lengths and the operator's other arguments: a spec, or false if PyTorch would refuse them.
    spec: Callable[..., Any]
    dtypes: tuple[torch.dtype, ...] = _FLOATS
    keeps_channels_last: bool = True


class _Route(NamedTuple):
    spec: Spec
    plan: Plan
    memory_format: torch.memory_format
    # Those that PyTorch would give the result, and the gradient.
    shape: list[int]
    strides: tuple[int, ...]
    gradient_strides: tuple[int, ...]


@lru_cache(512)
def _route(family: _Family, shape: Any, strides: Any, dtype: torch.dtype, args: Any) -> _Route | None:
    def meta(shape: Any) -> Tensor:
        return torch.empty(shape, device="meta", memory_format=memory_format)

    memory_format = format_of(shape, strides)
    if not family.keeps_channels_last or family.dims == 1:
        memory_format = torch.contiguous_format
    elif memory_format != torch.contiguous_format and len(shape) != family.dims + 2:
        return None
    try:
        spec = dtype in family.dtypes and family.spec(tuple(shape[-family.dims :]), *args)
        if not spec:
            return None
        dense = meta(shape)
        plan = make_plan(spec.operator(), shape, dense.stride(), dtype)
    except (TypeError, ValueError):
        return None
    result = meta(plan.shape)
    if result.numel() == 0 or not has_strides(result, plan.strides):
        return None
    return _Route(spec, plan, memory_format, plan.shape, result.stride(), dense.stride())


def _find(family: _Family, x: Tensor, args: Any) -> _Route | None:
    if x.numel() < _FEW_CELLS:
        return None
    return _route(family, x.shape, x.stride(), x.dtype, tuple([tuple(a) if type(a) is list else a for a in args]))


def _dense(tensor: Tensor, route: _Route) -> Tensor:
    return tensor.contiguous(memory_format=route.memory_format)


def _values(family: _Family, x: Tensor, *args: Any) -> Any:
    route = _find(family, x, args)
    return route and run(route.plan, None, empty(route.shape, route.strides, x.dtype), _dense(x, route))


def _with_indices(family: _Family, x: Tensor, *args: Any) -> Any:
    samples = None
    if family.spec is _fractional:
        *args, given = args  # type: ignore[assignment]
        if given.dtype != x.dtype or given.dim() != 3:
            return None
        samples = ordered_samples(given, [*x.shape[: -family.dims], family.dims])
    if not (route := _find(family, x, args)):
        return None
    y, indices = empty(route.shape, route.strides, x.dtype), empty(route.shape, route.strides, torch.int64)
    setattr(indices.untyped_storage(), _ORIGIN, (route.spec, x.shape, indices.stride()))
    return run(route.plan, None, y, _dense(x, route), indices, samples=samples), indices


def _unpooled(family: _Family, x: Tensor, indices: Tensor, *args: Any) -> Any:
    fits = (indices.shape, indices.dtype) == (x.shape, torch.int64) and not torch.are_deterministic_algorithms_enabled()
    if not fits or not (route := _find(family, x, args)):
        return None
    return run(route.plan, None, empty(route.shape, route.strides, x.dtype), _dense(x, route), _dense(indices, route))


def _lie_in_windows(indices: Tensor, x: Tensor, route: _Route) -> bool:
    """ndpool's gradient looks for an index only within its window, and PyTorch's follows any.

    To check each would cost much of the gain. So only those count that autograd has saved from ndpool's own call.
    """
    origin = getattr(indices.untyped_storage(), _ORIGIN, None)
    return origin == (route.spec, x.shape, indices.stride()) and is_saved_unchanged(indices)


def _backward(family: _Family, dy: Tensor, x: Tensor, *args: Any) -> Any:
    indices = args[-1] if args and isinstance(args[-1], Tensor) else None
    options = args if indices is None else args[:-1]
    route = _find(family, x, options or [dy.shape[-family.dims :]])
    if not route or (list(dy.shape), dy.dtype) != (route.shape, x.dtype):
        return None
    if indices is not None:
        if (indices.shape, indices.dtype) != (dy.shape, torch.int64) or not _lie_in_windows(indices, x, route):
            return None
        indices = _dense(indices, route)
    return run(route.plan, "input", empty(x.shape, route.gradient_strides, x.dtype), None, indices, _dense(dy, route))


def _kernels() -> Iterator[tuple[str, Callable[..., Any], _Family]]:
    for dims in 2, 3:
        flat = dims == 2
        for name, forward, family in [
            (f"max_pool{dims}d_with_indices", _with_indices, _Family(dims, _max, _ORDERED)),
            (f"avg_pool{dims}d", _values, _Family(dims, _avg, _FLOATS if flat else _FULL, flat)),
            (f"adaptive_max_pool{dims}d", _with_indices, _Family(dims, _adaptive_max, _FLOATS, flat)),
            (f"_adaptive_avg_pool{dims}d", _values, _Family(dims, _adaptive_avg, _FLOATS, flat)),
            (f"fractional_max_pool{dims}d", _with_indices, _Family(dims, _fractional, _FULL, False)),
        ]:
            yield name, forward, family
            yield f"{name}_backward", _backward, family
        yield f"max_unpool{dims}d", _unpooled, _Family(dims, _unpool, _FLOATS, flat)


def _attempt(kernel: Callable[..., Any], *args: Any) -> Any:
    """The kernel's result, or `None` if the call is PyTorch's."""
    try:
        return kernel(*args) if all(a.is_cpu for a in args if isinstance(a, Tensor)) else None
    except ValueError:
        # Data that ndpool refuses: an index out of range, or a sample of 1.
        return None


def _or_decline(kernel: Callable[..., Any], *args: Any) -> Any:
    result = _attempt(kernel, *args)
    require(result is not None, "the tensor is small, is not on the CPU, or needs another operator")
    return result


def _register(namespace: str, name: str, key: str, ours: Callable[..., Any], theirs: Callable[..., Any]) -> None:
    # After a graph break, Dynamo would compile any Python code that an operator calls.
    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def kernel(keys: torch.DispatchKeySet, *args: Any) -> Any:
        if switch.state and _report.current:
            return serve(
                f"torch.ops.{namespace}.{name}", partial(_or_decline, ours, *args), partial(theirs, keys, *args)
            )
        # Without a report, a call that is PyTorch's must cost next to nothing.
        result = _attempt(ours, *args) if switch.state else None
        return theirs(keys, *args) if result is None else result

    # An attempt that was interrupted may have registered it already.
    _library(namespace).impl(name, kernel, key, with_keyset=True, allow_override=True)


def _replace(name: str, key: str, ours: Callable[..., Any]) -> None:
    _register("aten", name, key, ours, torch.library.get_kernel(f"aten::{name}", key).call_boxed)


def _precede(namespace: str, name: str, ours: Callable[..., Any]) -> None:
    """Puts a kernel just before those of all devices, which stay as they are, or need not exist yet."""

    def theirs(keys: torch.DispatchKeySet, *args: Any) -> Any:
        operator = getattr(getattr(torch.ops, namespace), name).default
        return operator.redispatch(keys.remove(torch.DispatchKey.BackendSelect), *args)

    _register(namespace, name, "BackendSelect", ours, theirs)


def _max_without_indices(dims: int) -> Iterator[Callable[[], None]]:
    """`max_pool2d` is `max_pool2d_with_indices` and the dropping of those, which only a gradient would have needed.

    It must get no kernel for the CPU, or export would stop decomposing it. And inference mode skips autograd's.
    """
    name, family = f"max_pool{dims}d", _Family(dims, _max, _FLOATS if dims == 1 else _ORDERED)

    def ours(x: Tensor, *args: Any) -> Any:
        return _values(family, x, *args) if is_plain(x) and not (x.requires_grad and torch.is_grad_enabled()) else None

    yield partial(_replace, name, "AutogradCPU", ours)
    yield partial(_precede, "aten", name, ours)


@cache
def _library(namespace: str) -> torch.library.Library:
    return torch.library.Library(namespace, "IMPL")


@cache
def _pending() -> list[Callable[[], None]]:
    """The registrations that have not been made yet."""
    steps: list[Callable[[], None]] = []
    steps += [partial(_replace, name, "CPU", partial(kernel, family)) for name, kernel, family in _kernels()]
    steps += [step for dims in (1, 2, 3) for step in _max_without_indices(dims)]
    return steps + [partial(_precede, "torchvision", name, kernel) for name, kernel in TORCHVISION_KERNELS.items()]


def _install(on: State) -> None:
    """Registers the kernels once and for good, since another thread may be inside one at any time.

    They hand on every call while the switch is off. So after a failure PyTorch works as before, and the next attempt
    registers the rest.
    """
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
        while on and _pending():
            _pending()[0]()
            del _pending()[0]


switch = Switch(_install)


def enable() -> None:
    """Run PyTorch's and torchvision's pooling on ndpool, for CPU tensors, in the whole process. It may be repeated."""
    switch.set(True)


def disable() -> None:
    """Hand all calls to PyTorch's own pooling kernels again. It is safe to repeat, and while other threads pool."""
    switch.set(False)


def is_enabled() -> bool:
    """Whether PyTorch's own pooling runs on ndpool."""
    return bool(switch.state)


def enabled() -> AbstractContextManager[None]:
    """`enable()` within a `with` block. When the last open block ends, things are as they were before the first."""
    return switch.block()
