"""Handing small work to the host, which is NumPy, and its results back."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import ParamSpec, TypeVar

import numpy as np

from polyad.backend.control import compiled, is_traced, map_arrays
from polyad.backend.costs import HOST, Costs
from polyad.backend.record import Array
from polyad.backend.registry import Placement, backend_of, is_split

P = ParamSpec("P")
T = TypeVar("T")


def costs_of(x: Array) -> Costs:
    """What work on `x` costs."""
    backend = backend_of(x)
    return HOST if backend.on_host(x) else backend.costs(x)


def may_leave(x: Array) -> bool:
    """Whether the host may take over work on `x` from its library."""
    return backend_of(x).host_cells > 0 and not is_traced(x)


def belongs_on_host(x: Array, tensors: int, cells: int) -> bool:
    """Whether whole tensors like `x` are fitted there: they are in its memory, or one is small."""
    backend = backend_of(x)
    is_small = tensors == 1 and cells <= backend.host_cells and not is_split(x)
    return may_leave(x) and (backend.on_host(x) or is_small)


def arrays_in(tree: object) -> list[Array]:
    """The arrays in nested tuples."""
    found: list[Array] = []
    map_arrays(found.append, tree)
    return found


def hosted(tree: T) -> T:
    """`tree` with its arrays in NumPy. Those of one dtype share one wait for the device."""
    return _moved(tree, None)


def sent(tree: T, like: Array) -> T:
    """`tree` with its NumPy arrays beside `like`."""
    return tree if isinstance(like, np.ndarray) else _moved(tree, like)


def by_the_host(function: Callable[P, T]) -> Callable[P, T]:
    """A pure function of a few small arrays, run in NumPy if it may be, and else compiled."""

    def run(*args: P.args, **kwargs: P.kwargs) -> T:
        arrays = arrays_in(args)
        like, cells = arrays[0], sum(math.prod(array.shape) for array in arrays)
        if not (all(map(may_leave, arrays)) and belongs_on_host(like, like.shape[0], cells)):
            return compiled(function)(*args, **kwargs)
        with np.errstate(all="ignore"):
            return sent(function(*hosted(args), **kwargs), like)

    return run


def _moved(tree: T, like: Array | None) -> T:
    groups: dict[object, dict[int, Array]] = {}
    for array in arrays_in(tree):
        if isinstance(array, np.ndarray) == (like is not None) and not is_traced(array):
            groups.setdefault((type(array), array.dtype), {})[id(array)] = array
    copies: dict[int, Array] = {}
    for group in groups.values():
        copies.update(zip(group, _copied([*group.values()], like), strict=True))
    return map_arrays(lambda array: copies.get(id(array), array), tree) if copies else tree


def _copied(arrays: Sequence[Array], like: Array | None) -> list[Array]:
    backend, device = Placement.of(resident := arrays[0] if like is None else like)

    def copy(array: Array) -> Array:
        return backend.to_host(array) if like is None else backend.place(array, device)

    # Joining and cutting would each compile, or copy what the host can already see.
    if len(arrays) == 1 or backend.compiler or backend.on_host(resident):
        return list(map(copy, arrays))
    source = backend_of(arrays[0]).xp
    flat = copy(source.concat([source.reshape(array, (-1,)) for array in arrays]))
    edges = itertools.accumulate((math.prod(array.shape) for array in arrays), initial=0)
    pieces = zip(arrays, itertools.pairwise(edges), strict=True)
    return [backend_of(flat).xp.reshape(flat[a:b], tuple(old.shape)) for old, (a, b) in pieces]
