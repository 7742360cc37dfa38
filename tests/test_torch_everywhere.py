"""Every module of `ndpool.torch`, wherever one of `torch.nn` works."""

import io
import subprocess
import sys
from functools import partial

import onnx as onnx_format
import onnxruntime
import pytest
import torch
import torchvision
from calls import other_sizes
from test_torch_memory import cost
from torch import nn
from torch.testing import assert_close
from torch_device import deterministic
from torchvision import tv_tensors
from torchvision.models.feature_extraction import create_feature_extractor

import ndpool.torch as P


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


class RoundTrip(nn.Module):
    def __init__(self, dims):
        super().__init__()
        self.pool = getattr(P, f"MaxPool{dims}d")(2, return_indices=True)
        self.unpool = getattr(P, f"MaxUnpool{dims}d")(2)

    def forward(self, x):
        y, indices = self.pool(x)
        return self.unpool(y, indices, x.shape)


class WithBoxes(nn.Module):
    def __init__(self, pool):
        super().__init__()
        self.pool = pool
        self.register_buffer("boxes", torch.tensor([[0, 0.5, 1.2, 4.4, 3.9], [1, -1, 2, 9, 5]]))

    def forward(self, x):
        return self.pool(x, self.boxes)


def samples(dims):
    return torch.linspace(0.1, 0.9, 6 * dims).reshape(2, 3, dims)


CROSS = [[0, 1, 0], [1, 1, 1], [0, 1, 0]]
# A name, the pooled axes, and what makes the module.
MODULES = [
    *[(f"MaxPool{d}d", d, lambda d=d: getattr(P, f"MaxPool{d}d")(3, 2, 1, ceil_mode=d == 1)) for d in (1, 2, 3)],
    *[(f"AvgPool{d}d", d, lambda d=d: getattr(P, f"AvgPool{d}d")(3, 2, 1, d == 1)) for d in (1, 2, 3)],
    *[(f"LPPool{d}d", d, lambda d=d: getattr(P, f"LPPool{d}d")(2.0, 2)) for d in (1, 2, 3)],
    *[(f"AdaptiveMaxPool{d}d", d, lambda d=d: getattr(P, f"AdaptiveMaxPool{d}d")(3)) for d in (1, 2, 3)],
    *[(f"AdaptiveAvgPool{d}d", d, lambda d=d: getattr(P, f"AdaptiveAvgPool{d}d")(3)) for d in (1, 2, 3)],
    *[(f"MaxUnpool{d}d", d, lambda d=d: RoundTrip(d)) for d in (1, 2, 3)],
    ("FractionalMaxPool2d", 2, lambda: P.FractionalMaxPool2d(2, 3, _random_samples=samples(2))),
    ("FractionalMaxPool3d", 3, lambda: P.FractionalMaxPool3d(2, None, 0.5, _random_samples=samples(3))),
    ("GeM", 2, P.GeM),
    ("LearnablePool2d", 2, lambda: P.LearnablePool2d(3, 2, "same", channels=3)),
    ("StochasticPool2d", 2, lambda: P.StochasticPool2d(2)),
    ("SpatialPyramidPool2d", 2, lambda: P.SpatialPyramidPool2d((1, 2, 4))),
    ("RoIAlign", 2, lambda: WithBoxes(P.RoIAlign(3, 0.9, -1, aligned=True))),
    ("RoIPool", 2, lambda: WithBoxes(P.RoIPool(2, 1.0))),
    ("a divisor", 2, lambda: P.AvgPool2d(2, divisor_override=3)),
    ("a kernel from the shape", 2, lambda: Function(lambda x: P.avg_pool2d(x, x.shape[2:]))),
    ("a masked mean", 2, lambda: Function(lambda x: P.global_pool(x, "mean", (2, 3), mask=x > 0))),
    ("a median", 2, lambda: Function(lambda x: P.pool(x, "median", 3, 1, 1, axes=(2, 3), padding_mode="reflect"))),
    ("a last short window", 2, lambda: P.AvgPool2d(2, ceil_mode=True)),
    ("a global maximum", 2, lambda: P.AdaptiveMaxPool2d(1)),
    ("a reflection", 2, lambda: Function(lambda x: P.max_pool2d(x, 5, 1, 2, padding_mode="reflect"))),
    ("a disk", 2, lambda: Function(lambda x: P.pool(x, "max", None, 1, 1, footprint=CROSS, axes=(2, 3)))),
    ("fixed samples", 2, lambda: WithBoxes(P.RoIAlign(2, 1.0, 2))),
    ("a deviation", 2, lambda: Function(lambda x: P.pool(x, "std", 2, axes=(2, 3)))),
]


def cells(dims, side=8, batch=2):
    shape = batch, 3, *range(side, side + dims)
    return torch.randn(shape, generator=torch.Generator().manual_seed(side))


def gradient(function, x):
    x = x.detach().requires_grad_()
    return torch.autograd.grad(function(x).square().sum(), x)[0]


def dynamic(dims):
    return [dict.fromkeys(range(2, 2 + dims), torch.export.Dim.DYNAMIC)]


def run_onnx(model, x):
    session = onnxruntime.InferenceSession(model.SerializeToString())
    return torch.from_numpy(session.run(None, {session.get_inputs()[0].name: x.numpy()})[0])


def traced_to_onnx(module, x, **options):
    file = io.BytesIO()
    torch.onnx.export(module, (x,), file, dynamo=False, input_names=["x"], **options)
    return onnx_format.load_from_string(file.getvalue())


def onnx(module, dims):
    x = cells(dims)
    assert_close(run_onnx(torch.onnx.export(module, (x,), dynamo=True, verbose=False).model_proto, x), module(x))


def onnx_of_any_size(module, dims):
    model = torch.onnx.export(module, (cells(dims, 13),), dynamo=True, dynamic_shapes=dynamic(dims), verbose=False)
    assert_close(run_onnx(model.model_proto, cells(dims, 17)), module(cells(dims, 17)))


def the_older_onnx_exporter(module, dims):
    x = cells(dims)
    assert_close(run_onnx(traced_to_onnx(module, x), x), module(x))
    model = traced_to_onnx(module, x, dynamic_axes={"x": list(range(2, 2 + dims))})
    assert_close(run_onnx(model, cells(dims, 11)), module(cells(dims, 11)))


def runs_the_kernels(function, x):
    """Forward and backward."""
    gradient(function, x)
    with torch.profiler.profile() as profile:
        gradient(function, x)
    return {"ndpool::pool", "ndpool::pool_backward"} <= {event.name for event in profile.events()}


class Tagged(torch.Tensor):
    pass


def a_subclass(module, dims):
    x = cells(dims)
    for wrapped in x.as_subclass(Tagged), tv_tensors.Image(x), nn.Parameter(x):
        with torch.profiler.profile() as profile:
            y = module(wrapped)
        assert "ndpool::pool" in {event.name for event in profile.events()}
        assert type(y) is type(torch.relu(wrapped))
        assert torch.equal(y, module(x))


# Those that refuse to be deterministic on CUDA, in some release of PyTorch, by the start of their names.
REFUSING = "_adaptive_avg_pool", "adaptive_max_pool", "avg_pool3d", "max_pool3d", "fractional_max_pool", "max_unpool"
REFUSING += "reflection_pad", "roi_", "_roi_", "median", "kthvalue", "put", "histc", "bincount", "grid_sampler"


def a_deterministic_gradient(module, dims):
    with deterministic():
        operators = cost(module.to("meta"), cells(dims).shape, trains=True)[1]
    assert operators and not [name for name in operators if name.startswith(REFUSING)]


def export(module, dims):
    program = torch.export.export(module, (cells(dims, 13),), dynamic_shapes=dynamic(dims))
    assert_close(program.module()(cells(dims, 17)), module(cells(dims, 17)))
    decomposed = torch.export.export(module, (cells(dims),)).run_decompositions()
    assert "ndpool" not in str([node.target for node in decomposed.graph.nodes])
    assert_close(decomposed.module()(cells(dims)), module(cells(dims)))


def compile_once(module, dims):
    torch._dynamo.reset()
    compiled = torch.compile(module, fullgraph=True, dynamic=True, backend="aot_eager")
    assert_close(gradient(compiled, cells(dims, 13)), gradient(module, cells(dims, 13)))
    assert runs_the_kernels(compiled, cells(dims, 13)) == runs_the_kernels(module, cells(dims, 13))
    with torch._dynamo.config.patch(error_on_recompile=True):
        for side in other_sizes(13, 16, 22):
            assert_close(gradient(compiled, cells(dims, side)), gradient(module, cells(dims, side)))


def a_batch_that_depends_on_data(module, dims):
    if "Fractional" in type(module).__name__:
        module._random_samples = None
    torch._dynamo.reset()
    chosen, x = torch.tensor([True, False, True, True]), cells(dims, batch=4)
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True), torch.no_grad():
        compiled = torch.compile(lambda x, chosen: module(x[chosen]), fullgraph=True, backend="aot_eager")
        torch.manual_seed(0)
        got = compiled(x, chosen)
    torch.manual_seed(0)
    assert_close(got, module(x[chosen]))


def transforms(module, dims):
    x, batch = cells(dims, 6), torch.stack([cells(dims, 6), -cells(dims, 6)])
    of_loss = torch.func.grad(lambda x: module(x).square().sum())
    assert_close(of_loss(x), gradient(module, x))
    jacobian = torch.func.jacrev(lambda x: module(x).square().flatten(1).sum(1))(x)
    assert_close(jacobian.sum(0), gradient(module, x))
    torch._C._functorch._set_vmap_fallback_enabled(False)
    try:
        assert_close(torch.vmap(module)(batch), torch.stack([module(each) for each in batch]))
        assert_close(torch.vmap(of_loss)(batch), torch.stack([gradient(module, each) for each in batch]))
    finally:
        torch._C._functorch._set_vmap_fallback_enabled(True)


def higher_and_forward_gradients(module, dims):
    x, module = cells(dims, 5).double().requires_grad_(), module.double()
    assert torch.autograd.gradcheck(module, x, check_forward_ad=True, fast_mode=True)
    assert torch.autograd.gradgradcheck(module, x, fast_mode=True)


def symbolic_trace(module, dims):
    x, model = cells(dims), nn.Sequential(nn.Identity(), module).eval()
    assert_close(torch.fx.symbolic_trace(model)(x), module(x))
    assert_close(create_feature_extractor(model, {"1": "pooled"})(x)["pooled"], module(x))


def another_device(module, dims):
    """A meta tensor has no data, so it cannot have gone through the CPU."""
    want, x = module(cells(dims)), cells(dims).to("meta").requires_grad_()
    got = module.to("meta")(x)
    assert got.is_meta and got.shape == want.shape
    assert torch.autograd.grad(got.sum(), x)[0].is_meta


WAYS = [
    onnx, export, compile_once, a_batch_that_depends_on_data, transforms, higher_and_forward_gradients, symbolic_trace,
    another_device, onnx_of_any_size, the_older_onnx_exporter, a_subclass, a_deterministic_gradient,
]  # fmt: skip


@pytest.mark.parametrize("way", WAYS, ids=lambda way: way.__name__)
@pytest.mark.parametrize(("name", "dims", "make"), MODULES, ids=[row[0] for row in MODULES])
def test_every_module(name, dims, make, way):
    way(make().eval(), dims)


def test_the_table_has_every_module():
    assert {name for name in P.__all__ if name[0].isupper()} <= {row[0] for row in MODULES}


@pytest.mark.filterwarnings("ignore:.*quantize")
@pytest.mark.parametrize(
    ("name", "args"),
    [("MaxPool2d", (3, 2, 1)), ("AvgPool2d", (2,)), ("AdaptiveAvgPool2d", (1,)), ("AdaptiveAvgPool2d", (2,))],
)
@pytest.mark.parametrize(
    ("wrap", "unwrap"),
    [
        (lambda x: torch.quantize_per_tensor(x, 0.1, 128, torch.quint8), torch.Tensor.dequantize),
        (torch.Tensor.to_mkldnn, torch.Tensor.to_dense),
    ],
    ids=["quantized", "mkldnn"],
)
def test_other_kinds_of_tensor_get_pytorchs_result(name, args, wrap, unwrap):
    x = wrap(cells(2)[..., :8].contiguous())
    assert_close(unwrap(getattr(P, name)(*args)(x)), unwrap(getattr(nn, name)(*args)(x)))


@pytest.mark.filterwarnings("ignore:.*quantize")
def test_quantized_regions_get_torchvisions_result():
    x = torch.quantize_per_tensor(cells(2, batch=1), 0.05, 128, torch.quint8)
    boxes = torch.quantize_per_tensor(torch.tensor([[0, 0.5, 1.25, 6, 7]]), 0.25, 0, torch.quint8)
    got, want = P.roi_align(x, boxes, 3), torchvision.ops.roi_align(x, boxes, 3)
    assert (got.dtype, got.q_scale(), got.q_zero_point()) == (want.dtype, want.q_scale(), want.q_zero_point())
    assert_close(got.int_repr().int(), want.int_repr().int(), rtol=0, atol=1)


@pytest.mark.parametrize("make", [partial(P.GeM, 2.5), partial(P.LearnablePool2d, (2, 3), channels=4)])
def test_a_module_that_learns_can_be_made_anywhere_and_reset(make):
    module = make(device="meta", dtype=torch.float64)
    assert all(own.is_meta for own in module.parameters())
    module.to_empty(device="cpu").reset_parameters()
    assert_close(module.state_dict(), make().double().state_dict())


@pytest.mark.parametrize(
    ("module", "operator"),
    [
        (WithBoxes(P.RoIAlign(3, 1.0, 2)), "RoiAlign"),
        (P.AdaptiveMaxPool2d(1), "ReduceMax"),
        (P.AvgPool2d(2), "AveragePool"),
    ],
)
def test_onnxs_own_operators_are_used(module, operator):
    x = cells(2)
    for model in torch.onnx.export(module, (x,), dynamo=True, verbose=False).model_proto, traced_to_onnx(module, x):
        used = {node.op_type for node in model.graph.node}
        assert operator in used and not used & {"ArgMax", "GatherElements", "MatMul"}


def test_draws_export_to_onnx():
    x = cells(2).abs()
    drawn = run_onnx(torch.onnx.export(P.StochasticPool2d(2), (x,), dynamo=True, verbose=False).model_proto, x)
    assert torch.isin(drawn, x).all() and not torch.equal(drawn, P.max_pool2d(x, 2))


def test_an_exported_program_loads_without_ndpool(tmp_path):
    model, file = nn.Sequential(P.MaxPool2d(2), P.LearnablePool2d(2, 1), P.GeM()), io.BytesIO()
    torch.export.save(torch.export.export(model, (cells(2),)).run_decompositions(), file)
    (tmp_path / "model.pt2").write_bytes(file.getvalue())
    torch.save((cells(2), model(cells(2))), tmp_path / "data.pt")
    program = (
        "import sys, torch; sys.modules['ndpool'] = None; x, y = torch.load('data.pt')\n"
        "torch.testing.assert_close(torch.export.load('model.pt2').module()(x), y)"
    )
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)


def test_it_works_without_pytorchs_library():
    program = (
        "import torch, torch._dynamo; torch.__file__ = '/elsewhere/__init__.py'; import ndpool.torch as P\n"
        "x = torch.randn(8, 64, 56, 56); assert torch.equal(P.max_pool2d(x, 2), torch.max_pool2d(x, 2))"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
