"""The manual's Python samples run, those of a page sharing their names, and each public item has its text."""

import importlib
import inspect
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
SAMPLE = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [
    page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if SAMPLE.search(page.read_text("utf-8"))
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_samples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text, names = page.read_text("utf-8"), {}
    for sample in SAMPLE.finditer(text):
        # Blank lines in front give a failure its line in the page.
        exec(compile("\n" * text.count("\n", 0, sample.start(1)) + sample[1], str(page), "exec"), names)


@pytest.mark.parametrize("name", ["ndpool", "ndpool.ndimage", "ndpool.nn", "ndpool.torch", "ndpool.xarray"])
def test_public_items_are_documented(name):
    module = importlib.import_module(name)
    items = {key: getattr(module, key) for key in module.__all__ if callable(getattr(module, key))}
    # A class needs a text of its own, and a method may inherit one.
    bare = [key for key, item in items.items() if not item.__doc__]
    for key, item in items.items():
        methods = inspect.getmembers(item, inspect.isfunction) if inspect.isclass(item) else []
        ours = [(name, method) for name, method in methods if name[0] != "_" and name in vars(item)]
        bare += [f"{key}.{name}" for name, method in ours if not inspect.getdoc(method)]
    assert items
    assert bare == []
