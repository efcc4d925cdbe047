"""Less effort where a model of high rank only compresses the data.

If the data has more structure than the rank can hold, there are no true components to find. Its
many optima then fit about equally well, and each further digit costs hundreds of sweeps.
"""

import math

import numpy as np

from polyad.backend import compiled, hosted, is_traced
from polyad.data import Dense
from polyad.engine.problem import Plan, StandIn
from polyad.kernels.arrays import precision

_LEAST_RANK, _LEAST_CONSTRAINED_RANK = 16, 8
_LEAST_CELLS = 2**19  # below which digits are cheap
_TOL, _LOOSEST = 3e-6, 0.03  # the former is multiplied by the squared rank
_ABOVE_NOISE = 4  # times the largest eigenvalue that noise would give


def eased(stand_in: StandIn, plan: Plan, rank: int) -> Plan:
    """`plan`, with a looser default `tol` and fewer starts if the fit is a compression."""
    problem, small = stand_in.problem, stand_in.small
    least = _LEAST_RANK if problem.is_free else _LEAST_CONSTRAINED_RANK
    if not (plan.chooses_tol and rank >= least and small and problem.data.is_complete):
        return plan
    pairs = zip(small.core.shape, small.bases, strict=True)
    shape = [size if basis is None else basis.shape[2] for size, basis in pairs]
    if math.prod(shape) < _LEAST_CELLS or not _exceeds(small.core, shape, rank):
        return plan
    tol = max(plan.settings.rule.tol, min(_TOL * rank**2, _LOOSEST))
    starts = plan.starts or (1 if rank >= _LEAST_RANK else 3)
    return plan._replace(settings=plan.settings.changed(tol=tol, compressing=True), starts=starts)


def _exceeds(core: Dense, shape: list[int], rank: int) -> bool:
    """Whether the longest mode has more than `rank` directions that stand out from noise."""
    mode, cells = int(np.argmax(core.shape)), core.held_cells
    size, others = core.shape[mode], cells // core.shape[mode]
    if min(size, others) < rank + 4 or is_traced(core.values):
        return False
    found = compiled(Dense.leading_vectors)(core, mode, min(size, others), None).eigenvalues
    values, lost = hosted((found, core.lost))
    # The eigenvalues of noise lie between these, times its variance (Marchenko and Pastur 1967).
    low, high = ((others**0.5 + sign * shape[mode] ** 0.5) ** 2 for sign in (-1, 1))
    variance = values[:, -1] / max(low, 1) if lost is None else lost / (math.prod(shape) - cells)
    floor = np.maximum(_ABOVE_NOISE * high * variance, precision(values).eps ** 0.5 * values[:, 0])
    return bool(np.all(values[:, rank] > floor))
