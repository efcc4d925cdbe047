"""How often `select_rank` finds a planted rank, under noise that is not white."""

import argparse
import itertools
import re
import time
import warnings
from typing import NamedTuple

import numpy as np
from scipy.signal import lfilter

import polyad
from benchmarks.workloads import collinear_factors, from_factors

NOISES = ["white", "autocorrelated", "heavy-tailed", "uneven", "Poisson", "smooth in two modes"]
CELLS = {"complete": 0, "fibres missing": 1 / 3, "half missing": 0.5}
COMPONENTS = ["equal", "nonnegative", "collinear", "100 apart", "none"]


class Family(NamedTuple):
    noise: str
    components: str
    cells: str

    def __str__(self):
        return ", ".join(self)


FAMILIES = [Family(*each) for each in itertools.product(NOISES, COMPONENTS, CELLS)]


def problem(family, seed):
    """A tensor, its rank, and the options with which a user would fit it."""
    rng = np.random.default_rng([seed, FAMILIES.index(family)])
    rank, shape = int(rng.integers(2, 6)), tuple(rng.integers(20, 41, size=3))
    make = counts if family.noise == "Poisson" else measurements
    x, options = make(family, shape, rank, rng)
    x[rng.random(shape[: 2 if "fibres" in family.cells else 3]) < CELLS[family.cells]] = np.nan
    return x, rank * (family.components != "none"), options


def measurements(family, shape, rank, rng):
    factors = [rng.standard_normal((size, rank)) for size in shape]
    weights, level, options = np.ones(rank), 0.15, {}
    if family.components == "nonnegative":
        factors, options = [each**2 for each in factors], {"constraints": "nonnegative"}
    elif family.components == "collinear":
        factors, level = collinear_factors(shape, rank, 0.7, rng), 0.1
    elif family.components == "100 apart":
        weights, level = np.geomspace(1, 0.01, rank), 1e-3
    signal = from_factors([each / np.linalg.norm(each, axis=0) for each in factors], weights)
    noise = noise_of(family.noise, shape, rng)
    noise *= level * np.linalg.norm(signal) / np.linalg.norm(noise)
    return noise + signal * (family.components != "none"), options


def noise_of(kind, shape, rng):
    """Correlation or uneven slices lie along any one mode."""
    white, mode = rng.standard_normal(shape), rng.integers(3)
    if kind == "autocorrelated":
        return autocorrelated(white, mode, 0.9)
    if kind == "smooth in two modes":
        return autocorrelated(autocorrelated(white, mode, 0.7), mode - 1, 0.7)
    if kind == "uneven":
        return white * rng.lognormal(size=[n if m == mode else 1 for m, n in enumerate(shape)])
    return rng.standard_t(3, shape) if kind == "heavy-tailed" else white


def autocorrelated(white, mode, coefficient):
    np.moveaxis(white, mode, 0)[0] /= np.sqrt(1 - coefficient**2)  # so that it is stationary
    return lfilter([1], [1, -coefficient], white, axis=mode)


def counts(family, shape, rank, rng):
    """The mean count is 2 or, for "nonnegative", 0.5. Weak components need more."""
    factors = [rng.gamma(0.7, size=(size, rank + 1)) for size in shape]
    factors = [f[:, 1:] + 0.5 * (family.components == "collinear") * f[:, :1] for f in factors]
    weights = np.geomspace(1, 0.01 if family.components == "100 apart" else 1, rank)
    rates = from_factors([each / each.mean(axis=0) for each in factors], weights)
    rates = np.ones(shape) if family.components == "none" else rates
    mean = {"nonnegative": 0.5, "collinear": 10, "100 apart": 200}.get(family.components, 2)
    return rng.poisson(mean * rates / rates.mean()).astype(float), {"loss": "poisson"}


def attempt(family, seed):
    """The study of two ranks more than were planted, and the planted rank."""
    x, rank, options = problem(family, seed)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return polyad.select_rank(x, range(1, rank + 3), seed=seed, **options), rank


def main(argv=None):
    parser = argparse.ArgumentParser(prog="python -m benchmarks.ranks", description=__doc__)
    parser.add_argument("--seeds", type=int, default=20, help="for each family")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--only", default="", help="a pattern that family names must match")
    options = parser.parse_args(argv)
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    for family in (each for each in FAMILIES if re.search(options.only, str(each))):
        start, studies = time.perf_counter(), [attempt(family, seed) for seed in seeds]
        misses = [
            f"{seed}: {study.rank} for {rank}{', clear' * study.is_clear};"
            for seed, (study, rank) in zip(seeds, studies, strict=True)
            if study.rank != rank
        ]
        clear = sum(study.is_clear and study.rank == rank for study, rank in studies)
        each = (time.perf_counter() - start) / len(seeds)
        right = f"{len(seeds) - len(misses):3} of {len(seeds)}, {clear:3} clear"
        print(f"{family!s:48}{right}{each:6.2f} s ", *misses, flush=True)


if __name__ == "__main__":
    main()
