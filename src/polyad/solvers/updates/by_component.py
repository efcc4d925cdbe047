"""Updating one component at a time (hierarchical ALS), which suits any shape asked of it."""

import math

from polyad.backend import Array, Placement, namespace
from polyad.kernels.arrays import choose, precision, real
from polyad.kernels.norm import inner
from polyad.kernels.unimodal import nearest_unimodal
from polyad.solvers.updates.constraint import Constraint
from polyad.solvers.updates.penalties import bend
from polyad.solvers.updates.subproblem import Subproblem, shrunk


def component_steps(problem: Subproblem, passes: int) -> Array:
    """The factor after `passes` updates of each component in turn."""
    equations, current, residual, constraint, l1, smooth = problem
    xp, rank = namespace(current), current.shape[1]
    columns = xp.permute_dims(equations.by_entry(), (3, 0, 2, 1))
    diagonal = equations.diagonal()
    # An entry that no cell bears on still needs a weight, for the constraint to place it.
    limits = precision(current)
    diagonal = diagonal + limits.eps**0.5 * xp.max(diagonal, axis=2, keepdims=True) + limits.tiny
    rows = [current[:, r, :] for r in range(rank)]
    for r in [*range(rank)] * passes:
        pull, weight = residual[:, r, :], diagonal[:, r, :]
        cost = None if l1 is None else l1[:, r, :]
        if smooth is None:
            new = nearest(rows[r] + pull / weight, weight, cost, constraint)
        else:
            pull = pull - smooth[:, r, :] * bend(rows[r] - current[:, r, :])
            new = _smoothed(rows[r], pull, weight, smooth[:, r, :], cost, constraint)
        residual = residual - columns[r, ...] * (new - rows[r])[:, None, :]
        rows[r] = new
    return xp.stack(rows, axis=1)


def nearest(row: Array, weight: Array, l1: Array | None, constraint: Constraint) -> Array:
    """The row that minimises its weighted distance from `row`, plus its L1 cost."""
    threshold = None if l1 is None else l1 / (2 * weight)
    if not constraint.unimodal:
        return shrunk(row, threshold, constraint.nonnegative)
    lowered = row if threshold is None else row - threshold  # L1 comes with nonnegativity here
    return nearest_unimodal(lowered, weight, constraint.nonnegative)


def _smoothed(
    row: Array, pull: Array, weight: Array, smooth: Array, l1: Array | None, constraint: Constraint
) -> Array:
    """Try the unconstrained minimum, then make sure of progress with short gradient steps."""
    xp = namespace(row)

    def slope(at: Array) -> Array:
        return pull - weight * (at - row) - smooth * bend(at - row)

    heaviest = xp.max(weight, axis=1, keepdims=True)
    trial = nearest(row + _filtered(pull, heaviest, smooth), heaviest + 0 * weight, l1, constraint)
    gain = inner(trial - row, pull + slope(trial))
    if l1 is not None:
        gain = gain - xp.sum(l1 * (xp.abs(trial) - xp.abs(row)), axis=1)
    best, curvature = choose(gain > 0, trial, row), weight + 4 * smooth
    for _ in range(1 if constraint.unimodal else 4):
        best = nearest(best + slope(best) / curvature, curvature, l1, constraint)
    return best


def _filtered(pull: Array, weight: Array, smooth: Array) -> Array:
    """Solve ``weight * x + smooth * bend(x) = pull``. Mirrored, that is a convolution."""
    xp, size, limits = namespace(pull), pull.shape[1], precision(pull)
    angles = xp.arange(2 * size, dtype=limits.real, device=Placement.of(pull).device) * (
        math.pi / size
    )
    mirrored = xp.concat([pull, xp.flip(pull, axis=1)], axis=1)
    spectrum = xp.fft.fft(xp.astype(mirrored, xp.result_type(pull.dtype, xp.complex64)))
    solution = xp.fft.ifft(spectrum / (weight + smooth * (2 - 2 * xp.cos(angles))))[:, :size]
    return solution if limits.is_complex else real(solution)
