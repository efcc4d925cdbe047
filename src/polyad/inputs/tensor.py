"""From the user's tensor to a kind of data."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

import numpy as np

from polyad.backend import (
    Array,
    Placement,
    attached,
    backend_of,
    compiled,
    detached,
    is_recorded,
    is_traced,
    namespace,
    read,
)
from polyad.data import Dense, Observed, Weighted
from polyad.data.weighted import weighted
from polyad.inputs import cells
from polyad.inputs.arrays import as_floating, check_detached, is_host_data, send_host_data
from polyad.inputs.labels import Labels, aligned
from polyad.inputs.layout import energy_of, in_memory_order, in_safe_range, normalised
from polyad.inputs.options import mode_index, whole_number
from polyad.inputs.warn import warn
from polyad.kernels.arrays import precision
from polyad.solvers.gradients.implicit import cells_of

T = TypeVar("T")


class Units(NamedTuple):
    """How the data that solvers see differs from the user's.

    Attributes
    ----------
    scale, weight_scale
        ``(tensors,)``: what the values and the cell weights were divided by, or None.
    batch_shape
        The leading axes that index separate tensors.
    """

    scale: Array | None
    weight_scale: Array | None
    batch_shape: tuple[int, ...]

    def restored(self, array: Array) -> Array:
        """An array ``(tensors, ...)`` that is proportional to the data, in the user's units."""
        return (
            array if self.scale is None else array * self.scale[(..., *[None] * (array.ndim - 1))]
        )

    def unbatched(self, array: Array) -> Array:
        """An array ``(tensors, ...)`` with the user's batch axes, if any, in place of the first."""
        array = backend_of(array).contiguous(array)
        return namespace(array).reshape(array, (*self.batch_shape, *array.shape[1:]))


class Tensor(NamedTuple):
    """The user's tensor, ready to fit."""

    data: Observed
    units: Units
    labels: Labels | None
    recorded: tuple[Array, ...] = ()
    """The data's cells as the user's library records them, if a gradient may be asked for."""

    def differentiable(
        self, outputs: T, backward: Callable[[Observed, Any, T], Any], *saved: Any
    ) -> T:
        """`outputs`, with ``backward(data, saved, cotangents)`` as their gradient."""
        if not self.recorded:
            return outputs
        return attached(
            outputs,
            self.recorded,
            lambda kept, g: backward(kept[0], kept[1], g),
            (self.data, saved),
        )

    @property
    def names(self) -> tuple[Any, ...]:
        """The names of the modes, if they have any."""
        return self.labels.names[len(self.units.batch_shape) :] if self.labels else ()

    def mode(self, mode: Any, name: str = "mode") -> int:
        """A mode that is given by number or by name."""
        return mode_index(mode, len(self.data.shape), name, self.names)

    @property
    def is_complete(self) -> bool:
        """Whether every cell is observed, and all count alike."""
        return not isinstance(self.data, Weighted)

    def scale(self) -> float:
        """What the values of a single tensor were divided by."""
        return 1.0 if self.units.scale is None else float(read(self.units.scale)[0])

    def norm(self) -> float:
        """‖x‖ of a single tensor, in the user's units."""
        return math.sqrt(read(self.data.energy)[0]) * self.scale()

    def cells(self) -> int:
        """How many cells of a single tensor are observed."""
        return int(self.slice_cells(0).sum())

    def slice_cells(self, mode: int) -> np.ndarray:
        """How many cells of each of its slices are."""
        shape = self.data.shape
        if isinstance(self.data, Weighted):
            return np.asarray(self.observed_cells(mode)[0])
        return np.full(shape[mode], math.prod(shape) / shape[mode])

    def in_numpy(self) -> np.ndarray:
        """A single tensor as the user gave it, with NaN for missing cells."""
        return np.asarray(read(_with_holes(self.data, self.units)))

    def complete(self, who: str, instead: str) -> Dense:
        """The data, for a method that needs every cell."""
        if not isinstance(self.data, Dense):
            raise ValueError(f"{who} needs every cell of x, with equal weights. {instead}")
        return self.data

    def observed_cells(self, mode: int) -> Array:
        """``(tensors, size)``, on the host: how many cells of each slice are observed."""
        assert isinstance(self.data, Weighted)
        return read(_observed_cells(self.data, mode))

    def warn_of_empty_slices(self, modes: list[int], tied: tuple[int, ...] = ()) -> None:
        """Name the slices that have no observed cell. `tied` modes share one factor."""
        if not isinstance(self.data, Weighted) or is_traced(self.data.energy):
            return
        found = []
        for mode in modes:
            each = (
                compiled(Weighted.coverage)(self.data, m)
                for m in (tied if mode in tied else [mode])
            )
            counts = sum(map(read, each))
            empty = np.flatnonzero(np.any(counts == 0, axis=0))
            if empty.size:
                axis, more = mode + len(self.units.batch_shape), " (and more)" * (empty.size > 10)
                plain = f"{empty[:10].tolist()} of mode {mode}"
                found.append(
                    (self.labels.describe(axis, empty[:10]) if self.labels else plain) + more
                )
        if found:
            warn(
                f"No cell is observed in the slices {', '.join(found)}. The data says nothing of "
                "them, so their factor rows are zero unless a constraint sets them."
            )


@compiled
def _observed_cells(data: Weighted, mode: int) -> Array:
    xp, seen = namespace(data.energy), data.weights.values != 0
    others = tuple(axis for axis in range(1, seen.ndim) if axis != data.weights.axes[mode] + 1)
    return xp.count_nonzero(seen, axis=others)


@compiled
def _with_holes(data: Observed, units: Units) -> Array:
    xp, dense = namespace(data.energy), data.target
    if isinstance(data, Weighted):
        dense = dense._replace(
            values=xp.where(data.weights.values != 0, data.bare_values(), xp.nan)
        )
    return units.restored(dense.in_mode_order())[0, ...]


@contextmanager
def opened(
    x: Any,
    batch_dims: int = 0,
    mask: Any = None,
    cell_weights: Any = None,
    *,
    labels: Labels | None = None,
    beside: Array | None = None,
    differentiable: bool = False,
) -> Iterator[Tensor]:
    """Check and place `x`, and compute at its full precision within the block.

    `labels` are those of a bare `x`. Host data goes `beside` an array if one is given.
    """
    batch_dims = whole_number(batch_dims, "batch_dims", minimum=0)
    x, own = aligned(x, None, "x")
    labels = own or labels
    masks = [] if mask is None else [aligned(mask, labels, "mask")[0]]
    weights = aligned(cell_weights, labels, "cell_weights")[0]
    if np.ma.is_masked(x):
        x, masks = x.data, [*masks, ~x.mask]
    from_host, x = is_host_data(x), as_floating(x, "x")
    shape = tuple(x.shape)
    _check_shape(shape, batch_dims)
    with backend_of(x).precision(x):
        values, axes = in_memory_order(x, batch_dims)
    if from_host and beside is not None:
        dtype = np.result_type(
            precision(beside).host, np.complex64 if precision(x).is_complex else np.float32
        )
        values = send_host_data(values.astype(dtype, copy=False), Placement.of(beside))
    elif from_host:
        values = send_host_data(values)
    with backend_of(values).precision(values):
        masks = [cells.checked_mask(mask, values, shape, axes) for mask in masks]
        weights = None if weights is None else cells.checked_weights(weights, values, shape, axes)
        data, scale, weight_scale = _as_data(values, axes, tuple(masks), weights)
        del x, values, masks, weights
        recorded = cells_of(data) if any(map(is_recorded, cells_of(data))) else ()
        for array in () if differentiable else recorded:
            check_detached(array, "The data")
        data = detached(data) if differentiable else data
        yield Tensor(data, Units(scale, weight_scale, shape[:batch_dims]), labels, recorded)


def _as_data(
    values: Array, axes: tuple[int, ...], masks: tuple[Array, ...], weights: Array | None
) -> tuple[Observed, Array | None, Array | None]:
    """The kind of data that fits these cells, and what values and weights were divided by."""
    xp, energy, seen = namespace(values), energy_of(values), None
    if masks or weights is not None or (not is_traced(energy) and np.isnan(read(energy)).any()):
        values, seen, weights = cells.observed(values, masks, weights)
        cells.check_observed(seen, weights)
        energy = energy_of(values)
    values, energy, scale = in_safe_range(values, energy)
    if scale is not None and cells.known(~xp.all(xp.isfinite(energy))):
        raise ValueError("x holds infinite values. Replace them with NaN to treat them as missing.")
    if weights is not None:
        weights, weight_scale = normalised(weights)
        return weighted(values, weights, axes, energy), scale, weight_scale
    if seen is None or cells.known(xp.all(seen)):
        return Dense(values, axes, energy), scale, None
    return weighted(values, seen, axes, energy), scale, None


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
