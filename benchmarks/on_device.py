"""Single-precision timings on one device, with the data made there: LIBRARY DEVICE SIZE."""

import shutil
import subprocess
import sys
import time
import warnings

import numpy as np
import tensorly

import polyad
from benchmarks.measure import to_numpy
from benchmarks.peers import TUNED, tensorly_cp, tensorly_tucker
from benchmarks.workloads import collinear_factors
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
        factors = [place(f) for f in collinear_factors((side,) * 3, 10, 0.5, rng)]
        signal, noise = polyad.CP(None, factors).to_tensor(), x[:side, :side, :side]
        y = signal + 0.05 * polyad.algebra.norm(signal) / polyad.algebra.norm(noise) * noise
        compare(f"tucker {side}^3", y, polyad.tucker, tensorly_tucker([10] * 3, init="random"))
        compare(f"cp {side}^3", y, polyad.cp, tensorly_cp(10, **TUNED))


def compare(name, x, fit, peer):
    kind, parts = type(fit(x, 10)), []  # the first call compiles
    for solver in lambda: fit(x, 10), lambda: peer(x, 0):
        start = time.perf_counter()
        head, factors = solver()
        to_numpy(factors[0])
        elapsed = time.perf_counter() - start
        error = polyad.algebra.norm(kind(head, factors).to_tensor() - x) / polyad.algebra.norm(x)
        parts.append(f"{1e3 * elapsed:.1f} ms at error {float(error):.6f}")
    say(f"{name} rank 10: polyad {parts[0]}, TensorLy tuned {parts[1]}")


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
