"""A tensor whose cells are all in memory."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeVar

from polyad.backend import Array, namespace
from polyad.data.equations import Equations
from polyad.kernels.arrays import at_least, conj, precision, product, section, total
from polyad.kernels.mttkrp import mttkrps
from polyad.kernels.norm import squared_norm
from polyad.kernels.products import blocks, mode_products, sum_of_outer_products
from polyad.kernels.solve import row_gram
from polyad.kernels.svd import Spectrum, leading_vectors

T = TypeVar("T")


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

    def relative(self, squares: Array) -> Array:
        """Sums of squares as shares of ‖x‖²."""
        return squares / (self.energy + precision(self.energy).tiny)

    def equations(self, factors: Sequence[Array], modes: Sequence[int]) -> Iterator[Equations]:
        """Yield the CP normal equations of each of `modes` in turn.

        After each, the caller may replace that mode's entry in `factors`.
        """
        mode_at = self.by_axis(range(len(self.axes)))
        sides = mttkrps(self.values, lambda a: factors[mode_at[a]], [self.axes[m] for m in modes])
        grams = {m: row_gram(factor) for m, factor in enumerate(factors) if m != modes[0]}
        for mode, rhs in zip(modes, sides, strict=True):
            yield Equations(product([gram for m, gram in grams.items() if m != mode]), rhs)
            grams[mode] = row_gram(factors[mode])

    def project(self, bases: Sequence[Array | None]) -> "Dense":
        """The coordinates in the orthonormal rows ``(batch, rank, size)`` given for some modes."""
        matrices = [None if basis is None else conj(basis) for basis in bases]
        return self._replace(values=mode_products(self.values, self.by_axis(matrices)))

    def noting_loss(self) -> "Dense":
        """This projection, with what it has lost noted, to the precision of `energy`."""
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
        residual = self._residual(sum_of_outer_products, self.by_axis(factors))
        return residual if self.lost is None else residual + self.lost

    def tucker_residual(self, core: "Dense", bases: Sequence[Array | None]) -> Array:
        """‖x − model‖² of a Tucker model, to full precision. `core` is laid out like `self`."""
        factors = self.by_axis(bases)
        if all(rows is None for rows in factors):
            return squared_norm(self.values - core.values)

        def expand(factors: Sequence[Array | None]) -> Array:
            return mode_products(core.values, [None if f is None else f.mT for f in factors])

        return self._residual(expand, factors)

    def in_mode_order(self) -> Array:
        """The values as ``(batch, *shape)``."""
        order = (0, *(axis + 1 for axis in self.axes))
        return namespace(self.values).permute_dims(self.values, order)

    def by_axis(self, by_mode: Sequence[T]) -> list[T]:
        """Something given for each mode, in the order of `values`."""
        return [by_mode[self.axes.index(axis)] for axis in range(len(self.axes))]

    def _residual(self, build: Callable[[list[Array]], Array], factors: list[Array]) -> Array:
        """Subtract the model a block at a time, so that nothing as large as the data is made."""
        sizes = self.values.shape[1:]
        factored = [axis for axis, rows in enumerate(factors) if rows is not None]
        axis = max(factored, key=lambda a: min(sizes[a], 32))
        cells = factors[axis].shape[0] * math.prod(sizes)

        def block(part: slice) -> Array:
            model = build([*factors[:axis], factors[axis][..., part], *factors[axis + 1 :]])
            return squared_norm(model - section(self.values, axis + 1, part))

        return total(map(block, blocks(sizes[axis], cells)))
