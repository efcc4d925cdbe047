"""Fixtures that run a test over the parity matrix, and the printed summary of that matrix."""

import gc
import itertools
import sys
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
import pytest

from benchmarks import workloads
from tests.cells import DTYPES, PLACES, Cell, use_variant

_MOST_MAPS = 40_000  # of 65,530
# JAX compiles each cell anew. By default complex64 stands for both its precision and its kind.
_SPARE = "jax-cpu-float32", "jax-cpu-complex128"
_outcomes, _tests = defaultdict(Counter), itertools.count()


def pytest_addoption(parser):
    parser.addoption("--cell", help="run only this cell, such as torch-cuda-float32, or fail")
    parser.addoption("--every-combination", action="store_true", help="not a sample of them")


def _over(dtypes):
    """A fixture over all places. Each cell keeps to one worker, so that JAX compiles once."""
    cells = [Cell(*place, dtype) for place in PLACES for dtype in dtypes(place)]
    params = [pytest.param(c, id=str(c), marks=pytest.mark.xdist_group(str(c))) for c in cells]

    @pytest.fixture(params=params)
    def fixture(request, monkeypatch):
        if reason := request.param.why_not:
            (pytest.fail if request.config.getoption("cell") else pytest.skip)(reason)
        if request.param.library in ("torch", "jax", "cupy"):
            backend = request.param.placement.backend
            use_variant(monkeypatch, backend, host_cells=request.param.host_cells)
        return request.param

    return fixture


cell = _over(lambda place: DTYPES)
real_cell = _over(lambda place: DTYPES[:2])
home = _over(lambda place: ["float32" if place[1] == "no_float64" else "float64"])


@pytest.fixture(autouse=True)
def _room_for_compiled_code():
    """Each function that JAX compiles maps memory, and Linux allows a process only so many maps."""
    maps = Path("/proc/self/maps")
    if next(_tests) % 10 == 0 and maps.exists() and maps.read_bytes().count(b"\n") > _MOST_MAPS:
        sys.modules["jax"].clear_caches()
        gc.collect()


@pytest.fixture
def rng():
    return np.random.default_rng(7)


@pytest.fixture
def measured():
    """Opens a real data set by name."""

    def load(name):
        try:
            return np.load(workloads.data_file(f"{name}.npz"))
        except workloads.MissingDataError as reason:
            pytest.skip(str(reason))

    return load


def pytest_collection_modifyitems(config, items):
    wanted, everything, kept = config.getoption("cell"), config.getoption("every_combination"), []
    for item in items:
        values = getattr(item, "callspec", None) and item.callspec.params.values()
        cell = next((value for value in values or () if isinstance(value, Cell)), None)
        if cell:
            item.user_properties.append(("cell", str(cell)))
        is_spare = str(cell) in _SPARE and "cell" in item.callspec.params
        if wanted == str(cell) or (wanted is None and (everything or not is_spare)):
            kept.append(item)
    items[:] = kept


def pytest_runtest_logreport(report):
    cell = dict(report.user_properties).get("cell")
    if cell and (report.when == "call" or not report.passed):
        _outcomes[cell][report.outcome] += 1


def pytest_terminal_summary(terminalreporter, config):
    if not _outcomes or config.getoption("cell"):
        return
    terminalreporter.section("parity matrix")
    terminalreporter.line(" " * 20 + "".join(f"{dtype:>13}" for dtype in DTYPES))
    for place in PLACES:
        cells = [Cell(*place, dtype) for dtype in DTYPES]
        row = "".join(f"{_summary(_outcomes[str(cell)]):>13}" for cell in cells)
        terminalreporter.line(f"{' '.join(place):20}{row}   {cells[0].why_not or ''}")


def _summary(counts):
    for outcome in ("failed", "passed", "skipped"):
        if counts[outcome]:
            return f"{counts[outcome]} {outcome}"
    return "-"
