"""Less effort where a model of high rank only compresses the data.

If the data has more structure than the rank can hold, there are no true components to find. Its
many optima then fit about equally well, and each further digit costs hundreds of sweeps.
"""

import math

import numpy as np

from polyad.backend import compiled, hosted, is_traced
from polyad.data import Data, Dense
from polyad.engine.loop import Settings
from polyad.engine.problem import Plan, StandIn
from polyad.kernels.arrays import precision

_LEAST_RANK, _LEAST_CONSTRAINED_RANK = 16, 8
_LEAST_WORK = 10**7  # in a pass over weights, below which the same holds
_STARTS = 2  # below the first of those
_LEAST_CELLS = 2**19  # below which digits are cheap
_TOL, _LOOSEST = 3e-6, 0.03  # the former is multiplied by the squared rank
_ABOVE_NOISE, _ABOVE_FILLING = 3, 50  # times the largest eigenvalue that noise would give


def eased(stand_in: StandIn, plan: Plan) -> Plan:
    """`plan`, with a looser default `tol` and fewer starts if the fit is a compression."""
    problem, small = stand_in.problem, stand_in.small
    if not (plan.settings.rule.may_ease and small and problem.data.is_complete):
        return plan
    pairs = zip(small.core.shape, small.bases, strict=True)
    shape = tuple(size if basis is None else basis.shape[2] for size, basis in pairs)
    mode, ranks = int(np.argmax(small.core.shape)), problem.family.multilinear_ranks(shape)
    rank = (ranks and ranks[mode]) or 0
    least = _LEAST_RANK if problem.is_free else _LEAST_CONSTRAINED_RANK
    if rank < least or math.prod(shape) < _LEAST_CELLS:
        return plan
    margin = _ABOVE_FILLING if stand_in.stretch else _ABOVE_NOISE
    if not _exceeds(small.core, shape, mode, rank, margin):
        return plan
    starts = plan.starts or (1 if rank >= _LEAST_RANK else _STARTS)
    settings = _loosened(plan.settings, rank if problem.is_free else 2 * rank)
    return plan._replace(settings=settings, starts=starts)


def for_inexact_rank(settings: Settings, data: Data, rank: int) -> Settings:
    """The settings for a model that has components to spare, or plainly too few."""
    if not (settings.rule.may_ease and data.held_cells * rank**2 >= _LEAST_WORK):
        return settings
    return _loosened(settings, 2 * rank)


def _loosened(settings: Settings, rank: int) -> Settings:
    tol = max(settings.rule.tol, min(_TOL * rank**2, _LOOSEST))
    return settings.changed(tol=tol, compressing=True)


def _exceeds(core: Dense, shape: tuple[int, ...], mode: int, rank: int, margin: float) -> bool:
    """Whether a mode has more than `rank` directions that stand out from noise."""
    cells = core.held_cells
    size, others = core.shape[mode], cells // core.shape[mode]
    if min(size, others) < rank + 4 or is_traced(core.values):
        return False
    found = compiled(Dense.leading_vectors)(core, mode, min(size, others), None).eigenvalues
    values, lost = hosted((found, core.lost))
    # The eigenvalues of noise lie between these, times its variance, by the Marchenko–Pastur law.
    low, high = ((others**0.5 + sign * shape[mode] ** 0.5) ** 2 for sign in (-1, 1))
    variance = values[:, -1] / max(low, 1) if lost is None else lost / (math.prod(shape) - cells)
    floor = np.maximum(margin * high * variance, precision(values).eps ** 0.5 * values[:, 0])
    return bool(np.all(values[:, rank] > floor))
