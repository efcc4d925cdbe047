"""Matrices with the same columns and any rows, in groups of about one height."""

import itertools
import math
from typing import Any, NamedTuple

import numpy as np

from polyad.backend import Array, compiled, namespace
from polyad.data.dense import Dense
from polyad.data.questions import Data
from polyad.kernels.arrays import at_least, at_most, conj, eye, precision, real, send, total
from polyad.kernels.factorisations import qr
from polyad.kernels.norm import squared_norm

_LEAST_PULL, _MOST_PULL = 1e-4, 0.3  # a slighter one would take thousands of iterations


class Layout(NamedTuple):
    """Where the rows of a stacked matrix go. Every array has a leading axis of length 1.

    Attributes
    ----------
    rows
        For each group, ``(1, slices, height)``: rows of the stack, or −1 for padding.
    members
        For each group, ``(1, slices)``: the numbers of its slices.
    is_short
        For each group, whether its slices have fewer rows than the rank.
    slice_places, row_places
        For each slice, and each row, its place among those of all groups; −1 for an unused row.
    """

    rows: tuple[Array, ...]
    members: tuple[Array, ...]
    is_short: tuple[bool, ...]
    slice_places: Array
    row_places: Array

    @classmethod
    def of(cls, heights: tuple[int, ...], used: np.ndarray, rank: int, like: Array) -> "Layout":
        """Groups in which padding at most doubles a slice, or brings it up to the rank."""
        edges = itertools.pairwise(itertools.accumulate(heights, initial=0))
        own = [first + np.flatnonzero(used[first:last]) for first, last in edges]
        counts = np.array(list(map(len, own)))
        halvings = np.log2(counts.max() / np.maximum(counts, 1)).astype(int)
        classes = np.where(counts < rank, -1, halvings)
        members = [np.flatnonzero(classes == each) for each in np.unique(classes)]
        rows = [np.full((len(m), max(counts[m].max(), rank)), -1) for m in members]
        for table, numbers in zip(rows, members, strict=True):
            is_own = np.arange(table.shape[1]) < counts[numbers, None]
            table[is_own] = np.concat([own[k] for k in numbers])
        flat, row_places = np.concat([table.ravel() for table in rows]), np.full(len(used), -1)
        row_places[flat[flat >= 0]] = np.flatnonzero(flat >= 0)

        def placed(index: np.ndarray) -> Array:
            return send(index.astype(np.int32)[None], like)

        is_short = tuple(bool(counts[m[0]] < rank) for m in members)
        places = placed(np.argsort(np.concat(members))), placed(row_places)
        return cls(tuple(map(placed, rows)), tuple(map(placed, members)), is_short, *places)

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
    holes: tuple[Array | None, ...]
    layout: Layout
    squared_norm: Array
    floor: Array
    lost: Array
    cells: int
    is_noisy: bool = False
    complete: Any = None
    basis: Array = None
    axes: tuple[int, ...] = (0, 1, 2)


class Slices(_Fields, Data):
    """The data of a PARAFAC2 fit.

    Attributes
    ----------
    values
        For each group, ``(1, slices, height, columns)``. Rows of padding are zero.
    holes
        For each group, the share of each cell that the model fills in: 1 if it is missing. Or None.
    floor, lost
        The squared error that no model can beat, and what compression has left out of `values`.
    is_noisy
        Whether any fit's error will be so far above rounding that Gram matrices can resolve it.
    complete, basis
        The slices with guesses in their holes, and the leading singular vectors of the columns.
    """

    @property
    def shape(self) -> tuple[int, ...]:
        return self.layout.slice_places.shape[1], *self.values[0].shape[2:]

    @property
    def like(self) -> Array:
        return self.values[0]

    def true_errors(self, estimates: Array, cancellation: Array, measured: object) -> Array:
        return estimates  # iterations measure them cell by cell, wherever digits would be lost


@compiled
def slices(stack: Data, layout: Layout, floor: Array) -> Slices:
    """The slices of a stacked matrix in one array.

    Nothing else bounds the rows that a short slice lacks, so they are pulled to zero with a weight
    of the relative noise.
    """
    xp, holes, pull = namespace(floor), [], at_most(floor[0] ** 0.5, _MOST_PULL)
    pull, values = xp.where(pull < _LEAST_PULL, 0.0, pull), Dense.of(stack).in_mode_order()
    seen = None if stack.weights is None else Dense.of(stack, stack.weights).in_mode_order()
    masks = [None] * len(layout.rows) if seen is None else layout.grouped(seen)
    for rows, is_short, mask in zip(layout.rows, layout.is_short, masks, strict=True):
        is_own = xp.astype(rows >= 0, floor.dtype)[..., None]
        shares = [(1 - is_own) * (1 - pull)] if is_short else []
        shares += [] if mask is None else [is_own - real(mask)]
        holes.append(total(shares) if shares else None)
    norms = stack.squared_norm, floor, 0 * floor
    return Slices(layout.grouped(values), tuple(holes), layout, *norms, math.prod(stack.shape))


@compiled
def compressed(data: Slices, rank: int, basis: Array | None, is_noisy: bool) -> Slices:
    """Each tall, whole slice as its triangular factor, which is all that a fit sees of it.

    With ``basis (1, width, columns)``, the columns are first projected on it. For noisy data
    the factor comes from the Gram matrix, which is several times quicker.
    """
    xp, values, lost = namespace(data.squared_norm), data.values, data.lost
    if basis is not None:
        values = tuple(group @ conj(basis).mT for group in values)
        lost = at_least(data.squared_norm - total(map(squared_norm, values)), 0.0)

    def reduced(group: Array, holes: Array | None) -> Array:
        height, columns = group.shape[2:]
        if holes is not None or not height > columns >= rank:
            return group
        if not is_noisy:
            return qr(group)[1]
        gram, limits = conj(group).mT @ group, precision(group)
        shift = 4 * limits.eps * xp.linalg.matrix_norm(gram, keepdims=True) + limits.tiny
        return conj(xp.linalg.cholesky(gram + columns**0.5 * shift * eye(columns, gram))).mT

    values = tuple(map(reduced, values, data.holes))
    return data._replace(values=values, lost=lost, is_noisy=is_noisy)


def _taken(array: Array, index: Array) -> Array:
    xp, flat = namespace(array), namespace(array).reshape(index, (-1,))
    rows = xp.take(array, at_least(flat, 0), axis=1)
    rows *= xp.astype(flat >= 0, array.dtype)[:, None]
    return xp.reshape(rows, (array.shape[0], *index.shape[1:], array.shape[2]))
