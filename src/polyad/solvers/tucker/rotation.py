"""Other bases of a factor's span: those with simple structure, and those that suit a constraint."""

import numpy as np

from polyad.backend import Array, compiled, namespace, repeat
from polyad.constraints.combined import Combined
from polyad.constraints.subproblem import Frame
from polyad.data.hosvd import Projection
from polyad.kernels.arrays import conj, eye, gaussian, precision
from polyad.kernels.factorisations import svd
from polyad.kernels.norm import row_norms, row_phases, unit_rows
from polyad.kernels.products import mode_product
from polyad.kernels.solve import row_gram, solve

_MOST_ITERATIONS = 500  # it converges linearly, and a few dozen are usual

_REFINEMENTS, _FEWEST_CANDIDATES = 4, 12
_CANDIDATES, _PROJECTIONS = 64, 10  # for each row of a suited basis; they cost no pass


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


def suited(basis: Array, constraints: Combined, rng: np.random.Generator) -> Array:
    """Independent rows in the span of orthonormal ones, as near as can be to meeting constraints.

    Sweeps cannot turn a basis through a set that is not convex. So random rows alternate between
    the span and the set, and those that end nearest to both are picked in turn.
    """
    batch, rank, _ = basis.shape
    count = max(_CANDIDATES // batch, _FEWEST_CANDIDATES)
    return _suited(basis, constraints, gaussian(rng, (batch, count, rank, rank), basis))


@compiled
def _suited(basis: Array, constraints: Combined, mixtures: Array) -> Array:
    xp, (tensors, rank, size), basis = namespace(basis), basis.shape, basis[:, None, ...]

    def feasible(rows: Array) -> Array:
        flat = xp.reshape(rows, (-1, rank, size))
        return xp.reshape(constraints.feasible(flat, Frame(1.0)), (tensors, -1, rank, size))

    def projected(mixtures: Array) -> Array:
        return unit_rows(feasible(mixtures @ basis) @ conj(basis).mT)

    def miss(mixtures: Array) -> Array:
        return feasible(rows := mixtures @ basis) - rows

    def newton_step(mixtures: Array) -> Array:
        """The projection is linear in pieces, so differences give its exact derivative."""
        own, step, identity = miss(mixtures), precision(basis).eps ** 0.5, eye(rank, basis)
        slopes = xp.stack(
            [(miss(mixtures + step * each) - own) / step for each in identity], axis=3
        )
        # The change is across the row, since shrinking it would lessen any miss.
        slopes = slopes - mixtures[..., None] * own[..., None, :]
        gram = row_gram(slopes) + mixtures[..., None] * mixtures[..., None, :]
        gram = gram + (row_norms(own)[..., None] ** 2 + precision(basis).eps) * identity
        new = unit_rows(mixtures - solve(gram, slopes @ own[..., None])[..., 0])
        return projected(xp.where(row_norms(miss(new)) < row_norms(own), new, mixtures))

    rows = repeat(newton_step, repeat(projected, mixtures, _PROJECTIONS), _REFINEMENTS) @ basis
    misses, left, picked = (
        row_norms(feasible(rows) - rows) + precision(basis).eps ** 0.375,
        rows,
        [],
    )
    for r in range(rank):
        best = xp.argmax(row_norms(left) / misses, axis=1, keepdims=True)[:, :, r : r + 1, :]
        row, new = (xp.take_along_axis(a[:, :, r : r + 1, :], best, axis=1) for a in (rows, left))
        picked.append(row[:, 0, ...])
        left = left - (left @ conj(unit_rows(new)).mT) @ unit_rows(new)
    return xp.concat(picked, axis=1)


@compiled
def in_basis(model: Projection, mode: int, rows: Array) -> Projection:
    """The same model, with other `rows` in place of one mode's orthonormal ones."""
    core, bases = model
    old: Array = bases[mode]
    turn = solve(row_gram(rows), conj(rows) @ old.mT)
    values = mode_product(core.values, turn, core.axes[mode])
    return Projection(core._replace(values=values), (*bases[:mode], rows, *bases[mode + 1 :]))
