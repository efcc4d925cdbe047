"""Tensors whose cells have weights, for exact weighted least squares. A missing cell has none."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, Self

from polyad.backend import Array, costs_of, namespace
from polyad.data.complete import Complete
from polyad.data.equations import Equations
from polyad.data.questions import Data, Model, RowRule, Rows, Slots
from polyad.kernels.arrays import precision, real
from polyad.kernels.norm import inner
from polyad.kernels.pairs import Pairs
from polyad.kernels.products import MOST_PARTS


class _Fields(NamedTuple):
    target: Complete
    """Each value times its weight. Its squared norm is the weighted ‖x‖²."""
    mask: Complete
    """The weights, from 0 to 1. Their sum stands in its squared norm."""
    whole_squares: Array
    """The unweighted ‖x‖², scaled up from the observed cells to all of them."""
    target_squares: Array
    """The sum of squares of `target`."""


class Weighted(_Fields, Data):
    """Each entry of a mode has a Gram matrix of its own (Tomasi and Bro 2005)."""

    is_complete = False
    shape = property(lambda self: self.target.shape)
    axes = property(lambda self: self.target.axes)
    like = property(lambda self: self.target.like)
    squared_norm = property(lambda self: self.target.squared_norm)
    held_cells = property(lambda self: self.target.held_cells)
    weights = property(lambda self: self.mask.like)

    def nanoseconds(self, columns: int) -> float:
        return self.target.nanoseconds(columns)

    def projection(self, bases: Rows) -> Array:
        return self.target.projection(bases)

    def zero_filled(self) -> Complete:
        return self.target._replace(squared_norm=self.target_squares)

    def coverage(self, mode: int) -> Array:
        return real(self.mask.slice_sums(self.weights, mode))

    def excess(self, squared_size: Callable[[], Array]) -> Array:
        return squared_size() / (self.whole_squares + precision(self.whole_squares).tiny)

    def mean_weight(self) -> Array:
        return self.mask.squared_norm / float(math.prod(self.shape))

    def with_values(self, values: Array, weights: Array | None = None) -> Data:
        return self.target.with_values(values, weights)

    def holding(self, values: Array) -> Self:
        target = self.target.holding(values)
        squares = inner(values, self._replace(target=target).bare_values())
        norms = squares / self.mean_weight(), target.squared_norm
        return type(self)(target._replace(squared_norm=squares), self.mask, *norms)

    def equations(self, factors: Model, modes: Slots, rule: RowRule = None) -> Iterator[Equations]:
        # The Gram matrices are an MTTKRP of the weights with the products of pairs of components.
        xp, (starts, rank, _) = namespace(self.like), factors[0].shape
        pairs = Pairs.of(rank, factors[0])
        count = pairs.first.shape[0]

        def sums(modes: Sequence[int], part: slice) -> Iterator[Array]:
            return self.mask.mttkrps(lambda mode: pairs.products(factors[mode], part), modes)

        step = max(self._most_columns() // starts, math.ceil(count / MOST_PARTS))
        parts = [slice(first, min(first + step, count)) for first in range(0, count, step)]
        shared = sums(modes, parts[0])
        for mode, plain in zip(modes, self.target.equations(factors, modes), strict=True):
            pieces = [next(shared if len(parts) == 1 else sums([mode], part)) for part in parts]
            yield Equations(pairs.grams(xp.concat(pieces, axis=1)), plain.rhs, plain.gram)

    def _most_columns(self) -> int:
        """How many pairs a pass may carry, so that its products stay smaller than the tensor."""
        cells, sizes = math.prod(self.shape), sorted(self.shape)
        return int(
            max(self.like.shape[0] * sizes[-2] // 3, costs_of(self.like).piece * sizes[-1] // cells)
        )
