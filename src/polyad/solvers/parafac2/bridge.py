"""Rows with no observed cell, in profiles that must obey their constraints there too.

Nothing in the model determines such a row. So it is drawn lightly to the line between its observed
neighbours, as a missing scan of a peak should be. Beyond the last of those it is padding, and zero.
"""

from typing import NamedTuple

import numpy as np

from polyad.backend import Array, compiled, namespace
from polyad.data import Data, Dense
from polyad.data.dense import weighted
from polyad.kernels.arrays import precision, send
from polyad.kernels.norm import squared_norm

_WEIGHT = 0.1  # of an interpolated cell, beside the heaviest that is observed


class Bridge(NamedTuple):
    """For each row, two others to draw on, their shares, and the weight that it is given."""

    neighbours: tuple[Array, Array]
    shares: tuple[Array, Array]
    weights: Array

    @classmethod
    def of(cls, is_seen: np.ndarray, heights: tuple[int, ...], like: Array) -> "Bridge":
        """That of slices of which only some rows have an observed cell."""
        rows, owners = np.arange(len(is_seen)), np.repeat(np.arange(len(heights)), heights)
        before = np.maximum.accumulate(np.where(is_seen, rows, 0))
        after = np.minimum.accumulate(np.where(is_seen, rows, rows[-1])[::-1])[::-1]
        is_inside = is_seen[before] & is_seen[after] & (owners[before] == owners[after])
        share = (rows - before) / np.maximum(after - before, 1)
        columns = (
            is_inside * (1 - share),
            is_inside * share,
            ~is_seen * np.where(is_inside, _WEIGHT, 1),
        )
        near, far, weights = (
            send(c.astype(precision(like).host)[None, :, None], like) for c in columns
        )
        first, second = (send(each.astype(np.int32)[None], like) for each in (before, after))
        return cls((first, second), (near, far), weights)

    @compiled
    def applied(self, stack: Data, whole: Dense) -> tuple[Data, Dense]:
        """The stack and its copy with no holes, both with those rows filled in."""
        xp, values = namespace(self.weights), whole.in_mode_order()
        pairs = zip(self.neighbours, self.shares, strict=True)
        near, far = (share * xp.take(values, rows[0, :], axis=1) for rows, share in pairs)
        own, weights = (
            Dense.of(stack, a).in_mode_order() for a in (stack.bare_values(), stack.weights)
        )
        filled = xp.where(self.weights != 0, near + far, own)
        return weighted(filled, weights + self.weights, (0, 1)), Dense(
            near + far, (0, 1), squared_norm(near + far)
        )
