"""Polishing on compressions that are made anew around the model, at a few passes a round.

However many iterations a round needs, they run on a small core, and on the host. The rounds end
where the data's own gradient vanishes, so the optimum is the same as that of exact sweeps.
"""

import math

import numpy as np

from polyad.backend import HOST, Array, backend_of, costs_of, first_array, hosted
from polyad.data.hosvd import Bases, Projection, expanded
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

_SLOW_PASS = 1e6  # nanoseconds, below which a sweep costs no more than its calls
_FIRST_SWEEPS = 4  # of a plain fit, which often needs no more, unless they must be compiled
_FEW_ROUNDS, _MOST_ROUNDS = 6, 40  # after which the family's own methods take over
_ITERATIONS, _LEFT = 100, 1e-2  # in a round; and the share of the last one's gain that it may leave
_FAST_FALL = 0.1  # of the gain from one round to the next
# Shares of the error: a gain that shows the bases to be too narrow, one that is not worth diverging
# for, and one whose prediction is as good as true.
_NARROW, _DIVERGING_GAIN, _SURE = 1e-5, 1e-3, 1e-6


def polished(
    problem: Problem, start: Blocks, settings: Settings, diverging: Array, searched: Bases
) -> Race:
    """A start for each tensor, found within the `searched` bases, at the data's own optimum."""
    data, blocks = problem.data, placing.returned(start, problem.data)
    if not settings.rule.tol or (how := _filling(problem)) is None:
        return race(problem, blocks, settings, diverging)
    run = Run(None, Monitor.new(first_array(blocks), diverging))
    if problem.is_free and data.is_complete and not backend_of(data.like).compiler:
        brief = settings.changed(min(_FIRST_SWEEPS, settings.max_iter))
        blocks, _, run, *_ = first = race(problem, blocks, brief, diverging)
        if _is_over(run, settings):
            return first
    blocks, run = _rounds(problem, blocks, run, settings, how, searched)
    if not _is_over(run, settings):
        return race(problem, blocks, settings, run.monitor.growing, run)
    is_sure = precision(data.like).is_double and run.monitor.rate <= _SURE * run.monitor.error
    return finished(problem, blocks, run, settings.rule, is_predicted=not is_sure)


def _is_over(run: Run, settings: Settings) -> bool:
    return run.iterations >= settings.max_iter or not run.monitor.has(Status.RUNNING)[0]


def _filling(problem: Problem) -> Filling | None:
    """None unless rounds are quicker than the family's own iterations on the data."""
    data, family = problem.data, problem.family
    if problem.coupled or not placing.compression_pays(problem):
        return None
    if data.is_complete and costs_of(data.squared_norm) == HOST:
        has_newton = problem.is_free and precision(data.like).is_double
        if has_newton or data.nanoseconds(family.columns) < _SLOW_PASS:
            return None
    return filling(data, family.multilinear_ranks(data.shape))


def _rounds(
    problem: Problem, blocks: Blocks, run: Run, settings: Settings, how: Filling, searched: Bases
) -> tuple[Blocks, Run]:
    """Rounds until the run is over, or they make the fit worse, or they have proved slow."""
    data, family, rule = problem.data, problem.family, settings.rule
    is_brief = not how.is_even or (data.is_complete and costs_of(data.squared_norm) == HOST)
    kept, bound, tol = blocks, math.inf, max(_LEFT**3, rule.tol)
    more: Bases = ()
    for count in range(_FEW_ROUNDS if is_brief else _MOST_ROUNDS):
        parts = family.parts(family.model(blocks))
        compression = around(data, *parts, how.stretch, 0, more)
        (small, error), here, squares = hosted((compression, blocks, data.squared_norm))
        if error[0] > bound and not problem.is_penalised:
            return kept, run  # the holes are not as even as they seemed
        inner = settings.changed(_ITERATIONS, tol=max(_LEFT * rule.tol, tol))
        found = _refitted(problem, here, small, how, inner, run.monitor.growing)
        units = small.core.squared_norm / (how.stretch * squares)
        del small, compression  # or two would be alive during the next pass
        kept, blocks = blocks, placing.returned(found.blocks, data)
        gain = np.nansum(np.concat(found.run.trace, axis=2)[1], axis=1)
        after = found.errors * units if problem.is_penalised else np.maximum(error - gain, 0)
        report = Report(after[:, None], gain[:, None], gain, found.run.monitor.cancellation)
        run = _noting(run, report, found.diverging(), rule)
        settings.progress.advance(1, after)
        if _is_over(run, settings):
            break
        bound = error[0] + 10 * rule.resolution(run.monitor.cancellation[0])
        tol = min(_LEFT * float(gain[0] / after[0]), tol)
        # Constraints can hold the factors far from the data's own subspaces.
        is_slow = count or (gain > _NARROW * after and not rule.compressing)
        if is_slow and not (more or problem.is_free):
            more = placing.returned(searched, data)
    return blocks, run


def _refitted(
    problem: Problem,
    blocks: Blocks,
    small: Projection,
    how: Filling,
    settings: Settings,
    diverging: Array,
) -> Race:
    """The fit of a compression, with its factors at their full size."""
    local, own, _, bases, *_ = placing.stand_in_for(problem, settings, small, how.stretch)
    found = race(local, within(placing.returned(blocks, local.data), bases), own, diverging)
    return found._replace(blocks=expanded(found.blocks, bases)) if bases else found


def _noting(run: Run, report: Report, diverging: Array, rule: Rule) -> Run:
    """The run after a round."""
    report = Report(*(column.astype(run.monitor.error.dtype) for column in report))
    monitor, gain, fall = (
        judged(run.monitor, report, rule),
        report.rate,
        report.rate / run.monitor.rate,
    )
    status = monitor.status
    # Where gains fall fast, the next is all that is left, and no round need be made to see it.
    if run.iterations and fall < _FAST_FALL and 2 * fall * gain < rule.tol * monitor.error:
        status = np.full_like(status, Status.CONVERGED.value)
    if diverging and gain < _DIVERGING_GAIN * monitor.error:
        status = np.full_like(status, Status.DIVERGING.value)
    monitor = monitor._replace(status=status, growing=diverging)
    return Run(None, monitor, (*run.trace, np.stack(report[:2])), run.iterations + 1)
