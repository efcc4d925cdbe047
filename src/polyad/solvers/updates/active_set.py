"""Nonnegativity and L1, by a Newton step on the entries that are free to move.

Each entry of the mode has its own small problem. Once the signs have settled the step is exact,
however collinear the components; until then a gradient step makes sure of progress.
"""

from polyad.backend import Array, namespace
from polyad.kernels.arrays import precision, sign
from polyad.kernels.solve import solve
from polyad.solvers.updates.subproblem import Subproblem, shrunk


def newton_step(problem: Subproblem) -> Array:
    """A factor that is better than the current one, and often the best."""
    equations, current, residual, constraint, l1, _ = problem
    xp, grams = namespace(current), equations.by_entry()
    # The bound holds in any scaling of the components, so take the one that evens them out.
    roots = xp.sqrt(equations.diagonal() + precision(current).tiny)
    curvature = roots * xp.sum(xp.abs(grams) / roots.mT[..., None, :], axis=3).mT + roots**2 * 1e-3
    threshold = None if l1 is None else l1 / (2 * curvature)
    safe = shrunk(current + residual / curvature, threshold, constraint.nonnegative)

    signs = sign(safe)
    free = xp.abs(signs).mT
    start = current * free.mT
    pull = equations.rhs - equations.times(start)
    pull = pull if l1 is None else pull - l1 / 2 * signs
    step = solve(grams * (free[..., None] * free[..., None, :]), (pull.mT * free)[..., None])
    newton = start + step[..., 0].mT
    newton = xp.where(newton * signs > 0, newton, 0.0)
    return xp.where((problem.gains(newton) >= problem.gains(safe))[:, None, :], newton, safe)
