"""Tensors that hold only some cells. The others are zeros, or else missing."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from polyad.backend import Array, backend_of, hosted, map_arrays, namespace, read
from polyad.data.complete import Complete
from polyad.data.dense import Dense, WeightedDense
from polyad.data.equations import Equations
from polyad.data.questions import Data, Rows
from polyad.data.weighted import Weighted
from polyad.kernels import sparse
from polyad.kernels.arrays import at_least, conj, real, send
from polyad.kernels.factorisations import eigh
from polyad.kernels.norm import squared_norm
from polyad.kernels.pairs import Pairs

_NANOSECONDS = 0.3  # for each cell, mode and column of a pass, as measured on a CPU
_INDEX_COLUMNS = 8  # what reading a cell's indices costs, in columns
# From this share observed one array is quicker. In very many cells it must also be hardly larger.
_DENSE_ENOUGH, _DENSE_IF_MANY, _MANY_CELLS = 0.04, 0.25, 2**26
_LARGEST_GRAM = 1500  # entries of a mode, whose eigenvalues take a fraction of a second
_SMALL_PROJECTION = 2**22  # cells; up to this, or 8 for each that is held, it beats going by entry


class Cells(NamedTuple):
    """Distinct cells: values ``(batch, cells)``, and for each mode an index ``(1, cells)``."""

    values: Array
    indices: tuple[Array, ...]
    shape: tuple[int, ...]


class Sparse(Complete):
    """Its `values` are `Cells`, and every other cell is zero."""

    values: Cells
    kind = "sparse"

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    @property
    def like(self) -> Array:
        return self.values.values

    @property
    def held_cells(self) -> int:
        return int(self.like.shape[1])

    @property
    def indices(self) -> list[Array]:
        """For each mode, the entry of each cell."""
        return [index[0, :] for index in self.values.indices]

    def nanoseconds(self, columns: int) -> float:
        return _NANOSECONDS * self.held_cells * len(self.shape) * (columns + _INDEX_COLUMNS)

    def mttkrps(self, factor: Callable[[int], Array], modes: Sequence[int]) -> Iterator[Array]:
        xp, batch, indices = namespace(self.like), self.like.shape[0], self.indices
        for mode in modes:
            others = [m for m in range(len(indices)) if m != mode]
            rows = [conj(factor(m)) for m in others]
            tables = [xp.reshape(each, (batch, -1, each.shape[2])).mT for each in rows]
            given = tables, [indices[m] for m in others]
            sums = sparse.product_sums(self.like, indices[mode], self.shape[mode], *given)
            yield xp.reshape(backend_of(sums).contiguous(sums.mT), (*rows[0].shape[:2], -1))

    def projection(self, bases: Rows) -> Array:
        xp, shape, indices = namespace(self.like), self.shape, self.indices
        whole = [mode for mode, basis in enumerate(bases) if basis is None]
        kept = whole or [shape.index(min(shape))]  # which is then projected as a dense tensor
        tables = {m: conj(b).mT for m, b in enumerate(bases) if m not in kept and b is not None}
        sizes = [shape[mode] for mode in kept]
        index = sparse.flat_index([indices[mode] for mode in kept], sizes)
        if tables:
            given = list(tables.values()), [indices[mode] for mode in tables]
            sums = sparse.outer_sums(self.like, index, math.prod(sizes), *given)
        else:
            sums = _summed(self.like, index, math.prod(sizes))
        sums = xp.reshape(sums, (-1, *sizes, *(table.shape[2] for table in tables.values())))
        places = [[*kept, *tables].index(mode) + 1 for mode in range(len(shape))]
        values = backend_of(sums).contiguous(xp.permute_dims(sums, (0, *places)))
        rest = [basis if mode in kept else None for mode, basis in enumerate(bases)]
        return Dense.of(self, values).projection(rest)

    def tucker_equations(self, core: Array, bases: Rows, mode: int, partial: Array) -> Equations:
        projected = self.shape[mode] * math.prod(core.shape[1:]) // core.shape[mode + 1]
        if projected <= max(8 * self.held_cells, _SMALL_PROJECTION):
            return super().tucker_equations(core, bases, mode, None)
        rhs = self.by_entry(core, bases, mode, conj)
        return Equations(self.factor_gram(core, bases, mode), rhs)

    def residual(self, core: Array | None, rows: Rows) -> Array:
        xp, model = namespace(self.like), self.model_values(core, rows)
        at_zeros = xp.sum(self.model_squares(core, rows, 0), axis=1) - squared_norm(model)
        return squared_norm(model - self.like) + at_least(at_zeros, 0.0)

    def slice_squares(self, core: Array | None, rows: Rows, modes: Sequence[int]) -> list[Array]:
        xp, model = namespace(self.like), self.model_values(core, rows)
        change = xp.abs(model - self.like) ** 2 - xp.abs(model) ** 2
        sums = (self.model_squares(core, rows, m) + self.slice_sums(change, m) for m in modes)
        return [at_least(each, 0.0) for each in sums]

    def with_values(self, values: Array, weights: Array | None = None) -> Data:
        own = self._replace(values=self.values._replace(values=values))
        if weights is None:
            return own
        sums = real(namespace(weights).sum(weights, axis=1))
        mask = Sparse(self.values._replace(values=weights), self.axes, sums)
        whole = self.squared_norm * (math.prod(self.shape) / self.held_cells)
        return WeightedSparse(own, mask, whole, self.squared_norm)

    def model_values(self, core: Array | None, rows: Rows) -> Array:
        if core is not None:
            return sparse.tucker_values(core, _tables(rows), self.indices)
        first, *others = _tables(rows)
        return sparse.fast_cp_values(first, others, self.indices)

    def slice_sums(self, values: Array, mode: int) -> Array:
        return _summed(values, self.indices[mode], self.shape[mode])[..., 0]

    def taking(self, mode: int, entries: np.ndarray) -> Data:
        *indices, values = hosted((*self.values.indices, self.like))
        places, shape = np.full(self.shape[mode], -1, np.int32), list(self.shape)
        places[entries], shape[mode] = np.arange(len(entries)), len(entries)
        indices[mode] = places[indices[mode]]
        if not (kept := indices[mode][0] >= 0).any():  # a stored zero, since none may be empty
            indices[mode][:], values, kept[0] = 0, 0 * values, True
        *indices, values = (send(each[:, kept], self.like) for each in (*indices, values))
        return Sparse(Cells(values, tuple(indices), tuple(shape)), self.axes, squared_norm(values))

    def most_captured(self, mode: int, rank: int) -> float:
        from scipy.sparse import csr_array

        *indices, values = hosted((*self.indices, self.like[0, :]))
        size, own, fibres = self.shape[mode], indices.pop(mode), np.zeros(len(values), np.int64)
        for index in indices:  # numbered anew each time, so that no number overflows
            fibres = np.unique(fibres * 2**31 + index, return_inverse=True)[1]
        unfolding = csr_array((values, (own, fibres)), shape=(size, fibres.max() + 1))
        if size <= _LARGEST_GRAM:
            bounds = eigh((unfolding @ unfolding.conj().T).toarray())[0]
        else:  # a Gram matrix is at most the diagonal one of its rows' sums of magnitudes
            bounds = abs(unfolding) @ abs(unfolding).sum(axis=0)
        return float(np.sort(bounds)[-rank:].sum(dtype=float) / read(self.squared_norm)[0])

    def by_entry(self, core: Array, bases: Rows, mode: int, term: Callable[..., Array]) -> Array:
        """Each slice's sum of values times a `term` of what multiplies a Tucker factor there."""
        rows, work = sparse.core_rows(core, _tables(bases), self.indices, mode)

        def terms(part: slice) -> Array:
            return self.like[:, part, None] * term(rows(part).mT).mT

        work += core.shape[0] * core.shape[mode + 1] ** 2
        return sparse.sums_by_entry(terms, self.indices[mode], self.shape[mode], work).mT


class WeightedSparse(Weighted):
    """The cells that are held are observed, and all others are missing."""

    target: Sparse
    mask: Sparse
    kind = "sparse"

    def residual(self, core: Array | None, rows: Rows) -> Array:
        return squared_norm(self._difference(core, rows))

    def slice_squares(self, core: Array | None, rows: Rows, modes: Sequence[int]) -> list[Array]:
        squares = namespace(self.like).abs(self._difference(core, rows)) ** 2
        return [self.target.slice_sums(squares, mode) for mode in modes]

    def tucker_equations(self, core: Array, bases: Rows, mode: int, partial: Array) -> Equations:
        plain = self.target.tucker_equations(core, bases, mode, None)
        pairs = Pairs.of(core.shape[mode + 1], core)
        sums = self.mask.by_entry(core, bases, mode, lambda rows: conj(pairs.products(rows)))
        return Equations(pairs.grams(sums), plain.rhs, plain.gram)

    def core_operator(self, bases: Rows) -> Callable[[Array], Array]:
        def apply(core: Array) -> Array:
            seen = self.weights * self.target.model_values(core, bases)
            return self.with_values(seen).projection(bases)

        return apply

    def densest(self) -> Data:
        cells = math.prod(self.shape)
        if self.held_cells < cells * (_DENSE_ENOUGH if cells <= _MANY_CELLS else _DENSE_IF_MANY):
            return self
        whole = [None] * len(self.shape)
        target, mask = (Dense.of(each, each.projection(whole)) for each in (self.target, self.mask))
        return WeightedDense(target, mask, self.whole_squares, self.target_squares).noting_repeats()

    def _difference(self, core: Array | None, rows: Rows) -> Array:
        """Cell weights are refused with sparse data, so those of a user's cells are all 1."""
        return self.target.model_values(core, rows) - self.like

    def _most_columns(self, shape: Sequence[int]) -> int:
        return 2**31  # a pass forms nothing larger than its result


def _tables(rows: Rows) -> tuple[Array, ...]:
    return map_arrays(lambda each: each.mT, tuple(rows))


def _summed(values: Array, index: Array, size: int) -> Array:
    return sparse.sums_by_entry(lambda part: values[:, part, None], index, size, 1)
