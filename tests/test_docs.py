"""The examples in the manual and in the docstrings run, and the manual's links lead somewhere."""

import doctest
import re
import shlex
import sys
from pathlib import Path

import numpy as np
import pytest

import gpuseg
from gpuseg.cli import main

ROOT = Path(__file__).parents[1]
PAGES = {path.name: path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
WALKTHROUGHS = "walkthroughs.md"
EXAMPLES = {
    name: blocks
    for name, path in PAGES.items()
    if name != WALKTHROUGHS
    and (blocks := re.findall(r"^```python\n(.*?)^```", path.read_text("utf-8"), re.S | re.M))
}
PUBLIC = {
    name: value
    for module in (gpuseg, gpuseg.metrics, gpuseg.runs)
    for name in module.__all__
    if callable(value := getattr(module, name)) and ">>>" in (value.__doc__ or "")
}


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def skip_without_boosters(text):
    if ".fit(" in text:
        pytest.importorskip("lightgbm")
        pytest.importorskip("xgboost")


@pytest.mark.parametrize("page", EXAMPLES)
def test_the_examples_of_a_page_run(page):
    skip_without_boosters("".join(EXAMPLES[page]))
    names = {"__name__": "__main__"}
    for block in EXAMPLES[page]:
        exec(compile(block, page, "exec"), names)
    assert names.keys() - {"__name__", "__builtins__"}, "the examples define nothing"


def test_the_walkthroughs_run_with_their_commands():
    for library in ("lightgbm", "xgboost", "rasterio", "pyogrio", "pandas"):
        pytest.importorskip(library)
    names = {}
    blocks = re.findall(r"^```(python|sh)\n(.*?)^```", PAGES[WALKTHROUGHS].read_text("utf-8"), re.S | re.M)
    for language, block in blocks:
        if language == "python":
            exec(compile(block, WALKTHROUGHS, "exec"), names)
            continue
        for line in block.splitlines():
            assert main(shlex.split(line)[1:]) == 0, line


@pytest.mark.parametrize("name", PUBLIC)
def test_the_example_of_a_docstring_gives_what_it_shows(name):
    function = PUBLIC[name]
    skip_without_boosters(function.__doc__)
    names = {**vars(sys.modules[function.__module__]), "np": np, "gpuseg": gpuseg}
    example = doctest.DocTestParser().get_doctest(function.__doc__, names, name, None, 0)
    assert doctest.DocTestRunner().run(example).failed == 0


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", PAGES[page].read_text("utf-8"))
    assert [target for target in targets if not (PAGES[page].parent / target).exists()] == []
