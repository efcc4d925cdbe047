"""TT-SVD and rounding (Oseledets 2011): truncating one bond after another.

What the truncations cut off is mutually orthogonal, so their squared errors add up to the train's.
"""

import functools
from collections.abc import Sequence

import numpy as np

from polyad.backend import Array, backend_of, compiled, namespace, read
from polyad.data import Dense
from polyad.kernels.arrays import conj, eye, precision
from polyad.kernels.factorisations import qr
from polyad.kernels.norm import row_phases, squared_norm
from polyad.kernels.svd import hidden_at_rank
from polyad.solvers.tucker.bounded import is_fine, mode_spectrum, within_bound

Cores = tuple[Array, ...]
"""For each mode, ``(left rank, size, right rank)``."""
Sizes = tuple[int, ...]
Size = Sequence[int] | float
Train = tuple[Cores, Array]

_WEAK = 1, 0.3, 0.1, 0  # shares of the allowed error below which to cut directions, tried in turn


def truncated_train(first: Array, later: Cores, shape: Sizes, squares: Array, size: Size) -> Train:
    """Cores of at most these inner ranks, or within this error, and their squared relative error.

    The tensor is `first` alone, or `first` times the right-orthogonal cores `later`.
    """
    if not isinstance(size, float):
        return _of_ranks(first, later, shape, squares, tuple(size))

    def attempt(allowed: float) -> tuple[Train, float]:
        # Cutting every weak direction gives the lowest ranks, and drops noise at the first bond
        # that meets it. Where that cuts too much, equal shares of the error are certain to do.
        tries = (_within(first, later, shape, squares, allowed, weak) for weak in _WEAK)
        cores, error = next(filter(None, tries))
        rounding = 3 * len(shape) * precision(squares).eps  # of multiplying the cores out
        return (cores, error), (error[0] ** 0.5 + rounding) ** 2

    return within_bound(attempt, size, first)


@compiled
def right_orthogonal(cores: Cores) -> Cores:
    """The same train, with all its size in the first core."""
    xp, result = namespace(cores[0]), list(cores)
    for mode in reversed(range(1, len(cores))):
        left, size, right = result[mode].shape
        q, r = qr(xp.reshape(result[mode], (left, size * right)).mT)
        result[mode] = xp.reshape(q.mT, (-1, size, right))
        result[mode - 1] = result[mode - 1] @ r.mT
    return tuple(result)


@compiled
def _of_ranks(rest: Array, later: Cores, shape: Sizes, squares: Array, ranks: Sizes) -> Train:
    cores: list[Array] = []
    error = 0 * squares
    for mode, limit in enumerate(ranks):
        matrix = _unfolding(rest, cores[-1].shape[2] if cores else 1, shape[mode], squares)
        rank, vectors = min(limit, *matrix.shape), None
        if rank < matrix.shape[0]:
            vectors = matrix.leading_vectors(0, rank, hidden_at_rank(rank)).vectors
        core, rest, lost = _split(matrix, vectors, rank, shape[mode], later[mode : mode + 1])
        cores, error = [*cores, core], error + lost
    return (*cores, _last(rest, shape[-1])), error


def _within(
    rest: Array, later: Cores, shape: Sizes, squares: Array, allowed: float, weak: float
) -> Train | None:
    """Cut directions that hold under a share `weak` of what is allowed, if that is not too much.

    With `weak` at 0, each bond may use an equal share of what the earlier ones have left.
    """
    cores: list[Array] = []
    error = np.zeros(1)
    for mode, size in enumerate(shape[:-1]):
        share = weak * allowed or max(allowed - error[0], 0) / (len(shape) - 1 - mode)
        matrix = _unfolding(rest, cores[-1].shape[2] if cores else 1, size, squares)
        vectors, tails = mode_spectrum(matrix, 0, is_fine(share, squares))
        tails = np.append(read(tails), 0)
        rank = max(1, int(np.sum((-np.diff(tails) if weak else tails) > share)))
        if weak and error[0] + tails[rank] >= allowed:
            return None
        core, rest, lost = _split(matrix, vectors, rank, size, later[mode : mode + 1])
        cores, error = [*cores, core], error + read(lost)
    return (*cores, _last(rest, shape[-1])), error


@compiled
def _unfolding(rest: Array, left: int, size: int, squares: Array) -> Dense:
    return Dense(namespace(rest).reshape(rest, (1, left * size, -1)), (0, 1), squares)


@compiled
def _split(matrix: Dense, vectors: Array, rank: int, size: int, following: Cores) -> Cores:
    """A core, what is left for the later modes, and the share of ‖x‖² that is cut off."""
    xp, rest, lost = namespace(matrix.values), matrix.values, 0 * matrix.squared_norm
    if vectors is None:  # nothing is cut, so any basis will do
        rows = xp.astype(eye(rank, rest), rest.dtype)[None, ...]
    else:
        rows = vectors[:, :rank, :]
        rows = rows / row_phases(rows)
        rest = conj(rows) @ matrix.values
        estimate = matrix.relative(squared_norm(matrix.values) - squared_norm(rest))
        measured = functools.partial(matrix.residual, None, [rows, rest])
        lost = matrix.true_errors(estimate, 1.0, lambda: matrix.relative(measured()))
    core = backend_of(rows).contiguous(xp.reshape(rows.mT, (-1, size, rank)))
    for each in following:
        rest = rest @ xp.reshape(each, (each.shape[0], -1))
    return core, rest, lost


@compiled
def _last(rest: Array, size: int) -> Array:
    return namespace(rest).reshape(rest, (-1, size, 1)) * 1  # or it could be the user's own array
