"""Core consistency (Bro and Kiers 2003): whether the components would rather interact.

The data is projected on orthonormal bases of the factors, so it is read once and no Kronecker
product is formed.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from polyad.backend import Array, ArrayLike, backend_of, compiled, namespace
from polyad.data import Dense
from polyad.diagnostics.matching import Components
from polyad.diagnostics.misfit import Misfit
from polyad.inputs.arrays import following
from polyad.inputs.layout import laid_out
from polyad.inputs.tensor import Tensor
from polyad.kernels.arrays import precision
from polyad.kernels.factorisations import svd
from polyad.kernels.norm import inner
from polyad.kernels.products import mode_products, sum_of_outer_products
from polyad.kernels.solve import conjugate_gradients
from polyad.models.cp import CP
from polyad.models.given import in_numpy, opened_as_cp
from polyad.system.memory import check_memory

_CG_STEPS = 60  # the bases are orthonormal, so only a lopsided mask needs more than a dozen
_CELL_BYTES = 32.0  # the memory that is allowed for each cell of the core
_SLAB = 2**20  # cells of a core, which complete data gives a part at a time


class _Basis(NamedTuple):
    """Orthonormal `rows` that span a factor, and in which it has these `coordinates`.

    Coordinates are taken back to components by `lengths` and then by the orthonormal `turn`.
    """

    rows: np.ndarray
    coordinates: np.ndarray
    lengths: np.ndarray
    turn: np.ndarray


class FreeCore:
    """The best Tucker core for a CP model's factors; under a loss, after one Newton step.

    It is held in bases of the factors, so that no mode of it is longer than the data's.
    """

    def __init__(self, model: CP, tensor: Tensor, misfit: Misfit | None = None) -> None:
        self.misfit = misfit or Misfit.of(model, tensor)
        (weights, factors), eps = Components.of(model), precision(tensor.data.like).eps
        self.alive = weights > eps * weights.max()
        weights = weights / (1 if self.misfit.likelihood else tensor.scale())
        sizes = [np.where(self.alive, weights, 0), *[np.ones(len(weights))] * (len(factors) - 1)]
        self.bases = [_basis(*pair, eps) for pair in zip(factors, sizes, strict=True)]
        self.shape = tuple(len(basis.rows) for basis in self.bases)

    def whole(self) -> np.ndarray:
        """``(rank, rank, ...)``."""
        rank, order = len(self.alive), len(self.shape)
        check_memory(_CELL_BYTES * rank**order, f"The core of {rank} components in {order} modes")
        change, _ = self._change([slice(None)] * order)
        core: np.ndarray = mode_products(change[None], [b.turn[None] for b in self.bases])[0]
        core[np.diag_indices(rank, order)] += self.alive
        return core

    def judged(self) -> tuple[float, float]:
        """The core consistency, and the share of the null model's loss that the core gains."""
        misfit, gain = float(np.sum(~self.alive)), 0.0
        for change, own in map(self._change, self._slabs()):
            misfit, gain = misfit + np.vdot(change, change).real, gain + own
        return float(100 * (1 - misfit / len(self.alive))), gain

    def _slabs(self) -> Iterator[Sequence[slice]]:
        """Parts of the core that can be found apart: with holes, weights or a loss, only all."""
        is_plain = self.misfit.fitted.data.is_complete and not self.misfit.likelihood
        room = _SLAB if is_plain else math.prod(self.shape)
        steps: list[int] = []
        for size in self.shape:
            steps.append(min(size, max(room // math.prod(steps), 1)))
        pairs = zip(self.shape, steps, strict=True)
        return itertools.product(*([slice(k, k + s) for k in range(0, n, s)] for n, s in pairs))

    def _change(self, slab: Sequence[slice]) -> tuple[np.ndarray, float]:
        """What a part of the core adds to the model's own, but for the `turn`, and its gain."""
        data, pairs = self.misfit.fitted.data, list(zip(self.bases, slab, strict=True))
        cells = math.prod(len(basis.lengths[part]) for basis, part in pairs)
        what = f"The core of {len(self.alive)} components in {len(slab)} modes"
        for device in None, backend_of(data.like).memory(data.like):  # it is held in both places
            check_memory(_CELL_BYTES * cells, what, device=device)
        own = sum_of_outer_products([basis.coordinates[None, :, part] for basis, part in pairs])
        start = following(laid_out(own, data.axes), data.like, "The model")
        rows = tuple(
            following(basis.rows[None, part], data.like, "The model") for basis, part in pairs
        )
        change, gain = map(in_numpy, _correction(self.misfit, start, rows))
        for lengths in np.ix_(*(basis.lengths[part] for basis, part in pairs)):
            change *= lengths
        return change[0], float(gain[0])


def consistency(core: np.ndarray) -> float:
    """How close a core is to a superdiagonal of ones, in per cent."""
    misfit = core.copy()
    misfit[np.diag_indices(len(core), core.ndim)] -= 1
    return float(100 * (1 - np.vdot(misfit, misfit).real / len(core)))


def core_consistency(
    model: object, x: ArrayLike, *, mask: ArrayLike = None, cell_weights: ArrayLike = None
) -> float:
    """How close `estimated_core` is to a superdiagonal of ones, in per cent.

    Near 100, the data is described by components that do not interact. Far below, the model has
    too many components, or the data is not multilinear.
    """
    with opened_as_cp(model, x, mask, cell_weights) as (model, tensor):
        return FreeCore(model, tensor).judged()[0]


def estimated_core(
    model: object, x: ArrayLike, *, mask: ArrayLike = None, cell_weights: ArrayLike = None
) -> np.ndarray:
    """The least-squares Tucker core ``(rank, rank, ...)`` for the model's factors.

    The factors are taken at unit norm with the weights in the first mode, however the model is
    scaled. Where they do not determine the core, as when a mode is shorter than the rank, this is
    the solution nearest to the model's own. Under another loss, it is one Newton step from that.
    """
    with opened_as_cp(model, x, mask, cell_weights) as (model, tensor):
        return FreeCore(model, tensor).whole()


def _basis(factor: np.ndarray, weights: np.ndarray, eps: float) -> _Basis:
    u, values, vh = svd(factor)
    kept = values > eps**0.75 * values[0]
    inverse = vh.conj().T * kept / np.where(kept, values, 1)
    turn, lengths, mixing = svd(inverse / np.where(weights > 0, weights, np.inf)[:, None])
    rows = mixing.conj() @ (u * kept).T
    return _Basis(rows, (rows.conj() @ factor * weights).T, lengths, turn)


@compiled
def _correction(misfit: Misfit, own: Array, bases: tuple[Array, ...]) -> tuple[Array, Array]:
    """What the best core adds to the model's `own`, and the share of the null loss it gains."""
    (data, _, rows), likelihood = misfit
    null = (likelihood or data).squared_norm + precision(own).tiny
    data = likelihood.near(likelihood.cells.model_values(None, rows)) if likelihood else data
    projection = data.projection(bases)
    if likelihood and likelihood.has_absent_zeros:
        projection = projection - likelihood.loss.slope_at_zero * likelihood.ones().projection(
            bases
        )
    change = residual = projection - own
    if not data.is_complete:
        apply = data.core_operator(bases)
        residual = projection - apply(own)
        enough = precision(own).eps ** 0.6 * inner(residual, residual)
        change = conjugate_gradients(apply, lambda r: r, residual, enough, _CG_STEPS)
    return Dense.of(data, change).in_mode_order(), namespace(own).abs(
        inner(change, residual)
    ) / null
