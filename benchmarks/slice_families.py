"""Planted PARAFAC2 problems of 8 to 30 slices with unequal heights. The tests use them too."""

import itertools
import warnings

import numpy as np

import polyad
from benchmarks.families import Family
from benchmarks.workloads import planted_peaks, planted_slices

CELLS = ["complete", "random holes", "cell weights"]
KINDS = [
    ("free", "positive scores"),
    ("free", "mixed signs"),
    ("free", "peaks"),
    ("nonnegative", "peaks"),
    ("unimodal", "peaks"),
    ("nonnegative profiles", "mixed signs"),
]
CONSTRAINTS = {
    "free": None,
    "nonnegative": "nonnegative",
    "unimodal": ["nonnegative", "unimodal"],
    "nonnegative profiles": {1: "nonnegative"},
}
FAMILIES = [Family("parafac2", cells, *kind) for cells, kind in itertools.product(CELLS, KINDS)]


def attempt(family, seed, dtype="float64"):
    """The default fit, and its loss over that of the planted model or of a fit started there."""
    rng = np.random.default_rng([seed, FAMILIES.index(family)])
    rank, slices, truth = planted(family, rng)
    weights = [cell_weights(family.cells, each.shape, rng) for each in slices]
    options = {"constraints": CONSTRAINTS[family.constraint], "seed": seed}
    options |= {"cell_weights": weights} if family.cells == "cell weights" else {}
    given = [np.where(w > 0, x, np.nan).astype(dtype) for x, w in zip(slices, weights, strict=True)]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        fits = [polyad.parafac2(given, rank, init=init, **options) for init in ("auto", truth)]
    x, weights = np.concat(slices), np.concat(weights)
    ours, *others = (np.sum(weights * (x - np.concat(m.to_slices())) ** 2) for m in (*fits, truth))
    return fits[0], ours / min(others)


def planted(family, rng):
    """A rank from 2 to 5, slices with noise from 0.001 to 0.1, and their model."""
    rank = int(rng.integers(2, 6))
    heights = rng.integers(40, 81, rng.integers(8 if rank < 4 else 14, 31))
    given = heights, int(rng.integers(15, 41)), rank, 10 ** rng.uniform(-3, -1), rng
    is_signed = family.components == "mixed signs"
    if family.constraint == "free" and family.components != "peaks":
        slices, truth = planted_slices(*given, signed=is_signed)
        return rank, slices, polyad.PARAFAC2(*truth)
    slices, (weights, (scores, *others), turns) = planted_peaks(*given)
    signs = rng.choice([-1, 1], scores.shape) if is_signed else 1
    clean, truth = (polyad.PARAFAC2(weights, [s, *others], turns) for s in (scores, signs * scores))
    triples = zip(slices, clean.to_slices(), truth.to_slices(), strict=True)
    return rank, [x - old + new for x, old, new in triples], truth


def cell_weights(cells, shape, rng):
    """How much each cell counts, with 0 for a missing one."""
    if cells == "cell weights":
        return 10 ** rng.uniform(-2, 0, shape)
    return rng.random(shape) > 0.3 if cells == "random holes" else np.ones(shape)
