"""The quickest route to a Tucker model: the HOSVD, HOOI, or alternating least squares."""

import math
from typing import cast

from polyad.backend import read
from polyad.data import Data, Dense, hosvd
from polyad.data.hosvd import Projection, Ranks, full_ranks, truncate, widened
from polyad.engine import driver
from polyad.engine.outcome import Outcome
from polyad.engine.problem import Plan, Problem
from polyad.kernels.arrays import send
from polyad.solvers.tucker.bounded import truncate_within
from polyad.solvers.tucker.family import Tucker
from polyad.solvers.tucker.hooi import HOOI
from polyad.solvers.tucker.subspaces import StreamedHOOI, partial_cells

Solution = tuple[Projection, Outcome]

_LARGEST_CORE = 2**24  # cells, of a model that is fitted only to be cut down
_FIRST_RANK = 4  # of such models, which then doubles
_SMALL_RESULT = 1 / 32, 2**20  # of a pass over storage: a share of the cells, or else a number


def fit_tucker(problem: Problem, plan: Plan) -> Solution:
    """The best model of a problem of the `Tucker` family, in canonical form."""
    data, family = problem.data, cast("Tucker", problem.family)
    ranks = family.ranks
    if data.is_complete and problem.is_free and not problem.likelihood:
        if data.in_one_array:
            if sum(map(bool, cut := _truncated(data.shape, ranks))) < 2:  # one SVD is the optimum
                return fit_hosvd(data, ranks)
            problem = problem._replace(family=HOOI(cut))
        elif _has_room_for_hooi(data, ranks):
            problem = problem._replace(family=(StreamedHOOI if data.is_streamed else HOOI)(ranks))
    blocks, outcome, _ = driver.fit(problem, plan)
    return family.canonical(problem, blocks), outcome


def fit_plain(data: Data, ranks: Ranks, plan: Plan) -> Solution:
    """`fit_tucker`, by least squares with no constraint."""
    return fit_tucker(Problem.plain(Tucker(ranks), data), plan)


def fit_hosvd(data: Data, ranks: Ranks) -> Solution:
    """The truncated HOSVD of complete data in one array."""
    cut = _truncated(data.shape, ranks)
    if sum(map(bool, cut)) == 1:  # that mode will already be in canonical form
        ranks = tuple(None if own else rank for own, rank in zip(cut, ranks, strict=True))
    return _finished(data, truncate(Dense.of(data), cut), ranks)


def fit_within(data: Data, max_error: float, plan: Plan) -> Solution:
    """Small ranks within `max_error`, cut from the data or from the first fit that is within it."""
    if data.in_one_array:
        model = truncate_within(Dense.of(data), max_error)
        return _finished(data, model, model.core.shape)
    most = full_ranks(data.shape)
    levels = (_FIRST_RANK * 2**k for k in range(max(most).bit_length()))
    doubling = dict.fromkeys(tuple(min(level, size) for size in most) for level in levels)
    tried = [ranks for ranks in doubling if math.prod(ranks) <= _LARGEST_CORE]
    for ranks in tried if tried and _may_reach(data, tried[-1], max_error) else ():
        (core, bases), outcome = fit_plain(data, ranks, plan)
        if outcome.error[0] <= 0.99 * max_error**2 or ranks == most:
            lost = send(outcome.error, core.squared_norm) * core.squared_norm
            model = widened(truncate_within(core._replace(lost=lost), max_error), bases)
            return _finished(data, model, model.core.shape)
    raise ValueError(
        f"max_error={max_error:g} would need a core of over {_LARGEST_CORE:,} cells, since the "
        "data does not compress so well. Raise it, or give ranks."
    )


def _may_reach(data: Data, ranks: tuple[int, ...], max_error: float) -> bool:
    """False if one mode alone is certain to lose too much at its rank."""
    cut = (mode for mode, size in enumerate(full_ranks(data.shape)) if ranks[mode] < size)
    return all(1 - data.most_captured(mode, ranks[mode]) <= max_error**2 for mode in cut)


def _finished(data: Data, model: Projection, ranks: Ranks) -> Solution:
    model = hosvd.canonical(model, ranks)
    return model, Outcome.direct(read(hosvd.relative_error(data, model)))


def _has_room_for_hooi(data: Data, ranks: Ranks) -> bool:
    """Whether the projections on all modes but one are small beside the data."""
    if None in ranks:
        return False
    cells, (share, least) = partial_cells(data.shape, list(filter(None, ranks))), _SMALL_RESULT
    return not data.is_streamed or cells <= max(share * data.held_cells, least)


def _truncated(shape: tuple[int, ...], ranks: Ranks) -> Ranks:
    """`ranks` without those that keep a whole mode, which any basis fits equally well."""
    return tuple(None if rank == size else rank for rank, size in zip(ranks, shape, strict=True))
