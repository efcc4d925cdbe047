"""Tucker by alternating least squares, for weights, constraints and fixed modes."""

from collections.abc import Sequence
from typing import NamedTuple

from polyad.backend import Array, compiled, namespace
from polyad.data import Dense, Observed, Weighted
from polyad.kernels.arrays import eye, precision, total
from polyad.kernels.norm import row_norms
from polyad.kernels.products import mode_product
from polyad.solvers.outcome import true_errors
from polyad.solvers.stopping import Report
from polyad.solvers.tucker.core import improved_core
from polyad.solvers.tucker.hooi import all_but_one
from polyad.solvers.tucker.hosvd import Projection, canonical, only
from polyad.solvers.updates.constraint import Constraint
from polyad.solvers.updates.penalties import Strengths
from polyad.solvers.updates.rule import feasible, next_boost, update


class Problem(NamedTuple):
    """What a Tucker model is fitted to."""

    data: Observed
    modes: tuple[Constraint, ...]
    nonnegative_core: bool


def nonnegative_core(modes: Sequence[Constraint], factored: Sequence[object]) -> bool:
    """Whether the core is kept nonnegative: when all the factors that are fitted are."""
    fitted = [c for c, has in zip(modes, factored, strict=False) if has and not c.fixed]
    return bool(fitted) and all(constraint.nonnegative for constraint in fitted)


class Sweeps(NamedTuple):
    """The state of a batch of starts."""

    model: Projection
    boost: Array
    pace: Array


@compiled
def begin(problem: Problem, start: Projection) -> Sweeps:
    """The state at bases like those of `start` that meet the constraints, and a core for them."""
    data, xp = problem.data, namespace(start.core.energy)
    bases = list(start.bases)
    for mode, (basis, constraint) in enumerate(zip(bases, problem.modes, strict=True)):
        if basis is not None and not constraint.fixed:
            if isinstance(data, Weighted):
                basis = xp.where(data.coverage(mode)[:, None, :] > 0, basis, 0.0)
            bases[mode] = feasible(basis, constraint)
    core = start.core._replace(values=xp.zeros_like(start.core.values))
    rhs = data.target.project(bases).values
    core, _, _ = improved_core(data, core, tuple(bases), rhs, problem.nonnegative_core)
    boost = xp.zeros_like(core.energy)
    return Sweeps(Projection(core, tuple(bases)), boost, boost + float("inf"))


def sweep(problem: Problem, state: Sweeps, count: int) -> tuple[Sweeps, Report]:
    """Update every free factor and then the core, `count` times."""
    data, xp = problem.data, namespace(state.boost)
    core, bases, (_, boost, pace) = state.model.core, list(state.model.bases), state
    modes = [m for m, basis in enumerate(bases) if basis is not None and not problem.modes[m].fixed]
    reduced = data.target.project([None if m in modes else b for m, b in enumerate(bases)])
    gains = []
    for _ in range(count):
        updates, rhs = [], reduced
        for mode, partial in zip(modes, all_but_one(reduced, bases, modes), strict=False):
            equations = data.tucker_equations(core, bases, mode, partial)
            updates.append(update(equations, bases[mode], boost, problem.modes[mode], Strengths()))
            bases[mode] = updates[-1].factor
        if modes:
            rhs = partial.project(only(mode, bases[mode], len(bases)))
        core, gain, explained = improved_core(
            data, core, tuple(bases), rhs.values, problem.nonnegative_core
        )
        previous, pace = (
            pace,
            xp.abs(total([gain, *(u.pace for u in updates)])) + precision(gain).tiny,
        )
        gains.append(xp.abs(total([gain, *(u.gain for u in updates)])))
        boost = next_boost(boost, pace, previous)
    error = data.relative(data.energy - explained)
    report = Report(
        error, data.relative(pace), xp.ones_like(error), data.relative(xp.stack(gains)).mT
    )
    return Sweeps(Projection(core, tuple(bases)), boost, pace), report


@compiled
def measured_errors(data: Observed, model: Projection, estimates: Array) -> Array:
    """Each start's squared relative error, true to its model."""
    return true_errors(data, estimates, 10.0, lambda: data.tucker_residual(*model))


@compiled
def tidied(model: Projection, modes: tuple[Constraint, ...]) -> Projection:
    """The same model with orthonormal rows where they are free, and unit rows if constrained."""
    xp, core, bases = namespace(model.core.values), model.core, list(model.bases)
    rotated: list[int | None] = [None] * len(bases)
    for mode, (basis, constraint) in enumerate(zip(bases, modes, strict=True)):
        if basis is None or constraint.fixed:
            continue
        if constraint.may_flip:
            q, r = xp.linalg.qr(basis.mT)
            bases[mode], rotated[mode] = q.mT, basis.shape[1]
            core = _times(core, mode, r)
        else:
            sizes = xp.sum(basis, axis=2, keepdims=True) if constraint.simplex else row_norms(basis)
            flat = basis.shape[2] ** (-1 if constraint.simplex else -0.5)
            bases[mode] = xp.where(sizes > 0, basis / sizes, flat)
            core = _times(core, mode, sizes * eye(basis.shape[1], basis))
    return canonical(Projection(core, tuple(bases)), tuple(rotated))


def _times(core: Dense, mode: int, matrix: Array) -> Dense:
    return core._replace(values=mode_product(core.values, matrix, core.axes[mode]))
