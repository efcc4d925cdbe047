"""Fitting one mode, or only the weights, while all else stays fixed."""

from polyad.backend import Array, compiled, namespace
from polyad.constraints import scaling
from polyad.data import Data
from polyad.data.compressed import OneMode
from polyad.engine.batch import Blocks
from polyad.engine.problem import Problem
from polyad.kernels.arrays import conj
from polyad.kernels.solve import solve


@compiled
def for_scores(
    problem: Problem, fitted: scaling.Modes, factors: Blocks, mode: int
) -> tuple[Problem, Blocks]:
    """`problem`, whose one free mode has new entries, with a start. The data is read once.

    The penalties that other modes were `fitted` under weigh on the scores as they did then.
    """
    data, ridge = problem.data, None
    if any(each.is_penalised for each in fitted):
        scales = problem.scales._replace(fixed_norms=1.0)
        _, frame, pull = scaling.demands(factors, fitted, scales, mode)
        ridge = None if pull is None or frame is None else pull / frame.norms**2
    equations = next(data.equations(list(factors), [mode]))
    start = *factors[:mode], equations.solve(equations.rhs), *factors[mode + 1 :]
    frame = problem.family.demands(problem, start, mode).frame
    start = *start[:mode], problem.modes[mode].feasible(start[mode], frame), *start[mode + 1 :]
    if problem.likelihood is None:
        data = OneMode((data.shape, equations), data.axes, data.squared_norm)
    return problem._replace(data=data, ridge=ridge), start


@compiled
def fit_weights(data: Data, factors: Blocks) -> tuple[Array, Blocks, Array]:
    """The least-squares weights of fixed factors, the factors with them in, and the error."""
    xp, rows = namespace(factors[0]), factors[0]
    equations = next(data.equations(list(factors), [0]))
    gram = xp.sum(equations.by_entry() * conj(rows).mT[..., None] * rows.mT[..., None, :], axis=1)
    rhs = xp.sum(conj(rows) * equations.rhs, axis=2, keepdims=True)
    weights = solve(gram, rhs)
    weights = weights + solve(gram, rhs - gram @ weights)
    weighted = (rows * weights, *factors[1:])
    return weights[..., 0], weighted, data.relative(data.residual(None, weighted))
