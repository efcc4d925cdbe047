"""PARAFAC2 and tensor train beside TensorLy, with medians over five seeds."""

import time
import warnings

import numpy as np
import tensorly
from tensorly.decomposition import parafac2, tensor_train
from tensorly.parafac2_tensor import parafac2_to_slices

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


def compare_slices(name, slices, rank):
    def rebuild(model):
        return np.concat(parafac2_to_slices(model))

    x = np.concat(slices)
    ours, errors = five_runs(lambda seed: polyad.parafac2(slices, rank, seed=seed), rebuild, x)
    theirs, rivals = five_runs(lambda seed: parafac2(slices, rank, random_state=seed), rebuild, x)
    took = np.median(ours)
    print(
        f"{name} rank {rank}: {took:.3f} s, error {np.median(errors):.6f}; TensorLy "
        f"{np.median(theirs):.2f} s a start ({np.median(theirs) / took:.1f}×), error "
        f"{np.median(rivals):.6f}; best of five {rivals.min():.6f} ({theirs.sum() / took:.0f}×)",
        flush=True,
    )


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
    heights = np.random.default_rng(0).integers(280, 321, 40)
    for rank in 3, 5:
        compare_slices("planted", workloads.planted_slices(heights, 70, rank, 0.1)[0], rank)
    x = workloads.measured("hplc_dad_goldenrod")
    for rank in 2, 3, 4, 5:
        print(f"CP of the chromatograms: {polyad.cp(x, rank).info.relative_error:.6f}")
        compare_slices("chromatograms", list(x), rank)


if __name__ == "__main__":
    main()
