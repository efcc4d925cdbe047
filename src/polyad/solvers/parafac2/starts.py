"""Starts for PARAFAC2. Those for scores of mixed sign are in `correlations`."""

import numpy as np

from polyad.backend import Array, compiled, namespace, read
from polyad.data.slices import Slices
from polyad.engine.batch import Blocks
from polyad.engine.problem import Problem
from polyad.kernels.arrays import at_least, conj, eye, gaussian, precision, real, send
from polyad.kernels.factorisations import eigh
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


def pure_starts(problem: Problem, rank: int, count: int, rng: np.random.Generator) -> Blocks:
    """The columns are rows of the data that are far from each other's span.

    Where one component elutes alone, such a row is its spectrum. The first start takes the
    farthest each time (Araújo et al. 2001), and the others draw by squared distance.
    """
    data = direct.slices_of(problem)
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
    return around(problem, beside(columns, data) @ data.basis)


@compiled
def around(problem: Problem, columns: Array) -> Blocks:
    """Scores and H that suit the least-squares profiles, once those are the right way up."""
    data, xp = direct.slices_of(problem), namespace(columns)
    products, signs = cross_products(data, data.narrowed(columns)), upright_signs(problem, columns)
    sizes = xp.sqrt(real(xp.linalg.diagonal(products)))
    if not problem.modes[0].may_flip:
        is_turned = xp.sum(signs * sizes, axis=1)[..., None] < 0
        turns = 1 - 2 * xp.astype(is_turned & problem.modes[2].may_flip, sizes.dtype)
        columns, products = turns * columns, products * (turns * turns.mT)[:, None, ...]
        signs = xp.ones_like(signs)
    common = xp.sum(products * signs[..., None] * signs[..., None, :], axis=1)
    values, vectors = eigh(common / (sizes.mT @ sizes + precision(sizes).tiny))
    shared = conj(vectors) * xp.sqrt(at_least(values, _LEAST_SPREAD))[:, None, :]
    return xp.astype((signs * sizes).mT, columns.dtype), shared, columns


@compiled
def upright_signs(problem: Problem, columns: Array) -> Array:
    """``(starts, slices, rank)``: those that take least-squares profiles nearest to constraints."""
    data, xp = direct.slices_of(problem), namespace(columns)
    own = _least_squares(data.complete or data, data.narrowed(columns))

    def distances(groups: profiles.Groups) -> Array:
        nearest = profiles.first_copies(problem, direct.on_profiles(problem), groups).values[-1]
        gaps = [row_norms(a - b)[..., 0] for a, b in zip(groups, nearest, strict=True)]
        return data.layout.in_order(gaps)

    is_turned = distances(tuple(-group for group in own)) < distances(own)
    return 1 - 2 * xp.astype(is_turned, precision(columns).real)


@compiled
def cross_products(data: Slices, columns: Array) -> Array:
    """``(starts, slices, rank, rank)``: those of the least-squares profiles for these columns."""
    return data.layout.in_order(list(map(row_gram, _least_squares(data, columns))))


def _least_squares(data: Slices, columns: Array) -> profiles.Groups:
    inverse = solve(row_gram(columns), conj(columns))[:, None, ...]
    return tuple(inverse @ group.mT for group in data.values)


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
