"""One factor's penalised least-squares problem, seen from its current value."""

from collections.abc import Callable
from typing import Any, NamedTuple

from polyad.backend import Array, namespace
from polyad.data import Equations
from polyad.kernels.arrays import at_least, conj, real

Projection = Callable[["Subproblem", Array, Array], Array]
"""From rows and positive weights, the rows that minimise their weighted distance plus a cost."""


class Frame(NamedTuple):
    """How a factor's rows relate to what constraints see: the factor times the model's weights.

    Attributes
    ----------
    sizes
        ``(starts, rank, 1)``: what the rows are multiplied by, to hold the model's weights.
    norms
        The product of the other factors' norms, which differs if they are fixed or on the simplex.
    scale, weight_scale
        What the data and its cell weights were divided by.
    others
        The factor's frames in any other tensors that share it.
    """

    sizes: Array
    norms: Array = 1.0
    scale: Array = 1.0
    weight_scale: Array = 1.0
    others: tuple[Any, ...] = ()

    def seen(self, rows: Array) -> Array:
        """``(starts, size, rank)``: the factor times the weights, in the data's units."""
        return (rows * self.sizes * self.scale).mT


class Relaxed(NamedTuple):
    """Over-relaxed rows, and the fall in the objective without over-relaxation and with it."""

    rows: Array
    rate: Array
    gain: Array


class Subproblem(NamedTuple):
    """All that an update needs. Each constraint adds its own terms, by `Constraint.pose`.

    Attributes
    ----------
    residual
        Minus half the gradient at `current` of the equations, any ridge and any roughness.
    l1, smooth
        ``(starts, rank, 1)``: the costs of a magnitude and of a squared difference, or None.
    projection
        One that replaces `shrunk`, where more is asked.
    proxes, penalties
        Proximal maps ``(rows, step)`` and penalties of constraints that offer nothing else.
    """

    equations: Equations
    current: Array
    residual: Array
    frame: Frame | None
    nonnegative: bool = False
    l1: Array | None = None
    smooth: Array | None = None
    projection: Projection | None = None
    proxes: tuple[Callable[[Array, Array], Array], ...] = ()
    penalties: tuple[Callable[[Array], Array], ...] = ()

    def with_ridge(self, ridge: Array) -> "Subproblem":
        """With ``ridge (starts, rank, 1)`` times each row's squared norm added."""
        residual = self.residual - ridge * self.current
        return self._replace(equations=self.equations.with_ridge(ridge), residual=residual)

    def times(self, change: Array) -> Array:
        """How much of `residual` a change of the factor removes."""
        image = self.equations.times(change)
        return image if self.smooth is None else image + self.smooth * bend(change)

    def gains(self, rows: Array) -> Array:
        """``(..., starts, size)``: the fall in the objective at `rows`, by entry of the mode."""
        xp, change = namespace(rows), rows - self.current
        gains = real(conj(change) * (2 * self.residual - self.times(change)))
        if self.l1 is not None:
            gains = gains - self.l1 * (xp.abs(rows) - xp.abs(self.current))
        gains = xp.sum(gains, axis=-2)
        for penalty in self.penalties:
            gains = gains - (penalty(rows) - penalty(self.current))[:, None] / rows.shape[2]
        return gains

    def gain(self, rows: Array) -> Array:
        """``(starts,)``: the sum of `gains`."""
        return namespace(rows).sum(self.gains(rows), axis=1)

    def nearest(self, rows: Array, weight: Array) -> Array:
        """The rows that minimise their weighted squared distance from `rows`, plus the L1 cost."""
        return (self.projection or shrunk)(self, rows, weight)


def shrunk(problem: Subproblem, rows: Array, weight: Array) -> Array:
    """Soft thresholding, which under nonnegativity stops at zero."""
    if problem.l1 is None:
        return at_least(rows, 0.0) if problem.nonnegative else rows
    threshold = problem.l1 / (2 * weight)
    positive = at_least(rows - threshold, 0.0)
    return positive if problem.nonnegative else positive - at_least(-rows - threshold, 0.0)


def bend(rows: Array) -> Array:
    """Half the gradient of the sum of squared differences between neighbours."""
    padded = namespace(rows).concat([rows[..., :1], rows, rows[..., -1:]], axis=-1)
    return 2 * rows - padded[..., :-2] - padded[..., 2:]
