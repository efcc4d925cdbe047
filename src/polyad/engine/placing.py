"""Where each stage of a fit runs: big work on the device, and small work on the host."""

from polyad.backend import HOST, Costs, belongs_on_host, costs_of, hosted, is_traced, may_leave
from polyad.backend.moving import arrays_in
from polyad.data import Data
from polyad.engine.problem import Plan, Problem, StandIn

_CALLS, _PASSES = 1500, 3  # in an iteration of a search, with its inner solves


def is_small(problem: Problem, plan: Plan) -> bool:
    """Whether the whole fit belongs on the host."""
    data, squares = problem.data, problem.data.squared_norm
    is_small = belongs_on_host(squares, squares.shape[0], data.held_cells) and data.kind == "dense"
    return is_small and not problem.coupled and _may_move(problem, plan.init)


def placed(stand_in: StandIn, problem: Problem) -> StandIn:
    """`stand_in`, with whatever it has in place of the data on the host, if that is quicker."""
    is_whole = stand_in.problem.data is problem.data
    small = stand_in.small.core if stand_in.small else None if is_whole else stand_in.problem.data
    if small is None or small.like is problem.data.like or not is_quicker_on_host(small, problem):
        return stand_in
    return stand_in._replace(small=hosted(stand_in.small)) if is_whole else hosted(stand_in)


def is_quicker_on_host(small: Data, problem: Problem) -> bool:
    """Whether to search on the host, on `small` in place of the problem's data."""
    squares, columns = small.squared_norm, problem.family.columns
    if not (may_leave(squares) and squares.shape[0] == 1 and _may_move(problem)):
        return False

    def iteration(costs: Costs) -> float:
        return _CALLS * costs.launch + _PASSES * costs.of_pass(small.held_cells, columns)

    return iteration(HOST) <= iteration(costs_of(squares))


def _may_move(problem: Problem, *more: object) -> bool:
    """A user's own loss or constraint may be written for the data's library alone."""
    is_custom = any(item.is_custom for mode in problem.modes for item in mode)
    is_custom |= problem.likelihood is not None and problem.likelihood.loss.is_custom
    return not (is_custom or any(map(is_traced, arrays_in((problem, more)))))
