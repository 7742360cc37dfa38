"""The weights of taps, which also give the kernel. They may be arrays, tensors or nested lists."""

from typing import Any


def shape_of(value: Any) -> list[int]:
    if isinstance(value, (list, tuple)):
        return [len(value), *(shape_of(value[0]) if len(value) else [])]
    return list(getattr(value, "shape", ()))


def _entries(sizes: Any) -> list[Any]:
    return list(sizes) if shape_of(sizes) or isinstance(sizes, range) else [sizes]


def kernel_of_weights(weights: Any, axes: Any) -> tuple[int, ...]:
    """Their shape, without any axis in front for the channels."""
    shape = shape_of(weights)
    return tuple(shape if axes is None else shape[-len(_entries(axes)) :])


def read_axis_weights(weights: Any, axes: Any, kernel_size: Any) -> tuple[tuple[Any, ...], tuple[int, ...]]:
    """A list of weights for each pooled axis, and the kernel that they make. A lone list serves all axes."""
    if not shape_of(weights):
        raise TypeError(f"axis_weights must have a list of weights for each pooled axis, not {weights!r}")
    sizes = None if kernel_size is None else _entries(kernel_size)
    count = len(_entries(axes)) if axes is not None else len(sizes or [0])
    lists = (weights,) * count if len(shape_of(weights)) == 1 else tuple(weights)
    for position, own in enumerate(lists):
        if len(shape_of(own)) != 1 or not len(own):
            raise ValueError(f"axis_weights[{position}] has shape {shape_of(own)}, but must be a list of weights")
    if axes is not None and len(lists) != count:
        raise ValueError(f"axis_weights has {len(lists)} lists, but there are {count} axes")
    kernel = tuple(len(own) for own in lists)
    if sizes is not None and tuple(sizes * len(kernel) if len(sizes) == 1 else sizes) != kernel:
        raise ValueError(f"kernel_size is {sizes}, but axis_weights has lists of {list(kernel)} weights")
    return lists, kernel
