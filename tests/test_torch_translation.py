"""The translation into PyTorch's own operators gives what the kernels give, on seeded random calls."""

import random

import pytest
import torch
import torch_device
from calls import parts
from torch.testing import assert_close
from torch_device import translated

import ndpool.torch as P

FLOAT_OPS = ["max", "min", "sum", "mean", "lp", "gem", "weighted", "stochastic", "median", "quantile", "var", "std"]
INTEGER_OPS = ["max", "min", "sum", "mean", "median", "quantile", "mode", "std", "count"]
MODES = [None, "constant", "edge", "reflect", "symmetric", "wrap"]


def random_call(op, dtype, seed):
    rng = random.Random(f"{op} {dtype} {seed}")
    torch.manual_seed(seed)
    shape = [rng.choice([1, 2, 5, 6, 7]) for _ in range(rng.randint(1, 4))]
    axes = rng.sample(range(len(shape)), rng.randint(1, len(shape)))
    x = torch.randn(shape, dtype=torch.float64)
    x = (x * 3).round().to(dtype) if dtype.is_floating_point and op in ("max", "min") else x
    x = x if dtype.is_floating_point else (x * 3).long().to(dtype)

    def each(*choices):
        return [rng.choice(choices) for _ in axes]

    def sometimes(chance=0.3, **options):
        return options if rng.random() < chance else {}

    options = {"axes": axes}
    if op != "weighted" and rng.random() < 0.3:
        options |= {"output_size": each(1, 1, 2, 3, 8, None), "bins": rng.choice(["cover", "partition", "block"])}
        options |= sometimes(bins="area") if op == "mean" else {}
    else:
        kernel = each(1, 2, 3)
        padding = rng.choice([0, "same", "same_lower", each((0, 1), (1, 1), (2, 0))])
        options |= {"kernel_size": kernel, "stride": each(1, 2, 3), "padding": padding} | sometimes(ceil_mode=True)
        options |= sometimes(dilation=each(1, 2)) | sometimes(padding_mode=each(*MODES))
        options |= {"padding_value": 1} if "constant" in options.get("padding_mode", ()) else {}
        if op == "weighted":
            channels = [n for axis, n in enumerate(shape) if axis not in axes][-1:] * rng.randint(0, 1)
            options["weights"] = torch.randn(channels + kernel, dtype=dtype, requires_grad=True)
        else:
            options |= sometimes(0.2, footprint=(torch.rand(kernel) < 0.7).tolist())
    options |= sometimes(mask=torch.rand([rng.choice([1, n]) for n in shape]) < 0.7) | sometimes(0.2, min_count=2)
    if op in ("sum", "mean", "std") and rng.random() < 0.2:
        weights = torch.rand([rng.choice([1, n]) for n in shape], dtype=torch.float64) + 0.1
        options["cell_weights"] = weights.requires_grad_() if dtype.is_floating_point else weights.round()
    options |= sometimes(0.2 if dtype.is_floating_point else 0.7, empty=1)
    if dtype.is_floating_point and rng.random() < 0.2:
        x[torch.rand(shape) < 0.2] = torch.nan
        options["skip_nan"] = True
    options |= {
        "max": sometimes(0.5, return_indices=True),
        "min": sometimes(0.5, return_indices=True),
        "mean": {"dtype": torch.float64}
        if "cell_weights" in options
        else sometimes(count_include_pad=True) | sometimes(0.2, divisor_override=-2) | sometimes(dtype=torch.float64),
        "lp": {"p": rng.choice([0.5, 1, 2, 3.5, torch.inf])},
        "gem": {"p": torch.tensor([2.5], dtype=torch.float64, requires_grad=True), "eps": 0.1},
        "stochastic": sometimes(0.5, training=True, seed=2**63 + seed),
        "median": {"median": rng.choice(["lower", "upper", "midpoint"])},
        "quantile": {"q": rng.choice([0, 0.3, 0.5, 1])}
        | {"method": rng.choice(["linear", "lower", "higher", "midpoint", "nearest"])},
        "var": sometimes(ddof=1),
    }.get(op, {})
    return x.requires_grad_(dtype.is_floating_point), options


def outcome(x, op, options, watched, create_graph=False):
    y, indices = parts((translated(P.pool) if watched else P.pool)(x, op, **options))
    learned = [each for each in (x, *options.values()) if getattr(each, "requires_grad", False)]
    dy = torch.randn(y.shape, generator=torch.Generator().manual_seed(0)).to(y.dtype)
    return y, indices, torch.autograd.grad(y, learned, dy, create_graph=create_graph) if learned else None


@pytest.mark.parametrize(
    ("op", "dtype"),
    [(op, torch.float64) for op in FLOAT_OPS]
    + [(op, dtype) for op in INTEGER_OPS for dtype in (torch.uint8, torch.int64, torch.bool)],
)
def test_random_calls(op, dtype, monkeypatch):
    accepted = 0
    for seed in range(100):
        # Every fourth call is cut into slabs, as a large one is.
        monkeypatch.setattr("ndpool.torch._translation.slabs.SMALLEST_BUDGET", 1e9 if seed % 4 else 500)
        x, options = random_call(op, dtype, seed)
        try:
            want = outcome(x, op, options, False)
        except ValueError as error:
            # What only the cells can tell is an assertion of PyTorch's.
            with pytest.raises((ValueError, RuntimeError) if "empty" in str(error) else ValueError):
                translated(P.pool)(x, op, **options)
            continue
        accepted += 1
        message = lambda text, seed=seed, x=x, options=options: f"{seed} {list(x.shape)} {options}: {text}"  # noqa: E731
        assert_close(outcome(x, op, options, True), want, equal_nan=True, msg=message, rtol=1e-5, atol=1e-5)
        assert_close(outcome(x, op, options, False, create_graph=True), want, equal_nan=True, msg=message)
    assert accepted > 40


@pytest.mark.parametrize("op", ["max", "min", "median", "stochastic", "std", "lp"])
def test_a_nan_fills_its_windows(op):
    x = torch.tensor([1, torch.nan, torch.nan, 2, 3, 4, torch.inf, 5, -torch.inf, -torch.inf])
    options = {"return_indices": True} if op in ("max", "min") else {}
    assert_close(translated(P.pool)(x, op, 2, 1, **options), P.pool(x, op, 2, 1, **options), equal_nan=True)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize(
    "call",
    [
        lambda x: P.avg_pool2d(x, 3),
        lambda x: P.adaptive_avg_pool2d(x, 1),
        lambda x: P.pool(x, "mean", 5, 1, "same", axes=(1, 2), skip_nan=True),
        lambda x: P.pool(x, "mean", output_size=4, bins="area", axes=(1, 2)),
        lambda x: P.pool(x, "mean", axis_weights=[1, 2, 1], axes=(1, 2)),
    ],
)
def test_a_mean_of_the_lowest_float_is_finite(call, dtype):
    x = torch.full((2, 7, 9), torch.finfo(dtype).min, dtype=dtype)
    assert_close(translated(call)(x), call(x))


@pytest.mark.parametrize("index", [-1, 4])
def test_a_bad_index_of_unpooling_is_an_error(index):
    with pytest.raises(RuntimeError, match="outside the result"):
        translated(P.max_unpool1d)(torch.ones(1, 2), torch.tensor([[0, index]]), 2)


@pytest.mark.parametrize("name", ["roi_align", "roi_pool"])
def test_a_nan_stays_in_its_bins(name):
    x, boxes = torch.randn(1, 2, 12, 12), torch.tensor([[0.0, 0, 0, 11, 11], [0, 6, 6, 30, 30], [0, -9, -9, -5, -5]])
    x[0, 0, 0, 0] = x[0, 1, -1, -1] = torch.nan
    assert_close(translated(getattr(P, name))(x, boxes, 3), getattr(P, name)(x, boxes, 3), equal_nan=True)


@pytest.mark.parametrize("device", ["cpu", "cuda"][: 1 + torch.cuda.is_available()])
def test_another_devices_tensors(device):
    torch_device.check(device)
