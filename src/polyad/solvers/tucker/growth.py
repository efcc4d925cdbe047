"""Growing a Tucker model of data with holes, from ranks of one.

Beside a strong direction, the zeros in the holes give singular vectors that are spikes, and these
can grow for ever. A direction that starts at random, once the strong ones fit, finds a weak one.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from polyad.backend import HOST_CELLS, Array, compiled, is_traced, namespace
from polyad.engine.batch import Blocks, for_each_tensor
from polyad.engine.loop import Settings
from polyad.engine.monitor import Status
from polyad.engine.outcome import Race
from polyad.engine.problem import Problem
from polyad.engine.race import race, resumed
from polyad.kernels.arrays import gaussian
from polyad.kernels.svd import orthonormal_rows
from polyad.solvers.tucker.core import CoreEquations

FIRST_LOOK = 12  # sweeps, after which a fit is checked for growth in its holes
_EXCESS = 1.2  # times the data's squared norm: a model that may be growing there
_SWEEPS, _FASTER = 5, 1.5  # at each rank, and by how much high ranks rise
_MORE = 4  # models that are grown side by side on small data, if the first is no better off


def applies(problem: Problem, settings: Settings) -> bool:
    """Whether a fit is one that can be grown."""
    data, has_effort = problem.data, settings.rule.tol > 0 and settings.max_iter > FIRST_LOOK
    is_plain = problem.is_free and not (problem.family.ties or data.is_complete or data.is_streamed)
    return is_plain and has_effort and not is_traced(data.squared_norm)


def repaired(problem: Problem, raced: Race, settings: Settings) -> Race:
    """A grown model if `raced` is slow or too large, and fits worse, or else `raced` to its end."""
    best, rng = raced, np.random.default_rng(0)
    for count in (1, _MORE) if problem.data.held_cells <= HOST_CELLS else (1,):
        monitor = best.run.monitor
        if not np.any(
            (monitor.has(Status.RUNNING) | (monitor.cancellation > _EXCESS))[best.best()]
        ):
            break
        grown = race(problem, _grown(problem, settings, count, rng), settings.changed(FIRST_LOOK))
        if grown.errors[grown.best()].sum() < best.errors[best.best()].sum():
            best = grown
    finished = resumed(problem, best, settings)
    return finished if best is raced else finished._replace(source=raced)


def _grown(problem: Problem, settings: Settings, count: int, rng: np.random.Generator) -> Blocks:
    family: Any = problem.family
    data, level = problem.data, 0
    bases: Blocks = (None,) * len(family.ranks)
    while True:
        level = max(level + 1, int(_FASTER * level))
        ranks = tuple(rank and min(rank, level) for rank in family.ranks)
        pairs = zip(ranks, data.shape, strict=True)
        noise = tuple(
            rank and gaussian(rng, (count, rank, size), data.like) for rank, size in pairs
        )
        noise = for_each_tensor(noise, settings.rule.tensors)
        start = _widened(problem.for_starts(noise), bases, noise)
        if ranks == family.ranks:
            return start
        lower = problem._replace(family=replace(family, ranks=ranks))
        bases = race(lower, start, settings.changed(_SWEEPS)).blocks[:-1]


@compiled
def _widened(problem: Problem, bases: Blocks, noise: Blocks) -> Blocks:
    """The bases, filled up with noise, and their core."""

    def filled(basis: Array, rows: Array) -> Array:
        both = rows if basis is None else namespace(rows).concat([basis, rows], axis=1)
        return orthonormal_rows(both[:, : rows.shape[1], :], rows.shape[1])

    rows = [None if n is None else filled(b, n) for b, n in zip(bases, noise, strict=True)]
    system = CoreEquations(problem.data, rows, problem.data.projection(rows))
    return *rows, system.update(system.update(0 * system.rhs, False, None).value, False, None).value
