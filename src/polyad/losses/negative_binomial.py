"""The negative binomial likelihood, of counts that vary more than Poisson's (Lawless 1987)."""

import math
from dataclasses import dataclass

import numpy as np

from polyad.backend import Array, namespace
from polyad.losses.loss import positive
from polyad.losses.poisson import Poisson
from polyad.system.checks import real_number

_DISPERSIONS = 1e-7, 1e4  # the least, which is Poisson's for any usual count, and the most


@dataclass(frozen=True, eq=False)
class NegativeBinomial(Poisson):
    """Counts whose means are the model. Its shorthand is ``"negative_binomial"``.

    The variance is mean + `dispersion` × mean². By default `dispersion` is estimated.
    """

    dispersion: float | None = None
    name, slope_at_zero = "negative_binomial", None  # type: ignore[assignment]

    def __post_init__(self) -> None:
        if self.dispersion is not None:
            vars(self)["dispersion"] = real_number(self.dispersion, "dispersion")

    @property
    def is_open(self) -> bool:
        return self.dispersion is None

    @property
    def _spread(self) -> float:
        return self.dispersion or _DISPERSIONS[0] ** 2

    def value(self, x: Array, m: Array) -> Array:
        xp, a = namespace(m), self._spread
        own = x * xp.log(xp.where(x > 0, x / positive(m), 1.0))
        return own - (x + 1 / a) * (xp.log1p(a * x) - xp.log1p(a * m))

    def derivatives(self, x: Array, m: Array) -> tuple[Array, Array]:
        slope, curvature = super().derivatives(x, m)
        damping = 1 / (1 + self._spread * m)
        return slope * damping, curvature * damping

    def remainder(self, x: Array, m: Array, change: Array) -> Array:
        xp, a = namespace(m), self._spread
        share, wider = change / positive(m), a * change / (1 + a * m)
        lower = x * xp.where(x > 0, share * wider, 0.0) / 2  # than Poisson's parabola
        return super().remainder(x, m, change) + lower - (x + 1 / a) * (wider - xp.log1p(wider))

    def slope_parts(self, x: Array, m: Array) -> tuple[Array, ...]:
        return x / positive(m), (1 + self._spread * x) / (1 + self._spread * m)

    def variance(self, mean: Array) -> Array:
        return mean * (1 + self._spread * mean)

    def cumulative(self, x: np.ndarray, m: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        from scipy.special import betaincc

        a = max(self._spread, _DISPERSIONS[0])
        below, up_to = (betaincc(np.round(x) + k, 1 / a, a * m / (1 + a * m)) for k in (0, 1))
        return np.where(x > 0.5, below, 0), up_to

    def estimated(self, x: np.ndarray, m: np.ndarray | None, spent: float) -> "NegativeBinomial":
        from scipy.optimize import minimize_scalar
        from scipy.special import gammaln

        x = x.astype(float)
        means = np.maximum(x.mean() if m is None else m, 1e-9)
        counts, repeats = np.unique(x, return_counts=True)

        def loss(logarithm: float) -> float:
            a = math.exp(logarithm)
            own = gammaln(counts + 1 / a) - gammaln(1 / a) + counts * logarithm
            return float(np.sum((x + 1 / a) * np.log1p(a * means)) - repeats @ own)

        best = minimize_scalar(loss, bounds=np.log(_DISPERSIONS), options={"xatol": 1e-3})
        return NegativeBinomial(math.exp(best.x) / (1 - spent))
