"""The components of a CP model: how far they cancel, and their canonical form."""

from collections.abc import Sequence

from polyad.backend import Array, compiled, namespace
from polyad.kernels.arrays import at_least, precision, product, real
from polyad.kernels.norm import row_norms, row_phases

Factors = tuple[Array, ...]
"""For each mode, the components in rows: ``(starts, rank, size)``."""


def cancellation(overlaps: Array) -> Array:
    """How many times larger components are than their sum, in the worst pair or as a whole.

    `overlaps` holds their inner products, ``(starts, rank, rank)``.
    """
    xp = namespace(overlaps)
    limits, overlaps = precision(overlaps), real(overlaps)
    squares = xp.linalg.diagonal(overlaps) + limits.tiny
    norms = xp.sqrt(squares)
    congruence = xp.min(overlaps / norms[:, None, :] / norms[:, :, None], axis=(1, 2))
    whole = (xp.sum(overlaps, axis=(1, 2)) + limits.tiny) / xp.sum(squares, axis=1)
    return 1 / at_least(
        xp.minimum(xp.minimum(1 + congruence, whole), xp.ones_like(whole)), limits.eps
    )


@compiled
def expanded(factors: Sequence[Array], bases: Sequence[Array | None]) -> Factors:
    """The factors of a model of a core, as those of the tensor that the core came from."""
    return tuple(f if b is None else f @ b for f, b in zip(factors, bases, strict=True))


def normalised(factors: Sequence[Array]) -> tuple[Array, Factors]:
    """Weights ``(starts, rank)`` and unit rows. A zero row has no direction, and becomes flat."""
    xp = namespace(factors[0])
    norms = [row_norms(factor) for factor in factors]
    units = (
        xp.where(norm > 0, rows / xp.where(norm > 0, norm, 1.0), rows.shape[-1] ** -0.5)
        for rows, norm in zip(factors, norms, strict=True)
    )
    return product(norms)[..., 0], tuple(units)


def canonical(factors: Sequence[Array]) -> tuple[Array, Factors]:
    """Falling weights and unit rows, for the same model.

    Each row's largest entry is positive, except in the first mode, which takes up the signs.
    """
    xp = namespace(factors[0])
    weights, (first, *others) = normalised(factors)
    phases = [row_phases(rows) for rows in others]
    units = [first * product(phases), *(r / p for r, p in zip(others, phases, strict=True))]
    order = xp.argsort(-weights, axis=1, stable=True)
    return (
        xp.take_along_axis(weights, order, axis=1),
        tuple(xp.take_along_axis(rows, order[..., None], axis=1) for rows in units),
    )
