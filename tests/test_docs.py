"""The manual's Python samples run, those of a page sharing their names. So do the examples that `help()` shows."""

import doctest
import importlib
import inspect
import re
from pathlib import Path

import numpy as np
import pytest
import torch
import xarray as xr

import ndpool

ROOT = Path(__file__).parent.parent
SAMPLE = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [
    page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if SAMPLE.search(page.read_text("utf-8"))
]
LINK = re.compile(r"\]\(([^)#:]*)(?:#([^)]*))?\)")
each_module = pytest.mark.parametrize(
    "name", ["ndpool", "ndpool.ndimage", "ndpool.nn", "ndpool.torch", "ndpool.xarray"]
)
NEED_AN_EXAMPLE = {
    "ndpool", "ndpool.ndimage", "ndpool.nn", "ndpool.torch", "pool", "global_pool", "pyramid", "vjp", "roi_align",
    "roi_pool", "max_pool2d", "avg_pool2d", "lp_pool2d", "adaptive_max_pool2d", "adaptive_avg_pool2d", "rolling",
    "coarsen",
}  # fmt: skip


def public(name):
    module = importlib.import_module(name)
    return {key: getattr(module, key) for key in module.__all__ if callable(getattr(module, key))}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_samples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text, names = page.read_text("utf-8"), {}
    for sample in SAMPLE.finditer(text):
        # Blank lines in front give a failure its line in the page.
        exec(compile("\n" * text.count("\n", 0, sample.start(1)) + sample[1], str(page), "exec"), names)


@pytest.mark.parametrize("page", [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in LINK.findall(SAMPLE.sub("", page.read_text("utf-8"))):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings], path


@each_module
def test_examples_in_help_run(name):
    for key, item in (public(name) | {name: importlib.import_module(name)}).items():
        names = {"ndpool": ndpool, "np": np, "torch": torch, "xr": xr}
        examples = doctest.DocTestParser().get_doctest(item.__doc__, names, key, None, None)
        failed, tried = doctest.DocTestRunner().run(examples)
        assert not failed, key
        assert tried or key not in NEED_AN_EXAMPLE, key


@each_module
def test_signatures_are_readable(name):
    for key, item in public(name).items():
        text = str(inspect.signature(item))
        assert len(text) < 500 and "typing." not in text and "numpy." not in text, key + text


@each_module
def test_public_items_are_documented(name):
    items = public(name)
    # A class needs a text of its own, and a method may inherit one.
    bare = [key for key, item in items.items() if not item.__doc__]
    for key, item in items.items():
        methods = inspect.getmembers(item, inspect.isfunction) if inspect.isclass(item) else []
        ours = [(name, method) for name, method in methods if name[0] != "_" and name in vars(item)]
        bare += [f"{key}.{name}" for name, method in ours if not inspect.getdoc(method)]
    assert items
    assert bare == []
