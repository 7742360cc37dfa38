"""Chooses the way of a call: ndpool's kernels for plain tensors on the CPU, and else PyTorch's own operators.

A stand-in for the tensor is passed to the NumPy function, which reads the arguments.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import handle_torch_function, has_torch_function_unary

from .. import _native
from .._arrays import as_array, zero_filled
from .._call import BROADCAST, NO_OPERANDS, WEIGHTS, Fields, Operands, Proxy, Spec, by_name
from .._help import for_tensors
from .._weights import shape_of
from ._checks import check
from ._compiled_calls import CompiledCall, is_better_fused
from ._jagged import pooled_jagged
from ._kernels import Call
from ._private import demand, is_plain, is_tracing, stands_for_plain
from ._translation import namesake, only_in_windows, translated
from ._windows import each, is_global, is_namesake, pooled_axes

# The most calls that are remembered.
_CAPACITY = 256
_known: dict[Any, Call] = {}


def on_tensors(function: Callable[..., Any]) -> Callable[..., Any]:
    first = function.__code__.co_varnames[0]

    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        x = args[0] if args else kwargs.get(first)
        if type(x) is not Tensor and (args or first in kwargs) and has_own_functions(x):
            return handle_torch_function(wrapper, (x,), *args, **kwargs)
        if args:
            return function(_Input(x), *args[1:], **kwargs)
        return function(**{name: _Input(x) if name == first else value for name, value in kwargs.items()})

    wrapper.__doc__ = for_tensors(function.__doc__)
    return wrapper


def has_own_functions(x: Any) -> bool:
    """Whether an input must be handed the call, as PyTorch's own functions would hand it.

    A stand-in, such as `torch.fx`'s, records it. A subclass that only wraps memory calls back, and wraps the result.
    """
    if isinstance(x, Tensor):
        return not torch.compiler.is_compiling() and has_torch_function_unary(x) and is_plain(x)
    if not has_torch_function_unary(x):
        raise TypeError(f"the input must be a tensor, not {type(x).__name__}")
    return True


class _Input(Proxy):
    __slots__ = ("tensor",)

    def __init__(self, tensor: Any) -> None:
        self.tensor = tensor

    def pooled(self, fields: Fields, return_indices: bool, out: Any, operands: Operands) -> Any:
        x, key = self.tensor, None
        if is_plain(x) and out is None and operands is NO_OPERANDS and not torch.is_autocast_enabled("cpu"):
            key = _key(fields, x, return_indices)
            if call := _known.get(key):
                return call(x)
        if out is not None and not isinstance(out, Tensor):
            raise TypeError(f"out must be a tensor, not {type(out).__name__}")
        compiles = torch.compiler.is_dynamo_compiling()
        if x.is_nested and fields[1] in ("general", "squeezed"):
            result = pooled_jagged(lambda *call: _of_fields(*call, None, compiles), fields, x, return_indices, operands)
        else:
            result = _of_fields(fields, x, return_indices, tuple(operands), key, compiles)
        if out is None:
            return result
        y = result[0] if return_indices else result
        if out.shape != y.shape:
            raise ValueError(f"out has shape {list(out.shape)}, but the result has {list(y.shape)}")
        if out.dtype != y.dtype:
            raise TypeError(f"out has dtype {out.dtype}, but the result has {y.dtype}")
        return (out.copy_(y), result[1]) if return_indices else out.copy_(y)


def _key(fields: Fields, x: Tensor, return_indices: Any) -> Any:
    """What a call can be remembered by, if anything. Arguments that cannot change give the same operator each time."""
    if fields[2] == "stochastic" or ("p" in fields[0] and isinstance(fields[fields[0].index("p") + 1], Tensor)):
        return None
    # An array gives a new operator each time, whose plan may be large.
    if "footprint" in fields[0] and not isinstance(fields[fields[0].index("footprint") + 1], (tuple, type(None))):
        return None
    try:
        operator = _native.operator(fields)
    except (TypeError, ValueError):
        return None
    return operator, x.shape, x.stride(), x.dtype, return_indices, x.requires_grad and torch.is_grad_enabled()


# Dynamo does not read this function. The compiler behind it runs it on fake tensors, and records their operators.
@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def _of_fields(
    fields: Fields, x: Tensor, return_indices: bool, operands: tuple[Any, ...], key: Any, compiles: bool
) -> Any:
    kept = {name: value for name, value in by_name(fields).items() if name in ("p", "footprint")}
    kept = {name: value for name, value in kept.items() if isinstance(value, Tensor)}
    if "footprint" in kept and kept["footprint"].is_floating_point():
        kept["footprint"] = _as_flags("footprint", kept["footprint"])
    spec = Spec(**{name: kept[name] if name in kept else _plain(value) for name, value in by_name(fields).items()})
    if spec.footprint is not None and spec.kernel_size is None and spec.output_size is None:
        spec = spec._replace(kernel_size=shape_of(spec.footprint))
    return pooled(spec, _autocast(spec, x), return_indices, Operands(*operands), key, compiles)


def _plain(value: Any) -> Any:
    """An argument in Python's own types, apart from sizes that are symbols. The core refuses those that are wrong."""
    if value is None or isinstance(value, (str, int, float, torch.SymInt)):
        return value
    if isinstance(value, torch.SymFloat):
        return float(value)
    if is_tracing() and isinstance(value, Tensor) and (value.dim(), value.dtype) == (0, torch.int64):
        return value
    if hasattr(value, "tolist"):
        # The masked entries of a footprint belong to no window.
        return _plain((value.filled(0) if hasattr(value, "filled") else value).tolist())
    return [_plain(entry) for entry in value] if hasattr(value, "__len__") else value


def _autocast(spec: Spec, x: Tensor) -> Tensor:
    """On the CPU, autocast runs some of PyTorch's pooling in float32."""
    if not (x.is_cpu and x.dtype in (torch.float16, torch.bfloat16) and torch.is_autocast_enabled("cpu")):
        return x
    volume = spec.form == "named" and len(each(spec.axes, 1)) == 3
    return x.float() if volume or spec.form in ("fractional", "fractional_ratio", "unpool") else x


def pooled(
    spec: Spec, x: Tensor, return_indices: bool, operands: Operands, key: Any = None, compiles: bool = False
) -> Any:
    """Remembers the call by `key`, if that is given and the call is just ndpool's kernels.

    `compiles` says that the call is part of a program of `torch.compile`'s.
    """
    operands = _with_tensors(spec, x, operands)
    tensors = x, *(value for value in (*operands, spec.p, spec.footprint) if isinstance(value, Tensor))
    plain = is_plain(*tensors)
    compiles = compiles and not plain and stands_for_plain(*tensors)
    if spec.form == "named" and spec.op == "lp" and not ((plain or compiles) and _is_true_norm(spec, x)):
        return _pytorch_lp(spec, x, compiles)
    if spec.form == "named" and spec.op == "mean" and (result := _pytorch_mean(spec, x)) is not None:
        return result
    if compiles and not is_better_fused(spec, x, return_indices, operands):
        return CompiledCall(spec, x, return_indices, operands)(x, operands)
    if not plain:
        return translated(spec, x, return_indices, operands)
    call = Call(spec, x, operands.dtype, return_indices)
    if key is not None:
        if len(_known) >= _CAPACITY:
            _known.clear()
        _known[key] = call
    return call(x, operands)


def _pytorch_mean(spec: Spec, x: Tensor) -> Any:
    """PyTorch's mean where it is not ndpool's: it truncates int64, and to size 1 takes any rank, type or length."""
    dims = len(each(spec.axes, 1))
    if is_global(spec) and is_namesake(spec):
        ordinary = x.is_floating_point() and x.dim() - dims in (1, 2)
        if not ordinary or (is_plain(x) and x.numel() == 0):
            return getattr(F, f"adaptive_avg_pool{dims}d")(x, spec.output_size)
    elif spec.kernel_size is not None and x.dtype == torch.int64:
        check(spec, x, False, NO_OPERANDS)
        if is_namesake(spec):
            return namesake(spec, x, False, NO_OPERANDS)
        y = namesake(spec._replace(axes=list(range(-dims, 0))), x.movedim(-1, -dims - 1), False, NO_OPERANDS)
        return None if y is None else y.movedim(-dims - 1, -1)
    return None


def _is_true_norm(spec: Spec, x: Tensor) -> bool:
    """Whether PyTorch's Lp pooling, which has no `abs` and scales a cut window up, is the norm here."""
    if isinstance(spec.p, Tensor) or not x.is_floating_point():
        return False
    if not isinstance(spec.p, (int, float)) or spec.p == 0 or spec.p == math.inf:
        return True
    return spec.p > 0 and spec.p % 2 == 0 and not spec.ceil_mode


def _pytorch_lp(spec: Spec, x: Tensor, compiles: bool) -> Any:
    p, averaging = spec.p, spec._replace(op="mean", p=None, count_include_pad=True)
    check(spec if _is_true_norm(spec, x) else averaging, x, False, NO_OPERANDS)
    if not isinstance(p, Tensor) and abs(p) == math.inf:
        sign = 1 if p > 0 else -1
        largest = spec._replace(op="max", p=None, padding_value=sign * abs(spec.padding_value))
        return sign * pooled(largest, sign * x.abs(), False, NO_OPERANDS, compiles=compiles)
    if spec.padding_value:
        averaging = averaging._replace(padding_value=torch.tensor(float(spec.padding_value)).double().pow(p).item())
    mean = pooled(averaging, only_in_windows(spec, x).pow(p), False, NO_OPERANDS, compiles=compiles)
    # `relu` is what makes the gradient at 0 be 0.
    return (mean.sign() * mean.abs().relu() * math.prod(each(spec.kernel_size, len(each(spec.axes, 1))))).pow(1 / p)


def _as_tensor(name: str, value: Any, device: torch.device) -> Tensor | None:
    if value is None or isinstance(value, Tensor):
        return None if value is None else value.to(device)
    if hasattr(value, "__array__"):
        # A copy, since autograd would not notice a change to the array.
        value = (zero_filled if name in BROADCAST else as_array)(value, name).copy()
    elif name in WEIGHTS:
        # PyTorch would round Python's floats to float32.
        return torch.tensor(value, dtype=torch.float32 if device.type == "mps" else torch.float64, device=device)
    return torch.as_tensor(value, device=device)


def _as_flags(name: str, floats: Tensor) -> Tensor:
    """The bools of a mask or a footprint whose floats must all be 0 or 1."""
    if floats.is_complex():
        raise TypeError(f"{name} has dtype {floats.dtype}, but must hold bools, integers or floats")
    flags = floats != 0
    if not is_plain(floats):
        demand(floats == flags, f"the floats of {name} must all be 0 or 1")
    elif (floats != flags).any():
        raise ValueError(f"{name} holds {floats[floats != flags][0].item()}, but its floats must all be 0 or 1")
    return flags


def _with_tensors(spec: Spec, x: Tensor, operands: Operands) -> Operands:
    """The operands as tensors on the input's device, with PyTorch's own draws."""
    names = "weights", "samples", "indices", "offsets", *BROADCAST
    weights, samples, indices, offsets, mask, cell_weights = (
        _as_tensor(name, getattr(operands, name), x.device) for name in names
    )
    lists: list[Any] = [_as_tensor("axis_weights", own, x.device) for own in operands.axis_weights or ()]
    for name, places in ("indices", indices), ("offsets", offsets):
        if places is not None and (places.is_floating_point() or places.dtype == torch.bool):
            raise TypeError(f"{name} has dtype {places.dtype}, but must hold integers")
    if mask is not None and (mask.is_floating_point() or mask.is_complex()):
        mask = _as_flags("mask", mask)
    seed: Any = operands.seed
    if seed is None and spec.op == "stochastic" and spec.training:
        seed = torch.randint(2**62, (), device=x.device)
    if seed is None and samples is None and spec.form in ("fractional", "fractional_ratio"):
        axes = pooled_axes(spec, x.dim())
        planes = [x.shape[axis] for axis in range(x.dim()) if axis not in axes]
        dtype = torch.float64 if x.dtype == torch.float64 else torch.float32
        samples = torch.rand(*planes, len(axes), dtype=dtype, device=x.device)
    return Operands(
        operands.dtype,
        weights,
        seed,
        samples,
        indices,
        mask,
        torch.cat(lists) if lists else None,
        cell_weights,
        offsets,
    )
