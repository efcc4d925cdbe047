"""The PARAFAC2 family, which searches on compressed slices and keeps its scores positive there."""

import math
from dataclasses import dataclass

import numpy as np

from polyad.backend import Array, compiled, namespace
from polyad.data.hosvd import Ranks, expanded
from polyad.data.slices import compressed
from polyad.engine.batch import Blocks
from polyad.engine.loop import Settings
from polyad.engine.outcome import Race
from polyad.engine.placing import placed
from polyad.engine.problem import Entry, Method, Plan, Problem, StandIn, Starts
from polyad.kernels.arrays import eye, gaussian, precision, send
from polyad.kernels.norm import unit_rows
from polyad.solvers.cp.family import CP
from polyad.solvers.parafac2 import direct, signs
from polyad.solvers.parafac2.direct import slices_of

TOL, MAX_ITER = 1e-6, 2000
_SEARCH_TOL = 1e-5
_NARROW = 0.8  # of the columns, below which projecting them pays
_FEW_STARTS, _MANY_STARTS, _SHARED_WORK = 3, 8, 1e6
_CELL_WORK, _POLAR_WORK = 4, 600  # in an iteration: for each cell, and each slice and rank squared
_SPARE_SHARE, _JITTER = 0.1, 0.01  # in starts: of spare singular vectors, and in the first of all


@dataclass(frozen=True)
class PARAFAC2(CP):
    """Its factors are those of a CP model of the projected slices."""

    def methods(self, problem: Problem, starts: int, tol: float, is_close: bool) -> list[Method]:
        return [direct.METHOD]

    def random_starts(self, problem: Problem, count: int, rng: np.random.Generator) -> Blocks:
        data, scores = slices_of(problem), self._scores(problem, count, rng)
        columns = gaussian(rng, (count, self.rank, data.shape[2]), data.like)
        return _scaled(data.squared_norm, scores, columns)

    def named_start(self, problem: Problem, plan: Plan) -> Blocks:
        return _with_weights(*plan.init)

    def multilinear_ranks(self, shape: tuple[int, ...]) -> Ranks:
        return ()

    def reduce(self, problem: Problem, plan: Plan) -> StandIn:
        data = slices_of(problem)
        width, columns = data.basis.shape[1:]
        narrows = problem.modes[2].is_free and self.rank <= width < _NARROW * columns
        bases = None, None, data.basis if narrows else None
        small = compressed(data.complete, self.rank, bases[2], data.is_noisy)
        rough = plan.settings.changed(MAX_ITER, tol=max(plan.settings.rule.tol, _SEARCH_TOL))
        small = small._replace(basis=None if narrows else data.basis)
        return placed(StandIn(problem._replace(data=small), rough, bases=bases))

    def count_starts(self, stand_in: StandIn) -> int:
        groups = [group.shape for group in slices_of(stand_in.problem).values]
        work = sum(_CELL_WORK * math.prod(g) + _POLAR_WORK * g[1] * self.rank**2 for g in groups)
        affordable = max(_FEW_STARTS, min(_MANY_STARTS, int(_SHARED_WORK / work)))
        return 1 if self.rank == 1 else affordable

    def first_starts(self, stand_in: StandIn, plan: Plan, count: int) -> Starts:
        # The columns are first the leading singular vectors themselves, and then mixtures of them.
        data, rank = slices_of(stand_in.problem), self.rank
        width = data.shape[2] if data.basis is None else data.basis.shape[1]
        mixtures = plan.rng.standard_normal((count, rank, width))
        mixtures *= np.where(np.arange(width) < rank, 1, _SPARE_SHARE)
        mixtures[0] = np.eye(rank, width) + _JITTER * mixtures[0]
        columns = send(mixtures.astype(precision(data.like).host), data.like)
        scores = self._scores(stand_in.problem, count, plan.rng)
        return _scaled(data.squared_norm, scores, *expanded([columns], (data.basis,))), None

    def lead_in(self, problem: Problem, starts: Blocks, settings: Settings) -> Entry:
        return signs.with_positive_scores(problem), starts, settings

    def repair(self, problem: Problem, starts: Blocks, raced: Race, settings: Settings) -> Race:
        return signs.repaired(problem, starts, raced, settings)._replace(source=raced)

    def _scores(self, problem: Problem, count: int, rng: np.random.Generator) -> Array:
        """Positive ones, since a wrong sign in one slice is a local optimum."""
        like, shape = problem.data.like, (count, self.rank, problem.data.shape[0])
        return send(rng.uniform(0.5, 1.5, shape).astype(precision(like).host), like)


@compiled
def _scaled(squares: Array, scores: Array, columns: Array) -> Blocks:
    xp, rank = namespace(scores), scores.shape[1]
    size = (squares / rank)[:, None, None] ** (1 / 6)
    shared = xp.zeros_like(scores[..., :1]) + eye(rank, scores)
    return tuple(unit_rows(rows) * size for rows in (scores, shared, columns))


@compiled
def _with_weights(weights: Array, factors: Blocks) -> Blocks:
    """A projection does not depend on the model's size."""
    largest = namespace(weights).max(abs(weights)) + precision(weights).tiny
    return factors[0] * (weights / largest)[..., None], *factors[1:]
