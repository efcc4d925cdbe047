"""Leading singular vectors of a tensor's unfolding, by the cheapest route accurate enough.

A Gram matrix costs one pass, but hides singular values below √ε of the largest. Where those
matter, a second Gram matrix, of the data rotated by the first one's eigenvectors, resolves them
as a QR factorisation would, in matrix products alone.
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

from polyad.backend import Array, branch, kernel, namespace
from polyad.kernels.arrays import at_least, conj, full, precision, real, section, total
from polyad.kernels.factorisations import eigh, qr, svd, svdvals
from polyad.kernels.products import MOST_PARTS, around, blocks, matmul, unfolded

_TINY = 1500  # cells, up to which one call of the SVD is the quickest route
_KRYLOV_SIZE, _KRYLOV_RATIO = 64, 6  # the least size, and size over rank, for a Krylov space
_KRYLOV_STEPS = 2  # blocks that are added to the first


class Spectrum(NamedTuple):
    """Singular vectors as orthonormal rows ``(batch, rank, size)``, and their squared values."""

    vectors: Array
    eigenvalues: Array


def leading_vectors(
    tensor: Array,
    axis: int,
    rank: int,
    hidden: Callable[[Array], Array] | None = None,
    guess: Array | None = None,
) -> Spectrum:
    """The `rank` leading left singular vectors of the unfolding along `axis`.

    ``hidden(eigenvalues)`` says whether values that a Gram matrix cannot resolve matter; the
    default never asks. With `guess`, `rank` rows to improve on, a large eigenproblem is solved
    only roughly. A rank above the unfolding's is completed with orthonormal vectors.
    """
    view = around(tensor, axis, axis + 1)
    _, before, size, after = view.shape
    if size * before * after <= _TINY and rank <= min(size, before * after):
        u, s, _ = svd(unfolded(view, 1))
        return Spectrum(u[..., :rank].mT, s * s)
    if size <= before * after:
        vectors, eigenvalues = _spectrum(view, rank, hidden, guess)
    else:
        flipped = unfolded(view, 1).mT
        guess = None if guess is None else conj(guess) @ flipped.mT
        count = min(rank, before * after)
        right, eigenvalues = _spectrum(flipped[:, None, ...], count, hidden, guess)
        vectors = orthonormal_rows(conj(right) @ flipped, rank)
    return Spectrum(vectors, eigenvalues)


def singular_values(tensor: Array, axis: int) -> Array:
    """The singular values of the unfolding along `axis`, as many as that axis is long."""
    xp, (batch, size) = namespace(tensor), (tensor.shape[0], tensor.shape[axis + 1])
    values = svdvals(unfolded(tensor, axis))
    return xp.concat([values, full((batch, size - values.shape[1]), 0, values)], axis=1)


def hidden_at_rank(rank: int) -> Callable[[Array], Array]:
    """The test of whether a Gram matrix is too coarse for the first `rank` singular vectors."""

    def hidden(eigenvalues: Array) -> Array:
        last = eigenvalues[:, min(rank, eigenvalues.shape[1]) - 1]
        return namespace(last).any(last < precision(last).eps ** 0.5 * eigenvalues[:, 0])

    return hidden


def orthonormal_rows(rows: Array, count: int) -> Array:
    """`count` orthonormal rows, the first of which span `rows`."""
    xp = namespace(rows)
    batch, given, size = rows.shape
    if count > given:
        rows = xp.concat([rows, full((batch, count - given, size), 0, rows)], axis=1)
    return qr(rows.mT)[0].mT


@kernel("gram")
def gram(view: Array) -> Array:
    """``X Xᴴ`` for the unfolding X of ``view (batch, before, size, after)``."""
    _, before, _, after = view.shape
    if precision(view).is_complex or min(before, after) > 1:  # these need a copy
        return total(matmul(block, conj(block).mT) for block in _column_blocks(view))
    unfolding = unfolded(view, 1)
    return matmul(unfolding, unfolding.mT)


def _column_blocks(view: Array) -> Iterator[Array]:
    axis = 1 if view.shape[1] >= min(view.shape[3], MOST_PARTS) else 3
    parts = blocks(view.shape[axis], math.prod(view.shape), view)
    return (unfolded(section(view, axis, part), 1) for part in parts)


def _spectrum(
    view: Array, rank: int, hidden: Callable[[Array], Array] | None, guess: Array | None
) -> Spectrum:
    """`rank` vectors, and every squared norm unless there is a guess."""
    matrix = gram(view)
    rough = guess is not None and matrix.shape[1] >= max(_KRYLOV_RATIO * rank, _KRYLOV_SIZE)
    coarse = _krylov(matrix, guess) if rough else _eigen(matrix)

    def cut(spectrum: Spectrum) -> Spectrum:
        count = coarse.eigenvalues.shape[1]
        return Spectrum(spectrum.vectors[:, :rank, :], spectrum.eigenvalues[:, :count])

    def refined() -> Spectrum:
        return cut(_refined(view, (_eigen(matrix) if rough else coarse).vectors))

    if hidden is None:
        return cut(coarse)
    return branch(hidden(coarse.eigenvalues), refined, lambda: cut(coarse))


def _eigen(matrix: Array) -> Spectrum:
    xp = namespace(matrix)
    values, vectors = eigh(matrix)
    return Spectrum(xp.flip(vectors.mT, axis=1), at_least(xp.flip(values, axis=1), 0.0))


def _krylov(matrix: Array, guess: Array) -> Spectrum:
    """Eigenvectors no worse than `guess`, from a block Krylov space (Musco and Musco 2015)."""
    xp, rank = namespace(matrix), guess.shape[1]
    parts = [orthonormal_rows(orthonormal_rows(guess, rank) @ matrix.mT, rank)]
    for _ in range(_KRYLOV_STEPS):
        space = xp.concat([*parts, parts[-1] @ matrix.mT], axis=1)
        space = orthonormal_rows(space, space.shape[1])
        parts = [space[:, :-rank, :], space[:, -rank:, :]]
    vectors, eigenvalues = _eigen(conj(space) @ matrix @ space.mT)
    return Spectrum(vectors @ space, eigenvalues)


def _refined(view: Array, rotation: Array) -> Spectrum:
    """Once rotated, small rows are apart from large ones, and keep their digits in a Gram."""
    xp = namespace(view)
    rotated = (conj(rotation) @ block for block in _column_blocks(view))
    graded = total(matmul(block, conj(block).mT) for block in rotated)
    norms = xp.sqrt(real(xp.linalg.diagonal(graded)) + precision(view).tiny)[..., None]
    values, vectors = eigh(graded / norms / norms.mT)
    u, s, _ = svd(norms * vectors * xp.sqrt(at_least(values, 0.0))[:, None, :])
    return Spectrum(u.mT @ rotation, s * s)
