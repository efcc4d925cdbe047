"""Constants and elementwise helpers that keep an array's library, dtype and device."""

import functools
import operator
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from polyad.backend import Array, DType, Placement, kernel, namespace


class Precision(NamedTuple):
    """What a floating dtype can resolve."""

    eps: float
    tiny: float
    """Added to a divisor, it turns 0/0 into 0, and its reciprocal does not overflow."""
    ridge: float
    """The least share by which to raise a Gram matrix's diagonal so that it can be solved."""
    real: DType
    host: np.dtype[Any]
    is_complex: bool
    is_double: bool


_precisions: dict[tuple[type, DType], Precision] = {}


def precision(x: Array) -> Precision:
    """The precision of `x`."""
    key = type(x), x.dtype
    if (known := _precisions.get(key)) is None:
        xp = namespace(x)
        is_complex = xp.isdtype(x.dtype, "complex floating")
        double = x.dtype in (xp.float64, xp.complex128)
        limits = np.finfo(np.float64 if double else np.float32)
        known = _precisions[key] = Precision(
            eps=float(limits.eps),
            tiny=float(limits.smallest_normal / limits.eps),
            ridge=float(limits.eps) ** 0.75,
            real=xp.float64 if double else xp.float32,
            host=np.result_type(limits.dtype, np.complex64 if is_complex else np.float32),
            is_complex=is_complex,
            is_double=double,
        )
    return known


def conj(x: Array) -> Array:
    """The complex conjugate; a real array is not copied."""
    return namespace(x).conj(x) if precision(x).is_complex else x


def real(x: Array) -> Array:
    """The real part; a real array is not copied."""
    return namespace(x).real(x) if precision(x).is_complex else x


def eye(size: int, like: Array) -> Array:
    """An identity matrix in the real dtype of `like`, on its device."""
    return namespace(like).eye(size, dtype=precision(like).real, device=Placement.of(like).device)


def full(shape: Sequence[int], value: float, like: Array) -> Array:
    """A constant array with the dtype and device of `like`."""
    xp = namespace(like)
    return xp.full(tuple(shape), value, dtype=like.dtype, device=Placement.of(like).device)


def send(values: np.ndarray, like: Array) -> Array:
    """Host `values`, in their own dtype, on the backend and device of `like`."""
    backend, device = Placement.of(like)
    return backend.place(values, device)


def gaussian(rng: np.random.Generator, shape: Sequence[int], like: Array) -> Array:
    """Standard normal values in the dtype of `like`, the same on every backend."""
    values = rng.standard_normal(tuple(shape))
    if precision(like).is_complex:
        values = (values + 1j * rng.standard_normal(tuple(shape))) * 0.5**0.5
    return send(values.astype(precision(like).host, copy=False), like)


@kernel("at_least")
def at_least(x: Array, floor: Array) -> Array:
    """The elementwise maximum. Unlike ``maximum``, it sends no scalar to the device."""
    return namespace(x).where(x < floor, floor, x)


def at_most(x: Array, ceiling: Array) -> Array:
    """The elementwise minimum."""
    return namespace(x).where(x > ceiling, ceiling, x)


@kernel("sign")
def sign(x: Array) -> Array:
    """The signs of real values, without the array API's check for NaN, which waits for a device."""
    xp = namespace(x)
    return xp.astype(x > 0, x.dtype) - xp.astype(x < 0, x.dtype)


@kernel("stretched")
def stretched(start: Array, end: Array, stretch: Array) -> Array:
    """The point that lies `stretch` times as far from `start` as `end` does."""
    return start + stretch * (end - start)


def nearest_within(estimate: Array, measured: Array, blur: Array) -> Array:
    """`estimate`, as far as it agrees with a value that was measured to within `blur`."""
    xp = namespace(estimate)
    return xp.minimum(xp.maximum(estimate, measured - blur), measured + blur)


def choose(flags: Array, if_true: Array, if_false: Array) -> Array:
    """For each member of a batch, its part of one array or of the other."""
    xp = namespace(if_true)
    return xp.where(flags[(..., *[None] * (if_true.ndim - 1))], if_true, if_false)


def product(arrays: Iterable[Array]) -> Array:
    """The elementwise product of one or more arrays."""
    return functools.reduce(operator.mul, arrays)


def total(arrays: Iterable[Array]) -> Array:
    """The elementwise sum of one or more arrays."""
    return functools.reduce(operator.add, arrays)


def section(x: Array, axis: int, part: slice) -> Array:
    """A slice of `x` along one axis."""
    return x[(*[slice(None)] * axis, part, ...)]
