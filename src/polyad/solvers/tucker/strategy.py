"""Starting and running a Tucker fit."""

import math

import numpy as np

from polyad.backend import compiled, first_array, map_arrays, namespace, read
from polyad.data.dense import Dense
from polyad.kernels.arrays import full, gaussian
from polyad.kernels.svd import orthonormal_rows
from polyad.solvers.batch import for_each_start, for_each_tensor, side_by_side
from polyad.solvers.loop import Run, Settings, iterate
from polyad.solvers.outcome import Outcome, winners
from polyad.solvers.tucker import als, hooi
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
from polyad.solvers.updates.constraint import Constraint

TOL = 1e-4
ALS_TOL = 1e-6
GRADIENT_TOL = 1e-9
MAX_ITER = 1000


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
    return model, Outcome.direct(read(relative_error(data, model)))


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
    state = _starts(data, cut, init, starts, rng)
    data = for_each_start(data, starts)
    run = iterate(hooi.sweep, data, Run.new(state, state.core.values), settings, stride=None)
    best, outcome = winners(run, read(relative_error(data, run.state)), settings.rule)
    return canonical(best, ranks), outcome


def fit_als(
    problem: als.Problem,
    ranks: Ranks,
    init: str | Bases,
    starts: int,
    rng: np.random.Generator,
    settings: Settings,
) -> tuple[Projection, Outcome]:
    """Alternating least squares, from the same starts. Fixed modes keep their bases in all."""
    proxy = problem.data.proxy()
    first = _starts(proxy, ranks, init, starts, rng, orthonormal=False)
    if isinstance(init, tuple):
        first = first._replace(
            bases=_with_fixed(first.bases, for_each_start(init, starts), problem.modes)
        )
    problem = for_each_start(problem, starts)
    state = als.begin(problem, first)
    run = iterate(als.sweep, problem, Run.new(state, state.boost), settings, stride=2)
    errors = read(als.measured_errors(problem.data, run.state.model))
    best, outcome = winners(run, errors, settings.rule)
    return als.tidied(best.model, problem.modes), outcome


def count_starts(problem: als.Problem, init: str | Bases) -> int:
    """Constraints bring local optima, so try several starts while they are cheap."""
    constrained = any(mode.nonnegative or mode.unimodal for mode in problem.modes)
    return (
        5
        if constrained
        and isinstance(init, str)
        and init == "auto"
        and math.prod(problem.data.shape) < 1e5
        else 1
    )


def fit_core(problem: als.Problem, bases: Bases, settings: Settings) -> Run:
    """The best core for fixed bases."""
    state = als.begin(problem, _from_bases(problem.data.target, bases, False))
    return iterate(als.sweep, problem, Run.new(state, state.boost), settings)


def _starts(
    data: Dense,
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
            rank and gaussian(rng, (count, rank, size), data.values) for rank, size in pairs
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
    elif init != "random":
        kinds.append(
            truncate(data, ranks, draw_sketch(data, ranks, rng) if init == "auto" else None)
        )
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
def _from_bases(data: Dense, bases: Bases, orthonormal: bool) -> Projection:
    """A start from any bases. The first sweep fills in its core."""
    xp, rows = namespace(data.energy), first_array((bases, data.energy)).shape[0]
    if orthonormal:
        bases = map_arrays(lambda basis: orthonormal_rows(basis, basis.shape[1]), bases)
    sizes = [rank or size for rank, size in zip(ranks_of(bases), data.shape, strict=True)]
    values = full((rows, *data.by_axis(sizes)), 0, data.values)
    energy = xp.broadcast_to(for_each_start(data.energy, rows // data.energy.shape[0]), (rows,))
    return Projection(Dense(values, data.axes, energy, energy), bases)
