"""Tensors whose cells have weights, for exact weighted least squares. A missing cell has none."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, Self

from polyad.backend import Array, costs_of, namespace
from polyad.data.complete import Complete
from polyad.data.equations import Equations
from polyad.data.questions import Data, Model, Pattern, RowRule, Rows, Slots
from polyad.kernels.arrays import full, precision, real
from polyad.kernels.norm import inner, squared_norm
from polyad.kernels.pairs import Pairs
from polyad.kernels.products import MOST_PARTS

LOPSIDED = 8  # times the next longest mode: one that is best kept at an end in memory


class _Fields(NamedTuple):
    target: Complete
    """Each value times its weight. Its squared norm is the weighted ‖x‖²."""
    mask: Complete
    """The weights, from 0 to 1. Their sum stands in its squared norm."""
    whole_squares: Array
    """The unweighted ‖x‖², scaled up from the observed cells to all of them."""
    target_squares: Array
    """The sum of squares of `target`."""
    distinct: Complete | None = None
    """`mask` with one entry in each mode along which it is constant, if it has such modes."""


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

    def expecting(self, excess: Array) -> Self:
        return self._replace(whole_squares=self.whole_squares * excess)

    def mean_weight(self) -> Array:
        return self.mask.squared_norm / float(math.prod(self.shape))

    def effective_cells(self) -> Array:
        return self.mask.squared_norm**2 / squared_norm(self.weights)

    def weighting(self) -> Complete:
        return self.distinct or self.mask

    def patterns(self) -> list[Pattern]:
        xp, shape, mask = namespace(self.like), self.shape, self.weighting()
        means = [full((1, 1, size), 1 / size, self.like) for size in mask.shape]

        def averaged(a: int, b: int) -> Pattern:
            weights = mask.projection(
                [None if m in (a, b) else each for m, each in enumerate(means)]
            )
            weights = xp.reshape(weights, (-1, mask.shape[a], mask.shape[b]))
            return Pattern(xp.broadcast_to(weights, (weights.shape[0], shape[a], shape[b])), (a, b))

        return [
            averaged(*pair) for pair in itertools.combinations(self.by_axis(range(len(shape))), 2)
        ]

    def with_values(self, values: Array, weights: Array | None = None) -> Data:
        return self.target.with_values(values, weights)

    def holding(self, values: Array) -> Self:
        target = self.target.holding(values)
        squares = inner(values, self._replace(target=target).bare_values())
        norms = squares / self.mean_weight(), target.squared_norm
        return type(self)(target._replace(squared_norm=squares), self.mask, *norms, self.distinct)

    def equations(self, factors: Model, modes: Slots, rule: RowRule = None) -> Iterator[Equations]:
        # The Gram matrices are an MTTKRP of the weights with the products of pairs of components.
        xp, (starts, rank, _) = namespace(self.like), factors[0].shape
        pairs = Pairs.of(rank, factors[0])
        count, mask = pairs.first.shape[0], self.weighting()

        def sums(modes: Sequence[int], part: slice) -> Iterator[Array]:
            return mask.mttkrps(lambda mode: pairs.products(factors[mode], part), modes)

        step = max(self._most_columns(mask.shape) // starts, math.ceil(count / MOST_PARTS))
        parts = [slice(first, min(first + step, count)) for first in range(0, count, step)]
        shared = sums(modes, parts[0])
        for mode, plain in zip(modes, self.target.equations(factors, modes), strict=True):
            pieces = [next(shared if len(parts) == 1 else sums([mode], part)) for part in parts]
            grams = pairs.grams(xp.concat(pieces, axis=1))
            if grams.shape[1] < plain.rhs.shape[2]:
                yield Equations(grams[:, 0, ...], plain.rhs)
            else:
                yield Equations(grams, plain.rhs, plain.gram)

    def _most_columns(self, shape: Sequence[int]) -> int:
        """How many pairs a pass over a mask may carry, for products smaller than the tensor."""
        *_, second, longest = sorted(shape)
        # A pass for the longest mode contracts the second, or else all the others at once.
        contracted = longest if longest >= LOPSIDED * second else second
        share = self.like.shape[0] * self.held_cells * contracted // (3 * math.prod(shape))
        return int(max(share, costs_of(self.like).piece * longest // math.prod(shape)))
