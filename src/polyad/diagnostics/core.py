"""Core consistency (Bro and Kiers 2003): whether the components would rather interact.

The data is projected on orthonormal bases of the factors, so it is read once and no Kronecker
product is formed.
"""

import math
from typing import NamedTuple

import numpy as np

from polyad.backend import Array, ArrayLike, backend_of, compiled, namespace
from polyad.data import Data, Dense
from polyad.diagnostics.matching import Components
from polyad.inputs.arrays import following
from polyad.inputs.layout import laid_out
from polyad.inputs.tensor import Tensor
from polyad.kernels.arrays import precision
from polyad.kernels.factorisations import svd
from polyad.kernels.norm import inner
from polyad.kernels.products import mode_products, sum_of_outer_products
from polyad.kernels.solve import conjugate_gradients
from polyad.models.given import in_numpy, opened_as_cp
from polyad.system.memory import check_memory

_CG_STEPS = 60  # the bases are orthonormal, so only a lopsided mask needs more than a dozen
_CELL_BYTES = 32.0  # the memory that is allowed for each cell of the core


class FreeCore(NamedTuple):
    """The least-squares Tucker core for a CP model's factors."""

    core: np.ndarray
    gain: float
    """The share of ‖x‖² that it explains beyond the CP model."""
    freedom: int
    """How many numbers it could choose."""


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
    return consistency(estimated_core(model, x, mask=mask, cell_weights=cell_weights))


def estimated_core(
    model: object, x: ArrayLike, *, mask: ArrayLike = None, cell_weights: ArrayLike = None
) -> np.ndarray:
    """The least-squares Tucker core ``(rank, rank, ...)`` for the model's factors.

    The factors are taken at unit norm with the weights in the first mode, however the model is
    scaled. Where they do not determine the core, as when a mode is shorter than the rank, this is
    the solution nearest to the model's own.
    """
    with opened_as_cp(model, x, mask, cell_weights) as (model, tensor):
        return free_core(Components.of(model), tensor).core


def free_core(components: Components, tensor: Tensor) -> FreeCore:
    """`estimated_core`, with what it gains."""
    (weights, factors), data = components, tensor.data
    rank, order, like = len(weights), len(factors), data.like
    what = f"The core of {rank} components in {order} modes"
    for device in None, backend_of(like).memory(like):  # it is held in both places
        check_memory(_CELL_BYTES * rank**order, what, device=device)
    weights = weights / tensor.scale()
    bases, inverses = zip(*(_basis(f, precision(like).eps) for f in factors), strict=True)
    own = [(basis.conj() @ factor).T[None] for basis, factor in zip(bases, factors, strict=True)]
    own_core = sum_of_outer_products([own[0] * weights[:, None], *own[1:]])
    start = following(laid_out(own_core, data.axes), like, "The model")
    placed = tuple(following(basis[None], like, "The model") for basis in bases)
    change, gain = _correction(data, start, placed)
    core = mode_products(in_numpy(change), [inverse[None] for inverse in inverses])[0]
    alive = weights > precision(like).eps * weights.max()
    core *= np.divide(1, weights, out=np.zeros(rank), where=alive)[(..., *[None] * (order - 1))]
    core[np.diag_indices(rank, order)] += alive
    return FreeCore(core, float(in_numpy(gain)[0]), math.prod(own_core.shape))


def _basis(factor: np.ndarray, eps: float) -> tuple[np.ndarray, np.ndarray]:
    """Orthonormal rows that span the columns, and the map from their coordinates back."""
    u, values, vh = svd(factor)
    kept = values > eps**0.75 * values[0]
    return (u * kept).T, vh.conj().T * kept / np.where(kept, values, 1)


@compiled
def _correction(data: Data, own: Array, bases: tuple[Array, ...]) -> tuple[Array, Array]:
    """What the least-squares core adds to the model's `own`, and the share of ‖x‖² it gains."""
    projection = data.projection(bases)
    change = residual = projection - own
    if not data.is_complete:
        apply = data.core_operator(bases)
        residual = projection - apply(own)
        enough = precision(own).eps ** 0.6 * inner(residual, residual)
        change = conjugate_gradients(apply, lambda r: r, residual, enough, _CG_STEPS)
    gain = data.relative(namespace(own).abs(inner(change, residual)))
    return Dense.of(data, change).in_mode_order(), gain
