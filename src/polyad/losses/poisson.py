"""The Poisson likelihood of counts (Chi and Kolda 2012)."""

import numpy as np

from polyad.backend import Array, namespace
from polyad.kernels.arrays import precision
from polyad.losses.loss import BuiltIn, positive

COLLAPSE = -0.999  # the share by which no step may change the rate of a count


class Poisson(BuiltIn):
    """Counts, whose rates are the model. Its shorthand is ``"poisson"``."""

    name, domain = "poisson", "counts: whole numbers, from 0 up"
    nonnegative = is_multiplicative = has_unit_dispersion = True
    resists_spikes = False
    slope_at_zero = least_deviance = 1.0

    def value(self, x: Array, m: Array) -> Array:
        xp = namespace(m)
        return m - x + x * xp.log(xp.where(x > 0, x / positive(m), 1.0))

    def derivatives(self, x: Array, m: Array) -> tuple[Array, Array]:
        inverse = 1 / positive(m)
        return 1 - x * inverse, x * inverse * inverse

    def is_valid(self, x: Array) -> Array:
        whole = namespace(x).round(x)  # rescaling and weighting may have moved the last digits
        return abs(x - whole) <= 4 * precision(x).eps * whole

    def remainder(self, x: Array, m: Array, change: Array) -> Array:
        xp = namespace(m)
        share = xp.where(x > 0, change / positive(m), 0.0)
        cost = x * (share - share**2 / 2 - xp.log1p(share))
        return xp.where(share > COLLAPSE, cost, 1 / precision(m).tiny)

    def slope_parts(self, x: Array, m: Array) -> tuple[Array, ...]:
        return (x / positive(m),)

    def variance(self, mean: Array) -> Array:
        return mean

    def cumulative(self, x: np.ndarray, m: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        from scipy.special import pdtr

        return np.where(x > 0.5, pdtr(np.round(x) - 1, m), 0), pdtr(np.round(x), m)

    def least(self, x: Array, first: Array) -> None:
        return None

    def working_values(self, x: Array, null: Array) -> Array:
        return x
