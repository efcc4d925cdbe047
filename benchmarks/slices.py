"""PARAFAC2 beside TensorLy, MatCoupLy and the parafac2 package, which needs Python 3.13."""

import argparse
import time
import warnings

import numpy as np

import polyad
from benchmarks import workloads


def runs(solve, error, seeds):
    """The time and the error of each."""
    found = []
    for seed in range(seeds):
        start = time.perf_counter()
        model = solve(seed)
        found.append((time.perf_counter() - start, error(model)))
    return np.transpose(found)


def error_of(fitted, slices):
    return np.linalg.norm(np.concat(fitted) - np.concat(slices)) / np.linalg.norm(np.concat(slices))


def our_runs(slices, rank, seeds=5, **options):
    """The median time and error."""
    solve = lambda seed: polyad.parafac2(slices, rank, seed=seed, **options)  # noqa: E731
    return np.median(runs(solve, lambda model: model.info.relative_error, seeds), axis=1)


def free():
    from tensorly.decomposition import parafac2
    from tensorly.parafac2_tensor import parafac2_to_slices

    def compare(name, slices, rank):
        ours, error = our_runs(slices, rank)
        theirs, errors = runs(
            lambda seed: parafac2(slices, rank, random_state=seed),
            lambda model: error_of(parafac2_to_slices(model), slices),
            5,
        )
        print(
            f"{name}, rank {rank}: {ours:.3f} s, {error:.6f}; TensorLy {np.median(theirs):.2f} s a "
            f"start ({np.median(theirs) / ours:.1f}×), {np.median(errors):.6f}; "
            f"best of five {errors.min():.6f} ({theirs.sum() / ours:.0f}×)"
        )

    heights = np.random.default_rng(0).integers(280, 321, 40)
    for rank in 3, 5:
        compare("planted", workloads.planted_slices(heights, 70, rank, 0.1)[0], rank)
    for rank in 2, 3, 4, 5:
        compare("chromatograms", list(workloads.measured("hplc_dad_goldenrod")), rank)


def nonnegative():
    from matcouply.decomposition import parafac2_aoadmm

    def feasible_error(found):
        is_feasible = found[1].satisfied_feasibility_condition
        return error_of(found[0].to_matrices(), slices) if is_feasible else np.inf

    slices, options = (
        list(workloads.goldenrod_window()),
        {"non_negative": True, "return_errors": True},
    )
    for rank in 2, 3, 4:
        ours, error = our_runs(slices, rank, constraints="nonnegative")
        theirs, errors = runs(
            lambda seed, rank=rank: parafac2_aoadmm(slices, rank, random_state=seed, **options),
            feasible_error,
            3,
        )
        print(
            f"nonnegative, rank {rank}: {ours:.3f} s, {error:.6f}; MatCoupLy's best of three "
            f"{theirs.sum():.1f} s ({theirs.sum() / ours:.0f}×), {errors.min():.6f}"
        )


def sparse():
    import anndata
    from parafac2.parafac2 import parafac2_nd
    from scipy.sparse import vstack

    for count, tallest in (30, 2000), (100, 10_000):
        heights = np.random.default_rng(0).integers(1000, tallest, count)
        slices, owners = workloads.single_cells(heights), np.repeat(range(count), heights)
        cells = anndata.AnnData(vstack(slices), {"condition_unique_idxs": owners})
        ours, error = our_runs(slices, 20, 1)
        print(f"{count} slices, {cells.X.nnz:,} cells stored: {ours:.1f} s, {error:.6f}")
        for compress in None, "auto":
            [theirs], [error] = runs(
                lambda seed, given=(cells, 20), c=compress: parafac2_nd(
                    *given, random_state=seed, compress=c
                ),
                lambda found: (1 - found[1]) ** 0.5,
                1,
            )
            print(f"  parafac2, {compress=}: {theirs:.1f} s ({theirs / ours:.1f}×), {error:.6f}")


def many():
    for count in 200, 2000, 20_000:
        heights = np.random.default_rng(0).integers(8, 25, count)
        ours, error = our_runs(workloads.planted_slices(heights, 20, 4, 0.1)[0], 4, 3)
        print(f"{count:,} small slices: {ours:.2f} s, {error:.6f}")


def main():
    parts = {part.__name__: part for part in (free, nonnegative, sparse, many)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=list(parts), default=list(parts))
    warnings.simplefilter("ignore")
    for name in parser.parse_args().only:
        parts[name]()


if __name__ == "__main__":
    main()
