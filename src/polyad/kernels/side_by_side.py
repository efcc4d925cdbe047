"""Many tiny matrices, ``(batch, rank, rank, entries)``, for which LAPACK's calls cost too much."""

from polyad.backend import Array, kernel, namespace
from polyad.kernels.arrays import at_least, eye, precision


@kernel("by_entry")
def by_entry_product(matrices: Array, rows: Array) -> Array:
    """Each matrix times its column of ``rows (batch, rank, entries)``."""
    return namespace(rows).sum(matrices * rows[:, None, ...], axis=2)


def inverses(grams: Array, kept: Array) -> Array:
    """Roughly the inverse of each real Gram matrix, within the rows that are `kept` with a 1.

    This is the sweep operator (Goodnight 1979), on matrices that are scaled to a unit diagonal.
    """
    xp, limits, identity = namespace(grams), precision(grams), eye(grams.shape[1], grams)[..., None]
    scales = kept / xp.sqrt(xp.sum(grams * identity, axis=2) + limits.tiny)
    scales = scales[:, :, None, :] * scales[:, None, :, :]
    swept = grams * scales + limits.ridge * identity
    for k in range(grams.shape[1]):
        pivot, row = at_least(swept[:, k, k, :], limits.ridge), swept[:, k, ...] - identity[k, ...]
        swept -= (row * (kept[:, k, :] / pivot)[:, None, :])[:, :, None, :] * row[:, None, :, :]
    return (2 * identity - swept) * scales
