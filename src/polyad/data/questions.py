"""What may be asked of any tensor, however its cells are held."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, Self, TypeVar

import numpy as np

from polyad.backend import Array, branch, namespace
from polyad.data.equations import Equations
from polyad.kernels.arrays import conj, precision, product, real
from polyad.kernels.products import mode_products, unfolded
from polyad.kernels.solve import row_gram

T = TypeVar("T")
Rows = Sequence[Array | None]
"""For each mode, a factor ``(batch, rank, size)``, or None for a mode that is left whole."""
Model = list[Array]
"""The factors, and then any core, of a model that is being updated in place."""
Slots = Sequence[int]
Lazy = Callable[[], Array]
EntryRule = Callable[[Equations, Array], Array] | None
"""The map from the equations and the values of some entries of a mode to their next values."""
RowRule = Callable[[int], EntryRule] | None

_DIGITS_NEEDED = 100  # times the root of ε; a smaller squared error is measured cell by cell


class Pattern(NamedTuple):
    """Cell weights ``(batch, size, size)`` along two `modes`, averaged over the others."""

    weights: Array
    modes: tuple[int, int]


class Data:
    """A batch of tensors. A model is given as a core and rows, and for CP the core is None.

    Attributes
    ----------
    kind
        What messages call it.
    is_complete
        Whether every cell is observed, and all count alike.
    in_one_array
        Whether it can be unfolded, and projected on only some modes.
    is_streamed
        Whether each pass reads it from storage.
    compresses_well
        Whether a search on its Tucker compression finds what one on the data would.
    """

    kind = "dense"
    is_complete = True
    in_one_array = is_streamed = compresses_well = False

    @property
    def shape(self) -> tuple[int, ...]:
        """The size of each mode."""
        raise NotImplementedError

    @property
    def axes(self) -> tuple[int, ...]:
        """For each mode, its place in memory. Cores and projections are laid out alike."""
        raise NotImplementedError

    @property
    def like(self) -> Array:
        """The values that are held, or else an array of their dtype, where factors belong."""
        raise NotImplementedError

    @property
    def squared_norm(self) -> Array:
        """``(batch,)``: the weighted ‖x‖². A projection keeps its source's, and so its errors."""
        raise NotImplementedError

    @property
    def weights(self) -> Array | None:
        """The weights of the values that are held, or None if all are 1."""
        return None

    def zero_filled(self) -> "Data":
        """A complete tensor with, if cells are missing at random, the same components."""
        return self

    def nanoseconds(self, columns: int) -> float:
        """The rough time of one pass with so many components."""
        raise NotImplementedError

    @property
    def held_cells(self) -> int:
        """How many cells of each tensor are held."""
        return math.prod(self.shape)

    @property
    def room(self) -> float:
        """The most numbers that a pass should hand back."""
        return math.inf

    def sweep_order(self, modes: list[int]) -> list[int]:
        """`modes`, in the order that takes the fewest passes."""
        return modes

    def equations(self, factors: Model, modes: Slots, rule: RowRule = None) -> Iterator[Equations]:
        """Yield the CP normal equations of each of `modes` in turn.

        After each, the caller may replace that mode's entry in `factors`. Data that saves a pass
        by updating some entries as it reads them does so by `rule`.
        """
        raise NotImplementedError

    def mttkrps(self, factor: Callable[[int], Array], modes: Sequence[int]) -> Iterator[Array]:
        """Yield the MTTKRP of each of `modes`, with the factors as they are at the time."""
        raise NotImplementedError

    def every_mttkrp(self, factors: Sequence[Array]) -> list[Array]:
        """The MTTKRP of each mode, all at the same factors."""
        return list(self.mttkrps(factors.__getitem__, range(len(factors))))

    def tucker_equations(self, core: Array, bases: Rows, mode: int, partial: Array) -> Equations:
        """The normal equations of a Tucker factor. Any `partial` is projected on the others."""
        raise NotImplementedError

    def core_operator(self, bases: Rows) -> Callable[[Array], Array]:
        """The left-hand side of the normal equations of a Tucker core, as a function."""
        return self._unweighted_operator(bases)

    def projection(self, bases: Rows) -> Array:
        """The inner products of the weighted values with the rows that are given for some modes."""
        raise NotImplementedError

    def all_but_one(self, basis: Callable[[int], Array], modes: Sequence[int]) -> Iterator[Array]:
        """Yield for each of `modes` the projection on the others' bases as they are at the time."""
        for mode in modes:
            others = [m != mode and m in modes for m in range(len(self.axes))]
            yield self.projection([basis(m) if used else None for m, used in enumerate(others)])

    def every_projection(self, bases: Rows) -> list[Array]:
        """The projections on all bases but each one."""
        return list(self.all_but_one(bases.__getitem__, range(len(bases))))

    def model_values(self, core: Array | None, rows: Rows) -> Array:
        """A model at the cells that are held."""
        raise NotImplementedError

    def slice_sums(self, values: Array, mode: int) -> Array:
        """``(batch, size)``: the sum of each slice of values in the cells that are held."""
        raise NotImplementedError

    def residual(self, core: Array | None, rows: Rows) -> Array:
        """The weighted ‖x − model‖², measured cell by cell."""
        raise NotImplementedError

    def slice_squares(self, core: Array | None, rows: Rows, modes: Sequence[int]) -> list[Array]:
        """For each of `modes`, the `residual` of each slice: ``(batch, size)``."""
        raise NotImplementedError

    def coverage(self, mode: int) -> Array | None:
        """``(batch, size)``: the total weight of each slice, or None if all weights are 1."""
        return None

    def mean_weight(self) -> Array:
        """The mean weight of each tensor's cells."""
        return namespace(self.squared_norm).ones_like(self.squared_norm)

    def effective_cells(self) -> Array:
        """How many cells of equal weight would average noise as well as each tensor's do."""
        return self.mean_weight() * float(math.prod(self.shape))

    def weighting(self) -> "Data":
        """The weights of all cells, as data whose MTTKRPs may have one entry for a whole mode."""
        raise NotImplementedError

    def patterns(self) -> list[Pattern]:
        """The weights along each pair of modes, unless all are 1."""
        return []

    def excess(self, squared_size: Lazy) -> Array:
        """How many times the data a model is, if it can grow where no cell is observed, else 0."""
        return 0.0

    def expecting(self, excess: Array) -> Self:
        """The same data, beside which a model with this `excess` has none."""
        return self

    def overshoot(self, core: Array | None, rows: Rows) -> Array:
        """How many times the data's largest size a model's is, or 0 if that is dear to find."""
        return 0 * self.squared_norm

    def observed_share(self) -> Array:
        """The share of each tensor's cells that have any weight."""
        return self.mean_weight()

    def most_captured(self, mode: int, rank: int) -> float:
        """A share of one tensor's ‖x‖² that no basis of this rank can exceed, if one is cheap."""
        return 1.0

    def densest(self) -> "Data":
        """The same data in one array, if it is held so densely that passes would be quicker."""
        return self

    def taking(self, mode: int, entries: np.ndarray) -> "Data":
        """One sparse tensor with only some distinct entries of a mode, in the order given."""
        raise NotImplementedError

    def noting_repeats(self) -> Self:
        """The same data, with any shortcut for cells that all entries of a mode lack."""
        return self

    def unweighted(self) -> Self:
        """The same observed cells, each with weight 1."""
        return self

    def bare_values(self) -> Array:
        """The values that are held, without their weights, and zero where they are missing."""
        weights = self.weights
        if weights is None:
            return self.like
        return self.like / namespace(weights).where(weights != 0, weights, 1.0)

    def with_values(self, values: Array, weights: Array | None = None) -> "Data":
        """Other `values`, which include any `weights`, in the cells that are held. Norms stay."""
        raise NotImplementedError

    def holding(self, values: Array) -> Self:
        """The same cells and weights with other `values`, which include those, and their norms."""
        raise NotImplementedError

    def relative(self, squares: Array) -> Array:
        """Sums of squares as shares of ‖x‖²."""
        return squares / (self.squared_norm + precision(self.squared_norm).tiny)

    def true_errors(self, estimates: Array, cancellation: Array, measured: Lazy) -> Array:
        """`estimates` where cancellation has left enough digits, else the `measured` errors."""
        coarse = estimates < _DIGITS_NEEDED * precision(estimates).eps ** 0.5 * cancellation
        return branch(namespace(estimates).any(coarse), measured, lambda: estimates)

    def by_axis(self, by_mode: Sequence[T]) -> list[T]:
        """Something given for each mode, in the order of memory."""
        return [by_mode[self.axes.index(axis)] for axis in range(len(self.axes))]

    def factor_gram(self, core: Array | None, rows: Rows, mode: int) -> Array:
        """The Gram matrix of one factor's normal equations, if every cell had weight 1."""
        if core is None:
            return product(row_gram(each) for each in without(rows, mode) if each is not None)
        slices, seen = self._core_slices(core, rows, mode)
        return conj(slices) @ seen.mT

    def model_squares(self, core: Array | None, rows: Rows, mode: int) -> Array:
        """``(batch, size)``: the squared norm of each slice of a model, which is not built."""
        xp = namespace(self.like)
        if (own := rows[mode]) is None:
            return real(xp.vecdot(*self._core_slices(core, rows, mode)))
        return real(xp.sum(conj(own) * (self.factor_gram(core, rows, mode) @ own), axis=1))

    def component_squares(self, rows: Model) -> Array:
        """``(batch, rank)``: each CP component's weighted sum of squares."""
        equations = next(self.equations(list(rows), [0]))
        return namespace(rows[0]).sum(equations.diagonal() * abs(rows[0]) ** 2, axis=2)

    def _core_slices(self, core: Array, rows: Rows, mode: int) -> tuple[Array, Array]:
        seen = self._unweighted_operator(without(rows, mode))(core)
        return unfolded(core, self.axes[mode]), unfolded(seen, self.axes[mode])

    def _unweighted_operator(self, bases: Rows) -> Callable[[Array], Array]:
        grams = self.by_axis([None if basis is None else row_gram(basis) for basis in bases])
        return lambda core: mode_products(core, grams)


def without(rows: Rows, mode: int) -> list[Array | None]:
    """Rows that act on every mode but one."""
    return [None if other == mode else each for other, each in enumerate(rows)]


def only(mode: int, basis: Array, order: int) -> list[Array | None]:
    """Rows that act on one mode alone."""
    return [basis if other == mode else None for other in range(order)]
