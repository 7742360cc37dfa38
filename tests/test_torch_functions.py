"""`ndpool.torch`'s functions and modules."""

import copy
import io
import pickle

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from calls import KINDS, other_sizes, parts, random_call, strides
from torch import nn
from torch.testing import assert_close
from torch_device import translated

import ndpool.nn
import ndpool.torch as P


def randn(*shape, **options):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(0), **options)


def gradient(y, x):
    return torch.autograd.grad(y, x, randn(y.shape, dtype=y.dtype))[0]


@pytest.mark.parametrize("seed", range(30))
@pytest.mark.parametrize("kind", KINDS)
def test_against_functional(kind, seed):
    name, x, args = random_call(kind, seed)
    x.requires_grad_()
    got, want = getattr(P, name)(x, **args), getattr(F, name)(x, **args)
    assert_close(got, want, equal_nan=True)
    assert_close(gradient(parts(got)[0], x), gradient(parts(want)[0], x))
    assert strides(parts(got)[0]) == strides(parts(want)[0])


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("order", [(0, 2, 1), (1, 0, 2), (2, 1, 0)])
def test_the_strides_are_pytorchs(kind, order):
    for seed in range(12):
        name, x, args = random_call(kind, seed)
        if x.dim() > 2:
            axes = [*order, *range(3, x.dim())]
            x = x.permute(axes).contiguous().permute(axes)
        assert [strides(y) for y in parts(getattr(P, name)(x, **args))] == [
            strides(y) for y in parts(getattr(F, name)(x, **args))
        ]


def test_a_transposed_sequence_can_be_viewed():
    assert P.max_pool1d(randn(4, 10, 6).transpose(1, 2), 2).view(4, -1).shape == (4, 30)


@pytest.mark.parametrize(
    ("name", "x", "args"),
    [
        ("lp_pool2d", randn(2, 3, 9, 9), (3, 2)),
        ("lp_pool2d", randn(2, 3, 9, 9), (2, 2, None, True)),
        ("lp_pool1d", randn(2, 3, 9).abs(), (-1.5, 2)),
        ("lp_pool2d", torch.arange(32).reshape(2, 4, 4), (2, 2)),
        ("avg_pool2d", torch.arange(-9, 9).reshape(2, 3, 3), (2, 1, 1)),
        ("adaptive_avg_pool2d", randn(2, 3, 4, 4, dtype=torch.complex64), (1,)),
        ("adaptive_avg_pool2d", randn(4, 4), (1,)),
    ],
)
def test_where_pytorch_differs_from_the_contract_it_is_followed(name, x, args):
    assert_close(getattr(P, name)(x, *args), getattr(F, name)(x, *args), equal_nan=True)


def test_an_infinite_norm_is_an_extreme():
    x = randn(2, 3, 9)
    assert_close(P.lp_pool1d(x, torch.inf, 2), F.max_pool1d(x.abs(), 2))
    assert_close(P.lp_pool1d(x, -torch.inf, 2), -F.max_pool1d(-x.abs(), 2))


CALLS = {
    "max": lambda x, w, p: P.max_pool2d(x, 3, 2, "same"),
    "max with indices": lambda x, w, p: P.adaptive_max_pool2d(x, (3, None), True)[0],
    "adaptive min": lambda x, w, p: P.pool(x, "min", output_size=2, axes=(0, 3)),
    "mean": lambda x, w, p: P.avg_pool2d(x, 3, 2, 1, True, False),
    "global mean": lambda x, w, p: P.global_pool(x, "mean", (2, 3)),
    "lp": lambda x, w, p: P.pool(x, "lp", 2, 1, axes=(2, 3), p=2.5),
    "gem": lambda x, w, p: P.global_pool(x, "gem", (2, 3), p=p),
    "learnable": lambda x, w, p: P.learnable_pool2d(x, w, stride=1, padding=1),
    "expectation": lambda x, w, p: P.stochastic_pool2d(x, 2),
    "draw": lambda x, w, p: P.stochastic_pool2d(x, 2, training=True, seed=3),
    "fractional": lambda x, w, p: P.fractional_max_pool2d(x, 2, output_ratio=0.6, seed=3),
    "pyramid": lambda x, w, p: P.spatial_pyramid_pool2d(x, (1, 2), "mean"),
    "masked mean": lambda x, w, p: P.global_pool(x, "mean", 2, mask=torch.arange(7).reshape(1, 1, 7, 1) % 3),
    "median": lambda x, w, p: P.pool(x, "median", 2, 1, axes=(2, 3), median="midpoint", skip_nan=True),
    "unpool": lambda x, w, p: P.max_unpool2d(*P.max_pool2d(x, 2, return_indices=True), 2),
}
each_call = pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)


def operands(memory_format=torch.contiguous_format):
    x = randn(2, 3, 7, 6, dtype=torch.float64).contiguous(memory_format=memory_format)
    return [
        t.requires_grad_() for t in (x, randn(3, 2, 2, dtype=torch.float64), torch.tensor([2.5], dtype=torch.float64))
    ]


@each_call
def test_gradcheck(call):
    assert torch.autograd.gradcheck(call, operands())


@pytest.mark.parametrize(
    "layer", [P.MaxPool2d(3, 2, 1), P.AvgPool2d(2), P.LPPool2d(2, 2), P.AdaptiveAvgPool2d(1)], ids=str
)
def test_a_hook_may_move_what_is_saved(layer):
    def run(keep):
        x = operands(torch.channels_last)[0]
        with torch.autograd.graph.saved_tensors_hooks(keep, lambda t: t):
            y = layer(x)
        return y, gradient(y, x)

    assert_close(run(torch.Tensor.contiguous), run(lambda t: t), rtol=0, atol=0, check_stride=True)


def test_a_call_is_remembered_also_for_lists(monkeypatch):
    known, x, kernel = {}, torch.randn(1, 2, 12, 12), [2, 2]
    monkeypatch.setattr("ndpool.torch._calls._known", known)
    for _ in range(3):
        assert ndpool.torch.max_pool2d(x, kernel, [2, 2]).shape == (1, 2, 6, 6)
    assert len(known) == 1
    kernel[0] = 6
    assert ndpool.torch.max_pool2d(x, kernel, [2, 2]).shape == (1, 2, 4, 6)


@each_call
def test_higher_and_forward_gradients(call):
    assert torch.autograd.gradgradcheck(call, operands(), fast_mode=True, check_fwd_over_rev=True)
    assert torch.autograd.gradcheck(call, operands(), check_forward_ad=True, check_batched_grad=True, fast_mode=True)


class Everything(nn.Module):
    def __init__(self):
        super().__init__()
        self.steps = nn.ModuleList(
            [P.MaxPool2d(3, 2, 1), P.AvgPool2d(2), P.LPPool2d(2, 2), P.AdaptiveMaxPool2d(3), P.AdaptiveAvgPool2d(1)]
        )
        self.steps += [P.GeM(), P.LearnablePool2d(2, channels=3), P.SpatialPyramidPool2d((1, 2))]
        self.steps += [P.StochasticPool2d(2), P.FractionalMaxPool2d(2, output_ratio=0.5)]

    def forward(self, x):
        return torch.cat([step(x * 2).flatten(1) for step in self.steps], 1)


def seeded(model, x):
    torch.manual_seed(1)
    return model(x)


def test_compile():
    model, x = Everything(), randn(2, 3, 9, 8, requires_grad=True)
    with torch._inductor.config.patch(fallback_random=True):
        got, want = seeded(torch.compile(model, fullgraph=True), x), seeded(model, x)
    assert_close(got, want)
    learned = [x, *model.parameters()]
    assert_close(torch.autograd.grad(got.sum(), learned), torch.autograd.grad(want.sum(), learned))


def test_one_compilation_serves_every_size():
    model = nn.Sequential(P.MaxPool2d(3, 2, 1), P.AvgPool2d(2), P.AdaptiveMaxPool2d(2))
    compiled = torch.compile(model, fullgraph=True, dynamic=True, backend="aot_eager")
    with torch._dynamo.config.patch(error_on_recompile=True):
        for size in 20, *other_sizes(20, 31, 90):
            x = randn(size // 4, 3, size, size + 5, requires_grad=True)
            assert_close(gradient(compiled(x), x), gradient(model(x), x))


@pytest.mark.parametrize("strict", [False, True])
def test_export(strict):
    model, file = Everything(), io.BytesIO()
    batch = [{0: torch.export.Dim("batch")}]
    torch.export.save(torch.export.export(model, (randn(2, 3, 9, 8),), dynamic_shapes=batch, strict=strict), file)
    x = randn(5, 3, 9, 8)
    assert_close(seeded(torch.export.load(file).module(), x), seeded(model, x))


def test_deepcopy_and_pickle():
    model, x = Everything(), randn(2, 3, 9, 8)
    stored = pickle.dumps(model)
    assert b"ndpool.torch._" not in stored
    assert list(model.state_dict()) == ["steps.5.p", "steps.6.weight"]
    for clone in copy.deepcopy(model), pickle.loads(stored):
        assert_close(seeded(clone, x), seeded(model, x))


def test_randomness_follows_the_seed():
    x = randn(2, 3, 9, 8).abs()
    for module in P.StochasticPool2d(2), P.FractionalMaxPool2d(2, 5):
        assert torch.equal(seeded(module, x), seeded(module, x)) and not torch.equal(module(x), module(x))
    assert_close(seeded(P.FractionalMaxPool2d(2, 5), x), seeded(nn.FractionalMaxPool2d(2, 5), x))


@pytest.mark.parametrize("name", [name for name in dir(nn) if "pool" in name.lower() and name[-1] == "d"])
@pytest.mark.parametrize("autocast", [False, True])
def test_every_module_of_pytorch(name, autocast):
    dims = int(name[-2])
    args = {"LP": (2, 2), "Fr": (2, 3), "Ad": (3,)}.get(name[:2], (3, 2, 1))
    inputs = [randn(2, 3, *[9] * dims).to(torch.bfloat16 if autocast else torch.float32)]
    if "Unpool" in name:
        inputs = getattr(nn, f"MaxPool{dims}d")(*args, return_indices=True)(*inputs)
    # Older releases draw their samples in the input's type.
    draws = {"_random_samples": randn(2, 3, dims).sigmoid()} if autocast and "Fractional" in name else {}
    ours, theirs = getattr(P, name)(*args, **draws), getattr(nn, name)(*args, **draws)
    with torch.autocast("cpu", enabled=autocast):
        got, want = (seeded(lambda inputs, module=module: module(*inputs), inputs) for module in (ours, theirs))
    assert repr(ours) == repr(theirs)
    assert_close(got, want, **({"rtol": 0.03, "atol": 0.03} if autocast else {}))


def test_the_memory_format_is_kept_and_nothing_is_copied():
    x = randn(2, 16, 20, 20).bfloat16().contiguous(memory_format=torch.channels_last).requires_grad_()
    with torch.profiler.profile() as profile:
        y = P.max_pool2d(x, 2)
        (dx,) = torch.autograd.grad(y, x, y.detach())
    assert all(t.is_contiguous(memory_format=torch.channels_last) for t in (y, dx))
    names = {event.name for event in profile.events()}
    assert "ndpool::pool_backward" in names and "aten::copy_" not in names


def pooled_batch(batch):
    return P.max_pool2d(torch.stack(batch), 2)


@pytest.mark.filterwarnings("ignore:This process.*fork")
def test_forked_workers():
    data = randn(4, 8, 256, 256)
    want = P.max_pool2d(data, 2)
    options = {"num_workers": 2, "collate_fn": pooled_batch, "multiprocessing_context": "fork", "timeout": 60}
    assert torch.equal(torch.cat(list(torch.utils.data.DataLoader(data, 2, **options))), want)


@pytest.mark.parametrize(
    ("name", "args", "kwargs"),
    [
        ("max_pool2d", (3, 2, 1, 1, True, True), {}),
        ("max_pool2d", (4, 2, "same"), {}),
        ("max_pool2d", (2, 3, ((0, 1), (1, 0)), 2, True), {"channels_last": True}),
        ("avg_pool2d", (3, 2, 1, True), {}),
        ("avg_pool2d", (4, 3, "same_lower"), {}),
        ("avg_pool3d", (2, 1, "same", False, False), {}),
        ("avg_pool2d", (3, 2, ((2, 0), (0, 1)), True), {}),
        ("adaptive_max_pool2d", ((3, None), True), {}),
        ("pool", ("min", 2), {"axes": 1, "return_indices": True}),
        ("pool", ("sum", 3, 2, "same"), {"axes": 2}),
        ("global_pool", ("gem", (2, 3)), {"p": 2.5}),
        ("global_pool", ("sum", (0, 2)), {"keepdims": True}),
        ("learnable_pool2d", (randn(5, 2, 3),), {"padding": "same", "stride": 2}),
        ("learnable_pool2d", (randn(2, 3),), {"ceil_mode": True, "channels_last": True}),
        ("spatial_pyramid_pool2d", ((1, 3),), {"channels_last": True}),
        ("fractional_max_pool2d", (2, 3), {"_random_samples": randn(2, 5, 2).sigmoid()}),
        ("max_unpool2d", (torch.arange(88).reshape(8, 11).expand(2, 5, 8, 11) * 3, 2), {}),
    ],
)
def test_other_devices_get_the_same_result_and_stay_there(name, args, kwargs):
    x = randn(2, 5, 8, 11)
    want = getattr(P, name)(x, *args, **kwargs)
    assert_close(translated(getattr(P, name))(x, *args, **kwargs), want)

    # A meta tensor has no data, so it cannot have gone through the CPU.
    x, args, kwargs = torch.utils._pytree.tree_map_only(torch.Tensor, lambda t: t.to("meta"), (x, args, kwargs))
    got = parts(getattr(P, name)(x, *args, **kwargs))[0]
    assert got.is_meta and got.shape == parts(want)[0].shape


@pytest.mark.parametrize("wild", [torch.nan, torch.inf, 1e30])
@pytest.mark.parametrize(
    "call",
    [
        lambda x: P.lp_pool1d(x, 2, 2, 3),
        lambda x: P.lp_pool1d(x, 3, 2, 3),
        lambda x: P.pool(x, "gem", 2, 3, axes=-1),
        lambda x: translated(P.pool)(x, "gem", 2, 3, axes=-1),
        lambda x: translated(P.lp_pool1d)(x, 2, 2, 3),
    ],
)
def test_a_cell_in_no_window_has_no_gradient(call, wild):
    x, tame = (torch.tensor([[1, 2, cell, 3, 4, cell]], requires_grad=True) for cell in (wild, 1.0))
    got = gradient(call(x), x)
    assert_close(got, gradient(call(tame), tame))
    assert got[0, 2] == got[0, 5] == 0


@pytest.mark.parametrize(("dims", "shape"), [(1, (2, 3, 4, 5, 1)), (3, (2, 3, 1, 1, 1))])
def test_gem_pools_its_dims(dims, shape):
    x = randn(2, 3, 4, 5, 6).abs() + 0.1
    want = x.pow(3).mean(list(range(-dims, 0))).pow(1 / 3).reshape(shape)
    assert_close(P.GeM(dims=dims)(x), want)
    assert_close(torch.from_numpy(ndpool.nn.GeM(dims=dims)(x.numpy())), want)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda x: P.max_pool2d(x, 9), ValueError, "kernel_size 9"),
        (lambda x: P.lp_pool2d(x.requires_grad_(), 3, 0), ValueError, "kernel_size"),
        (lambda x: P.max_pool2d(x, 2.5), TypeError, "kernel_size must be an integer"),
        (lambda x: P.max_pool2d(np.ones((1, 2, 2)), 2), TypeError, "must be a tensor"),
        (lambda x: P.max_pool2d(x.cfloat(), 2), TypeError, "complex64"),
        (lambda x: P.max_pool2d(x, 2, out=x), ValueError, "out has shape"),
        (lambda x: P.learnable_pool2d(x, torch.ones(7, 2, 2)), ValueError, "weights has shape"),
        (lambda x: P.max_unpool2d(x, x.long()[0], 2), ValueError, "indices has shape"),
        (lambda x: P.pool(x, "sum", 2, axes=1, return_indices=True), TypeError, "return_indices"),
    ],
)
@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_errors_name_their_cause(call, error, words, device):
    with pytest.raises(error, match=words):
        call(torch.ones(2, 3, 4, 4, device=device))
