"""Filling missing cells from a Tucker model, for a compression on which to search.

This is expectation–maximisation, as Tomasi and Bro (2005) describe it for CP. Where holes are
spread evenly, the observed residuals stand in for the missing ones, and a round gains nearly all
that is left.
"""

import math
from typing import NamedTuple

import numpy as np

from polyad.backend import Array, compiled, hosted, is_traced, namespace, read, sent
from polyad.data.hosvd import Projection, Ranks, truncate, widened
from polyad.data.questions import Data
from polyad.data.recompression import around, widths_around
from polyad.data.sketch import compression
from polyad.kernels.arrays import precision, real

_UNEVEN, _LEAST_COVERED = 0.05, 0.3  # shares of the weights' variance, and of their mean
_MOST_MISSING = 0.5  # of uneven holes, beyond which filling takes longer than an exact fit
_AMPLE = 15  # observed cells for each parameter of a Tucker model that is to fill the holes
_ROUNDS, _POWERS = 10, 2
_SETTLED = 0.02  # of the error: a round that gains less is the last
_SELECTED = 4  # times their share of the noise, that bases which are picked for it capture

_CAUTION, _BRISK = 30.0, 0.9  # it falls after a round that leaves more than this share of the error


class Filling(NamedTuple):
    """What the weighted residuals are multiplied by, and whether the holes are spread evenly."""

    stretch: np.ndarray
    is_even: bool


def filling(data: Data, ranks: Ranks) -> Filling | None:
    """That which suits a model of these ranks, or None if no compression can stand in."""
    if not data.in_one_array or data.squared_norm.shape[0] > 1 or is_traced(data.squared_norm):
        return None
    one = np.ones((), np.finfo(precision(data.like).host).dtype)[()]
    if data.is_complete:
        return Filling(one, True)
    sizes = [min(rank or size, size) for rank, size in zip(ranks, data.shape, strict=True)]
    if (least := _AMPLE * (math.prod(sizes) + np.dot(sizes, data.shape)) / data.held_cells) > 1:
        return None
    mean, unevenness, least_covered = read(_evenness(data))[:, 0]
    if mean < least or least_covered < _LEAST_COVERED:
        return None
    if unevenness < _UNEVEN:
        return Filling(one / mean, True)
    return Filling(one, False) if mean > _MOST_MISSING else None


def imputed(
    data: Data, ranks: Ranks, widths: Ranks, how: Filling, rng: np.random.Generator
) -> Projection | None:
    """A compression in NumPy of the data with its holes filled, or None if that did not settle.

    The first model is cut from a compression to `widths` of the data with zeros in its holes.
    """
    ranks = tuple(w and r for r, w in zip(ranks, widths_around(data.shape, ranks), strict=True))
    widths = tuple(width or rank for width, rank in zip(widths, ranks, strict=True))
    first = compression(data.zero_filled(), widths, rng)
    (core, bases), squares = hosted((first, data.squared_norm * float(how.stretch)))
    small, error = Projection(core._replace(values=how.stretch * core.values), bases), 1.0
    fresh, caution = squares[0], _CAUTION
    for _ in range(_ROUNDS):
        model = widened(truncate(small.core, ranks), small.bases)
        core, was_cut = _without_spikes(model, caution * fresh * (how.stretch - 1))
        before, parts = error, sent((core, model.bases), data.squared_norm)
        del small, model  # or two of each would be alive during the pass
        small, (error,) = hosted(around(data, *parts, how.stretch, _POWERS))
        if error > (1 + _SETTLED) * before + precision(error).eps ** 0.75:
            return None
        # What the compression holds beyond the model may be no more than its share of the noise.
        fresh = (error * squares - small.core.lost)[0]
        entries = sum(basis.size for basis in small.bases if basis is not None)
        freedom = small.core.held_cells + _SELECTED * entries
        noise = error * squares[0] * freedom * how.stretch / data.held_cells
        if fresh < noise or (error >= (1 - _SETTLED) * before and not was_cut):
            return small
        caution /= 1 if error < _BRISK * before else _CAUTION**0.5
    return None


def _without_spikes(model: Projection, noise: float) -> tuple[Array, bool]:
    """The core less any slices that so much `noise` of sampling could have made, and if it had any.

    They would be spikes in the holes, where no observed cell could correct them.
    """
    core, values = model.core, model.core.values
    for axis, basis in enumerate(core.by_axis(model.bases), start=1):
        if basis is not None:
            others = tuple(other for other in range(values.ndim) if other != axis)
            squares = np.sum(np.abs(core.values) ** 2, axis=others, keepdims=True)
            spikiness = np.max(np.abs(basis) ** 2, axis=2).reshape(squares.shape)
            least = np.minimum(noise * spikiness / basis.shape[2], squares.max())
            values = values * (squares >= least)
    return values, bool(np.any(values != core.values))


@compiled
def _evenness(data: Data) -> Array:
    """The mean weight, the most of its variance that two modes explain, and the least slice's."""
    xp, mean = namespace(data.squared_norm), data.mean_weight()
    variance = float(data.held_cells) / data.effective_cells() - 1 + precision(mean).eps ** 0.5
    patterns = [real(each.weights) / mean for each in data.patterns()]
    by_chance = (math.prod(each.shape) / data.held_cells for each in patterns)
    shares = [
        xp.mean((p - 1) ** 2, axis=(1, 2)) / variance - c
        for p, c in zip(patterns, by_chance, strict=True)
    ]
    least = [xp.min(xp.mean(each, axis=axis), axis=1) for each in patterns for axis in (1, 2)]
    return xp.stack([mean, xp.max(xp.stack(shares), axis=0), xp.min(xp.stack(least), axis=0)])
