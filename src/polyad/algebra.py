"""Multilinear algebra (Kolda and Bader 2009) on arrays of any backend.

Unfolding is in C order, as in TensorLy. Host data goes to the backend that is set, and arguments
on different backends follow the first that has one of its own.
"""

import functools
import math
from collections.abc import Sequence
from contextlib import AbstractContextManager

import numpy as np

from polyad.backend import Array, ArrayLike, backend_of, compiled, current_placement, namespace
from polyad.data import Dense
from polyad.inputs.arrays import as_floating, is_host_data, together
from polyad.inputs.layout import in_memory_order, in_safe_range, sum_of_squares
from polyad.inputs.opening import opened
from polyad.inputs.tensor import Scaling
from polyad.kernels import products
from polyad.kernels.factorisations import svd
from polyad.kernels.mttkrp import mttkrps
from polyad.kernels.svd import hidden_at_rank
from polyad.system.checks import mode_index, whole_number

__all__ = [
    "fold",
    "khatri_rao",
    "mode_product",
    "mttkrp",
    "norm",
    "outer",
    "truncated_svd",
    "unfold",
]


def unfold(x: ArrayLike, mode: int) -> Array:
    """The matrix ``(size of mode, product of the other sizes)``, in the dtype of `x`.

    >>> unfold(np.arange(8).reshape(2, 2, 2), 1)
    array([[0, 1, 4, 5],
           [2, 3, 6, 7]])
    """
    x = _placed(x)
    xp, mode = namespace(x), mode_index(mode, x.ndim)
    others = [axis for axis in range(x.ndim) if axis != mode]
    shape = x.shape[mode], math.prod(x.shape[axis] for axis in others)
    with _precision(x):
        return xp.reshape(xp.permute_dims(x, (mode, *others)), shape)


def fold(matrix: ArrayLike, mode: int, shape: Sequence[int]) -> Array:
    """The tensor of this `shape` whose unfolding along `mode` is `matrix`."""
    matrix = _placed(matrix)
    xp, mode = namespace(matrix), mode_index(mode, len(shape))
    others = [*shape[:mode], *shape[mode + 1 :]]
    _expect(matrix, (shape[mode], math.prod(others)), "matrix")
    with _precision(matrix):
        moved = xp.reshape(matrix, (shape[mode], *others))
        return xp.permute_dims(moved, (*range(1, mode + 1), 0, *range(mode + 1, len(shape))))


def mode_product(x: ArrayLike, matrix: ArrayLike, mode: int) -> Array:
    """Multiply `x` along `mode` by `matrix` ``(new size, size)``. A vector removes the mode."""
    x, matrix = together({"x": x, "matrix": matrix})
    mode = mode_index(mode, x.ndim)
    _expect(matrix, (*matrix.shape[:-1][:1], x.shape[mode]), "matrix")
    with _precision(x):
        return _mode_product(x, matrix, mode)


def khatri_rao(matrices: Sequence[ArrayLike]) -> Array:
    """The Kronecker product of matching columns: ``(product of the sizes, rank)``.

    >>> khatri_rao([[[1], [2]], [[1], [10]]]).T
    array([[ 1., 10.,  2., 20.]])
    """
    arrays = together({f"matrices[{k}]": matrix for k, matrix in enumerate(matrices)})
    for k, matrix in enumerate(arrays):
        _expect(matrix, (*matrix.shape[:1], arrays[0].shape[-1]), f"matrices[{k}]")
    with _precision(arrays[0]):
        return _khatri_rao(tuple(arrays))


def outer(arrays: Sequence[ArrayLike]) -> Array:
    """The outer product of vectors or tensors, with all their modes in order."""
    placed = together({f"arrays[{k}]": array for k, array in enumerate(arrays)})
    with _precision(placed[0]):
        return functools.reduce(lambda a, b: a[(..., *[None] * b.ndim)] * b, placed)


def mttkrp(x: ArrayLike, factors: Sequence[ArrayLike], mode: int) -> Array:
    """``unfold(x, mode) @ conj(khatri_rao(the other factors))``, without forming either.

    `factors` has a matrix ``(size, rank)`` for each mode; that of `mode` itself is not read.
    """
    mode = mode_index(mode, len(factors))
    others = {k: factor for k, factor in enumerate(factors) if k != mode}
    x, *arrays = together({"x": x} | {f"factors[{k}]": factor for k, factor in others.items()})
    if x.ndim != len(factors) or x.ndim < 2:
        raise ValueError(f"x has {x.ndim} modes, but there are {len(factors)} factors.")
    for k, factor in zip(others, arrays, strict=True):
        _expect(factor, (x.shape[k], arrays[0].shape[-1]), f"factors[{k}]")
    with _precision(x):
        return _mttkrp(*in_memory_order(x, 0), (*arrays[:mode], None, *arrays[mode:]), mode)


def norm(x: ArrayLike) -> Array:
    """The Frobenius norm, as a 0-d array. It keeps its digits on large or extreme input."""
    [x] = together({"x": x})
    with _precision(x):
        values, _ = in_memory_order(x, 0)
        _, squares, scale = in_safe_range(values, sum_of_squares(values))
        root = namespace(x).sqrt(squares)
        return (root if scale is None else root * scale)[0]


def truncated_svd(matrix: ArrayLike, rank: int) -> tuple[Array, Array, Array]:
    """The leading singular triplets ``u (m, rank), s (rank,), vh (rank, n)`` of a matrix."""
    rank = whole_number(rank, "rank")
    with opened(matrix, dense_for="truncated_svd") as tensor:
        shape = tensor.data.shape
        if len(shape) != 2 or rank > min(shape):
            raise ValueError(f"rank={rank} needs a matrix at least that large, not shape {shape}.")
        data = tensor.complete("truncated_svd", "Remove NaN first.")
        return _truncated_svd(Dense.of(data), tensor.scaling, rank)


def _placed(x: ArrayLike) -> Array:
    if not is_host_data(x):
        return x
    backend, device = current_placement()
    return backend.place(as_floating(x, "x") if np.ma.is_masked(x) else np.asarray(x), device)


def _precision(x: Array) -> AbstractContextManager[object]:
    return backend_of(x).precision(x)


def _expect(array: Array, shape: tuple[int, ...], name: str) -> None:
    if tuple(array.shape) != shape:
        raise ValueError(f"{name} has shape {tuple(array.shape)}, but must have shape {shape}.")


@compiled
def _mode_product(x: Array, matrix: Array, mode: int) -> Array:
    xp = namespace(x)
    values, axes = in_memory_order(x, 0)
    result = products.mode_product(values, xp.reshape(matrix, (1, -1, x.shape[mode])), axes[mode])
    result = xp.permute_dims(result[0, ...], axes)
    return xp.squeeze(result, axis=mode) if matrix.ndim == 1 else result


@compiled
def _khatri_rao(matrices: tuple[Array, ...]) -> Array:
    return products.khatri_rao([matrix.mT for matrix in matrices]).mT


@compiled
def _mttkrp(values: Array, axes: tuple[int, ...], factors: tuple[Array, ...], mode: int) -> Array:
    results = mttkrps(values, lambda axis: factors[axes.index(axis)].mT[None, ...], [axes[mode]])
    return next(results)[0, ...].mT


@compiled
def _truncated_svd(data: Dense, scaling: Scaling, rank: int) -> tuple[Array, Array, Array]:
    basis = data.leading_vectors(0, rank, hidden_at_rank(rank)).vectors
    rotation, values, right = svd(data.project([basis, None]).in_mode_order())
    u, s, vh = map(scaling.unbatched, (basis.mT @ rotation, scaling.restored(values), right))
    return u, s, vh
