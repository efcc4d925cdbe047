"""What each component adds to a fit, and what one more could."""

import math
from typing import NamedTuple

import numpy as np

from polyad.backend import Array, compiled, namespace, read
from polyad.data import Data
from polyad.engine.problem import Problem
from polyad.kernels.arrays import at_least, conj, eye, precision, product, real
from polyad.kernels.norm import unit_rows
from polyad.kernels.solve import row_gram, solve
from polyad.solvers.cp import starts
from polyad.solvers.cp.components import Factors

_PROBES, _SWEEPS = 12, 5
_FEW_PROBES, _LARGE = 3, 2**19  # in so many cells, where more would take as much memory as they do
_TWINS = 0.85
_EVENING = 0.1  # of the mean weight, which keeps a component from growing where few cells are seen


class Candidate(NamedTuple):
    """A component ``(tensors, 1, size)``, and the relative squared error that it would explain."""

    factors: Factors
    gain: np.ndarray


def contributions(data: Data, factors: Factors) -> np.ndarray:
    """``(tensors, rank)``: the error that removing each would add, if one mode were refitted."""
    return np.asarray(read(_contributions(data, factors)))


def removal_costs(data: Data, factors: Factors) -> np.ndarray:
    """`contributions`, where components that are nearly parallel count in full."""
    return np.asarray(read(_removal_costs(data, factors)))


def strongest_left(
    problem: Problem, factors: Factors, rng: np.random.Generator, count: int = 1
) -> Candidate:
    """Of several components that are each fitted alone to the residual, the `count` best."""
    data = problem.data
    probes = max(count, _PROBES if data.held_cells <= _LARGE else _FEW_PROBES)
    # Many that went on for long would all find the same one.
    sweeps = _SWEEPS if count == 1 else 1
    component, gain = _strongest_left(
        problem, factors, starts.draw(data, probes, 1, rng), count, sweeps
    )
    return Candidate(component, read(gain))


def noise_share(data: Data, rank: int) -> np.ndarray:
    """About the most that one component can explain of the noise that a model has left."""
    cells = read(compiled(type(data).effective_cells)(data))
    freedom = np.maximum(cells - rank * sum(data.shape), cells / 2)
    return np.asarray(sum(map(math.sqrt, data.shape)) ** 2 / freedom)


@compiled
def _removal_costs(data: Data, factors: Factors) -> Array:
    xp, modes, sums = namespace(factors[0]), range(len(factors)), []
    grams = (data.factor_gram(None, factors, mode)[:, None, ...] for mode in modes)
    if not data.is_complete:
        grams = (each.by_entry() for each in data.equations(list(factors), modes))
    for rows, gram in zip(factors, grams, strict=True):
        inverse = solve(gram, xp.zeros_like(gram) + eye(rows.shape[1], gram))
        sums.append(xp.sum(xp.abs(rows) ** 2 / xp.abs(xp.linalg.diagonal(inverse)).mT, axis=2))
    return data.relative(xp.min(xp.stack(sums), axis=0).mT).mT


@compiled
def _contributions(data: Data, factors: Factors) -> Array:
    xp = namespace(factors[0])
    # Components that are nearly parallel, or opposite, may stand for fewer between them.
    congruences = xp.abs(product(row_gram(unit_rows(rows)) for rows in factors))
    has_twin = xp.max(congruences - eye(congruences.shape[1], congruences), axis=2) > _TWINS
    return xp.where(has_twin, 0.0, _removal_costs(data, factors))


@compiled
def _strongest_left(
    problem: Problem, factors: Factors, probes: Factors, kept: int, sweeps: int
) -> tuple[Factors, Array]:
    """The residual is never formed: the model's part of it is an MTTKRP of the weights."""
    data, xp, (tensors, rank, _) = problem.data, namespace(factors[0]), factors[0].shape
    rows = [xp.broadcast_to(unit_rows(each), (tensors, *each.shape[1:])) for each in probes]
    order, count = list(range(len(rows))) * sweeps, probes[0].shape[1]

    def products(mode: int) -> Array:
        """Each probe times each component, and then times itself."""
        own = rows[mode][:, :, None, :]
        pairs = xp.concat([own * conj(factors[mode])[:, None, ...], own * conj(own)], axis=2)
        return xp.reshape(pairs, (tensors, -1, own.shape[3]))

    sides = data.zero_filled().mttkrps(rows.__getitem__, order)
    passes = zip(order, sides, data.weighting().mttkrps(products, order), strict=True)
    for mode, side, flat in passes:
        sums = xp.reshape(flat, (tensors, count, rank + 1, -1))
        rhs = side - xp.sum(sums[:, :, :rank, :] * factors[mode][:, None, ...], axis=2)
        rhs = at_least(rhs, 0.0) if problem.modes[mode].nonnegative else rhs
        weight = real(sums[:, :, rank, :])
        weight = weight + _EVENING * xp.mean(weight, axis=2, keepdims=True) + precision(rhs).tiny
        rows[mode] = unit_rows(last := rhs / weight)
    rows[mode], gains = last, real(xp.vecdot(rhs, last))
    best = xp.argsort(-gains, axis=1)[:, :kept, None]
    component = tuple(xp.take_along_axis(each, best, axis=1) for each in rows)
    return component, data.relative(xp.max(gains, axis=1))
