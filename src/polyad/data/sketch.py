"""Compressing data that cannot be unfolded, by its MTTKRPs with random factors.

Each round draws its factors from the bases that the last one found, which filters out the noise,
as subspace iteration does for a matrix (Halko, Martinsson and Tropp 2011).
"""

import math

import numpy as np

from polyad.backend import compiled
from polyad.data import hosvd
from polyad.data.dense import Dense
from polyad.data.hosvd import Bases, Projection, Ranks, truncate
from polyad.data.questions import Data, Model
from polyad.kernels.arrays import gaussian
from polyad.kernels.svd import Spectrum, hidden_at_rank, leading_vectors

_LARGEST_CORE = 2**18  # cells, up to which a compression is wider than the ranks
_LONG = 2**19  # numbers that may be spent on a long mode, beyond its factor
_MOST_SPARE = 10  # components of a compression beyond the ranks
_STREAMED_COLUMNS = 128  # that cost little beside reading the data from storage
_CHEAP_PASS = 2 * 10**7  # cells times columns, of a pass in memory that takes some 10 ms
_OVERSAMPLING = 2, 16  # the least and the most columns for each vector, where memory allows
_ROUNDS, _SLOW_ROUNDS = 2, 4  # the latter where singular values fall slowly


def compression(data: Data, widths: Ranks, rng: np.random.Generator) -> Projection:
    """A rough projection of any kind of data, with each basis in order of importance."""
    if isinstance(data, Dense) and data.in_one_array:
        return truncate(data, widths, hosvd.draw_sketch(data, widths, rng))
    bases = tuple(each and each.vectors for each in spectra(data, widths, rng))
    return hosvd.canonical(Projection(_core(data, bases), bases), widths)


def rough_hosvd(data: Data, ranks: Ranks, rng: np.random.Generator) -> Projection:
    """A start for a Tucker fit."""
    if isinstance(data, Dense) and data.in_one_array:
        return compression(data, ranks, rng)
    core, bases = compression(data, with_spare(data.shape, ranks), rng)
    return hosvd.widened(truncate(core, ranks), bases)


def with_spare(shape: tuple[int, ...], ranks: Ranks) -> Ranks:
    """Ranks raised a little, while the core and the bases stay small."""

    def raised(spare: int) -> Ranks:
        pairs = zip(ranks, shape, strict=True)
        return tuple(r and min(r + min(spare, 1 + _LONG // size), size) for r, size in pairs)

    def cells(widths: Ranks) -> int:
        return math.prod(width or size for width, size in zip(widths, shape, strict=True))

    choices = map(raised, range(_MOST_SPARE, 0, -1))
    return next((widths for widths in choices if cells(widths) <= _LARGEST_CORE), ranks)


def spectra(data: Data, widths: Ranks, rng: np.random.Generator) -> tuple[Spectrum | None, ...]:
    """Rough singular vectors of the modes that have a width, at one pass a round."""
    if isinstance(data, Dense) and data.in_one_array:
        find = compiled(Dense.leading_vectors)
        return tuple(find(data, mode, w, None) if w else None for mode, w in enumerate(widths))
    widest, bases = max(width or 0 for width in widths), (None,) * len(widths)
    # More columns average more noise out, so take what is cheap beside the pass and its result.
    cheap = _STREAMED_COLUMNS if data.is_streamed else _CHEAP_PASS // data.held_cells
    least, most = (share * widest for share in _OVERSAMPLING)
    columns = max(widest + 2, min(max(cheap, least), most, 4 * _LONG // max(data.shape)))
    tensors = data.squared_norm.shape[0]
    for _ in range(_ROUNDS if data.compresses_well else _SLOW_ROUNDS):
        sizes = (n if b is None else b.shape[1] for n, b in zip(data.shape, bases, strict=True))
        noise = [gaussian(rng, (tensors, columns, size), data.like) for size in sizes]
        found = _round(data, noise, bases, widths)
        bases = tuple(each and each.vectors for each in found)
    return found


@compiled
def _round(data: Data, noise: Model, bases: Bases, widths: Ranks) -> tuple[Spectrum | None, ...]:
    probes = [rows if b is None else rows @ b for rows, b in zip(noise, bases, strict=True)]
    pairs = zip(data.every_mttkrp(probes), widths, strict=True)
    return tuple(leading_vectors(side, 1, w, hidden_at_rank(w)) if w else None for side, w in pairs)


@compiled
def _core(data: Data, bases: Bases) -> Dense:
    return Dense.of(data, data.projection(bases)).noting_loss()
