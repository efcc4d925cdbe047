"""What every loss offers."""

from collections.abc import Callable
from typing import ClassVar

import numpy as np

from polyad.backend import Array, namespace, repeat
from polyad.kernels.arrays import at_least, precision

_NEWTON_STEPS = 40  # for one cell alone; enough to follow a logistic loss down to rounding


class Loss:
    """A loss on each cell. For one of your own, define `value` and `derivatives` in a subclass.

    They see the data `x` and the model `m` in the data's units, as arrays of the fit's own library
    that broadcast together. A fit minimises the deviance, which is twice the sum of `value` above
    its least, plus any penalties. A loss compares equal to its name.

    Attributes
    ----------
    nonnegative
        Whether the model must be positive. Its factors are then nonnegative.
    slope_at_zero
        The number c, if ``value(0, m)`` is c × m. Only then is its sum over the absent zeros of
        a sparse array known in closed form, and only then are they taken.
    domain
        The values that `is_valid` accepts, in words.
    """

    name: ClassVar[str] = ""
    nonnegative = False
    slope_at_zero: float | None = None
    domain = "values that its is_valid accepts"

    def value(self, x: Array, m: Array) -> Array:
        """The loss of each cell, such as its negative log-likelihood."""
        raise NotImplementedError(f"{self} must define value(self, x, m).")

    def derivatives(self, x: Array, m: Array) -> tuple[Array, Array]:
        """The slope of `value` in `m`, and a positive curvature: Fisher's, or a majoriser's."""
        raise NotImplementedError(f"{self} must define derivatives(self, x, m).")

    def mean(self, m: Array) -> Array:
        """The expected values of the data. By default they are the model's values."""
        return m

    def link(self, mean: Array) -> Array:
        """The model's values that have this mean."""
        return mean

    def is_valid(self, x: Array) -> Array:
        """Whether each value is one that the loss can describe. By default any is."""
        return x == x

    def __eq__(self, other: object) -> bool:
        if isinstance(other, str):
            return other == str(self)
        return type(other) is type(self) and vars(other) == vars(self)

    def __hash__(self) -> int:
        return hash(str(self))

    def __str__(self) -> str:
        return str(vars(type(self)).get("name", type(self).__name__))

    def __repr__(self) -> str:
        settings = ", ".join(f"{name}={value!r}" for name, value in vars(self).items())
        return f"{type(self).__name__}({settings})"


class BuiltIn(Loss):
    """What the engine asks beyond `Loss`. The defaults need only `value` and `derivatives`.

    Attributes
    ----------
    is_squared_error
        Whether it needs no reweighting.
    is_multiplicative
        Whether expectation–maximisation multiplies each block by a ratio, as it does for counts.
    resists_spikes
        Whether it may shrug off wild cells, which would lead a least-squares start astray.
    has_unit_dispersion
        Whether a cell's mean fixes its variance, so that twice the loss is on the scale of χ².
    least_deviance
        A null deviance below this is too small to measure errors against.
    separation
        The deviance below which a larger model is always better.
    is_custom
        Whether it runs a user's code, which must get arrays of the data's own library.
    """

    is_squared_error = is_multiplicative = is_custom = has_unit_dispersion = False
    resists_spikes = True
    least_deviance = separation = 0.0

    @property
    def models_the_mean(self) -> bool:
        """Whether the model's values can be subtracted from the data."""
        return type(self).mean is Loss.mean

    @property
    def is_open(self) -> bool:
        """Whether it has a parameter that is still to be estimated."""
        return False

    @property
    def threshold_of_spikes(self) -> float | None:
        """The residual beyond which a cell's loss is all but constant to a fit, if there is one."""
        return None

    def estimated(self, x: np.ndarray, m: np.ndarray | None, spent: float) -> "BuiltIn":
        """The loss with the parameter that suits some cells and any model of them.

        That model has used up the share `spent` of their degrees of freedom.
        """
        raise NotImplementedError

    def slope_parts(self, x: Array, m: Array) -> tuple[Array, ...]:
        """If it is multiplicative: the slope's negative part, and unless it is 1, the positive."""
        raise NotImplementedError

    def for_user(self) -> Loss:
        """What a model shows as its loss."""
        return self

    def faults(self, x: Array, m: Array, total: Callable[[Array], Array]) -> dict[str, Array]:
        """Mistakes that its definition could hold, each with whether it shows near `m`."""
        return {}

    def remainder(self, x: Array, m: Array, change: Array) -> Array:
        """How much more a change of the model costs than the derivatives say."""
        slope, curvature = self.derivatives(x, m)
        promised = change * (slope + curvature * change / 2)
        return self.value(x, m + change) - self.value(x, m) - promised

    def variance(self, mean: Array) -> Array:
        """With unit dispersion: that of a value with this mean."""
        raise NotImplementedError

    def cumulative(self, x: np.ndarray, m: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """With unit dispersion: the probabilities of a value below `x`, and of one up to it."""
        raise NotImplementedError

    def growth(self, m: Array) -> Array | None:
        """How far each cell has gone on a path with no end, like cancellation; or None."""
        return None

    def least(self, x: Array, first: Array) -> Array | None:
        """The least `value` of each cell, searched for from `first`, or None if that is zero."""
        return self.value(x, self._descended(x, first, 1.0))

    def working_values(self, x: Array, null: Array) -> Array:
        """Values whose least-squares fit is a start: one Newton step from the `null` model."""
        return self._descended(x, null, 0.0)

    def _descended(self, x: Array, m: Array, again: float) -> Array:
        """Newton's method in each cell alone. After a success, the next step has length `again`."""
        xp, eps = namespace(x), precision(x).eps

        def advance(carry: tuple[Array, ...]) -> tuple[Array, ...]:
            m, value, length = carry
            slope, curvature = self.derivatives(x, m)
            step = length * slope / (curvature + precision(x).tiny)
            trial = at_least(m - step, 0.0) if self.nonnegative else m - step
            is_better = (new := self.value(x, trial)) < value
            length = xp.where(slope * step > eps * xp.abs(value), length / 2, 0.0)
            pairs = (trial, m), (new, value), (again + 0 * length, length)
            return tuple(xp.where(is_better, *pair) for pair in pairs)

        start: tuple[Array, ...] = m + 0 * x, self.value(x, m + 0 * x), xp.ones_like(x)
        return repeat(advance, start, _NEWTON_STEPS, lambda carry: xp.any(carry[2] > 0))[0]


def positive(m: Array) -> Array:
    """Nonnegative values that can be divided by, twice."""
    return m + precision(m).tiny ** 0.25
