"""Which cells are observed, and how much each counts."""

from typing import Any

import numpy as np

from polyad.backend import Array, backend_of, compiled, is_traced, namespace, read
from polyad.inputs.arrays import following, is_elsewhere, is_host_data
from polyad.inputs.layout import laid_out
from polyad.kernels.arrays import send

ALL_MISSING = "Every cell of x is missing. Check for NaN, and that mask is True for observed cells."
INFINITE = "x holds infinite values. Replace them with NaN to treat them as missing."


def known(flag: Array) -> bool:
    """Whether a 0-d condition holds. A traced one cannot be checked, and passes as false."""
    return not is_traced(flag) and bool(read(flag))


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


def checked_mask(mask: Any, values: Array, shape: tuple[int, ...], axes: tuple[int, ...]) -> Array:
    """`mask` as booleans that are laid out like `values`."""
    mask = as_boolean(np.asarray(mask) if is_host_data(mask) else mask)
    if is_elsewhere(mask, values):
        mask = send(backend_of(mask).to_host(mask), values)
    return _spread(mask, shape, axes, "mask")


def checked_weights(
    weights: Any, values: Array, shape: tuple[int, ...], axes: tuple[int, ...]
) -> Array:
    """`weights` in the dtype of `values`, and laid out like them."""
    weights = following(weights, values, "cell_weights")
    return _spread(weights, shape, axes, "cell_weights")


@compiled
def observed(
    values: Array, masks: tuple[Array, ...], weights: Array | None
) -> tuple[Array, Array, Array | None]:
    """The values with zeros in their holes, where they are observed, and the weights there."""
    xp = namespace(values)
    seen = ~xp.isnan(values)
    for mask in masks if weights is None else (*masks, weights != 0):
        seen = seen & mask
    return (
        xp.where(seen, values, 0.0),
        seen,
        None if weights is None else xp.where(seen, weights, 0.0),
    )


def check_observed(seen: Array, weights: Array | None) -> None:
    """Refuse a tensor with nothing to fit, and weights that make no sense."""
    xp = namespace(seen)
    if known(~xp.all(xp.any(seen, axis=tuple(range(1, seen.ndim))))):
        raise ValueError(ALL_MISSING)
    if weights is not None and known(~xp.all((weights == xp.abs(weights)) & xp.isfinite(weights))):
        raise ValueError(
            "cell_weights must be real, finite and not negative in every observed cell."
        )


def _spread(cells: Array, shape: tuple[int, ...], axes: tuple[int, ...], name: str) -> Array:
    given = tuple(cells.shape)
    pairs = zip(reversed(given), reversed(shape), strict=False)
    if not len(axes) <= len(given) <= len(shape) or any(a not in (1, b) for a, b in pairs):
        raise ValueError(f"{name} has shape {given}, but x has shape {shape}.")
    return laid_out(namespace(cells).broadcast_to(cells, shape), axes)
