"""The rules of the architecture page hold, and each check finds a fault that is planted for it."""

import ast
import graphlib
import importlib
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from polyad.data import Data
from polyad.models.model import Model

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "src" / "polyad"
SOURCES = {
    ".".join(path.relative_to(PACKAGE).with_suffix("").parts): path.read_text("utf-8")
    for path in PACKAGE.rglob("*.py")
}
for name in SOURCES.keys() - {"__main__"}:  # so that every class is known
    importlib.import_module(f"polyad.{name}".removesuffix(".__init__"))


def family(base):
    """The names of every class below `base`."""
    return {name for kind in base.__subclasses__() for name in (kind.__name__, *family(kind))}


def classes_tested(source):
    """The names against which some value's class is tested."""
    tests = []
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Call(func=ast.Name("isinstance" | "issubclass"), args=[_, kinds]):
                tests.append(kinds)
            case ast.MatchClass(cls=kinds):
                tests.append(kinds)
            case ast.Compare() if re.search(r"\btype\(|__class__", ast.unparse(node)):
                tests.append(node)
    return {word for test in tests for word in re.findall(r"\w+", ast.unparse(test))}


@pytest.mark.parametrize(("base", "home"), [(Data, "data."), (Model, "models.")])
def test_a_class_is_tested_only_in_its_own_folder(base, home):
    kinds = family(base)
    assert len(kinds) >= 5
    outside = {name: source for name, source in SOURCES.items() if not name.startswith(home)}
    assert [name for name, source in outside.items() if classes_tested(source) & kinds] == []


@pytest.mark.parametrize(
    "fault",
    [
        "isinstance(x, Sparse)",
        "isinstance(x, (int, data.Sparse | Dense))",
        "type(x) is Sparse",
        "x.__class__.__name__ == 'Sparse'",
        "match x:\n case Sparse(): pass",
    ],
)
def test_a_planted_test_of_a_class_is_found(fault):
    assert "Sparse" in classes_tested(fault) & family(Data)


def test_the_backends_name_no_model():
    for path in (ROOT / "backends").rglob("*.py"):
        names = {getattr(node, "id", "") for node in ast.walk(ast.parse(path.read_text("utf-8")))}
        assert not names & family(Model), path


FACTORISATION = re.compile(r"(svd|eig|qr|pinv|lstsq)(vals|h|valsh|erse|_lowrank)?|matrix_rank|cond")


def factorisations_called(source):
    """Those that are taken straight from an array library, or from one of its arrays."""
    names = []
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Attribute(attr=name) if name != "cond" or "linalg" in ast.unparse(node):
                names.append(name)
            case ast.ImportFrom(module=module) if not module.startswith("polyad"):
                names += [alias.name for alias in node.names]
    return list(filter(FACTORISATION.fullmatch, names))


def test_every_factorisation_goes_through_its_kernel():
    callers = [name for name, source in SOURCES.items() if factorisations_called(source)]
    assert callers == ["kernels.factorisations"]


@pytest.mark.parametrize(
    "fault",
    ["xp.linalg.svdvals(x)", "torch.linalg.eigh(x)", "x.pinverse()", "from scipy.linalg import qr"],
)
def test_a_planted_factorisation_is_found(fault):
    assert factorisations_called(fault)


def in_import_order(sources):
    """The modules, each after those that it imports anywhere, even for annotations alone."""
    graph = {name.removesuffix(".__init__"): set() for name in sources}
    for name, source in sources.items():
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("polyad."):
                module = node.module.removeprefix("polyad.")
                parts = (f"{module}.{alias.name}" for alias in node.names)
                graph[name.removesuffix(".__init__")] |= {
                    p if p in graph else module for p in parts
                }
    return list(graphlib.TopologicalSorter(graph).static_order())


def test_no_imports_go_in_a_circle():
    order = in_import_order(SOURCES)
    assert order.index("data.complete") < order.index("data.dense") < order.index("engine.driver")
    fault = "def late():\n    from polyad.data.dense import Dense\n"
    with pytest.raises(graphlib.CycleError):
        in_import_order(SOURCES | {"data.complete": SOURCES["data.complete"] + fault})


def citations(text):
    """Each year that follows a name, with the words before it."""
    text = re.sub(r"\s*\n\s*#?\s*", " ", text)
    text = re.sub(r" \(((?:19|20)\d\d[ab]?)\)", r" \1", text)
    found = re.finditer(r"(?:[A-Z][\w'-]+|et al\.) (?:19|20)\d\d[ab]?\b", text)
    return [text[max(0, each.start() - 60) : each.end()] for each in found]


def test_the_bibliography_holds_what_is_cited_and_no_more():
    page = (ROOT / "docs" / "bibliography.md").read_text("utf-8")
    keys = tuple(re.findall(r"^- \*\*(.*?)\.\*\*", page, re.M))
    in_code = [each for source in SOURCES.values() for each in citations(source)]
    assert [each for each in in_code if not each.endswith(keys)] == []
    assert not citations("a method (Nobody\nand Kolda 2012)")[0].endswith(keys)
    pages = (p for p in (ROOT / "docs").glob("*.md") if p.stem != "bibliography")
    cited = in_code + [each for p in pages for each in citations(p.read_text("utf-8"))]
    assert [key for key in keys if not any(each.endswith(key) for each in cited)] == []


USES_BOTH = """
import numpy as np, polyad, sparse, torch
rng = np.random.default_rng(0)
factors = [rng.standard_normal((size, 2)) for size in (12, 11, 10)]
factors[1] -= factors[1].mean(axis=0)
truth = polyad.CP(None, factors).to_tensor()
x = np.where(rng.random(truth.shape) < 0.2, np.nan, truth + 30 * (rng.random(truth.shape) < 0.01))
for fit in polyad.cp, polyad.tucker:
    for data in x, sparse.COO.from_numpy(x, fill_value=np.nan), torch.tensor(x):
        fit(data, 2, loss="log_cosh", constraints={1: "centred"}).save("model.npz")
        model = polyad.load("model.npz")
        assert model.loss == "log_cosh"
        assert abs(model.factors[1].sum(axis=0)).max() < 1e-12
        assert np.linalg.norm(model.to_tensor() - truth) < 0.05 * np.linalg.norm(truth)
        assert fit is polyad.tucker or abs(model.transform(x, mode=1).sum(axis=0)).max() < 1e-10
"""


def test_a_loss_and_a_constraint_are_one_file_each(tmp_path):
    shutil.copytree(PACKAGE, tmp_path / "polyad")
    shutil.copytree(ROOT / "backends" / "polyad_backends", tmp_path / "polyad_backends")
    page = (ROOT / "docs" / "architecture.md").read_text("utf-8")
    files = re.findall(r"`(\w+/\w+\.py)`, for `[^`]+`:\n\n```python\n(.*?)```", page, re.S)
    assert [name for name, _ in files] == ["losses/log_cosh.py", "constraints/centred.py"]
    for name, source in files:
        (tmp_path / "polyad" / name).write_text(source, "utf-8")
    command = [sys.executable, "-W", "error", "-c", USES_BOTH]
    subprocess.run(command, cwd=tmp_path, env=os.environ | {"PYTHONPATH": tmp_path}, check=True)
