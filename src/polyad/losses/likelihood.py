"""Data under a loss, which near any model is weighted least squares (Green 1984)."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from polyad.backend import Array, compiled, hosted, map_arrays, namespace, read
from polyad.data import Data, Dense, Rows
from polyad.kernels.arrays import choose, precision
from polyad.kernels.cellwise import Formula, cellwise
from polyad.kernels.norm import squared_norm
from polyad.losses.loss import BuiltIn

_SAMPLE = 10**5  # cells, which are enough to estimate a loss's parameter
_MOST_SPENT = 0.5  # of the cells, that a model's parameters are taken to use up
_MISFIT = 20  # times the median residual of a rough fit
_ONE_SPIKE_IN = 5  # of the cells that are not zero, at most; a start needs only the signs of so few


class Likelihood(NamedTuple):
    """A batch of tensors and a loss. Below, `values` are a model's, at the cells that are held.

    Attributes
    ----------
    cells
        The data in the user's units, with no weights in it.
    weights
        Those of the cells, or None if all are 1.
    least
        The least value that the loss can take in each cell, or None if that is zero.
    squared_norm
        What errors are shares of: the null deviance, which is that of one value for all cells.
    is_open
        Whether the loss's parameter is only a first guess.
    """

    cells: Data
    weights: Array | None
    loss: BuiltIn
    least: Array | None = None
    squared_norm: Array = None
    is_open: bool = False

    @property
    def has_absent_zeros(self) -> bool:
        """Whether the data has zeros that are not held, each of which still has its loss."""
        return self.weights is None and self.cells.kind == "sparse"

    def ones(self) -> Data:
        """The weights of all cells, as data."""
        if self.weights is None:
            return self.cells.weighting()
        return self.cells.with_values(self.weights)

    def slope_parts(self, values: Array) -> list[Data]:
        """Under a multiplicative loss: the negative and the positive part of the weighted slope."""
        parts = self._cellwise(self.loss.slope_parts, values)
        return [*(self.cells.with_values(self.weighted(part)) for part in parts), self.ones()][:2]

    def estimated(self, values: Array | None, parameters: int) -> BuiltIn:
        """The loss with the parameter that suits any model's values, on a sample of the cells."""
        xp, x = namespace(self.cells.like), self.cells.like
        seen = xp.ones_like(x) if self.weights is None else self.weights + 0 * x
        count = float(read(xp.count_nonzero(seen)))
        step = next(
            k
            for k in itertools.count(math.ceil(count / _SAMPLE))
            if all(math.gcd(k, n) == 1 for n in x.shape)
        )
        x, seen, values = hosted(
            map_arrays(lambda a: xp.reshape(a, (-1,))[::step], (x, seen, values))
        )
        spent = min(parameters * self.cells.like.shape[0] / count, _MOST_SPENT)
        return self.loss.estimated(
            x[seen > 0], values if values is None else values[seen > 0], spent
        )

    def under(self, loss: BuiltIn | None) -> "Likelihood":
        """The same cells under another loss, or with None under this one as it stands."""
        if loss is None:
            return self._replace(is_open=False)
        return _measured(self._replace(loss=loss, is_open=False))[0]

    def deviance(self, values: Array, core: Array | None, rows: Rows) -> Array:
        """Twice the loss that a model has above a perfect one's."""
        deviance = self._held_deviance(values)
        if not self.has_absent_zeros:
            return deviance
        xp, ones = namespace(values), self.ones()
        if core is None:
            sums = rows[0] * next(ones.mttkrps(rows.__getitem__, [0]))
        else:
            sums = core * ones.projection(rows)
        absent = xp.sum(sums, axis=tuple(range(1, sums.ndim))) - self.total(values)
        return deviance + 2 * (self.loss.slope_at_zero or 0.0) * absent

    def slice_squares(self, core: Array | None, rows: Rows, modes: Sequence[int]) -> list[Array]:
        """For each of `modes`, the deviance of each slice: ``(batch, size)``."""
        cells, values = self.cells, self.cells.model_values(core, rows)
        losses = self.loss.value(cells.like, values) - (0.0 if self.least is None else self.least)
        if not self.has_absent_zeros:
            return [cells.slice_sums(2 * self.weighted(losses), mode) for mode in modes]
        xp, whole = namespace(values), Dense.of(cells, values)
        slope = self.loss.slope_at_zero or 0.0

        def all_cells(mode: int) -> Array:
            sums = (None if r is None else xp.sum(r, axis=2, keepdims=True) for r in rows)
            own = [rows[m] if m == mode else each for m, each in enumerate(sums)]
            return whole.slice_sums(whole.model_values(core, own), mode)

        held = 2 * (losses - slope * values)
        return [cells.slice_sums(held, mode) + 2 * slope * all_cells(mode) for mode in modes]

    def mean(self) -> Array:
        """The weighted mean of each tensor's cells."""
        cells = float(math.prod(self.cells.shape))
        count = cells if self.weights is None else self.total(1 + 0 * self.weights)
        return self.total(self.cells.like) / count

    def near(self, values: Array) -> Data:
        """The quadratic approximation of the loss, less the term of any absent zeros."""
        offset = self.loss.slope_at_zero if self.has_absent_zeros else None

        def formula(x: Array, m: Array) -> tuple[Array, Array]:
            slope, curvature = self.loss.derivatives(x, m)
            return curvature * m - (slope if offset is None else slope - offset), curvature

        return self.cells.with_values(*map(self.weighted, self._cellwise(formula, values)))

    def remainders(self, values: Array, change: Array) -> Array:
        """For each cell, how much more deviance a change adds than `near` says."""
        (hidden,) = self._cellwise(lambda *each: (2 * self.loss.remainder(*each),), values, change)
        return self.weighted(hidden)

    def squared_error(self, values: Array, core: Array | None, rows: Rows) -> Array:
        """‖x − expected values‖² / ‖x‖² on the observed cells, with no weights."""
        xp, x = namespace(self.squared_norm), self.cells.like
        if self.has_absent_zeros:
            squares = self.cells.residual(core, rows)
        else:
            misses = self.loss.mean(values) - x
            seen = misses if self.weights is None else xp.where(self.weights > 0, misses, 0.0)
            squares = squared_norm(seen)
        return squares / xp.where((whole := squared_norm(x)) > 0, whole, 1.0)

    def weighted(self, values: Array) -> Array:
        """`values` times the weights. Whatever the loss makes of a missing cell is dropped."""
        if self.weights is None:
            return values
        return namespace(values).where(self.weights > 0, self.weights * values, 0.0)

    def total(self, values: Array) -> Array:
        """The weighted sum of each tensor's values."""
        return namespace(values).sum(self.weighted(values), axis=tuple(range(1, values.ndim)))

    def _cellwise(self, formula: Formula, *arrays: Array) -> tuple[Array, ...]:
        """`formula` of the data and `arrays`. A user's loss may look beyond the single cell."""
        x = self.cells.like
        return formula(x, *arrays) if self.loss.is_custom else cellwise(x, formula, *arrays)

    def _held_deviance(self, values: Array) -> Array:
        (losses,) = self._cellwise(lambda x, m: (self.loss.value(x, m),), values)
        return 2 * self.total(losses if self.least is None else losses - self.least)


@compiled
def without_spikes(data: Data) -> Data:
    """`data` with its largest values cut down to the size of the next largest."""
    xp, limit = namespace(data.like), _size_exceeded(data.like, _ONE_SPIKE_IN)
    return data.holding(xp.maximum(xp.minimum(data.like, limit), -limit))


@compiled
def without_misfits(data: Data, core: Array | None, rows: Rows) -> Data:
    """`data` with holes where a rough model misses it by far more than usual."""
    xp, weights = namespace(data.like), 1.0 if data.weights is None else data.weights
    cells = data.with_values(data.like)
    misses = abs(data.like - weights * cells.model_values(core, rows))
    is_kept = xp.astype(misses <= _MISFIT * _size_exceeded(misses, 2), misses.dtype)
    return data.with_values(data.like * is_kept, weights * is_kept).holding(data.like * is_kept)


def _size_exceeded(values: Array, one_in: int) -> Array:
    """For each tensor, the magnitude that one in so many of its nonzero values are above."""
    xp = namespace(values)
    sizes = -xp.sort(-abs(xp.reshape(values, (values.shape[0], -1))), axis=1, stable=False)
    place = xp.count_nonzero(sizes, axis=1, keepdims=True) // one_in
    return xp.take_along_axis(sizes, place, axis=1)[(..., *[None] * (values.ndim - 2))]


@compiled
def under_loss(data: Data, x: Array, loss: BuiltIn) -> tuple[Likelihood, Data]:
    """The values `x` in the cells of `data` under a loss, and least-squares data to start from."""
    found, working = _measured(Likelihood(data.with_values(x), data.weights, loss))
    return found, data.holding(found.weighted(working))


@compiled
def _measured(found: Likelihood) -> tuple[Likelihood, Array]:
    """With its least values and its null deviance; and the working values."""
    data, loss = found.cells, found.loss
    x, xp, size = data.like, namespace(data.like), float(math.prod(data.shape))
    mean = found.mean()
    null = loss.link(mean)[(..., *[None] * (x.ndim - 1))] + 0 * x
    # A link that is not declared can make nonsense of the mean.
    if not loss.nonnegative:
        null = choose(found._held_deviance(null) <= found._held_deviance(0 * x), null, 0 * x)
    working = loss.working_values(x, null)
    found = found._replace(least=loss.least(x, working))
    deviance = found._held_deviance(null)
    if found.has_absent_zeros:
        deviance = deviance + 2 * (loss.slope_at_zero or 0.0) * mean * (size - data.held_cells)
    is_telling = deviance > max(loss.least_deviance, precision(x).tiny ** 0.5)
    found = found._replace(squared_norm=xp.where(is_telling, deviance, 1.0))
    return found, working
