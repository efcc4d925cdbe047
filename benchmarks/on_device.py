"""Single-precision timings on one device, with the data made there: LIBRARY DEVICE SIZE."""

import functools
import shutil
import subprocess
import sys
import time
import warnings

import numpy as np
import tensorly

import polyad
from benchmarks.measure import error_of, on_host, to_numpy
from benchmarks.peers import TUNED, tensorly_cp, tensorly_hals, tensorly_masked, tensorly_tucker
from benchmarks.workloads import collinear_factors, planted_slices
from polyad.backend import Placement


def main(library, device, size):
    backend, device = Placement.named(library, device)
    xp, rng = backend.xp, np.random.default_rng(0)

    def place(values):
        return backend.place(np.asarray(values, np.float32), device)

    if shutil.which("nvidia-smi"):
        subprocess.run(["nvidia-smi", "-L"], check=False)
    square = place(rng.standard_normal((4 * size, 4 * size)))
    a, b = (place(rng.standard_normal((size, size))) for _ in range(2))
    with backend.precision(a), tensorly.backend_context({"torch": "pytorch"}.get(library, library)):
        x = xp.sin(100 * a[:, :, None] * b[None, :, :])  # as good as noise
        read, product = seconds(lambda: xp.sum(x)), seconds(lambda: (square @ square)[0, 0])
        gigabytes, gigaflops = 4e-9 * size**3 / read, 128e-9 * size**3 / product
        say(f"ceilings: {gigabytes:.0f} GB/s, {gigaflops:.0f} GFLOP/s")

        rank, plain = min(32, size // 4), {"init": "random", "tol": 0}
        floor = 2 * max(read, product * rank / 64)
        ours = seconds(lambda: polyad.cp(x, rank, max_iter=24, **plain).weights) / 24
        peer = seconds(lambda: tensorly_cp(rank, n_iter_max=4, **plain)(x, 0)[1][0], runs=1) / 4
        say(
            f"sweep {size}^3 rank {rank}: polyad {1e3 * ours:.2f} ms, "
            f"TensorLy {1e3 * peer:.2f} ms, two passes at the ceilings {1e3 * floor:.2f} ms"
        )

        side = max(size // 4, 12)

        def noisy(signal):
            noise = x[:side, :side, :side]
            return signal + 0.05 * polyad.algebra.norm(signal) / polyad.algebra.norm(noise) * noise

        def planted(factors):
            return noisy(polyad.CP(None, [place(factor) for factor in factors]).to_tensor())

        y, positive = (
            planted(collinear_factors((side,) * 3, 10, 0.5, rng)),
            planted(rng.random((3, side, 10)) ** 2),
        )
        holed = xp.where(place(rng.random((side,) * 3)) < 0.3, xp.nan, y)
        nonnegative = functools.partial(polyad.cp, constraints="nonnegative")
        slices = [place(each) for each in planted_slices([side] * 40, side, 5, 0.05)[0]]
        rows = [
            ("tucker", y, polyad.tucker, tensorly_tucker([10] * 3, init="random")),
            ("cp", y, polyad.cp, tensorly_cp(10, **TUNED)),
            ("masked cp", holed, polyad.cp, tensorly_masked("parafac", 10, **TUNED)),
            ("nonnegative cp", positive, nonnegative, tensorly_hals(10, init="random")),
        ]
        # All of polyad's rows come first, so that a slow peer cannot use up their time.
        for name, data, fit, _ in rows:
            report(f"{name} {side}^3 rank 10, polyad", lambda f=fit, z=data: f(z, 10), data, 2)
        report(
            f"parafac2 40 x {side}^2 rank 5, polyad", lambda: polyad.parafac2(slices, 5), slices, 2
        )
        for name, data, _, peer in rows:
            report(f"{name} {side}^3 rank 10, TensorLy tuned", lambda f=peer, z=data: f(z, 0), data)
        peer = functools.partial(tensorly.decomposition.parafac2, slices, 5, random_state=0)
        report(f"parafac2 40 x {side}^2 rank 5, TensorLy", peer, slices)


def report(name, solver, x, runs=1):
    """The time of each run, of which the first compiles, and the error."""
    times = []
    for _ in range(runs):
        start = time.perf_counter()
        head, factors, *projections = solver()
        model = on_host((head, factors))
        times.append(f"{1e3 * (time.perf_counter() - start):.1f} ms")
    if projections:
        weights, (scores, blueprint, columns) = model
        pairs = zip(map(to_numpy, projections[0]), scores * weights, strict=True)
        fitted = np.concat([turn @ blueprint * own @ columns.T for turn, own in pairs])
        stack = np.concat(list(map(to_numpy, x)))
        error = np.linalg.norm(stack - fitted) / np.linalg.norm(stack)
    else:
        error = error_of(model, to_numpy(x))
    say(f"{name}: {', then '.join(times)} at error {error:.6f}")


def seconds(function, runs=3):
    """The median time after a first call. Fetching the result waits for the device."""
    times = []
    for _ in range(runs + 1):
        start = time.perf_counter()
        to_numpy(function())
        times.append(time.perf_counter() - start)
    return np.median(times[1:])


def say(line):
    print(line, flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]))
