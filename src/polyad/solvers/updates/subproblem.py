"""One mode's penalised least-squares problem, seen from its current factor."""

from typing import NamedTuple

from polyad.backend import Array, namespace
from polyad.data.equations import Equations
from polyad.kernels.arrays import at_least, conj, real
from polyad.solvers.updates.constraint import Constraint
from polyad.solvers.updates.penalties import Strengths, bend


class Subproblem(NamedTuple):
    """All that an update rule needs. Any ridge is already in `equations`."""

    equations: Equations
    current: Array
    residual: Array
    """Minus half the gradient, at `current`, of everything but the L1 penalty."""
    constraint: Constraint
    l1: Array | None
    smooth: Array | None

    @classmethod
    def of(
        cls, equations: Equations, current: Array, constraint: Constraint, pays: Strengths
    ) -> "Subproblem":
        """The problem of a mode whose factor is now `current`."""
        if pays.ridge is not None:
            equations = equations.with_ridge(pays.ridge)
        residual = equations.rhs - equations.times(current)
        if pays.smooth is not None:
            residual = residual - pays.smooth * bend(current)
        return cls(equations, current, residual, constraint, pays.l1, pays.smooth)

    def gains(self, factor: Array) -> Array:
        """``(starts, size)``: the fall in the objective at `factor`, by entry of the mode."""
        xp, change = namespace(factor), factor - self.current
        slope = 2 * self.residual - self.equations.times(change)
        if self.smooth is not None:
            slope = slope - self.smooth * bend(change)
        gains = real(conj(change) * slope)
        if self.l1 is not None:
            gains = gains - self.l1 * (xp.abs(factor) - xp.abs(self.current))
        return xp.sum(gains, axis=1)


def shrunk(values: Array, threshold: Array | None, nonnegative: bool) -> Array:
    """`values` moved toward zero by `threshold`, and kept from going below it if need be."""
    if threshold is None:
        return at_least(values, 0.0) if nonnegative else values
    positive = at_least(values - threshold, 0.0)
    return positive if nonnegative else positive - at_least(-values - threshold, 0.0)
