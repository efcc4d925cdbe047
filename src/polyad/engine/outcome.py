"""Picking each tensor's best start, and keeping what is to be said of it."""

from typing import Any, NamedTuple

import numpy as np

from polyad.backend import Array, first_array, namespace
from polyad.data.hosvd import Bases
from polyad.engine.batch import Blocks, choose_starts, for_each_start, take_starts
from polyad.engine.loop import Run
from polyad.engine.monitor import Rule, Status
from polyad.kernels.arrays import at_least, send

_EXACT = 1e3, 1e-22  # squared errors below 1000 ε², or this in double precision, are all equal
_TIE = 100, 1e-6  # as are those that differ by a share below 100 ε, or this
_BLUR = 10  # times the resolution, by which a sum over all cells may be out


class Outcome(NamedTuple):
    """How the best start of each tensor ended. Errors are squared and relative."""

    error: Array
    status: Array
    iterations: Array
    trace: Array
    """``(2, tensors, iterations)``: the errors and the gains, NaN where no iteration ran."""
    blur: Array
    """How far rounding may have put those errors out."""
    start_errors: Array
    """``(tensors, starts)``"""
    ridge: Array | None = None
    """That of each tensor, as a share of its mean weight, if any was undetermined without one."""
    losses: tuple[Any, ...] = ()
    """If any parameter was estimated: each coupled tensor's loss, or None for least squares."""

    @classmethod
    def direct(cls, error: Array) -> "Outcome":
        """The outcome of a method that does not iterate."""
        status, trace = np.full(error.shape, Status.CONVERGED.value), np.zeros((2, len(error), 0))
        return cls(error, status, 0 * status, trace.astype(error.dtype), error, error[:, None])

    def history(self) -> Array:
        """``(tensors, iterations)``: the loss that each iteration computed.

        Gains, counted back from the final error, supply only the digits that its rounding hides.
        """
        xp = namespace(self.error)
        ran_first = xp.argsort(xp.isnan(self.trace[1:]), stable=True)
        errors, gains = xp.take_along_axis(self.trace, ran_first, 2)
        backward = xp.concat([self.error[:, None], gains[:, :0:-1]], axis=1)
        refined = xp.nancumsum(backward, axis=1)[:, ::-1]
        return xp.where(xp.abs(refined - errors) <= self.blur[:, None], refined, errors)


class Endpoints(NamedTuple):
    """Where every start of a search ended, within any bases that it ran in."""

    blocks: Blocks
    errors: Array
    bases: Bases = ()


class Fit(NamedTuple):
    """Each tensor's best blocks, how they were reached, and the starts that they beat."""

    blocks: Blocks
    outcome: Outcome
    endpoints: Endpoints


class Race(NamedTuple):
    """Starts that have all stopped, with their true errors."""

    blocks: Blocks
    errors: Array
    run: Run
    rule: Rule
    source: "Race | None" = None
    """The race whose winner this one carried on, if any."""

    def best(self) -> Array:
        """The row of each tensor's best start. Of equal fits, a converged and clean one is best."""
        xp, monitor, eps = namespace(self.errors), self.run.monitor, self.rule.eps
        flaws = xp.where(monitor.has(Status.CONVERGED), 0, 1) + (1 - 1 / monitor.cancellation)
        flaws = xp.where(xp.isfinite(flaws), flaws, 2)
        score = at_least(self.errors, max(_EXACT[0] * eps**2, _EXACT[1]))
        score = score * (1 + max(_TIE[0] * eps, _TIE[1]) * flaws)
        score = xp.where(xp.isnan(score) | monitor.has(Status.DROPPED), xp.inf, score)
        score = xp.reshape(score, (self.rule.tensors, -1))
        return xp.argmin(score, axis=1) + score.shape[1] * xp.arange(self.rule.tensors)

    def diverging(self) -> Array:
        """Which starts are diverging, even if they have not been stopped for that."""
        monitor = self.run.monitor
        unsettled = monitor.has(Status.RUNNING) | self.rule.momentum
        return monitor.has(Status.DIVERGING) | (monitor.growing & unsettled)

    def winners(self) -> Fit:
        """Each tensor's best start."""
        xp, monitor, rows = namespace(self.errors), self.run.monitor, self.best()
        outcome = Outcome(
            self.errors[rows],
            xp.where(self.diverging(), Status.DIVERGING.value, monitor.status)[rows],
            monitor.iterations[rows],
            xp.take(xp.concat(self.run.trace, axis=2), rows, axis=1),
            _BLUR * self.rule.resolution(monitor.cancellation[rows]),
            xp.reshape(self.errors, (rows.shape[0], -1)),
        )
        winners = take_starts(self.blocks, rows)
        if (source := self.source) is None:
            return Fit(winners, outcome, Endpoints(self.blocks, self.errors))
        starts = source.errors.shape[0] // self.rule.tensors
        won = xp.arange(source.errors.shape[0]) == xp.repeat(source.best(), starts)
        errors = xp.where(won, xp.repeat(outcome.error, starts), source.errors)
        flags = send(won, first_array(winners)) if isinstance(won, np.ndarray) else won
        blocks = choose_starts(flags, for_each_start(winners, starts), source.blocks)
        outcome = outcome._replace(start_errors=xp.reshape(errors, (-1, starts)))
        return Fit(winners, outcome, Endpoints(blocks, errors))
