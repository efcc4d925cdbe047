"""Fitting a model at each rank, and gathering the evidence on it.

A rank's evidence does not depend on which others are tried. The rank below it is always fitted too,
each fit has a random generator of its own, and compressions are shared within fixed bands of ranks.
"""

import math
from typing import Any

import numpy as np

from polyad.api.cp import check_rank, fit_cp
from polyad.api.parafac2 import fit_parafac2
from polyad.backend import ArrayLike
from polyad.diagnostics import replicates
from polyad.diagnostics.core import FreeCore
from polyad.diagnostics.misfit import Misfit, without_spikes
from polyad.diagnostics.noise import Noise, white_reach
from polyad.engine.problem import Plan
from polyad.inputs.losses import as_loss
from polyad.inputs.opening import opened
from polyad.inputs.slices import OpenedSlices
from polyad.inputs.tensor import Tensor
from polyad.kernels.arrays import precision
from polyad.models.cp import CP
from polyad.models.given import Fitted, in_numpy
from polyad.selection.evidence import Evidence, Judged, gather
from polyad.selection.replication import Replication, SlicesReplication
from polyad.solvers.cp import family
from polyad.solvers.cp.evidence import removal_costs
from polyad.system.checks import Mode

_STARTS = 5
_LARGE = 10**5  # cells, from which passes are the cost of a fit
_FIRST_BAND = 8  # ranks that share a compression; each further band ends twice as high
_FAILED = 0.8  # of a component's gain: if removing one costs less, the fit below it has failed

Findings = tuple[dict[int, Any], list[Evidence], float]
"""The best model of each rank, its evidence, and the machine epsilon of the data."""


def survey_cp(
    x: ArrayLike, ranks: list[int], held_out: bool, split_half: bool | None, mode: Mode, **cp: Any
) -> Findings:
    """CP models, with their halves unless there are too few samples, and any folds."""
    with replicates.opened_and_planned(x, cp) as (tensor, plan):
        if held_out or split_half:
            tensor.in_memory("held_out or split_half")
        check_rank(tensor, ranks[-1], plan)
        measured = tensor
        if plan.loss.is_open or plan.loss.threshold_of_spikes:  # so that deviances compare
            highest = fit_cp(tensor, ranks[-1], plan)[0]
            plan, measured = (
                plan._replace(loss=as_loss(highest.loss)),
                without_spikes(highest, tensor),
            )
        mode, survey = tensor.mode(mode), _CPSurvey(tensor, plan)
        if measured is not tensor:
            survey.null = Misfit.of_nothing(measured, plan.loss)
        models, evidence, eps = survey.findings(ranks)
        replication = Replication(survey.tensor, survey.plan, mode, survey.noise)
        return models, replication.added(evidence, split_half, held_out), eps


def survey_parafac2(
    slices: ArrayLike,
    ranks: list[int],
    held_out: bool,
    split_half: bool | None,
    mode: Mode,
    **asked: Any,
) -> Findings:
    """The same for PARAFAC2."""
    with replicates.slices_and_plan(slices, asked, mode) as (given, plan):
        if held_out:
            given.tensor.in_memory("held_out")
        models, evidence, eps = (survey := _SlicesSurvey(given, plan)).findings(ranks)
        replication = SlicesReplication(given, survey.plan, survey.noise)
        return models, replication.added(evidence, split_half, held_out), eps


class _Survey:
    """The fits of one tensor."""

    def __init__(self, tensor: Tensor, plan: Plan) -> None:
        self.tensor, self.plan, self.seed = tensor, plan, int(plan.rng.integers(2**63))
        self.fits: dict[int, Judged] = {}
        self.counts = tensor.every_slice_cells()
        self.null = Misfit.of_nothing(tensor, plan.loss)

    def findings(self, ranks: list[int]) -> Findings:
        for rank in sorted({*ranks, *(rank - 1 for rank in ranks)} - {0}, reverse=True):
            self.fits[rank] = self.judged(rank)
        evidence = [gather(self.fits[rank], self.below(rank), self.tensor) for rank in ranks]
        models = {rank: self.fits[rank].model for rank in ranks}
        return models, evidence, precision(self.tensor.data.squared_norm).eps

    def noise(self, rank: int) -> Noise:
        return self.fits[rank].noise if rank else Noise.of(self.null, self.counts, 0)

    def below(self, rank: int) -> Noise:
        """The residuals of the rank below."""
        return self.noise(rank - 1)

    def planned(self, *keys: int) -> Plan:
        """The plan, with a generator for this use alone."""
        rng, settings = np.random.default_rng([self.seed, *keys]), self.plan.settings
        return self.plan._replace(rng=rng, settings=settings.changed(surveying=True))

    def judged(self, rank: int) -> Judged:
        raise NotImplementedError


class _SlicesSurvey(_Survey):
    def __init__(self, given: OpenedSlices, plan: Plan) -> None:
        is_plain = given.tensor.data.is_complete and all(mode.is_free for mode in plan.modes)
        if plan.settings.rule.may_ease and not is_plain:
            plan = plan._replace(settings=plan.settings.changed(tol=family.SURVEY_TOL))
        super().__init__(given.tensor, plan._replace(starts=plan.starts or _STARTS))
        self.given = given

    def judged(self, rank: int) -> Judged:
        tensor, heights = self.tensor, self.given.heights
        model, endpoints, _ = fit_parafac2(self.given, rank, self.planned(rank))
        # Each slice chooses its profiles, less their cross product, which all share.
        own = sum(n * rank - math.comb(min(n, rank) + 1, 2) for n in heights)
        freedom = own + rank * (len(heights) + model.shape[2] - 1) + rank * (rank - 1) // 2
        noise = Noise.of(Misfit.of(model, tensor), self.counts, freedom)
        with opened(model._projected(tensor), beside=model.weights) as projected:
            cube = CP._of(weights=model.weights, factors=model.factors)
            return Judged(model, endpoints, noise, (cube, projected, None))


class _CPSurvey(_Survey):
    def __init__(self, tensor: Tensor, plan: Plan) -> None:
        data, is_auto, is_squared = tensor.data, plan.names("auto"), plan.loss.is_squared_error
        is_plain = data.is_complete and is_squared and all(c.is_free for c in plan.modes)
        is_large = data.is_streamed or (data.compresses_well and data.held_cells > _LARGE)
        if is_auto and plan.settings.rule.may_ease and (is_large or not is_plain):
            plan = plan._replace(settings=plan.settings.changed(tol=family.SURVEY_TOL))
        if is_plain or not is_auto:
            plan = plan._replace(starts=plan.starts or _STARTS)
        super().__init__(tensor if is_squared else tensor.unscaled(), plan)
        self.band, self.shared = 0, plan.shared

    def judged(self, rank: int) -> Judged:
        plan, band = self.planned(rank), max(_FIRST_BAND, 1 << (rank - 1).bit_length())
        if plan.names("auto") and plan.loss.is_squared_error and band != self.band:
            rng = self.planned(band, band).rng
            self.band, self.shared = band, family.CP(band).compress(self.tensor.data, rng)
        found = self._judged(rank, plan._replace(shared=self.shared))
        return self._mended(found, self.fits[rank + 1]) if rank + 1 in self.fits else found

    def below(self, rank: int) -> Noise:
        noise = self.noise(rank - 1)
        if rank > 1 and any(mode.is_penalised for mode in self.plan.modes):
            # One more component would also undo some shrinkage, as a free core does.
            shrinkage = FreeCore(*self.fits[rank - 1].structure).judged()[1]
            noise = noise._replace(squares=max(noise.squares - shrinkage, 0.0))
        if rank == 1 or getattr(self.fits[rank - 1].model.info, "ridge", None) is None:
            return noise
        # What a ridge has cost is no gain of the next component.
        bound = self.noise(rank).squares + float(_removal_costs(self.fits[rank]).min())
        return noise._replace(squares=min(noise.squares, bound))

    def _judged(self, rank: int, plan: Plan) -> Judged:
        tensor, shape = self.tensor, self.tensor.data.shape
        model, endpoints = fit_cp(tensor, rank, plan)
        misfit = self.null._replace(fitted=Fitted.of(model, tensor))
        noise = Noise.of(misfit, self.counts, rank * (sum(shape) - len(shape) + 1))
        return Judged(model, endpoints, noise, (model, tensor, misfit))

    def _mended(self, found: Judged, above: Judged) -> Judged:
        """`found`, unless the model above is far better even without its weakest component."""
        model, gain = above.structure[0], found.noise.squares - above.noise.squares
        is_separable = all(item.by_component for mode in self.plan.modes for item in mode)
        if not is_separable or gain <= above.noise.variance * white_reach(model.shape):
            return found
        costs = _removal_costs(above)
        if self.plan.loss.is_squared_error and costs.min() >= _FAILED * gain:
            return found
        kept, rank = np.arange(model.rank) != np.argmin(costs), model.rank - 1
        start = in_numpy(model.weights)[kept], [in_numpy(f)[:, kept] for f in model.factors]
        rival = self._judged(rank, self.planned(rank)._replace(init=start, starts=None))
        return rival if rival.noise.squares - above.noise.squares < _FAILED * gain else found


def _removal_costs(judged: Judged) -> np.ndarray:
    """At most what the squared error would rise by without each component."""
    model, tensor, _ = judged.structure
    data, _, rows = Fitted.of(model, tensor)
    return np.asarray(removal_costs(data, rows)[0])
