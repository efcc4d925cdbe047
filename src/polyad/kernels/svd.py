"""Leading singular vectors of a tensor's unfolding, by the cheapest route accurate enough.

A Gram matrix costs one pass, but hides singular values below √ε of the largest. Where those
matter, a second Gram matrix, of the data rotated by the first one's eigenvectors, resolves them
as a QR factorisation would, in matrix products alone.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from polyad.backend import Array, branch, kernel, namespace
from polyad.kernels.arrays import at_least, conj, full, precision, real, section, total
from polyad.kernels.norm import row_phases
from polyad.kernels.products import around, blocks


class Spectrum(NamedTuple):
    """Singular vectors as orthonormal rows ``(batch, rank, size)``, and all squared values."""

    vectors: Array
    energies: Array


def leading_vectors(
    tensor: Array, axis: int, rank: int, hidden: Callable[[Array], Array] | None = None
) -> Spectrum:
    """The `rank` leading left singular vectors of the unfolding along `axis`.

    ``hidden(energies)`` says whether values that a Gram matrix cannot resolve matter; the
    default never asks. A rank above the unfolding's is completed with orthonormal vectors.
    """
    view = around(tensor, axis, axis + 1)
    batch, before, size, after = view.shape
    if size <= before * after:
        vectors, energies = _spectrum(view, hidden)
        vectors = vectors[:, :rank, :]
    else:
        xp = namespace(view)
        flipped = xp.reshape(xp.permute_dims(view, (0, 1, 3, 2)), (batch, -1, size))
        right, energies = _spectrum(flipped[:, None, ...], hidden)
        vectors = orthonormal_rows(conj(right[:, : min(rank, right.shape[1]), :]) @ flipped, rank)
    return Spectrum(vectors / row_phases(vectors), energies)


def singular_values(tensor: Array, axis: int) -> Array:
    """The singular values of the unfolding along `axis`, as many as that axis is long."""
    xp, (batch, size) = namespace(tensor), (tensor.shape[0], tensor.shape[axis + 1])
    view = xp.permute_dims(around(tensor, axis, axis + 1), (0, 2, 1, 3))
    values = xp.linalg.svdvals(xp.reshape(view, (batch, size, -1)))
    return xp.concat([values, full((batch, size - values.shape[1]), 0, values)], axis=1)


def hidden_at_rank(rank: int) -> Callable[[Array], Array]:
    """The test of whether a Gram matrix is too coarse for the first `rank` singular vectors."""

    def hidden(energies: Array) -> Array:
        last = energies[:, min(rank, energies.shape[1]) - 1]
        return namespace(last).any(last < precision(last).eps ** 0.5 * energies[:, 0])

    return hidden


def orthonormal_rows(rows: Array, count: int) -> Array:
    """`count` orthonormal rows, the first of which span `rows`."""
    xp = namespace(rows)
    batch, given, size = rows.shape
    if count > given:
        rows = xp.concat([rows, full((batch, count - given, size), 0, rows)], axis=1)
    return xp.linalg.qr(rows.mT)[0].mT


@kernel("svd")
def svd(matrices: Array) -> tuple[Array, Array, Array]:
    """The thin SVD of a batch of small matrices."""
    u, s, vh = namespace(matrices).linalg.svd(matrices, full_matrices=False)
    return u, s, vh


@kernel("gram")
def gram(view: Array) -> Array:
    """``X Xᴴ`` for the unfolding X of ``view (batch, before, size, after)``."""
    _, before, _, after = view.shape
    if precision(view).is_complex or min(before, after) > 1:  # these need a copy
        return total(block @ conj(block).mT for block in _column_blocks(view))
    unfolding = view[:, 0, ...] if before == 1 else view[..., 0].mT
    return unfolding @ unfolding.mT


def _column_blocks(view: Array) -> Iterator[Array]:
    xp = namespace(view)
    batch, before, size, after = view.shape
    axis = 1 if before >= min(after, 32) else 3
    for part in blocks(view.shape[axis], batch * before * size * after):
        block = xp.permute_dims(section(view, axis, part), (0, 2, 1, 3))
        yield xp.reshape(block, (batch, size, -1))


def _spectrum(view: Array, hidden: Callable[[Array], Array] | None) -> Spectrum:
    xp = namespace(view)
    values, vectors = xp.linalg.eigh(gram(view))
    coarse = Spectrum(xp.flip(vectors.mT, axis=1), at_least(xp.flip(values, axis=1), 0.0))
    if hidden is None:
        return coarse
    return branch(hidden(coarse.energies), lambda: _refined(view, coarse.vectors), lambda: coarse)


def _refined(view: Array, rotation: Array) -> Spectrum:
    """Once rotated, small rows are apart from large ones, and keep their digits in a Gram."""
    xp = namespace(view)
    rotated = (conj(rotation) @ block for block in _column_blocks(view))
    graded = total(block @ conj(block).mT for block in rotated)
    norms = xp.sqrt(real(xp.linalg.diagonal(graded)) + precision(view).tiny)[..., None]
    values, vectors = xp.linalg.eigh(graded / norms / norms.mT)
    u, s, _ = svd(norms * vectors * xp.sqrt(at_least(values, 0.0))[:, None, :])
    return Spectrum(u.mT @ rotation, s * s)
