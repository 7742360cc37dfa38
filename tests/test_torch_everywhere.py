"""Every module of `ndpool.torch`, wherever one of `torch.nn` works."""

import io
import subprocess
import sys

import onnxruntime
import pytest
import torch
from calls import other_sizes
from torch import nn
from torch.testing import assert_close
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


def onnx(module, dims):
    x = cells(dims)
    model = torch.onnx.export(module, (x,), dynamo=True, verbose=False).model_proto
    session = onnxruntime.InferenceSession(model.SerializeToString())
    assert_close(torch.from_numpy(session.run(None, {session.get_inputs()[0].name: x.numpy()})[0]), module(x))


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
    another_device,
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


def test_draws_export_to_onnx():
    x = cells(2).abs()
    model = torch.onnx.export(P.StochasticPool2d(2), (x,), dynamo=True, verbose=False).model_proto
    session = onnxruntime.InferenceSession(model.SerializeToString())
    drawn = torch.from_numpy(session.run(None, {session.get_inputs()[0].name: x.numpy()})[0])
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
