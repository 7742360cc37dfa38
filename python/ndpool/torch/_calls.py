"""Decides who computes a call on a tensor. A stand-in is passed to the NumPy function, which reads the arguments."""

import functools
import math
import operator
import warnings
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .. import _native
from .._call import NO_OPERANDS, Fields, Operands, Proxy, Spec, by_name
from ._composed import composed, only_in_windows
from ._direct import Direct
from ._operators import INDICES, NOTHING, call_pool, write_recipe
from ._run import is_unwatched, type_name
from ._windows import each, pooled_axes


def on_tensors(function: Callable[..., Any]) -> Callable[..., Any]:
    first = function.__code__.co_varnames[0]

    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if args:
            return function(_Input(args[0]), *args[1:], **kwargs)
        if first in kwargs:
            kwargs[first] = _Input(kwargs[first])
        return function(**kwargs)

    return wrapper


class _Input(Proxy):
    def __init__(self, tensor: Tensor) -> None:
        if not isinstance(tensor, Tensor):
            raise TypeError(f"the input must be a tensor, not {type(tensor).__name__}")
        self.tensor = tensor

    def pooled(self, fields: Fields, return_indices: bool, out: Any, operands: Operands) -> Any:
        if out is None and not return_indices and (direct := _direct(fields, self.tensor, operands)):
            return direct(self.tensor)
        if out is not None and not isinstance(out, Tensor):
            raise TypeError(f"out must be a tensor, not {type(out).__name__}")
        spec = _plain_spec(fields)
        result = _pooled(spec, _autocast(spec, self.tensor), return_indices, operands)
        if out is None:
            return result
        y = result[0] if return_indices else result
        if out.shape != y.shape:
            raise ValueError(f"out has shape {list(out.shape)}, but the result has {list(y.shape)}")
        if out.dtype != y.dtype:
            raise TypeError(f"out has dtype {out.dtype}, but the result has {y.dtype}")
        return (out.copy_(y), result[1]) if return_indices else out.copy_(y)


_known: dict[Any, Direct | None] = {}


def _direct(fields: Fields, x: Tensor, operands: Operands) -> Direct | None:
    """The short way for this call, if it has one."""
    plain = fields[1] == "named" and not ("p" in fields[0] and isinstance(by_name(fields)["p"], Tensor))
    if not (plain and is_unwatched(x) and operands is NO_OPERANDS) or torch.is_autocast_enabled("cpu"):
        return None
    try:
        # Arguments that cannot change give the same operator each time.
        key = _native.operator(fields), x.shape, x.stride(), x.dtype
    except (TypeError, ValueError):
        return None
    if key not in _known:
        if len(_known) >= 256:
            _known.clear()
        spec = _plain_spec(fields)
        ours = _is_true_norm(spec, x) if spec.op == "lp" else _is_ordinary_mean(spec, x, len(each(spec.axes, 1)))
        _known[key] = Direct(_recipe(list(spec), None, None), x) if ours and x.is_floating_point() else None
    return _known.get(key)


def _plain_spec(fields: Fields) -> Spec:
    given = by_name(fields)
    learned = isinstance(given.get("p"), Tensor)
    spec = Spec(**{name: value if learned and name == "p" else _plain(value) for name, value in given.items()})
    if spec.footprint is not None and spec.kernel_size is None and spec.output_size is None:
        return spec._replace(kernel_size=_shape(spec.footprint))
    return spec


def _shape(nested: Any) -> list[int]:
    return [len(nested), *(_shape(nested[0]) if nested else [])] if isinstance(nested, list) else []


def _plain(value: Any) -> Any:
    """An argument in the types that JSON has. The core refuses those that are wrong."""
    if value is None or isinstance(value, (str, bool, float)) or type(value) is int:
        return value
    if isinstance(value, (int, torch.SymInt)):
        return operator.index(value)
    return _plain(value.tolist()) if hasattr(value, "tolist") else [_plain(entry) for entry in value]


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _recipe(*parts: Any) -> str:
    return write_recipe(*parts)


def _autocast(spec: Spec, x: Tensor) -> Tensor:
    """On the CPU, autocast runs some of PyTorch's pooling in float32."""
    if not (x.is_cpu and x.dtype in (torch.float16, torch.bfloat16) and torch.is_autocast_enabled("cpu")):
        return x
    volume = spec.form == "named" and len(each(spec.axes, 1)) == 3
    return x.float() if volume or spec.form in ("fractional", "fractional_ratio", "unpool") else x


def _pooled(spec: Spec, x: Tensor, return_indices: bool, operands: Operands) -> Any:
    dims = len(each(spec.axes, 1))
    if spec.form == "named" and spec.op == "lp" and not (x.is_cpu and _is_true_norm(spec, x)):
        return _pytorch_lp(spec, x, dims)
    if spec.form == "named" and spec.op == "mean" and x.is_cpu and not _is_ordinary_mean(spec, x, dims):
        if spec.kernel_size is None and each(spec.axes, 1)[-1] == -1 and spec.bins == "cover":
            return getattr(F, f"adaptive_avg_pool{dims}d")(x, spec.output_size)
        if spec.kernel_size is not None and x.dtype == torch.int64 and x.dim() - dims in (1, 2):
            truncated = composed(spec, x, False, operands) if spec.padding in (0, "valid") or _is_flat(spec) else None
            if truncated is not None:
                return truncated

    operands = _with_tensors(spec, x, operands)
    if x.is_cpu:
        return _on_cpu(spec, x, return_indices, operands)
    result = composed(spec, x, return_indices, operands)
    if result is not None:
        return result
    _warn_once(spec.op, x.device.type)
    result = _on_cpu(spec, x.cpu(), return_indices, operands)
    return (result[0].to(x.device), result[1].to(x.device)) if return_indices else result.to(x.device)


def _is_flat(spec: Spec) -> bool:
    """Whether the padding is as PyTorch would accept it."""
    count = len(each(spec.axes, 1))
    pairs = zip(each(spec.padding, count), each(spec.kernel_size, count), strict=False)
    return all(isinstance(padding, int) and 0 <= padding <= kernel // 2 for padding, kernel in pairs)


def _is_ordinary_mean(spec: Spec, x: Tensor, dims: int) -> bool:
    """Whether ndpool's mean is PyTorch's, which truncates integers, and to size 1 takes any rank, type or length."""
    if spec.kernel_size is None and all(size == 1 for size in each(spec.output_size, 1)):
        return x.is_floating_point() and x.dim() - dims in (1, 2) and x.numel() > 0
    return x.is_floating_point() or spec.kernel_size is None


def _is_true_norm(spec: Spec, x: Tensor) -> bool:
    """Whether PyTorch's Lp pooling, which has no `abs` and scales a cut window up, is the norm here."""
    if isinstance(spec.p, Tensor) or not x.is_floating_point():
        return False
    if not isinstance(spec.p, (int, float)) or spec.p == 0 or spec.p == math.inf:
        return True
    return spec.p > 0 and spec.p % 2 == 0 and not spec.ceil_mode


def _pytorch_lp(spec: Spec, x: Tensor, dims: int) -> Any:
    if not isinstance(spec.p, Tensor) and abs(spec.p) == math.inf:
        sign = 1 if spec.p > 0 else -1
        return sign * _pooled(spec._replace(op="max", p=None), sign * x.abs(), False, Operands())
    averaging = spec._replace(op="mean", p=None, count_include_pad=True)
    if x.requires_grad:
        # This refuses bad arguments, which `only_in_windows` cannot take, and pools nothing.
        _pooled(averaging, torch.empty(0, *x.shape[1:], device="cpu"), False, Operands())
    mean = _pooled(averaging, only_in_windows(spec, x).pow(spec.p), False, Operands())
    # `relu` is what makes the gradient at 0 be 0.
    return (mean.sign() * mean.abs().relu() * math.prod(each(spec.kernel_size, dims))).pow(1 / spec.p)


def _with_tensors(spec: Spec, x: Tensor, operands: Operands) -> Operands:
    """The operands as tensors, with PyTorch's own draws for fractional windows."""
    weights, samples, indices, mask = (
        value if value is None or isinstance(value, Tensor) else torch.as_tensor(value, device=x.device)
        for value in (operands.weights, operands.samples, operands.indices, operands.mask)
    )
    if indices is not None and (indices.is_floating_point() or indices.dtype == torch.bool):
        raise TypeError(f"indices has dtype {indices.dtype}, but must hold integers")
    if mask is not None and (mask.is_floating_point() or mask.is_complex()):
        raise TypeError(f"mask has dtype {mask.dtype}, but must be bool or an integer type")
    if spec.form in ("fractional", "fractional_ratio") and samples is None and operands.seed is None:
        pooled = pooled_axes(spec, x.dim())
        planes = [x.shape[axis] for axis in range(x.dim()) if axis not in pooled]
        dtype = torch.float64 if x.dtype == torch.float64 else torch.float32
        samples = torch.rand(*planes, len(pooled), dtype=dtype, device=x.device)
    return Operands(operands.dtype, weights, operands.seed, samples, indices, mask)


def _on_cpu(spec: Spec, x: Tensor, return_indices: bool, operands: Operands) -> Any:
    p, random = spec.p if isinstance(spec.p, Tensor) else None, operands.samples
    if spec.op == "stochastic" and spec.training and operands.seed is None:
        random = torch.randint(2**62, (), device="cpu")
    dtype: Any = operands.dtype
    constants = list(spec if p is None else spec._replace(p=None))
    recipe = _recipe(constants, None if dtype is None else type_name(dtype), _plain(operands.seed))
    tensors = operands.weights, p, random, operands.indices, operands.mask
    others = [None if tensor is None else tensor.cpu() for tensor in tensors]
    y, indices = call_pool(x, *others, recipe, INDICES if return_indices else NOTHING)
    return (y, indices) if return_indices else y


_warned: list[bool] = []


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _warn_once(op: str, device: str) -> None:
    if not _warned:
        _warned.append(True)
        warnings.warn(f"ndpool.torch has no way to do this {op} pooling on {device}, so it uses the CPU", stacklevel=7)
