"""The Bernoulli likelihood of binary data, with the logit link (Hong, Kolda and Duersch 2020)."""

import math

import numpy as np

from polyad.backend import Array, namespace
from polyad.kernels.arrays import at_least, precision
from polyad.losses.loss import BuiltIn

_SOUND_ODDS = 3  # log-odds of ten times this are certainty, and as suspect as cancellation


class Bernoulli(BuiltIn):
    """Zeros and ones, whose log-odds are the model. Its shorthand is ``"bernoulli"``."""

    name, domain, least_deviance = "bernoulli", "only zeros and ones", 1.0
    separation = 2 * math.log(2)  # what one cell on the wrong side costs
    resists_spikes, has_unit_dispersion = False, True

    def value(self, x: Array, m: Array) -> Array:
        xp = namespace(m)
        return xp.log1p(xp.exp(-xp.abs(m))) + at_least((1 - 2 * x) * m, 0.0)

    def derivatives(self, x: Array, m: Array) -> tuple[Array, Array]:
        rarer = _rarer(m)
        return namespace(m).where(m < 0, rarer - x, (1 - x) - rarer), rarer * (1 - rarer)

    def mean(self, m: Array) -> Array:
        rarer = _rarer(m)
        return namespace(m).where(m < 0, rarer, 1 - rarer)

    def link(self, mean: Array) -> Array:
        eps = precision(mean).eps
        return namespace(mean).log((mean + eps) / (1 - mean + eps))

    def is_valid(self, x: Array) -> Array:
        return (x == 0) | (abs(x - 1) <= 4 * precision(x).eps)

    def remainder(self, x: Array, m: Array, change: Array) -> Array:
        xp, p = namespace(m), _rarer(m)
        d = xp.where(m < 0, change, -change)
        return xp.log1p(p * xp.expm1(d)) - p * d * (1 + (1 - p) * d / 2)

    def variance(self, mean: Array) -> Array:
        return mean * (1 - mean)

    def cumulative(self, x: np.ndarray, m: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        zero = self.mean(-m)
        return np.where(x > 0.5, zero, 0), np.where(x > 0.5, 1, zero)

    def growth(self, m: Array) -> Array:
        return abs(m) / _SOUND_ODDS

    def least(self, x: Array, first: Array) -> None:
        return None

    def working_values(self, x: Array, null: Array) -> Array:
        return 4 * x - 2  # the Newton step from even odds


def _rarer(log_odds: Array) -> Array:
    """The probability of the rarer outcome, which keeps its digits."""
    xp = namespace(log_odds)
    return 1 / (1 + xp.exp(xp.abs(log_odds)))
