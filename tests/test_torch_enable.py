"""`enable()`: PyTorch's own operators give what they gave, and run on ndpool."""

import subprocess
import sys

import pytest
import timm
import torch
import torch.nn.functional as F
import torchvision
from calls import KINDS, parts, random_call, strides
from torch.testing import assert_close

import ndpool.torch as P
from ndpool.torch import _override


@pytest.fixture
def runs(monkeypatch):
    """Logs each run of ndpool's as `(gradient or not, with indices or not)`, and has it take tiny calls too."""
    log, run = [], _override.run

    def logged(plan, wrt, output, x, indices=None, *args, **kwargs):
        log.append((wrt is not None, indices is not None))
        return run(plan, wrt, output, x, indices, *args, **kwargs)

    monkeypatch.setattr(_override, "run", logged)
    monkeypatch.setattr(_override, "_FEW_CELLS", 1)
    return log


def outcome(function, x, **args):
    """The result and the gradient, or the error."""
    try:
        x = x.detach().requires_grad_(x.is_floating_point())
        y, indices = parts(function(x, **args))
        dy = torch.randn(y.shape, generator=torch.Generator().manual_seed(0)).to(y.dtype)
        return y, indices, torch.autograd.grad(y, x, dy)[0] if x.requires_grad else None
    except (RuntimeError, IndexError) as error:
        return str(error).splitlines()[0]


def check_same(function, x, **args):
    want = outcome(function, x, **args)
    with P.enabled():
        got = outcome(function, x, **args)
    if isinstance(want, str):
        assert got == want
        return
    assert_close(got, want, equal_nan=True, **({"rtol": 0.06, "atol": 0.06} if x.itemsize == 2 else {}))
    assert list(map(strides, got)) == list(map(strides, want))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16, torch.float16])
def test_random_calls(kind, dtype, runs):
    if kind == "adaptive_max_pool" and dtype.itemsize == 2 and torch.__version__ < "2.16":
        pytest.skip("this PyTorch's own kernel gives indices outside the input")
    for seed in range(40):
        name, x, args = random_call(kind, seed, dtype)
        # In half floats, powers amplify the rounding that PyTorch does after each addition.
        if kind != "lp_pool" or x.itemsize > 2:
            check_same(getattr(F, name), x, **args)
    if dtype.itemsize > 2:
        assert sum(not backward for backward, _ in runs) >= 15 and sum(backward for backward, _ in runs) >= 15


@pytest.mark.parametrize("seed", range(20))
def test_unpooling(seed, runs):
    name, x, args = random_call("max_pool", seed)
    values, indices = getattr(F, name)(x, args["kernel_size"], return_indices=True)
    window = {"kernel_size": args["kernel_size"], "output_size": x.shape[-int(name[-2]) :]}
    check_same(getattr(F, name.replace("pool", "unpool")), values, indices=indices, **window)
    assert runs


X = torch.randn(2, 3, 8, 8)
CELLS = torch.full(X.shape, 300)


@pytest.mark.parametrize(
    ("function", "x", "args"),
    [
        (F.max_pool2d, X, {"kernel_size": 3, "padding": 2}),
        (F.max_pool2d, X, {"kernel_size": 9}),
        (F.max_pool2d, X, {"kernel_size": (2, 2, 2)}),
        (F.max_pool2d, X, {"kernel_size": 2, "padding": 1, "dilation": 9}),
        (F.max_pool2d, X[0, 0], {"kernel_size": 2}),
        (F.max_pool2d, X > 0, {"kernel_size": 2}),
        (F.max_pool2d, X[..., ::2], {"kernel_size": 2}),
        (F.max_pool2d, X.transpose(2, 3), {"kernel_size": 2}),
        (F.avg_pool2d, (X * 9).long(), {"kernel_size": 2}),
        (F.avg_pool2d, X, {"kernel_size": 2, "divisor_override": 0}),
        (F.avg_pool3d, X, {"kernel_size": 4, "padding": 1}),
        (F.adaptive_max_pool2d, X, {"output_size": 0}),
        (F.fractional_max_pool2d, X, {"kernel_size": 3, "output_size": 7}),
        (F.fractional_max_pool2d, X, {"kernel_size": 2, "output_size": 3, "_random_samples": torch.ones(2, 3, 2)}),
        (F.max_unpool2d, X, {"indices": CELLS, "kernel_size": 2}),
        (F.max_unpool2d, X, {"indices": CELLS.int(), "kernel_size": 3}),
    ],
)
def test_odd_calls_and_errors_stay_as_they_were(function, x, args, runs):
    check_same(function, x, **args)


@pytest.mark.parametrize("dims", [1, 2, 3])
def test_indices_are_computed_only_for_a_gradient(dims, runs):
    x, pool = torch.randn(2, 3, *[8] * dims), getattr(F, f"max_pool{dims}d")
    with P.enabled():
        pool(x, 2)
        with torch.inference_mode():
            pool(x + 1, 2)
        with torch.no_grad():
            pool(x.requires_grad_(), 2)
        assert runs == [(False, False)] * 3
        pool(x, 2).sum().backward()
    assert runs[3:] == [(False, True), (True, True)]


def test_switching_is_safe_to_repeat_and_to_nest(runs):
    def is_on():
        runs.clear()
        F.avg_pool2d(X, 2)
        return bool(runs)

    P.enable(), P.enable()
    with P.enabled():
        assert is_on()
    assert is_on()
    P.disable(), P.disable()
    assert not is_on()
    with pytest.raises(KeyError), P.enabled():
        raise KeyError
    assert not is_on()


def test_blocks_may_overlap():
    first, second = P.enabled(), P.enabled()
    first.__enter__(), second.__enter__()
    first.__exit__(None, None, None)
    assert P.is_enabled()
    second.__exit__(None, None, None)
    assert not P.is_enabled()


def test_threads_may_switch_while_others_pool():
    program = """
import concurrent.futures, torch, torch.nn.functional as F, ndpool.torch as P
x = torch.randn(2, 8, 64, 64)
want = F.max_pool2d(x, 2)
def switching():
    for _ in range(500):
        with P.enabled():
            assert P.is_enabled() and torch.equal(F.max_pool2d(x, 2), want)
def pooling():
    assert all(torch.equal(F.max_pool2d(x, 2), want) for _ in range(1000))
with concurrent.futures.ThreadPoolExecutor(3) as threads:
    for job in [threads.submit(work) for work in (pooling, switching, switching)]:
        job.result()
assert not P.is_enabled()
"""
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64])
def test_integer_maxima(dtype, runs):
    for seed in range(20):
        name, x, args = random_call("max_pool", seed)
        # With channels last, PyTorch refuses a plane whose indices do not fit the cells' own type.
        x = x.contiguous() if dtype.itemsize == 1 else x
        check_same(getattr(F, name), (x.nan_to_num() * 20).long().to(dtype), **args)
    assert len(runs) >= 10


@pytest.mark.parametrize("dims", [1, 2, 3])
def test_export_is_unchanged(dims):
    def operators():
        program = torch.export.export(getattr(torch.nn, f"MaxPool{dims}d")(2), (torch.randn(1, 2, *[8] * dims),))
        return [str(node.target) for each in (program, program.run_decompositions()) for node in each.graph.nodes]

    want = operators()
    with P.enabled():
        assert operators() == want
    assert any("with_indices" in name for name in want)


def test_dynamo_leaves_the_kernels_alone(runs):
    pool = torch.compiler.disable(lambda x: F.avg_pool2d(x, 2), recursive=False)
    torch._dynamo.reset()
    torch._dynamo.utils.counters.clear()
    with P.enabled():
        torch.compile(lambda x: pool(x + 1), backend="eager")(X)
    assert runs and torch._dynamo.utils.counters["frames"]["total"] <= 3


def test_the_profiler_names_the_kernels():
    x = torch.randn(2, 8, 32, 32, requires_grad=True)
    with P.enabled(), torch.profiler.profile() as profile:
        F.max_pool2d(x, 2).sum().backward()
    assert {"ndpool::pool", "ndpool::pool_backward"} <= {event.name for event in profile.events()}


@pytest.mark.parametrize("pool", [lambda x: F.max_pool2d(x, 3, 2, 1), lambda x: F.avg_pool2d(x, 3, 2, 1)])
def test_the_rest_of_pytorch_keeps_working(pool, runs):
    x = X.double().requires_grad_()

    class Model(torch.nn.Module):
        def forward(self, x):
            return pool(x)

    def transforms():
        exported = torch.export.export(Model(), (X,)).run_decompositions().module()
        compiled = torch.compile(pool, fullgraph=True, backend="aot_eager")
        return torch.func.jvp(pool, (X,), (X,)), torch.vmap(torch.func.jacrev(pool))(X), exported(X), compiled(X)

    want = transforms()
    with P.enabled():
        assert torch.autograd.gradcheck(pool, x, check_forward_ad=True, fast_mode=True)
        assert torch.autograd.gradgradcheck(pool, x, fast_mode=True)
        assert_close(transforms(), want)
    assert runs


MODELS = {
    "alexnet": (64, 64),
    "densenet121": (64, 64),
    "googlenet": (64, 64),
    "inception_v3": (80, 80),
    "resnet18": (64, 64),
    "shufflenet_v2_x0_5": (64, 64),
    "squeezenet1_1": (64, 64),
    "s3d": (16, 224, 224),
    "timm poolformer_s12": (64, 64),
    "timm resnet10t": (64, 64),
    "timm ese_vovnet19b_dw": (64, 64),
    "timm pnasnet5large": (72, 72),
}


@pytest.mark.filterwarnings("ignore:The default weight initialization")
@pytest.mark.parametrize("name", MODELS)
def test_models(name, runs):
    """Inception's pooling is functional, PNASNet's is padded "same", and S3D's is over video."""
    torch.manual_seed(0)
    if name.startswith("timm "):
        model = timm.create_model(name.removeprefix("timm "))
    else:
        model = torchvision.models.get_model(
            name, **({"init_weights": False} if "ogle" in name or "v3" in name else {})
        )
    x = torch.randn(1, 3, *MODELS[name], requires_grad=True)

    def step():
        y = model.eval()(x)
        return y, *torch.autograd.grad(y.square().sum(), [x, next(model.parameters())])

    want = step()
    with P.enabled():
        got = step()
    for ours, theirs in zip(got, want, strict=True):
        # A last bit can move a cell across a ReLU's corner, so this judges all cells together.
        assert theirs.double().norm() > 0 and (ours - theirs).double().norm() <= 1e-3 * theirs.double().norm()
    assert any(backward for backward, _ in runs)


def moved(indices):
    indices[..., 0, 0] = 63
    return indices


def moved_unseen(indices):
    indices.numpy()[..., 0, 0] = 63
    return indices


def gradient_at(indices, adaptive):
    dy = torch.arange(float(indices.numel())).view(indices.shape)
    if adaptive:
        return torch.ops.aten.adaptive_max_pool2d_backward(dy, X, indices)
    return torch.ops.aten.max_pool2d_with_indices_backward(dy, X, [2, 2], [2, 2], [0, 0], [1, 1], False, indices)


@pytest.mark.parametrize("adaptive", [False, True])
@pytest.mark.parametrize("stray", [torch.zeros_like, lambda at: at.flip(-1), lambda at: at.mT, moved, moved_unseen])
def test_a_gradient_follows_indices_outside_their_windows(stray, adaptive, runs):
    def gradients():
        def indices():
            pool, size = (F.adaptive_max_pool2d, 4) if adaptive else (F.max_pool2d, 2)
            return stray(pool(X, size, return_indices=True)[1])

        direct = gradient_at(indices(), adaptive)
        if stray is moved_unseen:
            return direct
        # As a function with a backward of its own would call it.
        x, saved = X.clone().requires_grad_(), indices()
        x.register_hook(lambda _: gradient_at(saved, adaptive))
        return direct, torch.autograd.grad(x.sum(), x)

    want = gradients()
    with P.enabled():
        assert_close(gradients(), want)
    assert runs
