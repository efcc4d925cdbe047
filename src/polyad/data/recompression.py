"""Compressing data around a model, in bases that span each factor and its gradient.

The compression then has the data's own gradient at the model, and all the curvature that is not
the residual's. Missing cells are filled from the model, and the filled tensor is never held whole.
The observed residuals may be stretched, to stand in for the missing ones too.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from polyad.backend import Array, compiled, namespace
from polyad.data.dense import Block, Dense
from polyad.data.hosvd import Bases, Projection, Ranks, ranks_of
from polyad.data.questions import Data, Rows
from polyad.kernels.arrays import at_least, conj, precision, total
from polyad.kernels.norm import inner, squared_norm, unit_rows
from polyad.kernels.products import unfolded
from polyad.kernels.svd import orthonormal_rows

_SMALL_CORE = 0.02  # of the cells
_WIDEST = 0.8  # of a mode's size, beyond which it is left whole


class Around(NamedTuple):
    """A compression around a model, and that model's squared relative error."""

    small: Projection
    error: Array


def widths_around(shape: Sequence[int], ranks: Ranks) -> Ranks:
    """The size of each mode of the core, or None for a mode that is left whole."""
    pairs = zip(ranks, shape, strict=True)
    return tuple(2 * rank if rank and 2 * rank <= _WIDEST * size else None for rank, size in pairs)


@compiled
def around(
    data: Data, core: Array | None, rows: Rows, stretch: Array, powers: int = 0, more: Bases = ()
) -> Around:
    """That of one model, whose bases also span any `more` rows that there is room for.

    Some `powers` of subspace iteration turn a Tucker model's gradients toward what it lacks.
    """
    xp, whole = namespace(data.squared_norm), Dense.of(data)
    widths = widths_around(data.shape, ranks_of(rows))
    modes = [mode for mode, width in enumerate(widths) if width]
    if data.is_complete:
        partials = _partials(whole, core, rows, modes)
    else:
        residual = _Residual(data, core, rows, widths)
        partials, squares = residual.partials(modes)
    bases: list[Array | None] = [None] * len(widths)
    for mode, side in zip(modes, partials, strict=True):
        if core is not None:
            side = _direction(side, unfolded(core, data.axes[mode]), rows[mode], powers)
        parts = [rows[mode], side, *(each for each in more[mode : mode + 1] if each is not None)]
        span = unit_rows(xp.concat(parts, axis=1))
        span = span[:, : min(span.shape[1], max(2 * side.shape[1], side.shape[2] // 2)), :]
        bases[mode] = orthonormal_rows(span, span.shape[1])
    del partials
    inside = within(rows, tuple(bases))
    if data.is_complete:
        small = whole.project(bases).noting_loss()
        squares = small.lost + squared_norm(small.values - whole.model_values(core, inside))
    else:
        miss = stretch * residual.projection(bases)
        lost = at_least(stretch * squares - squared_norm(miss), 0.0)
        filled = whole.model_values(core, inside) - miss
        small = Dense(filled, data.axes, squared_norm(filled) + lost, lost)
    return Around(Projection(small, tuple(bases)), data.relative(squares))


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


def _direction(partial: Array, core: Array, basis: Array, powers: int) -> Array:
    """The gradient of a Tucker factor, after some steps of subspace iteration outside `basis`."""
    side = conj(core) @ partial
    for _ in range(powers):
        side = orthonormal_rows(unit_rows(side - side @ conj(basis).mT @ basis), side.shape[1])
        side = side @ conj(partial).mT @ partial
    return side


class _Residual:
    """The weights times the model less x, a block at a time.

    Its own digits matter little, so that of double-precision data is kept in single precision, at
    half the tensor's size, if the core is small. Any other is formed anew for each pass.
    """

    def __init__(self, data: Data, core: Array | None, rows: Rows, widths: Ranks) -> None:
        self.data, self.core, self.rows, self.xp = data, core, rows, namespace(data.squared_norm)
        cells = math.prod(w or size for w, size in zip(widths, data.shape, strict=True))
        self.keeps = precision(data.like).is_double and cells < _SMALL_CORE * data.held_cells
        self.kept: list[tuple[Dense, Block]] = []
        self.unit = self.xp.sqrt(data.squared_norm)[(..., *[None] * len(rows))]

    def partials(self, modes: Sequence[int]) -> tuple[list[Array], Array]:
        """Its `_partials`, and the weighted ‖x − model‖²."""
        data, xp, explained = self.data, self.xp, []
        found: dict[int, list[Array]] = {mode: [] for mode in modes}
        for piece, block in self._pieces():
            own = _partials(piece, self.core, self._cut(self.rows, block), modes)
            for mode, partial in zip(modes, own, strict=True):
                parts = [*found[mode], partial]
                found[mode] = parts if data.axes[mode] == block.axis else [total(parts)]
            explained += [
                inner(block.model, block.of(data.like)),
                -inner(block.model, piece.values),
            ]
            if self.keeps:
                single = xp.complex64 if precision(data.like).is_complex else xp.float32
                values = xp.astype(piece.values / self.unit, single)
                self.kept.append((piece._replace(values=values), block._replace(model=None)))
        joined = [xp.concat(parts, axis=2) for parts in found.values()]
        return joined, at_least(data.squared_norm - total(explained), 0.0)

    def projection(self, bases: Rows) -> Array:
        """Its inner products with the rows that are given for some modes."""
        xp, found = self.xp, []
        for piece, block in self.kept or self._pieces():
            own = [b if b is None else xp.astype(b, piece.values.dtype) for b in bases]
            found.append(piece.projection(self._cut(own, block)))
            if self.data.by_axis(bases)[block.axis] is not None:
                found = [total(found)]
        values = xp.astype(xp.concat(found, axis=block.axis + 1), self.data.like.dtype)
        return values * self.unit if self.kept else values

    def _pieces(self) -> Iterator[tuple[Dense, Block]]:
        data = self.data
        for block in Dense.of(data).blocks(self.core, self.rows):
            values = block.of(data.weights) * block.model
            values -= block.of(data.like)
            yield Dense.of(data, values), block

    def _cut(self, rows: Rows, block: Block) -> Rows:
        pairs = zip(rows, self.data.axes, strict=True)
        return [r if r is None or axis != block.axis else r[..., block.part] for r, axis in pairs]
