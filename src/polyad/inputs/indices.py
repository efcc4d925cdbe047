"""The cells at which a model's values are asked for."""

from typing import Any

import numpy as np

from polyad.backend import is_array, read


def checked_indices(indices: tuple[Any, ...], shape: tuple[int, ...]) -> list[np.ndarray]:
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
