"""CP in every cell: its answers, its canonical form and its `info`."""

import warnings

import numpy as np
import pytest

import polyad
from benchmarks import workloads
from tests import oracles
from tests.cells import host
from tests.oracles import assert_honest, congruence, distance, low_rank, noisy, tensor_of


def test_exact_data_is_fitted_exactly(cell):
    x = low_rank(cell)
    model = polyad.cp(cell.array(x), 3)
    assert all(map(cell.holds, [*model.factors, model.to_tensor()]))
    assert distance(host(model.to_tensor()), x) < cell.exact
    assert model.info.converged
    assert model.info.iterations <= 20
    assert_honest(model, x, cell)


def test_agrees_with_numpy_in_double_precision(cell):
    x = noisy(low_rank(cell))
    model, reference = polyad.cp(cell.array(x), 3), polyad.cp(x, 3)
    assert_honest(model, x, cell)
    assert host(model.weights) == pytest.approx(reference.weights, rel=1e-3)
    for factor, expected in zip(model.factors, reference.factors, strict=True):
        assert host(factor) == pytest.approx(expected, abs=1e-3)


def test_canonical_form(cell):
    weights, factors = polyad.cp(cell.array(noisy(low_rank(cell))), 3)
    assert np.all(np.diff(host(weights)) < 0)
    assert host(weights)[-1] > 0
    for mode, factor in enumerate(map(host, factors)):
        assert np.linalg.norm(factor, axis=0) == pytest.approx(1, abs=cell.exact)
        peaks = factor[abs(factor).argmax(axis=0), range(3)]
        assert mode == 0 or peaks == pytest.approx(abs(peaks), abs=cell.exact)


def test_a_seed_gives_the_same_sweeps_on_every_backend(real_cell):
    x, options = noisy(low_rank()), {"init": "random", "tol": 0, "max_iter": 5, "seed": 3}
    model, reference = polyad.cp(real_cell.array(x), 3, **options), polyad.cp(x, 3, **options)
    assert (model.info.iterations, model.info.status) == (5, "max_iter")
    assert distance(tensor_of(model), tensor_of(reference)) < 100 * real_cell.exact
    assert model.info.history == pytest.approx(reference.info.history, rel=1e-3)


def test_compression_finds_planted_components(real_cell, rng):
    factors = workloads.collinear_factors((100, 110, 40), 4, 0.8, rng)
    x = noisy(workloads.from_factors(factors), 0.02)
    model = polyad.cp(real_cell.array(x), 4)
    assert congruence(model.factors, factors) > 0.999
    assert model.info.relative_error < distance(workloads.from_factors(factors), x)
    assert_honest(model, x, real_cell)


def test_one_sweep_is_plain_alternating_least_squares(rng):
    x, factors = rng.random((5, 4, 3, 6)), [rng.random((n, 2)) for n in (5, 4, 3, 6)]
    model = polyad.cp(x, 2, init=(None, factors), tol=0, max_iter=1)
    for mode in range(4):
        gram = np.prod([f.T @ f for k, f in enumerate(factors) if k != mode], axis=0)
        factors[mode] = oracles.mttkrp(x, factors, mode) @ np.linalg.inv(gram)
    assert distance(model.to_tensor(), workloads.from_factors(factors)) < 1e-9


@pytest.mark.parametrize("level", [0, 0.1])
def test_history_holds_the_true_error_of_each_iteration(level):
    x = noisy(low_rank(), level)
    info = polyad.cp(x, 3, init="random").info
    assert len(info.history) == info.iterations > 8
    assert np.all(np.diff(info.history) <= 0)
    assert info.history[-1] == pytest.approx(info.relative_error)
    for count in range(1, info.iterations):
        with warnings.catch_warnings(action="ignore"):
            early = polyad.cp(x, 3, init="random", max_iter=count)
        assert info.history[count - 1] == pytest.approx(distance(tensor_of(early), x), 0.05, 1e-11)


def test_several_starts_give_the_best():
    x = workloads.planted((20, 20, 20), 8, 0, 0.05)
    info = polyad.cp(x, 8, init="random", starts=8).info
    assert len(info.start_errors) == 8
    assert info.relative_error == pytest.approx(min(info.start_errors), rel=1e-6)
    assert info.relative_error < 0.05 < max(info.start_errors)
    assert info.explained_variance == pytest.approx(1 - info.relative_error**2)


@pytest.mark.parametrize("init", ["auto", "svd", "random"])
def test_a_matrix_reaches_the_error_of_its_svd(rng, init):
    x = noisy(low_rank(shape=(30, 20), rank=5), 0.2)
    values = np.linalg.svd(x, compute_uv=False)
    best = np.linalg.norm(values[4:]) / np.linalg.norm(values)
    assert polyad.cp(x, 4, init=init).info.relative_error == pytest.approx(best, rel=1e-6)


def test_seeds(rng):
    def first_factor(seed):
        return polyad.cp(low_rank(), 3, init="random", tol=0, max_iter=1, seed=seed).factors[0]

    before = np.random.get_state()[1].copy()  # noqa: NPY002
    assert np.array_equal(first_factor(4), first_factor(np.random.default_rng(4)))
    assert not np.allclose(first_factor(4), first_factor(5))
    assert np.array_equal(np.random.get_state()[1], before)  # noqa: NPY002


@pytest.mark.filterwarnings("ignore::polyad.ConvergenceWarning")
def test_any_shape_rank_and_start_gives_an_honest_model():
    rng = np.random.default_rng(0)
    for _ in range(60):
        x = rng.standard_normal(rng.integers(1, 7, rng.integers(2, 6)))
        x = (x * np.exp(1j * rng.random(x.shape))) if rng.random() < 0.3 else x
        x = x.transpose(rng.permutation(x.ndim))
        init, starts = rng.choice(["auto", "svd", "random"]), int(rng.integers(1, 4))
        model = polyad.cp(x, int(rng.integers(1, 8)), init=init, starts=starts, max_iter=30)
        assert_honest(model, x)
        assert model.info.relative_error < 1
