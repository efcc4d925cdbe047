"""The batch axis, which holds every start of every tensor: ``tensors × starts`` rows.

An array with a single row is shared by the whole batch, and is never copied out.
"""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from polyad.backend import Array, compiled, first_array, map_arrays, namespace
from polyad.backend.moving import arrays_in
from polyad.kernels.arrays import choose, send

T = TypeVar("T")
Blocks = tuple[Array, ...]
"""The factors and cores of a batch of starts, with None for a mode that is left whole."""


def take_starts(tree: T, rows: Array) -> T:
    """Some rows of every array in `tree`."""
    if all(array.shape[0] == 1 for array in arrays_in(tree)):
        return tree
    return _take(tree, send(rows, first_array(tree)) if isinstance(rows, np.ndarray) else rows)


def choose_starts(flags: Array, if_true: T, if_false: T) -> T:
    """For each start, its rows of one tree of arrays or of the other."""
    return map_arrays(lambda a, b: choose(flags, a, b), if_true, if_false)


def for_each_start(tree: T, starts: int) -> T:
    """Arrays that have a row per tensor, with that row repeated for each of its starts."""
    if starts == 1:
        return tree
    return map_arrays(lambda a: a if a.shape[0] == 1 else _copies(a, 1, starts), tree)


def for_each_tensor(tree: T, tensors: int) -> T:
    """Arrays that have a row per start, with all those rows repeated for each tensor."""
    return tree if tensors == 1 else map_arrays(lambda a: _copies(a, 0, tensors), tree)


@compiled
def side_by_side(kinds: Sequence[T], tensors: int) -> T:
    """Several batches of starts for the same tensors, as one."""

    def join(*parts: Array) -> Array:
        xp, shape = namespace(parts[0]), parts[0].shape[1:]
        joined = xp.concat([xp.reshape(part, (tensors, -1, *shape)) for part in parts], axis=1)
        return xp.reshape(joined, (-1, *shape))

    return map_arrays(join, *kinds) if len(kinds) > 1 else kinds[0]


@compiled
def _take(tree: T, rows: Array) -> T:
    return map_arrays(lambda a: a if a.shape[0] == 1 else namespace(a).take(a, rows, axis=0), tree)


@compiled
def _copies(array: Array, axis: int, count: int) -> Array:
    xp = namespace(array)
    array = xp.expand_dims(array, axis=axis)
    shape = (*array.shape[:axis], count, *array.shape[axis + 1 :])
    return xp.reshape(xp.broadcast_to(array, shape), (-1, *shape[2:]))
