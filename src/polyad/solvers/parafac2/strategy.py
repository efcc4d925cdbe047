"""Starting a PARAFAC2 fit, searching on compressed slices, and polishing the best start."""

import math
from typing import NamedTuple

import numpy as np

from polyad.backend import Array, compiled, namespace, read
from polyad.data import Dense, InMemory, WeightedDense
from polyad.data.slices import Layout, Slices, compressed, slices
from polyad.kernels.arrays import conj, eye, gaussian, precision, send
from polyad.kernels.norm import squared_norm, unit_rows
from polyad.kernels.products import sum_of_outer_products
from polyad.kernels.solve import row_gram, solve
from polyad.kernels.svd import hidden_at_rank
from polyad.solvers.batch import take_starts
from polyad.solvers.cp import als as cp_als
from polyad.solvers.cp.components import Factors, expanded
from polyad.solvers.cp.descent import Field
from polyad.solvers.cp.starts import adapted
from polyad.solvers.cp.strategy import fit_auto
from polyad.solvers.loop import Run, Settings
from polyad.solvers.outcome import Outcome, best_starts, winners
from polyad.solvers.parafac2 import als
from polyad.solvers.parafac2.als import Point, Problem, descend
from polyad.solvers.parafac2.signs import with_better_signs, with_unsigned_start
from polyad.solvers.stopping import Status
from polyad.solvers.updates.constraint import FREE, Constraints

TOL = 1e-6
MAX_ITER = 2000
_SEARCH_TOL = 1e-5
_FAR = 1.3  # times the least possible squared error, beyond which wrong signs are suspected


class Fit(NamedTuple):
    """The best point on the full `data`, how it was reached, and the starts that it beat."""

    data: Slices
    point: Point
    outcome: Outcome
    field: Field


def fit_auto_parafac2(
    stack: InMemory,
    layout: Layout,
    constraints: Constraints,
    rank: int,
    starts: int | None,
    rng: np.random.Generator,
    settings: Settings,
) -> Fit:
    """The best fit to the slices of a stacked matrix. `starts` is None to let the cost decide."""
    settings = settings._replace(rule=settings.rule._replace(thrifty=starts is None))
    rough = settings.changed(tol=max(settings.rule.tol, _SEARCH_TOL), max_iter=MAX_ITER)
    whole, columns = _completed(stack, rank, rng, settings), stack.shape[1]
    width = min(rank + 4, columns)
    basis, floor = _leading(whole, width, rank)
    narrows = constraints.modes[2] == FREE and rank <= width < 0.8 * columns
    bases, guess = (None, None, basis if narrows else None), _whole_slices(whole, layout)
    is_noisy = bool(read(floor)[0] > 1e10 * precision(floor).eps)
    problem = Problem(compressed(guess, rank, bases[2], is_noisy), constraints)

    count = starts or _count_starts(problem.data, rank)
    first = _starts(problem, None if narrows else basis, width, rank, count, rng)
    first = feasible_starts(stack, constraints, first)
    run = descend(problem, als.begin(problem.data, first), rough)
    state, found = winners(run, run.ledger.error, settings.rule)
    best = Run(state, take_starts(run.ledger, best_starts(run, run.ledger.error, settings.rule)))
    if found.error[0] > _FAR * read(floor)[0] + precision(floor).eps:
        best = with_unsigned_start(problem, best, take_starts(first, np.zeros(1, int)), rough)
    best = with_better_signs(problem, best, rough)

    data, factors = (
        _full_slices(stack, layout) if whole is not stack else guess,
        best.state.point.factors,
    )
    fit = _finish(
        data, constraints, expanded(factors, bases), settings, guess, is_noisy, best.ledger.growing
    )
    ended = np.where(found.start_errors == found.error, fit.outcome.error, found.start_errors)
    field = Field(run.state.point.factors[::2], run.ledger.error, bases[::2])
    return fit._replace(outcome=fit.outcome._replace(start_errors=ended), field=field)


def fit_from(
    stack: InMemory, layout: Layout, constraints: Constraints, factors: Factors, settings: Settings
) -> Fit:
    """The best fit that these starts lead to."""
    data = _full_slices(stack, layout)
    return _finish(data, constraints, factors, settings, data, False, None)


def _finish(
    data: Slices,
    constraints: Constraints,
    factors: Factors,
    settings: Settings,
    guess: Slices,
    is_noisy: bool,
    diverging: Array | None,
) -> Fit:
    problem = Problem(compressed(data, factors[0].shape[1], None, is_noisy), constraints)
    run = descend(problem, als.begin(problem.data, factors, guess.values), settings, diverging)
    best, outcome = winners(run, run.ledger.error, settings.rule)
    # Momentum may pause on a path that goes on for ever.
    growing = run.ledger.growing[best_starts(run, run.ledger.error, settings.rule)]
    outcome = outcome._replace(status=np.where(growing, Status.DIVERGING.value, outcome.status))
    field = Field(run.state.point.factors[::2], run.ledger.error, (None, None))
    return Fit(data, best.point, outcome, field)


def fit_scores(
    stack: InMemory, layout: Layout, constraints: Constraints, shared: Factors, settings: Settings
) -> Fit:
    """The scores for a fixed blueprint and columns."""
    data = _full_slices(stack, layout)
    problem = Problem(compressed(data, shared[0].shape[1], None, False), constraints)
    state = als.begin(problem.data, (_even_scores(data, shared), *shared))
    run = with_better_signs(problem, descend(problem, state, settings), settings)
    best, outcome = winners(run, run.ledger.error, settings.rule)
    return Fit(data, best.point, outcome, Field((), run.ledger.error, ()))


@compiled
def _even_scores(data: Slices, shared: Factors) -> Array:
    """The size of each slice's least-squares profiles."""
    xp, columns = namespace(data.energy), shared[1]
    inverse = solve(row_gram(columns), conj(columns)).mT
    sizes = [xp.linalg.vector_norm(group @ inverse, axis=2) for group in data.values]
    return xp.astype(data.layout.in_order(sizes).mT, columns.dtype)


def random_starts(
    stack: InMemory, slices: int, rank: int, count: int, rng: np.random.Generator
) -> Factors:
    """Positive scores, since a wrong sign in one slice is a local optimum, and any columns."""
    return _scaled(
        stack.energy,
        _scores(rng, count, rank, slices, stack.like),
        gaussian(rng, (count, rank, stack.shape[1]), stack.like),
    )


def feasible_starts(stack: InMemory, constraints: Constraints, factors: Factors) -> Factors:
    """Starts that meet the constraints."""
    return adapted(cp_als.Problem(stack.target, constraints), factors)


def _count_starts(data: Slices, rank: int) -> int:
    polars = sum(group.shape[1] for group in data.values)
    cost = 4 * sum(math.prod(group.shape) for group in data.values) + 600 * polars * rank**2
    return 1 if rank == 1 else max(3, min(8, int(1e6 / cost)))


def _completed(stack: InMemory, rank: int, rng: np.random.Generator, settings: Settings) -> Dense:
    """The stack has this rank as a matrix too, which says what belongs in its holes."""
    if isinstance(stack, Dense):
        return stack
    brief = settings.changed(tol=1e-4, max_iter=20)
    ridged = Constraints((FREE._replace(ridge=1e-3), FREE), _ridge_units(stack.energy))
    fit = fit_auto(cp_als.Problem(stack, ridged), min(rank, *stack.shape), 1, rng, brief)
    return _with_model(stack, fit.factors)


@compiled
def _ridge_units(energy: Array) -> Array:
    return namespace(energy).ones_like(energy)[:, None] * eye(2, energy)[:1, :]


@compiled
def _with_model(stack: WeightedDense, factors: Factors) -> Dense:
    model = sum_of_outer_products(stack.target.by_axis(factors))
    values = stack.target.values + (1 - stack.weights.values) * model
    return Dense(values, stack.target.axes, squared_norm(values))


@compiled
def _whole_slices(stack: Dense, layout: Layout) -> Slices:
    return slices(stack.in_mode_order(), None, layout, stack.energy)


@compiled
def _full_slices(stack: InMemory, layout: Layout) -> Slices:
    seen = stack.weights.in_mode_order() if isinstance(stack, WeightedDense) else None
    return slices(stack.target.in_mode_order(), seen, layout, stack.energy)


@compiled
def _leading(stack: Dense, width: int, rank: int) -> tuple[Array, Array]:
    """The columns' singular vectors, and the squared error that no model of this rank can beat."""
    vectors, energies = stack.leading_vectors(1, width, hidden_at_rank(rank))
    return vectors, stack.relative(
        namespace(vectors).sum(energies[:, min(rank, energies.shape[1]) :], axis=1)
    )


def _starts(
    problem: Problem,
    basis: Array | None,
    width: int,
    rank: int,
    count: int,
    rng: np.random.Generator,
) -> Factors:
    """Columns from the leading singular vectors: first those themselves, then mixtures."""
    like, slices = problem.data.values[0], problem.data.layout.slice_places.shape[1]
    mixtures = rng.standard_normal((count, rank, width)) * np.where(np.arange(width) < rank, 1, 0.1)
    mixtures[0] = np.eye(rank, width) + 0.01 * mixtures[0]
    columns = send(mixtures.astype(precision(like).host), like)
    return _scaled(
        problem.data.energy,
        _scores(rng, count, rank, slices, like),
        expanded([columns], [basis])[0],
    )


def _scores(rng: np.random.Generator, count: int, rank: int, slices: int, like: Array) -> Array:
    return send(rng.uniform(0.5, 1.5, (count, rank, slices)).astype(precision(like).host), like)


@compiled
def _scaled(energy: Array, scores: Array, columns: Array) -> Factors:
    xp, rank = namespace(scores), scores.shape[1]
    size = (energy / rank)[:, None, None] ** (1 / 6)
    blueprint = xp.zeros_like(scores[..., :1]) + eye(rank, scores)
    return tuple(unit_rows(rows) * size for rows in (scores, blueprint, columns))
