"""Check and time polyad on a GPU. It needs no network, and polyad need not be installed.

First the device's cells of the parity matrix run, and one that cannot is a failure. Then each
library is timed beside TensorLy and beside the device's own ceilings.
"""

import argparse
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).parents[1]
DTYPES = ["float64", "float32", "complex128", "complex64"]
# These have no cell, or need packages that a GPU machine may lack.
NOT_RUN = ["backends", "device_habits", "docs", "gpu_command", "jax_transforms", "labels"]
NOT_RUN += ["command", "diagnostics", "plots", "reading", "saving", "selection", "sklearn"]
NOT_RUN += ["chunked", "concurrency", "sharded", "rank_evidence", "refits_and_outliers"]
TEST_SECONDS, TIMING_SECONDS = 230, 80  # with three libraries, under eight minutes in all


def main(argv=None):
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--device", default="cuda", help="'cpu' rehearses the command")
    parser.add_argument("--libraries", nargs="+", default=["torch", "jax", "cupy"])
    parser.add_argument("--tests", default="tests", help="a folder or file of tests")
    parser.add_argument("--size", type=int, default=1024, help="the side of the largest tensor")
    parser.add_argument("--out", type=Path, default=Path("gpu-results.json"))
    options = parser.parse_args(argv)

    results = {}

    def record(name, result):
        results[name] = result
        options.out.write_text(json.dumps(results, indent=1) + "\n")
        print(f"{name}: {'ok' if result['ok'] else 'FAILED'}\n{result['output']}\n", flush=True)

    cells = [f"{lib}-{options.device}-{dtype}" for lib in options.libraries for dtype in DTYPES]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for cell, result in zip(cells, pool.map(lambda c: parity(c, options), cells), strict=True):
            record(f"parity {cell}", result)
    for library in options.libraries:
        timing = ["-m", "benchmarks.on_device", library, options.device, str(options.size)]
        record(f"timing {library}", python(timing, TIMING_SECONDS))
    return 0 if all(result["ok"] for result in results.values()) else 1


def parity(cell, options):
    ignored = [f"--ignore=tests/test_{name}.py" for name in NOT_RUN]
    pytest = ["-m", "pytest", options.tests, "--cell", cell, "-q", "--tb=short", *ignored]
    return python([*pytest, "-p", "no:cacheprovider"], TEST_SECONDS, OMP_NUM_THREADS="1")


def python(arguments, seconds, **variables):
    path = [str(ROOT / "src"), str(ROOT / "backends"), os.environ.get("PYTHONPATH", "")]
    variables |= {"PYTHONPATH": os.pathsep.join(path), "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    try:
        done = subprocess.run(
            [sys.executable, *arguments],
            cwd=ROOT,
            env=os.environ | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            timeout=seconds,
        )
        ok, output = done.returncode == 0, done.stdout
    except subprocess.TimeoutExpired as late:
        ok, output = False, (late.stdout or b"") + f"\nStopped after {seconds} s.".encode()
    return {"ok": ok, "output": output.decode(errors="replace")[-20_000:]}


if __name__ == "__main__":
    sys.exit(main())
