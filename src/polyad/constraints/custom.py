"""A user's own constraint. What the engine must know of it is found by trying its proximal map."""

from dataclasses import dataclass

import numpy as np

from polyad.backend import Array, eagerly, is_array, namespace, read
from polyad.constraints.constraint import BuiltIn, Constraint, no_step
from polyad.kernels.arrays import gaussian, precision, send
from polyad.system.plugins import Snapshot

_STRETCH = 1e5  # a set that holds columns so much larger and smaller is taken to hold any
_UNCHANGED = 1e-4  # the share by which a projection may move a member of its set


@dataclass(frozen=True)
class Custom(BuiltIn):
    """Only `prox` and `penalty` are taken from it, even if it derives from a built-in one."""

    snapshot: Snapshot[Constraint]
    is_tried: bool = False
    is_penalty: bool = False
    fixes_scale: bool = False
    may_reorder: bool = False
    is_custom = True

    def prox(self, factor: Array, step: Array) -> Array:
        result = self.snapshot.get().prox(factor, step)
        if not is_array(result) or result.shape != factor.shape:
            raise ValueError(f"{self}.prox must return an array of its factor's shape.")
        return namespace(factor).astype(result, factor.dtype, copy=False)

    def penalty(self, factor: Array) -> Array:
        xp, penalty, starts = namespace(factor), self.snapshot.get().penalty, factor.shape[0]
        found = penalty(factor)
        if not getattr(found, "ndim", 0):  # summed over the starts too
            zero = super().penalty(factor[0, ...])
            found = xp.stack([zero + penalty(factor[k, ...]) for k in range(starts)])
        found = xp.reshape(found, (starts, -1))
        return xp.astype(xp.sum(found, axis=1), precision(factor).real)

    def for_factor(self, mode: int, shape: tuple[int, int], like: Array, norm: float) -> "Custom":
        if self.is_tried:
            return self
        with eagerly(like):
            xp, rng = namespace(like), np.random.default_rng(0)
            noise = norm * gaussian(rng, (2, *shape), like)
            step = no_step(noise)
            inside = self.prox(noise, step)
            if not np.isfinite(read(inside)).all():
                raise ValueError(f"{self}.prox gives NaN or infinite values.")
            costs, rolled = read(self.penalty(inside)), xp.roll(inside, 1, axis=2)
            if not costs.any() and self.moves(inside, step + max(norm, 1.0)):
                raise ValueError(f"{self}.prox depends on step, so define its penalty too.")
            uneven = inside * send(rng.uniform(1, 2, shape[1]).astype(precision(step).host), like)
            fixes_scale = any(self.moves(uneven * _STRETCH**power, step) for power in (-1, 0, 1))
            costs_alike = np.allclose(read(self.penalty(rolled)), costs, _UNCHANGED, 0)
            may_reorder = costs_alike and not self.moves(rolled, step)
            return Custom(self.snapshot, True, bool(costs.any()), fixes_scale, may_reorder)

    def moves(self, factor: Array, step: Array) -> bool:
        """Whether `prox` changes `factor` by more than rounding."""
        change, size = (np.abs(read(a)).max() for a in (self.prox(factor, step) - factor, factor))
        return bool(change > _UNCHANGED * size)

    def __str__(self) -> str:
        return self.snapshot.name
