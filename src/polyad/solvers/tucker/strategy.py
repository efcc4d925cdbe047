"""Starting and running a Tucker fit."""

import numpy as np

from polyad.backend import compiled, map_arrays, namespace, read
from polyad.data.dense import Dense
from polyad.kernels.arrays import full, gaussian
from polyad.kernels.svd import orthonormal_rows
from polyad.solvers.batch import for_each_start, for_each_tensor, side_by_side, take_starts
from polyad.solvers.loop import Run, Settings, iterate
from polyad.solvers.outcome import Outcome, best_starts, outcome
from polyad.solvers.stopping import Status
from polyad.solvers.tucker import hooi
from polyad.solvers.tucker.hosvd import (
    Bases,
    Projection,
    Ranks,
    canonical,
    draw_sketch,
    ranks_of,
    relative_error,
    truncate,
)

TOL = 1e-5
MAX_ITER = 500


def fit_hosvd(data: Dense, ranks: Ranks) -> tuple[Projection, Outcome]:
    """The truncated HOSVD."""
    cut = _truncated(data.shape, ranks)
    model = truncate(data, cut)
    if sum(rank is not None for rank in cut) == 1:  # that mode is already in canonical form
        return finish(data, model, tuple(None if c else r for c, r in zip(cut, ranks, strict=True)))
    return finish(data, model, ranks)


def finish(data: Dense, model: Projection, ranks: Ranks) -> tuple[Projection, Outcome]:
    """A model that needed no iterations, in canonical form, and its outcome."""
    model = canonical(model, ranks)
    error = read(relative_error(data, model))
    status = np.full(error.shape, Status.CONVERGED.value)
    return model, Outcome(error, status, 0 * status, error[:, None][:, :0], error[:, None])


def fit_hooi(
    data: Dense,
    ranks: Ranks,
    init: str | Bases,
    starts: int,
    rng: np.random.Generator,
    settings: Settings,
) -> tuple[Projection, Outcome]:
    """HOOI from `init`, and from random bases for any further `starts`."""
    cut = _truncated(data.shape, ranks)
    if sum(rank is not None for rank in cut) < 2:  # one SVD is the optimum
        return fit_hosvd(data, ranks)
    first: Bases | None = None
    if isinstance(init, tuple):
        first = tuple(basis if rank else None for basis, rank in zip(init, cut, strict=True))
    elif init != "random":
        sketch = draw_sketch(data, cut, rng) if init == "auto" else None
        first = truncate(data, cut, sketch, exact=False).bases
    count = starts - (first is not None)
    noise = tuple(
        gaussian(rng, (count, rank, size), data.values) if rank and count else None
        for rank, size in zip(cut, data.shape, strict=True)
    )
    state = _begin(data, first, noise if count else None, starts)
    data = for_each_start(data, starts)
    run = iterate(hooi.sweep, data, Run.new(state, state.core.values), settings)
    errors = read(relative_error(data, run.state))
    rows = best_starts(run, errors, settings.rule)
    return canonical(take_starts(run.state, rows), ranks), outcome(run, errors, rows)


def _truncated(shape: tuple[int, ...], ranks: Ranks) -> Ranks:
    """`ranks` without those that keep a whole mode, which any basis fits equally well."""
    return tuple(None if rank == size else rank for rank, size in zip(ranks, shape, strict=True))


@compiled
def _begin(data: Dense, first: Bases | None, noise: Bases | None, starts: int) -> Projection:
    """Orthonormal bases for each tensor's starts. The first sweep fills in the core."""
    xp, tensors = namespace(data.energy), data.energy.shape[0]
    kinds = [kind for kind in (first, for_each_tensor(noise, tensors)) if kind is not None]
    bases = map_arrays(lambda b: orthonormal_rows(b, b.shape[1]), side_by_side(kinds, tensors))
    sizes = [rank or size for rank, size in zip(ranks_of(bases), data.shape, strict=True)]
    values = full((tensors * starts, *data.by_axis(sizes)), 0, data.values)
    energy = xp.broadcast_to(for_each_start(data.energy, starts), values.shape[:1])
    return Projection(Dense(values, data.axes, energy), bases)
