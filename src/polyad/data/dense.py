"""Tensors whose cells are all in one array, kept in the order that they have in memory."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from polyad.backend import (
    Array,
    backend_of,
    compiled,
    costs_of,
    is_split,
    is_traced,
    known,
    namespace,
    read,
)
from polyad.data.complete import Complete
from polyad.data.equations import Equations
from polyad.data.questions import Data, Model, Rows, Slots, without
from polyad.data.weighted import Weighted
from polyad.kernels import products
from polyad.kernels.arrays import at_least, conj, precision, real, section, total
from polyad.kernels.mttkrp import mttkrps
from polyad.kernels.norm import squared_norm
from polyad.kernels.pairs import Pairs
from polyad.kernels.products import blocks, matmul, mode_products, slice_sums, unfolded
from polyad.kernels.svd import Spectrum, leading_vectors

Axes = tuple[int, ...]
Test = Callable[[Array], Array] | None


class Block(NamedTuple):
    """A model's values over a slice of one axis, so that it is never built whole."""

    model: Array
    axis: int
    part: slice

    def of(self, values: Array) -> Array:
        """The matching slice of the data."""
        return section(values, self.axis + 1, self.part)


class Dense(Complete):
    """Its `values` are a C-contiguous array ``(batch, *sizes)``."""

    in_one_array = compresses_well = True

    @classmethod
    def of(cls, data: Data, values: Array | None = None) -> "Dense":
        """`data`, which must be in one array, with zeros in its holes; or a projection of it."""
        if values is not None:
            return cls(values, data.axes, data.squared_norm)
        whole = data.zero_filled()
        assert isinstance(whole, cls)
        return whole

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.values.shape[axis + 1] for axis in self.axes)

    @property
    def like(self) -> Array:
        return self.values

    def nanoseconds(self, columns: int) -> float:
        return costs_of(self.values).of_pass(self.held_cells, columns)

    def mttkrps(self, factor: Callable[[int], Array], modes: Sequence[int]) -> Iterator[Array]:
        axes = self.axes
        return mttkrps(self.values, lambda axis: factor(axes.index(axis)), [axes[m] for m in modes])

    def projection(self, bases: Rows) -> Array:
        matrices = [None if basis is None else conj(basis) for basis in bases]
        return mode_products(self.values, self.by_axis(matrices))

    def all_but_one(self, basis: Callable[[int], Array], modes: Sequence[int]) -> Iterator[Array]:
        # Each half of the modes shares a projection on the other half: two passes in all.
        if len(modes) <= 1:
            yield self.values
            return
        half = (len(modes) + 1) // 2
        for served, others in (modes[:half], modes[half:]), (modes[half:], modes[:half]):
            shared = [basis(mode) if mode in others else None for mode in range(len(self.axes))]
            yield from self.project(shared).all_but_one(basis, served)

    def residual(self, core: Array | None, rows: Rows) -> Array:
        residual = total(squared_norm(self.difference(b)) for b in self.blocks(core, rows))
        return residual if self.lost is None else residual + self.lost

    def slice_squares(self, core: Array | None, rows: Rows, modes: Sequence[int]) -> list[Array]:
        return _slice_squares(self, core, rows, modes)

    def with_values(self, values: Array, weights: Array | None = None) -> Data:
        own = self._replace(values=values)
        if weights is None:
            return own
        sums = real(namespace(weights).sum(weights, axis=tuple(range(1, weights.ndim))))
        return WeightedDense(own, Dense(weights, self.axes, sums), *[self.squared_norm] * 2)

    def model_values(self, core: Array | None, rows: Rows) -> Array:
        return _model(core, self.by_axis(rows))

    def slice_sums(self, values: Array, mode: int) -> Array:
        return slice_sums(values, self.axes[mode])

    def project(self, bases: Rows) -> "Dense":
        """The `projection`, as data."""
        return self._replace(values=self.projection(bases))

    def noting_loss(self) -> "Dense":
        """A projection with what it has lost noted, to the precision of `squared_norm`."""
        return self._replace(lost=at_least(self.squared_norm - squared_norm(self.values), 0.0))

    def leading_vectors(self, mode: int, rank: int, hidden: Test, guess: Array = None) -> Spectrum:
        """The leading singular vectors of a mode's unfolding."""
        return leading_vectors(self.values, self.axes[mode], rank, hidden, guess)

    def in_mode_order(self) -> Array:
        """The values as ``(batch, *shape)``."""
        order = (0, *(axis + 1 for axis in self.axes))
        return namespace(self.values).permute_dims(self.values, order)

    def difference(self, block: Block) -> Array:
        """One block of a model, less the data."""
        return block.model - block.of(self.values)

    def blocks(self, core: Array | None, rows: Rows) -> Iterator[Block]:
        """A model, a block at a time."""
        sizes, factors = self.values.shape[1:], self.by_axis(rows)
        factored = {axis: each for axis, each in enumerate(factors) if each is not None}
        if core is not None and not factored:
            yield Block(core, 0, slice(None))
            return
        axis = max(factored, key=lambda a: min(sizes[a], products.MOST_PARTS))
        for part in blocks(sizes[axis], factored[axis].shape[0] * math.prod(sizes), self.values):
            cut = [*factors[:axis], factored[axis][..., part], *factors[axis + 1 :]]
            yield Block(_model(core, cut), axis, part)


class Repeated(Dense):
    """A tensor that is constant along some modes, and holds one entry of each."""

    def mttkrps(self, factor: Callable[[int], Array], modes: Sequence[int]) -> Iterator[Array]:
        xp, shape = namespace(self.values), self.shape

        def summed(mode: int) -> Array:
            return factor(mode) if shape[mode] > 1 else xp.sum(factor(mode), axis=2, keepdims=True)

        return super().mttkrps(summed, modes)


class WeightedDense(Weighted):
    """Dense values, with dense weights or a mask."""

    target: Dense
    mask: Dense
    in_one_array = True

    def residual(self, core: Array | None, rows: Rows) -> Array:
        return total(squared_norm(self.difference(b)) for b in self.target.blocks(core, rows))

    def slice_squares(self, core: Array | None, rows: Rows, modes: Sequence[int]) -> list[Array]:
        return _slice_squares(self, core, rows, modes)

    def tucker_equations(self, core: Array, bases: Rows, mode: int, partial: Array) -> Equations:
        plain = self.target.tucker_equations(core, bases, mode, partial)
        axis = self.axes[mode]
        pairs = Pairs.of(core.shape[axis + 1], core)

        def sums(block: Block) -> Array:
            weights = unfolded(block.of(self.weights), axis)
            return matmul(conj(pairs.products(unfolded(block.model, axis))), weights.mT)

        blocks = self.target.blocks(core, without(bases, mode))
        return Equations(pairs.grams(total(map(sums, blocks))), plain.rhs, plain.gram)

    def core_operator(self, bases: Rows) -> Callable[[Array], Array]:
        def part(block: Block) -> Array:
            mode, cut = self.axes.index(block.axis), list(bases)
            if (basis := cut[mode]) is not None:
                cut[mode] = basis[..., block.part]
            return self.target.with_values(block.model * block.of(self.weights)).projection(cut)

        return lambda core: total(map(part, self.target.blocks(core, bases)))

    def overshoot(self, core: Array | None, rows: Rows) -> Array:
        xp, cells = namespace(self.like), tuple(range(1, self.like.ndim))

        def peaks(block: Block) -> Array:
            weights = xp.abs(block.of(self.weights))
            values = xp.abs(block.of(self.like)) / (weights + precision(weights).tiny)
            return xp.stack([xp.max(each, axis=cells) for each in (xp.abs(block.model), values)])

        found = functools.reduce(xp.maximum, map(peaks, self.target.blocks(core, rows)))
        return found[0, :] / (found[1, :] + precision(found).tiny)

    def observed_share(self) -> Array:
        xp, weights = namespace(self.like), self.weighting().like
        count = xp.count_nonzero(weights, axis=tuple(range(1, weights.ndim)))
        return xp.astype(count, self.squared_norm.dtype) / float(math.prod(weights.shape[1:]))

    def noting_repeats(self) -> "WeightedDense":
        """The same, with its `distinct` weights, as where all samples lack the same cells."""
        weights = self.weights
        for axis in (
            ()
            if is_traced(weights) or is_split(weights)
            else np.flatnonzero(read(_ends_agree(weights)))
        ):
            first, is_constant = _first_slice(weights, int(axis) + 1)
            weights = first if known(is_constant) else weights
        if weights.shape == self.weights.shape:
            return self
        return self._replace(
            distinct=Repeated(backend_of(weights).contiguous(weights), *self.mask[1:])
        )

    def unweighted(self) -> "WeightedDense":
        return weighted(self.bare_values(), self.weights != 0, self.axes)

    def difference(self, block: Block) -> Array:
        """One block of a model, less the data, times the roots of the weights."""
        xp, weights = namespace(block.model), block.of(self.weights)
        difference = weights * block.model - block.of(self.target.values)
        return difference / xp.sqrt(real(weights) + precision(weights).tiny)


@compiled
def weighted(values: Array, weights: Array, axes: Axes, plain: Array = None) -> WeightedDense:
    """Data from finite `values` that are zero wherever their weight is, and weights or a mask.

    `plain` is the sum of squares of `values`, if that is known.
    """
    xp = namespace(values)
    cells = tuple(range(1, values.ndim))
    plain = squared_norm(values) if plain is None else plain
    count = xp.astype(xp.count_nonzero(weights, axis=cells), plain.dtype)
    whole = plain * math.prod(values.shape[1:]) / count
    if weights.dtype == xp.bool:
        mask = Dense(xp.astype(weights, values.dtype), axes, count)
        return WeightedDense(Dense(values, axes, plain), mask, whole, plain)
    target = Dense(values * weights, axes, squared_norm(values * xp.sqrt(weights)))
    weights = Dense(weights, axes, real(xp.sum(weights, axis=cells)))
    return WeightedDense(target, weights, whole, squared_norm(target.values))


@compiled
def filled(data: Data, core: Array | None, rows: Rows) -> Dense:
    """Each value of data in one array, mixed with a model's as far as its weight is below 1."""
    whole, weights = Dense.of(data), data.weights
    if weights is None:
        return whole
    # In place, so that one tensor is made.
    values = 1 - weights
    values *= whole.model_values(core, rows)
    values += whole.values
    return type(whole)(values, data.axes, squared_norm(values))


@compiled
def _ends_agree(values: Array) -> Array:
    """For each axis, whether its first slice equals its last."""
    xp, ends = namespace(values), (slice(1), slice(-1, None))
    pairs = ([section(values, axis, end) for end in ends] for axis in range(1, values.ndim))
    return xp.stack([xp.all(first == last) for first, last in pairs])


@compiled
def _first_slice(values: Array, axis: int) -> tuple[Array, Array]:
    """It, and whether all the others equal it."""
    first = section(values, axis, slice(1))
    return first, namespace(values).all(values == first)


def _model(core: Array | None, rows: Rows) -> Array:
    if core is None:
        return products.sum_of_outer_products(rows)
    return mode_products(core, [None if each is None else each.mT for each in rows])


def _slice_squares(data: Dense | WeightedDense, core: Array, rows: Rows, modes: Slots) -> Model:
    xp = namespace(data.squared_norm)
    sums: dict[int, list[Array]] = {data.axes[mode]: [] for mode in modes}
    for block in Dense.of(data).blocks(core, rows):
        difference = data.difference(block)
        squares = real(difference * conj(difference))
        for axis, parts in sums.items():
            parts.append(slice_sums(squares, axis))
    return [xp.concat(p, axis=1) if axis == block.axis else total(p) for axis, p in sums.items()]
