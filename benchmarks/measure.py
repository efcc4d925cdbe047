"""Time, error and peak memory of one solver, measured in the same way for every library."""

import ctypes
import gc
import re
import sys
import time
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks.workloads import from_factors
from polyad.backend import backend_of


@dataclass(frozen=True)
class Result:
    seconds: float
    first_seconds: float
    error: float
    extra_bytes: float


def measure(solver, x, host, runs, budget=2.0):
    """Medians over at least `runs` seeds, and over up to 15 while `budget` seconds last."""
    times, errors, peaks = [], [], []
    while len(times) < runs or (sum(times) < budget and len(times) < 15):
        peak = watch_memory(x)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            start = time.perf_counter()
            result = on_host(solver(x, len(times)))
            times.append(time.perf_counter() - start)
        peaks.append(peak())
        if len(errors) < max(runs, 3):
            errors.append(error_of(result, host))
    return Result(float(np.median(times)), times[0], float(np.median(errors)), np.median(peaks))


def on_host(result):
    """A result in NumPy. Fetching it also waits for the device."""
    if isinstance(result, list):
        return [on_host(part) for part in result]
    head, factors = result
    return to_numpy(head), [to_numpy(factor) for factor in factors]


def to_numpy(array):
    return backend_of(array).to_host(array)


def error_of(result, x):
    """The relative error on observed cells; for groups, the median of each group's best."""
    if isinstance(result, list):
        return np.median([min(error_of(model, x) for model in group) for group in result])
    model, factors = result
    factors = [factor.astype(float) for factor in factors]
    if model.ndim == 1:
        model = from_factors(factors, model)
    else:
        for factor in factors:
            model = np.tensordot(model, factor, (0, 1))
    seen = ~np.isnan(x)
    return np.linalg.norm((x - model)[seen]) / np.linalg.norm(x[seen])


def watch_memory(x):
    """A function that gives the most bytes in use since now, beyond those in use now."""
    gc.collect()
    if getattr(x, "is_cuda", False):
        cuda = sys.modules["torch"].cuda
        cuda.reset_peak_memory_stats()
        before = cuda.memory_allocated()
        return lambda: cuda.max_memory_allocated() - before
    if sys.platform != "linux" or "cpu" not in str(getattr(x, "device", "cpu")).lower():
        return lambda: np.nan
    ctypes.CDLL(None).malloc_trim(0)  # or freed memory would hide new allocations
    Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
    before = peak_resident_bytes()
    return lambda: peak_resident_bytes() - before


def peak_resident_bytes():
    return 1024 * int(re.search(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[1])


def two_products_seconds(x, columns):
    """Two bare matrix products over `x`, the floor of a sweep that makes two passes."""
    xp = backend_of(x).xp
    matrix = xp.reshape(x, (int(np.prod(x.shape[: x.ndim // 2])), -1))
    left, right = (xp.ones((columns, n), dtype=x.dtype, device=x.device) for n in matrix.shape)
    transposed, times = matrix.mT, []
    for _ in range(7):
        start = time.perf_counter()
        to_numpy((left @ matrix)[0, 0] + (right @ transposed)[0, 0])
        times.append(time.perf_counter() - start)
    return float(np.median(times))
