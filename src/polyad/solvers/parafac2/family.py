"""The PARAFAC2 family, which searches on the leading singular vectors of the columns."""

import math
from dataclasses import dataclass, replace

import numpy as np

from polyad.constraints.combined import FREE, Combined
from polyad.data.hosvd import Ranks
from polyad.data.slices import projected, shortened
from polyad.engine import driver
from polyad.engine.batch import Blocks, side_by_side, take_starts
from polyad.engine.loop import Settings
from polyad.engine.outcome import Race
from polyad.engine.placing import placed
from polyad.engine.problem import Entry, Method, Plan, Problem, StandIn, Starts
from polyad.solvers.cp.family import CP
from polyad.solvers.parafac2 import direct, gauss_newton, rounds, search, starts
from polyad.solvers.parafac2.direct import slices_of

TOL, MAX_ITER = 1e-6, 2000
_SEARCH_TOL = 1e-5
_LEAD_IN = 10  # iterations with positive scores, before Gauss–Newton
_FREE_TOL, _FREE_ITERATIONS = 1e-4, 60  # of a fit with free profiles that only starts another
_FEW_STARTS, _MANY_STARTS, _SHARED_WORK = 3, 8, 1e6
_CELL_WORK, _POLAR_WORK = 4, 600  # in an iteration: for each cell, and each slice and rank squared
_HIGH_RANK = (
    12  # beyond which a fit is a summary with many optima about as good, and starts are dear
)
_PULL_WORK = 60  # for each entry of a constrained profile


@dataclass(frozen=True)
class PARAFAC2(CP):
    """Its factors are those of a CP model of the projected slices.

    Attributes
    ----------
    profiles
        The constraints on the profiles, other than those that H alone can meet for all slices.
    """

    profiles: Combined = FREE

    def methods(self, problem: Problem, starts: int, tol: float, is_close: bool) -> list[Method]:
        if slices_of(problem).source is not None:
            return [rounds.METHOD]
        if tol and not self.profiles.items and gauss_newton.suits(problem, self.rank):
            return [gauss_newton.METHOD, direct.METHOD]
        return [direct.METHOD]

    def random_starts(self, problem: Problem, count: int, rng: np.random.Generator) -> Blocks:
        return starts.random_starts(slices_of(problem), self.rank, count, rng)

    def named_start(self, problem: Problem, plan: Plan) -> Blocks:
        return starts.with_weights(*plan.init)

    def prepared(self, problem: Problem, blocks: Blocks) -> Blocks:
        flips = [mode.may_flip for mode in problem.modes]
        flips[1] &= self.profiles.may_flip
        return self.feasible(problem, blocks, flips.index(True) if any(flips) else None)

    def multilinear_ranks(self, shape: tuple[int, ...]) -> Ranks:
        return ()

    def reduce(self, problem: Problem, plan: Plan) -> StandIn:
        data = slices_of(problem)
        small = projected(data.complete, data.leading)
        small = small if self.profiles.items else shortened(small, self.rank)
        rough = plan.settings.changed(MAX_ITER, tol=max(plan.settings.rule.tol, _SEARCH_TOL))
        # With four bases, the polish takes all blocks but the stand-in's values for holes.
        return placed(StandIn(problem._replace(data=small), rough, bases=(None,) * 4))

    def count_starts(self, stand_in: StandIn) -> int:
        groups = [group.shape for group in slices_of(stand_in.problem).values]
        work = sum(_CELL_WORK * math.prod(g) + _POLAR_WORK * g[1] * self.rank**2 for g in groups)
        if self.profiles.items:
            work += sum(_PULL_WORK * g[1] * g[2] * self.rank for g in groups)
        affordable = max(_FEW_STARTS, min(_MANY_STARTS, int(_SHARED_WORK / work)))
        is_alone = self.rank > _HIGH_RANK or (self.rank == 1 and not self.profiles.items)
        return 1 if is_alone else affordable

    def first_starts(self, stand_in: StandIn, plan: Plan, count: int) -> Starts:
        problem, data = stand_in.problem, slices_of(stand_in.problem)
        if not self.profiles.items:
            return starts.singular_starts(data, self.rank, count, plan.rng), None
        kinds = []
        if problem.modes[0].may_flip or not self.profiles.nonnegative:
            free = self._with_free_profiles(stand_in, plan)[:3]
            kinds.append(free if self.profiles.may_flip else starts.around(problem, free[2]))
        if count > len(kinds):
            kinds.append(starts.pure_starts(problem, self.rank, count - len(kinds), plan.rng))
        return side_by_side(kinds, 1), None

    def lead_in(self, problem: Problem, starts: Blocks, settings: Settings) -> Entry:
        if self.profiles.items:
            return problem, starts, settings
        positive = search.with_positive_scores(problem)
        if not settings.rule.automatic:
            return positive, starts, settings
        is_brief = gauss_newton.suits(problem, self.rank)
        first = take_starts(starts, np.zeros(1, int))
        return positive, first, settings.changed(_LEAD_IN) if is_brief else settings

    def repair(self, problem: Problem, starts: Blocks, raced: Race, settings: Settings) -> Race:
        return raced if self.profiles.items else search.continued(problem, starts, raced, settings)

    def _with_free_profiles(self, stand_in: StandIn, plan: Plan) -> Blocks:
        data = shortened(slices_of(stand_in.problem), self.rank)
        free = stand_in.problem._replace(family=replace(self, profiles=FREE), data=data)
        first = driver.prepared(free, starts.singular_starts(data, self.rank, 1, plan.rng))
        brief = stand_in.settings.changed(_FREE_ITERATIONS, tol=_FREE_TOL, automatic=True)
        return driver.search(free, first, brief).blocks
