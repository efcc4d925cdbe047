"""Time and memory per cell, from 200³ to ten times as many cells."""

import polyad
from benchmarks.measure import measure
from benchmarks.workloads import planted

SOLVERS = {
    "cp": lambda x, seed: polyad.cp(x, 10, seed=seed),
    "tucker": lambda x, seed: polyad.tucker(x, 10, seed=seed),
}


def main():
    for side in 200, 293, 431:
        x = planted((side,) * 3, 10, 0.9, 0.05)
        for name, solver in SOLVERS.items():
            result = measure(solver, x, x, runs=3, budget=0)
            print(
                f"{name:7}{side}^3 {1e3 * result.seconds:6.0f} ms "
                f"{1e9 * result.seconds / x.size:5.1f} ns a cell, "
                f"extra memory {result.extra_bytes / x.nbytes:.2f} × x"
            )


if __name__ == "__main__":
    main()
