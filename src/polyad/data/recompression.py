"""Compressing data around a model, in bases that span each factor and its gradient.

The compression then has the data's own gradient at the model, and all the curvature that is not
the residual's. Missing cells are filled from the model: this is expectation–maximisation (Tomasi
and Bro 2005). Where holes are spread evenly, the observed residuals are stretched to stand in for
the others too, and a round gains nearly all that is left.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from polyad.backend import Array, compiled, hosted, is_traced, namespace, sent
from polyad.data import hosvd
from polyad.data.dense import Block, Dense
from polyad.data.hosvd import Bases, Projection, Ranks, truncate, widened
from polyad.data.questions import Data, Rows
from polyad.data.sketch import compression
from polyad.kernels.arrays import at_least, conj, precision, real, total
from polyad.kernels.norm import inner, squared_norm, unit_rows
from polyad.kernels.products import unfolded
from polyad.kernels.svd import orthonormal_rows

_WIDEST = 0.8  # of a mode's size, beyond which it is left whole
_UNEVEN, _LEAST_COVERED = 0.1, 0.3  # the weights' relative variance; a slice's share of their mean
_MOST_MISSING = 0.5  # of uneven holes, beyond which filling takes longer than an exact fit
_AMPLE = 15  # observed cells for each parameter of a Tucker model that is to fill the holes
_POWER_STEPS = 2
_ROUNDS, _SETTLED = 10, 0.03  # of filling, and the share of the error whose gain ends them


class Filling(NamedTuple):
    """How a model fills the holes: what the weighted residuals are multiplied by, and why."""

    stretch: float = 1.0
    is_even: bool = True


def filling(data: Data, ranks: Ranks) -> Filling | None:
    """That which suits a model of these ranks, or None if no compression can stand in."""
    if not data.in_one_array or data.squared_norm.shape[0] > 1 or is_traced(data.squared_norm):
        return None
    if data.is_complete:
        return Filling()
    sizes = [min(rank or size, size) for rank, size in zip(ranks, data.shape, strict=True)]
    least = _AMPLE * (math.prod(sizes) + np.dot(sizes, data.shape)) / data.held_cells
    if least > 1:
        return None
    mean, unevenness, least_covered = map(float, hosted(_evenness(data))[:, 0])
    if mean < least or least_covered < _LEAST_COVERED:
        return None
    if unevenness < _UNEVEN:
        return Filling(1 / mean)
    return Filling(1.0, False) if mean > _MOST_MISSING else None


def widths_around(shape: Sequence[int], ranks: Ranks) -> Ranks:
    """The size of each mode of the core, or None for a mode that is left whole."""
    pairs = zip(ranks, shape, strict=True)
    return tuple(2 * rank if rank and 2 * rank <= _WIDEST * size else None for rank, size in pairs)


def imputed(
    data: Data, ranks: Ranks, widths: Ranks, stretch: float, rng: np.random.Generator
) -> Projection | None:
    """A compression of data whose holes a Tucker model has filled, or None if that did not settle.

    The first model is cut from a compression to `widths` of the data with zeros in its holes.
    """
    pairs = zip(ranks, widths_around(data.shape, ranks), strict=True)
    ranks, error = tuple(width and rank for rank, width in pairs), math.inf
    core, bases = hosted(compression(data.zero_filled(), tuple(w or r for w, r in zip(widths, ranks)), rng))
    small = Projection(core._replace(values=stretch * core.values), bases)
    for _ in range(_ROUNDS):
        core, bases = sent(widened(truncate(small.core, ranks), small.bases), data.squared_norm)
        before, (small, error) = error, hosted(around(data, core.values, bases, stretch, True))
        import os
        if os.environ.get("DBG"): print("      fill", error**.5, (small.core.lost/small.core.squared_norm)**.5)
        if error[0] > (1 + _SETTLED) * before + precision(error).eps ** 0.75:
            return None
        if error[0] >= (1 - _SETTLED) * before:
            return small
    return None


@compiled
def around(data: Data, core: Array | None, rows: Rows, stretch: float, explores: bool = False) -> tuple[Projection, Array]:
    """The compression around one model, and that model's squared relative error."""
    xp, whole = namespace(data.squared_norm), Dense.of(data)
    widths = widths_around(data.shape, hosvd.ranks_of(rows))
    modes = [mode for mode, width in enumerate(widths) if width]
    if data.is_complete:
        sides = _partials(whole, core, rows, modes)
    else:
        sides, squares = _residual_partials(data, core, rows, modes)
    if core is not None:
        triples = zip(modes, sides, strict=True)
        sides = [_side(side, unfolded(core, data.axes[m]), rows[m], explores) for m, side in triples]
    spans = {m: xp.concat([rows[m], side], axis=1) for m, side in zip(modes, sides, strict=True)}
    bases = tuple(w and orthonormal_rows(unit_rows(spans[m]), w) for m, w in enumerate(widths))
    model = whole.model_values(core, within(rows, bases))
    if data.is_complete:
        small = whole.project(bases).noting_loss()
        error = data.relative(small.lost + squared_norm(small.values - model))
        return Projection(small, bases), error
    pieces = (
        (each.projection(_cut(bases, mode, part)), mode) for each, mode, part, _ in _residuals(data, core, rows)
    )
    pieces, (mode, *_) = zip(*pieces, strict=True)
    miss = stretch * (total(pieces) if widths[mode] else xp.concat(pieces, axis=data.axes[mode] + 1))
    lost = at_least(stretch * squares - squared_norm(miss), 0.0)
    small = Dense(model + miss, data.axes, squared_norm(model + miss) + lost, lost)
    return Projection(small, bases), data.relative(squares)


def within(rows: Rows, bases: Bases) -> tuple[Array | None, ...]:
    """The coordinates of factors in bases that span them. Any core after them stays as it is."""
    inside = (r if b is None else r @ conj(b).mT for r, b in zip(rows, bases, strict=False))
    return *inside, *rows[len(bases) :]


def _partials(data: Dense, core: Array | None, rows: Rows, modes: Sequence[int]) -> list[Array]:
    """For each of `modes`, the data contracted with the other factors: ``(1, columns, size)``."""
    if core is None:
        return list(data.mttkrps(rows.__getitem__, modes))
    others = data.project([None if mode in modes else each for mode, each in enumerate(rows)])
    partials = zip(modes, others.all_but_one(rows.__getitem__, modes), strict=True)
    return [unfolded(each, data.axes[mode]).mT for mode, each in partials]


def _side(partial: Array, core: Array, basis: Array, explores: bool) -> Array:
    """The gradient of a Tucker factor, or roughly the leading vectors that its basis lacks."""
    side = conj(core) @ partial
    for _ in range(_POWER_STEPS if explores else 0):
        side = orthonormal_rows(unit_rows(side - side @ conj(basis).mT @ basis), side.shape[1])
        side = side @ conj(partial).mT @ partial
    return side


def _residual_partials(
    data: Data, core: Array | None, rows: Rows, modes: Sequence[int]
) -> tuple[list[Array], Array]:
    """The `_partials` of the weighted residual, and the weighted ‖x − model‖²."""
    xp, found, explained = namespace(data.squared_norm), [], []
    for each, mode, part, block in _residuals(data, core, rows):
        found.append(_partials(each, core, _cut(rows, mode, part), modes))
        explained.append(inner(block.model, each.values) + inner(block.model, block.of(data.like)))
    by_mode = zip(modes, zip(*found, strict=True), strict=True)
    sides = [xp.concat(each, axis=2) if m == mode else total(each) for m, each in by_mode]
    return sides, at_least(data.squared_norm - total(explained), 0.0)


def _residuals(data: Data, core: Array | None, rows: Rows) -> Iterator[tuple[Dense, int, slice, Block]]:
    """The weights times x − model, a block at a time, with the mode and the part that it covers."""
    for block in Dense.of(data).blocks(core, rows):
        values = block.of(data.like) - block.of(data.weights) * block.model
        yield Dense.of(data, values), data.axes.index(block.axis), block.part, block


def _cut(rows: Rows, mode: int, part: slice) -> Rows:
    return [each[..., part] if m == mode and each is not None else each for m, each in enumerate(rows)]


@compiled
def _evenness(data: Data) -> Array:
    """The mean weight; and in its units, the most variance in two modes, and the least slice."""
    xp, mean = namespace(data.squared_norm), data.mean_weight()
    patterns = [real(each.weights) / mean for each in data.patterns()]
    variances = [xp.mean((each - 1) ** 2, axis=(1, 2)) for each in patterns]
    least = [xp.min(xp.mean(each, axis=axis), axis=1) for each in patterns for axis in (1, 2)]
    return xp.stack([mean, xp.max(xp.stack(variances), axis=0), xp.min(xp.stack(least), axis=0)])
