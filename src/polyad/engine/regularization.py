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
from polyad.engine.batch import Blocks, side_by_side, take_starts
from polyad.engine.outcome import Fit
from polyad.engine.problem import Plan, Problem
from polyad.engine.race import race
from polyad.kernels.arrays import precision

_LARGE = 1.5  # times the observed cells' mean square, or their largest size: a suspect model's
_NOISY = 0.02  # the error times the parameters for each observed cell, of a suspect model
_SHRINKS = 1.2  # times the regularised model's squared norm or largest size: an undetermined one's
_RAISING, _RAISES = 3, 4  # of a ridge that has not brought the model within the data's range
_TOL, _LOOSEST = 4e-7, 1e-2  # the former for each parameter, since such a model mostly fits noise


class Sizes(NamedTuple):
    """Of each model, in units of the data's: its squared norm, and its largest value."""

    squares: Array
    peak: Array


def regularized(problem: Problem, found: Fit, plan: Plan) -> Fit:
    """`found`, with a ridge for each tensor whose missing cells it does not determine."""
    data, rule = problem.data, plan.settings.rule
    if not (plan.regularize and rule.tol) or is_traced(found.outcome.error) or problem.ridge is not None:
        return found
    if problem.likelihood or data.is_complete or not problem.family.multilinear_ranks(data.shape):
        return found
    if len(problem.family.free_slots(problem)) < 2:
        return found
    exact, (observed, weight) = hosted((_sizes(problem, found.blocks), _shares(problem)))
    parameters = sum(math.prod(block.shape[1:]) for block in found.blocks if block is not None)
    error, cells = np.clip(found.outcome.error, rule.eps**0.5, 1), math.prod(data.shape)
    unseen = (exact.squares - observed * (1 - error)) / np.maximum(1 - observed, rule.eps**0.5)
    is_large = np.maximum(unseen, exact.peak) > _LARGE
    is_suspect = (observed < 1) & (is_large | (error * parameters / (observed * cells) > _NOISY))
    if not is_suspect.any():
        return found
    tol = min(_TOL * parameters, _LOOSEST) if rule.may_ease else rule.tol
    settings = plan.settings.changed(tol=tol)
    ridge, blocks = error * parameters / (observed * cells), found.blocks
    for attempt in range(_RAISES + 1):
        strength = (ridge * weight * is_suspect).astype(weight.dtype)[:, None, None]
        blocks = (raced := race(problem._replace(ridge=sent(strength, data.like)), blocks, settings)).blocks
        own = hosted(_sizes(problem, blocks))
        is_suspect &= np.maximum(exact.squares / own.squares, exact.peak / own.peak) > _SHRINKS * (1 + ridge) ** 2
        is_beyond = is_suspect & (np.maximum(own.peak, own.squares) > (_LARGE if attempt else _SHRINKS))
        if not is_beyond.any() or attempt == _RAISES:
            break
        ridge = np.where(is_beyond, _RAISING * ridge, ridge)
    if not is_suspect.any():
        return found
    return _merged(found, raced.winners(), np.where(is_suspect, ridge, 0))


def _merged(exact: Fit, ridged: Fit, ridge: np.ndarray) -> Fit:
    """For each tensor, the ridged fit if it has a ridge. The other starts stay as they ended."""
    used, old, new = ridge > 0, exact.outcome, ridged.outcome
    both = side_by_side([exact.blocks, ridged.blocks], len(used))
    length = max(old.trace.shape[2], new.trace.shape[2])
    traces = (np.pad(t, [(0, 0), (0, 0), (0, length - t.shape[2])], constant_values=np.nan) for t in (new.trace, old.trace))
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
def _shares(problem: Problem) -> tuple[Array, Array]:
    """The share of the cells that are observed, and the mean weight of all."""
    return problem.data.observed_share(), problem.data.mean_weight()
