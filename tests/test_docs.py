"""The examples in the manual and in docstrings run, and the public names are as listed."""

import doctest
import importlib
import pkgutil
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import polyad
from polyad.backend import registry

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
REFERENCE = (ROOT / "docs" / "reference" / "polyad.md").read_text(encoding="utf-8")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(registry, "_default", None)
    monkeypatch.setattr(registry, "_by_name", dict(registry._by_name))
    monkeypatch.setattr(registry, "_by_type", {})
    text, names = page.read_text(encoding="utf-8"), {}
    for block in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        exec(block, names)
    for link in re.findall(r"\]\(([^)#:]+)[)#]", text):
        assert (page.parent / link).exists(), link


def test_docstrings():
    modules = [found.name for found in pkgutil.walk_packages(polyad.__path__, "polyad.")]
    names = {"np": np, "polyad": polyad}
    results = [doctest.testmod(importlib.import_module(m), extraglobs=names) for m in modules]
    assert sum(result.failed for result in results) == 0 < sum(r.attempted for r in results)


@pytest.mark.parametrize("backend", ["numpy", "torch", "jax"])
def test_the_tongue_example(backend):
    command = [sys.executable, "-W", "error", ROOT / "examples" / "tongue.py", backend]
    output = subprocess.run(command, capture_output=True, encoding="utf-8", check=True).stdout
    for figure in f"on {backend}", "11.580%", "8.504%", "4.571%   405 parameters":
        assert figure in output


def test_every_public_name_is_in_the_manual():
    manual = "".join(page.read_text(encoding="utf-8") for page in PAGES)
    modules = polyad, polyad.algebra, polyad.diagnostics, polyad.plot
    names = [name for module in modules for name in module.__all__]
    assert [name for name in names if not re.search(rf"[`.]{name}\b", manual)] == []


def test_every_public_name_is_in_the_reference():
    assert {*re.findall(r"::: polyad\.(\w+)", REFERENCE), "algebra", "diagnostics"} == {
        *polyad.__all__
    }


def test_the_worked_studies(tmp_path):
    command = [sys.executable, "-W", "error", ROOT / "examples" / "choose_a_rank.py", tmp_path]
    output = subprocess.run(command, capture_output=True, encoding="utf-8", check=True).stdout
    assert re.findall(r"Use rank (\d)", output) == ["2", "4", "4", "4", "2", "3", "3"]
    assert len(list(tmp_path.glob("*.png"))) == 5


def last_figures(example):
    command = [sys.executable, ROOT / "examples" / example]
    output = subprocess.run(command, capture_output=True, encoding="utf-8", check=True).stdout
    return [float(figure) for figure in re.findall(r"\d+\.\d+", output.splitlines()[-1])]


def test_the_compressed_classifier_keeps_its_accuracy():
    dense, _, tuned = last_figures("compress_digits.py")
    assert tuned >= dense - 1 > 95


def test_a_loss_with_a_decomposition_in_it_falls():
    first, last = last_figures("decomposition_in_a_loss.py")
    assert last < first / 20
