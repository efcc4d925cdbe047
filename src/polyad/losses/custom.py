"""A user's own loss."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from polyad.backend import Array, namespace
from polyad.kernels.arrays import precision
from polyad.losses.loss import BuiltIn, Loss
from polyad.system.plugins import Snapshot

_FLOOR = 1.25  # as a power of ε, the share of the data's size that a positive model stays above
_MISMATCH = 0.1  # of the slope, by which a difference quotient may miss it, as it does at kinks


@dataclass(frozen=True)
class Custom(BuiltIn):
    """Only what `Loss` declares is taken from it, even if it derives from a built-in one."""

    snapshot: Snapshot[Loss]
    models_the_mean: bool = True
    nonnegative: bool = False
    slope_at_zero: float | None = None
    domain: str = Loss.domain
    is_custom = True

    @classmethod
    def of(cls, loss: Loss) -> "Custom":
        """`loss` as it is now."""
        traits = type(loss).mean is Loss.mean, bool(loss.nonnegative), loss.slope_at_zero
        return cls(Snapshot.of(loss), *traits, loss.domain)

    def for_user(self) -> Loss:
        return self.snapshot.original or self

    def value(self, x: Array, m: Array) -> Array:
        return _like(self.snapshot.get().value(x, self._inside(x, m)), m)

    def derivatives(self, x: Array, m: Array) -> tuple[Array, Array]:
        slope, curve = self.snapshot.get().derivatives(x, self._inside(x, m))
        return _like(slope, m), _like(curve + 0 * slope, m)

    def mean(self, m: Array) -> Array:
        return m if self.models_the_mean else self.snapshot.get().mean(m)

    def link(self, mean: Array) -> Array:
        return self.snapshot.get().link(mean)

    def is_valid(self, x: Array) -> Array:
        return self.snapshot.get().is_valid(x)

    def faults(self, x: Array, m: Array, total: Callable[[Array], Array]) -> dict[str, Array]:
        xp, axes = namespace(m), tuple(range(1, m.ndim))
        size = xp.mean(abs(m), axis=axes, keepdims=True)
        m = m + xp.where(size > 0, size, 1.0) / math.e  # off the minimum, where slopes vanish
        step = precision(m).eps ** (1 / 3) * (abs(m) + size)
        slope, curvature = self.derivatives(x, m)
        above, below = self.value(x, m + step), self.value(x, m - step)
        rounding = 10 * precision(m).eps * total(abs(above) / step)
        mismatch = total(abs((above - below) / (2 * step) - slope)) - rounding
        is_finite = xp.all(xp.isfinite(mismatch + total(curvature)))
        return {
            "its value or its derivatives are not finite": ~is_finite,
            "its curvature must not be negative": xp.any(total(abs(curvature) - curvature) > 0),
            "its slope is not that of its value": xp.any(mismatch > _MISMATCH * total(abs(slope))),
        }

    def _inside(self, x: Array, m: Array) -> Array:
        """Values at which a loss on positive models is finite. Rounding may take them below 0."""
        if not self.nonnegative:
            return m
        xp = namespace(m)
        size = xp.mean(abs(x), axis=tuple(range(1, x.ndim)), keepdims=True)
        return abs(m) + xp.where(size > 0, size, 1.0) * precision(m).eps ** _FLOOR

    def __eq__(self, other: object) -> bool:
        return other == str(self) or (isinstance(other, Custom) and vars(other) == vars(self))

    def __str__(self) -> str:
        return self.snapshot.name


def _like(values: Array, m: Array) -> Array:
    return namespace(m).astype(values, m.dtype, copy=False)
