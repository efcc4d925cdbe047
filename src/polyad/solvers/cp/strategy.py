"""What ``init="auto"`` does: compress, search on the core from several starts, and polish.

The search is always unconstrained and dense. Where the problem is not, its best answer joins
random starts in a second search, under the constraints and the weights.
"""

import math

import numpy as np

from polyad.backend import Array, compiled, is_traced, namespace, read
from polyad.data import Compressed, Dense, Weighted
from polyad.solvers.batch import side_by_side, take_starts
from polyad.solvers.cp.als import Problem
from polyad.solvers.cp.components import Factors, expanded
from polyad.solvers.cp.costs import core_widths, count_starts, count_weighted_starts
from polyad.solvers.cp.descent import descend
from polyad.solvers.cp.starts import adapted, draw, mixed_starts, random_starts
from polyad.solvers.loop import Run, Settings
from polyad.solvers.outcome import Outcome, best_starts, outcome
from polyad.solvers.stopping import Status
from polyad.solvers.tucker.hosvd import Bases, draw_sketch, truncate
from polyad.solvers.updates.constraint import Constraints

TOL = 1e-8
MAX_ITER = 1000
_SCOUTING_ITERATIONS = 24  # for a search that only supplies a start to another

Fit = tuple[Factors, Outcome]


def fit_from(
    problem: Problem, factors: Factors, settings: Settings, diverging: Array | None = None
) -> Fit:
    """The best fit that these starts lead to."""
    run, errors = descend(problem, adapted(problem, factors), settings, diverging)
    rows = best_starts(run, errors, settings.rule)
    return take_starts(run.state, rows), outcome(run, errors, rows)


def fit_auto(
    problem: Problem, rank: int, starts: int | None, rng: np.random.Generator, settings: Settings
) -> Fit:
    """The best fit that can be found quickly. `starts` is None to let the cost decide."""
    data, constraints = problem
    tensors, dense, widths = (
        settings.rule.tensors,
        isinstance(data, Dense),
        core_widths(data.shape, rank),
    )
    assert not isinstance(data, Compressed)
    core, bases = data.proxy(), (None,) * len(widths)
    if any(widths):
        core, bases = truncate(core, widths, draw_sketch(core, widths, rng))
    search = settings = settings._replace(rule=settings.rule._replace(thrifty=starts is None))
    if settings.rule.tol == 0:  # the sweeps that were asked for follow a search that does stop
        search = search._replace(rule=search.rule._replace(tol=TOL), max_iter=MAX_ITER)
    count = starts or count_starts(core.shape, rank, tensors)
    first = mixed_starts(core, draw(core, rank, count, rng), algebraic=max(count // 3, 1))
    stage = Problem.plain(core)

    if not dense or constraints.any:
        scouting = search._replace(
            max_iter=_SCOUTING_ITERATIONS, rule=search.rule._replace(tol=1e-4)
        )
        first = expanded(fit_from(stage, first, scouting)[0], bases)
        count = starts or (
            max(count, 3) if dense else count_weighted_starts(data.shape, rank, tensors)
        )
        if count > 1:
            others = random_starts(data.target, draw(data.target, rank, count - 1, rng))
            first = side_by_side([first, others], tensors)
        stage = problem._replace(data=Compressed(core, bases)) if dense and any(widths) else problem
        bases = (None,) * len(widths)
        if stage is not problem:  # compression blurs finer differences than this
            search = search._replace(rule=search.rule._replace(tol=max(search.rule.tol, 1e-5)))
        if isinstance(data, Weighted):
            first = _annealed(data, constraints, first, search)

    if not (dense and any(widths)) and settings.rule.tol > 0:
        return fit_from(problem, first, settings)
    return _polish(problem, bases, *descend(stage, adapted(stage, first), search), rng, settings)


def _annealed(
    data: Weighted, constraints: Constraints, factors: Factors, settings: Settings
) -> Factors:
    """Starts led in under a fading ridge, if so few cells are observed that they could run away."""
    modes = tuple(c._replace(l1=0.0, smooth=0.0, ridge=1.0) for c in constraints.modes)
    observations = read(data.weights.energy).min() / (factors[0].shape[1] * sum(data.shape))
    sweeps = 8 if is_traced(observations) or observations < 30 else 0  # per parameter
    settings = settings._replace(max_iter=sweeps, rule=settings.rule._replace(tol=0.0))
    factors = adapted(Problem(data, constraints), factors)
    for share in 0.3, 0.1, 0.03, 0.01, 0.002:
        problem = Problem(data, Constraints(modes, _ridge_units(data, share)))
        factors = descend(problem, factors, settings)[0].state
    return factors


@compiled
def _ridge_units(data: Weighted, share: float) -> Array:
    xp, ridge = namespace(data.energy), data.mean_weight() * share
    return xp.stack([ridge, xp.zeros_like(ridge)], axis=1)


def _polish(
    problem: Problem,
    bases: Bases,
    search: Run,
    errors: Array,
    rng: np.random.Generator,
    settings: Settings,
) -> Fit:
    """Continue the best start on the full data, and a rival if the core could not rank them."""
    xp = namespace(errors)

    def polished(rows: Array) -> Fit:
        diverging = outcome(search, errors, rows).status == Status.DIVERGING.value
        return fit_from(
            problem, expanded(take_starts(search.state, rows), bases), settings, diverging
        )

    def entered(start_errors: Array, rows: Array, fit: Fit) -> Array:
        numbers = xp.reshape(xp.arange(errors.shape[0]), start_errors.shape)
        return xp.where(numbers == rows[:, None], fit[1].start_errors, start_errors)

    best = best_starts(search, errors, settings.rule)
    fit = polished(best)
    start_errors = entered(xp.reshape(errors, (settings.rule.tensors, -1)), best, fit)
    if settings.rule.tensors == 1 and errors.shape[0] > 1 and not is_traced(errors):
        error = fit[1].error.item()
        hidden = errors[best].item() - error
        trailing = np.where(errors > errors[best] * (1 + 1e-5), errors - errors[best], math.inf)
        rival, other = (
            np.argsort(np.where(np.arange(len(errors)) == best, np.nan, trailing))[:1],
            None,
        )
        if hidden > 0.005 * error + settings.rule.eps**0.75:
            if hidden > 0.2 * (1 - error):  # the data does not compress: start afresh
                data, rank = problem.data.target, search.state[0].shape[1]
                other = fit_from(problem, random_starts(data, draw(data, rank, 1, rng)), settings)
            elif trailing[rival] < hidden / 2:
                other = polished(rival)
        if other is not None:
            start_errors = entered(start_errors, rival, other)
            fit = other if other[1].error < error else fit
    return fit[0], fit[1]._replace(start_errors=start_errors)
