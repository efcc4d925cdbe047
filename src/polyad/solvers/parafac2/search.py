"""The search for free profiles, whose local optima have wrong signs in some slices (Helwig 2013).

It tries positive scores from one start, then starts that ignore signs, and then more positive ones.
It ends early once a fit is as near the least possible error as noise allows, or is confirmed.
"""

import math
from collections.abc import Iterator

import numpy as np

from polyad.backend import Array, compiled, namespace, read
from polyad.constraints.nonnegative import Nonnegative
from polyad.data.slices import Slices
from polyad.engine.batch import Blocks, side_by_side, take_starts
from polyad.engine.driver import prepared
from polyad.engine.loop import Run, Settings
from polyad.engine.monitor import Status
from polyad.engine.outcome import Race
from polyad.engine.problem import Problem
from polyad.engine.race import race
from polyad.kernels.arrays import eye, precision, real
from polyad.solvers.parafac2 import correlations, gauss_newton
from polyad.solvers.parafac2.direct import projections, slices_of, targets
from polyad.solvers.parafac2.starts import beside, cross_products

_BRIEF, _FINALISTS = 100, 3  # iterations of each race; and the starts that go on if none agree
_FAR = 100  # times the least possible error, beyond which agreement does not end the search
_ROUNDS = 10  # of flips; each fixes one score of every slice
_PRICE = 9  # times the noise's variance that a negative sign must gain: three deviations
_TRIES, _FEW_TRIES, _UNSIGNED_WORK = 12, 6, 1e9  # for each start, and at least; and their limit
_TAIL = 4  # standard deviations of a χ² law that are put down to chance
_SAME_EXCESS, _SAME_TOL = 0.02, 30  # errors that differ by these shares of the excess, or of `tol`


def with_positive_scores(problem: Problem) -> Problem:
    """The problem to search on first. Scores are seldom negative, and wrong signs trap a start."""
    if not problem.modes[0].may_flip or precision(problem.data.like).is_complex:
        return problem
    if not all(item.by_entry for item in problem.modes[0]):
        return problem
    return problem._replace(modes=(problem.modes[0].adding(Nonnegative()), *problem.modes[1:]))


def is_explained(data: Slices, rank: int, error: float, tol: float) -> bool:
    """Whether noise accounts for all that an error exceeds that of the stack as a matrix.

    That model has a correlation more for each slice and each pair of components.
    """
    floor, freedom = float(read(data.floor)[0]), (data.shape[0] - 1) * math.comb(rank, 2)
    spare = (data.cells / data.shape[2] - rank) * (data.shape[2] - rank)
    chance = floor / spare * (freedom + _TAIL * math.sqrt(2 * freedom)) if spare > freedom else 0
    return error <= floor * (1 + 3 * tol) + chance + precision(data.like).eps


def is_confirmed(data: Slices, rank: int, errors: np.ndarray, settings: Settings) -> bool:
    """Whether a second start reached the best of `errors`, or none could do much better."""
    best, *others = np.sort(np.nan_to_num(errors, nan=np.inf))
    tol, excess = max(settings.rule.tol, 1e-5), best - float(read(data.floor)[0])
    slack = _SAME_EXCESS * excess + _SAME_TOL * tol * best + settings.rule.eps
    return not others or others[0] <= best + slack or is_explained(data, rank, best, tol)


def continued(problem: Problem, starts: Blocks, first: Race, settings: Settings) -> Race:
    """The winner of the whole search, given its `first` race under `with_positive_scores`."""
    data, (count, rank, _) = slices_of(problem), starts[0].shape
    is_brisk = settings.rule.automatic and gauss_newton.suits(problem, rank)
    brief, ended = settings.changed(_BRIEF) if is_brisk else settings, list[Race]()

    def with_more(ended: list[Race], raced: Race, settings: Settings) -> list[Race]:
        """The best two of a race are finished: its winner, and one that may confirm it."""
        singles = [_only(raced, row) for row in np.argsort(raced.errors, stable=True)]
        singles[:2] = (with_any_signs(problem, each, settings) for each in singles[:2])
        return sorted(ended + singles, key=lambda each: _priced(data, each))

    for done, raced in enumerate(_races(problem, starts, first, brief)):
        ended = with_more(ended, raced, brief)
        errors = np.concat([each.errors for each in ended])
        if is_explained(data, rank, errors[0], settings.rule.tol):
            break
        if (
            done
            and errors[0] < _FAR * read(data.floor)[0]
            and is_confirmed(data, rank, errors, settings)
        ):
            break
    else:
        if is_brisk and len(ended) > 1:
            again = race(problem, _pooled(ended[:_FINALISTS]).blocks, settings)
            ended = with_more(ended[_FINALISTS:], again, settings)
    return ended[0]._replace(source=_pooled(ended[:count]))


def _races(problem: Problem, starts: Blocks, first: Race, settings: Settings) -> Iterator[Race]:
    yield first
    count, done = starts[0].shape[0], len(first.errors)
    if unsigned := _unsigned_starts(problem, count, starts[0].shape[1]):
        yield race(problem, prepared(problem, unsigned), settings)
    if count > done:
        others = take_starts(starts, np.arange(done, count))
        yield race(with_positive_scores(problem), others, settings)


def _unsigned_starts(problem: Problem, count: int, rank: int) -> Blocks:
    data = slices_of(problem)
    tries = min(
        min(rank**2, _TRIES) * max(count, 3),
        int(_UNSIGNED_WORK / correlations.work(data.shape[0], rank)),
    )
    is_open = problem.modes[0].may_flip and not problem.modes[1].fixed
    if not is_open or precision(data.like).is_complex or tries < _FEW_TRIES:
        return ()
    if not 1 < rank <= data.like.shape[3] or data.shape[0] < 3:
        return ()
    leading = np.eye(rank, data.like.shape[3])
    crosses = read(cross_products(data, beside(leading[None], data)))[0].astype(float)
    rng = np.random.default_rng(count)
    scores, shared, columns = correlations.unsigned_starts(crosses, tries, count, rng)
    return beside(scores, data), beside(shared, data), beside(columns @ leading, data) @ data.basis


def _only(raced: Race, row: int) -> Race:
    rows, run = np.array([row]), raced.run
    own = Run(
        None, take_starts(run.monitor, rows), tuple(t[:, rows] for t in run.trace), run.iterations
    )
    return Race(take_starts(raced.blocks, rows), raced.errors[rows], own, raced.rule)


def _pooled(races: list[Race]) -> Race:
    blocks = side_by_side([each.blocks for each in races], 1)
    monitor = side_by_side([each.run.monitor for each in races], 1)
    return Race(
        blocks, np.concat([each.errors for each in races]), Run(None, monitor), races[0].rule
    )


def _priced(data: Slices, single: Race) -> float:
    """Its error, raised for each sign that it has chosen against the rest of its slice."""
    negatives = np.count_nonzero(read(single.blocks[0]).real < 0, axis=1)
    chosen = np.minimum(negatives, single.blocks[0].shape[1] - negatives).sum()
    error = np.nan_to_num(single.errors[0], nan=np.inf)
    return float(
        error * (1 + min(chosen / data.cells, 0.03)) + chosen * single.rule.eps / data.shape[0]
    )


def with_any_signs(problem: Problem, single: Race, settings: Settings) -> Race:
    """One start, freed of positive scores, after rounds of flipping while they gain anything."""
    if not problem.modes[0].may_flip:
        return single
    is_held = with_positive_scores(problem) is not problem and np.any(read(single.blocks[0]) == 0)
    is_cut = single.run.monitor.has(Status.RUNNING)[0] and single.run.iterations < settings.max_iter
    if is_held or is_cut:
        single = race(problem, single.blocks, settings, single.diverging())
    for _ in range(_ROUNDS):
        flipped, helps = _flipped(
            slices_of(problem), single.blocks, beside(single.errors, slices_of(problem))
        )
        if not (problem.modes[0].by_entry and read(helps)):
            break
        single = race(problem, flipped, settings)
    return single


@compiled
def _flipped(data: Slices, blocks: Blocks, error: Array) -> tuple[Blocks, Array]:
    """Each slice with its best flip of one score, if any helps, and whether one does."""
    scores, *others = blocks
    xp, rank = namespace(scores), scores.shape[1]
    signs = 1 - 2 * eye(rank + 1, scores)[:, 1:, None]  # the first flips none
    trials, groups = (signs * scores, *others), data.filled(blocks[4])
    triples = zip(projections(data, trials, groups), targets(data, trials), groups, strict=True)
    misses = [polar @ target - group for polar, target, group in triples]
    losses = data.layout.in_order([xp.sum(xp.abs(miss) ** 2, axis=(2, 3)) for miss in misses])
    # A sign that only noise decides is positive.
    price = data.squared_norm * (
        _PRICE * real(error) / data.cells + precision(scores).eps / losses.shape[1]
    )
    negatives = xp.sum(xp.astype(real(signs * scores) < 0, losses.dtype), axis=1)
    costs = losses + price * negatives
    best = xp.argmin(xp.concat([costs[:1, :] - price / 2, costs[1:, :]]), axis=0)
    return (xp.take(signs[..., 0], best, axis=0).mT * scores, *others), xp.any(best > 0)
