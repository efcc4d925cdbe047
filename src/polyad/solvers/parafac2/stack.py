"""From the stacked slices to the data of a fit.

The stack has the model's rank as a matrix too. That says what belongs in its holes, which columns
matter, and what error no model can beat.
"""

from polyad.backend import Array, compiled, namespace, read
from polyad.constraints.combined import FREE
from polyad.data import Data, Dense
from polyad.data.dense import filled
from polyad.data.slices import Layout, Slices, slices, within
from polyad.engine import driver
from polyad.engine.batch import Blocks
from polyad.engine.problem import Plan, Problem
from polyad.engine.race import race
from polyad.kernels.arrays import at_least, full, precision, real
from polyad.kernels.factorisations import qr
from polyad.kernels.norm import unit_rows
from polyad.kernels.svd import hidden_at_rank
from polyad.solvers.cp.family import CP
from polyad.solvers.parafac2 import rounds
from polyad.solvers.parafac2.bridge import Bridge

_SPARE_COLUMNS = 4  # beyond the rank, in the search
_NOISY = 1e10  # in units of ε: a squared error that Gram matrices resolve with digits to spare
_FILL_TOL, _FILL_SWEEPS = 1e-4, 20
_FILL_RIDGE, _ROW_RIDGE = 1e-3, 1e-4  # which hold back rows with few cells


def for_fit(stack: Data, layout: Layout, rank: int, plan: Plan, bridge: Bridge | None) -> Slices:
    """The slices, with any holes filled from the start or from a model of the stack."""
    basis = None
    if not stack.in_one_array:
        width = min(rounds.width(rank, plan.modes[2].is_free), stack.shape[1])
        whole = rounds.narrow(stack, basis := rounds.first_basis(stack, width, plan.rng))
    elif isinstance(plan.init, str):
        whole = _completed(stack, rank, plan)
    else:
        whole = _with_columns(stack, plan.init[1][2])
    stack, whole = bridge.applied(stack, whole) if bridge else (stack, whole)
    width = min(rank + _SPARE_COLUMNS, whole.shape[1])
    leading, floor = _leading(whole, width, rank, basis is not None)
    is_noisy = bool(read(floor)[0] > _NOISY * precision(floor).eps)
    data = _sliced(stack, whole, basis, layout, floor, is_noisy)
    return data._replace(leading=leading, source=None if basis is None else stack)


def for_columns(
    stack: Data, layout: Layout, columns: Array, floor: Array, bridge: Bridge | None = None
) -> Slices:
    """The slices as far as a model with these columns, and about this error, can see them."""
    if stack.in_one_array:
        whole = _with_columns(stack, columns)
        stack, whole = bridge.applied(stack, whole) if bridge else (stack, whole)
        return _sliced(stack, whole, None, layout, floor, False)
    basis = qr(columns.mT)[0].mT
    return _sliced(stack, rounds.narrow(stack, basis), basis, layout, floor, False)


def _sliced(
    stack: Data, whole: Dense, basis: Array, layout: Layout, floor: Array, is_noisy: bool
) -> Slices:
    cells = stack.shape[0] * stack.shape[1]
    complete = slices(whole, layout, floor, cells, is_noisy)
    complete = complete if basis is None else within(complete, basis)
    data = complete if stack.is_complete else slices(stack, layout, floor, cells, is_noisy)
    return data._replace(complete=complete)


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
def _leading(stack: Dense, width: int, rank: int, is_narrow: bool) -> tuple[Array, Array]:
    """The columns' singular vectors, and the squared error that no model of this rank can beat."""
    vectors, values = stack.leading_vectors(1, width, hidden_at_rank(min(rank, width)))
    xp = namespace(vectors)
    lost = at_least(stack.squared_norm - xp.sum(values, axis=1), 0.0) if is_narrow else 0.0
    return vectors, stack.relative(xp.sum(values[:, min(rank, values.shape[1]) :], axis=1) + lost)
