"""One pass over a Dask array: a function of each block, and the sums of what it returns."""

import functools
import itertools
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from polyad.backend import Array, backend_of, hosted

Cuts = tuple[slice, ...]
"""For each mode, the entries that a block holds."""


class Piece(NamedTuple):
    """A block's share of a result. `place` says where it goes along axes that it does not fill."""

    values: Array
    place: Mapping[int, slice] = {}


def one_pass(array: Any, job: Callable[[Array, Cuts], Iterable[Piece]]) -> list[np.ndarray]:
    """The results of which ``job(block, cuts)`` gives a piece each.

    Each job runs on its block's device, and only its pieces go to the host. They are added in a
    fixed order, so a block that is done again changes nothing.
    """
    from dask.delayed import delayed

    edges = [list(itertools.accumulate(sizes, initial=0)) for sizes in array.chunks]
    shared = delayed(functools.partial(_Sums.of, job, edges), traverse=False)  # sent only once
    meta = np.empty((0,) * array.ndim, object)
    cells = array.map_blocks(_run, shared, chunks=(1,) * array.ndim, meta=meta)
    return list(cells.sum(dtype=object, keepdims=True, split_every=4).compute().item().results())


def _run(block: Array, task: Callable[..., "_Sums"], block_id: Any = None) -> np.ndarray:
    return np.full((1,) * block.ndim, task(block, block_id), object)


class _Sums:
    """Pieces, by the number of their result and their first corner in it."""

    def __init__(self, pieces: dict[tuple[int, tuple[int, ...]], np.ndarray]) -> None:
        self.pieces = pieces

    @classmethod
    def of(cls, job: Any, edges: list[list[int]], block: Array, place: Any) -> "_Sums":
        cuts = tuple(slice(*each[k : k + 2]) for each, k in zip(edges, place, strict=True))
        pieces = {}
        with backend_of(block).precision(block):
            for number, (values, along) in enumerate(hosted(tuple(job(block, cuts)))):
                corner = (along[axis].start if axis in along else 0 for axis in range(values.ndim))
                pieces[number, tuple(corner)] = values
        return cls(pieces)

    def __add__(self, other: "_Sums") -> "_Sums":
        ours, theirs = self.pieces, other.pieces
        return _Sums(ours | theirs | {key: ours[key] + theirs[key] for key in ours.keys() & theirs})

    def results(self) -> Iterable[np.ndarray]:
        for _, keys in itertools.groupby(sorted(self.pieces), lambda key: key[0]):
            pieces = [(key[1], self.pieces[key]) for key in keys]
            last_corner, last = pieces[-1]
            result = np.empty(np.add(last_corner, last.shape), last.dtype)
            for corner, piece in pieces:
                result[tuple(map(slice, corner, np.add(corner, piece.shape)))] = piece
            yield result
