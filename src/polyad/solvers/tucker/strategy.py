"""Starting and running a Tucker fit."""

import numpy as np

from polyad.backend import compiled, first_array, map_arrays, namespace, read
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

TOL = 1e-4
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
    kinds = []
    if isinstance(init, tuple):
        kinds.append(_from_bases(data, tuple(c and b for b, c in zip(init, cut, strict=True))))
    elif init != "random":
        kinds.append(truncate(data, cut, draw_sketch(data, cut, rng) if init == "auto" else None))
    if count := starts - len(kinds):
        pairs = zip(cut, data.shape, strict=True)
        noise = tuple(rank and gaussian(rng, (count, rank, n), data.values) for rank, n in pairs)
        kinds.append(_from_bases(data, for_each_tensor(noise, settings.rule.tensors)))
    state = side_by_side(kinds, settings.rule.tensors)
    data = for_each_start(data, starts)
    run = iterate(hooi.sweep, data, Run.new(state, state.core.values), settings)
    errors = read(relative_error(data, run.state))
    rows = best_starts(run, errors, settings.rule)
    return canonical(take_starts(run.state, rows), ranks), outcome(run, errors, rows)


def _truncated(shape: tuple[int, ...], ranks: Ranks) -> Ranks:
    """`ranks` without those that keep a whole mode, which any basis fits equally well."""
    return tuple(None if rank == size else rank for rank, size in zip(ranks, shape, strict=True))


@compiled
def _from_bases(data: Dense, bases: Bases) -> Projection:
    """A start from any bases. The first sweep fills in its core."""
    xp, rows = namespace(data.energy), first_array(bases).shape[0]
    bases = map_arrays(lambda basis: orthonormal_rows(basis, basis.shape[1]), bases)
    sizes = [rank or size for rank, size in zip(ranks_of(bases), data.shape, strict=True)]
    values = full((rows, *data.by_axis(sizes)), 0, data.values)
    energy = xp.broadcast_to(for_each_start(data.energy, rows // data.energy.shape[0]), (rows,))
    return Projection(Dense(values, data.axes, energy, energy), bases)
