"""All that `ndpool.torch` uses of PyTorch's private and experimental names, which any release may change."""

import warnings
from typing import Any

import torch
from torch import Tensor
from torch._subclasses import FakeTensor
from torch.autograd import forward_ad, profiler
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.utils._device import DeviceContext

# What stands in for a size that depends on data.
_UNKNOWN_SIZE = 4096


def _keys(inference: bool) -> torch.DispatchKeySet:
    with torch.inference_mode(inference):
        return torch._C._dispatch_keys(torch.empty(0, device="cpu"))


_PLAIN = _keys(False), _keys(True)


def is_plain(*tensors: Tensor | None) -> bool:
    """Whether these are just memory of the CPU, and nothing traces or transforms the operators on them."""
    if is_watching():
        return False
    for tensor in tensors:  # noqa: SIM110 (a generator would slow every call)
        if tensor is not None and torch._C._dispatch_keys(tensor) not in _PLAIN:
            return False
    return True


def stands_for_plain(*tensors: Tensor) -> bool:
    """Whether these tensors of `torch.compile`'s will be plain when its program runs."""
    wrapped = any(hasattr(own, "__tensor_flatten__") or own.is_quantized or own.is_nested for own in tensors)
    on_cpu = all(own.is_cpu and own.layout == torch.strided for own in tensors)
    return on_cpu and not (wrapped or is_transforming() or torch.compiler.is_exporting())


def is_watching() -> bool:
    """Whether something traces or transforms this thread's operators."""
    return bool(
        torch.compiler.is_compiling()
        or torch._C._len_torch_dispatch_stack()
        or torch._C._get_tracing_state()
        or is_transforming()
        or (torch._C._is_torch_function_mode_enabled() and not _only_sets_the_default_device())
    )


def is_transforming() -> bool:
    """Whether `torch.func` or forward mode is at work."""
    return torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0


def _only_sets_the_default_device() -> bool:
    return all(isinstance(mode, DeviceContext) for mode in torch.overrides._get_current_function_mode_stack())


def is_tracing() -> bool:
    """Whether `torch.jit.trace` runs."""
    return torch._C._get_tracing_state() is not None


def can_recompute() -> bool:
    """Whether a checkpoint will work. A compiler decides for itself what to keep."""
    return not (torch.compiler.is_compiling() or is_tracing() or is_transforming())


def is_saved_unchanged(tensor: Tensor) -> bool:
    """Whether autograd's backward pass runs, and no operator has written to `tensor` since it was made."""
    return torch._C._current_graph_task_id() != -1 and not tensor.is_inference() and tensor._version == 0


def ragged_axis(nested: Any) -> int:
    return int(nested._ragged_idx)


def is_profiling() -> bool:
    return profiler._is_profiler_enabled


def example(size: Any, unknown: int = _UNKNOWN_SIZE) -> int:
    """A value for a size that may be a symbol. Unlike `int`, this does not tie a compiled program to it."""
    if isinstance(size, torch.SymInt):
        return unknown if size.node.hint is None else int(size.node.hint)
    if isinstance(size, Tensor):
        with warnings.catch_warnings(action="ignore", category=torch.jit.TracerWarning):  # type: ignore[call-overload, attr-defined]
            return int(size)
    return int(size)


def is_known(condition: Any) -> bool:
    """Whether a condition on sizes holds, whatever the values of any symbols."""
    return not isinstance(condition, Tensor) and bool(statically_known_true(condition))


def is_fixed(size: Any) -> bool:
    """Whether a program may be made to suit this size. `torch.compile` can make another, but an exporter cannot."""
    is_guessed = isinstance(size, torch.SymInt) and size.node.hint is not None
    return isinstance(size, int) or (is_guessed and not torch.compiler.is_exporting())


def largest_entry(sizes: Tensor, bound: int, usual: int) -> Any:
    """The largest of some sizes, and at least 1. On a GPU, that waits for them. Under a compiler it is a symbol.

    A tensor that has no values gives the `usual` one. One whose values cannot be asked for gives their `bound`.
    """
    if sizes.is_meta or (isinstance(sizes, FakeTensor) and sizes.fake_mode.shape_env is None):
        return usual
    if torch._C._functorch.is_batchedtensor(sizes):
        return bound
    largest = torch.cat([sizes.flatten(), sizes.new_ones(1)]).max()
    if is_tracing():
        return largest
    size = largest.item()
    torch._check(size >= 1)
    return size


def demand(condition: Tensor, message: str) -> None:
    """Makes a `RuntimeError` of any cell that is false, without waiting for a GPU or splitting a compiled program."""
    if is_tracing():
        return
    # Under `vmap` the operator has no rule, so it is given the cells of the whole batch.
    while torch._C._functorch.is_functorch_wrapped_tensor(condition):
        condition = torch._C._functorch.get_unwrapped(condition)
    with torch._C._DisableFuncTorch():
        torch._assert_async(condition.all(), message)
