"""Damped Gauss–Newton (Levenberg–Marquardt), which moves all factors at once.

The damping follows the ratio of gain to promise (Madsen, Nielsen and Tingleff 2004).
Each move is followed by one plain sweep. A straight move climbs the wall of a curved valley,
and the sweep brings it back to the floor, which halves the iterations on hard problems. Chunked
data goes without it, and so is read once an iteration.
"""

import functools
import operator
from typing import NamedTuple

from polyad.backend import Array, compiled, namespace, read
from polyad.constraints.combined import Demands
from polyad.data import Data, Equations
from polyad.data.questions import Pattern
from polyad.engine.batch import choose_starts
from polyad.engine.monitor import Report
from polyad.engine.problem import Method, Problem
from polyad.kernels.arrays import at_least, at_most, full, nearest_within, precision, real, total
from polyad.kernels.norm import inner
from polyad.kernels.solve import row_gram
from polyad.solvers.cp.components import Factors, balanced
from polyad.solvers.cp.newton_system import damped_move
from polyad.solvers.cp.projected_system import projected_move

_DAMPING, _CLOSE_DAMPING = 1e-2, 1e-5  # to begin with; the latter near a known optimum
_LOOSENING, _TIGHTENING = 1 / 3, 4.0  # of the damping: at most after a gain, and after a loss
_NOISE = 8  # in units of ε: rounding in the gradient


class Point(NamedTuple):
    """A model, its error, and the residual of each mode's normal equations there."""

    factors: Factors
    residuals: Factors
    error: Array
    blur: Array
    """How far rounding may have put `error` out."""


class Trust(NamedTuple):
    """The state of a batch of starts: the best point so far, and the move to try from it."""

    point: Point
    move: Factors
    promised: Array
    damping: Array
    pattern: Pattern | None

    @property
    def blocks(self) -> Factors:
        """The best factors so far."""
        return self.point.factors


def method(is_close: bool) -> Method:
    """Gauss–Newton, whose first steps are bold if the start is known to be close."""
    damping = _CLOSE_DAMPING if is_close else _DAMPING
    return Method(lambda problem, start: _begin(start, damping, _pattern(problem.data)), step, 1)


def _pattern(data: Data) -> Pattern | None:
    """The two modes along which the weights vary most."""
    if not (patterns := data.patterns()):
        return None
    xp = namespace(data.squared_norm)
    return patterns[int(read(xp.stack([xp.mean(p.weights**2) for p in patterns])).argmax())]


@compiled
def _begin(factors: Factors, damping: float, pattern: Pattern | None) -> Trust:
    """The state before the first iteration, which has no move yet and only measures the point."""
    factors = balanced(factors)  # sweeps let sizes drift apart, until Gram matrices overflow
    zeros = tuple(namespace(factor).zeros_like(factor) for factor in factors)
    nothing = full(factors[0].shape[:1], 0, real(factors[0]))
    return Trust(
        Point(factors, zeros, nothing, nothing), zeros, nothing, nothing + damping, pattern
    )


def step(problem: Problem, state: Trust, count: int) -> tuple[Trust, Report]:
    """Make `count` iterations."""
    xp, data, errors, gains = namespace(state.damping), problem.data, [], []
    for _ in range(count):
        point, gain, damping, settled = _try_move(problem, state)
        grams = xp.stack([row_gram(factor) for factor in point.factors], axis=1)
        if problem.is_free and data.is_complete:
            move, promised = damped_move(point.factors, point.residuals, grams, damping)
        else:
            move, promised = projected_move(*point[:2], problem.modes, state.pattern, damping)
        promised = xp.abs(data.relative(promised)) + precision(grams).tiny
        state = Trust(point, move, promised, damping, state.pattern)
        errors.append(point.error)
        gains.append(gain)
    history = xp.stack(errors, axis=1), xp.stack(gains, axis=1)
    rate = xp.where(settled, 0.0, promised)
    return state, Report(*history, rate, problem.family.cancellation(problem, point.factors))


def _try_move(problem: Problem, state: Trust) -> tuple[Point, Array, Array, Array]:
    """The better of the two points, the gain, the next damping, and whether nothing is left."""
    xp, limits = namespace(state.damping), precision(state.damping)
    data, old = problem.data, state.point
    moved = zip(problem.modes, map(operator.add, old.factors, state.move), strict=True)
    new, swept, settled = _settle(problem, [mode.feasible(rows, None) for mode, rows in moved])

    # The trapezoid rule on the gradients gives the digits that the difference of errors lacks.
    ends = zip(old.factors, new.factors, old.residuals, new.residuals, strict=True)
    gain = data.relative(total(inner(b - a, r + s) for a, b, r, s in ends))
    gain = nearest_within(gain, old.error - new.error, new.blur)
    # A point that is much harder to measure must be better beyond doubt.
    accepted = (gain >= 0) & ((new.blur < 2 * old.blur) | (old.error - new.error > new.blur))
    first = state.promised == 0
    gain, accepted = xp.where(first, xp.abs(swept), gain), accepted | first
    gain = xp.where(accepted, gain, 0.0)

    agreement = at_most((gain + limits.tiny) / (state.promised + limits.tiny), 1.0)
    change = xp.where(accepted, at_least(1 - (2 * agreement - 1) ** 3, _LOOSENING), _TIGHTENING)
    # Rounding in the gradient, divided by a slight damping, promises gains that never come.
    is_noise = ~first & (state.promised * state.damping < (_NOISE * limits.eps) ** 2)
    change = xp.where(is_noise, at_least(change, 2.0), change)
    damping = at_most(at_least(state.damping * change, limits.ridge), 1 / limits.eps)
    return choose_starts(accepted, new, old), gain, damping, settled & accepted


def _settle(problem: Problem, factors: list[Array]) -> tuple[Point, Array, Array]:
    """The point one sweep on from `factors`, the sweep's gain, and whether it was rounding."""
    data, modes, gains = problem.data, range(len(factors)), []
    if data.is_streamed:
        sides = data.every_mttkrp(factors)
        every = [Equations(data.factor_gram(None, factors, mode), sides[mode]) for mode in modes]
        checks = [e.holds(e.rhs - e.times(f)) for e, f in zip(every, factors, strict=True)]
        last, gains = every[-1], [0 * data.squared_norm]
    else:
        systems, checks = data.equations(factors, [*modes, *modes[:-1]]), []
        for mode in modes:
            last = next(systems)
            if problem.modes[mode].is_free:
                residual = last.rhs - last.times(factors[mode])
                change = last.solve(residual)
                factors[mode] = factors[mode] + change
                gains.append(inner(change, residual))
            else:
                demands = Demands(problem.modes[mode])
                posed = demands.posed(last, factors[mode])
                new = demands.solution(posed, None)[0]
                gains.append(posed.gain(new))
                residual, factors[mode] = last.times(new - factors[mode]), new
            checks.append(last.holds(residual))
        every = [*systems, last]
    settled = functools.reduce(operator.and_, checks)
    residuals = tuple(e.rhs - e.times(f) for e, f in zip(every, factors, strict=True))
    error = data.relative(data.squared_norm - inner(factors[-1], last.rhs + residuals[-1]))
    squared_weights = inner(factors[-1], last.diagonal() * factors[-1])
    blur = 10 * precision(error).eps * (1 + data.relative(squared_weights))
    return Point(tuple(factors), residuals, error, blur), data.relative(total(gains)), settled
