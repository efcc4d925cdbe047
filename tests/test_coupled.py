"""Coupled CP finds which blocks hold which components."""

import numpy as np
import pandas as pd
import pytest
import sparse
import xarray as xr
from scipy.optimize import linear_sum_assignment

import polyad
from benchmarks.workloads import from_factors, planted_blocks
from polyad import diagnostics
from tests.cells import host
from tests.oracles import congruence, distance, mttkrp, with_holes

HELD = np.array([[1, 1, 0], [1, 0, 1]])
(X, Y), FACTORS = planted_blocks((30, 10, 8), 15, HELD, 0.05)
MODEL = polyad.coupled([X, Y], 3)


def assert_found(model, factors, held):
    """The tensor's components match, and each block lacks those that it should."""
    cosines = [
        abs((f / np.linalg.norm(f, axis=0)).T @ host(g))
        for f, g in zip(factors, model.factors, strict=True)
    ]
    order = linear_sum_assignment(cosines[0] + held[0][:, None] * cosines[1], maximize=True)[1]
    assert min(np.diag(each[:, order])[held[0] == 1].min() for each in cosines[:3]) > 0.99
    assert np.array_equal(host(model.shares)[:, order] > 0.01, held)


def test_on_each_backend(home):
    if home.library == "jax" and home.device != "host":
        pytest.skip("the next test has JAX compile it")
    model = polyad.coupled([home.array(X), home.array(Y)], 3, starts=2, tol=1e-6)
    assert home.holds(model.blocks[1].factors[0])
    assert_found(model, FACTORS, HELD)


def test_a_given_start_on_each_backend(home):
    model = polyad.coupled([home.array(X), home.array(Y)], 3, init=MODEL, tol=0, max_iter=2)
    assert distance(host(model.weights), MODEL.weights) < 1e-3


@pytest.mark.parametrize("seed", range(4))
def test_shared_and_unshared_components(seed):
    held = np.array([[1, 1, 1, 0], [1, 1, 0, 1]])
    blocks, factors = planted_blocks((40, 20, 12), 25, held, 0.1, seed)
    assert_found(
        polyad.coupled([with_holes(b, 0.2 * (seed % 2)) for b in blocks], 4), factors, held
    )


def test_blocks_count_equally_whatever_their_units():
    model = polyad.coupled([1e-150 * X, 1e6 * Y], 3, sparsity=0)
    (x, a, b), (y, c) = model.blocks[0].factors, model.blocks[1].factors
    w, v = model.weights * [[1e150], [1e-6]]
    from_x = mttkrp(from_factors([x, a, b], w) - X, [x, a * w, b], 0) / np.sum(X**2)
    from_y = (y * v @ c.T - Y) @ (c * v) / np.sum(Y**2)
    assert np.linalg.norm(from_x + from_y) < 0.01 * np.linalg.norm(from_x)
    assert distance(polyad.coupled([1e-150 * X, 1e6 * Y], 3).shares, MODEL.shares) < 1e-4


@pytest.mark.parametrize(
    ("rank", "sparsity", "explained", "within"),
    [
        (1, 0, (6.8429, 20.8752), 1e-4),
        (2, 0, (20.5421, 27.4108), 1e-4),
        (2, 1e-3, (20.5276, 27.4183), 0.01),
    ],
)
def test_the_published_study(measured, rank, sparsity, explained, within):
    data = measured("coupled_georgiou")
    model = polyad.coupled([data["tensor"], data["matrix"]], rank, sparsity=sparsity)
    found = [100 * block.info.explained_variance for block in model.blocks]
    assert found == pytest.approx(explained, abs=within)


def test_labelled_blocks_that_lack_samples(tmp_path):
    names = pd.Index([f"s{k}" for k in range(30)], name="subject")
    blocks = {
        "cytokines": xr.DataArray(
            X, {"subject": names, "kind": list("abcdefghij"), "day": range(1, 9)}
        )[2:],
        "taxa": pd.DataFrame(Y, names)[:-3][::-1],
    }
    polyad.coupled(blocks, 3).save(tmp_path / "m.npz")
    model = polyad.load(tmp_path / "m.npz")
    scores, in_both = model.tables()["subject"], np.argmax(model.shares.min(axis=0))
    assert congruence([scores.loc[names, [in_both]].to_numpy()], [FACTORS[0][:, :1]]) > 0.99
    assert not scores.loc[names[:2], np.argmin(model.shares[1])].any()
    assert model.blocks["taxa"] is model.blocks[1]
    assert distance(model.transform(blocks).loc[scores.index], scores) < 0.01
    alone = model.transform({"cytokines": blocks["cytokines"].T[::-1]})
    held = model.shares[0] > 0.01
    assert distance(alone.loc[:, held], scores.loc[alone.index, held]) < 0.03
    assert abs(alone.loc[:, ~held].to_numpy()).max() < 1e-12
    model.export(tmp_path / "m.csv")
    assert "shares" in set(pd.read_csv(tmp_path / "m.csv")["table"])
    page = polyad.report(model, {"taxa": blocks["taxa"]}, tmp_path / "r.html").read_text("utf-8")
    assert "Outliers of block taxa" in page


def test_labels_that_count_from_zero_are_labels(rng):
    x = xr.DataArray(X, {"s": np.arange(30)}, ["s", "j", "k"])
    y = pd.DataFrame(Y).rename_axis("s").iloc[rng.permutation(30)]
    model = polyad.coupled([x, y], 3)
    assert distance(model.shares, MODEL.shares) < 1e-3
    assert diagnostics.relative_sse(model.blocks[1], y) < 0.05**2
    assert polyad.coupled([x[:25], y[0]], 1).shape == (30, 10, 8, 1)
    assert abs(MODEL.transform([0 * X[:1], 0 * Y[:1]])).max() < 1e-9


def test_a_block_with_no_mode_of_its_own():
    (a, b, c), weights = (f[:, :2] for f in FACTORS[:3]), np.array([2, -1])
    blocks = from_factors([a, b, c]), a * weights @ b.T
    model = polyad.coupled(blocks, 2, modes=["ijk", "ij"], sparsity=0)
    for block, x in zip(model.blocks, blocks, strict=True):
        assert diagnostics.relative_sse(block, x) < 1e-12


@pytest.mark.parametrize("loss", ["poisson", "negative_binomial", "gamma", "huber", "bernoulli"])
def test_each_block_has_its_own_loss(loss, rng):
    a, b, c, d = (rng.gamma(1, size=(size, 2)) + 0.1 for size in (30, 12, 10, 15))
    b = b - (loss == "bernoulli")
    mean, side = from_factors([a, b, c]), a @ d.T + rng.normal(0, 0.02, (30, 15))
    x = {
        "poisson": lambda: rng.poisson(5 * mean),
        "negative_binomial": lambda: rng.poisson(mean * rng.gamma(5, 1, mean.shape)),
        "gamma": lambda: mean * rng.gamma(20, 1, mean.shape),
        "huber": lambda: (
            mean + rng.normal(0, 0.1, mean.shape) + 100 * (rng.random(mean.shape) < 0.05)
        ),
        "bernoulli": lambda: rng.logistic(size=mean.shape) < mean,
    }[loss]()
    stored = sparse.COO.from_numpy(with_holes(x * 1.0, 0.1), fill_value=np.nan)
    model = polyad.coupled([stored, side], 2, loss=[loss, None], tol=1e-5)
    assert [block.loss for block in model.blocks] == [loss, "gaussian"]
    assert congruence(model.blocks[0].factors, [a, b, c]) > 0.95
    assert distance(model.transform([stored, side]), model.factors[0]) < 0.05


def test_constraints_go_by_mode(rng):
    a, b, c, d = (rng.random((size, 2)) for size in (20, 8, 7, 9))
    blocks, asked = [from_factors([a, b, c]), a @ d.T], {"i": "simplex", "l": "nonnegative"}
    model = polyad.coupled(blocks, 2, constraints=asked, tol=1e-6)
    assert model.factors[0].sum(axis=0) == pytest.approx(1)
    assert min(model.factors[0].min(), model.factors[3].min()) >= 0
    assert max(distance(m.to_tensor(), x) for m, x in zip(model.blocks, blocks, strict=True)) < 0.01


def test_a_penalty_on_a_shared_mode_counts_in_every_block():
    options = {"constraints": {"i": polyad.Smooth(0.5)}, "tol": 1e-12}
    twice = polyad.coupled([X, 3 * X], 1, sparsity=0, **options).blocks[0]
    plain = polyad.cp(X, 1, constraints={0: polyad.Smooth(0.5)}, tol=1e-12)
    assert distance(twice.to_tensor(), plain.to_tensor()) < 1e-4


def test_the_rank_is_chosen():
    study = polyad.select_rank([X, Y], range(2, 5), model="coupled")
    assert (study.rank, study.is_clear) == (3, True)


@pytest.mark.parametrize(
    ("blocks", "options", "message"),
    [
        ([X], {}, "two or more"),
        ([X, Y[1:]], {}, "these sizes"),
        ([X, 0 * Y], {}, "Block 1 holds only zeros"),
        ([X, Y], {"modes": ["ijk", "lm"]}, "shares none"),
        ([X, Y], {"modes": ["ij", "il"]}, "Block 0 has 3 modes"),
        ([X, Y], {"loss": ["poisson"]}, "1 entries"),
        ([X, Y], {"loss": {1: "poisson"}}, "In block 1"),
        ([X, Y], {"constraints": {"i": polyad.Bounds(0, 1)}}, "shared mode"),
        ([pd.DataFrame(Y).rename(str), pd.DataFrame(Y).rename("s{}".format)], {}, "in common"),
    ],
)
def test_refusals(blocks, options, message):
    with pytest.raises(ValueError, match=message):
        polyad.coupled(blocks, 2, **options)
