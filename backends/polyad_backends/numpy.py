"""NumPy. On small arrays its calls cost more than their arithmetic, so these make fewer."""

import functools
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import Any

import numpy as np

from polyad.backend import Array, Backend
from polyad.kernels.arrays import precision
from polyad.kernels.isotonic import rising_prefixes
from polyad.kernels.mttkrp import contract

# NumPy, with methods in place of the functions that only wrap them.
xp = ModuleType("numpy")
vars(xp).update(
    vars(np),
    reshape=lambda x, shape: x.reshape(shape),
    permute_dims=lambda x, axes: x.transpose(axes),
    flip=lambda x, axis: x[(slice(None),) * axis + (slice(None, None, -1),)],
    stack=lambda arrays, axis=0: np.stack(arrays, axis) if axis else np.array(arrays),
    all=lambda x, **options: x.all(**options),
    any=lambda x, **options: x.any(**options),
    max=lambda x, **options: x.max(**options),
    min=lambda x, **options: x.min(**options),
    sum=lambda x, **options: x.sum(**options),
)


_PIECE = 12_000  # cells, of which several arrays fit in the cache and none needs fresh pages
_WORTH_COMPILING = 3e5  # pairs of entries in an isotonic regression, which take some 3 ms


@functools.lru_cache(maxsize=8)
def _regularisers(rank: int, dtype: np.dtype[Any]) -> tuple[Array, Array]:
    identity = np.eye(rank, dtype=dtype)
    limits = precision(identity)
    return 1 + identity * limits.ridge, identity * limits.tiny


@functools.cache
def _cholesky_solver(dtype: np.dtype[Any]) -> Any:
    from scipy.linalg import get_lapack_funcs

    return get_lapack_funcs("posv", dtype=dtype)


def _solve(gram: Array, rhs: Array) -> Array:
    rank, columns = rhs.shape[-2:]
    scale, shift = _regularisers(rank, gram.dtype)
    if (
        columns == 1
        and rank <= 16
        and rhs.size >= 24 * rank**2 + 100
        and gram.shape[:-2] == rhs.shape[:-2]
    ):
        return _solve_side_by_side(gram, rhs, scale[0, 0], shift[0, 0])
    gram = gram * scale
    gram += shift
    # SciPy has its own BLAS threads, which fight NumPy's: keep to sizes that use only one.
    if gram.shape[:-2] == (1,) and rank * columns < 1000 and rank < 64:
        _, solution, failed = _cholesky_solver(gram.dtype)(gram[0], rhs[0], True)
        if not failed:
            return solution[None].copy()  # in C order, like the arrays that it will meet
    # LAPACK's triangular solves are much slower than a product once there are many columns.
    return np.linalg.inv(gram) @ rhs if columns > 2 * rank else np.linalg.solve(gram, rhs)


def _solve_side_by_side(gram: Array, rhs: Array, scale: Any, shift: Any) -> Array:
    """Many tiny systems, by elimination with the systems along the last axis.

    LAPACK would spend most of its time on being called.
    """
    rank = rhs.shape[-2]
    matrices, sides = gram.reshape(-1, rank, rank), rhs.reshape(-1, rank)
    solution, step = np.empty(sides.shape, np.result_type(gram, rhs)), 2**16 // rank**2
    for first in range(0, len(sides), step):
        rows = matrices[first : first + step].transpose(1, 2, 0).astype(solution.dtype, order="C")
        side = sides[first : first + step].T.astype(solution.dtype, order="C")
        diagonal = rows.reshape(rank * rank, -1)[:: rank + 1]
        floors = diagonal.real * (scale - 1) + shift
        diagonal += floors
        for k in range(rank):
            inverse = 1 / np.maximum(rows[k, k].real, floors[k])  # rounding may eat a pivot
            rows[k, k + 1 :] *= inverse
            side[k] *= inverse
            side[k + 1 :] -= rows[k + 1 :, k] * side[k]
            rows[k + 1 :, k + 1 :] -= rows[k + 1 :, k, None] * rows[k, k + 1 :]
        for k in range(rank - 1, 0, -1):
            side[:k] -= rows[:k, k] * side[k]
        solution[first : first + step] = side.T
    return solution.reshape(rhs.shape)


def _solve_square(matrix: Array, rhs: Array) -> Array:
    try:
        return np.linalg.solve(matrix, rhs)
    except np.linalg.LinAlgError:  # one start that diverges must not end the whole batch
        return np.linalg.pinv(np.nan_to_num(matrix, posinf=0, neginf=0)) @ rhs


def _inner(a: Array, b: Array) -> Array:
    if len(a) == 1 == len(b):
        return np.array([np.vdot(a, b).real])
    return np.vecdot(a.reshape(len(a), -1), b.reshape(len(b), -1)).real


def _contract(view: Array, rows: Array) -> Array:
    _, before, within, after = view.shape
    if view.size < 2**18 or rows.shape[1] > 32 or (within < 1024 and 1 in (before, after)):
        return contract.__wrapped__(view, rows)  # type: ignore[attr-defined]
    # With few columns OpenBLAS is faster with the tensor on the left, even after a transposition.
    if after == 1:
        return np.ascontiguousarray((view[..., 0] @ rows.mT).mT)[..., None]
    return np.ascontiguousarray((view.mT @ rows.mT[:, None]).mT).transpose(0, 2, 1, 3)


def _sparse(name: str) -> Any:
    """A function that loads Numba only when it is called."""
    return lambda *given: getattr(import_module("polyad_backends.numpy_sparse"), name)(*given)


def _cellwise(first: Array, formula: Any, *others: Array) -> Any:
    arrays = first, *others
    if first.size < 8 * _PIECE or any(a.shape != first.shape for a in others):
        return formula(*arrays)
    flat = [a.reshape(-1) for a in arrays]
    results = [np.empty(first.size, each.dtype) for each in formula(*(a[:1] for a in flat))]
    for start in range(0, first.size, _PIECE):
        piece = slice(start, start + _PIECE)
        for result, values in zip(results, formula(*(a[piece] for a in flat)), strict=True):
            result[piece] = values
    return tuple(result.reshape(first.shape) for result in results)


def _isotonic(values: Array, weights: Array, nonnegative: bool) -> Any:
    if values.size * values.shape[1] < _WORTH_COMPILING or not find_spec("numba"):
        return rising_prefixes.__wrapped__(values, weights, nonnegative)  # type: ignore[attr-defined]
    loop = import_module("polyad_backends.numpy_isotonic").rising_prefixes
    return loop(np.ascontiguousarray(values), np.ascontiguousarray(weights), nonnegative)


def _find_device(device: Any) -> str:
    if device is not None and str(device) != "cpu":
        raise ValueError(
            f"NumPy has no device {device!r}: it runs on 'cpu' only. "
            "For a GPU, use the 'torch', 'jax' or 'cupy' backend."
        )
    return "cpu"


BACKEND = Backend(
    name="numpy",
    xp=xp,
    array_type=(np.ndarray, np.generic),
    kernels={
        "at_least": np.maximum,
        "by_entry": functools.partial(np.einsum, "bpqe,bqe->bpe"),
        "cellwise": _cellwise,
        "inner": _inner,
        "isotonic": _isotonic,
        "lu": _solve_square,
        "mttkrp": _contract,
        "sign": np.sign,
        "solve": _solve,
        "scatter": _sparse("scatter"),
        "sparse_mttkrp": _sparse("product_sums"),
        "sparse_projection": _sparse("outer_sums"),
        "sparse_values": _sparse("cp_values"),
    },
    sparse_context=_sparse("fitting"),
    find_device=_find_device,
    from_host=lambda x, device: x,
    to_host=np.asarray,
    on_host=lambda x: True,
    strides=lambda x: x.strides,
    contiguous=lambda x: np.require(x, requirements=("C", "A")),
)
