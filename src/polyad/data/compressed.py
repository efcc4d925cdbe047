"""Tensors that are known by their structure, and so answer without a pass over their cells."""

import itertools
from collections.abc import Callable, Iterator, Sequence

from polyad.backend import Array, namespace
from polyad.data.complete import Complete
from polyad.data.dense import Dense
from polyad.data.equations import Equations
from polyad.data.questions import Model, RowRule, Rows, Slots
from polyad.kernels.arrays import conj


class Compressed(Complete):
    """The tensor ``core × bases`` at the cost of its core, for factors that must stay full-size."""

    values: tuple[Dense, Rows]

    @property
    def shape(self) -> tuple[int, ...]:
        pairs = zip(self.values[0].shape, self.values[1], strict=True)
        return tuple(size if basis is None else basis.shape[2] for size, basis in pairs)

    @property
    def like(self) -> Array:
        return self.values[0].like

    def nanoseconds(self, columns: int) -> float:
        return self.values[0].nanoseconds(columns)

    def mttkrps(self, factor: Callable[[int], Array], modes: Sequence[int]) -> Iterator[Array]:
        sides = self.values[0].mttkrps(lambda mode: self._shrunk(mode, factor(mode)), modes)
        return map(self._widened, modes, sides)

    def projection(self, bases: Rows) -> Array:
        return self.values[0].projection(self._all_shrunk(bases))

    def tucker_equations(self, core: Array, bases: Rows, mode: int, partial: Array) -> Equations:
        within = self.values[0].tucker_equations(core, self._all_shrunk(bases), mode, None)
        return Equations(self.factor_gram(core, bases, mode), self._widened(mode, within.rhs))

    def residual(self, core: Array | None, rows: Rows) -> Array:
        xp, shrunk = namespace(self.like), self._all_shrunk(rows)
        whole, within = (xp.sum(self.model_squares(core, r, 0), axis=1) for r in (rows, shrunk))
        return self.values[0].residual(core, shrunk) + (whole - within)

    def _all_shrunk(self, rows: Rows) -> list[Array | None]:
        return [self._shrunk(mode, each) for mode, each in enumerate(rows)]

    def _shrunk(self, mode: int, rows: Array | None) -> Array:
        if (basis := self.values[1][mode]) is None:
            return rows
        return conj(basis).mT if rows is None else rows @ conj(basis).mT

    def _widened(self, mode: int, rows: Array) -> Array:
        basis = self.values[1][mode]
        return rows if basis is None else rows @ basis


class OneMode(Complete):
    """The shape of some data, and the CP equations of its one free mode, which never change."""

    values: tuple[tuple[int, ...], Equations]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values[0]

    def nanoseconds(self, columns: int) -> float:
        return 0.0

    def equations(self, factors: Model, modes: Slots, rule: RowRule = None) -> Iterator[Equations]:
        return itertools.repeat(self.values[1])

    def true_errors(self, estimates: Array, cancellation: Array, measured: object) -> Array:
        return estimates
