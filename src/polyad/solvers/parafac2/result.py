"""A PARAFAC2 fit in the form that users get."""

from polyad.backend import Array, compiled, namespace
from polyad.constraints.combined import Combined
from polyad.data.slices import Layout, Slices
from polyad.engine.batch import Blocks
from polyad.kernels.arrays import conj, real
from polyad.kernels.factorisations import svd
from polyad.kernels.norm import squared_norm
from polyad.solvers.cp.components import Factors, canonical
from polyad.solvers.parafac2.direct import filled, projection, targets

Scaled = tuple[Array, Factors]


@compiled
def canonical_parafac2(factors: Factors, modes: tuple[Combined, ...], layout: Layout) -> Scaled:
    """Weights and unit rows. H takes up the signs, and is then made Hermitian."""
    xp, order = namespace(factors[0]), (1, 0, 2)
    factors = (known_scores(factors[0], layout), *factors[1:])
    swapped = tuple(factors[mode] for mode in order)
    weights, (shared, scores, columns) = canonical(swapped, [modes[mode] for mode in order], ())
    if modes[0].may_flip and not modes[0].shaper:  # a slice's projection takes up its sign
        lean = xp.sum(real(scores) * weights[..., None], axis=1, keepdims=True)
        scores = xp.where(lean < 0, -scores, scores)
    u, values, _ = svd(shared)
    return weights, (scores, (u * values[:, None, :]) @ conj(u).mT, columns)


def known_scores(scores: Array, layout: Layout) -> Array:
    """`scores`, with zeros for the slices that have no observed cell."""
    xp = namespace(scores)
    has_rows = layout.in_order([xp.any(rows >= 0, axis=2) for rows in layout.rows])
    return xp.where(has_rows[:, None, :], scores, 0.0)


@compiled
def turned(data: Slices, blocks: Blocks) -> tuple[Array, Array]:
    """The polar factors, stacked ``(1, rows, rank)``, and each slice's squared error with them."""
    xp, unturned, squares = namespace(data.like), targets(data, blocks), []
    polars = list(map(projection, filled(data, blocks), unturned))
    for polar, target, values, holes in zip(polars, unturned, data.values, data.holes, strict=True):
        miss = polar @ target - values
        miss = miss if holes is None else xp.where(holes != 0, 0.0, miss)
        squares.append(squared_norm(miss[0, ...])[None, :])
    return data.layout.stacked(polars), data.layout.in_order(squares)
