"""Huber's loss, which is squared near the model and linear far from it (Huber 1964)."""

from dataclasses import dataclass

import numpy as np

from polyad.backend import Array
from polyad.kernels.arrays import at_least, at_most, precision
from polyad.losses.loss import BuiltIn
from polyad.system.checks import real_number

DEVIATIONS = 1.345  # at which the fit of normal noise is 95% as efficient as least squares
_FIRST_ERROR = 0.02  # guessed before any fit. At a larger one, spikes would outbid weak components
_NORMAL_MEDIAN = 0.6745  # of the magnitude of a standard normal value


@dataclass(frozen=True, eq=False)
class Huber(BuiltIn):
    """Least squares that shrugs off spikes. Its shorthand is ``"huber"``.

    A residual beyond `threshold`, in the data's units, pulls no harder than one at it. By default
    that is 1.345 robust deviations of the residuals.
    """

    threshold: float | None = None
    name = "huber"

    def __post_init__(self) -> None:
        if self.threshold is not None:
            vars(self)["threshold"] = real_number(self.threshold, "The threshold of Huber")
        if self.threshold == 0:
            raise ValueError("The threshold of Huber must be above 0.")

    @property
    def is_open(self) -> bool:
        return self.threshold is None

    @property
    def threshold_of_spikes(self) -> float | None:
        return self.threshold

    def value(self, x: Array, m: Array) -> Array:
        size = abs(m - x)
        inside = at_most(size, self.threshold)
        return inside * (size - inside / 2)

    def derivatives(self, x: Array, m: Array) -> tuple[Array, Array]:
        weight = self.threshold / at_least(abs(miss := m - x), self.threshold)
        return weight * miss, weight

    def remainder(self, x: Array, m: Array, change: Array) -> Array:
        # The parabola lies above the loss by a square, which has no large terms to cancel.
        before, after = (at_least(abs(each), self.threshold) for each in (m - x, m - x + change))
        inside = after**2 - (m - x + change) ** 2
        return -(self.threshold * (before - after) ** 2 + (before - self.threshold) * inside) / (
            2 * before
        )

    def estimated(self, x: np.ndarray, m: np.ndarray | None, spent: float) -> "Huber":
        if not (
            is_telling := x != 0
        ).any():  # exact zeros are blanks, and show nothing of the noise
            return Huber(1.0)
        misses = x[is_telling] - ((1 - _FIRST_ERROR) * x if m is None else m)[is_telling]
        least = precision(x).eps ** 0.6 * float(np.median(np.abs(x[is_telling])))
        deviation = float(np.median(np.abs(misses))) / _NORMAL_MEDIAN
        return Huber(max(DEVIATIONS * deviation / (1 - spent) ** 0.5, least))

    def least(self, x: Array, first: Array) -> None:
        return None

    def working_values(self, x: Array, null: Array) -> Array:
        return x
