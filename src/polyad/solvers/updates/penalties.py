"""Penalties on CP components, in a form that no rescaling between modes can change.

Each is charged on a mode's factor times the weights, with the other factors at unit norm. So a
penalty on one mode also weighs on the norms of the others, and their updates account for it.
"""

from collections.abc import Sequence
from typing import NamedTuple

from polyad.backend import Array, namespace
from polyad.kernels.arrays import precision, product, total
from polyad.kernels.norm import row_norms
from polyad.solvers.updates.constraint import Constraints


class Strengths(NamedTuple):
    """What one mode's update pays, by component ``(starts, rank, 1)``; None for nothing."""

    ridge: Array | None = None
    l1: Array | None = None
    smooth: Array | None = None


def strengths(factors: Sequence[Array], constraints: Constraints, mode: int) -> Strengths:
    """The penalties as they bear on `mode` while the other factors stand still."""
    if constraints.units is None:
        return Strengths()
    quadratic, linear = (constraints.units[:, k, None, None] for k in range(2))
    norms = [row_norms(factor) for factor in factors]

    def size(*skipped: int) -> Array:
        return product([n for m, n in enumerate(norms) if m not in skipped] or [1.0])

    ridge = quadratic * sum(c.ridge for c in constraints.modes) * size(mode) ** 2
    for other, (factor, c) in enumerate(zip(factors, constraints.modes, strict=True)):
        if other != mode and c.smooth:
            ridge = ridge + quadratic * c.smooth * roughness(factor) * size(mode, other) ** 2
        if other != mode and c.l1:  # a norm is at most the parabola that touches it here
            touch = 2 * norms[mode] + precision(factor).tiny ** 0.5
            ridge = ridge + linear * c.l1 * _l1_norms(factor) * size(mode, other) / touch
    own = constraints.modes[mode]
    return Strengths(
        ridge,
        linear * own.l1 * size(mode) if own.l1 else None,
        quadratic * own.smooth * size(mode) ** 2 if own.smooth else None,
    )


def penalty(factors: Sequence[Array], constraints: Constraints) -> Array:
    """The sum of all penalties, for each start."""
    if constraints.units is None:
        return 0.0
    quadratic, linear = (constraints.units[:, k, None, None] for k in range(2))
    norms = [row_norms(factor) for factor in factors]
    terms = []
    for mode, (factor, c) in enumerate(zip(factors, constraints.modes, strict=True)):
        size = product(n for m, n in enumerate(norms) if m != mode)
        squares = c.ridge * norms[mode] ** 2 + c.smooth * roughness(factor)
        terms.append(quadratic * squares * size**2 + linear * c.l1 * _l1_norms(factor) * size)
    return namespace(norms[0]).sum(total(terms), axis=(1, 2))


def roughness(rows: Array) -> Array:
    """The sum of squared differences between neighbours, with the last axis kept."""
    return row_norms(rows[..., 1:] - rows[..., :-1]) ** 2


def bend(rows: Array) -> Array:
    """Half the gradient of `roughness`."""
    padded = namespace(rows).concat([rows[..., :1], rows, rows[..., -1:]], axis=-1)
    return 2 * rows - padded[..., :-2] - padded[..., 2:]


def _l1_norms(rows: Array) -> Array:
    xp = namespace(rows)
    return xp.sum(xp.abs(rows), axis=-1, keepdims=True)
