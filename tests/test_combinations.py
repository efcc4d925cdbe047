"""Every fit × kind of data × constraint × backend × dtype does what the manual's table says."""

import contextlib
import functools
import itertools
from pathlib import Path

import dask.array as da
import numpy as np
import pytest
import sparse

import polyad
from tests.cells import DTYPES, Cell, host
from tests.oracles import distance, is_unimodal, low_rank, noisy, with_holes

SHAPE = (7, 7, 6)
BRIEF = {"max_iter": 4, "starts": 2}
FITS = {
    "`cp`": functools.partial(polyad.cp, **BRIEF),
    "`cp`, Poisson": functools.partial(polyad.cp, loss="poisson", **BRIEF),
    "`cp`, Bernoulli": functools.partial(polyad.cp, loss="bernoulli", **BRIEF),
    "`tucker`": functools.partial(polyad.tucker, **BRIEF),
    "`hosvd`": polyad.hosvd,
    "`rescal`": functools.partial(polyad.rescal, **BRIEF),
    "`parafac2`": functools.partial(polyad.parafac2, **BRIEF),
    "`tensor_train`": polyad.tensor_train,
}
CONSTRAINTS = {
    "F": (None, lambda f, blur: True),
    "N": ("nonnegative", lambda f, blur: f.min() >= 0),
    "U": ("unimodal", lambda f, blur: all(map(is_unimodal, f.T))),
    "O": ("orthogonal", lambda f, blur: abs(f.conj().T @ f - np.eye(2)).max() < blur),
    "S": ("simplex", lambda f, blur: f.min() >= 0 and abs(f.sum(axis=0) - 1).max() < blur),
    "P": (polyad.Ridge(0.1), lambda f, blur: True),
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
SHARES = {"numpy": 0.15, "torch": 0.08, "jax": 0.006}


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
    rng, cases = np.random.default_rng(0), []
    everything = metafunc.config.getoption("every_combination")
    for (fit, kind), letter, library, dtype in itertools.product(
        TABLE, CONSTRAINTS, SHARES, DTYPES
    ):
        is_plain, seed = (library, dtype) == ("numpy", "float64"), int(rng.integers(1000))
        if everything or is_plain or seed < 1000 * SHARES[library]:
            cell = Cell(library, "cpu", dtype)
            cases.append(
                pytest.param(fit, kind, letter, cell, seed, id=f"{fit}-{kind}-{letter}-{cell}")
            )
    metafunc.parametrize(("fit", "kind", "letter", "place", "seed"), cases)


def values_for(fit, kind, cell, seed):
    x = noisy(low_rank(cell, SHAPE, 2, seed), 0.2, seed)
    if "Poisson" in fit or "Bernoulli" in fit:
        x = np.round(abs(x)) if "Poisson" in fit else x.real > 0
    return (with_holes(x, 0.2, seed) if "NaN" in kind or "missing" in kind else x).astype(
        cell.dtype
    )


def given(x, kind, cell, seed):
    if "sparse" in kind:
        return sparse.COO.from_numpy(x, fill_value=np.nan if "missing" in kind else 0), {}
    if "chunked" in kind:
        return da.from_array(x, (3, 4, 6)), {}
    weights = np.random.default_rng(seed).uniform(0.2, 3, SHAPE)
    return cell.array(x), {"cell_weights": weights} if "weights" in kind else {}


@pytest.mark.filterwarnings("ignore::polyad.ConvergenceWarning", "ignore:.*weight zero")
def test_a_true_result_or_a_named_refusal(fit, kind, letter, place, seed):
    (constraint, holds), x = CONSTRAINTS[letter], values_for(fit, kind, place, seed)
    data, options = given(x, kind, place, seed)
    options |= {"constraints": {0: constraint}} if constraint else {}
    needs_real = letter in "NUS" or "," in fit
    works = letter in TABLE[fit, kind] and not (place.is_complex and needs_real)
    names = [words for part, words in WORDS.items() if part in kind + place.dtype]
    names += [f"constraints|{constraint}".replace("(strength=0.1)", "")] if constraint else []
    refusal = pytest.raises((TypeError, ValueError), match="|".join(names) or None)
    with contextlib.nullcontext() if works else refusal, polyad.use_backend(place.library):
        model = FITS[fit](data, 2, **options)
    if works:
        blur = 1e-4 if place.single else 1e-8
        assert place.holds(model._arrays()[-1])
        model = model.to("numpy")
        expected = np.asarray(model.expected() if "cp" in fit else model.to_tensor())
        assert model.info.relative_error == pytest.approx(distance(expected, host(x)), abs=blur)
        assert model.info.relative_error < 1.01
        assert constraint is None or holds(model.factors[0], blur)
