"""Less effort where a model of high rank only compresses the data, or fits its noise.

If the data has more structure than the rank can hold, there are no true components to find. Its
many optima then fit about equally well, and each further digit costs hundreds of sweeps.
"""

import math
from typing import NamedTuple

import numpy as np

from polyad.backend import compiled, hosted, is_traced
from polyad.data import Data, Dense
from polyad.data.hosvd import Projection
from polyad.engine.loop import Settings
from polyad.engine.problem import Plan, StandIn
from polyad.kernels.arrays import precision

_LEAST_RANK, _LEAST_CONSTRAINED_RANK = 16, 8
_STARTS = 2  # below the first of those
_LEAST_CELLS = 2**19  # below which digits are cheap
_LEAST_WORK = 10**7  # in a pass over weights, below which the same holds
_TOL, _LOOSEST = 3e-6, 0.03  # the former is multiplied by the squared rank
# Times the largest eigenvalue of white noise: what any noise may reach, and what errors of filling
# may. Uneven noise reaches the last over the rank to the power 1.5, since a small core gathers it.
_ABOVE_NOISE, _ABOVE_FILLING, _ABOVE_UNEVEN = 3, 50, 1500
_GAP = 2.5  # between neighbouring eigenvalues, which marks the end of true components
# Times the error of a truncation to the same ranks, beyond which a fit has missed.
_MISS, _MISS_BY_RANK = 2, 0.05


class Eased(NamedTuple):
    """A plan with less effort, and the squared relative error that it must get below to stand."""

    plan: Plan
    ceiling: float


class _Mode(NamedTuple):
    """The eigenvalues of one mode of a core, and the largest that noise would give."""

    values: np.ndarray
    noise: float

    def exceeds(self, rank: int, margin: float) -> bool:
        """Whether more than `rank` of them are `margin` times the noise."""
        return len(self.values) > rank and self.values[rank] > margin * self.noise

    def has_gap(self, rank: int) -> bool:
        """Whether they fall off a step, in the second half of the first `rank`."""
        values = self.values[rank // 2 : rank + 1]
        return bool(np.any(values[:-1] > _GAP * values[1:]))


def eased(stand_in: StandIn, plan: Plan) -> Eased | None:
    """A looser default `tol` and fewer starts, if the fit is a compression."""
    problem, small = stand_in.problem, stand_in.small
    if not (plan.settings.rule.may_ease and small and problem.data.is_complete):
        return None
    shape, longest = _full_shape(small), int(np.argmax(small.core.shape))
    ranks = [rank or 0 for rank in problem.family.multilinear_ranks(shape)] or [0] * len(shape)
    rank, least = ranks[longest], _LEAST_RANK if problem.is_free else _LEAST_CONSTRAINED_RANK
    if rank < least or math.prod(shape) < _LEAST_CELLS or not (modes := _modes(small)):
        return None
    margin = max(_ABOVE_FILLING if stand_in.stretch else _ABOVE_NOISE, _ABOVE_UNEVEN / rank**1.5)
    if not any(mode.exceeds(own, margin) for mode, own in zip(modes, ranks, strict=True) if own):
        return None
    if any(mode.has_gap(own) for mode, own in zip(modes, ranks, strict=True)):
        return None
    tails = sum(mode.values[own:].sum() for mode, own in zip(modes, ranks, strict=True) if own)
    squares = float(hosted(small.core.squared_norm)[0])
    settings = _loosened(plan.settings, rank if problem.is_free else 2 * rank)
    starts = plan.starts or (1 if rank >= _LEAST_RANK else _STARTS)
    ceiling = (_MISS + rank * _MISS_BY_RANK) * (1 + (tails - modes[0].values.sum()) / squares)
    is_truncated = 2 * rank <= sorted(shape)[-2]  # or a Tucker model would fit nearly anything
    return Eased(plan._replace(settings=settings, starts=starts), ceiling if is_truncated else 1.0)


def has_spare(small: Projection, rank: int) -> bool:
    """Whether no mode has `rank` directions that stand out from noise, though one has the room."""
    modes = [mode for mode in _modes(small) if len(mode.values) > rank]
    return bool(modes) and all(each[rank - 1] < _ABOVE_NOISE * noise for each, noise in modes)


def for_inexact_rank(settings: Settings, data: Data, rank: int) -> Settings:
    """The settings for a model that has components to spare, or plainly too few."""
    if not (settings.rule.may_ease and data.held_cells * rank**2 >= _LEAST_WORK):
        return settings
    return _loosened(settings, 2 * rank)


def _loosened(settings: Settings, rank: int) -> Settings:
    tol = max(settings.rule.tol, min(_TOL * rank**2, _LOOSEST))
    return settings.changed(tol=tol, compressing=True)


def _full_shape(small: Projection) -> tuple[int, ...]:
    pairs = zip(small.core.shape, small.bases, strict=True)
    return tuple(size if basis is None else basis.shape[2] for size, basis in pairs)


def _modes(small: Projection) -> list[_Mode]:
    """Each mode of the compression of one tensor, or none if its values are not known."""
    core, shape = small.core, _full_shape(small)
    if is_traced(core.squared_norm) or core.squared_norm.shape[0] > 1:
        return []
    sizes = [(size, core.held_cells // size) for size in core.shape]
    find = compiled(Dense.leading_vectors)
    found = tuple(find(core, m, min(pair), None).eigenvalues for m, pair in enumerate(sizes))
    spectra, lost = hosted((found, core.lost))
    # The eigenvalues of noise lie between these times its variance, by Marchenko and Pastur.
    roots = np.sqrt([(others, size) for (_, others), size in zip(sizes, shape, strict=True)])
    lows, highs = (roots[:, 0] - roots[:, 1]) ** 2, roots.sum(axis=1) ** 2
    if lost is not None and (outside := math.prod(shape) - core.held_cells):
        variance = lost[0] / outside
    else:
        variance = min(each[0, -1] / max(low, 1) for each, low in zip(spectra, lows, strict=True))
    rounding = precision(spectra[0]).eps ** 0.75 * spectra[0][0, 0]
    pairs = zip(spectra, highs, strict=True)
    return [_Mode(values[0], max(high * variance, rounding)) for values, high in pairs]
