"""The matricised tensor times Khatri–Rao product, without unfolding or the whole product."""

import math
from collections.abc import Callable, Iterator, Sequence

from polyad.backend import Array, backend_of, kernel, namespace
from polyad.kernels.arrays import conj
from polyad.kernels.plan import plan_passes
from polyad.kernels.products import around, khatri_rao


def mttkrps(tensor: Array, factor: Callable[[int], Array], axes: Sequence[int]) -> Iterator[Array]:
    """Yield the MTTKRP ``(starts, rank, size)`` of each of `axes`, sharing passes between them.

    ``factor(axis)`` gives that axis's rows ``(starts, rank, size)``, which enter conjugated.
    After each result the caller may change the factor of that axis, and of no other.
    """
    xp = namespace(tensor)
    shape = tuple(tensor.shape[1:])
    starts, rank, _ = factor(0 if axes[0] else 1).shape
    inner_runs = backend_of(tensor).fast_batched_product
    for start, stop, serves in plan_passes(shape, tuple(axes), starts * rank, inner_runs):
        rows = conj(khatri_rao([factor(axis) for axis in range(start, stop)]))
        rows = xp.reshape(rows, (tensor.shape[0], -1, rows.shape[-1]))
        partial = contract(around(tensor, start, stop), rows)
        partial = xp.reshape(partial, (starts, rank, *shape[:start], *shape[stop:]))
        kept = [*range(start), *range(stop, len(shape))]
        del rows
        for axis in serves:
            others = [None if other == axis else factor(other) for other in kept]
            yield contract_components(partial, others)
        del partial  # or two would be alive during the next pass


@kernel("mttkrp")
def contract(view: Array, rows: Array) -> Array:
    """One pass over a tensor, which is nearly all the work of an MTTKRP.

    ``view (batch, before, within, after)`` and ``rows (batch, columns, within)`` give
    ``(batch, columns, before, after)``.
    """
    if view.shape[1] == 1:
        return (rows @ view[:, 0, ...])[:, :, None, :]
    if view.shape[3] == 1:
        return (rows @ view[..., 0].mT)[..., None]
    return namespace(view).permute_dims(rows[:, None, ...] @ view, (0, 2, 1, 3))


def contract_components(partial: Array, factors: Sequence[Array | None]) -> Array:
    """Contract each component's own tensor with its own vectors, on all axes but one.

    `partial` is ``(starts, rank, *sizes)``, and `factors` has None for the axis to keep.
    """
    xp = namespace(partial)
    starts, rank, *sizes = partial.shape
    keep = next(axis for axis, rows in enumerate(factors) if rows is None)
    before, after = factors[:keep], factors[keep + 1 :]
    if after:
        matrices = xp.reshape(partial, (starts, rank, -1, math.prod(sizes[keep + 1 :])))
        partial = (matrices @ conj(khatri_rao(after))[..., None])[..., 0]
    if before:
        matrices = xp.reshape(partial, (starts, rank, -1, sizes[keep]))
        partial = (conj(khatri_rao(before))[..., None, :] @ matrices)[..., 0, :]
    return partial
