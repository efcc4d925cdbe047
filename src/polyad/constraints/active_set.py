"""Nonnegativity and L1, by a Newton step on the entries that are free to move (Bertsekas 1982).

Each entry of the mode has its own small problem. Once the signs have settled the step is exact,
however collinear the components; until then a gradient step makes sure of progress.
"""

import math
from collections.abc import Callable

from polyad.backend import HOST, Array, costs_of, namespace
from polyad.constraints.hals import hals
from polyad.constraints.subproblem import Relaxed, Subproblem
from polyad.kernels.arrays import at_least, precision, sign, stretched
from polyad.kernels.solve import solve

_MOST_ENTRIES = 2000  # in all starts, beyond which a system for each costs the host more than HALS


def signed_solution(problem: Subproblem) -> Array:
    """Newton's step, unless the entries are many and share a Gram matrix."""
    return newton_step(problem) if _suits_newton(problem) else hals(problem, passes=2)


def newton_step(problem: Subproblem) -> Array:
    """A factor that is better than the current one, and often the best."""
    xp, (safe, newton, _) = namespace(problem.current), _steps(problem)
    gains = problem.gains(xp.stack([safe, newton]))[..., None, :]
    return xp.where(gains[1, ...] >= gains[0, ...], newton, safe)


def relaxed_step(problem: Subproblem, stretch: Array) -> Relaxed | None:
    """`newton_step`, carried `stretch` times as far for each entry that still gains by that."""
    if not _suits_newton(problem):
        return None
    xp, current, (safe, newton, clipped) = (
        namespace(problem.current),
        problem.current,
        _steps(problem),
    )
    beyond = clipped(stretched(current, newton, stretch))
    gains = problem.gains(xp.stack([safe, newton, beyond]))[..., None, :]
    of_safe, of_newton, of_beyond = xp.unstack(gains)
    rate, is_better = xp.maximum(of_safe, of_newton), of_newton >= of_safe
    goes_on = is_better & (of_beyond >= 0)
    rows = xp.where(goes_on, beyond, xp.where(is_better, newton, safe))
    sums = (xp.sum(each, axis=(1, 2)) for each in (rate, xp.where(goes_on, of_beyond, rate)))
    return Relaxed(rows, *sums)


def _suits_newton(problem: Subproblem) -> bool:
    """A device solves all the systems in one call, where HALS takes several for each component."""
    costs, shape = costs_of(problem.current), problem.current.shape
    most = _MOST_ENTRIES if costs == HOST else costs.piece // shape[1]
    return problem.equations.bound is not None or math.prod(shape) <= most


def _steps(problem: Subproblem) -> tuple[Array, Array, Callable[[Array], Array]]:
    """A gradient step, Newton's on the signs that it finds, and the map that keeps those signs."""
    (equations, current, residual), l1 = problem[:3], problem.l1
    xp, rank = namespace(current), current.shape[1]
    # No Gram matrix is larger than the rank times its diagonal.
    curvature = rank * equations.diagonal() + precision(current).tiny
    safe = problem.nearest(current + residual / curvature, curvature)
    signs = sign(safe)
    free = signs if problem.nonnegative else xp.abs(signs)

    def clipped(rows: Array) -> Array:
        return at_least(rows, 0.0) if problem.nonnegative else xp.where(rows * signs > 0, rows, 0.0)

    start = current * free
    pull = equations.rhs - equations.times(start)
    pull = pull if l1 is None else pull - l1 / 2 * signs
    grams = equations.by_entry() * (free.mT[..., None] * free.mT[..., None, :])
    return safe, clipped(start + solve(grams, (pull * free).mT[..., None])[..., 0].mT), clipped
