"""Tensors whose cells are all known, and all count alike."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Self, cast

from polyad.backend import Array, namespace
from polyad.data.equations import Equations
from polyad.data.questions import Data, Model, RowRule, Rows, Slots, without
from polyad.kernels.arrays import conj, full, product
from polyad.kernels.norm import squared_norm
from polyad.kernels.products import khatri_rao, unfolded
from polyad.kernels.solve import row_gram


class _Fields(NamedTuple):
    values: Any
    axes: tuple[int, ...]
    squared_norm: Array
    lost: Array | None = None
    """``(batch,)``: the part of `squared_norm` that a projection has left out of `values`."""


class Complete(_Fields, Data):
    """Each subclass holds `values` in its own way. One Gram matrix serves all entries of a mode."""

    def holding(self, values: Array) -> Self:
        return cast("Self", self.with_values(values))._replace(squared_norm=squared_norm(values))

    def equations(self, factors: Model, modes: Slots, rule: RowRule = None) -> Iterator[Equations]:
        grams = {m: row_gram(factor) for m, factor in enumerate(factors) if m != modes[0]}
        for mode, rhs in zip(modes, self.mttkrps(factors.__getitem__, modes), strict=True):
            yield Equations(product([gram for m, gram in grams.items() if m != mode]), rhs)
            grams[mode] = row_gram(factors[mode])

    def tucker_equations(self, core: Array, bases: Rows, mode: int, partial: Array) -> Equations:
        partial = self.projection(without(bases, mode)) if partial is None else partial
        rhs = conj(unfolded(core, self.axes[mode])) @ unfolded(partial, self.axes[mode]).mT
        return Equations(self.factor_gram(core, bases, mode), rhs)

    def weighting(self) -> "Ones":
        return Ones(self, self.axes, self.squared_norm)


class Ones(Complete):
    """Ones in the shape of the data that is its `values`. They give the sum of a model's cells."""

    values: Data

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    def mttkrps(self, factor: Callable[[int], Array], modes: Sequence[int]) -> Iterator[Array]:
        xp, order = namespace(self.squared_norm), range(len(self.axes))
        for mode in modes:
            sums = (xp.sum(factor(m), axis=2, keepdims=True) for m in order if m != mode)
            yield conj(product(sums))

    def projection(self, bases: Rows) -> Array:
        xp = namespace(self.squared_norm)
        ones = (full((1, size), 1, self.squared_norm) for size in self.shape)
        pairs = zip(bases, ones, strict=True)
        sums = self.by_axis(
            [own if basis is None else xp.sum(basis, axis=2) for basis, own in pairs]
        )
        return xp.reshape(khatri_rao(sums), (-1, *(each.shape[1] for each in sums)))
