"""The Tucker family (Tucker 1966), by alternating least squares (Kroonenberg and de Leeuw 1980).

Its blocks are a basis for each mode, in rows, and then the core.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from polyad.backend import Array, compiled, first_array, namespace
from polyad.constraints.combined import Combined, Demands, Update
from polyad.constraints.subproblem import Frame
from polyad.data import Data, Dense, Equations, Model, RowRule, Rows, Slots, only
from polyad.data.hosvd import Bases, Projection, Ranks, canonical, ranks_of, truncate, widened
from polyad.data.imputation import imputed
from polyad.data.sketch import compression, rough_hosvd, with_spare
from polyad.engine import driver, placing
from polyad.engine.batch import Blocks, for_each_start, for_each_tensor
from polyad.engine.loop import Settings
from polyad.engine.outcome import Race
from polyad.engine.placing import holes_to_fill, stand_in_for
from polyad.engine.problem import Entry, Family, Method, Plan, Problem, StandIn, Starts, Systems
from polyad.engine.sweep import sweeps
from polyad.kernels.arrays import at_least, eye, full, gaussian, precision
from polyad.kernels.factorisations import qr
from polyad.kernels.norm import row_norms
from polyad.kernels.products import mode_product, unfolded
from polyad.kernels.svd import orthonormal_rows
from polyad.solvers.tucker import constrained, growth
from polyad.solvers.tucker.core import CoreEquations
from polyad.solvers.tucker.rotation import suited

TOL, MAX_ITER = 1e-4, 1000
WEIGHTED_TOL = 1e-6  # gains fall more slowly than those of HOOI
GRADIENT_TOL = 1e-9  # a gradient is only as good as the optimum that it is taken at
_SMALL = 10**5  # cells, below which several starts are cheap, and compression does not pay
_CONSTRAINED_STARTS, _FREE_SWEEPS = 5, 50
_COMPRESSION_PAYS = 8  # times the cells of the core that the tensor must have


@dataclass(frozen=True)
class Tucker(Family):
    """It takes any data, loss and constraints."""

    ranks: Ranks
    nonnegative_core: bool = False
    has_core, drops_early = True, False

    @property
    def columns(self) -> int:
        return max(rank or 1 for rank in self.ranks)

    def parts(self, model: Sequence[Array]) -> tuple[Array, Rows]:
        return model[-1], model[:-1]

    def free_slots(self, problem: Problem) -> list[int]:
        free = (m for m, rank in enumerate(self.ranks) if rank and not problem.modes[m].fixed)
        return [*free, len(self.ranks)]

    def systems(self, data: Data, model: Model, slots: Slots, rule: RowRule = None) -> Systems:
        order, partial = len(self.ranks), None
        modes = [slot for slot in dict.fromkeys(slots) if slot < order]
        held = [None if mode in modes else model[mode] for mode in range(order)]
        # Other data is never projected on only some modes, which could be beyond memory.
        reduced = Dense.of(data, data.projection(held)) if data.in_one_array or not modes else None
        for previous, slot in itertools.pairwise([order, *slots]):
            if slot < order:
                if reduced and previous == order:
                    partials = reduced.all_but_one(model.__getitem__, modes)
                partial = next(partials) if reduced else None
                yield data.tucker_equations(model[-1], model[:-1], slot, partial)
            elif partial is not None:
                rhs = Dense.of(data, partial).projection(only(previous, model[previous], order))
                yield CoreEquations(data, model[:-1], rhs, True)
            else:
                rhs = reduced.values if reduced else data.projection(model[:-1])
                yield CoreEquations(data, model[:-1], rhs, True)

    def demands(self, problem: Problem, model: Sequence[Array], slot: int) -> Demands:
        if not problem.modes[slot].solver.by_prox:
            return Demands(problem.modes[slot])
        sizes = row_norms(unfolded(model[-1], problem.data.axes[slot]))
        largest, eps = namespace(sizes).max(sizes, axis=1, keepdims=True), precision(sizes).eps
        sizes = namespace(sizes).where(largest > 0, at_least(sizes, eps**0.5 * largest), 1.0)
        return Demands(problem.modes[slot], Frame(sizes))

    def update(self, problem: Problem, model: Model, slot: int, system: Any, *how: Any) -> Update:
        if slot == len(self.ranks):
            options = self.nonnegative_core, problem.ridge, problem.likelihood is not None
            return CoreEquations.update(system, model[slot], *options)
        if problem.ridge is not None:
            gram = problem.data.factor_gram(*self.parts(model), slot)
            system = system.plus(Equations(problem.ridge * gram, 0.0))
        return super().update(problem, model, slot, system.anchored(model[slot]), *how)

    def rebalance(self, problem: Problem, model: Model, slot: int) -> Array | None:
        # Left alone, rows that the data does not need drift until the system is beyond solving.
        if slot == len(self.ranks):
            return None
        xp, basis, constraints = namespace(model[slot]), model[slot], problem.modes[slot]
        if constraints.may_rotate:
            q, sizes = qr(basis.mT)
            model[slot] = q.mT
        else:
            sizes, flat = (constraints.sizer.size(each) for each in (basis, xp.ones_like(basis)))
            dead = 0.0 if constraints.solver.by_prox else 1 / flat
            model[slot] = xp.where(sizes > 0, basis / sizes, dead)
            sizes = sizes * eye(basis.shape[1], basis)
        model[-1] = mode_product(model[-1], sizes, problem.data.axes[slot])
        return None

    def penalty(self, problem: Problem, model: Sequence[Array]) -> Array:
        assert problem.ridge is not None
        squares = problem.data.model_squares(*self.parts(model), 0)
        return problem.ridge[:, 0, 0] * namespace(squares).sum(squares, axis=1)

    def cancellation(self, problem: Problem, model: Sequence[Array]) -> Array:
        xp, data, (core, rows) = namespace(model[-1]), problem.data, self.parts(model)
        excess = data.excess(lambda: xp.sum(data.model_squares(core, rows, 0), axis=1))
        return at_least(full(core.shape[:1], 1, data.squared_norm), excess)

    def methods(self, problem: Problem, starts: int, tol: float, is_close: bool) -> list[Method]:
        is_slow = problem.data.is_streamed or problem.is_free or problem.likelihood
        return [sweeps(1 if is_slow else 2)]

    def random_starts(self, problem: Problem, count: int, rng: np.random.Generator) -> Blocks:
        data, pairs = problem.data, zip(self.ranks, problem.data.shape, strict=True)
        noise = tuple(r and gaussian(rng, (count, r, size), data.like) for r, size in pairs)
        return from_bases(data, for_each_tensor(noise, data.squared_norm.shape[0]), True)

    def named_start(self, problem: Problem, plan: Plan) -> Blocks:
        data = problem.data
        if plan.names("svd") and data.in_one_array:
            return self._start(problem, truncate(Dense.of(data), self.ranks))
        if plan.names("svd", "auto"):
            return self._start(problem, rough_hosvd(data.zero_filled(), self.ranks, plan.rng))
        given = [rank and basis for rank, basis in zip(self.ranks, plan.init, strict=True)]
        if ranks_of(given) != self.ranks:  # a factor that is not given is random
            noise = self.random_starts(problem, 1, plan.rng)
            given = [n if basis is None else basis for basis, n in zip(given, noise, strict=False)]
        return from_bases(data, tuple(given), False)

    def prepared(self, problem: Problem, blocks: Blocks) -> Blocks:
        *bases, core = self.feasible(problem, blocks)
        data = problem.for_starts(blocks).data
        system = CoreEquations(data, bases, data.projection(bases))
        return *bases, system.update(core, self.nonnegative_core, problem.ridge).value

    def multilinear_ranks(self, shape: tuple[int, ...]) -> Ranks:
        return () if self.ties else self.ranks

    def reduce(self, problem: Problem, plan: Plan) -> StandIn:
        data, settings = problem.data, plan.settings
        if how := holes_to_fill(problem, plan):
            widths = with_spare(data.shape, self.ranks)
            if filled := imputed(data, self.ranks, widths, how, plan.rng):
                return stand_in_for(problem, settings, filled, how.stretch)
        if None in self.ranks or problem.is_free or not data.compresses_well:
            return StandIn(problem, settings)
        widths = with_spare(data.shape, self.ranks)
        least = max(_SMALL, _COMPRESSION_PAYS * math.prod(filter(None, widths)))
        if not data.is_streamed and data.held_cells <= least:
            return StandIn(problem, settings)
        settings = settings if settings.rule.tol else settings.changed(MAX_ITER, tol=TOL)
        return stand_in_for(problem, settings, compression(data, widths, plan.rng))

    def count_starts(self, stand_in: StandIn) -> int:
        problem = stand_in.problem  # constraints bring local optima
        is_constrained = not all(mode.may_rotate or mode.fixed for mode in problem.modes)
        is_small = math.prod(problem.data.shape) < _SMALL
        return _CONSTRAINED_STARTS if is_constrained and is_small else 1

    def first_starts(self, stand_in: StandIn, plan: Plan, count: int) -> Starts:
        problem, settings, small, *_ = stand_in
        if problem.is_free or self.ties or not constrained.can_turn(problem.modes):
            if small is None:
                return self.named_start(problem, plan), None
            start = rough_hosvd(small.core, self.ranks, plan.rng)
            start = start if stand_in.bases else widened(start, small.bases)
            return self._start(problem, start), None
        # No constrained fit beats the free one, and a change of its bases may meet the constraints.
        free = Problem.plain(Tucker(self.ranks), small.core if small else problem.data)
        settings = settings.changed(_FREE_SWEEPS, tol=WEIGHTED_TOL)
        (*bases, core), outcome, _ = driver.fit(
            free, plan._replace(starts=1, settings=settings, regularize=False)
        )
        start = Projection(Dense.of(free.data, core), tuple(bases))
        starts = for_each_start(widened(start, small.bases) if small else start, count)
        error = placing.returned(outcome.error, problem.data)
        modes, with_core = problem.modes, self.nonnegative_core
        starts = constrained.in_feasible_bases(starts, modes, with_core, error, plan.rng)
        return (*starts.bases, starts.core.values), outcome.error

    def lead_in(self, problem: Problem, starts: Blocks, settings: Settings) -> Entry:
        is_checked = growth.applies(problem, settings)
        return problem, starts, settings.changed(growth.FIRST_LOOK) if is_checked else settings

    def repair(self, problem: Problem, starts: Blocks, raced: Race, settings: Settings) -> Race:
        return (
            growth.repaired(problem, raced, settings)
            if growth.applies(problem, settings)
            else raced
        )

    def canonical(self, problem: Problem, blocks: Blocks) -> Projection:
        """The model, in canonical form along the modes that are free to rotate."""
        pairs = zip(self.ranks, problem.modes, strict=True)
        ranks = tuple(rank if mode.may_rotate else None for rank, mode in pairs)
        return canonical(Projection(Dense.of(problem.data, blocks[-1]), blocks[:-1]), ranks)

    def _start(self, problem: Problem, model: Projection) -> Blocks:
        """The core suits the bases only if no constraint will change them."""
        if problem.is_free:
            return *model.bases, model.core.values
        pairs = zip(model.bases, problem.modes, strict=True)
        bases = tuple(
            suited(basis, c, np.random.default_rng(0)) if c.solver.by_prox else basis
            for basis, c in pairs
        )
        return from_bases(problem.data, bases, False)


def has_nonnegative_core(modes: Sequence[Combined], factored: Sequence[object]) -> bool:
    """Whether the core is kept nonnegative: when all the factors that are fitted are."""
    fitted = [mode for mode, has in zip(modes, factored, strict=False) if has and not mode.fixed]
    return bool(fitted) and all(mode.nonnegative for mode in fitted)


@compiled
def from_bases(data: Data, bases: Bases, orthonormal: bool) -> Blocks:
    """A start from any bases, with a core of zeros."""
    starts = first_array((bases, data.squared_norm)).shape[0]
    if orthonormal:
        bases = tuple(None if b is None else orthonormal_rows(b, b.shape[1]) for b in bases)
    sizes = [rank or size for rank, size in zip(ranks_of(bases), data.shape, strict=True)]
    return *bases, full((starts, *data.by_axis(sizes)), 0, data.like)
