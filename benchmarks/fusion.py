"""Coupled CP and N-PLS beside TensorLy; and how often coupled and robust fits find the truth."""

import argparse
import time
import warnings

import numpy as np
from scipy.optimize import linear_sum_assignment

import polyad
from benchmarks import workloads

HELD = np.array([[1, 1, 1, 0], [1, 1, 0, 1]])


def timed(solve, runs=3):
    """The median time, and the median of what `solve` gives for each seed."""
    found = []
    for seed in range(runs):
        start, error = time.perf_counter(), solve(seed)
        found.append((time.perf_counter() - start, error))
    return np.median(found, axis=0)


def show(name, ours, theirs):
    print(
        f"{name}: {ours[0]:.3f} s, error {ours[1]:.6f}; TensorLy {theirs[0]:.2f} s "
        f"({theirs[0] / ours[0]:.1f}×), error {theirs[1]:.6f}",
        flush=True,
    )


def coupled():
    import tensorly
    from tensorly.decomposition._cmtf_als import coupled_matrix_tensor_3d_factorization as cmtf

    def compare(shape, columns):
        blocks = [
            x / np.linalg.norm(x) for x in workloads.planted_blocks(shape, columns, HELD, 0.1)[0]
        ]

        def error(models):
            misses = (
                tensorly.cp_to_tensor(tuple(m)) - x for m, x in zip(models, blocks, strict=True)
            )
            return np.sqrt(np.mean([np.sum(each**2) for each in misses]))

        theirs = timed(lambda _: error(cmtf(*blocks, 4, "random", n_iter_max=1000, tol=1e-8)[:2]))
        for sparsity in 1e-3, 0:
            ours = timed(
                lambda seed, s=sparsity: error(
                    polyad.coupled(blocks, 4, sparsity=s, seed=seed).blocks
                )
            )
            show(f"coupled {shape} and {columns}, sparsity {sparsity}", ours, theirs)

    compare((40, 25, 15), 30)
    compare((150, 100, 80), 500)


def npls():
    from tensorly.regression import CP_PLSR

    def compare(name, x, y):
        folds = np.arange(len(y)) % 10

        def theirs(_):
            squares = np.zeros(5)
            for out in (folds == fold for fold in range(10)):
                for rank in range(1, 6):
                    predicted = CP_PLSR(rank).fit(x[~out], y[~out]).predict(x[out])
                    squares[rank - 1] += np.sum((predicted.ravel() - y[out]) ** 2)
            return np.sqrt(squares.min() / len(y))

        ours = timed(lambda _: polyad.npls(x, y, range(1, 6), groups=folds).held_out_errors.min())
        show(f"N-PLS of {name}", ours, timed(theirs, 1))

    data, rng = np.load(workloads.data_file("npls_milk.npz")), np.random.default_rng(0)
    whole = ~np.isnan(data["X"]).any(axis=(1, 2))
    compare("milk", data["X"][whole].astype(float), data["y"][whole].astype(float))
    factors = [rng.standard_normal((size, 4)) for size in (300, 100, 50)]
    x = workloads.with_noise(workloads.from_factors(factors), 1, rng)
    compare("300 × 100 × 50", x, factors[0].sum(axis=1))


def recovery():
    def matches(planted, found):
        return [
            abs((f / np.linalg.norm(f, axis=0)).T @ g) for f, g in zip(planted, found, strict=True)
        ]

    def is_coupled_found(rng):
        noise, shape = 10 ** rng.uniform(-2, -0.7), tuple(rng.integers(15, 50, 3))
        blocks, planted = workloads.planted_blocks(shape, rng.integers(15, 50), HELD, noise, rng)
        model = polyad.coupled(blocks, 4, seed=rng)
        cosines = matches(planted, model.factors)
        order = linear_sum_assignment(cosines[0] + HELD[0][:, None] * cosines[1], maximize=True)[1]
        least = min(np.diag(each[:, order])[HELD[0] == 1].min() for each in cosines[:3])
        return least > 0.99 and (model.shares[:, order][HELD == 0] < 0.01).all()

    def is_robust_found(rng):
        rank, draw = rng.integers(2, 6), rng.choice([rng.random, rng.standard_normal])
        planted = [draw((size, rank)) for size in rng.integers(15, 40, 3)]
        signal = workloads.from_factors(planted)
        x = workloads.with_noise(signal, 10 ** rng.uniform(-3, -1), rng)
        spikes = 50 * np.sqrt(np.mean(signal**2)) * rng.choice([rng.choice([-1, 1]), 1], x.shape)
        model = polyad.cp(
            np.where(rng.random(x.shape) < 0.05, spikes, x), rank, loss="huber", seed=rng
        )
        scores = np.prod(matches(planted, model.factors), axis=0)
        return scores[linear_sum_assignment(scores, maximize=True)].min() > 0.99

    for name, is_found in ("coupled", is_coupled_found), ("Huber", is_robust_found):
        found = sum(is_found(np.random.default_rng(seed)) for seed in range(1000, 1100))
        print(f"{name}: found in {found} of 100", flush=True)


def main():
    parts = {part.__name__: part for part in (coupled, npls, recovery)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=list(parts), default=list(parts))
    warnings.simplefilter("ignore")
    for name in parser.parse_args().only:
        parts[name]()


if __name__ == "__main__":
    main()
