"""Sparse data: a sweep beside GenTen and pyttb, memory at two sizes, and counts beside cp_apr."""

import argparse
import contextlib
import io
import time

import numpy as np
import pyttb

import polyad
from benchmarks import workloads
from benchmarks.measure import watch_memory

SHAPE, NONZEROS, RANK = (20_000, 10_000, 500), 2_000_000, 16


def timed(call):
    start = time.perf_counter()
    with contextlib.redirect_stdout(io.StringIO()):
        result = call()
    return time.perf_counter() - start, result


def as_pyttb(x):
    return pyttb.sptensor(x.coords.T.copy(), x.data[:, None].copy(), x.shape)


def sweeps():
    """The time of a run, less that of a run of one sweep, so that no library's set-up counts."""
    import pygenten

    x = workloads.scattered(SHAPE, NONZEROS)
    tensor = as_pyttb(x)
    held = pygenten.make_gt_sptensor(tensor)
    solvers = {
        "polyad": (21, lambda n: polyad.cp(x, RANK, init="random", tol=0, max_iter=n)),
        "GenTen": (21, lambda n: pygenten.cp_als(held, rank=RANK, maxiters=n, tol=0, printitn=0)),
        "pyttb": (4, lambda n: pyttb.cp_als(tensor, RANK, maxiters=n, stoptol=0, printitn=0)),
    }
    for name, (count, solve) in solvers.items():
        runs = [[timed(lambda: solve(n))[0] for n in (count, 1)] for _ in range(3)]  # noqa: B023
        long, short = np.median(runs, axis=0)
        each = (long - short) / (count - 1)
        print(f"{name}: {1e3 * each:.1f} ms a sweep, {1e3 * (short - each):.0f} ms to set up")


def memory():
    polyad.tucker(small := workloads.scattered((9, 9, 9), 99), 2, tol=0, max_iter=1)
    polyad.cp(small, 2, tol=0, max_iter=1)  # so that loading the kernels is not counted
    for scale in 1, 10:
        x = workloads.scattered(tuple(scale * size for size in SHAPE), scale * NONZEROS)
        for fit, rank in (polyad.cp, RANK), (polyad.tucker, 8):
            peak = watch_memory(None)
            seconds, _ = timed(lambda: fit(x, rank, tol=0, max_iter=5, init="random"))  # noqa: B023
            print(
                f"{fit.__name__}, {x.nnz:,} nonzeros ({x.nbytes / 1e6:.0f} MB): five sweeps in "
                f"{seconds:.2f} s and {peak() / 1e6:.0f} MB more"
            )


def counts():
    x = polyad.read(workloads.data_file("enron_monthly.tns")).data

    def by_pyttb(seed):
        np.random.seed(seed)  # noqa: NPY002 (pyttb draws from the global state)
        model = pyttb.cp_apr(as_pyttb(x), 5, printitn=0)[0]
        return polyad.CP(model.weights, model.factor_matrices)

    def deviance(model):
        rates = model.weights @ np.prod([factor.sum(axis=0) for factor in model.factors], axis=0)
        return 2 * (np.sum(x.data * np.log(x.data / model.at(*x.coords)) - x.data) + rates)

    solvers = {"polyad": lambda s: polyad.cp(x, 5, loss="poisson", seed=s), "pyttb": by_pyttb}
    for name, solve in solvers.items():
        seconds, models = zip(*(timed(lambda: solve(s)) for s in range(5)), strict=True)  # noqa: B023
        print(
            f"{name}: {np.median(seconds):.2f} s (first call {seconds[0]:.2f} s), deviances "
            f"{sorted(round(deviance(model)) for model in models)}"
        )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (sweeps, memory, counts)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=list(parts), default=list(parts))
    for name in parser.parse_args().only:
        parts[name]()
