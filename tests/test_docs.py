"""Runs the Python samples of the manual. Those of one page share their names, as they would for a reader."""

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
