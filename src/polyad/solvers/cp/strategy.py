"""What ``init="auto"`` does: compress, search on the core from several starts, and polish.

That search is always unconstrained and dense. Where the problem is not, it only scouts: its best
answer joins random starts in a second search, under the constraints and the weights.
"""

import copy

import numpy as np

from polyad.backend import is_traced
from polyad.data import Compressed, Dense, Observed, Weighted
from polyad.solvers.batch import side_by_side
from polyad.solvers.cp.als import Problem
from polyad.solvers.cp.annealing import annealed, is_sparse
from polyad.solvers.cp.components import Factors, expanded
from polyad.solvers.cp.costs import core_widths, count_starts, count_weighted_starts
from polyad.solvers.cp.descent import Fit, descend, fit_from
from polyad.solvers.cp.polish import polish
from polyad.solvers.cp.starts import adapted, draw, fresh_starts, mixed_starts
from polyad.solvers.loop import Settings
from polyad.solvers.stopping import Status
from polyad.solvers.tucker.hosvd import Projection, corner, draw_sketch, ranks_of, truncate

TOL = 1e-8
MAX_ITER = 1000


def compress(data: Observed, rank: int, rng: np.random.Generator) -> Projection:
    """The core on which to search for a model of this rank, or of any lower one."""
    core, widths = data.proxy(), core_widths(data.shape, rank)
    if not any(widths):
        return Projection(core, widths)
    return truncate(core, widths, draw_sketch(core, widths, rng))


def fit_auto(
    problem: Problem,
    rank: int,
    starts: int | None,
    rng: np.random.Generator,
    settings: Settings,
    shared: Projection | None = None,
) -> Fit:
    """The best fit that can be found quickly. `starts` is None to let the cost decide.

    `shared` is the data's compression for a rank at least as high.
    """
    data, tensors = problem.data, settings.rule.tensors
    assert not isinstance(data, Compressed)
    unused = copy.deepcopy(rng)  # for the start that init="random" would take
    small = compress(data, rank, rng) if shared is None else _narrowed(shared, data.shape, rank)
    core, whole = small.core, (None,) * len(data.shape)
    settings = settings._replace(rule=settings.rule._replace(thrifty=starts is None))
    # With tol=0, the sweeps that were asked for follow a search that does stop.
    search = settings if settings.rule.tol else settings.changed(tol=TOL, max_iter=MAX_ITER)
    is_final = search is settings and not any(ranks_of(small.bases))
    count = starts or count_starts(core.shape, rank, tensors)
    first = mixed_starts(core, draw(core, rank, count, rng), algebraic=(count + 1) // 2)

    if isinstance(data, Dense) and not problem.constraints.any:
        if is_final:
            return fit_from(problem, first, settings)
        run, errors = descend(Problem.plain(core), first, search)
        return polish(problem, small.bases, run, errors, unused, settings)

    scout = fit_from(Problem.plain(core), first, search.changed(tol=1e-4, max_iter=24))
    first = expanded(scout.factors, small.bases)
    if isinstance(data, Weighted):
        count = starts or count_weighted_starts(data.shape, rank, tensors)
        fit = _fit_weighted(problem, _with_others(data.target, first, count, rng), search)
        return fit if search is settings else fit_from(problem, fit.factors, settings)
    if is_final:
        return fit_from(problem, _with_others(data, first, starts or 6, rng), settings)

    stage = problem._replace(data=Compressed(*small))
    run, errors = descend(stage, adapted(stage, first), search.changed(max_iter=2))
    # No constrained fit beats the free one, so a start that matches it needs no rivals.
    if starts or is_traced(errors) or np.any(errors > 1.01 * scout.outcome.error):
        others = _with_others(data, run.state, starts or max(count, 3), rng)
        blurred = search.changed(tol=max(search.rule.tol, 1e-6))
        run, errors = descend(stage, adapted(stage, others), blurred)
    return polish(problem, whole, run, errors, unused, settings)


def _narrowed(shared: Projection, shape: tuple[int, ...], rank: int) -> Projection:
    """As much of a wider compression as this rank needs."""
    widths = zip(core_widths(shape, rank), shared.core.shape, strict=True)
    kept = tuple(min(width or size, size) for width, size in widths)
    return corner(shared, kept) if any(ranks_of(shared.bases)) else shared


def _with_others(data: Dense, first: Factors, starts: int, rng: np.random.Generator) -> Factors:
    if starts == 1:
        return first
    others = fresh_starts(data, first[0].shape[1], starts - 1, rng)
    return side_by_side([first, others], data.energy.shape[0])


def _fit_weighted(problem: Problem, first: Factors, settings: Settings) -> Fit:
    """Anneal the starts if few cells are observed, or once they are seen to run away."""
    if is_sparse(problem, first[0].shape[1]):
        return fit_from(problem, annealed(problem, first, settings), settings)
    fit = fit_from(problem, first, settings)
    if np.all(fit.outcome.status != Status.DIVERGING.value):
        return fit
    patient = settings._replace(rule=settings.rule._replace(thrifty=False))
    again = fit_from(problem, annealed(problem, first, settings), patient)
    return again if again.outcome.error.sum() < fit.outcome.error.sum() else fit
