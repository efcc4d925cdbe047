"""Alternating least squares, with extrapolation.

Each factor moves past its least-squares solution by a share `boost` of the way there. Below 1
that still lowers the error, so no sweep is ever undone and shared passes stay valid. The boost
follows the rate of convergence: it rises toward 1 in a swamp, and restarts as gains fall fast.
"""

from typing import NamedTuple

from polyad.backend import Array, compiled, namespace
from polyad.data.dense import Dense
from polyad.kernels.arrays import full, precision, product, real
from polyad.kernels.norm import inner
from polyad.kernels.solve import row_gram
from polyad.solvers.cp.components import Factors, cancellation
from polyad.solvers.stopping import Report

_MAX_BOOST = 0.95


class Sweeps(NamedTuple):
    """The state of a batch of starts."""

    factors: Factors
    boost: Array
    pace: Array


@compiled
def begin(factors: Factors) -> Sweeps:
    """The state before the first sweep."""
    boost = full(factors[0].shape[:1], 0, real(factors[0]))
    return Sweeps(factors, boost, boost + float("inf"))


def sweep(data: Dense, state: Sweeps, count: int) -> tuple[Sweeps, Report]:
    """Update every factor in turn, `count` times."""
    xp, tiny = namespace(state.boost), precision(state.boost).tiny
    factors, boost, pace = list(state.factors), state.boost, state.pace
    modes = list(range(len(factors)))
    systems = data.equations(factors, modes * count)
    ceiling = xp.full_like(boost, _MAX_BOOST)
    paces, boosts, settled = [], [], True
    for remaining in reversed(range(count)):
        stretch, previous, pace = (1 + boost)[:, None, None], pace, tiny
        for mode in modes:
            equations = next(systems)
            residual = equations.rhs - equations.times(factors[mode])
            change = equations.solve(residual)
            factors[mode] = factors[mode] + stretch * change
            pace = pace + inner(change, residual)
            if not remaining:
                settled = settled & equations.holds(residual)
        pace = xp.abs(pace)
        paces.append(pace)
        boosts.append(boost)
        boost = 0.7 * boost + 0.3 * xp.minimum(pace / previous, ceiling)
    gains = data.relative(xp.stack(paces) * (1 - xp.stack(boosts) ** 2)).mT
    error = data.relative(data.energy - equations.explained(factors[modes[-1]]))
    overlaps = product(map(row_gram, factors))
    report = Report(
        error, data.relative(xp.where(settled, 0.0, pace)), cancellation(overlaps), gains
    )
    return Sweeps(tuple(factors), boost, pace), report
