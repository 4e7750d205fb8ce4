"""The examples in the docstrings, the README and docs/ run, and their links lead somewhere."""

import doctest
import importlib
import re
import shutil
from pathlib import Path

import pytest

from texturegpu.backends.cuda import card

ROOT = Path(__file__).resolve().parents[2]
PAGES = {path.name: path for path in [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]}
MODULES = [
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
    for path in sorted(ROOT.glob("texturegpu/**/*.py"))
    if ">>> " in path.read_text(encoding="utf-8")
]
BLOCK = re.compile(r"(?P<gpu><!-- needs: gpu -->\n)?^```python\n(?P<code>.*?)^```", re.MULTILINE | re.DOTALL)
OPTIONAL = {"av", "dask", "distributed", "pandas", "rioxarray", "sklearn", "torch", "xarray"}
WORKED_EXAMPLE = "segmentation.md"


@pytest.fixture
def beside_samples(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "samples", tmp_path / "samples")
    monkeypatch.chdir(tmp_path)


def text_of(page):
    return PAGES[page].read_text(encoding="utf-8")


def run_page(page):
    """Run the page's blocks in order, in one namespace, and return that."""
    text, names, missing = text_of(page), {"__name__": "__main__"}, set()
    for block in BLOCK.finditer(text):
        if block["gpu"] and card.problem():
            continue
        lines_before = "\n" * text.count("\n", 0, block.start("code"))  # so that a traceback gives the page's line
        try:
            exec(compile(lines_before + block["code"], PAGES[page], "exec"), names)
        except ModuleNotFoundError as error:
            if error.name not in OPTIONAL:
                raise
            missing.add(error.name)
    if missing:
        pytest.skip(f"some examples need {', '.join(sorted(missing))}")
    return names


@pytest.mark.parametrize("module", MODULES)
def test_docstring_examples(beside_samples, module):
    results = doctest.testmod(importlib.import_module(module), optionflags=doctest.ELLIPSIS)
    assert results.failed == 0


@pytest.mark.parametrize("page", [page for page in PAGES if BLOCK.search(text_of(page)) and page != WORKED_EXAMPLE])
def test_page_examples(beside_samples, page):
    assert run_page(page)


def test_the_worked_example_scores_what_its_page_says(beside_samples):
    pytest.importorskip("sklearn")
    accuracy = run_page(WORKED_EXAMPLE)["accuracy"]
    stated = {
        name: float(percent) / 100
        for name, percent in re.findall(r"\| ([a-z ]+) \| ([\d.]+) %", text_of(WORKED_EXAMPLE))
    }
    assert accuracy == pytest.approx(stated, abs=0.01)


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_to_files_and_headings(page):
    for name, heading in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)]*)\)", BLOCK.sub("", text_of(page))):
        target = PAGES[page].parent / (name or page)
        assert target.exists()
        if heading:
            titles = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert heading in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]
