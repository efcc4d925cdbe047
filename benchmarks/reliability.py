"""How often a default fit is at least as good as the model planted in a random problem."""

import argparse
import re
import time
import warnings

import numpy as np

import polyad
from benchmarks import families, slice_families
from benchmarks.families import FAMILIES, FOUND
from benchmarks.measure import error_of, on_host
from benchmarks.peers import TUNED, tensorly_cp
from benchmarks.workloads import planted_for_selection, random_planted_problem

SOLVERS = {
    "polyad": lambda x, rank: polyad.cp(x, rank),
    "TensorLy default": lambda x, rank: tensorly_cp(rank)(x, 0),
    "TensorLy tuned": lambda x, rank: tensorly_cp(rank, **TUNED)(x, 0),
}


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=100, help="for each family")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--only", default="", help="a pattern that family names must match")
    parser.add_argument("--dtype", default="float64", choices=["float32", "float64"])
    parser.add_argument("--plain", action="store_true", help="plain CP of many shapes, with peers")
    parser.add_argument("--solvers", nargs="+", default=list(SOLVERS), choices=list(SOLVERS))
    options = parser.parse_args(argv)
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    if options.plain:
        return plain(options.solvers, seeds)
    known = FAMILIES + slice_families.FAMILIES
    return table([f for f in known if re.search(options.only, str(f))], seeds, options.dtype)


def table(chosen, seeds, dtype):
    """A line for each family. A miss shows its seed, its loss over the planted one, and status."""
    total = 0
    for family in chosen:
        source = slice_families if family.model == "parafac2" else families
        start, fits = time.perf_counter(), [source.attempt(family, s, dtype) for s in seeds]
        pairs = zip(seeds, fits, strict=True)
        misses = [
            f"{s}: {ratio:.3g} {m.info.status}" for s, (m, ratio) in pairs if not ratio <= FOUND
        ]
        each, total = (time.perf_counter() - start) / len(seeds), total + len(misses)
        print(
            f"{family!s:50}{len(seeds) - len(misses):4} of {len(seeds)}{each:6.2f} s ",
            *misses,
            flush=True,
        )
    print(f"{total} misses in {len(chosen) * len(seeds)} fits")


def plain(solvers, seeds):
    for name in solvers:
        found, seconds = np.transpose([attempt(SOLVERS[name], seed) for seed in seeds])
        print(
            f"{name:18} as good as planted in {found.sum():.0f} of {len(seeds)}; "
            f"median {np.median(seconds):.3f} s, total {seconds.sum():.0f} s",
            flush=True,
        )
    problems = map(planted_for_selection, seeds)
    right = sum(polyad.select_rank(x, range(1, rank + 3)).rank == rank for x, rank in problems)
    print(f"select_rank finds the planted rank in {right} of {len(seeds)}")


def attempt(solver, seed):
    x, rank, planted_error = random_planted_problem(seed)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        start = time.perf_counter()
        model = on_host(solver(x, rank))
        seconds = time.perf_counter() - start
    return error_of(model, x) <= planted_error, seconds


if __name__ == "__main__":
    main()
