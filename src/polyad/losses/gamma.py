"""The gamma likelihood of positive data, which is the Itakura–Saito divergence."""

from polyad.backend import Array, namespace
from polyad.kernels.arrays import precision
from polyad.losses.loss import BuiltIn
from polyad.losses.poisson import COLLAPSE


class Gamma(BuiltIn):
    """Positive data whose noise is in proportion to the model. Its shorthand is ``"gamma"``."""

    name, domain = "gamma", "values above 0"
    nonnegative = is_multiplicative = True
    resists_spikes = False

    def value(self, x: Array, m: Array) -> Array:
        ratio = x / _positive(x, m)
        return ratio - 1 - namespace(m).log(ratio)

    def derivatives(self, x: Array, m: Array) -> tuple[Array, Array]:
        inverse = 1 / _positive(x, m)
        return (1 - x * inverse) * inverse, inverse * inverse

    def is_valid(self, x: Array) -> Array:
        return x > 0

    def remainder(self, x: Array, m: Array, change: Array) -> Array:
        xp, inverse = namespace(m), 1 / _positive(x, m)
        share = change * inverse
        cost = share**2 * (x * inverse / (1 + share) - 0.5) - (share - xp.log1p(share))
        return xp.where(share > COLLAPSE, cost, 1 / precision(m).tiny)

    def slope_parts(self, x: Array, m: Array) -> tuple[Array, ...]:
        inverse = 1 / _positive(x, m)
        return x * inverse * inverse, inverse

    def least(self, x: Array, first: Array) -> None:
        return None

    def working_values(self, x: Array, null: Array) -> Array:
        return x


def _positive(x: Array, m: Array) -> Array:
    """Values that can be divided by, whatever the data's units."""
    return m + precision(m).eps * x
