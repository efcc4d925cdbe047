"""Starts for PARAFAC2. Those for scores of mixed sign are in `correlations`."""

from collections.abc import Sequence

import numpy as np

from polyad.backend import Array, compiled, namespace, read
from polyad.data.slices import Slices
from polyad.engine.batch import Blocks
from polyad.engine.problem import Problem
from polyad.kernels.arrays import at_least, conj, eye, gaussian, precision, real, send
from polyad.kernels.factorisations import eigh, svd
from polyad.kernels.norm import row_norms, unit_rows
from polyad.kernels.solve import row_gram, solve
from polyad.solvers.parafac2 import direct, profiles

_SPARE_SHARE, _JITTER = 0.1, 0.01  # of spare singular vectors, and in the first start of all
_MOST_ROWS = 20_000  # from which columns are picked
_LEAST_SPREAD = 1e-3  # the eigenvalue below which a start's profiles would be too nearly alike


def random_starts(data: Slices, rank: int, count: int, rng: np.random.Generator) -> Blocks:
    """Random columns."""
    scores = _positive_scores(data, rank, count, rng)
    return _scaled(data.squared_norm, scores, gaussian(rng, (count, rank, data.shape[2]), scores))


def singular_starts(data: Slices, rank: int, count: int, rng: np.random.Generator) -> Blocks:
    """The columns are first the leading vectors of the data's basis, and then mixtures of them."""
    width = data.basis.shape[1]
    mixtures = rng.standard_normal((count, rank, width))
    mixtures *= np.where(np.arange(width) < rank, 1, _SPARE_SHARE)
    mixtures[0] = np.eye(rank, width) + _JITTER * mixtures[0]
    columns = beside(mixtures, data) @ data.basis
    return _scaled(data.squared_norm, _positive_scores(data, rank, count, rng), columns)


def pure_starts(data: Slices, rank: int, count: int, rng: np.random.Generator) -> Blocks:
    """The columns are rows of the data that are far from each other's span.

    Where one component elutes alone, such a row is its spectrum. The first start takes the
    farthest each time (Araújo et al. 2001), and the others draw by squared distance.
    """
    rows = read(data.layout.stacked(list(data.values)))[0]
    rows = rows[rng.permutation(len(rows))[:_MOST_ROWS]]
    left, picks = np.repeat(rows[None, :, :rank], count, axis=0), []
    for _ in range(rank):
        luck = rng.exponential(size=left.shape[:2])
        luck[0] = 1
        picks.append(np.argmax(row_norms(left)[..., 0] ** 2 / luck, axis=1))
        along = unit_rows(left[np.arange(count), picks[-1], None])
        left -= left @ along.conj().mT * along
    columns = unit_rows(rows[np.transpose(picks)])
    columns = unit_rows(columns + _JITTER**2 * rng.standard_normal(columns.shape))
    return _around(data, beside(columns, data))


@compiled
def _around(data: Slices, columns: Array) -> Blocks:
    """Positive scores, and H, that suit each slice's least-squares profiles."""
    xp, products = namespace(columns), cross_products(data, columns)
    sizes = xp.sqrt(real(xp.linalg.diagonal(products)))
    values, vectors = eigh(xp.sum(products, axis=1) / (sizes.mT @ sizes + precision(sizes).tiny))
    shared = conj(vectors) * xp.sqrt(at_least(values, _LEAST_SPREAD))[:, None, :]
    return xp.astype(sizes.mT, columns.dtype), shared, columns @ data.basis


@compiled
def cross_products(data: Slices, columns: Array) -> Array:
    """``(starts, slices, rank, rank)``: those of the least-squares profiles for these columns."""
    inverse = solve(row_gram(columns), conj(columns)).mT[:, None, ...]
    return data.layout.in_order([row_gram((group @ inverse).mT) for group in data.values])


@compiled
def upright(problem: Problem, blocks: Blocks) -> Blocks:
    """A fit's factors, with the signs of slices and components that suit the constraints."""
    data, (scores, shared, columns) = direct.slices_of(problem), blocks[:3]
    xp, constraints = namespace(scores), direct.on_profiles(problem)
    own = profiles.seen(problem, blocks, direct.projections(data, blocks, data.filled(blocks[4])))

    def distances(groups: Sequence[Array]) -> Array:
        *_, nearest = profiles.first_copies(problem, constraints, tuple(groups)).values
        gaps = [row_norms(a - b)[..., 0] for a, b in zip(groups, nearest, strict=True)]
        return data.layout.in_order(gaps)

    u, _, vh = svd((distances([-group for group in own]) - distances(own)) * xp.abs(scores).mT)
    by_slice, by_component = u[..., :1].mT < 0, vh[:, :1, :].mT < 0
    return (
        xp.where(by_slice ^ by_component, -scores, scores),
        xp.where(by_component, -shared, shared),
        columns,
    )


@compiled
def with_weights(weights: Array, factors: Blocks) -> Blocks:
    """A given model as a start."""
    return factors[0] * weights[..., None], *factors[1:]


def beside(values: np.ndarray, data: Slices) -> Array:
    """Host values in the dtype of the data, and where it is."""
    return send(values.astype(precision(data.like).host), data.like)


def _positive_scores(data: Slices, rank: int, count: int, rng: np.random.Generator) -> Array:
    """A wrong sign in one slice is a local optimum, and scores are seldom negative."""
    return beside(rng.uniform(0.5, 1.5, (count, rank, data.shape[0])), data)


@compiled
def _scaled(squares: Array, scores: Array, columns: Array) -> Blocks:
    xp, rank = namespace(scores), scores.shape[1]
    size = (squares / rank)[:, None, None] ** (1 / 6)
    shared = xp.zeros_like(scores[..., :1]) + eye(rank, scores)
    return tuple(unit_rows(rows) * size for rows in (scores, shared, columns))
