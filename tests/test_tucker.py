"""HOSVD and Tucker in every cell."""

import itertools

import numpy as np
import pytest
import tensorly.decomposition

import polyad
from benchmarks import workloads
from tests.cells import Cell, host
from tests.oracles import assert_honest, distance, low_rank, multilinear, noisy, tensor_of, unfold

SHAPE, RANKS = (16, 15, 14), (4, 3, 2)
both = pytest.mark.parametrize("fit", [polyad.hosvd, polyad.tucker])


def assert_canonical(model, tolerance):
    core = host(model.core)
    for mode, factor in enumerate(model.factors):
        if factor is not None:
            factor, slices = host(factor), unfold(core, mode) / np.linalg.norm(core)
            gram = slices @ slices.conj().T
            assert factor.conj().T @ factor == pytest.approx(np.eye(len(gram)), abs=tolerance)
            assert gram == pytest.approx(np.diag(np.sort(np.diag(gram).real)[::-1]), abs=tolerance)


@both
def test_exact_multilinear_rank(cell, fit):
    x = multilinear(cell, SHAPE, RANKS)
    model = fit(cell.array(x), RANKS)
    assert all(map(cell.holds, [model.core, *model.factors, model.to_tensor()]))
    assert distance(host(model.to_tensor()), x) < cell.exact
    assert model.info.converged
    assert_honest(model, x, cell)


@both
def test_agrees_with_numpy_in_double_precision(cell, fit):
    x = noisy(multilinear(cell, SHAPE, RANKS))
    model, reference = fit(cell.array(x), RANKS), fit(x, RANKS)
    assert_honest(model, x, cell)
    assert_canonical(model, cell.exact)
    for part, expected in zip(model._arrays(), reference._arrays(), strict=True):
        assert distance(host(part), expected) < 1e-4


def test_the_full_hosvd_has_the_singular_values_of_the_data(cell, rng):
    x = cell.random(rng, 3, 14, 4)
    model = polyad.hosvd(cell.array(x))
    assert model.ranks == (3, 12, 4)
    assert distance(tensor_of(model), x) < cell.exact
    for mode, values in enumerate(model.mode_singular_values):
        assert distance(host(values), np.linalg.svd(unfold(x, mode), compute_uv=False)) < cell.exact


def test_mode_singular_values_of_any_factors(rng):
    model = polyad.Tucker(rng.random((2, 3, 4)), [rng.random((5, 2)), rng.random((6, 3)), None])
    for mode, values in enumerate(model.mode_singular_values):
        expected = np.linalg.svd(unfold(model.to_tensor(), mode), compute_uv=False)
        assert values == pytest.approx(expected[: len(values)])


@both
def test_tucker1_is_the_svd_of_one_unfolding(home, rng, fit):
    x = rng.random(SHAPE)
    model = fit(home.array(x), (None, 5, None))
    values = np.linalg.svd(unfold(x, 1), compute_uv=False)
    assert (model.factors[0], model.factors[2], model.ranks) == (None, None, (16, 5, 14))
    best = np.linalg.norm(values[5:]) / np.linalg.norm(x)
    assert distance(host(model.to_tensor()), x) == pytest.approx(best, rel=home.exact)


def test_tucker2_matches_tensorly(home):
    x = noisy(low_rank(shape=SHAPE, rank=5), 0.3)
    model = polyad.tucker(home.array(x), (4, None, 3))
    (core, (a, c)), _ = tensorly.decomposition.partial_tucker(x, [4, 3], [0, 2], tol=1e-12)
    assert model.factors[1] is None
    assert model.info.relative_error <= 1.0001 * distance(tensor_of((core, [a, None, c])), x)
    assert_honest(model, x, home)


@pytest.mark.parametrize("init", ["auto", "svd", "random"])
@pytest.mark.parametrize("shape", [(120, 100, 90), (600, 12, 9), (200, 180), (20, 9, 70, 8)])
def test_hooi_reaches_tensorlys_optimum(shape, init):
    x, ranks = noisy(low_rank(shape=shape, rank=6), 0.5), [4] * len(shape)
    model = polyad.tucker(x, ranks, init=init, starts=3 if init == "random" else 1)
    best = tensorly.decomposition.tucker(x, ranks, init="random", random_state=0, tol=1e-10)
    assert model.info.relative_error <= 1.0001 * distance(tensor_of(best), x)
    assert_honest(model, x)


def test_history_and_a_fixed_number_of_sweeps(rng):
    x = rng.standard_normal(SHAPE)
    models = [polyad.tucker(x, RANKS, tol=0, max_iter=count) for count in (1, 2, 3, 4)]
    assert models[-1].info.history == pytest.approx([distance(tensor_of(m), x) for m in models])


def graded(cell):
    """A tensor whose singular values fall through every scale."""
    rng = np.random.default_rng(0)
    factors = [cell.random(rng, size, 14) for size in SHAPE]
    return workloads.from_factors(factors, np.geomspace(1, 1e-13, 14))


def test_max_error_in_every_cell(cell):
    x = graded(cell)
    model = polyad.tucker(cell.array(x), max_error=2 * cell.exact)
    assert distance(tensor_of(model), x) <= 2 * cell.exact
    assert max(model.ranks) < (8 if cell.single else 13)


@both
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_max_error_is_a_guarantee(fit, dtype):
    rng, cell = np.random.default_rng(0), Cell("numpy", "cpu", dtype)
    for trial in range(40):
        x = graded(cell) if trial % 2 else rng.random(rng.integers(1, 12, rng.integers(2, 5)))
        x, bound = x.astype(dtype), 10 ** rng.uniform(-5 if cell.single else -13, -0.01)
        assert distance(tensor_of(fit(x, max_error=bound)), x.astype(float)) <= bound


def test_max_error_just_above_the_noise_finds_the_planted_ranks():
    x = noisy(multilinear(Cell("numpy", "cpu", "float64"), (40, 30, 20), (5, 4, 3)), 0.05)
    assert polyad.hosvd(x, max_error=0.051).ranks == (5, 4, 3)


@both
def test_an_unreachable_max_error_is_refused(fit, rng):
    with pytest.raises(ValueError, match="below the rounding error of float32"):
        fit(rng.random(SHAPE, np.float32), max_error=1e-9)


@both
def test_any_ranks_give_a_canonical_honest_model(fit, rng):
    for shape in (4, 3, 5), (60, 2, 20):
        x = np.asfortranarray(rng.standard_normal(shape))
        for ranks in itertools.product(*[(None, 1, 2, size) for size in shape]):
            model = fit(x, ranks)
            assert not np.shares_memory(model.core, x)
            assert [factor is None for factor in model.factors] == [r is None for r in ranks]
            assert_canonical(model, 1e-10)
            assert_honest(model, x)
