"""The calls of `sweep.py`: how they are drawn, and how ndpool and a peer make each."""

import math
import random
from dataclasses import dataclass, replace

import numpy as np
import torch
import torch.nn.functional as F
from scipy import ndimage, stats

import ndpool

MOST_CELLS = 4_000_000
# Of all windows together, so that a peer is done in a fraction of a second.
MOST_TAPS = {"network": 40_000_000, "masked": 40_000_000, "rank": 3_000_000}


def spread(rng, least, most):
    """An integer whose logarithm is uniform."""
    return round(math.exp(rng.uniform(math.log(least), math.log(max(least, most)))))


@dataclass(frozen=True)
class Call:
    seed: int
    op: str
    # What is computed beside the plain result: "indices", "gradient", or for masked calls what leaves cells out.
    extra: str | None
    shape: list
    dtype: str
    channels_last: bool
    window: dict
    special: str | None

    def __str__(self):
        words = self.op, self.extra, self.shape, self.dtype, "last" * self.channels_last, self.special, self.window
        return f"{self.seed:5} " + " ".join(str(word) for word in words if word)

    @property
    def axes(self):
        return tuple(range(2, len(self.shape)))

    @property
    def rounds(self):
        """Whether the peer's own rounding would keep it from being an oracle."""
        return self.op in ("avg", "lp", "gem", "mean", "std")

    @property
    def has_oracle(self):
        """The peers overflow at the ends of a float's range, and PyTorch gives a power's NaN to cells in no window."""
        if self.special == "NaNs":
            return not (self.op in ("lp", "gem") and self.extra == "gradient")
        return self.special not in ("an infinity", "tiny", "huge")

    def smaller(self):
        """The same call with a kernel one smaller, unless that would be no window."""
        kernel = self.window.get("kernel_size", [])
        if max(kernel, default=0) < 3:
            return None
        kernel = [max(2, k - 1) for k in kernel]
        padding = [min(p, k // 2) for p, k in zip(self.window["padding"], kernel, strict=True)]
        return replace(self, window=self.window | {"kernel_size": kernel, "padding": padding})

    def taps(self):
        if "output_size" in self.window:
            return math.prod(self.shape[:2]) * math.prod(map(max, self.shape[2:], self.window["output_size"]))
        sizes = zip(self.shape[2:], *(self.window[name] for name in ("kernel_size", "stride", "padding")), strict=True)
        return math.prod(self.shape[:2]) * math.prod(((n + 2 * p - k) // s + 1) * k for n, k, s, p in sizes)

    def input(self, special):
        torch.manual_seed(self.seed)
        x = torch.rand(self.shape, dtype=torch.float64) * 200
        dtype, flat = getattr(torch, self.dtype), x.view(-1)
        if special == "NaNs":
            x[torch.rand(self.shape) < 0.01] = torch.nan
        elif special == "an infinity":
            flat[len(flat) // 2] = torch.inf
        elif special in ("tiny", "huge"):
            x *= torch.finfo(dtype).max ** (0.8 if special == "huge" else -0.8) / 200
        elif special == "zeros":
            x = (x - 180).relu()
        elif special == "ringing":
            place = torch.arange(len(flat))
            flat[:] = 100 + 100 * (1 - place % 2 * 2) * torch.exp(-3 * place / len(flat))
        elif special == "sorted":
            flat[:] = torch.linspace(0, 200, len(flat))
        x = x.to(dtype)
        return x.movedim(1, -1).contiguous().movedim(-1, 1) if self.channels_last else x


class Network(Call):
    """PyTorch's own pooling, and GeM made of it."""

    def function(self, module):
        name = f"{'adaptive_' * ('output_size' in self.window)}{'avg' if self.op == 'gem' else self.op}_pool"
        function, args = getattr(module, f"{name}{len(self.axes)}d"), dict(self.window)
        if self.op == "lp":
            del args["padding"]
            args["norm_type"] = 2 + self.seed % 2
            if len(self.axes) == 1:
                args["kernel_size"] = args["kernel_size"][0]
        if self.op == "gem" and module is F:
            return lambda x: function(x.clamp(min=1e-6) ** 3, **args) ** (1 / 3)
        if self.op == "gem":
            return lambda x: ndpool.pool(x, "gem", axes=self.axes, **args)
        if self.extra == "indices":
            return lambda x: function(x, **args, return_indices=True)[1]
        return lambda x: function(x, **args)

    def ours(self, x):
        function, array = self.function(ndpool), x.numpy()
        if self.extra != "gradient":
            return lambda: function(array)
        upstream = np.ones_like(function(array))
        return lambda: ndpool.vjp(function, array)[1](upstream)

    def peer(self, x):
        function = self.function(F)
        if self.extra != "gradient":
            return lambda: function(x)
        upstream, x = torch.ones_like(function(x)), x.detach().requires_grad_()

        def run():
            gradient = torch.autograd.grad(function(x), x, upstream)[0]
            # That of a global mean is a view of one number for each plane, as in `ndpool.torch`. `vjp` gives an array.
            return gradient.contiguous() if 0 in gradient.stride() else gradient

        return run


class Masked(Call):
    """A maximum or a mean without the cells that a mask hides, or without NaNs."""

    def mask(self, x):
        if self.extra == "skip_nan":
            return ~x.isnan()
        torch.manual_seed(self.seed + 1)
        if self.extra == "mask":
            return torch.empty_like(x, dtype=torch.bool).copy_(torch.rand(x.shape) < 0.8)
        return torch.rand(x.shape[0], 1, *x.shape[2:]) < 0.8

    def ours(self, x):
        array, mask = x.numpy(), {"skip_nan": True} if self.extra == "skip_nan" else {"mask": self.mask(x).numpy()}
        empty = -math.inf if self.op == "max" else None
        return lambda: ndpool.pool(array, self.op, axes=self.axes, empty=empty, **mask, **self.window)

    def peer(self, x):
        name = f"{'adaptive_' * ('output_size' in self.window)}{'max' if self.op == 'max' else 'avg'}_pool"
        function, given = getattr(F, f"{name}{len(self.axes)}d"), self.mask(x)

        def run():
            mask = self.mask(x) if self.extra == "skip_nan" else given
            pooled = function(torch.where(mask, x, -math.inf if self.op == "max" else 0), **self.window)
            return pooled if self.op == "max" else pooled / function(mask.to(x.dtype), **self.window)

        return run


class Rank(Call):
    """What PyTorch has no pooling for. The peer is SciPy's filter where there is one, and else NumPy on each window."""

    def is_filter(self):
        return any(self.window["padding"])

    def ours(self, x):
        array, options = x.numpy(), {"median": {"median": "midpoint"}, "quantile": {"q": 0.9}}.get(self.op, {})
        if self.is_filter():
            options = {"median": "upper", "padding_mode": "edge", "padding": "same_lower"}
        return lambda: ndpool.pool(array, self.op, axes=self.axes, **self.window | options)

    def peer(self, x):
        array, kernel = x.numpy(), self.window["kernel_size"]
        if self.is_filter():
            return lambda: ndimage.median_filter(array, kernel, mode="nearest", axes=self.axes)
        windows = np.lib.stride_tricks.sliding_window_view(array, kernel, self.axes)
        windows = windows[:, :, *(slice(None, None, stride) for stride in self.window["stride"])]
        taps = tuple(range(-len(kernel), 0))
        return {
            "median": lambda: np.median(windows, taps),
            "quantile": lambda: np.quantile(windows, 0.9, taps),
            "mode": lambda: stats.mode(windows, taps).mode,
            "std": lambda: np.std(windows, taps),
        }[self.op]


def draw_shape(rng):
    if rng.random() < 0.2:
        planes = rng.choice([[1, 1], [1, 2], [4, 1], [1, 3]])
        return [*planes, spread(rng, 2000, MOST_CELLS // math.prod(planes))]
    dims, channels = rng.choice([1, 2, 2, 2, 3]), rng.choice([1, 3, 24, 64, 2048])
    room = MOST_CELLS // channels
    lengths = [spread(rng, 4, min(2000, room ** (1 / dims))) for _ in range(dims)]
    return [spread(rng, 1, min(32, room // math.prod(lengths))), channels, *lengths]


def draw_sliding(rng, lengths, pads):
    kernel = [rng.choice([2, 3, 3, spread(rng, 2, n), spread(rng, 2, n), n]) for n in lengths]
    stride = [rng.choice([1, 2, k, spread(rng, 1, k + 1)]) for k in kernel]
    return {"kernel_size": kernel, "stride": stride, "padding": [rng.choice([0, k // 2]) * pads for k in kernel]}


def draw_call(rng, seed):
    kind, shape = rng.choice([Network, Network, Network, Masked, Rank]), draw_shape(rng)
    lengths, dtypes = shape[2:], ["float32"] * 3 + ["float64"]
    specials = [None] * 6 + ["NaNs", "an infinity", "tiny", "huge", "zeros", "ringing", "sorted"]
    if kind is Rank:
        op, extra = rng.choice(["median", "median", "quantile", "mode", "std"]), None
        window = draw_sliding(rng, lengths, False)
        if op == "median" and rng.random() < 0.5:
            window |= {"stride": [1] * len(lengths), "padding": [k // 2 for k in window["kernel_size"]]}
            specials.remove("NaNs")
        dtypes = ["uint8", "int32", "int64"] if op == "mode" else [*dtypes, "uint8", "int16"]
        if op == "median" and not any(window["padding"]):
            dtypes = dtypes[:4]
    else:
        if kind is Masked:
            op, extra = rng.choice(["max", "mean"]), rng.choice(["mask", "shared mask", "skip_nan"])
        else:
            op = rng.choice(["max", "max", "max", "avg", "avg", "avg", "lp", "gem"])
            extra = rng.choice([None, None, "gradient", "indices" if op == "max" else "gradient"])
            dtypes += ["float16"] * (op in ("max", "avg"))
            dtypes += ["uint8"] * (op == "max" and len(lengths) == 2 and extra != "gradient")
        window = draw_sliding(rng, lengths, op in ("max", "avg", "mean"))
        if op in ("max", "avg"):
            window["ceil_mode"] = rng.random() < 0.3
        if op == "max" and rng.random() < 0.25:
            window["dilation"] = [2 if 2 * k <= n else 1 for k, n in zip(window["kernel_size"], lengths, strict=True)]
        if op != "lp" and rng.random() < 0.3:
            sizes = [rng.choice([1, spread(rng, 1, n), spread(rng, 1, n), n + n // 2]) for n in lengths]
            window = {"output_size": sizes}
    dtype = rng.choice(dtypes)
    special = rng.choice(specials if "float" in dtype else [None, None, None, "zeros", "ringing", "sorted"])
    special = "NaNs" if extra == "skip_nan" and special is None else special
    return kind(seed, op, extra, shape, dtype, rng.random() < 0.5, window, special)


def draw(seed):
    """The first call of a seed that its peer takes, and in a short time."""
    rng = random.Random(seed)
    while True:
        call = draw_call(rng, seed)
        if call.taps() <= MOST_TAPS[type(call).__name__.lower()]:
            try:
                call.peer(call.input(None))()
            except RuntimeError:
                continue
            return call
