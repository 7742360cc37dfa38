"""`ndpool.nn`, against `torch.nn` and against finite differences."""

import copy
import inspect
import pickle
import pickletools
import weakref
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import torch
from calls import KINDS, parts, random_call

import ndpool
import ndpool.torch
from ndpool import nn

TORCH_NAMES = [name for name in dir(torch.nn) if "Pool" in name or "Unpool" in name]
SHAPE = 2, 3, 6, 5

# One of each kind, for `SHAPE`.
LAYERS = {
    "max": lambda: nn.MaxPool2d(3, 2, 1),
    "avg": lambda: nn.AvgPool2d(2, 1, "same", dilation=2, channels_last=True),
    "lp": lambda: nn.LPPool3d(3, 2, padding=1),
    "adaptive max": lambda: nn.AdaptiveMaxPool2d((4, None), bins="partition"),
    "adaptive avg": lambda: nn.AdaptiveAvgPool2d(2, bins="block"),
    "fractional": lambda: nn.FractionalMaxPool2d(2, (4, 3), seed=1),
    "stochastic": lambda: nn.StochasticPool2d(3, 2, 1, seed=1),
    "learnable": lambda: nn.LearnablePool2d((2, 3), 1, channels=5, channels_last=True),
    "gem": lambda: nn.GeM(2.5, output_size=2, channels_last=True),
    "pyramid": lambda: nn.SpatialPyramidPool2d([1, 2], "mean", channels_last=True),
    "any weighted": lambda: nn.Pool("weighted", (2, 2), 1, axes=(0, 2), weights=[[1, 2], [3, -4]]),
    "any gem": lambda: nn.Pool("gem", output_size=2, axes=1, p=2),
    "any stochastic": lambda: nn.Pool("stochastic", 3, axes=2, seed=1),
    "flatten": lambda: nn.Flatten(),
    "reshape": lambda: nn.Reshape((-1, 10)),
    "sequential": lambda: nn.Sequential(nn.LearnablePool2d(2, 1), nn.Sequential(nn.GeM(), nn.Flatten())),
}
each_layer = pytest.mark.parametrize("make", LAYERS.values(), ids=LAYERS)


def random(shape, seed=0):
    return np.random.default_rng(seed).uniform(-1, 3, shape)


def check_against_torch(ours, theirs, x, *args):
    """Outputs, indices, shapes and all gradients."""
    got, indices = parts(ours(x.numpy(), *(np.asarray(arg) for arg in args)))
    want, want_indices = parts(theirs(x.requires_grad_(), *args))
    assert (indices is None) if want_indices is None else np.array_equal(indices, want_indices)
    assert ours.output_shape(x.shape, *args[1:]) == want.shape
    dy = torch.randn_like(want)
    wanted = [want.detach(), *torch.autograd.grad(want, [x, *theirs.parameters()], dy)]
    for array, tensor in zip([got, ours.backward(dy.numpy()), *ours.gradients()], wanted, strict=True):
        np.testing.assert_allclose(array, tensor.numpy(), rtol=1e-10, atol=1e-10, strict=True)


@pytest.mark.parametrize("name", TORCH_NAMES)
def test_arguments_are_torchs(name):
    ours, theirs = (inspect.signature(getattr(module, name)).parameters.values() for module in (nn, torch.nn))
    positional = [(each.name, each.default) for each in ours if each.kind != each.KEYWORD_ONLY]
    # PyTorch's AvgPool1d alone lacks divisor_override.
    extra = [("divisor_override", None)] if name == "AvgPool1d" else []
    assert positional == [(each.name, each.default) for each in theirs] + extra


@pytest.mark.parametrize("seed", range(25))
@pytest.mark.parametrize("kind", KINDS)
def test_layers_match_torch(kind, seed):
    function, x, args = random_call(kind, seed)
    (name,) = (name for name in TORCH_NAMES if name.lower() == function.replace("_", ""))
    check_against_torch(getattr(nn, name)(**args), getattr(torch.nn, name)(**args), x)


@pytest.mark.parametrize(
    ("name", "args"),
    [
        ("AdaptiveAvgPool2d", [(None, 2)]),
        ("AdaptiveMaxPool3d", [(2, None, 3), True]),
        ("MaxPool2d", [2, 1, 1, 2, True, False]),
        ("AvgPool2d", [3, 2, 1, True, False, 7]),
        ("Flatten", []),
        ("Flatten", [-4, 1]),
    ],
)
def test_positional_arguments_match_torch(name, args):
    check_against_torch(getattr(nn, name)(*args), getattr(torch.nn, name)(*args), torch.tensor(random(SHAPE)))


@pytest.mark.parametrize("dims", [1, 2, 3])
@pytest.mark.parametrize("sized", [False, True])
def test_unpooling_matches_torch(dims, sized):
    x = torch.tensor(random((2, 3, *[7] * dims)))
    values, indices = getattr(torch.nn, f"MaxPool{dims}d")(2, return_indices=True)(
        x if sized else x[(..., *[slice(6)] * dims)]
    )
    layers = (getattr(module, f"MaxUnpool{dims}d")(2) for module in (nn, torch.nn))
    check_against_torch(*layers, values, indices, *([x.shape] if sized else []))


@pytest.mark.parametrize(
    ("name", "args"),
    [
        ("GeM", {"p": 2.5, "eps": 0.1, "output_size": (2, 1)}),
        ("LearnablePool2d", {"kernel_size": 2, "stride": 2, "padding": 1, "dilation": 2, "ceil_mode": True}),
        ("LearnablePool2d", {"kernel_size": (4, 2), "channels": 3}),
        ("SpatialPyramidPool2d", {"levels": [1, 3], "op": "min", "bins": "block"}),
        ("StochasticPool2d", {"kernel_size": 1, "stride": 2, "ceil_mode": True}),
    ],
)
def test_other_layers_match_ndpool_torch(name, args):
    ours, theirs = getattr(nn, name)(**args), getattr(ndpool.torch, name)(**args).double()
    assert [name for name, _ in ours.named_parameters()] == [name for name, _ in theirs.named_parameters()]
    check_against_torch(ours, theirs, torch.tensor(random(SHAPE)))


@each_layer
def test_finite_differences(make):
    x, layer = random(SHAPE), make()
    dy = random(layer.output_shape(SHAPE), 1)
    assert layer(x).shape == dy.shape
    gradients = [layer.backward(dy), *layer.gradients()]

    def loss(which, step):
        moved, moved_x = make(), x.copy()
        [moved_x, *moved.parameters()][which][...] += step
        return np.sum(moved(moved_x) * dy)

    for which, gradient in enumerate(gradients):
        for seed in range(3):
            step = (random(gradient.shape, seed + 2) - 1) * 1e-6
            assert (loss(which, step) - loss(which, -step)) / 2 == pytest.approx(np.sum(gradient * step), 1e-5, 1e-13)


@each_layer
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-5), (np.float16, 1e-2), (ml_dtypes.bfloat16, 1e-1)])
def test_narrow_floats_agree_with_float64(make, dtype, tolerance):
    narrow, wide = make(), make()
    x, dy = random(SHAPE).astype(dtype), random(wide.output_shape(SHAPE), 1).astype(dtype)
    got = [narrow(x), narrow.backward(dy), *narrow.gradients()]
    want = [wide(x.astype(np.float64)), wide.backward(dy.astype(np.float64)), *wide.gradients()]
    assert got[0].dtype == got[1].dtype == dtype
    for ours, theirs in zip(got, want, strict=True):
        np.testing.assert_allclose(ours.astype(np.float64), theirs, rtol=tolerance, atol=tolerance)


@each_layer
def test_backward_needs_a_training_forward_and_its_shape(make):
    layer, x = make(), random(SHAPE)
    dy = make()(x)
    with pytest.raises(RuntimeError, match="needs a forward"):
        layer.backward(dy)
    layer(x)
    with pytest.raises(ValueError, match="the gradient has shape"):
        layer.backward(dy[None])
    assert layer.training
    assert not layer.eval().training
    layer(x)
    with pytest.raises(RuntimeError, match="needs a forward"):
        layer.backward(dy)


@each_layer
def test_evaluation_keeps_nothing(make):
    layer, x = make().eval(), random(SHAPE)
    watched = weakref.ref(x)
    layer(x)
    del x
    assert watched() is None


def test_gradients_add_up_in_place_until_zeroed():
    layer = LAYERS["sequential"]()
    assert [name for name, _ in layer.named_parameters()] == ["0.weight", "1.0.p"]
    gradients, y = layer.gradients(), layer(random(SHAPE))
    layer.backward(y)
    once = copy.deepcopy(gradients)
    layer.backward(y)
    assert all(first.all() and np.array_equal(2 * first, both) for first, both in zip(once, gradients, strict=True))
    layer.zero_grad()
    assert not any(gradient.any() for gradient in gradients)

    layer[0].weight = np.ones((3, 2, 2), np.float32)
    layer.backward(layer(random(SHAPE)))
    assert (layer.gradients()[0].shape, layer.gradients()[0].dtype) == ((3, 2, 2), np.float32)


@pytest.mark.parametrize("name", ["fractional", "stochastic", "any stochastic"])
def test_random_layers_draw_afresh_and_repeat_from_a_seed(name):
    x, layer, twin = random((8, 3, 12, 12)), LAYERS[name](), LAYERS[name]()
    first, second = layer(x), layer(x)
    assert not np.array_equal(first, second)
    twin.output_shape(x.shape)
    if "stochastic" in name:
        np.testing.assert_array_equal(twin.eval()(x), twin(x))
    np.testing.assert_array_equal([twin.train()(x), twin(x)], [first, second])


def test_random_layers_differ_without_a_seed():
    x = random((8, 3, 12, 12))
    assert not np.array_equal(nn.StochasticPool2d(2)(x), nn.StochasticPool2d(2)(x))


def test_integers_are_pooled_but_have_no_gradient():
    layer = nn.Pool("mean", 2, axes=0)
    np.testing.assert_array_equal(layer([1, 2], dtype=np.float32), np.float32([1.5]), strict=True)
    with pytest.raises(RuntimeError, match="floats"):
        layer.backward([1.0])


@pytest.mark.parametrize("name", ["flatten", "reshape"])
def test_shape_layers_copy_only_if_they_must(name):
    layer, x = LAYERS[name](), random(SHAPE)
    assert np.shares_memory(layer.backward(layer(x)), x)
    np.testing.assert_array_equal(layer(np.asfortranarray(x)), layer(x))


def test_output_shape_needs_no_memory():
    layer = nn.Sequential(nn.MaxPool2d(3, 2, 1), nn.Flatten(), nn.Reshape((-1, 64)))
    assert layer.output_shape((2**20, 64, 2**10, 2**10)) == (2**38, 64)


@each_layer
def test_repr_makes_the_layer_again(make):
    layer = make()
    if "<array" not in repr(layer):
        np.testing.assert_array_equal(eval(repr(layer), vars(nn))(random(SHAPE)), layer(random(SHAPE)))
    assert repr(layer).startswith(f"{type(layer).__name__}(")


@each_layer
def test_pickles_hold_the_state_and_no_cache(make):
    layer, x = make(), random(SHAPE)
    for parameter in layer.parameters():
        parameter += 0.25
    fresh = len(pickle.dumps(layer))
    layer.backward(layer(x))
    data = pickle.dumps(layer)
    assert len(data) < fresh + 30
    assert {text for _, text, _ in pickletools.genops(data) if "ndpool" in str(text)} == {"ndpool.nn"}
    again = pickle.loads(data)
    with pytest.raises(RuntimeError, match="needs a forward"):
        again.backward(x)
    np.testing.assert_array_equal(again(x), layer(x))
    assert not pickle.loads(pickle.dumps(layer.eval())).training


def test_pickles_of_the_first_release_open():
    with (Path(__file__).parent / "released/0.1.0/every_layer.pickle").open("rb") as file:
        layers = pickle.load(file)
    for name, layer in layers.items():
        made = LAYERS[name]()
        made(random(SHAPE))
        assert repr(layer) == repr(made)
        np.testing.assert_array_equal(layer(random(SHAPE)), made(random(SHAPE)))


@pytest.mark.parametrize(
    ("error", "cause", "call"),
    [
        (ValueError, "upgrade", lambda: nn.Flatten().__setstate__({"version": 2})),
        (ValueError, "kernel_size 7", lambda: nn.MaxPool2d(7).output_shape(SHAPE)),
        (ValueError, "negative length", lambda: nn.MaxPool2d(2).output_shape((-1, 4, 4))),
        (ValueError, "weights has shape", lambda: nn.LearnablePool2d(2, channels=4).output_shape(SHAPE)),
        (ValueError, "one or two positive", lambda: nn.LearnablePool2d((2, 0))),
        (ValueError, "channels is -1", lambda: nn.LearnablePool2d(2, channels=-1)),
        (ValueError, "one of output_size and output_ratio", lambda: nn.FractionalMaxPool2d(2, 3, 0.5)),
        (ValueError, "seed is -1", lambda: nn.StochasticPool2d(2, seed=-1)(random(SHAPE))),
        (TypeError, "needs the indices", lambda: nn.MaxUnpool2d(2)(random(SHAPE))),
        (TypeError, "colour is not an option", lambda: nn.Pool("max", 2, colour=1)),
        (TypeError, "call train", lambda: nn.Pool("stochastic", 2, training=True)),
        (TypeError, "not of max", lambda: nn.Pool("max", 2, axes=0, p=2)(random(SHAPE))),
        (ValueError, "end_dim", lambda: nn.Flatten(1, 4).output_shape(SHAPE)),
        (ValueError, "comes after", lambda: nn.Flatten(2, 1).output_shape(SHAPE)),
        (ValueError, "cannot reshape", lambda: nn.Reshape((-1, 7))(random(SHAPE))),
        (TypeError, "layer 0 is a list", lambda: nn.Sequential([nn.Flatten()])),
        (ValueError, "appears twice", lambda: nn.Sequential(layer := nn.MaxPool2d(2), nn.Sequential(layer))),
        (
            TypeError,
            "layer 0 returns indices",
            lambda: nn.Sequential(nn.MaxPool2d(2, return_indices=True), nn.Flatten())(random(SHAPE)),
        ),
    ],
)
def test_refusals(error, cause, call):
    with pytest.raises(error, match=cause):
        call()
