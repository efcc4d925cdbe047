"""Leaving a local optimum by exchanging a component for one that the residual holds.

The model grows by that component and is refitted. Its components are then left out in turn, side
by side, and the best refit is kept if it gains. This runs only on evidence of a miss: the residual
holds more than noise, and either a component adds less than that one would or the starts disagree.
"""

import math
from dataclasses import replace

import numpy as np

from polyad.backend import Array, compiled, hosted, is_traced, namespace, read
from polyad.data import Data
from polyad.engine.batch import Blocks, side_by_side, take_starts
from polyad.engine.loop import Settings
from polyad.engine.outcome import Race
from polyad.engine.problem import Problem
from polyad.engine.race import race
from polyad.kernels.arrays import at_least, conj, eye, precision, real, send
from polyad.kernels.norm import unit_rows
from polyad.kernels.solve import solve
from polyad.solvers.cp import starts
from polyad.solvers.cp.components import Factors, balanced

_LEAST_EFFORT = 50  # iterations that a fit must be allowed, to be worth repairing
_ITERATIONS, _TOL = 30, 3e-3  # of each refit
_PROBES, _PROBE_SWEEPS, _PROBE_CELLS = 8, 4, 2**19  # fewer probes in more cells, to save memory
_MOST_REMOVALS = 8
_SAME = 1e-3  # the share by which the errors of one optimum may differ
_ROOM = 0.1  # of the error, that one more component must gain for an exchange to be worth trying
_OBVIOUS = 0.1  # of that gain: a component that adds less is the one to leave out


def exchanged(problem: Problem, raced: Race, settings: Settings) -> Race:
    """`raced`, or a better race that began from its winners."""
    if not _applies(problem, settings):
        return raced
    tensors, rng = settings.rule.tensors, np.random.default_rng(0)
    blocks, errors = take_starts(raced.blocks, raced.best()), raced.errors[raced.best()]
    is_doubted, first = (_agreeing(raced) < 3) & (len(raced.errors) > tensors), errors
    brief = settings.changed(_ITERATIONS, tol=max(_TOL, settings.rule.tol), automatic=True)
    for _ in range(blocks[0].shape[1] + 1):
        if (found := _exchange(problem, blocks, errors, is_doubted, brief, rng)) is None:
            break
        gains = found.errors[found.best()] < (1 - _SAME) * errors
        if not gains.any():
            break
        both = side_by_side([blocks, take_starts(found.blocks, found.best())], tensors)
        blocks = take_starts(both, 2 * np.arange(tensors) + gains)
        errors = np.where(gains, found.errors[found.best()], errors)
        is_doubted = is_doubted & gains & (_agreeing(found, 0.02) < 2)
    return raced if errors is first else race(problem, blocks, settings)._replace(source=raced)


def _applies(problem: Problem, settings: Settings) -> bool:
    """Plain fits of complete data do without, since their algebraic starts miss nothing."""
    data, rule = problem.data, settings.rule
    if (problem.is_free and data.is_complete) or data.is_streamed or is_traced(data.squared_norm):
        return False
    is_separable = all(not c.fixed and all(item.by_component for item in c) for c in problem.modes)
    is_tensor = sum(size > 1 for size in data.shape) > 2
    has_effort = rule.tol > 0 and settings.max_iter >= _LEAST_EFFORT and not rule.compressing
    return is_separable and is_tensor and has_effort


def _agreeing(raced: Race, margin: float = _SAME) -> np.ndarray:
    """How many starts of each tensor reached its best error."""
    errors = raced.errors.reshape(raced.rule.tensors, -1)
    return np.sum(errors <= (1 + margin) * raced.errors[raced.best()][:, None], axis=1)


def _exchange(
    problem: Problem,
    blocks: Blocks,
    errors: np.ndarray,
    is_doubted: np.ndarray,
    brief: Settings,
    rng: np.random.Generator,
) -> Race | None:
    """The refits without each of several components, or None if there is no evidence of a miss."""
    data, rank = problem.data, blocks[0].shape[1]
    least = read(_contributions(data, blocks)).min(axis=1)
    is_open = (is_doubted | (least < errors)) & (errors > (100 * brief.rule.eps) ** 2)
    if not is_open.any():
        return None
    probes = starts.draw(data, _PROBES if data.held_cells <= _PROBE_CELLS else 3, 1, rng)
    component, gain = _strongest_left(problem, blocks, probes)
    gain, cells = hosted((gain, _observed_cells(data)))
    # This is about the most that a component can explain of noise.
    is_open &= gain > errors * sum(map(math.sqrt, data.shape)) ** 2 / cells
    is_suspect = is_open & (least < 2 * gain)
    if not (is_suspect | (is_open & is_doubted)).any():
        return None
    wide = problem._replace(family=replace(problem.family, rank=rank + 1))
    grown = race(wide, _with(wide, blocks, component), brief)
    room, sizes = errors - grown.errors, read(_contributions(data, grown.blocks))
    is_obvious = sizes.min(axis=1) < _OBVIOUS * room
    import os
    if os.environ.get("DBG"): print("   exchange least", least/errors, "gain", gain/errors, "room", room/errors, np.sort(sizes/errors[:,None]).round(3), is_doubted)
    if not np.any(is_obvious | (room > _ROOM * errors)):
        return None
    count = 1 if is_obvious.all() else min(rank + 1, _MOST_REMOVALS)
    left_out = np.argsort(sizes, axis=1)[:, :count, None]
    kept = np.arange(rank) + (np.arange(rank) >= left_out)
    return race(problem, _keeping(grown.blocks, send(kept, data.like)), brief)


@compiled
def _contributions(data: Data, factors: Factors) -> Array:
    """``(tensors, rank)``: the error that removing each would add, if one mode were refitted."""
    xp, modes, sums = namespace(factors[0]), range(len(factors)), []
    grams = (data.factor_gram(None, factors, mode)[:, None, ...] for mode in modes)
    if not data.is_complete:
        grams = (each.by_entry() for each in data.equations(list(factors), modes))
    for rows, gram in zip(factors, grams, strict=True):
        inverse = solve(gram, xp.zeros_like(gram) + eye(rows.shape[1], gram))
        sums.append(xp.sum(xp.abs(rows) ** 2 / xp.abs(xp.linalg.diagonal(inverse)).mT, axis=2))
    return data.relative(xp.min(xp.stack(sums), axis=0).mT).mT


@compiled
def _strongest_left(problem: Problem, factors: Factors, probes: Factors) -> tuple[Factors, Array]:
    """Of several components that are each fitted alone to the residual, the best, and its gain."""
    data, xp, (tensors, rank, _) = problem.data, namespace(factors[0]), factors[0].shape
    rows = [xp.broadcast_to(unit_rows(each), (tensors, *each.shape[1:])) for each in probes]
    order = list(range(len(rows))) * _PROBE_SWEEPS

    def with_model(mode: int) -> Array:
        partners = xp.concat([factors[mode][:, None, ...] + 0 * rows[mode][:, :, None, :], rows[mode][:, :, None, :]], axis=2)
        return xp.reshape(rows[mode][:, :, None, :] * conj(partners), (tensors, -1, partners.shape[3]))

    sides = data.zero_filled().mttkrps(rows.__getitem__, order)
    for mode, side, sums in zip(order, sides, data.weighting().mttkrps(with_model, order), strict=True):
        sums = xp.reshape(sums, (tensors, -1, rank + 1, sums.shape[2]))
        rhs = side - xp.sum(sums[:, :, :rank, :] * factors[mode][:, None, ...], axis=2)
        rhs = at_least(rhs, 0.0) if problem.modes[mode].nonnegative else rhs
        # The mean keeps a component from growing where few cells are observed.
        weight = real(sums[:, :, rank, :])
        weight = weight + 0.1 * xp.mean(weight, axis=2, keepdims=True) + precision(rhs).tiny
        rows[mode] = unit_rows(last := rhs / weight)
    rows[mode], gains = last, real(xp.vecdot(rhs, last))
    best = xp.argmax(gains, axis=1, keepdims=True)[..., None]
    component = tuple(xp.take_along_axis(each, best, axis=1) for each in rows)
    return component, data.relative(xp.max(gains, axis=1))


@compiled
def _observed_cells(data: Data) -> Array:
    """How many cells of equal weight would average noise as well."""
    return data.effective_cells()


@compiled
def _with(problem: Problem, factors: Factors, component: Factors) -> Blocks:
    xp = namespace(factors[0])
    joined = tuple(xp.concat(pair, axis=1) for pair in zip(factors, component, strict=True))
    return problem.family.prepared(problem, balanced(joined))


@compiled
def _keeping(factors: Factors, kept: Array) -> Blocks:
    """A start for each list in ``kept (tensors, starts, rank)`` of the components to keep."""
    xp, (tensors, _, rank) = namespace(kept), kept.shape
    index = xp.reshape(kept, (tensors, -1, 1))
    taken = (xp.take_along_axis(rows, index, axis=1) for rows in factors)
    return tuple(xp.reshape(rows, (-1, rank, rows.shape[2])) for rows in taken)
