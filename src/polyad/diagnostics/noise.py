"""How much a component could gain from noise that is built like a model's residuals.

One component explains at most the squared spectral norm of the noise. For white noise that is about
σ²(Σ√size)². Noisier slices, or correlation along a mode, stretch the terms of the other modes by
the largest eigenvalue of that mode's covariance (Chevet's inequality). Correlation is allowed in
all modes but one, since what is correlated along all of them is a component.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from polyad.backend import Array, backend_of, compiled, namespace, read
from polyad.diagnostics.misfit import Misfit
from polyad.kernels.arrays import at_least, precision
from polyad.kernels.norm import squared_norm
from polyad.kernels.svd import leading_vectors

_SLICE_TAIL = 3  # standard deviations of a χ² law that are put down to chance
_IN_A_CELL = 0.85  # of the gain of a component that fits one wild cell; the rest is in its fibres
_MOST_CELLS, _LEAST_FIBRES = 2**17, 32  # from which a mode's covariance is estimated


class Noise(NamedTuple):
    """A model's residuals, in squares as shares of those of the null model."""

    squares: float
    variance: float
    """That of a cell which the model was not free to fit. Infinite if there is none."""
    stretch: float
    """How many times more a component would gain than on white noise of this variance."""
    least_stretch: float
    """The same, if what all modes have in common is a component that the model lacks."""
    excesses: list[float]
    """For each mode, what its noisiest slice holds beyond an ordinary one."""
    correlations: list[float]
    """For each mode, its covariance's largest eigenvalue over its noisiest slice's variance."""

    @classmethod
    def of(cls, misfit: Misfit, counts: Sequence[np.ndarray], freedom: int) -> "Noise":
        """The noise around a model with this freedom, given each mode's cells in each slice."""
        data, cells, null = misfit.fitted.data, counts[0].sum(), misfit.null_squares() or 1
        shape = data.shape
        sums = [each / null for each in misfit.slice_squares(range(len(shape)))]
        squares = max(float(sums[0].sum()), 0.0)  # a deviance can round below zero
        least = 0.0  # rare counts have less deviance than their variance implies
        if misfit.likelihood and misfit.likelihood.loss.has_unit_dispersion:
            least = float(read(data.mean_weight())[0]) * math.prod(shape) / cells / null
        variance = max(squares / (cells - freedom), least) if cells > freedom else math.inf
        counts = [np.maximum(count, 1) for count in counts]
        tails = [1 + _SLICE_TAIL * np.sqrt(2 / count) for count in counts]
        ordinary = [
            max(squares / cells, least) * c * tail for c, tail in zip(counts, tails, strict=True)
        ]
        pairs = list(zip(sums, ordinary, strict=True))
        uneven = [max(float(np.max(own / usual)), 1.0) if squares else 1.0 for own, usual in pairs]
        excesses = [max(float(np.max(own - usual)), 0.0) for own, usual in pairs]
        peaks, beyond, weighting = uneven, uneven, 1.0
        if data.in_one_array:
            peaks, beyond, weighting = _covariances(misfit)
        correlations = np.divide(peaks, uneven)
        is_allowed = (correlations > 1) & (np.arange(len(shape)) != np.argmin(correlations))
        both = np.where(is_allowed, peaks, uneven), beyond
        most, fewest = (weighting * _reach(shape, list(each)) / white_reach(shape) for each in both)
        return cls(squares, variance, most, min(fewest, most), excesses, correlations.tolist())

    def in_one_cell(self, gain: float) -> float:
        """How much of a gain may be one wild cell, which shows in one slice of each mode."""
        return gain and gain * math.prod(
            min(excess / (_IN_A_CELL * gain), 1) for excess in self.excesses
        )


def white_reach(shape: Sequence[int]) -> float:
    """The most that a component gains on white noise of unit variance."""
    return _reach(shape, [1] * len(shape))


def _reach(shape: Sequence[int], peaks: Sequence[float]) -> float:
    fibres = (size * math.prod(peaks) / peak for size, peak in zip(shape, peaks, strict=True))
    return sum(map(math.sqrt, fibres)) ** 2


def _covariances(misfit: Misfit) -> tuple[list[float], list[float], float]:
    """Each mode's largest eigenvalue over the mean, and that less what all modes have in common.

    The last figure is what cell weights add to any gain.
    """
    shape = misfit.fitted.data.shape
    strides = tuple(_strides(shape, mode) for mode in range(len(shape)))
    shares, weighting = read(_spectra(misfit, strides)).astype(float)
    fibres = np.ceil(np.divide(shape, strides)).prod(axis=1) / shape
    # White noise reaches the last term by sampling alone (Marchenko and Pastur).
    peaks = 1 + shares * shape - (1 + np.sqrt(shape / fibres)) ** 2
    beyond = np.maximum(1 + (shares - shares.min()) * shape, 1)
    return (
        peaks.tolist(),
        np.minimum(beyond, np.maximum(peaks, 1)).tolist(),
        max(float(weighting.mean()), 1.0),
    )


def _strides(shape: Sequence[int], mode: int) -> tuple[int, ...]:
    """Steps along the other modes that leave enough fibres of this one."""
    strides, most = np.ones(len(shape), int), max(_MOST_CELLS, _LEAST_FIBRES * shape[mode])
    while math.prod(sizes := np.ceil(shape / strides)) > most:
        sizes[mode] = 0
        strides[np.argmax(sizes)] += 1 + strides[np.argmax(sizes)] // 4
    return tuple(map(int, strides))


@compiled
def _spectra(misfit: Misfit, strides: tuple[tuple[int, ...], ...]) -> Array:
    """``(2, modes)``: the share of the leading singular vector, and the effect of the weights."""
    data, found = misfit.fitted.data, []
    xp, tiny = namespace(data.like), precision(data.like).tiny
    samples = {own: misfit.residuals(own) for own in set(strides)}
    for axis, own in zip(data.axes, strides, strict=True):
        (values, weights), weighting = samples[own], xp.ones_like(data.squared_norm)
        if weights is not None:  # which need not be inverse variances, so a sandwich is needed
            plain, values = squared_norm(values), values * xp.sqrt(weights)
            mean = xp.sum(weights) / (xp.sum(xp.sign(weights)) + tiny)
            weighting = squared_norm(values) / (plain * mean + tiny)
        largest = leading_vectors(backend_of(values).contiguous(values), axis, 1).eigenvalues[:, 0]
        squares = squared_norm(values) + tiny
        if misfit.likelihood and misfit.likelihood.loss.has_unit_dispersion:
            squares = at_least(
                squares, math.prod(values.shape) if weights is None else squared_norm(weights)
            )
        found.append(xp.concat([largest / squares, weighting]))
    return xp.stack(found, axis=1)
