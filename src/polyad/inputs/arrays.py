"""Turning anything array-like into a floating array on the right backend."""

from collections.abc import Mapping

import numpy as np

from polyad.backend import Array, ArrayLike, is_traced, read
from polyad.backend.autodiff import detached, is_recorded
from polyad.backend.registry import Placement, backend_of, current_placement, is_array, namespace
from polyad.kernels.arrays import precision, send
from polyad.system.warn import warn


def is_host_data(x: object) -> bool:
    """Whether `x` has no backend of its own, and so goes where `set_backend` says."""
    return isinstance(x, np.ndarray | np.generic) or not is_array(x)


def as_floating(x: ArrayLike, name: str) -> Array:
    """`x` in single or double precision, where it lives. Host data becomes a NumPy array."""
    if is_host_data(x):
        return _host_floating(x, name)
    xp = namespace(x)
    if x.dtype in (xp.float32, xp.float64, xp.complex64, xp.complex128):
        return x
    if xp.isdtype(x.dtype, "complex floating"):
        return xp.astype(x, xp.complex64)
    exact = xp.isdtype(x.dtype, ("bool", "integral")) and _has_double(Placement.of(x))
    return xp.astype(x, xp.float64 if exact else xp.float32)


def as_array(x: ArrayLike, name: str) -> Array:
    """`x` as a floating array on its own backend, or for host data on the current one."""
    return send_host_data(as_floating(x, name)) if is_host_data(x) else as_floating(x, name)


def send_host_data(x: np.ndarray, placement: Placement | None = None) -> Array:
    """A floating NumPy array on the current backend, in double precision if the device has it."""
    backend, device = placement = placement or current_placement()
    if backend is backend_of(x):
        return x
    # A compiler turns 64-bit types on for the data that needs them.
    if precision(x).is_double and not backend.compiler and not _has_double(placement):
        warn(
            f"The device {device} has no double precision, so the data is rounded to single. "
            "Convert it to float32 yourself to silence this."
        )
        x = x.astype(np.complex64 if precision(x).is_complex else np.float32)
    return backend.place(x, device)


def following(x: ArrayLike, leader: Array, name: str) -> Array:
    """`x` on the backend and device of `leader`, in its dtype."""
    x = as_floating(x, name)
    if precision(x).is_complex and not precision(leader).is_complex:
        raise TypeError(f"{name} is complex but the data is real. Make both real, or both complex.")
    if is_elsewhere(x, leader):
        return send(backend_of(x).to_host(x).astype(precision(leader).host, copy=False), leader)
    return namespace(x).astype(x, leader.dtype, copy=False)


def split_like(cells: ArrayLike, x: Array, name: str) -> ArrayLike:
    """A mask or weights for `x`, which is split over devices, so that each gets only its part."""
    backend = backend_of(x)
    if cells is None or backend.mesh is None:
        return cells
    if is_host_data(cells) or backend_of(cells) is not backend:
        cells = np.asanyarray(read(cells) if is_array(cells) else cells)
        cells = np.asarray(cells) if cells.dtype == bool else _host_floating(cells, name)
    pairs = zip(cells.shape, x.shape, strict=False)
    if cells.ndim != x.ndim or any(own not in (1, size) for own, size in pairs):
        return cells  # to be checked as for any other array
    with backend.precision(x):
        return backend.mesh.alike(cells, x)


def is_elsewhere(x: Array, leader: Array) -> bool:
    """Whether `x` is on another backend or device than `leader`."""
    backend, device = Placement.of(leader)
    return backend_of(x) is not backend or Placement.of(x).device != device is not None


def host_data_beside(x: np.ndarray, beside: Array | None) -> Array:
    """`send_host_data`, or if an array is given, to its place and in its precision."""
    if beside is None:
        return send_host_data(x)
    least = np.complex64 if precision(x).is_complex else np.float32
    dtype = np.result_type(precision(beside).host, least)
    return send_host_data(x.astype(dtype, copy=False), Placement.of(beside))


def without_gradient(x: ArrayLike) -> ArrayLike:
    """Data for a function that only measures it."""
    return detached(x) if is_array(x) else x


def check_detached(x: Array, name: str) -> None:
    """Refuse an array whose gradient would be asked for, and would be wrong."""
    if is_recorded(x) and not is_traced(x):  # a tracer may be only compiled, and JAX raises itself
        raise ValueError(
            f"{name} requires a gradient, which does not flow through this function. "
            "Pass it detached, or call it under no_grad()."
        )


def together(arrays: Mapping[str, ArrayLike]) -> list[Array]:
    """Named arrays on one backend and device, in the dtype that holds them all."""
    if not arrays:
        raise ValueError("Give at least one array.")
    floating = [as_floating(x, name) for name, x in arrays.items()]
    resident = [x for x in floating if not is_host_data(x)]
    dtype = np.result_type(*(precision(x).host for x in resident or floating))
    if any(precision(x).is_complex for x in floating):
        dtype = np.result_type(dtype, np.complex64)
    placement = Placement.of(resident[0]) if resident else None
    leader = send_host_data(np.zeros(1, dtype), placement)
    with backend_of(leader).precision(leader):
        return [following(x, leader, name) for name, x in zip(arrays, floating, strict=True)]


def checked_indices(indices: tuple[ArrayLike, ...], shape: tuple[int, ...]) -> list[np.ndarray]:
    """For each mode, entries from 0 up, all of one shape."""
    arrays = [read(index) if is_array(index) else np.asarray(index) for index in indices]
    if len(arrays) == 1 and arrays[0].shape[-1:] == (len(shape),):
        arrays = list(np.moveaxis(arrays[0], -1, 0))
    if len(arrays) != len(shape):
        raise ValueError(
            f"Give an index for each of the {len(shape)} modes, as in at(i, j, k), or one array "
            f"of shape (cells, {len(shape)})."
        )
    for mode, (index, size) in enumerate(zip(arrays, shape, strict=True)):
        if index.size and index.dtype.kind not in "iu":
            raise TypeError(f"The index for mode {mode} must hold integers, not {index.dtype}.")
        if index.size and not -size <= int(index.min()) <= int(index.max()) < size:
            raise IndexError(f"The index for mode {mode} is out of range: it has size {size}.")
    pairs = zip(np.broadcast_arrays(*arrays), shape, strict=True)
    return [np.asarray(index.astype(np.int64) % size, np.int32) for index, size in pairs]


def _host_floating(x: ArrayLike, name: str) -> np.ndarray:
    try:
        array = np.where(x.mask, np.float32("nan"), x.data) if np.ma.is_masked(x) else np.asarray(x)
    except ValueError as error:
        raise ValueError(
            f"{name} is ragged: its nested lists must have equal lengths. "
            "For slices that differ in their rows, use parafac2."
        ) from error
    if array.dtype.kind == "O" and all(isinstance(v, int | float | np.number) for v in array.flat):
        array = np.array(array.tolist())
    kind, size = array.dtype.kind, array.dtype.itemsize
    if array.dtype.name == "bfloat16":
        return array.astype(np.float32)
    if kind not in "biufc":
        if isinstance(x, Mapping):
            raise TypeError(f"{name} is a dict, which only parafac2 takes. Pass one array.")
        held = "text" if kind in "SUT" else f"values of type {array.dtype}"
        rule = f"{name} must be an array of numbers"
        raise TypeError(f"{rule}, but it holds {held}. Convert it first.")
    if kind == "c":
        return array.astype(np.complex64 if size == 8 else np.complex128, copy=False)
    return array.astype(np.float32 if kind == "f" and size <= 4 else np.float64, copy=False)


def _has_double(placement: Placement) -> bool:
    info = placement.backend.xp.__array_namespace_info__()
    return "float64" in info.dtypes(device=placement.device, kind="real floating")
