"""A tensor whose cells have weights. A missing cell has weight zero."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from polyad.backend import Array, compiled, namespace
from polyad.data.dense import Block, Dense
from polyad.data.equations import Equations
from polyad.kernels.arrays import conj, full, precision, real, total
from polyad.kernels.norm import squared_norm
from polyad.kernels.pairs import Pairs
from polyad.kernels.products import around, unfolded


class Weighted(NamedTuple):
    """A batch of tensors for exact weighted least squares.

    Attributes
    ----------
    target
        Each value times its weight. Its energy is the weighted ‖x‖².
    weights
        From 0 to 1, laid out like `target`.
    whole_energy
        The unweighted ‖x‖², scaled up from the observed cells to all of them.
    proxy_energy
        The sum of squares of `target`.
    """

    target: Dense
    weights: Dense
    whole_energy: Array
    proxy_energy: Array

    @property
    def shape(self) -> tuple[int, ...]:
        """The size of each mode."""
        return self.target.shape

    @property
    def energy(self) -> Array:
        """The weighted ‖x‖² of each tensor."""
        return self.target.energy

    def relative(self, squares: Array) -> Array:
        """Sums of squares as shares of `energy`."""
        return self.target.relative(squares)

    def proxy(self) -> Dense:
        """A dense tensor with, if cells are missing at random, the same components."""
        return self.target._replace(energy=self.proxy_energy)

    def excess(self, squared_size: Array) -> Array:
        """How many times the data a model is, as when it grows where no cell holds it back."""
        return squared_size / (self.whole_energy + precision(squared_size).tiny)

    def mean_weight(self) -> Array:
        """The mean weight of each tensor's cells."""
        return self.weights.energy / math.prod(self.shape)

    def coverage(self, mode: int) -> Array:
        """``(tensors, size)``: the total weight of each slice."""
        values, kept = self.weights.values, self.weights.axes[mode] + 1
        view = around(values, kept - 1, kept)
        xp, (_, before, size, after) = namespace(view), view.shape
        # Products are several times faster than sums over outer axes.
        sums = (
            full((1, before), 1, view) @ xp.reshape(view, (-1, before, size * after))
            if before > 1
            else view
        )
        return real(xp.reshape(sums, (-1, size, after)) @ full((after, 1), 1, view))[..., 0]

    def equations(self, factors: Sequence[Array], modes: Sequence[int]) -> Iterator[Equations]:
        """Like `Dense.equations`. The Grams are an MTTKRP of the weights with pairs of factors."""
        xp, (starts, rank, _) = namespace(self.energy), factors[0].shape
        pairs = Pairs.of(rank, factors[0])
        count = pairs.first.shape[0]

        def sums(modes: Sequence[int], part: slice) -> Iterator[Array]:
            return self.weights.mttkrps(lambda mode: pairs.products(factors[mode], part), modes)

        # Many pairs go through in parts, to keep products smaller than the tensor.
        cells = math.prod(self.shape)
        room = max(
            self.energy.shape[0] * sorted(self.shape)[-2] // 3, 2**17 * max(self.shape) // cells
        )
        step = max(room // starts, math.ceil(count / 32))
        parts = [slice(first, min(first + step, count)) for first in range(0, count, step)]
        shared = sums(modes, parts[0])
        for mode, plain in zip(modes, self.target.equations(factors, modes), strict=True):
            pieces = [next(shared if len(parts) == 1 else sums([mode], part)) for part in parts]
            yield Equations(pairs.grams(xp.concat(pieces, axis=1)), plain.rhs, plain.gram)

    def cp_residual(self, factors: Sequence[Array]) -> Array:
        """The weighted ‖x − model‖² of a CP model, to full precision."""
        return total(squared_norm(self.difference(b)) for b in self.target.cp_blocks(factors))

    def tucker_residual(self, core: Dense, bases: Sequence[Array | None]) -> Array:
        """The weighted ‖x − model‖² of a Tucker model, to full precision."""
        blocks = self.target.tucker_blocks(core, bases)
        return total(squared_norm(self.difference(block)) for block in blocks)

    def difference(self, block: Block) -> Array:
        """One block of a model, less the data, times the roots of the weights."""
        xp, weights = namespace(block.model), block.of(self.weights.values)
        difference = weights * block.model - block.of(self.target.values)
        return difference / xp.sqrt(real(weights) + precision(weights).tiny)

    def unweighted(self) -> "Weighted":
        """The same observed cells, each with weight 1."""
        return weighted(self.bare_values(), self.weights.values != 0, self.target.axes)

    def bare_values(self) -> Array:
        """The values without their weights, and zero where they are missing."""
        weights = self.weights.values
        return self.target.values / namespace(weights).where(weights != 0, weights, 1.0)

    def tucker_equations(
        self, core: Dense, bases: Sequence[Array | None], mode: int, partial: Dense
    ) -> Equations:
        """Like `Dense.tucker_equations`."""
        plain = self.target.tucker_equations(core, bases, mode, partial)
        axis, others = core.axes[mode], [None if m == mode else b for m, b in enumerate(bases)]
        pairs = Pairs.of(core.shape[mode], core.values)

        def sums(block: Block) -> Array:
            weights = unfolded(block.of(self.weights.values), axis)
            return conj(pairs.products(unfolded(block.model, axis))) @ weights.mT

        blocks = self.target.tucker_blocks(core, others)
        return Equations(pairs.grams(total(map(sums, blocks))), plain.rhs, plain.gram)

    def core_operator(self, core: Dense, bases: Sequence[Array | None]) -> Callable[[Array], Array]:
        """Like `Dense.core_operator`."""

        def apply(values: Array) -> Array:
            def part(block: Block) -> Array:
                seen = core._replace(values=block.model * block.of(self.weights.values))
                mode = core.axes.index(block.axis)
                cut = [
                    b[..., block.part] if m == mode and b is not None else b
                    for m, b in enumerate(bases)
                ]
                return seen.project(cut).values

            return total(map(part, self.target.tucker_blocks(core._replace(values=values), bases)))

        return apply


@compiled
def weighted(
    values: Array, weights: Array, axes: tuple[int, ...], plain: Array | None = None
) -> Weighted:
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
        return Weighted(Dense(values, axes, plain), mask, whole, plain)
    target = Dense(values * weights, axes, squared_norm(values * xp.sqrt(weights)))
    weights = Dense(weights, axes, real(xp.sum(weights, axis=cells)))
    return Weighted(target, weights, whole, squared_norm(target.values))
