"""Damped Gauss–Newton for free, real PARAFAC2 of whole slices, with the projections eliminated.

Direct fitting crawls because the factors and the turn of each projection must move together. Here
they do. The columns' move out of their own span is independent of all else, and within that span
each slice is a matrix of rank × rank. Its turn and its scores are eliminated slice by slice, which
leaves one system for H and the columns, of twice the rank squared.
"""

from typing import NamedTuple

import numpy as np

from polyad.backend import Array, compiled, namespace
from polyad.data.slices import Slices
from polyad.engine.batch import Blocks, choose_starts
from polyad.engine.monitor import Report
from polyad.engine.problem import Method, Problem
from polyad.kernels.arrays import at_least, at_most, eye, precision, send, total
from polyad.kernels.factorisations import qr
from polyad.kernels.norm import inner
from polyad.kernels.products import blocks as runs
from polyad.kernels.solve import row_gram, solve
from polyad.solvers.cp.components import balanced
from polyad.solvers.parafac2.direct import projections, slices_of, targets

_MOST_RANK = 8  # a step's work grows as the sixth power
_ITERATIONS = 40  # after which direct fitting, with its cheaper ones, takes over
_DAMPING = 3e-3, 1e-9, 1e3  # the first, the least and the most, as shares of the diagonal
_EASING, _STIFFENING = 4.0, 6.0


class Point(NamedTuple):
    """Blocks, the slices ``(starts, slices, rank, width)`` turned back for them, and the loss."""

    blocks: Blocks
    turned: Array
    loss: Array


class State(NamedTuple):
    """A point and its damping."""

    point: Point
    damping: Array

    @property
    def blocks(self) -> Blocks:
        """Those of the point."""
        return self.point.blocks


def suits(problem: Problem, rank: int) -> bool:
    """Whether the method can be used, and pays."""
    data = slices_of(problem)
    is_plain = problem.is_free and data.is_whole and not precision(data.like).is_complex
    return is_plain and 1 < rank <= min(_MOST_RANK, data.like.shape[3])


@compiled
def begin(problem: Problem, blocks: Blocks) -> State:
    """The state at some factors."""
    point = _point(slices_of(problem), blocks[:3])
    return State(point, namespace(point.loss).full_like(point.loss, _DAMPING[0]))


def step(problem: Problem, state: State, count: int) -> tuple[State, Report]:
    """Try `count` steps."""
    data, xp, (point, damping), losses, gains = (
        slices_of(problem),
        namespace(state.damping),
        state,
        [],
        [],
    )
    for _ in range(count):
        factors, expected = _moved(data, point, damping[:, None, None])
        trial = _point(data, factors)
        helps = trial.loss <= point.loss
        gains.append(xp.where(helps, point.loss - trial.loss, 0.0))
        rate = xp.maximum(gains[-1], expected)
        point = choose_starts(helps, trial, point)
        losses.append(point.loss)
        damping = xp.where(helps, damping / _EASING, damping * _STIFFENING)
        damping = at_least(at_most(damping, _DAMPING[2]), _DAMPING[1])
    errors, gained = (data.relative(xp.stack(each)).mT for each in (losses, gains))
    cancellation = problem.family.cancellation(problem, point.blocks[:3])
    return State(point, damping), Report(errors, gained, data.relative(rate), cancellation)


METHOD = Method(begin, step, None, _ITERATIONS)


def _point(data: Slices, factors: Blocks) -> Point:
    polars, unturned = projections(data, factors, data.values), targets(data, factors)
    turned = [polar.mT @ group for polar, group in zip(polars, data.values, strict=True)]
    if data.is_noisy:
        loss = data.squared_norm - total(
            inner(t, 2 * y - t) for t, y in zip(unturned, turned, strict=True)
        )
    else:
        loss = data.squares([polar @ own for polar, own in zip(polars, unturned, strict=True)])
    return Point((*factors, None, (None,) * len(polars)), data.layout.in_order(turned), loss)


def _moved(data: Slices, point: Point, damping: Array) -> tuple[Blocks, Array]:
    """The factors after a step, and what it is expected to gain."""
    xp, (scores, shared, columns) = namespace(damping), point.blocks[:3]
    span, mixing = (each.mT for each in qr(data.narrowed(columns).mT))
    inside, (starts, rank, count) = point.turned @ span.mT[:, None, ...], scores.shape
    sides = xp.sum((shared[:, None, ...] @ point.turned) * scores.mT[..., None], axis=1)
    sides = sides - sides @ span.mT @ span
    outward = solve(row_gram(shared) * row_gram(scores), sides) / (1 + damping)

    parts = runs(count, 2 * starts * count * rank**4, scores)
    found = [
        _eliminated(scores[..., p].mT, shared, mixing, inside[:, p, ...], damping) for p in parts
    ]
    whole, taken = (total(each[k] for each in found) for k in (0, 1))
    system = whole - taken + damping * whole * eye(whole.shape[1], whole)
    change = solve(system[:, :-1, :-1], system[:, :-1, -1:])
    responses = xp.concat([each[2] for each in found], axis=1)
    own = responses[..., -1] - (responses[..., :-1] @ change[:, None, ...])[..., 0]
    expected = taken[:, -1, -1] + inner(change, system[:, :-1, -1:]) + inner(outward, sides)

    change = xp.reshape(change, (starts, 2, rank, rank))
    columns = (mixing + change[:, 1, ...]) @ span + outward
    columns = columns if data.basis is None else columns @ data.basis
    return balanced((scores + own.mT, shared + change[:, 0, ...], columns)), expected


def _eliminated(
    scores: Array, shared: Array, mixing: Array, inside: Array, damping: Array
) -> tuple[Array, Array, Array]:
    """The normal equations that some slices give, with their right-hand side as a last column.

    Also what the slices' own parameters take of them, and how their scores respond to a step.
    """
    xp, (starts, count, rank) = namespace(scores), scores.shape
    identity, sizes = eye(rank, scores), scores.mT[:, :, None, :, None, None]
    terms = (shared[..., None] * mixing[:, :, None, :])[:, None, ...]
    model = xp.reshape(scores @ xp.reshape(terms, (starts, rank, -1)), inside.shape)
    # The axes are the start, a parameter's two, the slice, and its matrix's two.
    by_shared = sizes * (identity[:, None, :, None] * mixing[:, :, None, None, None, :])
    by_mixing = sizes * (identity[:, None, None, :] * shared[:, :, None, None, :, None])
    slopes = (
        xp.reshape(a, (starts, -1, count, rank**2)) for a in (by_shared, by_mixing, inside - model)
    )
    common = xp.concat(list(slopes), axis=1)
    turns = _turns(rank, scores) @ model[:, :, None, ...]
    own = xp.concat([xp.broadcast_to(terms, (starts, count, rank, rank, rank)), turns], axis=2)
    own = xp.reshape(own, (*own.shape[:3], -1))
    coupling, gram = own @ xp.permute_dims(common, (0, 2, 3, 1)), row_gram(own)
    on_scores = eye(own.shape[2], own)[:, :rank] @ eye(own.shape[2], own)[:rank, :]
    responses = solve(gram + damping[..., None] * on_scores * gram, coupling)
    left, right = (xp.reshape(a, (starts, -1, a.shape[3])) for a in (coupling, responses))
    whole = row_gram(xp.reshape(common, (*common.shape[:2], -1)))
    return whole, left.mT @ right, responses[:, :, :rank, :]


def _turns(rank: int, like: Array) -> Array:
    """A basis of the skew-symmetric matrices, each of which turns one plane."""
    rows, columns = np.triu_indices(rank, 1)
    upper = np.eye(rank)[rows, :, None] * np.eye(rank)[columns, None, :]
    return send((upper - upper.mT).astype(precision(like).host), like)
