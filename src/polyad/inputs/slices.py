"""Matrices with the same columns, as one stacked matrix."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from polyad.backend import Array, ArrayLike, backend_of, namespace, read
from polyad.data.slices import Layout
from polyad.inputs.arrays import as_floating, is_host_data, together
from polyad.inputs.labels import Labels, Stripped, aligned, strip
from polyad.inputs.opening import kind_of, opened
from polyad.inputs.options import Options
from polyad.inputs.sparse import is_sparse, sparse_rows
from polyad.inputs.tensor import LISTED, Tensor, needs_dense
from polyad.kernels.arrays import send
from polyad.system import extras
from polyad.system.warn import warn


class Stack(NamedTuple):
    """The rows of all slices, one below the other. The rows' labels also name their slices."""

    values: Array
    """An array, or for sparse slices one of SciPy's."""
    heights: tuple[int, ...]
    labels: Labels | None
    beside: Array = None
    """For sparse slices of another library, an array that is where their fit belongs."""


class OpenedSlices(NamedTuple):
    """Slices, ready to fit."""

    tensor: Tensor
    heights: tuple[int, ...]
    labels: Labels | None

    def rows_of(self, slices: np.ndarray) -> np.ndarray:
        """The rows of the stack that belong to some slices."""
        edges = np.cumsum((0, *self.heights))
        return np.concat([np.arange(edges[k], edges[k + 1]) for k in slices])

    def layout(self, rank: int, may_pad: bool, keeps_all: bool) -> Layout:
        """Groups for this rank. Rows with no observed cell are left out, unless it `keeps_all`."""
        counts = slice_sums(used := self.tensor.slice_cells(0) > 0, self.heights)
        if (empty := np.flatnonzero(counts == 0)[:LISTED]).size:
            which = self.labels.describe(0, empty) if self.labels else empty.tolist()
            warn(f"No cell is observed in the slices {which}, so their scores are zero.")
        return Layout.of(self.heights, used | keeps_all, rank, self.tensor.data.like, may_pad)


@contextmanager
def opened_slices(
    slices: ArrayLike, options: Options, labels: Labels | None = None, beside: Array = None
) -> Iterator[OpenedSlices]:
    """Check and place `slices`. Their columns are matched to any `labels` of a model."""
    stack = stacked(slices, "slices", labels)
    with opened_stack(stack, options, beside) as tensor:
        tensor.warn_of_empty_slices([1])
        yield OpenedSlices(tensor, stack.heights, stack.labels)


@contextmanager
def opened_stack(
    stack: Stack, options: Options, beside: Array, dense_for: str | None = None
) -> Iterator[Tensor]:
    """The stack as one matrix, with the mask and the cell weights that are given for each slice."""
    like, given = (stack.heights, stack.values.shape[1], stack.labels), {}
    for name in "mask", "cell_weights":
        if (cells := getattr(options, name)) is not None:
            given[name] = stacked_like(_for_every_row(cells, name, stack), name, *like).values
            if is_sparse(given[name]):
                raise ValueError(f"{name} must hold a dense matrix for each slice.")
    if not is_sparse(stack.values):
        dense_for = "PARAFAC2"  # which reads a memory map whole
    beside = stack.beside if beside is None else beside
    with opened(stack.values, replace(options, **given), beside=beside, dense_for=dense_for) as own:
        yield own


def _for_every_row(cells: ArrayLike, name: str, stack: Stack) -> ArrayLike:
    """A matrix for each slice, from one array that varies only by slice, by column, or by both."""
    if isinstance(cells, list | tuple | Mapping) or is_sparse(cells):
        return cells
    values, own = strip(cells)
    if own and (labels := stack.labels) and set(own.names) <= set(labels.names[::2]):
        outer = Labels(labels.names[::2], labels.indexes[::2])
        values = read(aligned(cells, outer, name)[0])[:, None, :]
    count, columns = len(stack.heights), stack.values.shape[1]
    shape = (1, 1, 1, *np.shape(values))[-3:]
    if np.ndim(values) > 3 or not all(
        a in (1, b) for a, b in zip(shape, (count, 1, columns), strict=True)
    ):
        return cells
    rows = np.broadcast_to(read(values), (count, 1, columns))
    return [np.broadcast_to(row, (n, columns)) for row, n in zip(rows, stack.heights, strict=True)]


def stacked_like(
    slices: ArrayLike, name: str, heights: tuple[int, ...], columns: int, labels: Labels | None
) -> Stack:
    """Other slices of the same shapes, in the same order wherever labels say it."""
    stack = stacked(slices, name, labels)
    edges = np.cumsum((0, *stack.heights))
    rows = list(map(np.arange, edges, edges[1:]))
    if labels and stack.labels:
        if not isinstance(slices, list | tuple):
            rows = [rows[k] for k in _places(stack.labels.indexes[0], labels.indexes[0], name)]
        own, wanted = (each.indexes[1].get_level_values(1) for each in (stack.labels, labels))
        ends = np.cumsum(heights)
        for k, (entries, end, height) in enumerate(zip(rows, ends, heights, strict=False)):
            rows[k] = entries[_places(own[entries], wanted[end - height : end], name)]
    if (tuple(map(len, rows)), stack.values.shape[1]) != (heights, columns):
        raise ValueError(f"{name} must hold a matrix for each slice, of that slice's shape.")
    order = np.concat(rows)
    if not np.all(np.diff(order) > 0):
        own = stack.values
        own = own[order] if is_sparse(own) else namespace(own).take(own, send(order, own), axis=0)
        stack = stack._replace(values=own)
    return stack._replace(heights=heights, labels=labels or stack.labels)


def _places(own: Any, wanted: Any, name: str) -> Any:
    """Where each wanted label is. Entries that are merely numbered are taken as they come."""
    if own.is_unique and len(own) == len(wanted) and (places := own.get_indexer(wanted)).min() >= 0:
        return places
    if own.equals(wanted) or any(list(each) == list(range(len(each))) for each in (own, wanted)):
        return np.arange(len(own))
    raise ValueError(f"{name} has other labels for its slices, or for their rows.")


def stacked(slices: ArrayLike, name: str, like: Labels | None = None) -> Stack:
    """A list or dict of matrices, or a tensor of three modes, as one matrix."""
    if not isinstance(slices, list | tuple | Mapping):
        return _of_tensor(slices, name, like)
    if not len(slices):
        raise ValueError(f"{name} is empty. Give a matrix for each slice.")
    named = dict(slices) if isinstance(slices, Mapping) else dict(enumerate(slices))
    matrices, rows = {}, []
    for key, each in named.items():
        values, own = _stripped(each)
        what = f"{name}[{key!r}]"
        values = values if is_sparse(values) else as_floating(values, what)
        if len(shape := tuple(values.shape)) != 2 or 0 in shape:
            raise ValueError(f"{what} must be a matrix with cells, not of shape {shape}.")
        like = like or (own and Labels(("slice", *own.names), (None, *own.indexes)))
        if own and like:
            values, own = _matched(values, own, like, what)
        matrices[what] = values
        rows.append(own.indexes[0] if own else range(values.shape[0]))
        if values.shape[1] != (columns := next(iter(matrices.values())).shape[1]):
            raise ValueError(
                f"{what} has {values.shape[1]} columns, and the first slice has {columns}. "
                "Only the rows may differ: transpose the slices if their columns do."
            )
    heights, beside = tuple(map(len, rows)), None
    if any(map(is_sparse, matrices.values())):
        values, beside = sparse_rows(matrices)
    else:
        is_host = all(map(is_host_data, matrices.values()))
        values = joined(list(matrices.values()) if is_host else together(matrices))
    if like is None and not isinstance(slices, Mapping):
        return Stack(values, heights, None, beside)
    names = like.names if like else ("slice", "row", "column")
    across = like.indexes[2] if like else extras.pandas().RangeIndex(values.shape[1])
    return Stack(values, heights, slice_labels(names, list(named), rows, across), beside)


def slice_labels(names: tuple[Any, ...], slices: Any, rows: list[Any], columns: Any) -> Labels:
    """Labels whose second axis lists every row of every slice."""
    pd = extras.pandas()
    slices = pd.Index(slices, name=names[0], tupleize_cols=False)
    indexes = list(map(pd.Index, rows))
    both = slices.repeat(list(map(len, rows))), indexes[0].append(indexes[1:]).to_flat_index()
    return Labels(names, (slices, pd.MultiIndex.from_arrays(both, names=names[:2]), columns))


def _of_tensor(x: ArrayLike, name: str, like: Labels | None) -> Stack:
    values, own = _stripped(x)
    if own and like:
        values, own = aligned(x, like, name, [0, 1])
    values = values if is_sparse(values) else as_floating(values, name)
    if values.ndim != 3 or 0 in values.shape:
        raise ValueError(
            f"{name} must be a list of matrices or a tensor of three modes, not an array of shape "
            f"{tuple(values.shape)}."
        )
    count, height, columns = values.shape
    if own:
        own = slice_labels(own.names, own.indexes[0], [own.indexes[1]] * count, own.indexes[2])
    if is_sparse(values):
        values, beside = sparse_rows({name: values})
        return Stack(values, (height,) * count, own, beside)
    with backend_of(values).precision(values):
        return Stack(namespace(values).reshape(values, (-1, columns)), (height,) * count, own)


def _stripped(x: ArrayLike) -> Stripped:
    """`strip`, for data that must be in memory."""
    values, labels = strip(x)
    if (kind := kind_of(values, must_be_dense=True)) not in ("dense", "sparse"):
        raise needs_dense("PARAFAC2", kind)
    return values, labels


def _matched(values: Array, own: Labels, like: Labels, what: str) -> tuple[Array, Labels]:
    """A slice with its modes and its columns in the order of `like`."""
    if own.names == like.names[:0:-1]:
        values, own = values.T, Labels(own.names[::-1], own.indexes[::-1])
    columns, wanted = own.indexes[1], like.indexes[2]
    if columns.equals(wanted):
        return values, own
    if not columns.is_unique or len(columns) != len(wanted) or not wanted.isin(columns).all():
        raise ValueError(f"{what} has other column labels than the rest. Only the rows may differ.")
    return values[:, columns.get_indexer(wanted)], own


def joined(matrices: Sequence[Array]) -> Array:
    """Matrices one below the other. A compiler would take minutes over thousands of shapes."""
    backend = backend_of(matrices[0])
    if backend.compiler:
        return send(np.concat(list(map(read, matrices))), matrices[0])
    return backend.xp.concat(list(matrices))


def slice_sums(stack: np.ndarray, heights: tuple[int, ...]) -> np.ndarray:
    """The sum of each slice's rows."""
    return np.add.reduceat(stack, np.cumsum((0, *heights[:-1])))


def split_rows(stack: Array, heights: tuple[int, ...]) -> tuple[Array, ...]:
    """The way back from `joined`."""
    if backend_of(stack).compiler:
        return tuple(send(part, stack) for part in split_rows(read(stack), heights))
    edges = itertools.pairwise(itertools.accumulate(heights, initial=0))
    return tuple(stack[first:last, :] for first, last in edges)
