"""Cell weights, as far as they can be taken up by the scale of each slice and each column.

What is left of a weight acts as a share of the cell that is missing, and the smaller those shares
are, the fewer iterations a fit takes. Weights for whole slices or columns leave nothing.
"""

import numpy as np

from polyad.backend import Array, namespace, read
from polyad.constraints.combined import Combined
from polyad.constraints.nonnegative import Nonnegative
from polyad.data import Data, Dense
from polyad.data.dense import weighted
from polyad.engine.batch import Blocks
from polyad.kernels.arrays import precision, real, send
from polyad.kernels.norm import squared_norm
from polyad.solvers.parafac2.profiles import depends_on_scale

Scales = tuple[Array, Array] | None
"""What the slices and the columns were multiplied by, if anything."""


def evened(
    data: Data, heights: tuple[int, ...], modes: tuple[Combined, ...]
) -> tuple[Data, Scales]:
    """The stack with the same objective and weights nearer to 1, unless a constraint would see."""
    is_blind = all(type(item) is Nonnegative for mode in modes[::2] for item in mode)
    if not is_blind or depends_on_scale(modes[1]):
        return data, None
    xp, limits = namespace(data.like), precision(data.like)
    values, weights = (
        Dense.of(data, a).in_mode_order() for a in (data.bare_values(), data.weights)
    )
    by_column = _or_one(xp.max(weights := real(weights), axis=1, keepdims=True))
    by_row = read(xp.max(weights / by_column, axis=2))[0]
    by_slice = _or_one(np.maximum.reduceat(by_row, np.cumsum((0, *heights[:-1]))))
    both = send(np.repeat(by_slice, heights)[None, :, None], weights) * by_column
    values, weights, axes = values * xp.sqrt(both), weights / both, (0, 1)
    scales = send(np.sqrt(by_slice), weights), xp.sqrt(by_column)
    if read(xp.min(weights)) > 1 - 8 * limits.eps:
        return Dense(values, axes, squared_norm(values)), scales
    return weighted(values, xp.astype(weights, values.dtype), axes), scales


def scaled(factors: Blocks, scales: Scales, power: int) -> Blocks:
    """The factors of a model of the evened stack, or with a `power` of −1 the way back."""
    if scales is None:
        return factors
    return factors[0] * scales[0] ** power, factors[1], factors[2] * scales[1] ** power


def _or_one(weights: Array) -> Array:
    return namespace(weights).where(weights > 0, weights, 1.0)
