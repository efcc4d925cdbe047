"""The tensor train beside TensorLy, with medians over five seeds."""

import time
import warnings

import numpy as np
import tensorly
from tensorly.decomposition import tensor_train

import polyad
from benchmarks import workloads

TRAINS = [((40,) * 4, 10), ((20,) * 5, 10), ((12,) * 6, 8), ((8,) * 7, 8), ((6,) * 8, 6)]


def five_runs(solve, rebuild, x):
    """Their times and their errors."""
    runs = []
    for seed in range(5):
        start = time.perf_counter()
        model = solve(seed)
        seconds = time.perf_counter() - start
        runs.append((seconds, np.linalg.norm(rebuild(model) - x) / np.linalg.norm(x)))
    return np.transpose(runs)


def compare_trains(shape, rank):
    x = workloads.planted_train(shape, rank, 0.05)
    (ours, errors), (theirs, rivals) = (
        np.median(five_runs(lambda _, fit=fit: fit(x, rank), tensorly.tt_to_tensor, x), axis=1)
        for fit in (polyad.tensor_train, tensor_train)
    )
    print(
        f"train {shape[0]}^{len(shape)} rank {rank}: {1e3 * ours:.1f} ms, error {errors:.8f}; "
        f"TensorLy {1e3 * theirs:.0f} ms ({theirs / ours:.1f}×), error {rivals:.8f}",
        flush=True,
    )


def main():
    warnings.simplefilter("ignore")
    for shape, rank in TRAINS:
        compare_trains(shape, rank)


if __name__ == "__main__":
    main()
