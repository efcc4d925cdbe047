"""The matricised tensor times Khatri–Rao product, without unfolding or the whole product.

Passes are shared between modes (Phan, Tichavský and Cichocki 2013a) and between sweeps
(Ma and Solomonik 2021).
"""

from collections.abc import Callable, Iterator, Sequence

from polyad.backend import Array, backend_of, costs_of, kernel, namespace
from polyad.kernels.arrays import conj
from polyad.kernels.plan import plan_passes
from polyad.kernels.products import around, khatri_rao, matmul


def mttkrps(tensor: Array, factor: Callable[[int], Array], axes: Sequence[int]) -> Iterator[Array]:
    """Yield the MTTKRP ``(starts, rank, size)`` of each of `axes`, sharing passes between them.

    ``factor(axis)`` gives that axis's rows ``(starts, rank, size)``, which enter conjugated.
    After each result the caller may change the factor of that axis, and of no other.
    """
    xp = namespace(tensor)
    batch, shape = tensor.shape[0], tuple(tensor.shape[1:])
    starts, rank, _ = factor(0 if axes[0] else 1).shape
    inner_runs = backend_of(tensor).fast_batched_product
    passes = plan_passes(shape, tuple(axes), starts * rank, inner_runs, costs_of(tensor))
    views = {run: around(tensor, *run) for run in {step[:2] for step in passes}}
    for start, stop, serves in passes:
        rows = conj(khatri_rao([factor(axis) for axis in range(start, stop)]))
        partial = contract(views[start, stop], xp.reshape(rows, (batch, -1, rows.shape[-1])))
        partial = xp.reshape(partial, (starts, rank, *shape[:start], *shape[stop:]))
        kept = [*range(start), *range(stop, len(shape))]
        del rows
        for axis in serves:
            others = [None if other == axis else factor(other) for other in kept]
            yield contract_components(partial, others) if len(kept) > 1 else partial
        del partial  # or two would be alive during the next pass


@kernel("mttkrp")
def contract(view: Array, rows: Array) -> Array:
    """One pass over a tensor, which is nearly all the work of an MTTKRP.

    ``view (batch, before, within, after)`` and ``rows (batch, columns, within)`` give
    ``(batch, columns, before, after)``.
    """
    if view.shape[1] == 1:
        return matmul(rows, view[:, 0, ...])[:, :, None, :]
    if view.shape[3] == 1:
        return matmul(rows, view[..., 0].mT)[..., None]
    return namespace(view).permute_dims(rows[:, None, ...] @ view, (0, 2, 1, 3))


def contract_components(partial: Array, factors: Sequence[Array | None]) -> Array:
    """Contract each component's own tensor with its own vectors, on all axes but one.

    `partial` is ``(starts, rank, *sizes)``, and `factors` has None for the axis to keep.
    """
    xp = namespace(partial)
    keep = [rows is None for rows in factors].index(True)
    if after := factors[keep + 1 :]:
        vectors = conj(khatri_rao(after))[..., None]
        if partial.ndim > 4:
            partial = xp.reshape(partial, (*partial.shape[:2], -1, vectors.shape[2]))
        partial = (partial @ vectors)[..., 0]
    if before := factors[:keep]:
        vectors = conj(khatri_rao(before))[..., None, :]
        if partial.ndim != 4:
            partial = xp.reshape(partial, (*partial.shape[:2], vectors.shape[3], -1))
        partial = (vectors @ partial)[..., 0, :]
    return partial
