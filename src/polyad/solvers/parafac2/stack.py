"""From the stacked slices to the data of a fit.

The stack has the model's rank as a matrix too. That says what belongs in its holes, which columns
matter, and what error no model can beat.
"""

from polyad.backend import Array, compiled, namespace, read
from polyad.constraints.combined import FREE
from polyad.data import Data, Dense
from polyad.data.dense import filled
from polyad.data.slices import Layout, Slices, compressed, slices
from polyad.engine import driver
from polyad.engine.batch import Blocks
from polyad.engine.problem import Plan, Problem
from polyad.engine.race import race
from polyad.kernels.arrays import conj, full, precision, real
from polyad.kernels.norm import unit_rows
from polyad.kernels.solve import row_gram, solve
from polyad.kernels.svd import hidden_at_rank
from polyad.solvers.cp.family import CP

Both = tuple[Slices, Slices]
"""The slices as they are, and as a fit takes them."""
Scoring = tuple[Slices, Slices, Blocks]

_SPARE_COLUMNS = 4  # beyond the rank, in the search
_NOISY = 1e10  # in units of ε: a squared error that Gram matrices resolve with digits to spare
_FILL_TOL, _FILL_SWEEPS = 1e-4, 20
_FILL_RIDGE, _ROW_RIDGE = 1e-3, 1e-4  # which hold back rows with few cells


def for_fit(stack: Data, layout: Layout, rank: int, plan: Plan) -> Both:
    """The slices, with any holes filled from the start or from a model of the stack."""
    is_named = isinstance(plan.init, str)
    whole = _completed(stack, rank, plan) if is_named else _with_columns(stack, plan.init[1][2])
    basis, floor = _leading(whole, min(rank + _SPARE_COLUMNS, stack.shape[1]), rank)
    is_noisy = bool(read(floor)[0] > _NOISY * precision(floor).eps)
    data, small = _both(stack, whole, layout, floor, rank, is_noisy)
    return data, small._replace(basis=basis)


def for_scores(stack: Data, layout: Layout, shared: Blocks, error: float) -> Scoring:
    """The same for the fixed H and C of a model that had this relative error, and a start."""
    whole, floor = _with_columns(stack, shared[1]), full((1,), error**2, stack.squared_norm)
    both = _both(stack, whole, layout, floor, shared[0].shape[1], False)
    return *both, (_profile_sizes(both[1].complete, shared[1]), *shared)


def _both(stack: Data, whole: Dense, layout: Layout, floor: Array, rank: int, noisy: bool) -> Both:
    complete = slices(whole, layout, floor)
    data = complete if stack.is_complete else slices(stack, layout, floor)
    return data, compressed(data, rank, None, noisy)._replace(complete=complete)


def _completed(stack: Data, rank: int, plan: Plan) -> Dense:
    """The stack with its holes filled, under a ridge that then falls to the level of the noise."""
    if stack.is_complete:
        return Dense.of(stack)
    brief = plan.settings.changed(_FILL_SWEEPS, tol=_FILL_TOL)
    ridge = full((1, 1, 1), _FILL_RIDGE, stack.squared_norm)
    problem = Problem(CP(min(rank, *stack.shape)), stack, (FREE, FREE), ridge=ridge)
    first = driver.fit(
        problem, plan._replace(init="auto", starts=1, settings=brief, regularize=False)
    ).blocks
    second = race(problem._replace(ridge=_error(stack, first)), first, brief)
    return filled(stack, None, second.blocks)


@compiled
def _error(stack: Data, factors: Blocks) -> Array:
    return stack.relative(stack.residual(None, factors))[:, None, None]


@compiled
def _with_columns(stack: Data, columns: Array) -> Dense:
    """The stack with each row's holes filled from a model's columns."""
    if stack.is_complete:
        return Dense.of(stack)
    rows, columns = full((1, columns.shape[1], stack.shape[0]), 0, columns), unit_rows(columns)
    equations = next(stack.equations([rows, columns], [0]))
    equations = equations.with_ridge(_ROW_RIDGE + real(rows[..., :1]))
    return filled(stack, None, (equations.solve(equations.rhs), columns))


@compiled
def _leading(stack: Dense, width: int, rank: int) -> tuple[Array, Array]:
    """The columns' singular vectors, and the squared error that no model of this rank can beat."""
    vectors, values = stack.leading_vectors(1, width, hidden_at_rank(min(rank, width)))
    beyond = values[:, min(rank, values.shape[1]) :]
    return vectors, stack.relative(namespace(vectors).sum(beyond, axis=1))


@compiled
def _profile_sizes(data: Slices, columns: Array) -> Array:
    """The size of each slice's least-squares profiles."""
    xp, inverse = namespace(columns), solve(row_gram(columns), conj(columns)).mT
    sizes = [xp.linalg.vector_norm(group @ inverse, axis=2) for group in data.values]
    return xp.astype(data.layout.in_order(sizes).mT, columns.dtype)
