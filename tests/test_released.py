"""Programs written against a release keep working, and the files that they made still open."""

import inspect
import pickle

import numpy as np
import pytest
import release
import torch

import ndpool

each_release = pytest.mark.parametrize("folder", sorted(release.FOLDER.iterdir()), ids=lambda folder: folder.name)


def signature(text):
    return inspect.signature(eval(f"lambda {text}: None"))


def breaks(old, new):
    """The arguments with which some call that fitted the old signature fails, or means something else."""
    olds, news = list(old.parameters.values()), list(new.parameters.values())
    broken, matched = [], set()
    for position, was in enumerate(olds):
        if was.kind in (was.KEYWORD_ONLY, was.VAR_KEYWORD, was.VAR_POSITIONAL):
            by_name = was.kind == was.KEYWORD_ONLY
            fits = [now for now in news if (now.name == was.name if by_name else now.kind == was.kind)]
        else:
            fits = [
                now for now in news[position : position + 1] if was.kind == was.POSITIONAL_ONLY or now.name == was.name
            ]
        kept = [now for now in fits if now.kind in (was.kind, now.POSITIONAL_OR_KEYWORD)]
        matched.update(now.name for now in fits)
        if not kept or (was.default is not was.empty and repr(was.default) != repr(kept[0].default)):
            broken.append(was.name)
    optional = inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD
    return broken + [
        now.name for now in news if now.name not in matched and now.default is now.empty and now.kind not in optional
    ]


@pytest.mark.parametrize(
    ("new", "broken"),
    [
        ("x, /, k, s=1, *, out=None", []),
        ("y, k=2, s=1, out=None, *, more=0, **rest", []),
        ("x, /, k, s=1", ["out"]),
        ("x, /, k, s=2, *, out=None", ["s"]),
        ("x, /, k, s, *, out=None", ["s"]),
        ("x, /, k, stride=1, *, out=None", ["s"]),
        ("x, /, k, more=0, s=1, *, out=None", ["s"]),
        ("x, /, k, *, s=1, out=None", ["s"]),
        ("x, k, /, s=1, *, out=None", ["k"]),
        ("x, /, k, s=1, *, more, out=None", ["more"]),
    ],
)
def test_a_break_is_noticed(new, broken):
    assert breaks(signature("x, /, k, s=1, *, out=None"), signature(new)) == broken


@each_release
def test_names_arguments_and_defaults_stay(folder):
    now = release.public()
    for line in (folder / "signatures.txt").read_text().splitlines():
        name, _, arguments = line[:-1].partition("(")
        # The default of `min_count` is a break that CHANGELOG.md explains.
        old = signature(arguments.replace("min_count=1", "min_count=None"))
        assert breaks(old, inspect.signature(now[name])) == [], name
    assert isinstance(ndpool.__version__, str)


@each_release
def test_the_schemas_of_exported_operators_stay(folder):
    for schema in map(torch._C.parse_schema, (folder / "schemas.txt").read_text().splitlines()):
        now = getattr(torch.ops.ndpool, schema.name.removeprefix("ndpool::")).default._schema
        assert now.is_backward_compatible_with(schema)


def stored_results(folder, kind):
    return pickle.loads((folder / "results.pickle").read_bytes())[kind]


def assert_same(got, want, name):
    # The last bits of a float sum depend on the instruction set.
    for ours, stored in zip(got, want, strict=True):
        np.testing.assert_allclose(ours, stored, rtol=1e-5, atol=1e-5, strict=True, err_msg=name)


@each_release
def test_pickled_layers_open(folder):
    layers = pickle.loads((folder / "layers.pickle").read_bytes())
    for name, want in stored_results(folder, "layers").items():
        assert repr(layers[name]).startswith(name.partition(",")[0])
        assert_same(release.layer_results(name, layers[name]), want, name)


@each_release
def test_pickled_modules_open(folder):
    modules = torch.load(folder / "modules.pt", weights_only=False)
    for name, want in stored_results(folder, "modules").items():
        assert repr(modules[name]).startswith(name.partition(",")[0])
        assert_same(release.module_results(name, modules[name]), want, name)


@each_release
def test_state_dicts_load(folder):
    modules, states = release.untrained_modules(), torch.load(folder / "state_dicts.pt")
    for name, want in stored_results(folder, "modules").items():
        modules[name].load_state_dict(states[name])
        assert_same(release.module_results(name, modules[name]), want, name)


@each_release
def test_an_exported_program_runs(folder):
    program = torch.export.load(folder / "program.pt2").module()
    assert_same(release.module_results("program", program), stored_results(folder, "program"), "program")
