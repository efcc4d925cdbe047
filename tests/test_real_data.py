"""Published fits of real data."""

import numpy as np
import pytest

import polyad
from benchmarks import workloads
from tests.cells import host


@pytest.mark.filterwarnings("ignore::polyad.ConvergenceWarning")
@pytest.mark.parametrize(
    ("rank", "percent"), [(2, 18.191), (3, 11.580), (5, 8.504), (7, 6.305), (10, 4.1), (11, 3.637)]
)
def test_tongue_best_known_fits(rank, percent):
    # High ranks have many local optima, and about one start in a hundred finds the best.
    models = (polyad.cp(workloads.tongue(), rank, starts=40, seed=seed) for seed in range(3))
    assert any(round(100 * model.info.relative_error, 3) <= percent for model in models)


def test_tongue(real_cell):
    x = real_cell.array(workloads.tongue())
    assert polyad.cp(x, 3).info.relative_error == pytest.approx(0.11580, abs=1e-5)
    model = polyad.tucker(x, (5, 9, 5))
    assert model.info.relative_error == pytest.approx(0.04571, abs=1e-5)
    assert model.n_parameters == 405
    assert polyad.tucker(x, (5, 10, 10)).info.relative_error == pytest.approx(0.01348, abs=1e-5)


@pytest.mark.filterwarnings("ignore::polyad.ConvergenceWarning")
def test_centred_tongue():
    x = workloads.tongue()
    x -= x.mean(axis=1, keepdims=True)
    explained = [polyad.cp(x, rank).info.explained_variance for rank in (1, 2, 3)]
    assert explained == pytest.approx([0.793, 0.926, 0.942], abs=5e-4)


def test_amino(real_cell, measured):
    amino = measured("amino")
    model = polyad.cp(real_cell.array(amino["X"]), 3)
    assert model.info.relative_error**2 == pytest.approx(6.27428e-4, rel=1e-5)
    scores, emission, excitation = map(host, model.factors)
    peaks = amino["excitation"][excitation.argmax(0)], amino["emission"][emission.argmax(0)]
    assert sorted(zip(*peaks, strict=True)) == [(256, 286), (274, 305), (276, 358)]
    assert np.corrcoef(scores.T, amino["concentrations"].T)[:3, 3:].max(axis=1).min() > 0.998


@pytest.mark.filterwarnings("ignore::polyad.ConvergenceWarning")
def test_amino_at_other_ranks(measured):
    x = measured("amino")["X"]
    sse = [polyad.cp(x, rank).info.relative_error ** 2 for rank in range(1, 6)]
    assert sse[:2] == pytest.approx([0.356100, 0.132265], abs=1e-6)
    assert sse[3] <= 4.73e-4
    assert sse[4] <= 3.33e-4


def test_dorrit(home, measured):
    dorrit = measured("dorrit")
    x, concentrations = (np.delete(dorrit[key], [1, 2, 4, 9], 0) for key in ("X", "concentrations"))
    model = polyad.cp(home.array(x), 4, constraints="nonnegative")
    assert model.info.relative_error**2 == pytest.approx(9.61e-4, abs=5e-7)
    correlations = np.corrcoef(concentrations.T, host(model.factors[0]).T)[:4, 4:].max(axis=1)
    assert correlations == pytest.approx([0.998, 0.998, 0.970, 0.990], abs=1e-3)
