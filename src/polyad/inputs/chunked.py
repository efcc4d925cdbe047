"""Dask arrays and arrays on disk, as blocks of a size that suits a pass."""

import math
import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from polyad.backend import (
    Array,
    ArrayLike,
    Placement,
    backend_of,
    current_placement,
    is_array,
    known,
    namespace,
    read,
)
from polyad.data import Data
from polyad.data.blocks import Blocks
from polyad.data.chunked import Chunked, WeightedChunks
from polyad.data.passes import Cuts, Piece, one_pass
from polyad.inputs.arrays import as_floating, is_elsewhere
from polyad.inputs.dense import ALL_MISSING, as_boolean
from polyad.inputs.layout import INFINITE, Shape, is_safe
from polyad.inputs.on_disk import OnDisk
from polyad.inputs.packing import packing_of, unpacked
from polyad.inputs.sparse import is_sparse
from polyad.inputs.tensor import Scaling, Tensor
from polyad.kernels.arrays import send
from polyad.kernels.norm import squared_norm
from polyad.system import extras

_LARGE_MAP = 2**26  # bytes, from which a memory map is read in blocks
_SHARE = 4  # a chunk is at most one part in so many of the tensor, and a block of a chunk
_LEAST_ROOM = 2**16  # numbers, below which a small tensor is not cut
_FIRST_MODE_BIAS = 4  # how many times longer another mode must be, to be cut last instead


def is_chunked(x: ArrayLike) -> bool:
    """Whether `x` must not be read whole."""
    if isinstance(x, np.ndarray):
        return isinstance(x, np.memmap) and x.nbytes >= _LARGE_MAP
    is_on_disk = extras.is_instance(x, "zarr", "Array") or extras.is_instance(x, "h5py", "Dataset")
    return is_on_disk or hasattr(x, "__dask_graph__")


def as_dask(x: ArrayLike, own: Shape | None = None) -> ArrayLike:
    """Any array as a Dask array. One on disk is cut along its own chunks."""
    da = extras.need("dask.array", "dask")
    if isinstance(x, da.Array):
        if np.isnan(x.shape).any():
            raise ValueError("The shape of x is not known. Call x.compute_chunk_sizes() first.")
        if is_sparse(x._meta) or not (is_array(x._meta) and hasattr(x._meta, "__array_function__")):
            kind = type(x._meta).__name__
            raise TypeError(f"The chunks of x are {kind}. Make them NumPy or CuPy arrays.")
        filled = tuple(tuple(filter(None, sizes)) for sizes in x.chunks)
        return x.rechunk(filled, method="tasks")  # filtering leaves empty chunks
    stored = OnDisk(x)
    chunks, _ = _block_shape(stored.shape, own or stored.chunks, _room(stored) // _SHARE)
    return da.from_array(stored, chunks, name=False, meta=np.empty((0,) * x.ndim, stored.dtype))


@contextmanager
def opened_chunks(x: ArrayLike, mask: ArrayLike, beside: Array | None) -> Iterator[Tensor]:
    """`x` as data. Passes run where the blocks live, and the rest of the fit in NumPy."""
    data, scale = _as_data(x := unpacked(as_dask(x), packing_of(x)), mask)
    beside = beside if isinstance(x._meta, np.ndarray) else x._meta
    destination = current_placement() if beside is None else Placement.of(beside)
    with backend_of(data.like).precision(data.like):
        yield Tensor(data, Scaling(scale, None, (), destination), None, chunks=x.chunks)


def mapped(data: Any, function: Callable[..., Array], *more: object) -> Data:
    """Chunked data with a function of each of its cells in place of that cell."""
    return _as_data(_mapped(data.blocks.array, function, *more), None)[0]


def _as_data(x: ArrayLike, mask: ArrayLike) -> tuple[Data, np.ndarray | None]:
    """The kind of data for a Dask array, after one pass, and what it was divided by."""
    x = x.map_blocks(_where_it_lives, as_floating, "x", meta=as_floating(x._meta, "x"))
    if mask is not None:
        x = _mapped(x, _hide, _like(mask, x))
    room = _room(x)
    chunks, lead = _block_shape(x.shape, x.chunksize, room // _SHARE)
    if chunks != x.chunksize and isinstance(x._meta, np.ndarray):  # or it could join two devices
        x = x.rechunk(chunks, method="tasks")
    (squares, *observed), scale = one_pass(x, _survey), None
    if not (count := observed[0].sum()):
        raise ValueError(ALL_MISSING)
    if not is_safe(squares):
        meta = np.empty((0,) * x.ndim, squares.dtype)
        peak = x.map_blocks(_where_it_lives, _peak, chunks=(1,) * x.ndim, meta=meta).max().compute()
        scale = np.array([peak or 1], squares.dtype)
        if np.isinf(scale):
            raise ValueError(INFINITE)
        x = _mapped(x, operator.truediv, scale[0])
        squares = one_pass(x, _survey)[0]
    axes = tuple(range(x.ndim))
    if count == x.size:
        return Chunked(Blocks(x, lead, room), axes, squares), scale
    target = Chunked(Blocks(_mapped(x, _filled), lead, room), axes, squares)
    holed = Blocks(x, lead, room, tuple(counts.astype(squares.dtype) for counts in observed))
    weights = Chunked(holed, axes, np.full_like(squares, count))
    return WeightedChunks(target, weights, squares * float(x.size / count), squares), scale


def _room(x: ArrayLike) -> int:
    """How many numbers Dask likes a chunk to have, but at most a share of the tensor."""
    dask = extras.need("dask", "dask")
    liked = dask.utils.parse_bytes(dask.config.get("array.chunk-size"))
    share = max(math.prod(x.shape) // _SHARE, _LEAST_ROOM)
    return int(min(liked // max(x.dtype.itemsize, 4), share))


def _block_shape(shape: Shape, own: Shape, cells: int) -> tuple[Shape, int]:
    """Multiples of the chunks `own` with up to so many cells, and the mode that is cut last."""
    slabs = [math.prod(shape) // size * chunk for size, chunk in zip(shape, own, strict=True)]
    able = [m for m, slab in enumerate(slabs) if slab <= max(cells, math.prod(own))]
    lengths = [shape[0] * _FIRST_MODE_BIAS, *shape[1:]]
    lead = max(able or range(len(shape)), key=lambda mode: lengths[mode])
    block = list(own)
    for mode in sorted(range(len(shape)), key=lambda mode: (mode == lead, -mode)):
        others = math.prod(block) // own[mode]
        fitting = own[mode] * max(cells // math.prod(block), 1)
        block[mode] = shape[mode] if others * shape[mode] <= cells else min(fitting, shape[mode])
    return tuple(block), lead


def _like(mask: ArrayLike, x: ArrayLike) -> ArrayLike:
    da = extras.need("dask.array", "dask")
    if not is_chunked(mask):
        mask = da.from_array(read(mask) if is_array(mask) else np.asarray(mask), name=False)
    mask = as_dask(mask)
    sizes = zip(mask.shape, x.shape, strict=True)
    if mask.ndim != x.ndim or any(own not in (1, size) for own, size in sizes):
        raise ValueError(f"mask has shape {mask.shape}, but x has shape {x.shape}.")
    return da.broadcast_to(mask, x.shape).rechunk(x.chunks, method="tasks")


def _mapped(x: ArrayLike, function: Callable[..., Array], *more: object) -> ArrayLike:
    return x.map_blocks(_where_it_lives, function, *more, meta=x._meta)


def _where_it_lives(block: Array, function: Callable[..., Array], *more: object) -> Array:
    with backend_of(block).precision(block):
        return function(block, *more)


def _hide(block: Array, mask: Array) -> Array:
    mask = send(read(mask), block) if is_elsewhere(mask, block) else mask
    return namespace(block).where(as_boolean(mask), block, np.nan)


def _filled(block: Array) -> Array:
    xp = namespace(block)
    return xp.where(xp.isnan(block), 0, block)


def _peak(block: Array) -> np.ndarray:
    return np.asarray(read(abs(_filled(block)).max(keepdims=True)))


def _survey(block: Array, cuts: Cuts) -> list[Piece]:
    """The squared norm, and for each mode how many cells of each slice are observed."""
    xp, squares, axes = namespace(block), squared_norm(block[None]), range(block.ndim)
    counts = [np.full(size, block.size // size) for size in block.shape]
    if known(xp.isnan(squares[0])):
        seen, squares = ~xp.isnan(block), squared_norm(_filled(block)[None])
        counts = [seen.sum(tuple(a for a in axes if a != axis)) for axis in axes]
    by_slice = (Piece(each, {0: cut}) for each, cut in zip(counts, cuts, strict=True))
    return [Piece(squares), *by_slice]
