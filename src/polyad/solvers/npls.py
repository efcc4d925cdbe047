"""Multilinear partial least squares (Bro 1996), for several sets of training samples at once.

A component's weights are the best rank-one model of the covariance of x with what is left of y.
Only y is deflated, so a component takes two passes over x, which all the sets share. Each set is
centred on its own mean, by a correction that needs no copy of x.
"""

from typing import NamedTuple

from polyad.backend import Array, compiled, namespace, repeat
from polyad.kernels.arrays import eye, full, precision
from polyad.kernels.norm import row_phases, unit_rows
from polyad.kernels.products import khatri_rao, mode_products
from polyad.kernels.svd import leading_vectors

_POWER_STEPS = 500
_SPENT = (
    0.75  # as a power of ε: the share of its size below which a score or a residual is rounding
)


class Samples(NamedTuple):
    """``(samples, cells)``: values with zeros in their holes, and if there are any, a mask."""

    values: Array
    seen: Array | None
    shape: tuple[int, ...]
    """That of one sample."""

    @classmethod
    def of(cls, x: Array) -> "Samples":
        """The samples along the first axis of `x`, in which NaN is missing."""
        xp = namespace(x)
        holes = xp.isnan(rows := xp.reshape(x, (x.shape[0], -1)))
        if not xp.any(holes):
            return cls(rows, None, tuple(x.shape[1:]))
        return cls(xp.where(holes, 0.0, rows), xp.astype(~holes, x.dtype), tuple(x.shape[1:]))

    def counted(self, rows: Array) -> Array:
        """``(..., cells or 1)``: the sums of `rows` over the samples that have each cell."""
        if self.seen is None:
            return namespace(rows).sum(rows, axis=-1, keepdims=True)
        return _times(rows, self.seen)

    def means(self, sets: Array) -> Array:
        """``(sets, cells)``: those of each set of samples."""
        return _share(sets @ self.values, self.counted(sets))

    def scores(self, weights: Array, means: Array) -> Array:
        """``(count, samples)``: each sample's least-squares score on each row of unit `weights`."""
        products, offsets = weights @ self.values.mT, weights * means
        if self.seen is None:
            return products - namespace(offsets).sum(offsets, axis=1, keepdims=True)
        return _share(products - offsets @ self.seen.mT, weights**2 @ self.seen.mT)


class Path(NamedTuple):
    """The components so far, for each set. All samples are scored and predicted, in it or not.

    Attributes
    ----------
    scores, orthogonal
        ``(sets, rank, samples)``: the scores, and the same made orthonormal within the set.
    mixing
        ``(sets, rank, rank)``: what turns the first into the second.
    gains
        ``(sets, rank, responses)``: the regression on the second.
    left
        ``(sets, responses, samples)``: the residuals of y.
    """

    scores: Array
    orthogonal: Array
    mixing: Array
    gains: Array
    left: Array


class Components(NamedTuple):
    """The first set's model, and at each rank the squared errors outside all sets."""

    factors: tuple[Array, ...]
    mixing: Array
    gains: Array
    held_out: Array


def components(x: Samples, y: Array, sets: Array, rank: int) -> Components:
    """The models of ``y (responses, samples)`` for the ``sets (sets, samples)`` of 0 and 1."""
    xp, means = namespace(y), x.means(sets)
    left = y - ((sets @ y.mT) / xp.sum(sets, axis=1, keepdims=True))[..., None]
    widths = y.shape[1], y.shape[1], rank, y.shape[0]
    path = Path._make([*(full((sets.shape[0], rank, width), 0, y) for width in widths), left])
    found, held_out, size = [], [], xp.linalg.vector_norm(x.values)
    for place in xp.unstack(eye(rank, y)):
        path, weights = _grown(x, means, sets, path, place, size)
        found.append([each[0, :] for each in weights])
        held_out.append(xp.sum((1 - sets)[:, None, :] * path.left**2))
    factors = path.scores[0, ...], *(xp.stack(rows) for rows in zip(*found, strict=True))
    return Components(factors, path.mixing[0, ...], path.gains[0, ...], xp.stack(held_out))


@compiled
def _grown(
    x: Samples, means: Array, sets: Array, path: Path, place: Array, size: Array
) -> tuple[Path, list[Array]]:
    """The path with a component in the row that `place` marks, and that component's weights."""
    xp, within = namespace(sets), sets[:, None, :]
    left = within * path.left
    covariance = _times(left, x.values) - x.counted(left) * means[:, None, :]
    covariance = _share(covariance, x.counted(xp.sum(left**2, axis=1, keepdims=True)))
    weights = rank_one(xp.reshape(covariance, (*left.shape[:2], *x.shape)))[1:]
    own = x.scores(khatri_rao(weights), means)[:, None, :]

    new, mixing = own, place + 0 * path.mixing[:, :1, :]
    for _ in range(2):  # once would lose orthogonality where scores are nearly dependent
        overlaps = (within * new) @ path.orthogonal.mT
        new, mixing = new - overlaps @ path.orthogonal, mixing - overlaps @ path.mixing
    norm = xp.linalg.vector_norm(within * new, axis=2, keepdims=True)
    inverse = xp.where(norm > precision(norm).eps ** _SPENT * size, 1 / norm, 0.0)
    gain = (new := inverse * new) @ left.mT
    rows = zip(path, (own, new, inverse * mixing, gain), strict=False)
    grown = (old + place[:, None] * row for old, row in rows)
    return Path._make([*grown, path.left - gain.mT * new]), weights


def rank_one(tensors: Array) -> list[Array]:
    """Unit vectors ``(batch, size)`` of the best rank-one models, by the power method."""
    xp, order = namespace(tensors), tensors.ndim - 1
    vectors = tuple(
        leading_vectors(tensors, axis, 1).vectors
        if size > 1
        else full((tensors.shape[0], 1, 1), 1, tensors)
        for axis, size in enumerate(tensors.shape[1:])
    )

    def advance(carry: tuple[Array, ...]) -> tuple[Array, ...]:
        new = list(carry[1:])
        for axis, old in enumerate(carry[1:]):
            image = mode_products(tensors, [None if a == axis else new[a] for a in range(order)])
            image = unit_rows(xp.reshape(image, old.shape))
            new[axis] = xp.where(xp.any(image != 0, axis=2, keepdims=True), image, old)
        moves = [xp.max(xp.abs(a - b)) for a, b in zip(new, carry[1:], strict=True)]
        return xp.max(xp.stack(moves)), *new

    # A matrix's singular vectors need one step, which pairs them if their values are tied.
    steps = _POWER_STEPS if sum(size > 1 for size in tensors.shape[1:]) > 2 else 1
    start, tol = (xp.max(xp.abs(vectors[0])), *vectors), precision(tensors).eps ** 0.6
    found = repeat(advance, start, steps, lambda carry: carry[0] > tol)[1:]
    return [(each * row_phases(each))[:, 0, :] for each in found]


def _times(rows: Array, matrix: Array) -> Array:
    """One product for a whole batch, which reads `matrix` once."""
    xp = namespace(rows)
    return xp.reshape(xp.reshape(rows, (-1, rows.shape[-1])) @ matrix, (*rows.shape[:-1], -1))


def _share(sums: Array, counts: Array) -> Array:
    """Zero where nothing was counted."""
    return sums / (counts + precision(counts).tiny ** 0.5)
