"""Where each stage of a fit runs: big work on the device, and small work on the host.

The host does small work in double precision, which costs it little. Single precision would hide
any component below a thousandth of the largest from the errors that steer a search.
"""

import math
from typing import TypeVar

import numpy as np

from polyad.backend import (
    HOST,
    HOST_CELLS,
    Array,
    Costs,
    belongs_on_host,
    costs_of,
    hosted,
    is_traced,
    map_arrays,
    may_leave,
    sent,
)
from polyad.backend.moving import arrays_in
from polyad.data import Data
from polyad.data.compressed import Compressed
from polyad.data.hosvd import Projection
from polyad.data.imputation import Filling, filling
from polyad.data.recompression import widths_around
from polyad.engine.loop import Settings
from polyad.engine.problem import Plan, Problem, StandIn
from polyad.kernels.arrays import precision
from polyad.kernels.norm import squared_norm

T = TypeVar("T")

_CALLS, _PASSES = 1500, 3  # in an iteration of a search, with its inner solves
_PAYS = 6  # times the cells of a core that the data must have
_DOUBLE_EPS = float(np.finfo(np.float64).eps)


def on_the_host(problem: Problem, plan: Plan) -> tuple[Problem, Plan] | None:
    """The whole fit, if it belongs on the host and is not yet as the host would have it."""
    data, squares = problem.data, problem.data.squared_norm
    if problem.coupled or data.is_streamed or not may_move(problem, plan.init):
        return None
    if belongs_on_host(squares, squares.shape[0], data.held_cells) and data.kind == "dense":
        return hosted((problem, plan))
    is_small = isinstance(squares, np.ndarray) and len(squares) * data.held_cells <= HOST_CELLS
    if (
        not is_small
        or precision(squares).is_double
        or problem.likelihood
        or not plan.settings.rule.tol
    ):
        return None
    if not problem.family.multilinear_ranks(data.shape):
        return None
    problem, plan = _in_double((problem, plan))
    plan = plan._replace(settings=plan.settings.changed(eps=_DOUBLE_EPS), shared=None)
    return problem._replace(data=problem.data.holding(problem.data.like)), plan


def returned(tree: T, data: Data) -> T:
    """Results of the host, in the precision of `data` and beside it."""
    real = np.float64 if precision(data.like).is_double else np.float32
    tree = map_arrays(lambda array: _in_precision(array, real), tree)
    return sent(tree, data.squared_norm)


def stand_in_for(
    problem: Problem, settings: Settings, small: Projection, stretch: Array = None
) -> StandIn:
    """The cheapest problem that `small` offers whose solution is near that of `problem`.

    A `stretch` says that its holes were filled, and how much larger that has made the loss.
    """
    stretch = stretch and float(stretch)
    if all(basis is None for basis in small.bases):
        return StandIn(problem, settings, small)
    if not (problem.data.compresses_well or stretch):
        return StandIn(problem, settings, hosted(small) if _leaves(small.core, problem) else small)
    problem = problem._replace(data=small.core)
    if _leaves(small.core, problem):
        problem, small = hosted((problem, small))
    if isinstance(small.core.like, np.ndarray) and not precision(small.core.like).is_double:
        problem, (core, bases) = _in_double((problem, small))
        core = core._replace(squared_norm=squared_norm(core.values) + core.lost)
        small, settings = Projection(core, bases), settings.changed(eps=_DOUBLE_EPS)
    if stretch and problem.is_penalised:
        scales = problem.scales._replace(weight_scale=problem.scales.weight_scale / stretch)
        ridge = None if problem.ridge is None else problem.ridge * stretch
        problem = problem._replace(scales=scales, ridge=ridge)
    if problem.is_free:
        bases = (*small.bases, None) if problem.family.has_core else small.bases
        return StandIn(problem._replace(data=small.core), settings, small, bases, False, stretch)
    full_size = Compressed(tuple(small), small.core.axes, small.core.squared_norm)
    return StandIn(problem._replace(data=full_size), settings, small, (), True, stretch)


def placed(stand_in: StandIn) -> StandIn:
    """A stand-in of a family's own making, on the host if that is quicker."""
    return hosted(stand_in) if _leaves(stand_in.problem.data, stand_in.problem) else stand_in


def holes_to_fill(problem: Problem, plan: Plan) -> Filling | None:
    """How to fill the data's holes for a search on its compression, if that would pay."""
    if problem.data.is_complete or not (plan.settings.rule.tol and compression_pays(problem)):
        return None
    return filling(problem.data, problem.family.multilinear_ranks(problem.data.shape))


def compression_pays(problem: Problem) -> bool:
    """Whether the core around a model is small beside the data, and can be had in NumPy."""
    data, squares = problem.data, problem.data.squared_norm
    ranks = problem.family.multilinear_ranks(data.shape)
    has_host = isinstance(squares, np.ndarray) or may_leave(squares)
    if not (ranks and has_host and data.held_cells > HOST_CELLS // 2 and may_move(problem)):
        return False
    pairs = zip(widths_around(data.shape, ranks), data.shape, strict=True)
    return _PAYS * math.prod(width or size for width, size in pairs) <= data.held_cells


def may_move(problem: Problem, *more: object) -> bool:
    """A user's own loss or constraint may be written for the data's library alone."""
    is_custom = any(item.is_custom for mode in problem.modes for item in mode)
    is_custom |= problem.likelihood is not None and problem.likelihood.loss.is_custom
    return not (is_custom or any(map(is_traced, arrays_in((problem, more)))))


def _leaves(small: Data, problem: Problem) -> bool:
    """Whether to search on the host, on `small` in place of the problem's data."""
    squares, columns = small.squared_norm, problem.family.columns
    if not (may_leave(squares) and squares.shape[0] == 1 and may_move(problem)):
        return False

    def iteration(costs: Costs) -> float:
        return _CALLS * costs.launch + _PASSES * costs.of_pass(small.held_cells, columns)

    return iteration(HOST) <= iteration(costs_of(squares))


def _in_double(tree: T) -> T:
    return map_arrays(lambda array: _in_precision(array, np.float64), tree)


def _in_precision(array: Array, real: type) -> Array:
    if not (isinstance(array, np.ndarray) and array.dtype.kind in "fc"):
        return array
    return array.astype(np.result_type(real, 1j) if array.dtype.kind == "c" else real, copy=False)
