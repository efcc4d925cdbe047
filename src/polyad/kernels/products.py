"""Products of tensors with matrices, on views where the layout allows."""

import math
from collections.abc import Sequence

from polyad.backend import Array, costs_of, kernel, namespace
from polyad.kernels.arrays import full

MOST_PARTS = 32  # into which work is cut, so that compiled code can unroll the loop


@kernel("matmul")
def matmul(a: Array, b: Array) -> Array:
    """``a @ b`` for two batches of matrices, of which one may be too large to copy."""
    return a @ b


def around(tensor: Array, start: int, stop: int) -> Array:
    """A view ``(batch, before, within, after)`` that merges the axes around ``[start, stop)``.

    Axes are counted after the batch axis.
    """
    batch, *shape = tensor.shape
    sizes = math.prod(shape[:start]), math.prod(shape[start:stop]), math.prod(shape[stop:])
    return namespace(tensor).reshape(tensor, (batch, *sizes))


def unfolded(tensor: Array, axis: int) -> Array:
    """The unfoldings ``(batch, size, the rest)``: a view along an outer axis, else a copy."""
    xp, view = namespace(tensor), around(tensor, axis, axis + 1)
    if view.shape[3] == 1:
        return view[..., 0].mT
    return xp.reshape(xp.permute_dims(view, (0, 2, 1, 3)), (view.shape[0], view.shape[2], -1))


def slice_sums(tensor: Array, axis: int) -> Array:
    """``(batch, size)``. Products are several times faster than sums over outer axes."""
    xp, view = namespace(tensor), around(tensor, axis, axis + 1)
    _, before, size, after = view.shape
    if before > 1:
        view = full((1, before), 1, view) @ xp.reshape(view, (-1, before, size * after))
    return (xp.reshape(view, (-1, size, after)) @ full((after, 1), 1, view))[..., 0]


def mode_product(tensor: Array, matrix: Array, axis: int) -> Array:
    """Apply `matrix` ``(batch, new size, size)`` along one axis of `tensor`."""
    view = around(tensor, axis, axis + 1)
    _, before, _, after = view.shape
    if before == 1:
        result = matmul(matrix, view[:, 0, ...])
    elif after == 1:
        result = matmul(view[..., 0], matrix.mT)
    else:
        result = matrix[:, None, ...] @ view
    shape = (*tensor.shape[1 : axis + 1], matrix.shape[1], *tensor.shape[axis + 2 :])
    return namespace(tensor).reshape(result, (result.shape[0], *shape))


def mode_products(tensor: Array, matrices: Sequence[Array | None]) -> Array:
    """Apply a matrix along each axis that has one, in the order that keeps results smallest."""
    last = len(matrices) - 1
    growth = {a: m.shape[1] / m.shape[2] for a, m in enumerate(matrices) if m is not None}
    # An outer axis takes one large product, an inner one many small ones.
    for axis in sorted(growth, key=lambda a: growth[a] * (1 if a in (0, last) else 2)):
        tensor = mode_product(tensor, matrices[axis], axis)
    return tensor


def khatri_rao(factors: Sequence[Array]) -> Array:
    """The Kronecker product of matching rows: ``(..., rank, product of the sizes)``."""
    result = factors[0]
    for factor in factors[1:]:
        outer = result[..., None] * factor[..., None, :]
        result = namespace(outer).reshape(outer, (*outer.shape[:-2], -1))
    return result


def sum_of_outer_products(factors: Sequence[Array]) -> Array:
    """The tensor of a CP model, by one product of two balanced Khatri–Rao halves."""
    shape = [factor.shape[-1] for factor in factors]
    split = min(range(1, len(shape)), key=lambda k: math.prod(shape[:k]) + math.prod(shape[k:]))
    matrix = matmul(khatri_rao(factors[:split]).mT, khatri_rao(factors[split:]))
    return namespace(matrix).reshape(matrix, (matrix.shape[0], *shape))


def blocks(size: int, cells: int, like: Array) -> list[slice]:
    """Slices of an axis that cut an array of `cells` cells into pieces small beside it."""
    step = math.ceil(size / min(math.ceil(cells / costs_of(like).piece), MOST_PARTS))
    return [slice(start, min(start + step, size)) for start in range(0, size, step)]


def doublings(size: int) -> list[int]:
    """The steps 1, 2, 4, … with which a scan covers `size` entries."""
    return [2**k for k in range(math.ceil(math.log2(size)))]
