"""Matrices with the same columns and any rows, in groups of about one height."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from polyad.backend import Array, compiled, namespace
from polyad.data.compressed import Compressed
from polyad.data.dense import Dense
from polyad.data.questions import Data
from polyad.kernels.arrays import at_least, at_most, conj, eye, precision, real, send, total
from polyad.kernels.factorisations import qr
from polyad.kernels.norm import squared_norm

Fills = tuple[Array | None, ...]

_LEAST_PULL, _MOST_PULL = 1e-4, 0.3  # a slighter one would take thousands of iterations


class Layout(NamedTuple):
    """Where the rows of a stacked matrix go. Every array has a leading axis of length 1.

    Attributes
    ----------
    rows
        For each group, ``(1, slices, height)``: rows of the stack, or −1 for padding.
    members
        For each group, ``(1, slices)``: the numbers of its slices.
    heights
        For each group, the rows of its tallest slice. If fewer than the rank, the group is *short*.
    slice_places, row_places
        For each slice, and each row, its place among those of all groups; −1 for an unused row.
    """

    rows: tuple[Array, ...]
    members: tuple[Array, ...]
    heights: tuple[int, ...]
    slice_places: Array
    row_places: Array

    @classmethod
    def of(
        cls, heights: tuple[int, ...], used: np.ndarray, rank: int, like: Array, may_pad: bool
    ) -> "Layout":
        """Groups of the `used` rows, in which any padding at most doubles a slice.

        Short slices are always padded up to the rank.
        """
        owners = np.repeat(np.arange(len(heights)), heights)[used]
        classes = counts = np.bincount(owners, minlength=len(heights))
        if may_pad:
            halvings = np.log2(counts.max() / np.maximum(counts, 1)).astype(int)
            classes = np.where(counts < rank, -1, halvings)
        members = [np.flatnonzero(classes == each) for each in np.unique(classes)]
        rows = [np.full((len(m), max(counts[m].max(), rank)), -1) for m in members]
        for table, numbers in zip(rows, members, strict=True):
            is_own = np.arange(table.shape[1]) < counts[numbers, None]
            table[is_own] = np.flatnonzero(used)[classes[owners] == classes[numbers[0]]]
        flat, row_places = np.concat([table.ravel() for table in rows]), np.full(len(used), -1)
        row_places[flat[flat >= 0]] = np.flatnonzero(flat >= 0)

        def placed(index: np.ndarray) -> Array:
            return send(index.astype(np.int32)[None], like)

        tallest = tuple(int(counts[m].max()) for m in members)
        places = placed(np.argsort(np.concat(members))), placed(row_places)
        return cls(tuple(map(placed, rows)), tuple(map(placed, members)), tallest, *places)

    def grouped(self, stack: Array) -> tuple[Array, ...]:
        """``(1, rows, columns)`` as ``(1, slices, height, columns)`` for each group."""
        return tuple(_taken(stack, rows) for rows in self.rows)

    def stacked(self, groups: list[Array]) -> Array:
        """The way back from `grouped`, with zeros in rows that are not used."""
        xp = namespace(groups[0])
        flat = xp.concat([xp.reshape(g, (g.shape[0], -1, g.shape[3])) for g in groups], axis=1)
        return _taken(flat, self.row_places)

    def in_order(self, groups: list[Array]) -> Array:
        """Arrays ``(starts, slices, ...)`` for each group as one, in the order of the slices."""
        xp = namespace(groups[0])
        if len(groups) == 1:
            return groups[0]
        return xp.take(xp.concat(groups, axis=1), self.slice_places[0, :], axis=1)

    def by_group(self, array: Array) -> list[Array]:
        """The way back from `in_order`."""
        if len(self.members) == 1:
            return [array]
        return [namespace(array).take(array, own[0, :], axis=1) for own in self.members]


class _Fields(NamedTuple):
    values: tuple[Array, ...]
    shares: tuple[Array | None, ...]
    layout: Layout
    squared_norm: Array
    floor: Array
    lost: Array
    cells: int
    is_noisy: bool = False
    complete: Any = None
    leading: Array = None
    basis: Array = None
    source: Any = None
    axes: tuple[int, ...] = (0, 1, 2)


class Slices(_Fields, Data):
    """The data of a PARAFAC2 fit.

    Attributes
    ----------
    values
        For each group, ``(1, slices, height, columns)``. Rows of padding are zero.
    shares
        For each group, the cell weights that `values` include, or None. The model fills the rest.
    floor, lost
        The squared error that no model can beat, and what compression has left out of `values`.
    is_noisy
        Whether any fit's error will be so far above rounding that Gram matrices can resolve it.
    complete, leading
        The slices with guesses in their holes, and the leading singular vectors of their columns.
    basis
        ``(1, width, columns)``: the orthonormal rows on which `values` are projected, if any.
    source
        The stacked slices, if they are sparse. They are then only ever held within a `basis`.
    """

    @property
    def kind(self) -> str:  # type: ignore[override]
        return "dense" if self.source is None else "sparse"

    @property
    def shape(self) -> tuple[int, ...]:
        height, width = self.like.shape[2:]
        columns = width if self.basis is None else self.basis.shape[2]
        return self.layout.slice_places.shape[1], height, columns

    @property
    def like(self) -> Array:
        return self.values[0]

    @property
    def is_whole(self) -> bool:
        """Whether there is nothing for the model to fill in."""
        return all(shares is None for shares in self.shares)

    def true_errors(self, estimates: Array, cancellation: Array, measured: object) -> Array:
        return estimates  # iterations measure them cell by cell, wherever digits would be lost

    def narrowed(self, columns: Array) -> Array:
        """The columns' factor in the coordinates of `values`."""
        return columns if self.basis is None else columns @ conj(self.basis).mT

    def filled(self, fills: Fills) -> list[Array]:
        """Each group with a model's part of its cells added."""
        return [v if f is None else v + f for v, f in zip(self.values, fills, strict=True)]

    def fills(self, models: Sequence[Array]) -> Fills:
        """The part of each cell that a model of each group supplies."""
        pairs = zip(self.shares, models, strict=True)
        return tuple(None if shares is None else (1 - shares) * model for shares, model in pairs)

    def squares(self, models: Sequence[Array]) -> Array:
        """The weighted squared error of a model of each group, measured cell by cell."""
        tiny = precision(self.like).tiny
        misses = (
            model - values if shares is None else (shares * model - values) / (shares + tiny) ** 0.5
            for model, values, shares in zip(models, self.values, self.shares, strict=True)
        )
        return total(map(squared_norm, misses)) + self.lost

    def turned_back(self, polars: Sequence[Array], groups: Sequence[Array]) -> Data:
        """The slices projected on their polar factors: a tensor of which the model is a CP."""
        parts = [conj(polar).mT @ group for polar, group in zip(polars, groups, strict=True)]
        core = Dense.of(self, self.layout.in_order(parts))
        if self.basis is None:
            return core
        return Compressed((core, (None, None, self.basis)), self.axes, self.squared_norm)


@compiled
def slices(stack: Data, layout: Layout, floor: Array, cells: int, is_noisy: bool) -> Slices:
    """The slices of a stacked matrix in one array.

    Nothing else bounds the rows that a short slice lacks, so they are pulled to zero with a weight
    of the relative noise.
    """
    xp, shares, pull = namespace(floor), [], at_most(floor[0] ** 0.5, _MOST_PULL)
    pull, values = xp.where(pull < _LEAST_PULL, 0.0, pull), Dense.of(stack).in_mode_order()
    seen = None if stack.weights is None else Dense.of(stack, stack.weights).in_mode_order()
    masks = [None] * len(layout.rows) if seen is None else layout.grouped(seen)
    for rows, height, mask in zip(layout.rows, layout.heights, masks, strict=True):
        is_own, is_short = (rows >= 0)[..., None], height < rows.shape[2]
        own, padding = 1 + 0 * pull if mask is None else real(mask), pull if is_short else 1.0
        shares.append(xp.where(is_own, own, padding) if is_short or mask is not None else None)
    norms = stack.squared_norm, floor, 0 * floor
    return Slices(layout.grouped(values), tuple(shares), layout, *norms, cells, is_noisy)


@compiled
def projected(data: Slices, vectors: Array) -> Slices:
    """Complete slices with their columns projected on ``vectors (1, width, columns)``."""
    values = tuple(group @ conj(vectors).mT for group in data.values)
    basis = vectors if data.basis is None else vectors @ data.basis
    return within(data._replace(values=values), basis)


def within(data: Slices, basis: Array) -> Slices:
    """Slices whose values are already projected on `basis`."""
    lost = at_least(data.squared_norm - total(map(squared_norm, data.values)), 0.0)
    return data._replace(lost=lost, basis=basis)


@compiled
def shortened(data: Slices, rank: int) -> Slices:
    """Each tall, whole slice as its triangular factor, which is all that free profiles see of it.

    For noisy data the factor comes from the Gram matrix, which is several times quicker.
    """
    xp = namespace(data.squared_norm)

    def reduced(group: Array, shares: Array | None) -> Array:
        height, columns = group.shape[2:]
        if shares is not None or not height > columns >= rank:
            return group
        if not data.is_noisy:
            return qr(group)[1]
        gram, limits = conj(group).mT @ group, precision(group)
        shift = 4 * limits.eps * xp.linalg.matrix_norm(gram, keepdims=True) + limits.tiny
        return conj(xp.linalg.cholesky(gram + columns**0.5 * shift * eye(columns, gram))).mT

    return data._replace(values=tuple(map(reduced, data.values, data.shares)))


def _taken(array: Array, index: Array) -> Array:
    xp, flat = namespace(array), namespace(array).reshape(index, (-1,))
    rows = xp.take(array, at_least(flat, 0), axis=1)
    rows *= xp.astype(flat >= 0, array.dtype)[:, None]
    return xp.reshape(rows, (array.shape[0], *index.shape[1:], array.shape[2]))
