"""The loop that runs every iterative method, and makes the only host reads within a run.

A step is a pure function ``step(problem, state, iterations) → (state, report)``. Every array in
`state` has a leading axis of starts; in `problem` that axis may have length 1.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, cast

import numpy as np

from polyad.backend import (
    Array,
    backend_of,
    compiled,
    first_array,
    hosted,
    is_traced,
    namespace,
    read,
)
from polyad.engine.batch import choose_starts, take_starts
from polyad.engine.convergence import judged
from polyad.engine.dropping import without_losers
from polyad.engine.monitor import Monitor, Report, Rule, Status
from polyad.engine.progress import Progress
from polyad.kernels.arrays import send

Step = Callable[[Any, Any, int], tuple[Any, Report]]
Carry = tuple[Array, Any, Monitor, Array]

_UNWATCHED_STRIDE = 24  # when nothing can stop; long steps share the most passes
_COMPILED_STRIDE = 32  # iterations between chances to show progress or be interrupted


class Settings(NamedTuple):
    """What was decided about the loop."""

    rule: Rule
    max_iter: int
    progress: Progress

    def changed(self, max_iter: int | None = None, **rule: Any) -> "Settings":
        """The settings for one stage of a fit, with some fields of the rule changed."""
        return Settings(self.rule._replace(**rule), max_iter or self.max_iter, self.progress)


class Run(NamedTuple):
    """A batch of starts on its way."""

    state: Any
    monitor: Monitor
    trace: tuple[Array, ...] = ()
    """Pieces ``(2, starts, iterations)`` of the errors and gains, NaN where a start did not run."""
    iterations: int = 0


def iterate(step: Step, problem: object, run: Run, settings: Settings, stride: int | None) -> Run:
    """Step until every start has stopped, or `run` has made ``settings.max_iter`` iterations.

    `stride` is the number of iterations that a step should make between checks. It is
    None for a step that waits for the device anyway, and so is checked after every iteration.
    """
    sample = first_array(run.state)
    backend = backend_of(sample)
    if backend.compiler:
        return _iterate_compiled(step, problem, run, settings, is_traced(sample))
    if settings.rule.tol == 0:
        stride = _UNWATCHED_STRIDE
    while run.iterations < settings.max_iter and run.monitor.has(Status.RUNNING).any():
        run = _iterate_survivors(step, problem, run, settings, stride or 1)
    return run


def _iterate_survivors(step: Step, problem: Any, run: Run, settings: Settings, stride: int) -> Run:
    """Step the running starts alone, until one of them stops."""
    state, monitor, trace, iterations = run
    running, rule = monitor.has(Status.RUNNING), settings.rule
    place = np.maximum(np.cumsum(running) - 1, 0)
    if not running.all():
        problem, state = take_starts((problem, state), np.flatnonzero(running))
    while iterations < settings.max_iter and np.array_equal(running, monitor.has(Status.RUNNING)):
        count = min(stride, settings.max_iter - iterations)
        state, report = step(problem, state, count)
        report = Report(*(column[place] for column in hosted(report)))
        with np.errstate(all="ignore"):
            monitor = without_losers(judged(monitor, report, rule), rule)
        trace += (np.where(running[:, None], report[:2], np.nan),)
        iterations += count
        settings.progress.advance(count, monitor.error)
    if not running.all():
        flags = send(running, first_array(state))
        state = choose_starts(flags, take_starts(state, place), run.state)
    return Run(state, monitor, trace, iterations)


def _iterate_compiled(step: Step, problem: Any, run: Run, settings: Settings, traced: bool) -> Run:
    """Keep every shape fixed: a start that has stopped stays in the batch, frozen."""
    state, monitor, trace, iterations = run
    room = max(settings.max_iter - iterations, 1) if traced else _COMPILED_STRIDE
    while traced or (iterations < settings.max_iter and monitor.has(Status.RUNNING).any()):
        count = min(room, settings.max_iter - iterations)
        found = _steps(problem, Run(state, monitor), np.int32(count), step, settings.rule, room)
        state, monitor, piece = found[1], Monitor(*map(read, found[2])), read(found[3])
        trace, iterations = (*trace, piece), iterations + count
        if traced:
            break
        settings.progress.advance(int(np.isfinite(piece[1]).any(axis=0).sum()), monitor.error)
    return Run(state, monitor, trace, iterations)


@compiled
def _steps(problem: object, run: Run, count: Array, step: Step, rule: Rule, room: int) -> Carry:
    xp, compiler = namespace(count), backend_of(count).compiler
    assert compiler is not None

    def advance(carry: Carry) -> Carry:
        done, state, monitor, trace = carry
        running, (new, report) = monitor.has(Status.RUNNING), step(problem, state, 1)
        trace = xp.where(running[:, None] & (xp.arange(room) == done), xp.stack(report[:2]), trace)
        monitor = without_losers(judged(monitor, report, rule), rule)
        return done + 1, choose_starts(running, new, state), monitor, trace

    def unfinished(carry: Carry) -> Array:
        return (carry[0] < count) & xp.any(carry[2].has(Status.RUNNING))

    trace = xp.full((2, *run.monitor.error.shape, room), xp.nan, dtype=run.monitor.error.dtype)
    return cast("Carry", compiler.while_loop(unfinished, advance, (0 * count, *run[:2], trace)))
