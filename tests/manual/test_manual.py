"""The manual's code and the examples run, and public docstrings match the code."""

import dataclasses
import importlib
import inspect
import re
import runpy
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import pytest
from numpydoc.docscrape import NumpyDocString
from numpydoc.validate import validate

ROOT = Path(__file__).parents[2]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if BLOCK.search(page.read_text(encoding="utf-8"))
]
PACKAGES = [
    "active",
    "datasets",
    "explain",
    "io",
    "metrics",
    "models",
    "nn",
    "persistence",
    "plot",
    "preprocessing",
    "study",
]


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    plt.close("all")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page_runs(page):
    code = "\n".join(BLOCK.findall(page.read_text(encoding="utf-8")))
    exec(compile(code, page.name, "exec"), {})


@pytest.mark.parametrize(
    "script", sorted(ROOT.glob("examples/*.py")), ids=lambda x: x.name
)
def test_example_runs(script, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [script.name, "--small"])
    runpy.run_path(str(script), run_name="__main__")
    assert capsys.readouterr().out


@pytest.mark.parametrize(
    "script", sorted(ROOT.glob("benchmarks/[a-z]*.py")), ids=lambda x: x.name
)
def test_benchmark_can_be_imported(script, monkeypatch):
    monkeypatch.syspath_prepend(script.parent)
    monkeypatch.setattr(sys, "argv", [script.name])
    assert runpy.run_path(str(script))["__doc__"]


@pytest.mark.parametrize("package", PACKAGES)
def test_docstrings_list_the_real_parameters(package):
    module = importlib.import_module(f"skdtm.{package}")
    faults = []
    for name in module.__all__:
        item = getattr(module, name)
        if dataclasses.is_dataclass(item) or hasattr(item, "_fields"):
            # Users receive these rather than build them, so fields are attributes.
            doc = NumpyDocString(inspect.getdoc(item))
            listed = ", ".join(x.name for x in doc["Parameters"] + doc["Attributes"])
            fields = {x for x in inspect.get_annotations(item) if x[0] != "_"}
            faults += [f"{name}: {x}" for x in fields - set(listed.split(", "))]
        elif inspect.isclass(item) or inspect.isfunction(item):
            errors = validate(f"{module.__name__}.{name}")["errors"]
            codes = {"GL08", "PR01", "PR02", "PR03"}
            faults += [f"{name}: {text}" for code, text in errors if code in codes]
    assert not faults
