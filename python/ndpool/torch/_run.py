"""Runs the core on the memory of CPU tensors, and on PyTorch's threads."""

import ctypes
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from types import MappingProxyType
from typing import Any

import torch
from torch import Tensor

from .._native import Operator, Plan, use_torch_threads
from ._private import example, is_profiling

# Windows finds a library that is loaded already by its name. Elsewhere, it is a dependency of PyTorch's Python module.
_LIBRARY = {"win32": "torch_cpu.dll", "darwin": "libtorch_python.dylib"}.get(sys.platform, "libtorch_python.so")
# Without it, calls run on ndpool's own threads.
with suppress(OSError, AttributeError):
    _path = _LIBRARY if sys.platform == "win32" else str(Path(torch.__file__).with_name("lib") / _LIBRARY)
    use_torch_threads(ctypes.cast(ctypes.CDLL(_path).torch_parallel_for, ctypes.c_void_p).value or 0)


def type_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def make_plan(
    operator: Operator, shape: Sequence[int], strides: Sequence[int], dtype: torch.dtype, result: Any = None
) -> Plan:
    name = type_name(dtype)
    if dtype.is_complex or (dtype.is_floating_point and dtype.itemsize < 2):
        raise TypeError(f"the input has dtype {name}, but must be bool, an integer type, or a float of 16 to 64 bits")
    return Plan(operator, shape, strides, name, None if result is None else type_name(result))


def empty(shape: Sequence[int], strides: Sequence[int], dtype: torch.dtype) -> Tensor:
    return torch.empty_strided(shape, strides, dtype=dtype, device="cpu")


def has_strides(tensor: Tensor, strides: Sequence[int]) -> bool:
    return all(own == wanted or n < 2 for n, own, wanted in zip(tensor.shape, tensor.stride(), strides, strict=True))


def format_of(shape: Sequence[int], strides: Sequence[int]) -> torch.memory_format:
    """The one that PyTorch's kernels take such a tensor to have."""
    if len(shape) not in (4, 5) or 0 in shape or strides[1] == 0:
        return torch.contiguous_format
    least = 0
    for axis in 1, *range(len(shape) - 1, 1, -1), 0:
        # With one cell in each image, it could be either.
        if strides[axis] < least or (axis == 0 and least == strides[1]):
            return torch.contiguous_format
        least = strides[axis] * shape[axis]
    return torch.channels_last if len(shape) == 4 else torch.channels_last_3d


def conformed(name: str, tensor: Tensor, shape: Sequence[int], strides: Sequence[int], dtype: torch.dtype) -> Tensor:
    """The cells of `tensor` with these dense strides and this type: itself if it has them, or else a copy."""
    if list(tensor.shape) != list(shape):
        raise ValueError(f"{name} has shape {list(tensor.shape)}, but must have {list(shape)}")
    if tensor.dtype == dtype and tensor.is_cpu and has_strides(tensor, strides):
        return tensor
    return empty(shape, strides, dtype).copy_(tensor)


def run(
    plan: Plan,
    wrt: str | None,
    output: Tensor,
    x: Tensor | None = None,
    picks: Tensor | None = None,
    upstream: Tensor | None = None,
    *,
    saved: bool = False,
    others: Mapping[str, Tensor] = MappingProxyType({}),
    seed: int | None = None,
    samples: Tensor | None = None,
) -> Tensor:
    """Writes the result, or the gradient `wrt` something. All but the `others` are laid out as `plan` says.

    Those are weights, mask and offsets, by name. `picks` are indices, unless they are `saved` in the plan's format.
    """
    arrays: dict[str, Any] = {"output": output.data_ptr()}
    if x is not None:
        arrays["input"] = x.data_ptr()
    if picks is not None:
        arrays["picks" if saved else "indices"] = picks.data_ptr()
    if upstream is not None:
        arrays["upstream"] = upstream.data_ptr()
    held = []
    for name, tensor in others.items():
        expected, strides = plan.expects(name, tensor.shape)
        dtype = getattr(torch, expected) if name in ("mask", "axis_weights", "offsets") else tensor.dtype
        held.append(conformed(name, tensor, tensor.shape, strides, dtype))
        arrays[name] = held[-1].data_ptr(), tensor.shape, type_name(dtype)
    placed = None if samples is None else (samples.data_ptr(), samples.numel(), samples.dtype == torch.float64)
    profiled(plan.run, wrt is not None)(torch.get_num_threads(), wrt, arrays, seed, placed)
    return output


def profiled(kernel: Callable[..., None], backward: bool) -> Any:
    """The kernel, with a name in PyTorch's profiler if that is on."""
    if not is_profiling():
        return kernel
    return torch.profiler.record_function("ndpool::pool_backward" if backward else "ndpool::pool")(kernel)


def ordered_samples(samples: Tensor, shape: Sequence[int]) -> Tensor:
    """PyTorch's `_random_samples` as the core takes them. `shape` is that of the planes, and then the pooled axes."""
    if list(map(example, samples.shape)) not in (known := list(map(example, shape)), [1, *known]):
        raise ValueError(f"_random_samples has shape {list(samples.shape)}, but must have {list(shape)}")
    # In 2-D, and only there, PyTorch has the width's sample first.
    samples = samples.flip(-1) if shape[-1] == 2 else samples
    return samples.to(torch.float64 if samples.dtype == torch.float64 else torch.float32).reshape(shape).contiguous()
