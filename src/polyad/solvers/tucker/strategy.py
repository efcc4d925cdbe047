"""Starting and running a Tucker fit."""

import math
from typing import cast

import numpy as np

from polyad.backend import compiled, first_array, map_arrays, namespace, read
from polyad.data import Chunked, Complete, Compressed, Dense, InBlocks, WeightedDense
from polyad.kernels.arrays import full, gaussian, send
from polyad.kernels.svd import orthonormal_rows
from polyad.solvers.batch import for_each_start, for_each_tensor, side_by_side
from polyad.solvers.loop import Run, Settings, iterate
from polyad.solvers.outcome import Outcome, winners
from polyad.solvers.tucker import als, hooi, search
from polyad.solvers.tucker.bounded import truncate_within
from polyad.solvers.tucker.hosvd import (
    Bases,
    Projection,
    Ranks,
    canonical,
    ranks_of,
    relative_error,
    truncate,
    widened,
)
from polyad.solvers.tucker.imputation import imputed, rounds_to_fill
from polyad.solvers.tucker.sketch import compression, rough_hosvd, with_spare
from polyad.solvers.updates.constraint import FREE, Constraint

TOL = 1e-4
ALS_TOL = 1e-6
GRADIENT_TOL = 1e-9
MAX_ITER = 1000
_LARGEST_CORE = 2**24  # cells, of a model that is fitted only to be cut down


def fit_hosvd(data: Dense, ranks: Ranks) -> tuple[Projection, Outcome]:
    """The truncated HOSVD."""
    cut = _truncated(data.shape, ranks)
    model = truncate(data, cut)
    if sum(rank is not None for rank in cut) == 1:  # that mode is already in canonical form
        return finish(data, model, tuple(None if c else r for c, r in zip(cut, ranks, strict=True)))
    return finish(data, model, ranks)


def finish(data: Complete, model: Projection, ranks: Ranks) -> tuple[Projection, Outcome]:
    """A model that needed no iterations, in canonical form, and its outcome."""
    model = canonical(model, ranks)
    return model, Outcome.direct(read(relative_error(data, model)))


def fit_hooi(
    data: Complete,
    ranks: Ranks,
    init: str | Bases,
    starts: int,
    rng: np.random.Generator,
    settings: Settings,
) -> tuple[Projection, Outcome]:
    """HOOI from `init`, and from random bases for any further `starts`."""
    cut = ranks
    if isinstance(data, Dense):
        cut = _truncated(data.shape, ranks)
        if sum(rank is not None for rank in cut) < 2:  # one SVD is the optimum
            return fit_hosvd(data, ranks)
    elif not _has_room_for_hooi(data, ranks):
        problem = als.Problem(data, (FREE,) * len(ranks), False)
        return fit_als(problem, ranks, init, starts, rng, settings)
    state = _starts(data, cut, init, starts, rng)
    data, like = for_each_start(data, starts), state.core.values
    if isinstance(data, Chunked):
        run = iterate(
            search.step, data, Run.new(search.begin(data, state), like), settings, stride=None
        )
        run = run._replace(state=run.state.model)
    else:
        run = iterate(hooi.sweep, data, Run.new(state, like), settings, stride=None)
    best, outcome = winners(run, read(relative_error(data, run.state)), settings.rule)
    return canonical(best, ranks), outcome


def _has_room_for_hooi(data: Complete, ranks: Ranks) -> bool:
    """Whether the projections on all modes but one are small beside the data."""
    if None in ranks:
        return False
    cells = search.partial_cells(data.shape, list(filter(None, ranks)))
    return not isinstance(data, Chunked) or cells <= max(math.prod(data.shape) / 32, 2**20)


def fit_within(
    data: Complete, max_error: float, rng: np.random.Generator, settings: Settings
) -> tuple[Projection, Outcome]:
    """Small ranks within `max_error`, cut from the first of ever larger fits that is within it."""
    most, rank = [min(size, math.prod(data.shape) // size) for size in data.shape], 4
    while math.prod(ranks := tuple(min(rank, size) for size in most)) <= _LARGEST_CORE:
        (core, bases), outcome = fit_hooi(data, ranks, "auto", 1, rng, settings)
        if outcome.error[0] <= 0.99 * max_error**2 or list(ranks) == most:
            lost = send(outcome.error, core.energy) * core.energy
            model = widened(truncate_within(core._replace(lost=lost), max_error), bases)
            return finish(data, model, model.core.shape)
        rank *= 2
    raise ValueError(
        f"max_error={max_error:g} would need a core of over {_LARGEST_CORE:,} cells, since the "
        "data does not compress so well. Raise it, or give ranks."
    )


def fit_als(
    problem: als.Problem,
    ranks: Ranks,
    init: str | Bases,
    starts: int,
    rng: np.random.Generator,
    settings: Settings,
) -> tuple[Projection, Outcome]:
    """Alternating least squares, from the same starts. Fixed modes keep their bases in all."""
    data, source = problem.data, problem.data.proxy()
    if _is_auto(init) and _compresses(problem, ranks):
        small = compression(source, with_spare(data.shape, ranks), rng)
        first = widened(_starts(small.core, ranks, init, starts, rng, False), small.bases)
        stage = problem._replace(data=Compressed.of(*small))
        rough = settings if settings.rule.tol else settings.changed(tol=TOL, max_iter=MAX_ITER)
        best, _ = _descend(stage, _begun(stage, first, starts), starts, rough)
        best, outcome = _descend(problem, best, 1, settings)
    else:
        if _is_auto(init) and starts == 1 and None not in ranks and rounds_to_fill(data):
            core, bases = imputed(cast("WeightedDense", data), ranks, rng)[1]
            first = Projection(core._replace(energy=data.energy), bases)
        else:
            first = _starts(source, ranks, init, starts, rng, orthonormal=False)
        if isinstance(init, tuple):
            fixed = _with_fixed(first.bases, for_each_start(init, starts), problem.modes)
            first = first._replace(bases=fixed)
        best, outcome = _descend(problem, _begun(problem, first, starts), starts, settings)
    return als.tidied(best.model, problem.modes), outcome


def _compresses(problem: als.Problem, ranks: Ranks) -> bool:
    """Whether a constrained fit is better begun on a core."""
    data = problem.data
    if None in ranks or not isinstance(data, Dense | Chunked):
        return False
    if set(problem.modes) == {FREE}:
        return False
    cells = math.prod(filter(None, with_spare(data.shape, ranks)))
    return isinstance(data, Chunked) or math.prod(data.shape) > max(1e5, 8 * cells)


def _is_auto(init: str | Bases) -> bool:
    return isinstance(init, str) and init == "auto"


def _begun(problem: als.Problem, first: Projection, starts: int) -> als.Sweeps:
    return als.begin(for_each_start(problem, starts), first)


def _descend(
    problem: als.Problem, state: als.Sweeps, starts: int, settings: Settings
) -> tuple[als.Sweeps, Outcome]:
    problem, stride = (
        for_each_start(problem, starts),
        1 if isinstance(problem.data, InBlocks) or set(problem.modes) == {FREE} else 2,
    )
    run = iterate(als.sweep, problem, Run.new(state, state.boost), settings, stride)
    return winners(run, read(als.measured_errors(problem.data, run.state.model)), settings.rule)


def count_starts(problem: als.Problem, init: str | Bases) -> int:
    """Constraints bring local optima, so try several starts while they are cheap."""
    constrained = any(mode.nonnegative or mode.unimodal for mode in problem.modes)
    return 5 if constrained and _is_auto(init) and math.prod(problem.data.shape) < 1e5 else 1


def fit_core(problem: als.Problem, bases: Bases, settings: Settings) -> Run:
    """The best core for fixed bases."""
    state = als.begin(problem, _from_bases(problem.data.target, bases, False))
    return iterate(als.sweep, problem, Run.new(state, state.boost), settings)


def _starts(
    data: Complete,
    ranks: Ranks,
    init: str | Bases,
    starts: int,
    rng: np.random.Generator,
    orthonormal: bool = True,
) -> Projection:
    tensors = data.energy.shape[0]

    def noise(count: int) -> Bases:
        pairs = zip(ranks, data.shape, strict=True)
        drawn = tuple(
            rank and gaussian(rng, (count, rank, size), data.like) for rank, size in pairs
        )
        return for_each_tensor(drawn, tensors)

    kinds = []
    if isinstance(init, tuple):  # a factor that is not given is random
        lacking = any(rank and basis is None for basis, rank in zip(init, ranks, strict=True))
        given = tuple(
            rank and (n if b is None else b)
            for b, n, rank in zip(init, noise(1) if lacking else init, ranks, strict=True)
        )
        kinds.append(_from_bases(data, given, orthonormal))
    elif init == "svd" and isinstance(data, Dense):
        kinds.append(truncate(data, ranks))
    elif init != "random":
        kinds.append(rough_hosvd(data, ranks, rng))
    if count := starts - len(kinds):
        kinds.append(_from_bases(data, noise(count), True))
    return side_by_side(kinds, tensors)


@compiled
def _with_fixed(bases: Bases, given: Bases, modes: tuple[Constraint, ...]) -> Bases:
    xp = namespace(first_array(bases))
    triples = zip(bases, given, modes, strict=True)
    return tuple(
        xp.broadcast_to(g, b.shape) if c.fixed and b is not None else b for b, g, c in triples
    )


def _truncated(shape: tuple[int, ...], ranks: Ranks) -> Ranks:
    """`ranks` without those that keep a whole mode, which any basis fits equally well."""
    return tuple(None if rank == size else rank for rank, size in zip(ranks, shape, strict=True))


@compiled
def _from_bases(data: Complete, bases: Bases, orthonormal: bool) -> Projection:
    """A start from any bases. The first sweep fills in its core."""
    xp, rows = namespace(data.energy), first_array((bases, data.energy)).shape[0]
    if orthonormal:
        bases = map_arrays(lambda basis: orthonormal_rows(basis, basis.shape[1]), bases)
    sizes = [rank or size for rank, size in zip(ranks_of(bases), data.shape, strict=True)]
    values = full((rows, *data.by_axis(sizes)), 0, data.like)
    energy = xp.broadcast_to(for_each_start(data.energy, rows // data.energy.shape[0]), (rows,))
    return Projection(Dense(values, data.axes, energy, energy), bases)
