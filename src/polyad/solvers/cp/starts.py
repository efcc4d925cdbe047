"""Starting points. The starts of one tensor lie side by side in the batch."""

from collections.abc import Sequence

import numpy as np

from polyad.backend import Array, compiled, namespace
from polyad.data import Data, Dense
from polyad.data.hosvd import Projection, Sketch, expanded, truncate
from polyad.engine.batch import for_each_start, for_each_tensor, side_by_side
from polyad.kernels.arrays import conj, gaussian, precision, real
from polyad.kernels.factorisations import eigenvectors
from polyad.kernels.mttkrp import contract_components
from polyad.kernels.norm import unit_rows
from polyad.kernels.products import mode_product
from polyad.kernels.solve import row_gram, solve
from polyad.solvers.cp.components import Factors, normalised


def draw(data: Data, rank: int, count: int, rng: np.random.Generator) -> Factors:
    """Gaussian factors ``(count, rank, size)``, from which every kind of start is made."""
    return tuple(gaussian(rng, (count, rank, size), data.like) for size in data.shape)


@compiled
def random_starts(data: Data, noise: Factors) -> Factors:
    """The same `noise` for every tensor, scaled to each."""
    tensors, starts = data.squared_norm.shape[0], noise[0].shape[0]
    return _scaled(for_each_start(data.squared_norm, starts), for_each_tensor(noise, tensors))


@compiled
def given_start(data: Data, start: Factors, noise: Factors, free: int) -> Factors:
    """A model, resized to the data, with its weights in mode `free`. A factor of None is random."""
    weights, given = start
    random = random_starts(data, noise)
    factors = [own if rows is None else rows for rows, own in zip(given, random, strict=True)]
    factors[free] = factors[free] * _largest_one(weights)[..., None]
    sizes, unit = normalised(factors)
    model = list(_scaled(data.squared_norm * sizes.shape[1], unit))
    model[free] = model[free] * _largest_one(sizes)[..., None]
    return tuple(model)


def _largest_one(weights: Array) -> Array:
    xp = namespace(weights)
    return weights / (xp.max(xp.abs(weights), axis=1, keepdims=True) + precision(weights).tiny)


@compiled
def mixed_starts(data: Dense, noise: Factors, algebraic: int) -> Factors:
    """For each tensor: up to `algebraic` algebraic starts, one of singular vectors, random ones."""
    starts, rank, _ = noise[0].shape
    algebraic = min(algebraic, starts) if has_pencil(data.shape, rank) else 0
    ranks = tuple(min(rank, size) for size in data.shape)
    guesses = tuple(rows[:1, :r, :] for rows, r in zip(noise, ranks, strict=True))
    leading = truncate(data, ranks, Sketch(guesses))

    def share(first: int, last: int) -> Factors:
        return tuple(rows[first:last, ...] for rows in noise)

    kinds = []
    if algebraic:
        kinds.append(_algebraic_starts(leading, share(0, algebraic)))
    if algebraic < starts:
        kinds.append(_singular_start(leading, share(algebraic, algebraic + 1)))
    if algebraic + 1 < starts:
        kinds.append(random_starts(data, share(algebraic + 1, starts)))
    return side_by_side(kinds, data.squared_norm.shape[0])


def _scaled(squares: Array, factors: Factors) -> Factors:
    size = (squares / factors[0].shape[1]) ** (0.5 / len(factors))
    return tuple(unit_rows(rows) * size[:, None, None] for rows in factors)


def _singular_start(leading: Projection, noise: Factors) -> Factors:
    """Each mode's singular vectors, and noise for those that a short mode lacks."""
    xp, squares = namespace(noise[0]), leading.core.squared_norm
    pairs = zip(leading.bases, for_each_tensor(noise, squares.shape[0]), strict=True)
    rank = noise[0].shape[1]
    return _scaled(squares, tuple(xp.concat(pair, axis=1)[:, :rank, :] for pair in pairs))


def _algebraic_starts(leading: Projection, noise: Factors) -> Factors:
    tensors, starts = leading.core.squared_norm.shape[0], noise[0].shape[0]
    core, bases = for_each_start(leading, starts)
    small = tuple(rows[..., :size] for rows, size in zip(noise, core.shape, strict=True))
    return expanded(_pencil_starts(core, for_each_tensor(small, tensors)), bases)


def has_pencil(shape: Sequence[int], rank: int) -> bool:
    """Whether two modes can hold `rank` independent components, and a third tell them apart."""
    sizes = sorted(shape, reverse=True)
    return rank > 1 and len(sizes) > 2 and sizes[1] >= rank and sizes[2] > 1


def _pencil_starts(core: Dense, noise: Factors) -> list[Array]:
    """The generalised eigenvectors of two mixtures of slices separate the components.

    On exact data of this rank they are the answer (Leurgans, Ross and Abel 1993). Each start
    mixes the slices in its own way.
    """
    xp = namespace(core.values)
    starts, rank, _ = noise[0].shape
    first, second, *rest = sorted(range(len(noise)), key=lambda mode: -core.shape[mode])
    order = (first, second, *rest)
    tensor = xp.permute_dims(core.in_mode_order(), (0, *(mode + 1 for mode in order)))
    norm = xp.sqrt(core.squared_norm) + precision(tensor).tiny
    tensor = tensor / norm[(..., *[None] * len(order))]
    slices = tensor
    for axis, mode in enumerate(rest, start=2):
        slices = mode_product(slices, noise[mode][:, :2, :], axis)
    slices = xp.reshape(slices, (starts, rank, rank, -1))
    a, b = slices[..., 0], slices[..., -1]
    separator = eigenvectors(solve(row_gram(a), conj(a) @ b.mT)).mT
    if not precision(tensor).is_complex:  # a conjugate pair becomes two real vectors of its plane
        separator = real(separator) + (xp.imag(separator) if precision(separator).is_complex else 0)

    # Each slice of this is nearly of rank one, so power iteration finds its vectors at once.
    separated = mode_product(tensor, separator, 0)
    vectors = [noise[mode] for mode in order[1:]]
    for k in [*range(len(vectors))] * 2:
        others = [*vectors[:k], None, *vectors[k + 1 :]]
        vectors[k] = unit_rows(contract_components(separated, others))
    factors = [[noise[first], *vectors][order.index(mode)] for mode in range(len(order))]
    equations = next(core.equations(factors, [first]))
    factors[first] = equations.solve(equations.rhs)
    return factors
