"""The CP family (Carroll and Chang 1970; Harshman 1970): a factor for each mode."""

import functools
import operator
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from polyad.backend import Array, backend_of, namespace
from polyad.constraints import scaling
from polyad.constraints.combined import Demands
from polyad.data import Data, Dense, Model, RowRule, Slots
from polyad.data.hosvd import Projection, Ranks, corner, expanded, ranks_of
from polyad.data.imputation import imputed
from polyad.data.sketch import compression
from polyad.engine.batch import Blocks, side_by_side
from polyad.engine.easing import has_spare
from polyad.engine.loop import Settings
from polyad.engine.outcome import Race
from polyad.engine.placing import holes_to_fill, stand_in_for
from polyad.engine.problem import Entry, Family, Method, Plan, Problem, StandIn, Starts, Systems
from polyad.engine.race import race
from polyad.engine.sweep import sweeps
from polyad.kernels.arrays import at_least, precision, product, real
from polyad.kernels.norm import row_norms
from polyad.kernels.solve import row_gram
from polyad.solvers.cp import annealing, costs, gauss_newton, growth, starts
from polyad.solvers.cp.components import cancellation

TOL, MAX_ITER = 1e-8, 1000
STREAMED_TOL = 2e-6  # each further digit costs a pass or more
SURVEY_TOL = 1e-4  # where surplus components would fit noise for hundreds of costly sweeps
_START_TOL, _START_ITERATIONS = 1e-4, 24  # of a plain fit that only starts another
_TURN = 40  # iterations of each method, before the other is tried
_SEES_WEIGHTS = operator.attrgetter("sees_weights")


@dataclass(frozen=True)
class CP(Family):
    """It searches on a Tucker compression (Bro and Andersson 1998), with no constraint or weight.

    Where the problem has them, or compresses badly, that fit joins random starts in another search.
    """

    rank: int
    has_weights = True

    @property
    def columns(self) -> int:
        return costs.FEW_STARTS * self.rank

    def systems(self, data: Data, model: Model, slots: Slots, rule: RowRule = None) -> Systems:
        return data.equations(model, slots, rule)

    def demands(self, problem: Problem, model: Sequence[Array], slot: int) -> Demands:
        modes = problem.modes
        if problem.ridge is None and not any(map(_SEES_WEIGHTS, modes)):
            return Demands(modes[slot])
        found = scaling.demands(model, modes, problem.scales, slot)
        if problem.ridge is None or found.frame is None:
            return found
        ridge = problem.ridge * found.frame.norms**2
        return found._replace(ridge=ridge if found.ridge is None else ridge + found.ridge)

    def penalty(self, problem: Problem, model: Sequence[Array]) -> Array:
        penalty = scaling.penalty(model, problem.modes, problem.scales)
        if problem.ridge is None:
            return penalty
        squares = problem.ridge * product(map(row_norms, model)) ** 2
        return penalty + namespace(squares).sum(squares, axis=(1, 2))

    def cancellation(self, problem: Problem, model: Sequence[Array]) -> Array:
        xp = namespace(model[0])
        if len(self.free_slots(problem)) == 1:  # the problem is convex
            return xp.ones_like(real(model[0][:, 0, 0]))
        overlaps = product(map(row_gram, model))
        excess = problem.data.excess(lambda: real(xp.sum(overlaps, axis=(1, 2))))
        return at_least(cancellation(overlaps), excess)

    def methods(self, problem: Problem, starts: int, tol: float, is_close: bool) -> list[Method]:
        data, columns = problem.data, starts * self.rank
        stride = 1 if data.is_streamed or problem.likelihood else costs.stride(data, columns)
        if not tol or problem.likelihood or problem.coupled:
            return [sweeps(stride)]
        if not (problem.is_free and data.is_complete):
            limit = costs.sweeps_before_projected(data, self.rank, starts)
            if not (limit and _suits_projection(problem)):
                return [sweeps(stride)]
            # Components that only fit noise are slow under Gauss–Newton, and quick under sweeps.
            newton = gauss_newton.method(is_close=False)
            turns = [newton._replace(limit=_TURN), sweeps(stride, _TURN)]
            return [sweeps(stride, limit), *turns, *turns, newton]
        if is_close and data.is_streamed and len(data.shape) > 2:  # passes are too dear for sweeps
            return [gauss_newton.method(is_close=True)]
        limit = costs.sweeps_before_newton(data, self.rank, starts)
        return [sweeps(stride, limit), gauss_newton.method(is_close=False)]

    def random_starts(self, problem: Problem, count: int, rng: np.random.Generator) -> Blocks:
        return starts.random_starts(problem.data, starts.draw(problem.data, self.rank, count, rng))

    def named_start(self, problem: Problem, plan: Plan) -> Blocks:
        data = problem.data
        draw = functools.partial(starts.draw, rank=self.rank, count=1, rng=plan.rng)
        if not plan.names("svd"):
            free = min(self.free_slots(problem), default=0)
            return starts.given_start(data, plan.init, draw(data), free)
        if data.in_one_array:
            return starts.mixed_starts(Dense.of(data), draw(data), 0)
        if (small := self.compress(data, plan.rng)) is None:
            raise ValueError(f"rank={self.rank} is too high for init='svd' here. Use 'random'.")
        return expanded(starts.mixed_starts(small.core, draw(small.core), 0), small.bases)

    def prepared(self, problem: Problem, blocks: Blocks) -> Blocks:
        if problem.data.is_complete and problem.is_free:
            return blocks
        absorber = next((m for m, mode in enumerate(problem.modes) if mode.may_flip), None)
        return self.feasible(problem, blocks, absorber)

    def compress(self, data: Data, rng: np.random.Generator) -> Projection | None:
        """The core on which to search for a model of this rank, or of any lower one, or None."""
        if not data.in_one_array:
            widths = costs.sketch_widths(data.shape, self.rank)
            return None if widths is None else compression(data.zero_filled(), widths, rng)
        whole, widths = Dense.of(data), costs.core_widths(data.shape, self.rank)
        return compression(whole, widths, rng) if any(widths) else Projection(whole, widths)

    def multilinear_ranks(self, shape: tuple[int, ...]) -> Ranks:
        return (self.rank,) * len(shape)

    def reduce(self, problem: Problem, plan: Plan) -> StandIn:
        data, settings, small = problem.data, plan.settings, plan.shared
        if (how := holes_to_fill(problem, plan)) and how.is_even:
            ranks, widths = (
                self.multilinear_ranks(data.shape),
                costs.core_widths(data.shape, self.rank),
            )
            filled = imputed(data, ranks, widths, how, plan.rng)
            # Spare components would fit the noise for which the bases were picked, and cancel.
            if filled and not has_spare(filled, self.rank):
                return stand_in_for(problem, settings, filled, how.stretch)
        if small is not None and any(ranks_of(small.bases)):  # as much as this rank needs
            pairs = zip(costs.core_widths(data.shape, self.rank), small.core.shape, strict=True)
            small = corner(small, tuple(min(width or size, size) for width, size in pairs))
        if (small := small or self.compress(data, plan.rng)) is None:
            return StandIn(problem, settings)
        # With tol=0 the sweeps follow a search that does stop, and on a core digits are cheap.
        if settings.rule.tol == 0 or (data.is_streamed and data.compresses_well):
            settings = settings.changed(MAX_ITER, tol=TOL)
        return stand_in_for(problem, settings, small)

    def count_starts(self, stand_in: StandIn) -> int:
        problem, small = stand_in.problem, stand_in.small
        if small is None or not (problem.data.compresses_well or stand_in.is_compressed):
            return costs.count_full_starts(problem.data, self.rank)
        count = costs.count_starts(small.core, self.rank)
        if problem.is_free:
            return count
        return max(count, costs.FEW_STARTS) if stand_in.is_compressed else costs.MANY_STARTS

    def first_starts(self, stand_in: StandIn, plan: Plan, count: int) -> Starts:
        problem, settings, small, *_ = stand_in
        if small is None:
            return self.random_starts(problem, count, plan.rng), None
        if problem.is_free and problem.data.compresses_well:
            return self._core_starts(small.core, count, plan.rng), None
        count = plan.starts or costs.count_starts(small.core, self.rank)
        iterations = _START_ITERATIONS // 3 if settings.rule.compressing else _START_ITERATIONS
        brief = settings.changed(iterations, tol=max(_START_TOL, settings.rule.tol))
        blocks, outcome, _ = self._search_core(small.core, count, plan, brief).winners()
        # No constrained fit beats the free one.
        return expanded(blocks, small.bases), outcome.error if stand_in.is_compressed else None

    def lead_in(self, problem: Problem, starts: Blocks, settings: Settings) -> Entry:
        is_checked = growth.applies(problem, settings)
        first = settings.changed(growth.FIRST_LOOK) if is_checked else settings
        if not annealing.is_scant(problem.data, self.rank):
            return problem, starts, first
        if not (is_checked and settings.rule.automatic):
            return problem, annealing.annealed(problem, starts, settings), first
        grown, alone = growth.grown_start(problem, settings)
        if alone and not settings.rule.surveying:
            return problem, grown, alone
        rivals = annealing.annealed(problem, starts, settings)
        return problem, side_by_side([grown, rivals], settings.rule.tensors), first

    def repair(self, problem: Problem, starts: Blocks, raced: Race, settings: Settings) -> Race:
        is_checked = growth.applies(problem, settings) and not raced.rule.compressing
        return growth.repaired(problem, raced, settings) if is_checked else raced

    def _core_starts(self, core: Dense, count: int, rng: np.random.Generator) -> Blocks:
        return starts.mixed_starts(core, starts.draw(core, self.rank, count, rng), (count + 1) // 2)

    def _search_core(self, core: Dense, count: int, plan: Plan, brief: Settings) -> Race:
        return race(Problem.plain(self, core), self._core_starts(core, count, plan.rng), brief)


def _suits_projection(problem: Problem) -> bool:
    """Whether projected Gauss–Newton applies. Compiling it would cost more than it saves."""
    data, modes = problem.data, problem.modes
    if any(mode.fixed or not all(item.has_newton for item in mode) for mode in modes):
        return False
    is_eager = not (data.is_streamed or backend_of(data.like).compiler)
    return is_eager and problem.ridge is None and not precision(data.like).is_complex
