"""The user's tensor once it is ready to fit, and the way back to the user's units."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from polyad.backend import Array, Placement, backend_of, compiled, is_traced, namespace, read
from polyad.backend.autodiff import attached
from polyad.data import Data, Dense
from polyad.inputs.arrays import send_host_data
from polyad.inputs.labels import Labels
from polyad.system.checks import mode_index
from polyad.system.warn import warn

T = TypeVar("T")

LISTED = 10  # empty slices that a warning names


class Scaling(NamedTuple):
    """How the data that solvers see differs from the user's.

    Attributes
    ----------
    scale, weight_scale
        ``(tensors,)``: what the values and the cell weights were divided by, or None.
    batch_shape
        The leading axes that index separate tensors.
    destination
        Where results go, if not where they are computed.
    """

    scale: Array | None
    weight_scale: Array | None
    batch_shape: tuple[int, ...]
    destination: Placement | None = None

    def restored(self, array: Array) -> Array:
        """An array ``(tensors, ...)`` that is proportional to the data, in the user's units."""
        scale = self.scale
        return array if scale is None else array * scale[..., *[None] * (array.ndim - 1)]

    def unbatched(self, array: Array) -> Array:
        """An array ``(tensors, ...)`` with the user's batch axes, if any, in place of the first."""
        array = backend_of(array).contiguous(array)
        return self.delivered(
            namespace(array).reshape(array, (*self.batch_shape, *array.shape[1:]))
        )

    def delivered(self, array: Array) -> Array:
        """A result, where the user's data is."""
        return array if self.destination is None else send_host_data(array, self.destination)


class Tensor(NamedTuple):
    """The user's tensor, ready to fit."""

    data: Data
    scaling: Scaling
    labels: Labels | None
    recorded: tuple[Array, ...] = ()
    """The data's cells as the user's library records them, if a gradient may be asked for."""
    chunks: tuple[tuple[int, ...], ...] | None = None
    """Those of chunked data."""
    absent: str | None = None
    """What the absent cells of sparse data are."""

    def differentiable(self, outputs: T, backward: Callable[[Any, Any, T], Any], *saved: Any) -> T:
        """`outputs`, with ``backward(data, saved, cotangents)`` as their gradient."""
        if not self.recorded:
            return outputs
        kept = self.data, saved
        return attached(outputs, self.recorded, lambda pair, g: backward(pair[0], pair[1], g), kept)

    @property
    def names(self) -> tuple[Any, ...]:
        """The names of the modes, if they have any."""
        return self.labels.names[len(self.scaling.batch_shape) :] if self.labels else ()

    def mode(self, mode: object, name: str = "mode") -> int:
        """A mode that is given by number or by name."""
        return mode_index(mode, len(self.data.shape), name, self.names)

    def unscaled(self) -> "Tensor":
        """The same, with the values in the user's own units."""
        if self.scaling.scale is None or self.data.is_streamed:
            return self
        data = _restored(self.data, self.scaling)
        return self._replace(data=data, scaling=self.scaling._replace(scale=None))

    def scale(self) -> float:
        """What the values of a single tensor were divided by."""
        return 1.0 if self.scaling.scale is None else float(read(self.scaling.scale)[0])

    def weight_scale(self) -> float:
        """What its cell weights were divided by."""
        scale = self.scaling.weight_scale
        return 1.0 if scale is None else float(read(scale)[0])

    def loss_unit(self, is_squared_error: bool) -> float:
        """What a single tensor's loss is multiplied by, to be in the user's units."""
        return self.weight_scale() * (self.scale() ** 2 if is_squared_error else 1)

    def norm(self) -> float:
        """‖x‖ of a single tensor, in the user's units."""
        return math.sqrt(read(self.data.squared_norm)[0]) * self.scale()

    def cells(self) -> int:
        """How many cells of a single tensor are observed."""
        return int(self.slice_cells(0).sum(dtype=float))

    def slice_cells(self, mode: int) -> np.ndarray:
        """How many cells of each of its slices are."""
        shape = self.data.shape
        if not self.data.is_complete:
            return np.asarray(self.observed_cells(mode)[0])
        return np.full(shape[mode], math.prod(shape) / shape[mode])

    def every_slice_cells(self) -> list[np.ndarray]:
        """`slice_cells` of each mode."""
        return [self.slice_cells(mode).astype(float) for mode in range(len(self.data.shape))]

    def in_numpy(self) -> np.ndarray:
        """A single tensor as the user gave it, with NaN for missing cells."""
        return np.asarray(read(_with_holes(self.in_memory("This"), self.scaling)))

    def in_memory(self, who: str) -> Data:
        """The data, for a method that needs it in one array."""
        if not self.data.in_one_array:
            raise needs_dense(who, self.data.kind)
        return self.data

    def complete(self, who: str, instead: str) -> Data:
        """The data, for a method that needs every cell."""
        if not self.data.is_complete:
            raise ValueError(f"{who} needs every cell of x, with equal weights. {instead}")
        return self.data

    def observed_cells(self, mode: int) -> Array:
        """``(tensors, size)``, on the host: how many cells of each slice are observed."""
        return read(_observed_cells(self.data, mode))

    def warn_of_empty_slices(self, modes: list[int], tied: tuple[int, ...] = ()) -> None:
        """Name the slices that have no observed cell. `tied` modes share one factor."""
        if self.data.is_complete or is_traced(self.data.squared_norm):
            return
        found, coverage = [], compiled(type(self.data).coverage)
        for mode in modes:
            counts = sum(read(coverage(self.data, m)) for m in (tied if mode in tied else [mode]))
            empty = np.flatnonzero(np.any(counts == 0, axis=0))
            if empty.size:
                axis, first = mode + len(self.scaling.batch_shape), empty[:LISTED]
                plain = f"{first.tolist()} of mode {mode}"
                named = self.labels.describe(axis, first) if self.labels else plain
                found.append(f"{named} (and more)" if empty.size > LISTED else named)
        if found:
            warn(
                f"No cell is observed in the slices {', '.join(found)}. The data says nothing of "
                "them, so their factor rows are zero unless a constraint sets them."
            )


def needs_dense(who: str, kind: str) -> ValueError:
    """The refusal of sparse, chunked or sharded data."""
    how = "x.todense()" if kind == "sparse" else "np.asarray(x), or x.load() for xarray,"
    advice = f"Pass {how} if it fits."
    return ValueError(f"{who} needs a dense tensor in memory, but x is {kind}. {advice}")


@compiled
def _restored(data: Data, scaling: Scaling) -> Data:
    return data.holding(scaling.restored(data.like))


@compiled
def _observed_cells(data: Data, mode: int) -> Array:
    return data.unweighted().coverage(mode)


@compiled
def _with_holes(data: Data, scaling: Scaling) -> Array:
    xp, values = namespace(data.like), data.bare_values()
    values = values if data.weights is None else xp.where(data.weights != 0, values, xp.nan)
    return scaling.restored(Dense.of(data, values).in_mode_order())[0, ...]
