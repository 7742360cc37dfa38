"""What a release promises to keep: its signatures, and the files that users make with it.

Run this with the release installed, and it writes them to `released/<version>/`. `test_released.py` then holds all
later code to them, so they are never written again.
"""

import inspect
import pickle
from pathlib import Path

import numpy as np
import torch

import ndpool
import ndpool.ndimage
import ndpool.nn
import ndpool.torch as P
import ndpool.xarray

FOLDER = Path(__file__).with_name("released")
CROSS = np.array([[0, 1, 0], [1, 1, 1], [0, 1, 0]], bool)
MIRRORED = {"padding": 1, "padding_mode": "reflect"}


def public():
    """Each public function, class and method by its full name. What a class inherits from PyTorch is not ours."""
    found = {"pullback": ndpool.vjp(ndpool.pool, [1.0], "max", 1)[1]}
    for module in ndpool, ndpool.ndimage, ndpool.nn, P, ndpool.xarray:
        for name in module.__all__:
            found[f"{module.__name__}.{name}"] = item = getattr(module, name)
            ours = [base for base in getattr(item, "__mro__", ()) if base.__module__.startswith("ndpool")]
            for method in sorted({method for base in ours for method in vars(base)}):
                is_public = not method.startswith("_") or method in ("__call__", "__len__", "__iter__", "__getitem__")
                if is_public and inspect.isfunction(getattr(item, method)):
                    found[f"{module.__name__}.{name}.{method}"] = getattr(item, method)
    return found


def bare_signature(item):
    parameters = inspect.signature(item).parameters.values()
    return inspect.Signature([parameter.replace(annotation=parameter.empty) for parameter in parameters])


def namesakes(nn, **draws):
    """A layer of each class that `torch.nn` has too."""
    made = {}
    for d in 1, 2, 3:
        made[f"MaxPool{d}d"] = (3, 2, 1, 2, False, True), {}
        made[f"AvgPool{d}d"] = (3, 2, 1, True, False), {}
        made[f"LPPool{d}d"] = (4, 2, 1), {}
        made[f"AdaptiveMaxPool{d}d"] = (3,), {}
        made[f"AdaptiveAvgPool{d}d"] = (2,), {}
        made[f"MaxUnpool{d}d"] = (2, 1), {}
    made["FractionalMaxPool2d"] = (2, 3), draws
    made["FractionalMaxPool3d"] = (2, None, 0.5), draws
    return {name: getattr(nn, name)(*args, **kwargs) for name, (args, kwargs) in made.items()}


def layers():
    nn = ndpool.nn
    made = namesakes(nn, seed=1) | {
        "GeM": nn.GeM(2.5, 0.1, output_size=2, channels_last=True),
        "LearnablePool2d": nn.LearnablePool2d((2, 3), 1, "same", channels=2),
        "SpatialPyramidPool2d": nn.SpatialPyramidPool2d([1, 2], "mean", bins="partition"),
        "StochasticPool2d": nn.StochasticPool2d(3, 2, 1, seed=1),
        "Pool": nn.Pool("median", 2, 1, axes=(1, 3), median="midpoint", skip_nan=True, min_count=2, empty=0),
        "Pool, weighted": nn.Pool("weighted", (2, 2), 1, axes=(1, 2), weights=[[1, 2], [3, -4]]),
        "Pool, gem": nn.Pool("gem", output_size=2, axes=2, p=2),
        "Pool, quantile": nn.Pool(
            "quantile", footprint=CROSS, stride=1, axes=(2, 3), q=0.3, method="linear", **MIRRORED
        ),
        "Pool, std": nn.Pool("std", 3, 2, 1, axes=(2, 3), ddof=1, padding_mode=("constant", "wrap"), padding_value=2),
        "Pool, area": nn.Pool("mean", output_size=(4, 3), axes=(2, 3), bins="area"),
        "Pool, separable": nn.Pool("mean", stride=1, axes=(2, 3), axis_weights=[[1, 2, 1], [2, 3]], **MIRRORED),
        "Pool, by cell": nn.Pool("mean", 2, axes=(2, 3), cell_weights=cells((6, 5)) + 2),
        "Pool, by offsets": nn.Pool("max", offsets=[0, 1, 4, 6], axes=2),
        "LearnablePool2d, mirrored": nn.LearnablePool2d(3, 1, **MIRRORED),
        "GeM, of lines": nn.GeM(dims=1),
        "Flatten": nn.Flatten(2),
        "Reshape": nn.Reshape((-1, 10)),
        "Sequential": nn.Sequential(nn.LearnablePool2d(2, 1), nn.Sequential(nn.GeM(), nn.Flatten())),
    }
    for parameter in (parameter for layer in made.values() for parameter in layer.parameters()):
        parameter += cells(parameter.shape) / 8
    return made


def untrained_modules():
    return namesakes(P) | {
        "GeM": P.GeM(2.5, 0.1, output_size=2),
        "LearnablePool2d": P.LearnablePool2d((2, 3), 1, "same", channels=2),
        "SpatialPyramidPool2d": P.SpatialPyramidPool2d([1, 2], "mean", bins="partition"),
        "StochasticPool2d": P.StochasticPool2d(3, 2, 1),
        "GeM, of lines": P.GeM(dims=1),
        "RoIAlign": P.RoIAlign((2, 3), 0.5, 2, aligned=True),
        "RoIPool": P.RoIPool(2, 0.5),
    }


def modules():
    made = untrained_modules()
    for parameter in (parameter for module in made.values() for parameter in module.parameters()):
        parameter.data += torch.tensor(cells(parameter.shape)) / 8
    return made


class Program(torch.nn.Module):
    """Calls that between them set every field and operand that an exported program stores."""

    def __init__(self):
        super().__init__()
        self.gem, self.learnable = modules()["GeM"], modules()["LearnablePool2d"]

    def forward(self, x):
        y, indices = P.max_pool2d(x, 3, 2, 1, 2, True, return_indices=True)
        return (
            y,
            P.max_unpool2d(*P.max_pool2d(x, 2, return_indices=True), 2, output_size=x.shape[2:]),
            indices,
            self.gem(x),
            self.learnable(x),
            P.avg_pool2d(x, 3, 2, 1, count_include_pad=False),
            P.avg_pool2d(x, 2, divisor_override=3),
            P.lp_pool2d(x, 4, 2),
            P.fractional_max_pool2d(x, 2, 3),
            P.fractional_max_pool2d(x, 2, output_ratio=0.5),
            P.spatial_pyramid_pool2d(x, [1, 2], bins="block"),
            P.stochastic_pool2d(x, 2, training=True, seed=7),
            P.global_pool(x, "sum", (2, 3), dtype=torch.float64),
            P.pool(x, "median", 4, 1, ((1, 2), (0, 1)), axes=(2, 3), median="upper"),
            P.pool(x.log(), "mean", 2, axes=3, mask=x < 0.8, skip_nan=True, min_count=2, empty=-1),
            P.pool(x, "mean", stride=1, axes=(2, 3), axis_weights=[[1, 2, 1], [2, 3]], **MIRRORED),
            P.pool(x, "mean", 2, axes=(2, 3), cell_weights=x + 2),
            P.pool(x, "sum", offsets=torch.tensor([0, 1, 4, 6]), axes=2),
        )


def cells(shape):
    """Distinct numbers between -1 and 1, which need no generator that could change."""
    return np.sin(np.arange(1, np.prod(shape) + 1, dtype=np.float64) ** 2).reshape(shape).astype(np.float32)


def arguments(name):
    """What the layer or module of this name is called with."""
    x = cells({"1d": (2, 2, 7), "3d": (1, 2, 5, 6, 5)}.get(name[-2:], (2, 2, 6, 5)))
    if name.startswith("RoI"):
        return x, np.float32([[0, 1, 2, 7, 9], [1, 0, 0, 5, 11]])
    return (
        (x, np.arange(x[0, 0].size)[::-1].reshape(x.shape[2:]) + np.zeros(x.shape, int)) if "Unpool" in name else (x,)
    )


def layer_results(name, layer):
    y = layer(*arguments(name))
    return [y, layer.backward(cells(y.shape)), *layer.gradients()]


def module_results(name, module):
    x, *rest = map(torch.tensor, arguments(name))
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        results = module(x.requires_grad_(), *rest)
    results = results if isinstance(results, tuple) else (results,)
    loss = sum((y * torch.tensor(cells(y.shape))).sum() for y in results)
    return [tensor.detach().numpy() for tensor in (*results, *torch.autograd.grad(loss, [x, *module.parameters()]))]


def write(folder):
    folder.mkdir()
    lines = [f"{name}{bare_signature(item)}\n" for name, item in public().items()]
    (folder / "signatures.txt").write_text("".join(lines))
    operators = torch.ops.ndpool.pool, torch.ops.ndpool.pool_backward
    (folder / "schemas.txt").write_text("".join(f"{operator.default._schema}\n" for operator in operators))
    (folder / "layers.pickle").write_bytes(pickle.dumps(layers()))
    torch.save(modules(), folder / "modules.pt")
    torch.save({name: module.state_dict() for name, module in modules().items()}, folder / "state_dicts.pt")
    program = torch.export.export(Program(), tuple(map(torch.tensor, arguments("program"))))
    for node in program.graph.nodes:
        # It holds the paths of this checkout.
        node.meta.pop("stack_trace", None)
    torch.export.save(program, folder / "program.pt2")
    results = {
        "layers": {name: layer_results(name, layer) for name, layer in layers().items()},
        "modules": {name: module_results(name, module) for name, module in modules().items()},
        "program": module_results("program", Program()),
    }
    (folder / "results.pickle").write_bytes(pickle.dumps(results))


if __name__ == "__main__":
    write(FOLDER / ndpool.__version__)
