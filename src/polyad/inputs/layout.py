"""Putting values in the order, and the range, that kernels work best in."""

import math

import numpy as np

from polyad.backend import (
    Array,
    backend_of,
    compiled,
    detached,
    is_split,
    is_traced,
    known,
    map_arrays,
    namespace,
    read,
)
from polyad.data.weighted import LOPSIDED
from polyad.kernels.arrays import precision
from polyad.kernels.norm import squared_norm

Shape = tuple[int, ...]

INFINITE = "x holds infinite values. Replace them with NaN to treat them as missing."
# Squared norms, in single and in double precision, whose products with factors stay in range.
_SAFE = (1e-12, 1e20), (1e-100, 1e100)


def check_shape(shape: Shape, batch_dims: int) -> None:
    """Refuse what is not a tensor, or has no cells."""
    if len(shape) - batch_dims < 2:
        after = f" after its {batch_dims} batch axes" if batch_dims else ""
        raise ValueError(
            f"x must have at least 2 modes{after}, but its shape is {shape}. "
            "Reshape it to a matrix or a tensor."
        )
    if 0 in shape:
        empty = shape.index(0)
        raise ValueError(f"x has shape {shape}: mode {empty} is empty. Every mode needs an entry.")


def in_memory_order(x: Array, batch_dims: int) -> tuple[Array, tuple[int, ...]]:
    """`x` as a C-contiguous ``(tensors, *sizes)``, copied only if no order of modes is that."""
    strides = list(backend_of(x).strides(x))[batch_dims:]
    modes = sorted(range(len(strides)), key=lambda mode: -abs(strides[mode]))
    axes = tuple(map(modes.index, range(len(modes))))
    return laid_out(x, axes), axes


def laid_out(x: Array, axes: tuple[int, ...]) -> Array:
    """`x` as a C-contiguous ``(tensors, *sizes)``, with each mode at its place in `axes`."""
    backend, batch_dims = backend_of(x), x.ndim - len(axes)
    if list(axes) != sorted(axes):
        modes = (batch_dims + axes.index(axis) for axis in range(len(axes)))
        x = backend.xp.permute_dims(x, (*range(batch_dims), *modes))
    shape = (math.prod(x.shape[:batch_dims]), *x.shape[batch_dims:])
    return (backend.view or backend.xp.reshape)(backend.contiguous(x), shape)


def with_long_mode_outside(
    arrays: tuple[Array, ...], axes: Shape
) -> tuple[tuple[Array, ...], Shape]:
    """Arrays like the data, and their axes, with a mode that is by far the longest at an end.

    Passes with many columns, as those over weights are, then form nothing large.
    """
    first, sizes = arrays[0], arrays[0].shape[1:]
    long = sizes.index(max(sizes))
    if long in (0, len(sizes) - 1) or max(sizes) < LOPSIDED * sorted(sizes)[-2] or is_split(first):
        return arrays, axes
    places = tuple(0 if axis == long else axis + (axis < long) for axis in range(len(sizes)))
    return map_arrays(lambda array: laid_out(array, places), arrays), tuple(places[a] for a in axes)


sum_of_squares = compiled(squared_norm)


def is_safe(squares: np.ndarray) -> bool:
    """Whether tensors of these squared norms can be fitted without overflow or underflow."""
    low, high = _SAFE[precision(squares).is_double]
    return bool(np.all((low < squares) & (squares < high)))


def in_safe_range(values: Array, squares: Array) -> tuple[Array, Array, Array | None]:
    """Values whose squares are safe, their squared norms, and the divisors if any were needed."""
    if not is_traced(squares) and is_safe(read(squares)):
        return values, squares, None
    values, scale = normalised(values)
    return values, sum_of_squares(values), scale


def finite_in_safe_range(values: Array, squares: Array) -> tuple[Array, Array, Array | None]:
    """`in_safe_range`, for data, which must be finite."""
    values, squares, scale = in_safe_range(values, squares)
    if scale is not None and known(~namespace(squares).all(namespace(squares).isfinite(squares))):
        raise ValueError(INFINITE)
    return values, squares, scale


@compiled
def normalised(values: Array) -> tuple[Array, Array]:
    """Each tensor divided by its largest magnitude, and those divisors."""
    xp = namespace(values)
    peak = xp.max(xp.abs(values), axis=tuple(range(1, values.ndim)), keepdims=True)
    peak = detached(peak)  # a fit scales with its data, so this cancels
    scale = xp.where((peak > 0) & xp.isfinite(peak), peak, 1.0)
    return values / scale, xp.reshape(scale, (-1,))
