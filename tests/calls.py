"""Seeded random calls that PyTorch accepts."""

import random

import torch

KINDS = ["max_pool", "avg_pool", "lp_pool", "adaptive_max_pool", "adaptive_avg_pool", "fractional_max_pool"]


def random_call(kind, seed, dtype=torch.float64):
    """A function's name, its input and its other arguments."""
    rng = random.Random(f"{kind} {seed}")
    torch.manual_seed(seed)
    dims = rng.choice([2, 3] if kind == "fractional_max_pool" else [1, 2, 2, 3])
    spatial = [rng.randint(9, (300, 40, 14)[dims - 1]) for _ in range(dims)]
    x = torch.randn(rng.randint(1, 3), rng.choice([1, 3, 16, 21]), *spatial, dtype=torch.float64)
    if rng.random() < 0.3:
        x = x.round()
    if rng.random() < 0.5:
        x = x.movedim(1, -1).contiguous().movedim(-1, 1)
    if rng.random() < 0.2 and kind != "fractional_max_pool":
        x = x[0]

    def each(low, high):
        return [rng.randint(low, high) for _ in range(dims)]

    kernel = each(1, 5)
    sliding = {"kernel_size": kernel, "stride": rng.choice([None, each(1, 3)])}
    padded = sliding | {"padding": [rng.randint(0, k // 2) for k in kernel], "ceil_mode": rng.random() < 0.5}
    match kind:
        case "max_pool":
            args = padded | {"dilation": each(1, 2), "return_indices": rng.random() < 0.5}
        case "avg_pool":
            args = padded | {"count_include_pad": rng.random() < 0.5}
            if dims > 1 and rng.random() < 0.3:
                args["divisor_override"] = rng.choice([1, 7, -2])
        case "lp_pool":
            x, args = x.abs() + 0.1, sliding | {"norm_type": rng.choice([1, 2, 3, 1.5])}
            if dims == 1:
                args["kernel_size"] = kernel[0]
        case "adaptive_max_pool":
            args = {"output_size": each(1, 16), "return_indices": rng.random() < 0.5}
        case "adaptive_avg_pool":
            args = {"output_size": rng.choice([1, each(1, 16)])}
        case _:
            size = rng.choice([{"output_size": each(1, 4)}, {"output_ratio": [rng.uniform(0.2, 0.5)] * dims}])
            samples = torch.rand(*x.shape[:2], dims).to(dtype)
            args = size | {"kernel_size": kernel, "_random_samples": samples, "return_indices": rng.random() < 0.5}
    if "max" in kind and rng.random() < 0.3:
        x[torch.rand(x.shape) < 0.03] = torch.nan
    return f"{kind}{dims}d", x.to(dtype), args


def parts(result):
    """A result and its indices, which may be `None`."""
    return result if isinstance(result, tuple) else (result, None)


def strides(tensor):
    """Those that matter."""
    return tensor is not None and [stride for n, stride in zip(tensor.shape, tensor.stride(), strict=True) if n > 1]


def other_sizes(first, *others):
    """Sizes that a program compiled for `first` serves. Older releases' pooling needs the same parity."""
    return others if torch.__version__ >= "2.16" else [size + (first - size) % 4 for size in others]
