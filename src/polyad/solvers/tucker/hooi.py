"""Higher-order orthogonal iteration: each basis in turn becomes the best for the others."""

from collections.abc import Iterator, Sequence

from polyad.backend import Array, namespace
from polyad.data.dense import Dense
from polyad.kernels.arrays import conj, nearest_within, precision, total
from polyad.kernels.norm import inner, squared_norm
from polyad.kernels.svd import hidden_at_rank
from polyad.solvers.stopping import Report
from polyad.solvers.tucker.hosvd import Projection, mode_order, only, ranks_of


def sweep(data: Dense, state: Projection, count: int) -> tuple[Projection, Report]:
    """Update every basis in turn, `count` times."""
    xp, order = namespace(data.energy), len(data.axes)
    core, bases = state.core, list(state.bases)
    modes = mode_order(data.shape, ranks_of(bases))
    captured, blur = squared_norm(core.values), 10 * precision(data.energy).eps * data.energy
    gains = []
    for _ in range(count):
        by_mode = []
        for mode, partial in zip(modes, all_but_one(data, bases, modes), strict=True):
            before = captured
            bases[mode], captured, turn = _update(partial, mode, bases[mode])
            by_mode.append(nearest_within(turn, captured - before, blur))
        core = partial.project(only(mode, bases[mode], order))
        gains.append(total(by_mode))
    # The first basis stays optimal unless the later ones move, so they alone set the pace.
    pace = data.relative(xp.abs(total(by_mode[1:])))
    error = data.relative(data.energy - captured)
    report = Report(error, pace, xp.ones_like(error), data.relative(xp.stack(gains)).mT)
    return Projection(state.core._replace(values=core.values), tuple(bases)), report


def all_but_one(data: Dense, bases: Sequence[Array | None], modes: list[int]) -> Iterator[Dense]:
    """Yield the projection on all bases but each of `modes`, in two passes over the data.

    After each, the caller may replace that mode's entry in `bases`.
    """
    if len(modes) <= 1:
        yield data
        return
    half = (len(modes) + 1) // 2
    for served, others in (modes[:half], modes[half:]), (modes[half:], modes[:half]):
        shared = [basis if mode in others else None for mode, basis in enumerate(bases)]
        yield from all_but_one(data.project(shared), bases, served)


def _update(partial: Dense, mode: int, basis: Array) -> tuple[Array, Array, Array]:
    """The best basis for `partial`, the energy that it captures, and a bound on its gain.

    The bound, from the angle to `basis`, keeps its digits where a difference of energies has none.
    """
    xp, rank = namespace(basis), basis.shape[1]
    best, energies = partial.leading_vectors(mode, rank, hidden_at_rank(rank), basis)
    used = min(rank, energies.shape[1])
    kept, moved = energies[:, :used], best[:, :used, :]
    turned = moved - (moved @ conj(basis).mT) @ basis
    margins = kept - energies[:, rank : rank + 1] if energies.shape[1] > rank else kept
    return best, xp.sum(kept, axis=1), inner(turned, margins[..., None] * turned)
