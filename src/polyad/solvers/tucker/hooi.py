"""Higher-order orthogonal iteration: each basis in turn becomes the best for the others."""

from collections.abc import Iterator, Sequence

from polyad.backend import Array, namespace
from polyad.data.dense import Dense
from polyad.kernels.arrays import total
from polyad.kernels.norm import squared_norm
from polyad.kernels.svd import hidden_at_rank
from polyad.solvers.stopping import Report
from polyad.solvers.tucker.hosvd import Projection, mode_order, only, ranks_of


def sweep(data: Dense, state: Projection, count: int) -> tuple[Projection, Report]:
    """Update every basis in turn, `count` times."""
    xp = namespace(data.energy)
    bases = list(state.bases)
    modes = mode_order(data.shape, ranks_of(bases))
    gains = []
    for _ in range(count):
        by_mode = []
        for mode, partial in zip(modes, _all_but_one(data, bases, modes), strict=True):
            bases[mode], core, gain = _update(partial, mode, bases[mode])
            by_mode.append(data.relative(gain))
        gains.append(total(by_mode))
    # The first basis stays optimal unless the later ones move, so they alone set the pace.
    pace = xp.abs(total(by_mode[1:]))
    error = data.relative(data.energy - squared_norm(core.values))
    report = Report(error, pace, xp.ones_like(error), xp.stack(gains, axis=1))
    return Projection(state.core._replace(values=core.values), tuple(bases)), report


def _all_but_one(data: Dense, bases: Sequence[Array | None], modes: list[int]) -> Iterator[Dense]:
    """Yield the projection on all bases but each of `modes`, in two passes over the data.

    After each, the caller may replace that mode's entry in `bases`.
    """
    if len(modes) == 1:
        yield data
        return
    half = (len(modes) + 1) // 2
    for served, others in (modes[:half], modes[half:]), (modes[half:], modes[:half]):
        shared = [basis if mode in others else None for mode, basis in enumerate(bases)]
        yield from _all_but_one(data.project(shared), bases, served)


def _update(partial: Dense, mode: int, basis: Array) -> tuple[Array, Dense, Array]:
    """The best basis for `partial`, the core in it, and what it gains on `basis`."""
    rank, order = basis.shape[1], len(partial.shape)
    best = partial.leading_vectors(mode, rank, hidden_at_rank(rank)).vectors
    old, new = only(mode, basis, order), only(mode, best, order)
    core = partial.project(new)
    gain = partial.tucker_residual(partial.project(old), old) - partial.tucker_residual(core, new)
    return best, core, gain
