"""Running a batch of starts until each has stopped."""

from polyad.backend import Array, compiled, first_array, is_traced, namespace, read
from polyad.engine.batch import Blocks
from polyad.engine.loop import Run, Settings, iterate
from polyad.engine.monitor import Monitor, Rule, Status
from polyad.engine.outcome import Race
from polyad.engine.problem import Problem
from polyad.engine.sweep import Sweep


def race(
    problem: Problem,
    blocks: Blocks,
    settings: Settings,
    diverging: Array = None,
    run: Run | None = None,
) -> Race:
    """Run the family's methods from feasible starts, or carry on a `run` of another method.

    An earlier search found some starts `diverging`.
    """
    like, problem = first_array(blocks), problem.for_starts(blocks)
    run, tol = run or Run(None, Monitor.new(like, diverging)), settings.rule.tol
    for method in problem.family.methods(problem, like.shape[0], tol, diverging is not None):
        limit = method.limit and min(run.iterations + method.limit, settings.max_iter)
        stage = settings.changed(limit, momentum=method.momentum)
        run = run._replace(state=method.begin(problem, blocks))
        run = iterate(method.step, problem, run, stage, method.stride)
        blocks, monitor = run.state.blocks, run.monitor
        is_over = not (is_traced(monitor.status) or monitor.has(Status.RUNNING).any())
        if stage.max_iter == settings.max_iter or is_over:
            break
    return finished(problem, blocks, run, stage.rule)


def resumed(problem: Problem, raced: Race, settings: Settings) -> Race:
    """A race that was stopped early for a look at it, carried on to its end."""
    if raced.run.iterations >= settings.max_iter or not raced.run.monitor.has(Status.RUNNING).any():
        return raced
    return race(problem, raced.blocks, settings, run=raced.run)


def finished(
    problem: Problem, blocks: Blocks, run: Run, rule: Rule, is_predicted: bool = False
) -> Race:
    """The race that ended in `blocks`. Errors that a stand-in has predicted are measured."""
    monitor = run.monitor
    if problem.likelihood is None:
        errors = read(
            _measured(problem, blocks, monitor.error * (not is_predicted), monitor.cancellation)
        )
        return Race(blocks, errors, run, rule)
    if (least := problem.likelihood.loss.separation) and not problem.is_penalised:
        separated = monitor.error * read(problem.likelihood.squared_norm) < least
        status = namespace(separated).where(separated, Status.DIVERGING.value, monitor.status)
        run = run._replace(monitor=monitor._replace(status=status))
    return Race(blocks, monitor.error, run, rule)


@compiled
def true_errors(problem: Problem, blocks: Blocks) -> Array:
    """The relative objective of each start, measured cell by cell."""
    return problem.relative(Sweep(problem, blocks, (), ()).loss())


@compiled
def _measured(problem: Problem, blocks: Blocks, estimates: Array, cancellation: Array) -> Array:
    return problem.data.true_errors(estimates, cancellation, lambda: true_errors(problem, blocks))
