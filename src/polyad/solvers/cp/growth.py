"""Leaving a local optimum by way of components that the residual holds.

Both remedies run only if it holds more than noise. If a component adds less to the fit than that
one would, the model is grown anew, a component at a time, which finds weak ones beside strong ones.
If few starts agree, the model gets one more component, and each is then left out in turn.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from polyad.backend import HOST_CELLS, Array, compiled, is_traced, namespace
from polyad.engine.batch import Blocks, side_by_side, take_starts
from polyad.engine.driver import prepared
from polyad.engine.easing import for_inexact_rank
from polyad.engine.loop import Settings
from polyad.engine.monitor import CANCELLING, Status
from polyad.engine.outcome import Race
from polyad.engine.problem import Problem
from polyad.engine.race import race, resumed
from polyad.kernels.arrays import full, send
from polyad.solvers.cp.components import Factors, balanced
from polyad.solvers.cp.evidence import Candidate, contributions, noise_share, strongest_left

FIRST_LOOK = 36  # iterations, after which a search is checked for a miss
_ITERATIONS, _TOL = 30, 3e-3  # of each refit
_STEP_SWEEPS = 4  # after each component but the last
_ROUNDS, _MOST_REMOVALS = 3, 8
_AGREEING = 3  # starts, which leave no doubt of an optimum
_SAME, _ALIKE = 1e-3, 0.02  # the shares by which errors of one optimum differ: settled, and rough
# Shares of the error: a component that the residual plainly holds, and one for which large data is
# worth fitting anew.
_PLAIN, _WORTHWHILE = 0.3, 0.04
_BEYOND_NOISE = 1.3  # times its bound, which the noise of few cells in a slice can reach
_ROOM = 0.1  # of the error, that one more component must gain for an exchange to be worth trying


def applies(problem: Problem, settings: Settings) -> bool:
    """Plain fits of complete data do without, since their algebraic starts miss nothing."""
    data, rule = problem.data, settings.rule
    if (problem.is_free and data.is_complete) or data.is_streamed or is_traced(data.squared_norm):
        return False
    is_separable = all(not c.fixed and all(item.by_component for item in c) for c in problem.modes)
    is_tensor = sum(size > 1 for size in data.shape) > 2
    has_effort = rule.tol > 0 and settings.max_iter > FIRST_LOOK and not rule.compressing
    return is_separable and is_tensor and has_effort


def repaired(problem: Problem, raced: Race, settings: Settings) -> Race:
    """A race from better starts than its winners if there are any, or else `raced` to its end."""
    best = _Best(problem, raced, settings)
    is_doubted = (_agreeing(raced, _SAME) < _AGREEING) & (len(raced.errors) > settings.rule.tensors)
    data, may_regrow = problem.data, True
    best.relax()
    for _ in range(_ROUNDS):
        if (evidence := best.evidence(is_doubted)) is None:
            break
        candidate, is_suspect = evidence
        if may_regrow and is_suspect.any():
            may_regrow = False
            if best.regrow():
                is_doubted = is_doubted & ~is_suspect
                continue
        if (found := best.exchanged(candidate)) is None or not (gains := best.offered(found)).any():
            # With holes, several components may share one's work, and each seem needed.
            if may_regrow and not data.is_complete and data.held_cells <= HOST_CELLS:
                best.regrow()
            break
        is_doubted = gains & (_agreeing(found, _ALIKE) < 2)
    if best.has_changed:
        return race(problem, best.blocks, settings)._replace(source=raced)
    return resumed(problem, raced, settings)


def grown_start(problem: Problem, settings: Settings) -> tuple[Blocks, Settings | None]:
    """A start grown from nothing; and if it needs no rivals, the settings to run it alone."""
    rng, data = np.random.default_rng(0), problem.data
    raced, surplus = _grown(problem, _brief(settings), rng)
    eased = for_inexact_rank(settings, data, raced.blocks[0].shape[1])
    if surplus:
        return raced.blocks, eased
    monitor, gain = raced.run.monitor, strongest_left(problem, raced.blocks, rng).gain
    if not np.all(monitor.has(Status.CONVERGED) & (monitor.cancellation < CANCELLING)):
        return raced.blocks, None
    if np.all(gain <= _BEYOND_NOISE * raced.errors * noise_share(data, raced.blocks[0].shape[1])):
        return raced.blocks, settings
    is_short = eased is not settings and np.all(
        contributions(data, raced.blocks).min(axis=1) > gain
    )
    return raced.blocks, eased if is_short else None


def _brief(settings: Settings) -> Settings:
    return settings.changed(_ITERATIONS, tol=max(_TOL, settings.rule.tol), automatic=True)


def _grown(problem: Problem, brief: Settings, rng: np.random.Generator) -> tuple[Race, int]:
    """A model that is refitted after each component that it takes from its residual.

    Once that is only noise the rest come at once, and their number is returned too.
    """
    family: Any = problem.family
    data, rank = problem.data, family.rank
    blocks = tuple(full((brief.rule.tensors, 0, size), 0, data.like) for size in data.shape)
    noise, step, errors, fits_noise = noise_share(data, 0), brief.changed(_STEP_SWEEPS), 1.0, False
    while (left := rank - blocks[0].shape[1]) > 0:
        candidate = strongest_left(problem, blocks, rng, left if fits_noise else 1)
        raced = _refitted(problem, blocks, candidate, step if left > 1 else brief)
        if fits_noise:
            return raced, left
        fits_noise = bool(np.all(errors - raced.errors < noise * errors))
        blocks, errors = raced.blocks, raced.errors
    return raced, 0


def _refitted(problem: Problem, blocks: Blocks, candidate: Candidate, brief: Settings) -> Race:
    family: Any = problem.family
    rank = blocks[0].shape[1] + candidate.factors[0].shape[1]
    wider = problem._replace(family=replace(family, rank=rank))
    return race(wider, _joined(wider, blocks, candidate.factors), brief)


def _agreeing(raced: Race, margin: float) -> np.ndarray:
    """How many starts of each tensor reached its best error."""
    errors = raced.errors.reshape(raced.rule.tensors, -1)
    return np.asarray(np.sum(errors <= (1 + margin) * raced.errors[raced.best(), None], axis=1))


class _Best:
    """The best model of each tensor so far, and the ways to a better one."""

    def __init__(self, problem: Problem, raced: Race, settings: Settings) -> None:
        self.problem, self.rng, self.has_changed = problem, np.random.default_rng(0), False
        self.settings, self.brief = settings, _brief(settings)
        self.blocks, self.errors = _winners(raced)
        self.rank = self.blocks[0].shape[1]

    def offered(self, raced: Race) -> np.ndarray:
        """Keep those winners of `raced` that are better, and say which."""
        blocks, errors = _winners(raced)
        gains, tensors = errors < (1 - _SAME) * self.errors, len(errors)
        both = side_by_side([self.blocks, blocks], tensors)
        self.blocks = take_starts(both, 2 * np.arange(tensors) + gains)
        self.errors = np.where(gains, errors, self.errors)
        self.has_changed |= bool(gains.any())
        return np.asarray(gains)

    def evidence(self, is_doubted: np.ndarray) -> tuple[Candidate, np.ndarray] | None:
        """What the residual holds, and which models waste a component; or None if all is well."""
        data, errors = self.problem.data, self.errors
        least = contributions(data, self.blocks).min(axis=1)
        is_small = data.held_cells <= HOST_CELLS
        is_open = (is_doubted | (is_small and not data.is_complete) | (least < errors)) & (
            errors > (100 * self.brief.rule.eps) ** 2
        )
        if not is_open.any():
            return None
        candidate = strongest_left(self.problem, self.blocks, self.rng)
        is_open &= candidate.gain > errors * noise_share(data, self.rank)
        is_plain = (candidate.gain > _PLAIN * errors) & (not data.is_complete)
        is_worthwhile = is_small | (candidate.gain > _WORTHWHILE * errors)
        is_suspect = is_open & is_worthwhile & (is_plain | (least < 2 * candidate.gain))
        return (candidate, is_suspect) if np.any(is_suspect | (is_open & is_doubted)) else None

    def regrow(self) -> bool:
        """Try a model that is grown anew, and say whether that helped."""
        gains = bool(self.offered(_grown(self.problem, self.brief, self.rng)[0]).any())
        if gains:
            self.relax()
        return gains

    def relax(self) -> None:
        """Refit by way of the free model, since sweeps cannot cross a set that is not convex."""
        problem = self.problem
        is_convex = all(mode.by_entry for mode in problem.modes)
        if problem.data.is_complete or is_convex or problem.is_penalised:
            return
        plain = Problem.plain(problem.family, problem.data)
        free = race(plain, self.blocks, self.brief.changed(2 * _ITERATIONS))
        self.offered(race(problem, prepared(problem, free.blocks), self.brief))

    def exchanged(self, candidate: Candidate) -> Race | None:
        """The refits with `candidate` in place of each of several components, if that may pay."""
        grown, rank = _refitted(self.problem, self.blocks, candidate, self.brief), self.rank
        if not np.any(grown.errors < (1 - _ROOM) * self.errors):
            return None
        order = np.argsort(contributions(self.problem.data, grown.blocks), axis=1)
        kept = np.arange(rank) + (np.arange(rank) >= order[:, :_MOST_REMOVALS, None])
        # If one more component leaves next to nothing, a slow refit may still be the right one.
        is_far = np.any(grown.errors < _ROOM * self.errors)
        settings = self.settings.changed(automatic=False) if is_far else self.brief
        return race(self.problem, _keeping(grown.blocks, send(kept, self.blocks[0])), settings)


def _winners(raced: Race) -> tuple[Blocks, np.ndarray]:
    rows = raced.best()
    return take_starts(raced.blocks, rows), raced.errors[rows]


@compiled
def _joined(problem: Problem, factors: Factors, component: Factors) -> Blocks:
    xp = namespace(factors[0])
    joined = tuple(xp.concat(pair, axis=1) for pair in zip(factors, component, strict=True))
    return problem.family.prepared(problem, balanced(joined))


@compiled
def _keeping(factors: Factors, kept: Array) -> Blocks:
    """A start for each list in ``kept (tensors, starts, rank)`` of the components to keep."""
    xp, (tensors, _, rank) = namespace(kept), kept.shape
    index = xp.reshape(kept, (tensors, -1, 1))
    taken = (xp.take_along_axis(rows, index, axis=1) for rows in factors)
    return tuple(xp.reshape(rows, (-1, rank, rows.shape[2])) for rows in taken)
