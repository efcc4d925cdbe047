"""Held-out errors, halves, bands and outliers: calibrated, under the model's loss, and lean."""

import tracemalloc

import numpy as np
import pytest
from scipy.special import xlogy

import polyad
from benchmarks import ranks, workloads
from polyad import diagnostics
from polyad.diagnostics import core
from tests.oracles import low_rank, noisy, with_holes

SHAPE = 40, 30, 20


def counts(rng, shape=SHAPE, mean=1.0):
    truth = polyad.CP(None, [rng.gamma(1, size=(size, 2)) + 0.1 for size in shape])
    return rng.poisson(mean * truth.to_tensor()).astype(float), truth


def peak_bytes(function):
    tracemalloc.start()
    function()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def test_held_out_error_of_unequal_components_is_the_noise(rng):
    factors = [rng.standard_normal((size, 5)) for size in SHAPE]
    signal = workloads.from_factors(factors, np.geomspace(1, 1e-3, 5))
    x = with_holes(workloads.with_noise(signal, 1e-4, rng), 0.7)
    assert diagnostics.cross_validate(x, 5) == pytest.approx(1e-4, rel=0.15)


def test_a_starting_model_leaks_nothing():
    x = noisy(low_rank())
    assert diagnostics.cross_validate(x, 3, init=polyad.cp(x, 3)) == diagnostics.cross_validate(
        x, 3
    )


def test_folds_that_do_not_converge_are_reported():
    with pytest.warns(polyad.ConvergenceWarning, match="held-out error is doubtful.*max_iter"):
        diagnostics.cross_validate(noisy(low_rank()), 3, init="random", max_iter=2)


def test_correlated_cells_are_held_out_together():
    x, rank, _ = ranks.problem(ranks.Family("autocorrelated", "equal", "complete"), 0)
    errors = [diagnostics.cross_validate(x, each) for each in (rank, rank + 1)]
    assert errors[0] < errors[1]
    assert diagnostics.cross_validate(x, rank + 1, fibres=False) < errors[0]


@pytest.mark.filterwarnings("ignore:The held-out error is doubtful")
@pytest.mark.parametrize("loss", ["gaussian", "poisson"])
def test_held_out_error_of_rare_counts_stays_bounded(loss, rng):
    factors = [rng.gamma(0.3, 3, (size, 3)) for size in SHAPE]
    x = rng.poisson(0.02 * workloads.from_factors(factors))
    assert 0.7 < diagnostics.cross_validate(x, 3, loss=loss) < 1.1


def test_halves_single_out_the_component_that_is_noise():
    halves = diagnostics.split_half(noisy(low_rank(shape=(31, 25, 20))), 4, splits=2)
    assert halves.components[:3].min() > 0.99 > 0.7 > halves.components[3]
    assert halves.components.mean() == pytest.approx(halves.score)
    assert [half.shape[0] for half in halves.models[1]] == [16, 15]


def test_halves_of_counts(rng):
    halves = diagnostics.split_half(counts(rng, (21, 15, 12))[0], 2, loss="poisson")
    assert halves.models[0][0].loss == "poisson"
    assert halves.components.min() > 0.95


def coverage(bands, truth, model):
    true = diagnostics.move_weights(diagnostics.align(truth, model)).factors
    return np.mean(
        np.concat([(bands.lower[m] < true[m]) & (true[m] < bands.upper[m]) for m in (1, 2)])
    )


@pytest.mark.parametrize("method", [diagnostics.bootstrap, diagnostics.jackknife])
def test_bands_of_few_samples_cover_at_their_level(method, rng):
    shares = []
    for _ in range(20):
        truth = polyad.CP(None, [rng.standard_normal((size, 3)) for size in (15, 15, 12)])
        x = workloads.with_noise(truth.to_tensor(), 0.3, rng)
        model = polyad.cp(x, 3)
        shares.append(coverage(method(model, x), truth, model))
    assert 0.925 < np.mean(shares) < 0.975


@pytest.mark.parametrize("method", [diagnostics.bootstrap, diagnostics.jackknife])
def test_bands_of_counts_hold_their_own_model(method, rng):
    x, truth = counts(rng, (20, 15, 12))
    model = polyad.cp(x, 2, loss="poisson")
    bands = method(model, x)
    assert bands.lower[0] is None
    assert coverage(bands, model, model) == 1
    assert coverage(bands, truth, model) > 0.85


def test_many_samples_are_left_out_in_groups():
    x = noisy(low_rank(shape=(4010, 4, 3), rank=1))
    model = polyad.cp(x, 1)
    grouped, drawn = diagnostics.jackknife(model, x), diagnostics.bootstrap(model, x)
    assert grouped.replicates[1].shape == (200, 4, 1)
    widths = (bands.upper[1] - bands.lower[1] for bands in (grouped, drawn))
    np.testing.assert_allclose(*widths, rtol=0.3)


def test_every_sample_is_left_out_once(rng):
    x = noisy(low_rank(shape=(399, 6, 5), rank=1))
    x[-1] += 30 * rng.standard_normal((6, 5))
    bands = (diagnostics.jackknife(polyad.cp(each, 1), each) for each in (x, x[::-1]))
    np.testing.assert_allclose(*(np.mean(b.upper[1] - b.lower[1]) for b in bands), rtol=0.1)


@pytest.mark.parametrize("constraint", ["orthogonal", polyad.Smooth(0.1)], ids=str)
def test_bands_hold_a_model_whose_samples_are_constrained(constraint, rng):
    x = noisy(workloads.from_factors([rng.random((n, 2)) ** 2 for n in (16, 12, 10)]), 0.05)
    model = polyad.cp(x, 2, constraints={0: constraint})
    assert coverage(diagnostics.bootstrap(model, x, replicates=40), model, model) == 1


def test_blank_samples_do_not_make_outliers_of_the_others():
    x = noisy(low_rank(shape=(60, 12, 10)))
    x[:35] = 0
    assert diagnostics.outliers(polyad.cp(x, 3), x)["high_residual"].sum() <= 4


def test_a_gross_outlier_does_not_hide_the_next(rng):
    noise = 0.2 * rng.standard_normal(SHAPE)
    x = low_rank(shape=SHAPE) + noise * np.r_[20, 2, np.ones(38)][:, None, None]
    assert diagnostics.outliers(polyad.cp(x, 3), x)["high_residual"][:2].all()


def test_a_sample_is_judged_by_the_cells_that_it_has(rng):
    x = (
        low_rank(shape=SHAPE)
        + 0.2 * rng.standard_normal(SHAPE) * np.r_[2, np.ones(39)][:, None, None]
    )
    x[:20] = with_holes(x[:20], 0.85)
    flagged = diagnostics.outliers(polyad.cp(x, 3), x, p_value=0.001)["high_residual"]
    assert list(np.flatnonzero(flagged)) == [0]


def test_rich_samples_of_counts_are_no_outliers(rng):
    x, _ = counts(rng)
    x[5] = rng.poisson(x[5].mean() * rng.gamma(0.5, 2, SHAPE[1:]))
    flagged = diagnostics.outliers(polyad.cp(x, 2, loss="poisson"), x, p_value=0.001)
    assert list(np.flatnonzero(flagged["high_residual"])) == [5]


@pytest.mark.parametrize("fit", [polyad.cp, polyad.tucker])
def test_slices_of_counts_have_deviances(fit, rng):
    import sparse

    x, _ = counts(rng, (8, 7, 6))
    rates = (model := fit(x, 1, loss="poisson")).to_tensor()
    deviances = 2 * np.sum(xlogy(x, x / rates) - x + rates, axis=(0, 2))
    for given in x, sparse.COO(x):
        np.testing.assert_allclose(diagnostics.slab_sse(model, given, 1), deviances)


def test_cell_weights_even_out_the_residuals(rng):
    spreads = 10 ** rng.uniform(-2, -1, (40, 1, 1)) * np.ones(SHAPE)
    x, given = (
        low_rank(shape=SHAPE) + spreads * rng.standard_normal(SHAPE),
        {"cell_weights": spreads**-2},
    )
    model = polyad.cp(x, 3, **given)
    squares = ((x - model.to_tensor()) / spreads) ** 2
    assert diagnostics.sse(model, x, **given) == pytest.approx(squares.sum())
    table = diagnostics.outliers(model, x, p_value=0.001, **given)
    np.testing.assert_allclose(table["slab_sse"], squares.sum(axis=(1, 2)))
    assert not table["high_residual"].any()
    residuals = diagnostics.standardized_residuals(model, x, **given)
    np.testing.assert_allclose(residuals**2, squares / squares.mean(), atol=1e-8)


def test_core_consistency_holds_no_core_larger_than_the_data(rng):
    model = polyad.CP(None, [rng.standard_normal((4, 12)) for _ in range(8)])
    x = model.to_tensor()
    assert diagnostics.core_consistency(model, x) == pytest.approx(100)
    assert peak_bytes(lambda: diagnostics.core_consistency(model, x)) < 20 * x.nbytes


def test_core_consistency_in_slabs(monkeypatch):
    x = noisy(low_rank(), 0.3)
    model = polyad.cp(x, 3)
    monkeypatch.setattr(core, "_SLAB", 7)
    whole = core.consistency(diagnostics.estimated_core(model, x))
    assert diagnostics.core_consistency(model, x) == pytest.approx(whole)
