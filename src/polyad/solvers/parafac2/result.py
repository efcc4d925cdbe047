"""A PARAFAC2 fit in the form that users get."""

from typing import NamedTuple

import numpy as np

from polyad.backend import Array, compiled, namespace, read
from polyad.constraints.combined import Combined
from polyad.data.slices import Layout
from polyad.engine.batch import Blocks
from polyad.engine.problem import Problem
from polyad.kernels.arrays import conj, precision, real
from polyad.kernels.factorisations import svd
from polyad.kernels.norm import row_norms, unit_rows
from polyad.kernels.polar import polar_of_tall
from polyad.solvers.cp.components import Factors, canonical
from polyad.solvers.parafac2 import direct, profiles
from polyad.solvers.parafac2.direct import slices_of
from polyad.solvers.parafac2.weighting import Scales, scaled

MOST_GAP = 1e-4
"""The distance that is allowed between a constrained profile, of norm one, and P H."""
_AIM = 0.3 * MOST_GAP
_TIGHTENINGS, _STIFFENING = 150, 1.5  # batches of iterations, and the growth of ρ after each
_DEAD = 0.6  # as a power of ε: the share of the largest profile below which one means nothing


class Solution(NamedTuple):
    """Weights and unit rows; the stacked projections and profiles; and how far those are apart."""

    weights: Array
    factors: Factors
    projections: Array
    profiles: Array
    gap: Array


def tightened(problem: Problem, blocks: Blocks) -> Blocks:
    """A fit whose constrained profiles share their cross product, even if it was cut short."""
    state = blocks[3] and direct.begin(problem, blocks)
    for _ in range(_TIGHTENINGS if state else 0):
        if read(solution(problem, state.blocks, problem.modes).gap)[0] <= _AIM:
            break
        state = _stiffer(problem, state)
    return state.blocks if state else blocks


@compiled
def _stiffer(problem: Problem, state: direct.State) -> direct.State:
    *factors, copies, fills = state.blocks
    stiffer = copies._replace(stiffness=_STIFFENING * copies.stiffness)
    state = state._replace(blocks=(*factors, stiffer, fills), steps=0 * state.steps)
    return direct.step(problem, state, direct.METHOD.stride or 1)[0]


@compiled
def solution(
    problem: Problem, blocks: Blocks, modes: tuple[Combined, ...], scales: Scales = None
) -> Solution:
    """The canonical form under `modes`, in which H is Hermitian and the profiles take up signs."""
    data, (scores, shared, columns, copies, fills) = slices_of(problem), blocks
    xp, layout, count = namespace(scores), data.layout, data.shape[0]
    if copies:  # all profiles side by side have the cross product of H, and so stand in for it
        shared = _joined(copies.values[-1]) / profiles.sizes(problem, blocks) / count**0.5
    scores, _, columns = scaled(blocks, scales, -1)[:3]
    factors = shared, known_scores(scores, layout), columns
    weights, (shared, scores, columns) = canonical(factors, [modes[m] for m in (1, 0, 2)], ())
    may_flip = modes[0].may_flip and modes[1].may_flip and not modes[0].shaper
    flips = xp.sum(real(scores) * weights[..., None], axis=1, keepdims=True) < 0
    signs = 1 - 2 * xp.astype(flips & may_flip, weights.dtype)  # which a projection takes up
    if copies:
        largest = xp.max(weights, axis=1, keepdims=True)
        strongest = xp.take(shared, xp.argmax(weights[0, :])[None], axis=1)
        shared = xp.where(
            (weights > precision(weights).eps ** _DEAD * largest)[..., None], shared, strongest
        )
    u, values, _ = svd(shared)
    factors = signs * scores, (u * values[:, None, :]) @ conj(u).mT, columns
    if copies:
        pairs = zip(_parted(shared * count**0.5, layout), layout.by_group(signs.mT), strict=True)
        own = [group * sign[..., None] for group, sign in pairs]
        triples = zip(own, layout.rows, layout.heights, strict=True)
        own = [xp.where(largest[0, 0] > 0, g, _flat(r, h, g)) for g, r, h in triples]
        polars = [polar_of_tall(group @ conj(factors[1])[:, None, ...]) for group in own]
    else:
        even = scaled((factors[0] * weights[..., None], *factors[1:]), scales, 1)
        polars = direct.projections(data, even, data.filled(fills))
    turned = [polar @ factors[1].mT[:, None, ...] for polar in polars]
    own = own if copies else turned
    gaps = [xp.max(row_norms((a - b).mT), axis=2) for a, b in zip(own, turned, strict=True)]
    gap = xp.max(layout.in_order(gaps), axis=(1, 2))
    return Solution(weights, factors, layout.stacked(polars), layout.stacked(own), gap)


@compiled
def flat_model(problem: Problem, blocks: Blocks) -> Array:
    """``(starts, rank, rows)``: the stacked profiles times their scores."""
    data, (scores, shared, _, copies, fills) = slices_of(problem), blocks
    if copies:
        own = [
            (group / profiles.sizes(problem, blocks)[:, None, ...]).mT
            for group in copies.values[-1]
        ]
    else:
        polars = direct.projections(data, blocks, data.filled(fills))
        own = [polar @ shared.mT[:, None, ...] for polar in polars]
    pairs = zip(own, data.layout.by_group(scores.mT), strict=True)
    return data.layout.stacked([group * size[:, :, None, :] for group, size in pairs]).mT


def known_scores(scores: Array, layout: Layout) -> Array:
    """`scores`, with zeros for the slices that have no observed cell."""
    xp = namespace(scores)
    has_rows = layout.in_order([xp.any(rows >= 0, axis=2) for rows in layout.rows])
    return xp.where(has_rows[:, None, :], scores, 0.0)


def _flat(rows: Array, height: int, like: Array) -> Array:
    """A group's profiles where every component is dead: constant on each slice's own rows."""
    is_own = (rows >= 0) | (height < rows.shape[2])
    return unit_rows(namespace(like).astype(is_own, like.dtype))[..., None]


def _joined(groups: profiles.Groups) -> Array:
    """``(1, rank, rows)``, with the padding."""
    xp = namespace(groups[0])
    return xp.concat([xp.reshape(g.mT, (1, -1, g.shape[2])) for g in groups], axis=1).mT


def _parted(rows: Array, layout: Layout) -> list[Array]:
    """The way back from `_joined`, as ``(1, slices, height, rank)``."""
    xp, ends = namespace(rows), np.cumsum([0, *(g.shape[1] * g.shape[2] for g in layout.rows)])
    triples = zip(layout.rows, ends.tolist(), ends[1:].tolist(), strict=False)
    return [xp.reshape(rows[..., first:last].mT, (*g.shape, -1)) for g, first, last in triples]
