"""Arrays in memory: which of their cells are observed, and how much each counts."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from polyad.backend import (
    Array,
    ArrayLike,
    Placement,
    backend_of,
    belongs_on_host,
    compiled,
    is_traced,
    known,
    namespace,
    read,
)
from polyad.backend.autodiff import detached, is_recorded
from polyad.data import Data, Dense
from polyad.data.dense import weighted
from polyad.inputs import arrays, layout
from polyad.inputs.tensor import Scaling, Tensor
from polyad.kernels.arrays import precision, send
from polyad.solvers.gradients.implicit import cells_of

ALL_MISSING = "Every cell of x is missing. Check for NaN, and that mask is True for observed cells."


@contextmanager
def opened_dense(
    x: ArrayLike,
    batch_dims: int,
    mask: ArrayLike,
    weights: ArrayLike,
    beside: Array | None,
    differentiable: bool,
    may_move: bool,
) -> Iterator[Tensor]:
    """`x` as data in one array, at its full precision within the block.

    If it `may_move`, NumPy takes what it is quicker at, and only the results go to x's backend.
    """
    masks = [] if mask is None else [mask]
    if np.ma.is_masked(x):
        x, masks = x.data, [*masks, ~x.mask]
    from_host, x = arrays.is_host_data(x), arrays.as_floating(x, "x")
    shape = tuple(x.shape)
    layout.check_shape(shape, batch_dims)
    resident = arrays.host_data_beside(np.zeros(1, x.dtype), beside) if from_host else x
    size = math.prod(shape[:batch_dims]), math.prod(shape[batch_dims:])
    moves = may_move and not is_recorded(x) and belongs_on_host(resident, *size)
    destination = Placement.of(resident) if moves else None
    x = x.astype(precision(resident).host, copy=False) if from_host else read(x) if moves else x
    with backend_of(x).precision(x):
        values, axes = layout.in_memory_order(x, batch_dims)
    if from_host and not moves:
        values = send(values, resident)
    with backend_of(values).precision(values):
        masks = [_spread(_mask_beside(mask, values), shape, axes, "mask") for mask in masks]
        if weights is not None:
            weights = arrays.following(weights, values, "cell_weights")
            weights = _spread(weights, shape, axes, "cell_weights")
        data, scale, weight_scale = _as_data(values, axes, tuple(masks), weights)
        del x, resident, values, masks, weights
        recorded = cells_of(data) if any(map(is_recorded, cells_of(data))) else ()
        for array in () if differentiable else recorded:
            arrays.check_detached(array, "The data")
        data = detached(data) if differentiable else data
        scaling = Scaling(scale, weight_scale, shape[:batch_dims], destination)
        yield Tensor(data, scaling, None, recorded)


def _as_data(
    values: Array, axes: tuple[int, ...], masks: tuple[Array, ...], weights: Array | None
) -> tuple[Data, Array | None, Array | None]:
    """The kind of data that fits these cells, and what values and weights were divided by."""
    xp, squares, seen = namespace(values), layout.sum_of_squares(values), None
    if masks or weights is not None or (not is_traced(squares) and np.isnan(read(squares)).any()):
        values, seen, weights = _observed(values, masks, weights)
        _check_observed(seen, weights)
        (values, seen, weights), axes = layout.with_long_mode_outside((values, seen, weights), axes)
        squares = layout.sum_of_squares(values)
    values, squares, scale = layout.finite_in_safe_range(values, squares)
    if weights is not None:
        weights, weight_scale = layout.normalised(weights)
        return weighted(values, weights, axes, squares).noting_repeats(), scale, weight_scale
    if seen is None or known(xp.all(seen)):
        return Dense(values, axes, squares), scale, None
    return weighted(values, seen, axes, squares).noting_repeats(), scale, None


def as_boolean(mask: Array) -> Array:
    """A mask of booleans, or of ones and zeros, as booleans."""
    xp = namespace(mask)
    if mask.dtype == xp.bool:
        return mask
    if not xp.isdtype(mask.dtype, "numeric") or known(xp.any((mask != 0) & (mask != 1))):
        raise ValueError(
            "mask must hold only True and False, or 1 and 0. For weights, use cell_weights."
        )
    return mask != 0


def _mask_beside(mask: ArrayLike, values: Array) -> Array:
    """`mask` as booleans, on the backend and device of `values`."""
    mask = as_boolean(np.asarray(mask) if arrays.is_host_data(mask) else mask)
    if arrays.is_elsewhere(mask, values):
        return send(backend_of(mask).to_host(mask), values)
    return mask


@compiled
def _observed(
    values: Array, masks: tuple[Array, ...], weights: Array | None
) -> tuple[Array, Array, Array | None]:
    """The values with zeros in their holes, where they are observed, and the weights there."""
    xp = namespace(values)
    seen = ~xp.isnan(values)
    for mask in masks if weights is None else (*masks, weights != 0):
        seen = seen & mask
    weights = None if weights is None else xp.where(seen, weights, 0.0)
    return xp.where(seen, values, 0.0), seen, weights


def _check_observed(seen: Array, weights: Array | None) -> None:
    """Refuse a tensor with nothing to fit, and weights that make no sense."""
    xp = namespace(seen)
    if known(~xp.all(xp.any(seen, axis=tuple(range(1, seen.ndim))))):
        raise ValueError(ALL_MISSING)
    if weights is not None and known(~xp.all((weights == xp.abs(weights)) & xp.isfinite(weights))):
        raise ValueError("cell_weights must be real, finite and not negative in observed cells.")


def _spread(cells: Array, shape: tuple[int, ...], axes: tuple[int, ...], name: str) -> Array:
    """A mask or weights, broadcast to `shape` and laid out like the values."""
    given = tuple(cells.shape)
    pairs = zip(reversed(given), reversed(shape), strict=False)
    if not len(axes) <= len(given) <= len(shape) or any(a not in (1, b) for a, b in pairs):
        raise ValueError(f"{name} has shape {given}, but x has shape {shape}.")
    return layout.laid_out(namespace(cells).broadcast_to(cells, shape), axes)
