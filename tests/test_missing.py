"""Missing cells and cell weights."""

import tracemalloc

import numpy as np
import pytest
import scipy.optimize

import polyad
from benchmarks.workloads import from_factors, planted
from tests.cells import host
from tests.oracles import SHAPE, assert_honest, distance, low_rank, noisy, tensor_of, with_holes

iterative = pytest.mark.parametrize("fit", [polyad.cp, polyad.tucker])


@iterative
def test_holes_are_filled(cell, fit):
    x = low_rank(cell)
    model = fit(cell.array(with_holes(x)), 3)
    assert cell.holds(model.factors[0])
    assert distance(host(model.to_tensor()), x) < 10 * cell.exact
    assert model.info.converged


@iterative
def test_every_way_to_hide_a_cell_gives_one_model(home, fit):
    x = with_holes(noisy(low_rank()))
    seen, half = ~np.isnan(x), np.random.default_rng(0).random(SHAPE) < 0.5
    reference = fit(home.array(x), 3)
    assert_honest(reference, x, home)
    assert distance(tensor_of(reference), tensor_of(fit(x, 3))) < 1e-3
    ways = [(np.where(half & ~seen, 5, x), ~(half & ~seen))]
    ways += [(np.where(seen, x, junk), seen) for junk in (0, -999, np.inf)]
    ways += [(np.nan_to_num(x), seen.astype(int)), (np.nan_to_num(x), home.array(seen, bool))]
    for values, mask in ways:
        assert np.array_equal(
            tensor_of(fit(home.array(values), 3, mask=mask)), tensor_of(reference)
        )


@iterative
@pytest.mark.parametrize("order", ["C", "F"])
def test_a_masked_array(fit, order):
    x = with_holes(noisy(low_rank()))
    masked = np.ma.masked_equal(np.asarray(np.nan_to_num(x, nan=-999), order=order), -999)
    assert distance(tensor_of(fit(masked, 3)), tensor_of(fit(x, 3))) < 1e-6


def test_nine_tenths_missing(home):
    x = low_rank(shape=(20, 20, 20))
    holed = with_holes(x, 0.9)
    hidden = np.isnan(holed)
    assert distance(tensor_of(polyad.cp(home.array(holed), 3))[hidden], x[hidden]) < 1e-3


@iterative
def test_a_missing_slice(home, fit):
    x = low_rank()
    x[:, 4] = np.nan
    with pytest.warns(UserWarning, match=r"slices \[4\] of mode 1"):
        model = fit(home.array(x), 3)
    assert distance(tensor_of(model), x) < 10 * home.exact
    assert abs(host(model.factors[1])[4]).max() < home.exact


@iterative
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mask": np.zeros(SHAPE, bool)}, "Every cell of x is missing"),
        ({"mask": np.ones((8, 7), bool)}, r"mask has shape \(8, 7\)"),
        ({"mask": np.full(SHAPE, 0.5)}, "use cell_weights"),
        ({"cell_weights": -np.ones(SHAPE)}, "not negative"),
        ({"cell_weights": np.full(SHAPE, np.nan)}, "finite"),
    ],
)
def test_bad_masks(fit, options, message):
    with pytest.raises(ValueError, match=message):
        fit(low_rank(), 3, **options)


def test_methods_that_need_every_cell_say_so():
    with pytest.raises(ValueError, match=r"use polyad\.tucker"):
        polyad.hosvd(with_holes(low_rank()), 3)
    with pytest.raises(ValueError, match="Give ranks instead"):
        polyad.tucker(with_holes(low_rank()), max_error=0.1)


def test_weights_give_the_weighted_optimum(real_cell, rng):
    x, weights = with_holes(noisy(low_rank(), 0.3), 0.1), 1e6 * rng.random(SHAPE) ** 3
    model = polyad.cp(real_cell.array(x), 3, cell_weights=weights)
    assert_honest(model, x, real_cell)

    def residuals(flat):
        factors = np.split(flat.reshape(-1, 3), np.cumsum(SHAPE)[:-1])
        return np.nan_to_num((from_factors(factors) - x) * np.sqrt(weights)).ravel()

    ours = np.vstack([host(f) * host(model.weights) ** (1 / 3) for f in model.factors]).ravel()
    best = scipy.optimize.least_squares(residuals, ours).fun
    assert np.linalg.norm(residuals(ours)) == pytest.approx(np.linalg.norm(best), rel=1e-6)


def test_weighted_tucker_is_stationary(rng):
    x, weights = noisy(low_rank(), 0.3), rng.random(SHAPE)
    model = polyad.tucker(x, (3, None, 2), cell_weights=weights, tol=1e-14)
    core, (a, _, c) = model
    residual = weights * (x - tensor_of(model))
    assert abs(np.einsum("ijk,ia,kc->ajc", residual, a, c)).max() < 1e-5
    assert abs(np.einsum("ijk,ajc,kc->ia", residual, core, c)).max() < 1e-4
    assert_honest(model, x)


@pytest.mark.parametrize(("rank", "missing"), [(6, 0.5), (30, 0.5), (6, 0.2), (6, 0.7)])
@pytest.mark.filterwarnings("ignore::polyad.ConvergenceWarning")
def test_memory_stays_within_three_tensors(rank, missing):
    x = with_holes(planted((120, 110, 100), rank, 0.3, 0.05), missing)
    tracemalloc.start()
    model = polyad.cp(x, rank)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3 * x.nbytes
    assert_honest(model, x)


def test_memory_does_not_grow_as_size_times_rank():
    x = with_holes(planted((30, 30, 30), 30, 0, 0.05))
    tracemalloc.start()
    polyad.cp(x, 30, init="random", tol=0, max_iter=2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30 * x.nbytes / 2
