"""A light ridge for a fit that invents the values of missing cells, and for no other.

Exact least squares lets a model grow without bound where no observed cell holds it back. A fit that
may have done so is carried on under a ridge, which a determined model hardly feels. If the model
then shrinks by much, the data did not determine it. The ridge is that of a Gaussian prior on the
factors: the share of the data that is noise, times the parameters for each cell.
"""

import math
from typing import NamedTuple

import numpy as np

from polyad.backend import Array, compiled, hosted, is_traced, namespace, sent
from polyad.backend.moving import arrays_in
from polyad.data import Data
from polyad.engine.batch import Blocks, side_by_side, take_starts
from polyad.engine.loop import Settings
from polyad.engine.monitor import CANCELLING, Status
from polyad.engine.outcome import Fit
from polyad.engine.problem import Plan, Problem
from polyad.engine.race import race, resumed, true_errors
from polyad.kernels.arrays import precision

_LARGE = 1.5  # times the observed cells' mean square, or their largest size: a suspect model's
_NOISY = 0.02  # the error times the parameters for each observed cell, of a suspect model
_SHRINKS = 1.2  # times the regularised model's squared norm or largest size: an undetermined one's
_RAISING, _RAISES = 3, 4  # of a ridge that has not brought the model within the data's range
# A light ridge raises the error by little more than the share that the exact fit took for signal.
_LIGHT, _LEAST_FREEDOM = 1.25, 0.05
_TRIAL = 40  # sweeps under a ridge, in which an undetermined model shrinks
_TOL, _LOOSEST = 4e-7, 1e-2  # the former for each parameter, since such a model mostly fits noise


class Sizes(NamedTuple):
    """Of each model, in units of the data's: its squared norm, and its largest value."""

    squares: Array
    peak: Array


def regularized(problem: Problem, found: Fit, plan: Plan) -> Fit:
    """`found`, with a ridge for each tensor whose missing cells it does not determine."""
    if not _applies(problem, plan):
        return found
    data, rule = problem.data, plan.settings.rule
    exact, (observed, weight) = hosted((_sizes(problem, found.blocks), _shares(data)))
    parameters = sum(math.prod(block.shape[1:]) for block in found.blocks if block is not None)
    error = np.clip(found.outcome.error, rule.eps**0.5, 1)
    crowding = parameters / (observed * math.prod(data.shape))
    ridge = error * crowding
    unseen = (exact.squares - observed * (1 - error)) / np.maximum(1 - observed, rule.eps**0.5)
    is_suspect = (observed < 1) & ((np.maximum(unseen, exact.peak) > _LARGE) | (ridge > _NOISY))
    if not is_suspect.any():
        return found
    tol = min(_TOL * parameters, _LOOSEST) if rule.may_ease else rule.tol
    settings, blocks, last, chosen = plan.settings.changed(tol=tol), found.blocks, exact, 0 * ridge

    def ridged(shares: np.ndarray) -> Problem:
        strength = (shares * weight).astype(weight.dtype)[:, None, None]
        return problem._replace(ridge=sent(strength, data.like))

    # The ridge rises while the model is beyond the data's range, and shrinks for it.
    for _ in range(_RAISES + 1):
        tried = np.where(is_suspect, ridge, chosen)
        raced = race(ridged(tried), blocks, settings.changed(min(_TRIAL, settings.max_iter)))
        own, errors = hosted((_sizes(problem, raced.blocks), true_errors(problem, raced.blocks)))
        is_suspect &= errors < _LIGHT * error / np.maximum(1 - crowding, _LEAST_FREEDOM) ** 2
        is_suspect &= np.max(np.divide(last, own), axis=0) > _SHRINKS * (1 + ridge) ** 2
        chosen = np.where(is_suspect, ridge, chosen)
        blocks = raced.blocks if is_suspect.any() else blocks
        if not (is_suspect := is_suspect & (np.max(own, axis=0) > _SHRINKS)).any():
            break
        last, ridge = own, _RAISING * ridge
    if not chosen.any():
        return _excused(problem, found, exact, plan.settings)
    is_tried = np.array_equal(tried, chosen)
    raced = (
        resumed(ridged(chosen), raced, settings)
        if is_tried
        else race(ridged(chosen), blocks, settings)
    )
    return _merged(found, raced.winners(), chosen)


def _excused(problem: Problem, found: Fit, sizes: Sizes, settings: Settings) -> Fit:
    """A fit that is large in its holes with reason, carried on if that was taken for divergence."""
    if not np.any((sizes.squares > CANCELLING) & (found.outcome.status == Status.DIVERGING.value)):
        return found
    data = problem.data.expecting(sent(np.maximum(sizes.squares, 1), problem.data.like))
    blocks, outcome, _ = race(problem._replace(data=data), found.blocks, settings).winners()
    return Fit(blocks, outcome._replace(start_errors=found.outcome.start_errors), found.endpoints)


def _applies(problem: Problem, plan: Plan) -> bool:
    """With one free block the problem is convex, and with ``tol=0`` the user counts the sweeps."""
    data, family = problem.data, problem.family
    if not (plan.regularize and plan.settings.rule.tol) or data.is_complete or problem.likelihood:
        return False
    is_known = not any(map(is_traced, arrays_in((problem, plan.init))))
    is_open = problem.ridge is None and len(family.free_slots(problem)) > 1
    return is_known and is_open and bool(family.multilinear_ranks(data.shape))


def _merged(exact: Fit, ridged: Fit, ridge: np.ndarray) -> Fit:
    """For each tensor, the ridged fit if it has a ridge. The other starts stay as they ended."""
    used, old, new = ridge > 0, exact.outcome, ridged.outcome
    both = side_by_side([exact.blocks, ridged.blocks], len(used))
    length = max(old.trace.shape[2], new.trace.shape[2])
    traces = (
        np.pad(t, [(0, 0), (0, 0), (0, length - t.shape[2])], constant_values=np.nan)
        for t in (new.trace, old.trace)
    )
    outcome = old._replace(
        error=np.where(used, new.error, old.error),
        status=np.where(used, new.status, old.status),
        iterations=np.where(used, new.iterations, old.iterations),
        trace=np.where(used[:, None], *traces),
        blur=np.where(used, new.blur, old.blur),
        ridge=ridge,
    )
    return Fit(take_starts(both, 2 * np.arange(len(used)) + used), outcome, exact.endpoints)


@compiled
def _sizes(problem: Problem, blocks: Blocks) -> Sizes:
    data, family = problem.data, problem.family
    xp, (core, rows) = namespace(data.squared_norm), family.parts(family.model(blocks))
    squares = data.excess(lambda: xp.sum(data.model_squares(core, rows, 0), axis=1))
    return Sizes(squares, data.overshoot(core, rows) + precision(squares).tiny)


@compiled
def _shares(data: Data) -> tuple[Array, Array]:
    """The share of the cells that are observed, and the mean weight of all."""
    return data.observed_share(), data.mean_weight()
