"""CP models that share factors (Acar, Kolda and Dunlavy 2011), with sparse weights.

A penalty on each block's weights lets a component vanish from the blocks that do not hold it (Acar
et al. 2014). It is all that settles some directions, along which sweeps crawl. So the search first
runs under a stronger one.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np

from polyad.backend import Array, compiled, namespace
from polyad.constraints.combined import Combined, Demands
from polyad.data import Data
from polyad.data.compressed import Compressed
from polyad.engine import estimation
from polyad.engine.batch import Blocks, take_starts
from polyad.engine.loop import Settings
from polyad.engine.outcome import Fit, Race
from polyad.engine.problem import Plan, Problem
from polyad.engine.race import race, resumed
from polyad.kernels.arrays import at_least, gaussian, precision, product, real
from polyad.kernels.norm import row_norms, row_phases, unit_rows
from polyad.losses.likelihood import without_misfits, without_spikes
from polyad.solvers.cp.components import normalised
from polyad.solvers.cp.family import CP

TOL, LOSS_TOL, MAX_ITER, SPARSITY = 1e-9, 1e-7, 2000, 1e-3
_STARTS, _FINALISTS = 6, 2
_LEAD_SPARSITY, _LEAD_TOL, _LEAD_SWEEPS = (
    20,
    1e-4,
    200,
)  # times the penalty that was asked for
_STRICT_SWEEPS, _CRAWLING_TOL = 200, 1e-3
_LARGE = 10**5  # cells, from which passes are the cost of a sweep
_LEAST_WEIGHT = 1e-7  # of a block's norm, below which the penalty is rounded off
_ABOVE_NOISE, _HELD = 2, 0.01  # a block holds a component above so much noise, or of this share
_LIFT = 1e-3  # of a factor's mean, so that no rate starts at zero


@dataclass(frozen=True)
class Block(CP):
    """One block's CP model. Its problem's `ridge` is the cost of a weight, not of its square."""

    def demands(self, problem: Problem, model: Sequence[Array], slot: int) -> Demands:
        if problem.ridge is None:
            return super().demands(problem, model, slot)
        least = _LEAST_WEIGHT * problem.data.squared_norm[:, None, None] ** 0.5
        above = problem.ridge / (2 * at_least(product(map(row_norms, model)), least))
        return super().demands(problem._replace(ridge=above), model, slot)

    def penalty(self, problem: Problem, model: Sequence[Array]) -> Array:
        penalty = super().penalty(problem._replace(ridge=None), model)
        if problem.ridge is None:
            return penalty
        costs = problem.ridge * product(map(row_norms, model))
        return penalty + namespace(costs).sum(costs, axis=(1, 2))


def terms(problem: Problem) -> tuple[Problem, ...]:
    """The problem of each block."""
    return problem._replace(coupled=()), *problem.coupled


def joined(each: Sequence[Problem]) -> Problem:
    """The way back from `terms`."""
    return each[0]._replace(coupled=tuple(each[1:]))


def own_block(term: Problem, each: Sequence[Problem]) -> int:
    """The first factor that a block shares with no other."""
    return next(b for b in term.family.ties if sum(b in t.family.ties for t in each) == 1)


def counted(term: Problem, importance: Array, sparsity: float) -> Problem:
    """A block's problem with its loss multiplied by `importance`, penalties and all."""
    scales = term.scales._replace(weight_scale=term.scales.weight_scale / importance[:, None, None])
    norm = term.data.squared_norm[:, None, None] ** 0.5 + precision(importance).tiny ** 0.25
    return term._replace(
        importance=importance, scales=scales, ridge=sparsity / norm if sparsity else None
    )


def fit(problem: Problem, plan: Plan) -> Fit:
    """The best blocks that can be found quickly, or that the start which was given leads to."""
    if estimation.is_open(problem):
        return estimation.with_parameters(problem, plan, fit)
    if not isinstance(plan.init, str):
        return _settled(problem, feasible(problem, plan.init), plan.settings).winners()
    settings = plan.settings.changed(automatic=plan.starts is None)
    if not any(term.likelihood for term in terms(problem)):
        small = joined([_compressed(term, plan.rng) for term in terms(problem)])
        raced = _settled(small, _finalists(_led_in(small, plan), plan), settings)
        if all(a.data is b.data for a, b in zip(terms(small), terms(problem), strict=True)):
            return raced.winners()
        polished = _settled(problem, take_starts(raced.blocks, raced.best()), settings)
        return polished._replace(source=raced).winners()

    def pilot(cleaned: Callable[[Problem], Data]) -> Race:
        return _led_in(joined([_by_least_squares(term, cleaned) for term in terms(problem)]), plan)

    raced = pilot(lambda term: without_spikes(term.data))
    if any(map(_resists_spikes, terms(problem))):
        best = take_starts(raced.blocks, raced.best())
        raced = pilot(lambda term: without_misfits(term.data, None, term.family.model(best)))
    return _settled(problem, feasible(problem, _finalists(raced, plan)), settings).winners()


def _settled(problem: Problem, starts: Blocks, settings: Settings) -> Race:
    """A race. One that crawls is following what a block gains from noise, and needs few digits."""
    if not settings.rule.may_ease:
        return race(problem, starts, settings)
    raced = race(problem, starts, settings.changed(min(_STRICT_SWEEPS, settings.max_iter)))
    return resumed(problem, raced, settings.changed(tol=_CRAWLING_TOL))


def _finalists(raced: Race, plan: Plan) -> Blocks:
    return take_starts(raced.blocks, np.argsort(raced.errors)[: plan.starts or _FINALISTS])


def _compressed(term: Problem, rng: np.random.Generator) -> Problem:
    """A block's problem on its leading singular vectors, if it is large and has no holes."""
    data, family = term.data, cast("Block", term.family)
    if not (data.is_complete and data.in_one_array and data.held_cells > _LARGE):
        return term
    core, bases = family.compress(data, rng) or (data, ())
    if all(basis is None for basis in bases):
        return term
    return term._replace(data=Compressed((core, bases), data.axes, data.squared_norm))


@compiled
def feasible(problem: Problem, blocks: Blocks) -> Blocks:
    """Blocks that meet every constraint, and are above zero wherever a loss needs that."""
    found = list(blocks)
    for term in terms(problem):
        is_rate = term.likelihood and term.likelihood.loss.nonnegative
        for slot, block in enumerate(term.family.ties):
            if not (mode := term.modes[slot]).fixed:
                rows, xp = found[block], namespace(found[block])
                rows = (
                    abs(rows) + _LIFT * xp.mean(abs(rows), axis=(1, 2), keepdims=True)
                    if is_rate
                    else rows
                )
                found[block] = mode.feasible(
                    rows, term.family.demands(term, term.family.model(tuple(found)), slot).frame
                )
    return tuple(found)


def _led_in(problem: Problem, plan: Plan) -> Race:
    """Random starts, after a rough fit under a stronger penalty."""
    each, like = terms(problem), problem.data.like
    sizes = {b: n for term in each for b, n in zip(term.family.ties, term.data.shape, strict=True)}
    shape = plan.starts or _STARTS, cast("Block", problem.family).rank
    rows = [unit_rows(gaussian(plan.rng, (*shape, sizes[b]), like)) for b in sorted(sizes)]
    for term in each:  # a mode of its own takes each block's size
        own = own_block(term, each)
        rows[own] = rows[own] * (term.data.squared_norm[:, None, None] / shape[1]) ** 0.5
    stronger = joined(
        [t._replace(ridge=t.ridge if t.ridge is None else _LEAD_SPARSITY * t.ridge) for t in each]
    )
    rough = plan.settings.changed(_LEAD_SWEEPS, tol=_LEAD_TOL, automatic=not plan.starts)
    return race(stronger, feasible(problem, tuple(rows)), rough)


def _resists_spikes(term: Problem) -> bool:
    own = term.likelihood
    return bool(own and own.loss.resists_spikes and not own.has_absent_zeros)


def _by_least_squares(term: Problem, cleaned: Callable[[Problem], Data]) -> Problem:
    """A block's problem on its working values, which are `cleaned` if they may hold spikes."""
    if term.likelihood is None:
        return term
    data = cleaned(term) if _resists_spikes(term) else term.data
    importance = 1 / (data.squared_norm + precision(data.squared_norm).tiny)
    return term._replace(data=data, likelihood=None, importance=importance)


def are_held(squares: Array, variance: Array, shape: Sequence[int]) -> Array:
    """Which components a block holds, given their sums of squares and the noise of a cell."""
    chance, xp = variance * sum(map(math.sqrt, shape)) ** 2, namespace(squares)
    return (squares > _ABOVE_NOISE * chance) | (squares > _HELD * xp.sum(squares))


@compiled
def without_unseen(blocks: Blocks, each: tuple[Problem, ...]) -> Blocks:
    """Zeros where an entry has no cell in any block that holds the component.

    In the other blocks its loading could only fit noise.
    """
    xp = namespace(blocks[0])
    in_holder, in_all = (
        [xp.full_like(real(b), flag, dtype=xp.bool) for b in blocks] for flag in (False, True)
    )
    for term in each:
        data, model = term.data, term.family.model(blocks)
        variance = data.residual(None, model) / data.effective_cells()
        holds = are_held(data.component_squares(model), variance[0], data.shape)
        for slot, tie in enumerate(term.family.ties):
            is_seen = True if (cells := data.coverage(slot)) is None else cells[:, None, :] > 0
            in_holder[tie], in_all[tie] = (
                in_holder[tie] | (is_seen & holds[..., None]),
                in_all[tie] & is_seen,
            )
    return tuple(
        xp.where(a | b, rows, 0.0) for rows, a, b in zip(blocks, in_holder, in_all, strict=True)
    )


@compiled
def canonical(
    blocks: Blocks, ties: tuple[tuple[int, ...], ...], modes: tuple[Combined, ...]
) -> tuple[Array, Blocks]:
    """The weights ``(blocks, rank)`` and unit rows. Each block's own mode takes up the signs."""
    xp, sizes, rows = namespace(blocks[0]), [], []
    for block, mode in zip(blocks, modes, strict=True):
        size, (unit,) = normalised([block])
        sizes.append(size * mode.shaper.size(unit)[..., 0] if mode.shaper else size)
        rows.append(mode.shaper.directions(block, unit) if mode.shaper else unit)
    is_own = [sum(b in own for own in ties) == 1 for b in range(len(blocks))]
    absorbers = [next((b for b in own if is_own[b] and modes[b].may_flip), -1) for own in ties]
    for block, mode in enumerate(modes):
        takers = [absorber for own, absorber in zip(ties, absorbers, strict=True) if block in own]
        if mode.may_flip and -1 not in takers and block not in takers:
            phases = row_phases(rows[block])
            rows[block] = rows[block] / phases
            for taker in takers:
                rows[taker] = rows[taker] * phases
    return xp.concat([product(sizes[b] for b in own) for own in ties]), tuple(rows)
