"""The sequentially truncated higher-order SVD."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from polyad.backend import Array, compiled
from polyad.data.dense import Dense
from polyad.kernels.arrays import gaussian
from polyad.kernels.norm import row_phases, squared_norm
from polyad.kernels.svd import hidden_at_rank
from polyad.solvers.outcome import true_errors

Ranks = tuple[int | None, ...]
Bases = tuple[Array | None, ...]
"""For each mode, orthonormal rows ``(batch, rank, size)``, or None if it is left whole."""


class Projection(NamedTuple):
    """A Tucker model: bases, and the data's coordinates in them."""

    core: Dense
    bases: Bases


def mode_order(shape: Sequence[int], ranks: Ranks) -> list[int]:
    """The modes to truncate, smallest first, since the first Gram matrix costs the most."""
    return sorted((m for m, rank in enumerate(ranks) if rank is not None), key=lambda m: shape[m])


def only(mode: int, basis: Array, order: int) -> list[Array | None]:
    """Bases that act on one mode alone."""
    return [basis if other == mode else None for other in range(order)]


def draw_sketch(data: Dense, ranks: Ranks, rng: np.random.Generator) -> Bases | None:
    """A random projection of one mode that makes the first Gram matrix cheap, where that pays.

    The sketch keeps the first mode's subspace, and enough columns for noise to average out.
    """
    shape, modes = data.shape, mode_order(data.shape, ranks)
    if len(modes) < 2:
        return None
    first, last = modes[0], modes[-1]
    width = max(ranks[mode] or 0 for mode in (first, last)) + 8
    if shape[first] < 6 * width:
        return None
    return tuple(only(last, gaussian(rng, (1, width, shape[last]), data.values), len(shape)))


@compiled
def truncate(
    data: Dense, ranks: Ranks, sketch: Bases | None = None, exact: bool = True
) -> Projection:
    """Project each mode in turn on its leading singular vectors.

    Without `exact`, singular values below √ε of the largest are not resolved.
    """
    bases: list[Array | None] = [None] * len(ranks)
    for mode in mode_order(data.shape, ranks):
        rank = ranks[mode] or 0
        source, sketch = data if sketch is None else data.project(sketch), None
        hidden = hidden_at_rank(rank) if exact else None
        bases[mode] = source.leading_vectors(mode, rank, hidden).vectors
        data = data.project(only(mode, bases[mode], len(ranks)))
    return Projection(data.noting_loss() if any(ranks) else data, tuple(bases))


def ranks_of(bases: Sequence[Array | None]) -> Ranks:
    """The rank of each basis."""
    return tuple(None if basis is None else basis.shape[1] for basis in bases)


@compiled
def relative_error(data: Dense, model: Projection) -> Array:
    """The true squared relative error of a projection of `data`."""
    estimate = data.relative(data.energy - squared_norm(model.core.values))
    return true_errors(data, estimate, 1.0, lambda: data.tucker_residual(*model))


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
