"""Losses other than least squares. Each is half a deviance, for values `x` and a model `m`."""

from polyad.backend import Array, namespace
from polyad.kernels.arrays import at_least, precision


class Poisson:
    """Counts, whose rates are the model."""

    @staticmethod
    def mean(m: Array) -> Array:
        """The expected values."""
        return m

    @staticmethod
    def link(mean: Array) -> Array:
        """The model that has this mean."""
        return mean

    @staticmethod
    def value(x: Array, m: Array) -> Array:
        """The loss of each cell."""
        xp = namespace(m)
        return m - x + x * xp.log(xp.where(x > 0, x / positive(m), 1.0))

    @staticmethod
    def derivatives(x: Array, m: Array) -> tuple[Array, Array]:
        """Its slope and its curvature."""
        inverse = 1 / positive(m)
        return 1 - x * inverse, x * inverse * inverse

    @staticmethod
    def remainder(x: Array, m: Array, change: Array) -> Array:
        """How much more a change costs than the derivatives say. No count's rate may collapse."""
        xp = namespace(m)
        share = xp.where(x > 0, change / positive(m), 0.0)
        return xp.where(
            share > -0.999, x * (share - share**2 / 2 - xp.log1p(share)), 1 / precision(m).tiny
        )


class Bernoulli:
    """Zeros and ones, whose log-odds are the model. Its methods are those of `Poisson`."""

    @staticmethod
    def mean(m: Array) -> Array:
        """The probabilities."""
        rarer = _rarer(m)
        return namespace(m).where(m < 0, rarer, 1 - rarer)

    @staticmethod
    def link(mean: Array) -> Array:
        """The log-odds, kept finite."""
        xp, eps = namespace(mean), precision(mean).eps
        return xp.log((mean + eps) / (1 - mean + eps))

    @staticmethod
    def value(x: Array, m: Array) -> Array:
        """The loss of each cell."""
        xp = namespace(m)
        return xp.log1p(xp.exp(-xp.abs(m))) + at_least((1 - 2 * x) * m, 0.0)

    @staticmethod
    def derivatives(x: Array, m: Array) -> tuple[Array, Array]:
        """Its slope and its curvature."""
        rarer = _rarer(m)
        return namespace(m).where(m < 0, rarer - x, (1 - x) - rarer), rarer * (1 - rarer)

    @staticmethod
    def remainder(x: Array, m: Array, change: Array) -> Array:
        """Taken from the side of the rarer outcome, where probabilities keep their digits."""
        xp, p = namespace(m), _rarer(m)
        d = xp.where(m < 0, change, -change)
        return xp.log1p(p * xp.expm1(d)) - p * d * (1 + (1 - p) * d / 2)


LOSSES: dict[str, type[Poisson] | type[Bernoulli]] = {"poisson": Poisson, "bernoulli": Bernoulli}


def positive(rates: Array) -> Array:
    """Rates that can be divided by, twice."""
    return rates + precision(rates).tiny ** 0.25


def _rarer(log_odds: Array) -> Array:
    xp = namespace(log_odds)
    return 1 / (1 + xp.exp(xp.abs(log_odds)))
