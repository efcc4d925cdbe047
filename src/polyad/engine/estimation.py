"""Fitting a loss's own parameter, such as a threshold, by turns with the model."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from polyad.backend import is_traced, read
from polyad.engine.batch import Blocks
from polyad.engine.loop import Settings
from polyad.engine.outcome import Endpoints, Fit
from polyad.engine.problem import Plan, Problem
from polyad.engine.race import race, true_errors
from polyad.losses.loss import BuiltIn

_ROUGH_TOL, _ROUGH_SWEEPS = 1e-3, 20  # of the first fit, under a first guess
_ROUNDS, _SWEEPS = 40, 3  # after which a parameter is taken as it is; and in each
_SETTLED = 0.01  # the share by which a parameter may still change


def is_open(problem: Problem) -> bool:
    """Whether any tensor's loss has a parameter to estimate."""
    return any(p.likelihood and p.likelihood.is_open for p in (problem, *problem.coupled))


def with_parameters(problem: Problem, plan: Plan, fit: Callable[[Problem, Plan], Fit]) -> Fit:
    """`fit`, with the losses that it ended under."""
    tol = max(plan.settings.rule.tol, _ROUGH_TOL)
    rough = plan._replace(settings=plan.settings.changed(_ROUGH_SWEEPS, tol=tol))
    each = [p.likelihood and p.likelihood.is_open for p in (problem, *problem.coupled)]
    problem = _under(problem, [None] * len(each))
    blocks, brief = fit(problem, rough).blocks, plan.settings.changed(_SWEEPS, tol=0.0)
    for _ in range(_ROUNDS):
        old, new = _losses(problem), _estimated(problem, blocks, each)
        problem = _under(problem, new)
        if all(map(_is_settled, old, new)):
            break
        blocks = race(problem, blocks, brief).blocks
    blocks, outcome, _ = race(
        problem, blocks, heeding_spikes(problem, blocks, plan.settings)
    ).winners()
    return Fit(blocks, outcome._replace(losses=_losses(problem)), Endpoints(blocks, outcome.error))


def heeding_spikes(problem: Problem, blocks: Blocks, settings: Settings) -> Settings:
    """`settings`, with `tol` as a share of the loss that spikes leave to the other cells."""
    own = problem.likelihood
    if not (own and (threshold := own.loss.threshold_of_spikes)) or is_traced(own.squared_norm):
        return settings
    usual = threshold**2 * problem.counted(own.total(1 + 0 * own.cells.like))
    share = read(problem.relative(usual)).min() / (
        read(true_errors(problem.for_starts(blocks), blocks)).min() or 1
    )
    return settings.changed(
        tol=settings.rule.tol * 10.0 ** min(math.floor(math.log10(share or 1)), 0)
    )


def _is_settled(old: BuiltIn | None, new: BuiltIn | None) -> bool:
    return not new or np.allclose([*vars(new).values()], [*vars(old).values()], _SETTLED, 0)


def _losses(problem: Problem) -> tuple[BuiltIn | None, ...]:
    return tuple(p.likelihood and p.likelihood.loss for p in (problem, *problem.coupled))


def _estimated(problem: Problem, blocks: Blocks, wanted: list[Any]) -> list[BuiltIn | None]:
    found: list[BuiltIn | None] = []
    for term, is_wanted in zip((problem, *problem.coupled), wanted, strict=True):
        model, own = term.family.model(blocks), term.likelihood
        if own and is_wanted:
            free = sum(math.prod(model[slot].shape[1:]) for slot in term.family.free_slots(term))
            found.append(own.estimated(own.cells.model_values(*term.family.parts(model)), free))
        else:
            found.append(None)
    return found


def _under(problem: Problem, losses: Sequence[BuiltIn | None]) -> Problem:
    """The problem with these losses in place of its own, and none left open."""
    first, *others = (
        term._replace(likelihood=term.likelihood and term.likelihood.under(loss))
        for term, loss in zip((problem, *problem.coupled), losses, strict=True)
    )
    return first._replace(coupled=tuple(others))
