"""All that `ndpool.torch` uses of PyTorch's private and experimental names, which any release may change."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad, profiler
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.utils._device import DeviceContext

__all__ = ["statically_known_true"]

# What stands in for a size that depends on data.
_UNKNOWN_SIZE = 4096


def _keys(inference: bool) -> torch.DispatchKeySet:
    with torch.inference_mode(inference):
        return torch._C._dispatch_keys(torch.empty(0, device="cpu"))


_PLAIN, _PLAIN_TYPES = (_keys(False), _keys(True)), (Tensor, torch.nn.Parameter)


def is_plain(*tensors: Tensor | None) -> bool:
    """Whether these are just memory of the CPU, and nothing traces or transforms the operators on them."""
    if is_watching():
        return False
    for tensor in tensors:
        if tensor is not None and (type(tensor) not in _PLAIN_TYPES or torch._C._dispatch_keys(tensor) not in _PLAIN):
            return False
    return True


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


def is_saved_unchanged(tensor: Tensor) -> bool:
    """Whether autograd's backward pass runs, and no operator has written to `tensor` since it was made."""
    return torch._C._current_graph_task_id() != -1 and not tensor.is_inference() and tensor._version == 0


def is_profiling() -> bool:
    return profiler._is_profiler_enabled


def example(size: Any) -> Any:
    """A value for a size that may be a symbol. Unlike `int`, this does not tie a compiled program to it."""
    if not isinstance(size, torch.SymInt):
        return size
    return _UNKNOWN_SIZE if size.node.hint is None else int(size.node.hint)


def demand(condition: Tensor, message: str) -> None:
    """Makes a `RuntimeError` of any cell that is false, without waiting for a GPU or splitting a compiled program."""
    # Under `vmap` the operator has no rule, so it is given the cells of the whole batch.
    while torch._C._functorch.is_functorch_wrapped_tensor(condition):
        condition = torch._C._functorch.get_unwrapped(condition)
    with torch._C._DisableFuncTorch():
        torch._assert_async(condition.all(), message)
