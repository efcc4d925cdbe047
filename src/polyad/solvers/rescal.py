"""RESCAL (Nickel, Tresp and Kriegel 2011): Tucker2 whose first two modes share one factor.

Its blocks are that factor, None for the mode of the relations, and the core. A ridge is on both.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from polyad.backend import Array, compiled, namespace
from polyad.constraints.combined import Update
from polyad.data import Data, Dense, Model, RowRule, Slots
from polyad.data.hosvd import Projection
from polyad.data.sketch import spectra
from polyad.engine.batch import Blocks
from polyad.engine.problem import Method, Plan, Problem, StandIn, Systems
from polyad.engine.sweep import sweeps
from polyad.kernels.arrays import at_least, conj, eye, gaussian, precision, real, total
from polyad.kernels.factorisations import qr, svd
from polyad.kernels.norm import inner, row_phases, squared_norm
from polyad.kernels.products import unfolded
from polyad.kernels.solve import row_gram, solve_square
from polyad.kernels.svd import Spectrum
from polyad.solvers.tucker.core import CoreEquations
from polyad.solvers.tucker.family import Tucker, from_bases

TOL, MAX_ITER = 1e-7, 1000
# The factor appears twice, so the curvature may be twice what its equations say. A full step
# could then swing for ever.
_STEP = 0.8
_CURVATURE = 1.5  # of the ridge as size moves between factor and core, beside their squared norms


@dataclass(frozen=True)
class RESCAL(Tucker):
    """Its ranks are ``(rank, rank, None)``."""

    ties: tuple[int, ...] = field(default=(0, 0, 1, 2), kw_only=True)

    def systems(self, data: Data, model: Model, slots: Slots, rule: RowRule = None) -> Systems:
        for slot in slots:  # no projection is shared, since an update changes both bases
            core, bases = self.parts(model)
            if slot < len(bases):
                yield data.tucker_equations(core, bases, slot, None)
            else:
                yield CoreEquations(data, bases, data.projection(bases))

    def update(self, problem: Problem, model: Model, slot: int, system: Any, *how: Any) -> Update:
        if slot:
            return super().update(problem, model, slot, system)
        entities = model[0]
        if problem.ridge is not None:
            system = system.with_ridge(problem.ridge + 0 * real(entities[..., :1]))
        residual = system.rhs - system.times(entities)
        change = _STEP * system.anchored(entities).solve(residual)
        gain = abs(inner(change, residual))
        return Update(entities + change, gain, gain, residual=residual)

    def rebalance(self, problem: Problem, model: Model, slot: int) -> Array | None:
        # The data is indifferent to how size is shared between factor and core, so alternating
        # updates would find what suits the ridge only very slowly.
        if slot:
            return None
        xp, entities, core = namespace(model[0]), model[0], Dense.of(problem.data, model[-1])
        if problem.ridge is None:
            model[:] = self.model(_orthonormal(core, entities))
            return None
        own, limits = conj(row_gram(entities)), precision(entities)
        identity = eye(entities.shape[1], entities)
        cores = total(row_gram(unfolded(core.values, core.axes[mode])) for mode in (0, 1))
        # A Hermitian step, even across components of very different sizes.
        sizes = real(xp.linalg.diagonal(own + cores))
        sizes = sizes + limits.eps**0.5 * xp.max(sizes, axis=1, keepdims=True)
        shift = (cores - own) / (_CURVATURE * (sizes[:, :, None] + sizes[:, None, :]) + limits.tiny)
        shift = shift / at_least(2 * xp.linalg.matrix_norm(shift, keepdims=True), 1.0)
        inverse = conj(solve_square(identity + shift, xp.zeros_like(shift) + identity)).mT
        model[-1] = core.projection([inverse, inverse, None])
        model[0] = model[1] = entities + shift @ entities
        return problem.ridge[:, 0, 0] * xp.abs(inner(shift, cores - own))

    def penalty(self, problem: Problem, model: Sequence[Array]) -> Array:
        assert problem.ridge is not None
        return problem.ridge[:, 0, 0] * (squared_norm(model[0]) + squared_norm(model[-1]))

    def methods(self, problem: Problem, starts: int, tol: float, is_close: bool) -> list[Method]:
        return [sweeps(1)]

    def random_starts(self, problem: Problem, count: int, rng: np.random.Generator) -> Blocks:
        data = problem.data
        return _start(data, gaussian(rng, (count, self.ranks[0] or 0, data.shape[0]), data.like))

    def named_start(self, problem: Problem, plan: Plan) -> Blocks:
        data, rank = problem.data, self.ranks[0] or 0
        if not plan.names("auto", "svd"):
            return _start(data, plan.init)
        width = min(2 * rank, data.shape[0])
        both = spectra(data.zero_filled(), (width, width, None), plan.rng)
        return _start(data, _joint(tuple(filter(None, both)), rank))

    def prepared(self, problem: Problem, blocks: Blocks) -> Blocks:
        data, (entities, _, core), xp = problem.data, blocks, namespace(blocks[0])
        if (rows := data.coverage(0)) is not None:
            entities = xp.where((rows + data.coverage(1))[:, None, :] > 0, entities, 0.0)
        # The ridge is least when factor and core are about the same size.
        entities = entities * ((data.squared_norm + precision(core).tiny) ** (1 / 6))[:, None, None]
        system = next(self.systems(data, self.model((entities, None, core)), [3]))
        return entities, None, system.update(core, False, problem.ridge).value

    def filled_start(self, problem: Problem, plan: Plan) -> None:
        return None

    def reduce(self, problem: Problem, plan: Plan) -> StandIn:
        return StandIn(problem, plan.settings)

    def canonical(self, problem: Problem, blocks: Blocks) -> Projection:
        """The model with orthonormal entity components, the most important first."""
        return _canonical(Dense.of(problem.data, blocks[-1]), blocks[0])


def _start(data: Data, entities: Array) -> Blocks:
    return from_bases(data, (entities, entities, None), True)[1:]


@compiled
def _joint(both: tuple[Spectrum, ...], rank: int) -> Array:
    """The leading singular vectors of two unfoldings side by side."""
    xp, width = namespace(both[0].vectors), both[0].vectors.shape[1]
    scaled = [vectors * xp.sqrt(values[:, :width, None]) for vectors, values in both]
    return svd(xp.concat(scaled, axis=1))[2][:, :rank, :]


def _orthonormal(core: Dense, entities: Array) -> Blocks:
    q, r = qr(entities.mT)
    return q.mT, None, core.projection([conj(r), conj(r), None])


@compiled
def _canonical(core: Dense, entities: Array) -> Projection:
    entities, _, values = _orthonormal(core, entities)
    both = namespace(values).concat([unfolded(values, core.axes[mode]) for mode in (0, 1)], axis=2)
    rotation = svd(both)[0].mT
    rotation = rotation / row_phases(rotation @ entities)
    core, entities = Dense.of(core, values).project([rotation, rotation, None]), rotation @ entities
    return Projection(core, (entities, entities, None))
