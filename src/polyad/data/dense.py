"""A tensor whose cells are all in memory, and all count alike."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeVar

from polyad.backend import Array, namespace
from polyad.data.equations import Equations
from polyad.kernels.arrays import at_least, conj, precision, product, section, total
from polyad.kernels.mttkrp import mttkrps
from polyad.kernels.norm import squared_norm
from polyad.kernels.products import blocks, mode_products, sum_of_outer_products, unfolded
from polyad.kernels.solve import row_gram
from polyad.kernels.svd import Spectrum, leading_vectors

T = TypeVar("T")


class Block(NamedTuple):
    """A model's values over a slice of one axis, so that it is never built whole."""

    model: Array
    axis: int
    part: slice

    def of(self, values: Array) -> Array:
        """The matching slice of the data."""
        return section(values, self.axis + 1, self.part)


class Dense(NamedTuple):
    """A batch of dense tensors, kept in the order that they have in memory.

    Attributes
    ----------
    values
        C-contiguous, ``(batch, *sizes)``.
    axes
        For each mode, its place among `sizes`.
    energy
        ``(batch,)``: ‖x‖². A projection keeps its source's, so errors stay the source's errors.
    lost
        ``(batch,)``: the part of `energy` that is not in `values`, where that has been noted.
    """

    values: Array
    axes: tuple[int, ...]
    energy: Array
    lost: Array | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        """The size of each mode."""
        return tuple(self.values.shape[axis + 1] for axis in self.axes)

    @property
    def target(self) -> "Dense":
        """The values that are read in each pass."""
        return self

    def proxy(self) -> "Dense":
        """A dense tensor from which to take starts."""
        return self

    def mean_weight(self) -> Array:
        """The mean weight of each tensor's cells."""
        return namespace(self.energy).ones_like(self.energy)

    def relative(self, squares: Array) -> Array:
        """Sums of squares as shares of ‖x‖²."""
        return squares / (self.energy + precision(self.energy).tiny)

    def mttkrps(self, factor: Callable[[int], Array], modes: Sequence[int]) -> Iterator[Array]:
        """Yield the MTTKRP of each of `modes`, with the factors as they are at the time."""
        axes = self.axes
        return mttkrps(self.values, lambda axis: factor(axes.index(axis)), [axes[m] for m in modes])

    def equations(self, factors: Sequence[Array], modes: Sequence[int]) -> Iterator[Equations]:
        """Yield the CP normal equations of each of `modes` in turn.

        After each, the caller may replace that mode's entry in `factors`.
        """
        return with_grams(self.mttkrps(factors.__getitem__, modes), factors, modes)

    def tucker_equations(
        self, core: "Dense", bases: Sequence[Array | None], mode: int, partial: "Dense"
    ) -> Equations:
        """The normal equations of a Tucker factor. `partial` is projected on all the others."""
        axis, others = self.axes[mode], [None if m == mode else b for m, b in enumerate(bases)]
        slices = conj(unfolded(core.values, axis))
        seen = unfolded(self.core_operator(core, others)(core.values), axis)
        return Equations(slices @ seen.mT, slices @ unfolded(partial.values, axis).mT)

    def core_operator(
        self, core: "Dense", bases: Sequence[Array | None]
    ) -> Callable[[Array], Array]:
        """The left-hand side of the normal equations of a Tucker core, as a function."""
        grams = core.by_axis([None if basis is None else row_gram(basis) for basis in bases])
        return lambda values: mode_products(values, grams)

    def project(self, bases: Sequence[Array | None]) -> "Dense":
        """The inner products with the rows ``(batch, rank, size)`` given for some modes."""
        matrices = [None if basis is None else conj(basis) for basis in bases]
        return self._replace(values=mode_products(self.values, self.by_axis(matrices)))

    def noting_loss(self) -> "Dense":
        """A projection with what it has lost noted, to the precision of `energy`."""
        return self._replace(lost=at_least(self.energy - squared_norm(self.values), 0.0))

    def leading_vectors(
        self,
        mode: int,
        rank: int,
        hidden: Callable[[Array], Array] | None = None,
        guess: Array | None = None,
    ) -> Spectrum:
        """The leading singular vectors of a mode's unfolding."""
        return leading_vectors(self.values, self.axes[mode], rank, hidden, guess)

    def cp_residual(self, factors: Sequence[Array]) -> Array:
        """‖x − model‖² of a CP model, to full precision."""
        residual = total(squared_norm(self.difference(b)) for b in self.cp_blocks(factors))
        return residual if self.lost is None else residual + self.lost

    def tucker_residual(self, core: "Dense", bases: Sequence[Array | None]) -> Array:
        """‖x − model‖² of a Tucker model, to full precision. `core` is laid out like `self`."""
        return total(squared_norm(self.difference(b)) for b in self.tucker_blocks(core, bases))

    def difference(self, block: Block) -> Array:
        """One block of a model, less the data."""
        return block.model - block.of(self.values)

    def cp_blocks(self, factors: Sequence[Array]) -> Iterator[Block]:
        """A CP model, a block at a time."""
        return self._blocks(sum_of_outer_products, self.by_axis(factors))

    def tucker_blocks(self, core: "Dense", bases: Sequence[Array | None]) -> Iterator[Block]:
        """A Tucker model, a block at a time."""

        def expand(factors: Sequence[Array | None]) -> Array:
            return mode_products(core.values, [None if f is None else f.mT for f in factors])

        if all(basis is None for basis in bases):
            return iter([Block(core.values, 0, slice(None))])
        return self._blocks(expand, self.by_axis(bases))

    def in_mode_order(self) -> Array:
        """The values as ``(batch, *shape)``."""
        order = (0, *(axis + 1 for axis in self.axes))
        return namespace(self.values).permute_dims(self.values, order)

    def by_axis(self, by_mode: Sequence[T]) -> list[T]:
        """Something given for each mode, in the order of `values`."""
        return [by_mode[self.axes.index(axis)] for axis in range(len(self.axes))]

    def _blocks(
        self, build: Callable[[list[Array]], Array], factors: list[Array]
    ) -> Iterator[Block]:
        sizes = self.values.shape[1:]
        factored = [axis for axis, rows in enumerate(factors) if rows is not None]
        axis = max(factored, key=lambda a: min(sizes[a], 32))
        for part in blocks(sizes[axis], factors[axis].shape[0] * math.prod(sizes)):
            cut = [*factors[:axis], factors[axis][..., part], *factors[axis + 1 :]]
            yield Block(build(cut), axis, part)


def with_grams(
    sides: Iterable[Array], factors: Sequence[Array], modes: Sequence[int]
) -> Iterator[Equations]:
    """Join each right-hand side with its Gram matrix, forming each factor's share only once."""
    grams = {m: row_gram(factor) for m, factor in enumerate(factors) if m != modes[0]}
    for mode, rhs in zip(modes, sides, strict=True):
        yield Equations(product([gram for m, gram in grams.items() if m != mode]), rhs)
        grams[mode] = row_gram(factors[mode])
