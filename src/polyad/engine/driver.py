"""The driver, which takes any problem through its stages: reduce, start, search, repair, polish."""

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np

from polyad.backend import Array, compiled, first_array, is_traced, namespace
from polyad.data import Data
from polyad.data.hosvd import expanded
from polyad.engine import easing, estimation, multiplicative, placing
from polyad.engine.batch import Blocks, for_each_start, side_by_side, take_starts
from polyad.engine.loop import Settings
from polyad.engine.outcome import Endpoints, Fit, Race
from polyad.engine.problem import Plan, Problem, StandIn
from polyad.engine.race import race, true_errors
from polyad.engine.refresh import polished
from polyad.engine.regularization import regularized
from polyad.kernels.arrays import precision
from polyad.losses.likelihood import without_misfits, without_spikes

_START_TOL, _START_SWEEPS = 1e-3, 12  # of a least-squares fit that only starts one under a loss
# The most starts under a loss, and the work that they may share. Multiplicative sweeps are cheap.
_NEWTON_STARTS, _MULTIPLICATIVE_STARTS = (4, 2e5), (32, 2e6)
_TRIAL_SWEEPS, _NEAR_BOUND = 2, 1.01  # a start this near the least possible error needs no rivals
_COMPRESSED_TOL = 1e-6  # compression blurs the errors of constrained fits by more
_HIDDEN_MUCH = 0.005  # of the error, gained in polishing: the search may have ranked starts wrongly
_HIDDEN_MOST = 0.1  # of what the model explains: the data does not compress
_NEAR_COMPRESSION = 1.04  # whose bases were picked for what they fit, noise and all
_SAME_SOLUTION = 1e-5  # the share by which the errors of starts in one optimum may differ
_ROUNDING = 5  # in units of ε: the relative error of rounding a model whose parts do not cancel


def fit(problem: Problem, plan: Plan) -> Fit:
    """The best model that can be found quickly, or that the start which was asked for leads to."""
    if not (problem.likelihood or problem.coupled):
        problem = problem._replace(data=problem.data.densest())
    with np.errstate(all="ignore"):  # any stage may run on the host
        small = placing.on_the_host(problem, plan)
        if small and (found := _brought_back(fit(*small), small[0], problem)):
            return found
        if estimation.is_open(problem):
            return estimation.with_parameters(problem, plan, fit)
        return regularized(problem, _exact_fit(problem, plan), plan)


def _brought_back(found: Fit, hosted: Problem, problem: Problem) -> Fit | None:
    """A fit of the host's as one of `problem`, unless it cancels too much for single precision."""
    blocks, own = placing.returned(found.blocks, problem.data), precision(problem.data.like)
    if precision(hosted.data.like).host != own.host and found.outcome.ridge is None:
        rounded = true_errors(hosted, placing.returned(blocks, hosted.data))
        if np.any(rounded > _NEAR_BOUND * found.outcome.error + (_ROUNDING * own.eps) ** 2):
            return None
        found = found._replace(outcome=found.outcome._replace(error=rounded))
    return found._replace(blocks=blocks)


def _exact_fit(problem: Problem, plan: Plan) -> Fit:
    family = problem.family
    if not plan.names("auto"):
        first = None if plan.names("random") else family.named_start(problem, plan)
        starts = _with_random(problem, first, plan.starts or 1, plan)
        return descend(problem, starts, plan.settings).winners()
    automatic = plan.starts is None and (family.drops_early or problem.likelihood is not None)
    plan = plan._replace(settings=plan.settings.changed(automatic=automatic))
    if problem.likelihood:
        return descend(problem, _starts_for_loss(problem, plan), plan.settings).winners()
    unused = plan.rng.bit_generator.state
    stand_in = family.reduce(problem, plan)
    searched = None
    if eased := easing.eased(stand_in, plan):
        own = eased.plan.settings.changed(eps=stand_in.settings.rule.eps)
        searched = _search(stand_in._replace(settings=own), eased.plan)
        if searched.errors[searched.best()] < eased.ceiling:
            stand_in, plan = stand_in._replace(settings=own), eased.plan
        else:
            searched = None
    searched = searched or _search(stand_in, plan)
    if stand_in.problem is problem and stand_in.settings == plan.settings:
        return searched.winners()
    return _polish(problem, stand_in, searched, _rewound(plan, unused))


def descend(problem: Problem, starts: Blocks, settings: Settings) -> Race:
    """Run prepared starts to their optima, under any loss."""
    if problem.likelihood and problem.likelihood.loss.is_multiplicative:
        starts = multiplicative.led_in(problem, starts, settings)
    return race(problem, starts, estimation.heeding_spikes(problem, starts, settings))


def search(problem: Problem, starts: Blocks, settings: Settings) -> Race:
    """Race prepared starts, with the family's remedies for its local optima before and after."""
    raced = race(*problem.family.lead_in(problem, starts, settings))
    return problem.family.repair(problem, starts, raced, settings)


@compiled
def prepared(problem: Problem, starts: Blocks) -> Blocks:
    """Starts that meet the constraints, and are ready for the first sweep."""
    return problem.family.prepared(problem, starts)


def _rewound(plan: Plan, state: Mapping[str, Any]) -> Plan:
    """`plan` with a generator of its own, from which to draw the start that "random" would."""
    bits = copy.copy(plan.rng.bit_generator)
    bits.state = state
    return plan._replace(rng=np.random.Generator(bits))


def _search(stand_in: StandIn, plan: Plan) -> Race:
    problem, settings = stand_in[:2]
    count = plan.starts or problem.family.count_starts(stand_in)
    first, bound = problem.family.first_starts(stand_in, plan, count)
    first = placing.returned(first, problem.data)
    if bound is not None:
        trial = race(problem, prepared(problem, first), settings.changed(_TRIAL_SWEEPS))
        rows = trial.best()
        if not (
            plan.starts or is_traced(bound) or np.any(trial.errors[rows] > _NEAR_BOUND * bound)
        ):
            if stand_in.is_compressed and settings.rule.tol == plan.settings.rule.tol:
                return trial
            return race(problem, take_starts(trial.blocks, rows), settings)
        first = trial.blocks
        settings = settings.changed(tol=max(settings.rule.tol, _COMPRESSED_TOL))
    return search(problem, _with_random(problem, first, count, plan), settings)


def _starts_for_loss(problem: Problem, plan: Plan) -> Blocks:
    """Rough least-squares fits of the working values, and random starts while they are cheap."""
    assert problem.likelihood is not None
    loss, data = problem.likelihood.loss, problem.data
    count = None if any(mode.solver.by_prox for mode in problem.modes) else 1  # it may have traps
    settings = plan.settings.changed(_START_SWEEPS, tol=_START_TOL)
    rough = plan._replace(starts=count, settings=settings, regularize=False)

    def pilot(cells: Data) -> Blocks:
        return fit(problem._replace(data=cells, likelihood=None), rough).blocks

    fits = [pilot(without_spikes(data))] if loss.resists_spikes else []
    if fits and not loss.is_custom:  # whose absent cells may be zeros
        fits[0] = pilot(without_misfits(data, *problem.family.parts(fits[0])))
    if loss.threshold_of_spikes and not plan.starts:
        # The least loss may be that of a component which fits one great spike, so it has no rivals.
        return prepared(problem, fits[0])
    fits += [pilot(data)] if len(fits) != plan.starts else []
    first = side_by_side(fits, data.squared_norm.shape[0])
    most, work = _MULTIPLICATIVE_STARTS if loss.is_multiplicative else _NEWTON_STARTS
    cost = (
        data.held_cells
        * data.squared_norm.shape[0]
        * (2 if data.in_one_array else first_array(first).shape[1])
    )
    most = 1 if data.is_streamed else most
    count = plan.starts or max(len(fits), min(most, int(work / cost)))
    return _with_random(problem, first, count, plan)


def _with_random(problem: Problem, first: Blocks | None, count: int, plan: Plan) -> Blocks:
    """`count` prepared starts for each tensor: any `first` ones, and then random ones."""
    tensors, kinds = problem.data.squared_norm.shape[0], [first] if first else []
    if count := count - (first_array(first).shape[0] // tensors if first else 0):
        others = problem.family.random_starts(problem, count, plan.rng)
        kinds.append(_sharing_fixed(problem, first, others, count) if first else others)
    return prepared(problem, side_by_side(kinds, tensors))


@compiled
def _sharing_fixed(problem: Problem, first: Blocks, others: Blocks, count: int) -> Blocks:
    shared = list(others)
    for mode, constraints in enumerate(problem.modes):
        if constraints.fixed and first[mode] is not None:
            copies = for_each_start(first[mode], count)
            shared[mode] = namespace(copies).broadcast_to(copies, others[mode].shape)
    return tuple(shared)


def _polish(problem: Problem, stand_in: StandIn, searched: Race, plan: Plan) -> Fit:
    """Continue the best start on the full data, and one rival if the stand-in has hidden much."""
    xp, errors, settings = namespace(searched.errors), searched.errors, plan.settings

    def continued(rows: Array) -> Fit:
        blocks = take_starts(searched.blocks, rows)
        blocks = expanded(blocks, stand_in.bases) if stand_in.bases else blocks
        bases = stand_in.small.bases if stand_in.small else ()
        raced = polished(problem, blocks, settings, searched.diverging()[rows], bases)
        if stand_in.stretch and not _explains_all(
            stand_in, raced, problem.data.held_cells
        ):  # a component may be hidden
            raced = problem.family.repair(problem, raced.blocks, raced, settings)
        return raced.winners()

    everyone = searched.source or searched
    fits = [(everyone.best(), continued(searched.best()))]
    if settings.rule.tensors == 1 and errors.shape[0] > 1 and not is_traced(errors):
        best, error = fits[0][0].item(), fits[0][1].outcome.error.item()
        hidden, (rival, lag) = errors[best] - error, _runner_up(errors, best)
        if hidden > _HIDDEN_MUCH * error + settings.rule.eps**0.75:
            if hidden > _HIDDEN_MOST * (1 - error):
                fresh = _with_random(problem, None, 1, plan)
                fits.append((rival, race(problem, fresh, settings).winners()))
            elif lag < hidden / 2:
                fits.append((rival, continued(rival)))
        fits.sort(key=lambda entry: entry[1].outcome.error.item())

    ended = xp.reshape(everyone.errors, (settings.rule.tensors, -1))
    numbers = xp.reshape(xp.arange(everyone.errors.shape[0]), ended.shape)
    for rows, each in fits:
        ended = xp.where(numbers == rows[:, None], each.outcome.start_errors, ended)
    blocks, outcome, _ = fits[0][1]
    endpoints = Endpoints(everyone.blocks, everyone.errors, stand_in.bases)
    return Fit(blocks, outcome._replace(start_errors=ended), endpoints)


def _explains_all(stand_in: StandIn, raced: Race, cells: int) -> bool:
    """Whether a fit is about as good as the whole of a compression, less the noise in its core."""
    assert stand_in.small is not None
    core = stand_in.small.core
    lost: Array = core.lost
    outside = 1 - (stand_in.stretch or 1) * core.held_cells / cells
    return bool(np.all(outside * raced.errors < _NEAR_COMPRESSION * lost / core.squared_norm))


def _runner_up(errors: np.ndarray, best: int) -> tuple[np.ndarray, float]:
    """The best start that found another solution, and how far behind it is."""
    lags = np.where(errors > errors[best] * (1 + _SAME_SOLUTION), errors - errors[best], np.inf)
    lags[best] = np.nan  # sorts last
    rival = np.argsort(lags)[:1]
    return rival, lags[rival].item()
