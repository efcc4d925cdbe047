"""Polishing on compressions that are made anew around the model, at a few passes a round.

However many iterations a round needs, they run on a small core, and on the host. The rounds end
where the data's own gradient vanishes, so the optimum is the same as that of exact sweeps.
"""

import math

import numpy as np

from polyad.backend import HOST, Array, costs_of, hosted
from polyad.data.hosvd import expanded
from polyad.data.imputation import Filling, filling
from polyad.data.recompression import around, within
from polyad.engine import placing
from polyad.engine.batch import Blocks
from polyad.engine.convergence import judged
from polyad.engine.loop import Run, Settings
from polyad.engine.monitor import Monitor, Report, Rule, Status
from polyad.engine.outcome import Race
from polyad.engine.problem import Problem
from polyad.engine.race import finished, race
from polyad.kernels.arrays import precision

_FIRST_SWEEPS, _ROUND_ITERATIONS = 4, 60
_FAST_FALL, _SURE = 0.1, 1e-6  # the latter of the error: a gain whose prediction is as good as true
_DIVERGING_GAIN = 1e-3  # of the error
_FEW_ROUNDS, _MOST_ROUNDS = 6, 40  # after which the family's own methods take over
_ROUND_TOL = 1e-2  # of the last round's gain: what a round may leave to the next
_SLOW_PASS = 1e6  # nanoseconds, below which a sweep costs no more than its calls


def polished(problem: Problem, start: Blocks, settings: Settings, diverging: Array) -> Race:
    """One start for each tensor, which a search has found, taken to the data's own optimum."""
    data, blocks = problem.data, placing.returned(start, problem.data)
    if not settings.rule.tol or (how := _filling(problem)) is None:
        return race(problem, blocks, settings, diverging)
    run = Run(None, Monitor.new(blocks[0], diverging))
    if problem.is_free and data.is_complete:  # a few sweeps are often enough
        first = race(
            problem, blocks, settings.changed(min(_FIRST_SWEEPS, settings.max_iter)), diverging
        )
        if _is_over(run := first.run, settings):
            return first
        blocks = first.blocks
    blocks, run = _rounds(problem, blocks, run, settings, how)
    if _is_over(run, settings):
        is_rough = (
            not precision(data.like).is_double or run.monitor.rate > _SURE * run.monitor.error
        )
        return finished(problem, blocks, run, settings.rule, bool(is_rough))
    return race(problem, blocks, settings, run.monitor.growing, run)


def _is_over(run: Run, settings: Settings) -> bool:
    return run.iterations >= settings.max_iter or not run.monitor.has(Status.RUNNING)[0]


def _filling(problem: Problem) -> Filling | None:
    """None unless rounds are quicker than the family's own iterations on the data."""
    data, family = problem.data, problem.family
    if problem.coupled or not placing.compression_pays(problem):
        return None
    if costs_of(data.squared_norm) == HOST:
        is_quick = problem.is_free and data.is_complete and precision(data.like).is_double
        if is_quick or (data.is_complete and data.nanoseconds(family.columns) < _SLOW_PASS):
            return None
    return filling(data, family.multilinear_ranks(data.shape))


def _rounds(
    problem: Problem, blocks: Blocks, run: Run, settings: Settings, how: Filling
) -> tuple[Blocks, Run]:
    """Rounds until the run is over, or they make the fit worse."""
    data, family, rule = problem.data, problem.family, settings.rule
    kept, bound, tol = blocks, math.inf, max(_ROUND_TOL**3, rule.tol)
    is_brief = not how.is_even or (data.is_complete and costs_of(data.squared_norm) == HOST)
    for _ in range(_FEW_ROUNDS if is_brief else _MOST_ROUNDS):
        parts = family.parts(family.model(blocks))
        (small, error), here = hosted((around(data, *parts, how.stretch), blocks))
        if error[0] > bound and not problem.is_penalised:
            return kept, run  # the holes are not as even as they seemed
        local, own, _, bases, *_ = placing.stand_in_for(problem, settings, small, how.stretch)
        start = within(placing.returned(here, local.data), bases)
        found = race(
            local,
            start,
            own.changed(_ROUND_ITERATIONS, tol=max(_ROUND_TOL * rule.tol, tol)),
            run.monitor.growing,
        )
        kept, blocks = blocks, placing.returned(expanded(found.blocks, bases), data)
        gain = np.nansum(np.concat(found.run.trace, axis=2)[1], axis=1)
        after = found.errors if problem.is_penalised else np.maximum(error - gain, 0)
        run = _noting(
            run,
            Report(after[:, None], gain[:, None], gain, found.run.monitor.cancellation),
            found.diverging(),
            rule,
        )
        settings.progress.advance(1, after)
        if _is_over(run, settings):
            break
        bound = error[0] + 10 * rule.resolution(run.monitor.cancellation[0])
        tol = min(_ROUND_TOL * float(gain[0] / after[0]), tol)
    return blocks, run


def _noting(run: Run, report: Report, diverging: Array, rule: Rule) -> Run:
    """The run after a round. It is over once a diverging model gains little."""
    dtype = run.monitor.error.dtype
    report = Report(*(column.astype(dtype) for column in report))
    monitor = judged(run.monitor, report, rule)
    # Where gains fall fast, the next is all that is left, and no round need be made to see it.
    fall = report.rate / run.monitor.rate
    if run.iterations and fall < _FAST_FALL and 2 * fall * report.rate < rule.tol * monitor.error:
        monitor = monitor._replace(status=np.full(1, Status.CONVERGED.value))
    is_diverging = diverging & (report.rate < _DIVERGING_GAIN * report.errors[:, 0])
    status = np.where(is_diverging, Status.DIVERGING.value, monitor.status).astype(np.int32)
    monitor = monitor._replace(status=status, growing=diverging)
    return Run(None, monitor, (*run.trace, np.stack(report[:2])), run.iterations + 1)
