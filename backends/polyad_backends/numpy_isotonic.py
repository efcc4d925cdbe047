"""Prefix isotonic regression for NumPy in linear time, by pooling adjacent violators."""

import numpy as np

from polyad.backend import Array
from polyad_backends.numba_loops import compiled_loop


@compiled_loop
def rising_prefixes(values: Array, weights: Array, nonnegative: bool) -> tuple[Array, Array]:
    """The last level of each prefix's rising fit, and what the first 0, 1, … entries explain."""
    batch, size = values.shape
    levels, gains = np.empty_like(values), np.zeros((batch, size + 1), values.dtype)
    starts, means, masses = np.empty(size, np.int64), np.empty(size), np.empty(size)
    for row in range(batch):
        for end in range(size):
            start, mean, mass = end, np.float64(values[row, end]), np.float64(weights[row, end])
            while start and means[start - 1] >= mean:
                mass += masses[start - 1]
                mean += (means[start - 1] - mean) * masses[start - 1] / (mass or 1.0)
                start = starts[start - 1]
            starts[end], means[end], masses[end] = start, mean, mass
            level = levels[row, end] = max(mean, 0.0) if nonnegative else mean
            gains[row, end + 1] = gains[row, start] + mass * level**2
    return levels, gains
