"""The higher-order SVD (De Lathauwer, De Moor and Vandewalle 2000a), which compresses a tensor.

Modes are truncated one after another (Vannieuwenhoven, Vandebril and Meerbergen 2012).
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from polyad.backend import Array, backend_of, compiled
from polyad.data.dense import Dense
from polyad.data.questions import Data, only
from polyad.kernels.arrays import gaussian
from polyad.kernels.norm import row_phases, squared_norm
from polyad.kernels.svd import hidden_at_rank

Ranks = tuple[int | None, ...]
Bases = tuple[Array | None, ...]
"""For each mode, orthonormal rows ``(batch, rank, size)``, or None if it is left whole."""

_SPARE_MIXTURES = 8  # beyond the rank, so that noise averages out
_MIXING_PAYS = 5  # times the number of mixtures that a mode's size must be


class Projection(NamedTuple):
    """A Tucker model: bases, and the data's coordinates in them."""

    core: Dense
    bases: Bases


class Sketch(NamedTuple):
    """What makes a truncation rough and quick, for a start that iterations will correct."""

    guesses: Bases
    """Rows from which to search for each mode's singular vectors."""
    mixture: Bases | None = None
    """A few mixtures of the last mode's slices, which keep the first mode's subspace."""


def full_ranks(shape: Sequence[int]) -> tuple[int, ...]:
    """The highest rank that each mode's unfolding can have."""
    return tuple(min(size, math.prod(shape) // size) for size in shape)


def mode_order(shape: Sequence[int], ranks: Ranks) -> list[int]:
    """The modes to truncate, smallest first, since the first Gram matrix costs the most."""
    return sorted((m for m, rank in enumerate(ranks) if rank is not None), key=lambda m: shape[m])


def draw_sketch(data: Dense, ranks: Ranks, rng: np.random.Generator) -> Sketch:
    """The random numbers for a rough truncation."""
    shape, modes = data.shape, mode_order(data.shape, ranks)
    pairs = zip(ranks, shape, strict=True)
    guesses = tuple(rank and gaussian(rng, (1, rank, size), data.values) for rank, size in pairs)
    if len(modes) > 1:
        first, last = modes[0], modes[-1]
        width = _SPARE_MIXTURES + max(ranks[mode] or 0 for mode in (first, last))
        if shape[first] >= _MIXING_PAYS * width:
            mixture = gaussian(rng, (1, width, shape[last]), data.values)
            return Sketch(guesses, tuple(only(last, mixture, len(shape))))
    return Sketch(guesses)


@compiled
def truncate(data: Dense, ranks: Ranks, sketch: Sketch | None = None) -> Projection:
    """Project each mode in turn on its leading singular vectors: roughly, given a `sketch`."""
    bases: list[Array | None] = [None] * len(ranks)
    source = data.project(sketch.mixture) if sketch and sketch.mixture else data
    for mode in mode_order(data.shape, ranks):
        rank = ranks[mode] or 0
        hidden, guess = (None, sketch.guesses[mode]) if sketch else (hidden_at_rank(rank), None)
        vectors = source.leading_vectors(mode, rank, hidden, guess).vectors
        bases[mode] = vectors / row_phases(vectors)  # the same on every backend
        source = data = data.project(only(mode, bases[mode], len(ranks)))
    return Projection(data.noting_loss() if any(ranks) else data, tuple(bases))


@compiled
def expanded(rows: Sequence[Array], bases: Bases) -> tuple[Array, ...]:
    """The factors of a model of a core, as those of the tensor that has that core in `bases`."""
    pairs = zip(rows, bases, strict=False)
    return tuple(b if own is None else own if b is None else own @ b for own, b in pairs)


def widened(inner: Projection, bases: Bases) -> Projection:
    """The same for a projection of a core."""
    return inner._replace(bases=expanded(inner.bases, bases))


@compiled
def corner(model: Projection, ranks: tuple[int, ...]) -> Projection:
    """The projection on the first `ranks` rows of each basis. A mode with no basis stays whole."""
    core, bases = model
    cuts = [slice(None) if b is None else slice(0, r) for b, r in zip(bases, ranks, strict=True)]
    values = core.values[(slice(None), *core.by_axis(cuts))]
    core = core._replace(values=backend_of(values).contiguous(values))
    kept = tuple(b if b is None else b[:, cut, :] for b, cut in zip(bases, cuts, strict=True))
    return Projection(core.noting_loss(), kept)


def ranks_of(bases: Sequence[Array | None]) -> Ranks:
    """The rank of each basis."""
    return tuple(None if basis is None else basis.shape[1] for basis in bases)


@compiled
def relative_error(data: Data, model: Projection) -> Array:
    """The true squared relative error of a projection of `data`."""
    estimate = data.relative(data.squared_norm - squared_norm(core := model.core.values))
    return data.true_errors(estimate, 1.0, lambda: data.relative(data.residual(core, model.bases)))


@compiled
def canonical(model: Projection, ranks: Ranks) -> Projection:
    """The same model with an all-orthogonal core, its slices in falling order of norm.

    Each basis vector's largest entry is positive. A mode with a rank but no basis gets one.
    """
    core, bases = model.core, list(model.bases)
    for mode, rank in enumerate(ranks):
        if rank is not None:
            rotation = core.leading_vectors(mode, rank, hidden_at_rank(rank)).vectors
            basis = rotation if bases[mode] is None else rotation @ bases[mode]
            phases = row_phases(basis)
            bases[mode] = basis / phases
            core = core.project(only(mode, rotation / phases, len(ranks)))
    return Projection(core, tuple(bases))
