"""Other bases of a factor's span: those with simple structure, and those that suit a constraint."""

import numpy as np

from polyad.backend import Array, compiled, namespace, repeat
from polyad.constraints.combined import Combined
from polyad.constraints.subproblem import Frame
from polyad.kernels.arrays import conj, eye, gaussian, precision
from polyad.kernels.factorisations import svd
from polyad.kernels.norm import row_norms, row_phases, unit_rows

_MOST_ITERATIONS = 500  # it converges linearly, and a few dozen are usual
_CANDIDATES, _PROJECTIONS = 64, 30  # for each row of a suited basis; they cost no pass


@compiled
def varimax(factor: Array) -> Array:
    """The unitary rotation of ``factor (batch, size, rank)`` with the most varied squares.

    It gathers each column's weight into few entries (Kaiser 1958).
    """
    xp, limits = namespace(factor), precision(factor)
    scale = xp.linalg.matrix_norm(factor, keepdims=True) + limits.tiny
    factor = factor / scale

    def advance(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        rotation, rotated = carry[0], factor @ carry[0]
        squares = xp.abs(rotated) ** 2
        # Without the shift, the iteration can swing between two rotations.
        shift = xp.mean(squares, axis=(1, 2), keepdims=True) / 2
        slope = rotated * (squares - xp.mean(squares, axis=1, keepdims=True) + shift)
        u, _, vh = svd(conj(factor).mT @ slope)
        return u @ vh, xp.max(xp.abs(u @ vh - rotation))

    identity = xp.zeros_like(factor[:, :1, :]) + eye(factor.shape[2], factor)
    start = identity, xp.max(xp.abs(identity))
    rotation, _ = repeat(advance, start, _MOST_ITERATIONS, lambda carry: carry[1] > limits.eps**0.6)
    return rotation / row_phases((factor @ rotation).mT).mT


@compiled
def suited(basis: Array, constraints: Combined) -> Array:
    """Independent rows in the span of orthonormal ones, as near as can be to meeting constraints.

    Sweeps cannot turn a basis through a set that is not convex. So random rows alternate between
    the span and the set, and those that end nearest to both are picked in turn.
    """
    xp, (tensors, rank, size), basis = namespace(basis), basis.shape, basis[:, None, ...]

    def feasible(rows: Array) -> Array:
        flat = xp.reshape(rows, (-1, rank, size))
        return xp.reshape(constraints.feasible(flat, Frame(1.0)), (tensors, -1, rank, size))

    rows = gaussian(np.random.default_rng(0), (_CANDIDATES, rank, rank), basis) @ basis
    rows = repeat(
        lambda rows: unit_rows(feasible(rows) @ conj(basis).mT) @ basis, rows, _PROJECTIONS
    )
    misses, left, picked = row_norms(feasible(rows) - rows) + precision(basis).eps ** 0.25, rows, []
    for r in range(rank):
        best = xp.argmax(row_norms(left) / misses, axis=1, keepdims=True)[:, :, r : r + 1, :]
        row, new = (xp.take_along_axis(a[:, :, r : r + 1, :], best, axis=1) for a in (rows, left))
        picked.append(row[:, 0, ...])
        left = left - (left @ conj(unit_rows(new)).mT) @ unit_rows(new)
    return xp.concat(picked, axis=1)
