"""Every fit × kind of data × constraint × backend × dtype recovers a planted model, or is refused.

The manual's table says which.
"""

import contextlib
import itertools
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import dask.array as da
import numpy as np
import pytest
import sparse
from scipy.special import expit, xlogy

import polyad
from benchmarks.workloads import from_factors
from polyad.constraints import combined, scaling
from polyad.data.weighted import Weighted
from polyad.losses.poisson import Poisson
from tests.cells import DTYPES, Cell, use_variant
from tests.oracles import congruence, distance, is_unimodal, noisy, with_holes
from tests.own import Largest, StudentT

SHAPE, SUPPORT, NOISE = (16, 16, 12), 11, 0.05
NOISE_SIZE = 0.05  # in each cell, since the planted tensors have a root mean square of about 1


class Loss(NamedTuple):
    """A loss written afresh, and what a planted model must be for the data to show it."""

    option: object
    deviance: Callable
    draw: Callable
    size: float
    ridge: float
    """A strength that shrinks the model by a few per cent."""
    error: float
    """The most that the fitted expected values may differ from the planted ones."""


def _gaussian(mean, rng):
    return noisy(mean, NOISE, rng)


LOSSES = {
    "": Loss(None, lambda x, m: abs(x - m) ** 2, _gaussian, 1, 0.03, 0.06),
    "Poisson": Loss(
        "poisson",
        lambda x, m: 2 * (xlogy(x, x) - xlogy(x, m) - x + m),
        lambda mean, rng: rng.poisson(mean),
        100,
        1.5e-4,
        0.06,
    ),
    "Bernoulli": Loss(
        "bernoulli",
        lambda x, m: 2 * (np.logaddexp(0, m) - x * m),
        lambda odds, rng: rng.random(SHAPE) < expit(odds),
        1.5,
        0.005,
        0.2,
    ),
    "your own loss": Loss(
        StudentT(NOISE_SIZE),
        lambda x, m: 4 * np.log1p((x - m) ** 2 / NOISE_SIZE**2 / 3),
        _gaussian,
        1,
        2,
        0.06,
    ),
}
# Each constraint, and whether a factor meets it. Ridge and Bounds depend on the planted model.
CONSTRAINTS = {
    "N": ("nonnegative", lambda f, blur: f.min() >= 0),
    "U": ("unimodal", lambda f, blur: all(map(is_unimodal, f.T))),
    "O": ("orthogonal", lambda f, blur: abs(f.conj().T @ f - np.eye(2)).max() < blur),
    "S": ("simplex", lambda f, blur: f.min() >= 0 and abs(f.sum(axis=0) - 1).max() < blur),
    "C": (Largest(SUPPORT), lambda f, blur: np.count_nonzero(f, axis=0).max() <= SUPPORT),
}
# What a refusal must name, of whatever is not plain about the combination.
WORDS = {
    "NaN": "missing|every cell",
    "weights": "weights",
    "sparse": "sparse",
    "missing": "missing|every cell",
    "chunked": "chunked",
    "complex": "complex",
}
# The share of the combinations that runs on each library by default. JAX compiles each one.
SHARES = {"numpy": 0.06, "torch": 0.03, "jax": 0.002}
CUPY_SHARE = 0.1  # where it has a device


def table():
    page = Path(__file__).parents[1] / "docs" / "supported.md"
    lines = [line for line in page.read_text("utf-8").splitlines() if line.count("|") > 4]
    (_, *kinds), _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in lines)
    return {
        (fit, kind): cell for fit, *cells in rows for kind, cell in zip(kinds, cells, strict=True)
    }


TABLE = table()


def pytest_generate_tests(metafunc):
    """Each entry of the table at least once, and a seeded share of its backends and dtypes."""
    if "place" not in metafunc.fixturenames:
        return
    rng, cases = np.random.default_rng(0), []
    everything = metafunc.config.getoption("every_combination")
    for (fit, kind), letter, library, dtype in itertools.product(TABLE, "FNUOSPBC", SHARES, DTYPES):
        is_plain, seed = (library, dtype) == ("numpy", "float64"), int(rng.integers(1000))
        if everything or is_plain or seed < 1000 * SHARES[library]:
            case = fit, kind, letter, Cell(library, "cpu", dtype), seed
            cases.append(pytest.param(*case, id="-".join(map(str, case[:4]))))
    for (fit, kind), letter, dtype in itertools.product(TABLE, "FNUOSPBC", DTYPES):
        place, seed = Cell("cupy", "cuda", dtype), int(rng.integers(1000))
        if not place.why_not and (everything or seed < 1000 * CUPY_SHARE):
            case = fit, kind, letter, place, seed
            cases.append(pytest.param(*case, id="-".join(map(str, case[:4]))))
    metafunc.parametrize(("fit", "kind", "letter", "place", "seed"), cases)


def planted(name, loss, letter, cell, rng):
    """Weights and unit factors of rank 2, of which the first meets the constraint at its edge."""
    bump = np.r_[np.hanning(SUPPORT + 2)[1:-1] + 0.1, np.zeros(SHAPE[0] - SUPPORT)]
    first = np.stack([bump, bump[::-1]], axis=1)
    first = np.linalg.qr(first)[0] if letter == "O" and loss.option != "poisson" else first
    others = [cell.random(rng, size, 2) for size in SHAPE[1:]]
    if loss.option == "poisson":
        others = [abs(factor) + 0.2 for factor in others]
    elif loss.option == "bernoulli":  # large log-odds could be told from infinite ones by no data
        others = [np.tanh(2 * factor.real) for factor in others]
    factors = [first, first if name == "rescal" else others[0], others[1]]
    factors = [factor / np.linalg.norm(factor, axis=0) for factor in factors]
    return loss.size * np.sqrt(np.prod(SHAPE)) * np.array([0.8, 0.6]), factors


def given(x, kind, cell, weights):
    if "sparse" in kind:
        return sparse.COO.from_numpy(x, fill_value=np.nan if "missing" in kind else 0), {}
    if "chunked" in kind:
        return da.from_array(x, (8, 16, 12)), {}
    return cell.array(x), {"cell_weights": weights} if "weights" in kind else {}


def check(fit, kind, letter, place, seed):
    name, _, loss = fit.replace("`", "").partition(", ")
    loss, rng = LOSSES[loss], np.random.default_rng(seed)
    sizes, factors = planted(name, loss, letter, place, rng)
    truth = from_factors(factors, sizes)
    x = loss.draw(truth.real if loss.option else truth, rng).astype(place.dtype)
    x = with_holes(x, 0.2, seed) if "NaN" in kind or "missing" in kind else x
    weights = rng.uniform(0.5, 1.5, SHAPE) if "weights" in kind else 1
    data, options = given(x.astype(place.dtype), kind, place, weights)
    top, ridge = abs(factors[0] * sizes).max(), loss.ridge * (letter == "P")
    asked = {"F": None, "P": polyad.Ridge(ridge), "B": polyad.Bounds(0, top)}
    constraint = asked[letter] if letter in asked else CONSTRAINTS[letter][0]
    options |= {"constraints": {0: constraint}} if constraint else {}
    options |= {"loss": loss.option} if loss.option else {}
    options |= {"max_iter": 30} if "chunked" in kind and name in ("cp", "tucker", "rescal") else {}

    works = letter in TABLE[fit, kind]
    works &= not (place.is_complex and (letter in "NUSB" or loss.option is not None))
    names = [words for part, words in WORDS.items() if part in kind + place.dtype]
    names += [f"constraints|{constraint}|Largest"] if constraint else []
    refusal = pytest.raises((TypeError, ValueError), match="|".join(names) or None)
    with contextlib.nullcontext() if works else refusal, polyad.use_backend(place.library):
        model = getattr(polyad, name)(data, 2, **options)
    if not works:
        return
    assert place.holds(model._arrays()[-1])
    model, blur = model.to("numpy"), 1e-4 if place.single else 1e-8
    values, expected = np.asarray(model.to_tensor()), np.asarray(model.expected())
    assert model.info.relative_error == pytest.approx(distance(expected, x), abs=blur)
    assert distance(expected, expit(truth) if loss.option == "bernoulli" else truth) < loss.error
    if name == "cp":
        assert congruence(model.factors, factors) > (0.9 if loss.option == "bernoulli" else 0.995)

    def objective(values, sizes):
        return np.nansum(weights * loss.deviance(x, values)) + ridge * np.sum(sizes**2)

    fitted = model.weights if model.has_components else 0
    assert objective(values, fitted) < objective(truth, sizes)
    if letter in "FP":  # at an optimum, neither a larger model is better nor a smaller one
        for scale in 0.99, 1.01:
            assert objective(values, fitted) < objective(scale * values, scale * fitted)
    elif letter == "B":
        seen = model.factors[0] * model.weights
        assert 0 <= seen.min() < seen.max() <= seen.dtype.type(top)
    else:
        assert CONSTRAINTS[letter][1](model.factors[0], blur)


pytestmark = pytest.mark.filterwarnings("ignore::polyad.ConvergenceWarning")


def test_a_planted_model_or_a_named_refusal(fit, kind, letter, place, seed, monkeypatch):
    use_variant(monkeypatch, place.placement.backend, host_cells=place.host_cells)
    check(fit, kind, letter, place, seed)


FAULTS = {
    "holes are fitted as zeros": (
        ("`cp`", "sparse, absent missing", "F"),
        (Weighted, "equations", lambda data, *asked: data.target.equations(*asked)),
    ),
    "a penalty is dropped": (
        ("`cp`", "dense", "P"),
        (polyad.Ridge, "pose", lambda self, problem: problem),
    ),
    "a constraint is dropped": (
        ("`cp`", "NaN", "U"),
        (
            combined.Demands,
            "update",
            lambda self, *a, update=combined.Demands.update: update(
                combined.Demands(combined.FREE), *a
            ),
        ),
    ),
    "bounds miss the weights": (
        ("`cp`", "dense", "B"),
        (
            scaling,
            "frames",
            lambda rows, *a, frames=scaling.frames: [
                f._replace(sizes=2 * f.sizes) for f in frames(rows, *a)
            ],
        ),
    ),
    "a slope is wrong": (
        ("`tucker`, Poisson", "dense", "F"),
        (
            Poisson,
            "derivatives",
            lambda self, x, m, true=Poisson.derivatives: true(self, 0.97 * x, m),
        ),
    ),
}


@pytest.mark.parametrize(("case", "fault"), FAULTS.values(), ids=FAULTS)
def test_the_check_catches_a_planted_fault(case, fault, monkeypatch):
    check(*case, Cell("numpy", "cpu", "float64"), 0)
    monkeypatch.setattr(*fault)
    with pytest.raises(AssertionError):
        check(*case, Cell("numpy", "cpu", "float64"), 0)
