"""Huber's loss, and the negative binomial and gamma likelihoods."""

import numpy as np
import pytest
import sparse
from scipy import stats

import polyad
from benchmarks.workloads import from_factors
from polyad import diagnostics
from polyad.losses.loss import BuiltIn
from tests.cells import host
from tests.oracles import congruence, distance, with_holes

SHAPE = 24, 18, 15


def spiked(seed, rank=3, noise=0.02):
    rng = np.random.default_rng(seed)
    factors = [rng.random((size, rank)) for size in SHAPE]
    signal, is_spike = from_factors(factors), rng.random(SHAPE) < 0.05
    size = np.sqrt(np.mean(signal**2))
    clean = signal + noise * size * rng.standard_normal(SHAPE)
    return (
        np.where(is_spike, 50 * size * rng.choice([-1, 1], SHAPE), clean),
        factors,
        is_spike,
        noise * size,
    )


def counts(seed, dispersion=0.5):
    rng = np.random.default_rng(seed)
    factors = [rng.gamma(1, size=(size, 3)) for size in SHAPE]
    return rng.poisson(
        3 * from_factors(factors) * rng.gamma(1 / dispersion, dispersion, SHAPE)
    ), factors


@pytest.mark.parametrize(
    ("loss", "density"),
    [
        (
            polyad.Huber(0.7),
            lambda x, m: -0.7 * np.where(abs(x - m) < 0.7, (x - m) ** 2 / 1.4, abs(x - m) - 0.35),
        ),
        (polyad.NegativeBinomial(0.4), lambda x, m: stats.nbinom.logpmf(x, 2.5, 1 / (1 + 0.4 * m))),
        (polyad.Gamma(), lambda x, m: stats.gamma.logpdf(x, 1, scale=m)),
    ],
    ids=["huber", "negative_binomial", "gamma"],
)
def test_the_formulas(loss, density, rng):
    x, m = 1.0 + rng.poisson(2, 200), rng.uniform(0.5, 5, 200)
    np.testing.assert_allclose(loss.value(x, m), density(x, x) - density(x, m), atol=1e-12)
    slope = (loss.value(x, m + 1e-6) - loss.value(x, m - 1e-6)) / 2e-6
    np.testing.assert_allclose(loss.derivatives(x, m)[0], slope, atol=1e-7)
    change = m * rng.uniform(-0.9, 1, 200)
    expected = BuiltIn.remainder(loss, x, m, change)
    np.testing.assert_allclose(loss.remainder(x, m, change), expected, atol=1e-11)


@pytest.mark.parametrize("seed", range(4))
def test_spikes_are_discounted_where_least_squares_fails(seed):
    x, factors, is_spike, deviation = spiked(seed, 2 + seed)
    model = polyad.cp(x, 2 + seed, loss="huber")
    assert congruence(model.factors, factors) > 0.99
    assert model.loss.threshold == pytest.approx(1.345 * deviation, rel=0.15)
    np.testing.assert_array_equal(model.robust_weights(x) < 0.01, is_spike)
    assert congruence(polyad.cp(x, 2 + seed, tol=0, max_iter=30).factors, factors) < 0.5


@pytest.mark.parametrize("share", [0, 0.05])
def test_the_size_of_a_spike_does_not_matter(share, rng):
    x, factors, is_spike, _ = spiked(0)
    x = np.where(is_spike, 1e6 if share else from_factors(factors), x)
    x[1, 2, 3] = 1e6
    model = polyad.cp(x, 3, loss="huber")
    assert congruence(model.factors, factors) > 0.999
    assert model.robust_weights(x)[1, 2, 3] < 1e-6


def test_spikes_do_not_blind_the_diagnostics(rng):
    x, _, is_spike, deviation = spiked(1, noise=0.005)
    assert polyad.select_rank(x, range(2, 5), loss="huber", split_half=False).rank == 3
    model = polyad.cp(x, 3, loss="huber")
    assert np.std(diagnostics.standardized_residuals(model, x)[~is_spike]) == pytest.approx(
        1, abs=0.15
    )
    x[4] += rng.normal(0, 10 * deviation, x[4].shape)
    assert diagnostics.outliers(polyad.cp(x, 3, loss="huber"), x)["high_residual"][4]
    with pytest.raises(ValueError, match="differ much in size"):
        polyad.cp(np.stack([x, 100 * x]), 3, loss="huber", batch_dims=1)


def test_on_each_backend(home):
    if home.library == "jax" and home.device != "host":
        pytest.skip("each estimate would be compiled anew")
    x, factors = counts(0)
    model = polyad.cp(
        home.array(with_holes(x * 1.0)), 3, loss="negative_binomial", starts=2, tol=1e-4
    )
    assert model.loss.dispersion == pytest.approx(0.5, rel=0.15)
    assert congruence(list(map(host, model.factors)), factors) > 0.9


@pytest.mark.parametrize("loss", ["huber", "gamma"])
def test_the_others_give_numpys_fit_on_each_backend(home, loss):
    if home.library == "jax" and home.device != "host":
        pytest.skip("each estimate would be compiled anew")
    x = with_holes(counts(0)[0][:8, :7, :6] + 1.0)
    ours, plain = (polyad.cp(a, 1, loss=loss, starts=1) for a in (home.array(x), x))
    assert distance(host(ours.to_tensor()), plain.to_tensor()) < 0.01


def test_overdispersed_counts_are_fitted_better_than_by_poisson(tmp_path):
    matches = []
    for x, factors in map(counts, range(3)):
        models = [polyad.cp(x, 3, loss=loss, starts=4) for loss in ("negative_binomial", "poisson")]
        matches.append([congruence(model.factors, factors) for model in models])
    assert np.all(np.diff(matches) < 0)
    spreads = [np.std(diagnostics.standardized_residuals(model, x)) for model in models]
    assert 0.95 < spreads[0] < 1.02 < 1.5 < spreads[1]
    models[0].save(tmp_path / "m.npz")
    assert polyad.load(tmp_path / "m.npz").loss == models[0].loss == "negative_binomial"
    plain = polyad.cp(x, 3, loss=polyad.NegativeBinomial(0), init=models[1])
    assert plain.info.deviance == pytest.approx(models[1].info.deviance, rel=1e-5)


@pytest.mark.parametrize("unit", [1e-12, 1e9])
def test_relative_noise_in_any_units(unit, rng):
    mean = unit * from_factors([rng.lognormal(0, 1.5, (size, 2)) for size in SHAPE])
    x = (mean * rng.gamma(25, 1 / 25, SHAPE)).astype(np.float32)
    model = polyad.cp(x, 2, loss="gamma", starts=4)
    assert np.std(np.log(model.to_tensor() / mean)) < 0.05


def test_tucker_sparse_data_and_a_rank_study():
    x, factors, is_spike, _ = spiked(0, 2)
    model = polyad.tucker(x, 2, loss="huber")
    assert distance(model.to_tensor(), from_factors(factors)) < 0.01
    stored = sparse.COO.from_numpy(with_holes(x), fill_value=np.nan)
    weights = polyad.cp(stored, 2, loss="huber").robust_weights(stored)
    np.testing.assert_array_equal(weights.data < 0.01, is_spike[weights.coords])
    assert polyad.select_rank(x, range(1, 4), loss="huber").rank == 2


def test_a_robust_fit_flags_the_dorrit_outliers(measured):
    x = measured("dorrit")["X"]
    table = diagnostics.outliers(polyad.cp(x, 4, loss="huber", constraints="nonnegative"), x)
    assert {1, 2, 4, 9} <= set(table.index[table["outlier"]])


def test_refusals():
    with pytest.raises(ValueError, match="above 0"):
        polyad.cp(np.eye(3), 1, loss="gamma")
    with pytest.raises(ValueError, match="above 0"):
        polyad.Huber(0)
    with pytest.raises(ValueError, match="under loss='huber'"):
        polyad.cp(np.ones((2, 2)), 1).robust_weights(np.ones((2, 2)))
