"""Constrained, penalised and fixed modes."""

import itertools

import numpy as np
import pytest
import scipy.optimize

import polyad
from benchmarks.workloads import from_factors
from polyad import L1, Ridge, Smooth
from tests.cells import host
from tests.oracles import (
    SHAPE,
    assert_honest,
    congruence,
    distance,
    is_unimodal,
    low_rank,
    noisy,
    peaks,
    tensor_of,
    with_holes,
)

iterative = pytest.mark.parametrize("fit", [polyad.cp, polyad.tucker])
PEAKS = from_factors(peaks(), np.array([3.0, 2, 1]))


def test_nonnegative(real_cell):
    x = noisy(PEAKS, 0.05)
    model = polyad.cp(real_cell.array(x), 3, constraints="nonnegative")
    assert min(host(factor).min() for factor in model.factors) == 0
    assert congruence(model.factors, peaks()) > 0.99
    reference = polyad.cp(x, 3, constraints="nonnegative")
    assert distance(tensor_of(model), tensor_of(reference)) < 1e-4
    assert_honest(model, x, real_cell)


def test_nonnegative_through_compression(rng):
    factors = [rng.random((size, 5)) ** 2 for size in (70, 60, 50)]
    x = noisy(from_factors(factors), 0.05)
    model = polyad.cp(x, 5, constraints="nonnegative")
    assert congruence(model.factors, factors) > 0.999
    assert min(factor.min() for factor in model.factors) == 0
    assert_honest(model, x)


def test_nonnegative_and_unimodal_with_holes(home):
    x = with_holes(noisy(PEAKS, 0.2))
    model = polyad.cp(home.array(x), 3, constraints={1: ["nonnegative", "unimodal"]})
    assert host(model.factors[1]).min() >= 0
    assert all(map(is_unimodal, host(model.factors[1]).T))
    assert model.info.relative_error < distance(PEAKS, x)
    assert_honest(model, x, home)


def test_orthogonal_and_smooth(cell, rng):
    factors = [np.linalg.qr(cell.random(rng, 8, 3))[0], *peaks()[1:]]
    x = from_factors(factors)
    model = polyad.cp(cell.array(x), 3, constraints={0: "orthogonal", 1: Smooth(1e-4)})
    first = host(model.factors[0])
    assert first.conj().T @ first == pytest.approx(np.eye(3), abs=cell.exact)
    assert congruence(model.factors, factors) > 0.9999
    assert_honest(model, x, cell)


@pytest.mark.parametrize("penalty", [L1(1.5), Ridge(0.1), Smooth(0.3)], ids=str)
@pytest.mark.parametrize("scale", [1, 1e-80])
def test_a_penalised_fit_minimises_its_stated_loss(penalty, scale):
    x = noisy(low_rank(shape=(5, 4, 3), rank=2), 0.3)
    asked = L1(penalty.strength * scale) if isinstance(penalty, L1) else penalty
    model = polyad.cp(scale * x, 2, constraints={1: asked}, tol=1e-13)

    def loss(flat):
        a, b, c = np.split(flat.reshape(-1, 2), [5, 9])
        charged = b * np.linalg.norm(a, axis=0) * np.linalg.norm(c, axis=0)
        size = {L1: abs(charged), Ridge: charged**2, Smooth: np.diff(charged, axis=0) ** 2}
        return (
            np.sum((x - from_factors([a, b, c])) ** 2)
            + penalty.strength * size[type(penalty)].sum()
        )

    ours = np.vstack([model.factors[0] * model.weights / scale, *model.factors[1:]]).ravel()
    assert loss(ours) == pytest.approx(
        scipy.optimize.minimize(loss, ours, method="Powell").fun, 1e-7
    )
    assert model.info.history[-1] ** 2 == pytest.approx(loss(ours) / np.sum(x**2))
    assert_honest(model, scale * x)


def test_l1_makes_exact_zeros(home):
    factors = peaks()
    factors[0] *= factors[0] > 0.3
    model = polyad.cp(home.array(noisy(from_factors(factors), 0.01)), 3, constraints={0: L1(0.1)})
    assert np.sum(host(model.factors[0]) == 0) >= np.sum(factors[0] == 0) - 2 > 5


def test_a_dead_component_is_reported(home):
    x = -PEAKS.copy()
    x[0, 0, 0] = 5
    with pytest.warns(UserWarning, match="2 of the 3 components have weight zero"):
        model = polyad.cp(home.array(x), 3, constraints="nonnegative")
    assert distance(tensor_of(model), np.maximum(x, 0)) < 1e-4
    assert np.linalg.norm(host(model.factors[2]), axis=0) == pytest.approx(1)


def test_nonnegative_tucker(real_cell):
    x = with_holes(noisy(PEAKS, 0.05), 0.1)
    model = polyad.tucker(real_cell.array(x), 3, constraints="nonnegative")
    assert min(host(part).min() for part in model._arrays()) >= 0
    assert model.info.relative_error < distance(PEAKS, x)
    assert_honest(model, x, real_cell)


@iterative
def test_a_fixed_last_mode(cell, fit, rng):
    factors = [cell.random(rng, size, 3).astype(cell.dtype) for size in SHAPE]
    x = from_factors(factors, np.array([1.0, 30, 5]))
    model = fit(cell.array(x), 3, fixed=-1, init=(None, [None, None, factors[2]]))
    assert np.array_equal(host(model.factors[2]), factors[2])
    assert distance(tensor_of(model), x) < 10 * cell.exact


@iterative
@pytest.mark.parametrize("holes", [0, 0.2])
def test_any_modes_fixed(fit, holes):
    x = with_holes(PEAKS[::-1], holes)
    factors = [peaks()[0][::-1] * [1, -7, 0.01], *peaks()[1:]]
    for count in 1, 2, 3:
        for fixed in itertools.combinations(range(3), count):
            given = [factor if mode in fixed else None for mode, factor in enumerate(factors)]
            model = fit(x, 3, fixed=fixed, init=(None, given), starts=3)
            for mode in fixed:
                assert np.array_equal(model.factors[mode], factors[mode])
                assert not np.shares_memory(model.factors[mode], factors[mode])
            assert distance(tensor_of(model), x) < 1e-8


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_every_combination_holds_or_is_refused():
    rng = np.random.default_rng(0)
    menu = ["nonnegative", "unimodal", "orthogonal", "simplex", L1(0.1), Ridge(0.01), Smooth(0.1)]
    fitted = 0
    for trial in range(150):
        x = with_holes(noisy(PEAKS, 0.5, trial), rng.choice([0, 0.3]))
        asked = {mode: [item for item in menu if rng.random() < 0.15] for mode in range(3)}
        fit, init = rng.choice([polyad.cp, polyad.tucker]), rng.choice(["auto", "svd", "random"])
        try:
            model = fit(
                np.asarray(x, order=rng.choice(["C", "F"])),
                3,
                constraints=asked,
                init=init,
                max_iter=12,
            )
        except ValueError as error:
            assert "cannot be" in str(error) or "only with" in str(error)  # noqa: PT017
            continue
        fitted += 1
        assert_honest(model, x)
        assert np.all(np.diff(model.info.history) <= 0)
        for wanted, factor in zip(asked.values(), model.factors, strict=True):
            assert factor.min() >= 0 or not {"nonnegative", "simplex"} & set(wanted)
            assert all(map(is_unimodal, factor.T)) or "unimodal" not in wanted
            assert np.allclose(factor.T @ factor, np.eye(3)) or "orthogonal" not in wanted
            sizes = factor.sum(axis=0) if "simplex" in wanted else np.linalg.norm(factor, axis=0)
            assert sizes == pytest.approx(1)
    assert fitted > 50


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"constraints": "positive"}, "no 'positive'. Use 'nonnegative'"),
        (
            {"constraints": {1: ["orthogonal", "nonnegative"]}},
            "orthogonal and nonnegative .* mode 1",
        ),
        ({"constraints": {0: ["simplex", L1(1)]}}, "simplex and L1"),
        ({"constraints": {5: "nonnegative"}}, "no constrained mode 5"),
        (
            {"constraints": {0: "unimodal"}, "fixed": [0]},
            "is fixed, so it cannot also be 'unimodal'",
        ),
        ({"fixed": [0]}, "take their factors from init"),
        ({"fixed": [0], "init": (None, [np.zeros((8, 3)), None, None])}, "column of zeros"),
        ({"constraints": "orthogonal", "rank": 7}, "Mode 2 has size 6"),
        ({"constraints": "nonnegative", "x": 1j * PEAKS}, "needs real data"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ValueError, match=message):
        polyad.cp(**{"x": PEAKS, "rank": 3} | options)


def test_a_negative_strength():
    with pytest.raises(ValueError, match="strength of Ridge"):
        Ridge(-1)


def test_a_list_is_not_one_constraint_for_each_mode():
    with pytest.raises(ValueError, match="use a dict"):
        polyad.cp(PEAKS, 3, constraints=["nonnegative", None, None])


def test_a_fixed_factor_of_extreme_scale():
    start = None, [None, None, 1e-25 * peaks()[2]]
    assert distance(tensor_of(polyad.cp(np.float32(PEAKS), 3, fixed=2, init=start)), PEAKS) < 1e-5
