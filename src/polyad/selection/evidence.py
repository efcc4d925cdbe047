"""What one rank's fit says for and against it."""

import math
from typing import NamedTuple

import numpy as np

from polyad.backend import read
from polyad.data.hosvd import expanded
from polyad.diagnostics.components import degeneracy
from polyad.diagnostics.core import FreeCore
from polyad.diagnostics.matching import Components
from polyad.diagnostics.misfit import Misfit
from polyad.diagnostics.noise import Noise, white_reach
from polyad.engine.outcome import Endpoints
from polyad.inputs.tensor import Tensor
from polyad.kernels.arrays import precision
from polyad.models.cp import CP
from polyad.models.given import in_numpy
from polyad.models.parafac2 import PARAFAC2
from polyad.selection.fronts import ROUNDING

_LARGEST_CORE = 10**7  # cells
_NEARLY_AS_GOOD = 1.01  # of the best start's squared error
_CORE_TAIL = 4  # standard deviations of a χ² law that are put down to chance
_NONNEGATIVE = 0.7  # of what a free component gains on noise, as measured


class Evidence(NamedTuple):
    """The figures for one rank. Its loss is a share of that of the null model."""

    rank: int
    loss: float
    previous_loss: float
    """That of the rank below, whether or not that was asked for."""
    is_exact: bool
    is_saturated: bool
    """Whether it has a parameter for each cell."""
    signal_to_noise: float
    """What the last component gains, over what one would gain on noise like the residuals."""
    signal_if_more: float
    """The same, if the residuals hold further components, which are no noise."""
    signal_to_white: float
    """The same, if the noise were white."""
    core_consistency: float
    interaction: float
    """What a free core gains, as a multiple of the most that it would gain on noise."""
    degeneracy: float
    status: str
    matches: np.ndarray
    """Each start's factor match score with the best."""
    stability: float
    split_half: float = math.nan
    """The match between two halves of the samples, of the component that matches worst."""
    far_halves: float = math.nan
    """The same between the first and last samples, where neighbours may have shared noise."""
    held_out_error: float = math.nan
    previous_held_out_error: float = math.nan
    is_cross_validated: bool = False


class Judged(NamedTuple):
    """A model, in the forms that its evidence is taken from. For CP, the two forms are one."""

    model: CP | PARAFAC2
    endpoints: Endpoints | None
    """Where its starts ended."""
    noise: Noise
    structure: tuple[CP, Tensor, Misfit | None]
    """A CP model that has its core, and that model's data."""


def gather(judged: Judged, previous: Noise, tensor: Tensor) -> Evidence:
    """The evidence of a model of `tensor`, given the residuals of the rank below."""
    model, endpoints, noise, structure = judged
    assert model.info is not None
    rounding = precision(tensor.data.squared_norm).eps ** (2 * ROUNDING)
    core, per_cent, interaction = FreeCore(*structure), math.nan, math.nan
    if (freedom := math.prod(core.shape)) <= _LARGEST_CORE:
        per_cent, gain = core.judged()
        chance = noise.variance * (freedom + _CORE_TAIL * math.sqrt(2 * freedom))
        interaction = gain / (chance + rounding)
    gain = max(previous.squares - noise.squares, 0) if previous.squares >= rounding else 0.0
    white = noise.variance * white_reach(tensor.data.shape)
    if model.constraints and all(mode.nonnegative for mode in model.constraints):
        white *= _NONNEGATIVE
    spike = previous.in_one_cell(gain)
    chances = white * noise.stretch + spike, white * noise.least_stretch + spike, white
    ratios = (gain / chance if chance else gain and math.inf for chance in chances)
    return Evidence(
        model.rank,
        noise.squares,
        previous.squares,
        noise.squares < rounding and math.isfinite(noise.variance),
        math.isinf(noise.variance),
        next(ratios),
        next(ratios),
        next(ratios),
        per_cent,
        interaction,
        degeneracy(model),
        model.info.status,
        *_agreement(endpoints, rounding),
    )


def _agreement(endpoints: Endpoints | None, rounding: float) -> tuple[np.ndarray, float]:
    """Each start's match with the best, and their mean over those that fit nearly as well.

    A start with a much larger error is only a local optimum, which says nothing against the rank.
    """
    if endpoints is None or len(endpoints.errors) == 1:
        return np.ones(1), math.nan
    rows = list(map(in_numpy, expanded(endpoints.blocks, endpoints.bases) or endpoints.blocks))
    errors, ones = np.nan_to_num(read(endpoints.errors), nan=np.inf), np.ones(rows[0].shape[1])
    starts = [
        Components.of((ones, [np.nan_to_num(factor.T, posinf=0, neginf=0) for factor in start]))
        for start in zip(*rows, strict=True)
    ]
    best, *others = np.argsort(errors)
    matches = np.array([starts[best].paired(start, range(len(rows)))[2] for start in starts])
    rivals = [k for k in others if errors[k] <= _NEARLY_AS_GOOD * errors[best] + rounding]
    return matches, float(matches[rivals or others[:1]].mean())
