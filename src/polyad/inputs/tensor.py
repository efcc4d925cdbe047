"""From the user's tensor to a kind of data."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from polyad.backend import Array, backend_of, compiled, is_traced, namespace, read
from polyad.data.dense import Dense
from polyad.inputs.arrays import as_floating, is_host_data, send_host_data
from polyad.inputs.options import whole_number
from polyad.kernels.arrays import precision
from polyad.kernels.norm import squared_norm


class Tensor(NamedTuple):
    """The user's tensor, ready to fit.

    Attributes
    ----------
    data
        Its values, divided by `scale`.
    scale
        ``(tensors,)``, or None if the values were in a safe range already.
    batch_shape
        The leading axes that index separate tensors.
    """

    data: Dense
    scale: Array | None
    batch_shape: tuple[int, ...]

    def restored(self, array: Array) -> Array:
        """An array ``(tensors, ...)`` that is proportional to the data, in the user's units."""
        return (
            array if self.scale is None else array * self.scale[(..., *[None] * (array.ndim - 1))]
        )

    def unbatched(self, array: Array) -> Array:
        """An array ``(tensors, ...)`` with the user's batch axes, if any, in place of the first."""
        return namespace(array).reshape(array, (*self.batch_shape, *array.shape[1:]))


@contextmanager
def opened(x: Any, batch_dims: int = 0) -> Iterator[Tensor]:
    """Check and place `x`, and compute at its full precision within the block."""
    batch_dims = whole_number(batch_dims, "batch_dims", minimum=0)
    from_host = is_host_data(x)
    x = as_floating(x, "x")
    _check_shape(tuple(x.shape), batch_dims)
    batch_shape = tuple(x.shape[:batch_dims])
    with backend_of(x).precision(x):
        values, axes = in_memory_order(x, batch_dims)
    if from_host:
        values = send_host_data(values)
    with backend_of(values).precision(values):
        values, energy, scale = in_safe_range(values)
        if scale is not None and not is_traced(scale) and not np.isfinite(read(scale)).all():
            raise ValueError(
                "x holds infinite values. Replace them with NaN to treat them as missing."
            )
        yield Tensor(Dense(values, axes, energy), scale, batch_shape)


def _check_shape(shape: tuple[int, ...], batch_dims: int) -> None:
    if len(shape) - batch_dims < 2:
        after = f" after its {batch_dims} batch axes" if batch_dims else ""
        raise ValueError(
            f"x must have at least 2 modes{after}, but its shape is {shape}. "
            "Reshape it to a matrix or a tensor."
        )
    if 0 in shape:
        raise ValueError(
            f"x has shape {shape}: mode {shape.index(0)} is empty. Every mode needs an entry."
        )


def in_memory_order(x: Array, batch_dims: int) -> tuple[Array, tuple[int, ...]]:
    """`x` as a C-contiguous ``(tensors, *sizes)``, copied only if no order of modes is that."""
    backend = backend_of(x)
    xp, strides = backend.xp, list(backend.strides(x))[batch_dims:]
    modes = sorted(range(len(strides)), key=lambda mode: -abs(strides[mode]))
    if modes != sorted(modes):
        x = xp.permute_dims(x, (*range(batch_dims), *(batch_dims + mode for mode in modes)))
    shape = (math.prod(x.shape[:batch_dims]), *x.shape[batch_dims:])
    view = backend.view or xp.reshape
    return view(backend.contiguous(x), shape), tuple(map(modes.index, range(len(modes))))


def in_safe_range(values: Array) -> tuple[Array, Array, Array | None]:
    """Values whose squares are safe, their squared norms, and the divisors if any were needed."""
    energy = _energy(values)
    if not is_traced(energy):
        low, high = (1e-12, 1e20) if precision(values).eps > 1e-10 else (1e-100, 1e100)
        known = read(energy)
        if np.all((low < known) & (known < high)):
            return values, energy, None
    values, scale = _normalised(values)
    return values, _energy(values), scale


_energy = compiled(squared_norm)


@compiled
def _normalised(values: Array) -> tuple[Array, Array]:
    xp = namespace(values)
    peak = xp.max(xp.abs(values), axis=tuple(range(1, values.ndim)), keepdims=True)
    scale = xp.where(peak == 0, 1.0, peak)
    return values / scale, xp.reshape(scale, (-1,))
