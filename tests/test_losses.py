"""Poisson and Bernoulli fits are maxima of their likelihoods, and report true deviances."""

import numpy as np
import pytest
import sparse
from scipy.special import expit, xlogy

import polyad
from benchmarks import workloads
from tests.oracles import SHAPE, congruence, distance, mttkrp, tensor_of, with_holes


def planted(loss, shape=(30, 25, 20), rank=3, seed=0):
    """Data, its factors, and its expected values."""
    rng = np.random.default_rng(seed)
    if loss == "poisson":
        factors = [2 * rng.random((size, rank)) ** 2 for size in shape]
        return rng.poisson(rates := workloads.from_factors(factors)) * 1.0, factors, rates
    factors = [rng.uniform(-1.7, 1.7, (size, rank)) for size in shape]
    chances = expit(workloads.from_factors(factors))
    return (rng.random(shape) < chances) * 1.0, factors, chances


def deviance(loss, x, mean, weights=1):
    if loss == "poisson":
        return 2 * np.nansum(weights * (xlogy(x, x) - xlogy(x, mean) - x + mean))
    return -2 * np.nansum(weights * (xlogy(x, mean) + xlogy(1 - x, 1 - mean)))


every_loss = pytest.mark.parametrize("loss", ["poisson", "bernoulli"])


@every_loss
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("cells", ["all", "holes", "weights", "stored"])
def test_the_fit_is_a_maximum_that_beats_the_planted_model(loss, cells, seed):
    x, factors, truth = planted(loss, seed=seed)
    x = with_holes(x) if cells in ("holes", "stored") else x
    weights = np.random.default_rng(0).uniform(1, 3, x.shape) if cells == "weights" else None
    given = sparse.COO.from_numpy(x, fill_value=np.nan) if cells == "stored" else x
    model = polyad.cp(given, 3, loss=loss, cell_weights=weights, tol=1e-12)
    mean, weights = model.expected(), 1 if weights is None else weights
    assert model.info.deviance == pytest.approx(deviance(loss, x, mean, weights))
    assert model.info.deviance < deviance(loss, x, truth, weights)
    assert model.info.relative_error == pytest.approx(distance(mean, x))
    assert congruence(model.factors, factors) > 0.9
    slope = np.nan_to_num(weights * (1 - x / (mean + 1e-300) if loss == "poisson" else mean - x))
    for mode, factor in enumerate(model.factors):
        gradient = mttkrp(slope, model.factors, mode)
        assert np.abs(np.where((factor == 0) & (gradient > 0), 0, gradient)).max() < 1e-3


@every_loss
def test_on_each_backend(real_cell, loss):
    x = planted(loss, SHAPE, 1)[0]
    model = polyad.cp(real_cell.array(x), 1, loss=loss, init="random", tol=1e-9)
    assert real_cell.holds(model.weights)
    assert model.info.deviance == pytest.approx(polyad.cp(x, 1, loss=loss).info.deviance, rel=1e-4)


@every_loss
@pytest.mark.parametrize("holes", [0, 0.3])
def test_tucker_is_a_maximum_that_is_saved_and_scores_samples(loss, holes, tmp_path):
    x, _, truth = planted(loss, rank=2)
    x = with_holes(x, holes)
    polyad.tucker(x, 2, loss=loss, tol=1e-9).save(tmp_path / "m.npz")
    model = polyad.load(tmp_path / "m.npz")
    mean = model.expected()
    assert model.info.deviance == pytest.approx(deviance(loss, x, mean))
    assert (
        model.info.deviance <= polyad.cp(x, 2, loss=loss).info.deviance < deviance(loss, x, truth)
    )
    slope = np.nan_to_num(1 - x / (mean + 1e-300) if loss == "poisson" else mean - x)
    gradient = np.einsum("ijk,ia,jb,kc", slope, *model.factors)
    assert np.abs(np.where((model.core == 0) & (gradient > 0), 0, gradient)).max() < 1e-3
    scored = np.einsum("ibc,jb,kc", model.transform(x), *model.factors[1:])
    scored = scored if loss == "poisson" else expit(scored)
    assert deviance(loss, x, scored) < model.info.deviance
    assert distance(scored, truth) < 0.15


def test_rank_one_counts_have_a_closed_form():
    x = planted("poisson")[0]
    margins = [x.sum(axis=others)[:, None] for others in [(1, 2), (0, 2), (0, 1)]]
    expected = workloads.from_factors(margins) / x.sum() ** 2
    for given in x, sparse.COO(x):
        assert distance(tensor_of(model := polyad.cp(given, 1, loss="poisson")), expected) < 1e-6
        assert model.info.deviance == pytest.approx(deviance("poisson", x, expected))


@every_loss
def test_scores_saving_batches_and_penalties(loss, tmp_path):
    x = planted(loss)[0]
    polyad.cp(x, 3, loss=loss, tol=1e-12).save(tmp_path / "m.npz")
    model = polyad.load(tmp_path / "m.npz")
    assert model.loss == loss
    assert distance(model.transform(x), model.factors[0] * model.weights) < 1e-4
    batch = polyad.cp(np.stack([x, x[::-1]]), 3, loss=loss, batch_dims=1)
    assert batch.info.deviance == pytest.approx([model.info.deviance] * 2, rel=1e-5)
    shrunk = polyad.cp(x, 3, loss=loss, constraints=polyad.Ridge(0.01))
    assert shrunk.weights.sum() < model.weights.sum()
    assert shrunk.info.deviance == pytest.approx(deviance(loss, x, shrunk.expected()))


def test_data_that_is_all_zeros_or_certain():
    assert polyad.cp(np.zeros(SHAPE), 2, loss="poisson").info.deviance == 0
    assert polyad.cp(np.full(SHAPE, 1e12, np.float32), 1, loss="poisson").info.relative_error < 1e-5
    certain = planted("bernoulli", SHAPE, 1)[2] > 0.5
    with pytest.warns(polyad.ConvergenceWarning, match="Ridge"):
        assert distance(polyad.cp(certain, 1, loss="bernoulli").expected(), certain * 1.0) < 1e-3


@pytest.mark.parametrize(
    ("x", "options", "message"),
    [
        ([[1, -1]], {"loss": "poisson"}, "whole numbers"),
        ([[1, 0.5]], {"loss": "poisson"}, "whole numbers"),
        ([[1, 2]], {"loss": "bernoulli"}, "zeros and ones"),
        ([[1, 1j]], {"loss": "bernoulli"}, "complex"),
        ([[1, 0]], {"loss": "laplace"}, "must be one of"),
        ([[1, 0]], {"loss": "poisson", "constraints": "orthogonal"}, "orthogonal and nonnegative"),
        (sparse.eye(3), {"loss": "bernoulli"}, "sparse"),
    ],
)
def test_refusals(x, options, message):
    with pytest.raises(ValueError, match=message):
        polyad.cp(x, 1, **options)


def test_log_odds_are_not_measured_against_the_data():
    x = planted("bernoulli")[0]
    with pytest.raises(ValueError, match="log-odds"):
        polyad.diagnostics.sse(polyad.cp(x, 1, loss="bernoulli"), x)
