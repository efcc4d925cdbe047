"""Whether two halves of the samples give the same components (Harshman and Lundy 1994)."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from polyad.api.parafac2 import fit_parafac2
from polyad.backend import ArrayLike
from polyad.constraints.combined import Combined
from polyad.data import Data
from polyad.diagnostics import replicates
from polyad.diagnostics.matching import Components, align, fixing_order
from polyad.diagnostics.misfit import Misfit
from polyad.engine.problem import Plan
from polyad.inputs.slices import OpenedSlices
from polyad.inputs.tensor import Tensor
from polyad.kernels.arrays import product
from polyad.models.cp import CP
from polyad.models.given import in_numpy
from polyad.system import checks
from polyad.system.checks import Mode

Copies = tuple[np.ndarray, Data]
"""The samples ``(copies, samples)`` of a batch of halves, and their data."""

_PREDICTED_CELLS = 2**17  # of a half, beyond which more samples add nothing to a held-out error
_SEEN = 1e-6, 0.1  # of a component, which must lie in the cells that give the scores


@dataclass(frozen=True, eq=False)
class SplitHalf:
    """How well models of two halves of the samples agree.

    Attributes
    ----------
    scores
        For each split, the factor match score on the other modes.
    components
        ``(rank,)``: the match of each component of ``models[0][0]``, as a mean over the splits. A
        rank is validated if the least is above 0.95.
    models
        For each split, the two models, the second aligned with the first.
    """

    scores: np.ndarray
    components: np.ndarray
    models: list[tuple[Any, Any]]

    @property
    def score(self) -> float:
        """The mean of `scores`. Above 0.95, the halves find much the same components."""
        return float(self.scores.mean())


def split_half(
    x: ArrayLike, rank: int, mode: Mode = 0, *, splits: int = 1, model: str = "cp", **cp: Any
) -> SplitHalf:
    """Fit two halves of the samples in `mode`, and compare the results.

    The first split is into even and odd samples, and any further `splits` are random. `model` is
    ``"cp"``, or ``"parafac2"``, whose halves are compared on their columns. Other options are those
    of that function. Of a model given as `init`, only fixed factors are used.
    """
    rank, splits = checks.whole_number(rank, "rank"), checks.whole_number(splits, "splits")

    def orders(size: int, plan: Plan) -> np.ndarray:
        return np.array([np.arange(size), *(plan.rng.permutation(size) for _ in range(splits - 1))])

    if replicates.is_parafac2(model):
        with replicates.slices_and_plan(x, cp, mode) as (given, plan):
            halves = dealt_slices(given, orders(len(given.heights), plan))
            return compare_slices(rank, plan, halves)
    with replicates.opened_and_planned(x, cp, "split_half") as (tensor, plan):
        size = tensor.data.shape[mode := tensor.mode(mode)]
        plan = replicates.with_parameter(tensor, rank, plan)
        return compare_halves(tensor, rank, plan, mode, dealt(tensor, mode, orders(size, plan)))


def dealt(tensor: Tensor, mode: int, orders: np.ndarray) -> Iterator[Copies]:
    """All the first halves and then the second, where each of `orders` deals samples by turns."""
    sides = _sides(orders, mode)
    for picks in sides if orders.shape[1] % 2 else [np.concat(sides)]:
        for group in replicates.groups(len(picks), tensor):
            data = replicates.of_samples(tensor.in_memory("Resampling"), mode, picks[group])
            yield picks[group], data


def dealt_slices(given: OpenedSlices, orders: np.ndarray) -> Iterator[OpenedSlices]:
    """The same for the slices of PARAFAC2."""
    for picks in (picks for side in _sides(orders, 0) for picks in side):
        rows = given.rows_of(picks)
        labels = given.labels and given.labels.taken(0, picks).taken(1, rows)
        yield OpenedSlices(
            _taking(given.tensor, 0, rows), tuple(given.heights[k] for k in picks), labels
        )


def _sides(orders: np.ndarray, mode: int) -> list[np.ndarray]:
    if (size := orders.shape[1]) < 4:
        raise ValueError(f"Mode {mode} has {size} samples, and two halves need at least 4.")
    return [orders[:, ::2], orders[:, 1::2]]


def compare_slices(rank: int, plan: Plan, halves: Iterable[OpenedSlices]) -> SplitHalf:
    """`split_half`, of slices that have been dealt."""
    plan = plan._replace(modes=(plan.modes[0].keeping(lambda c: c.by_entry), *plan.modes[1:]))
    models = [fit_parafac2(half, rank, plan)[0] for half in halves]
    pairs = []
    for first, second in zip(models, models[len(models) // 2 :], strict=False):
        ours, theirs, _ = Components.given(first).paired(Components.given(second), [2])
        pairs.append(
            (first, second if fixing_order(second) else second._reordered(theirs[np.argsort(ours)]))
        )
    return _scored(pairs, [2])


def compare_halves(
    tensor: Tensor, rank: int, plan: Plan, mode: int, copies: Iterable[Copies]
) -> SplitHalf:
    """`split_half`, of halves that have been `dealt`."""
    plan = replicates.for_other_samples(replicates.blind(plan, tensor), tensor, mode)
    halves = [
        model._with(info=None, labels=tensor.labels and tensor.labels.taken(mode, own))
        for picks, data in copies
        for model, own in zip(replicates.refit(data, tensor, rank, plan), picks, strict=True)
    ]
    splits, others = len(halves) // 2, [m for m in range(len(plan.modes)) if m != mode]
    unaligned = zip(halves[:splits], halves[splits:], strict=True)
    pairs = [(a, b if fixing_order(b) else align(b, a, skip_modes=mode)) for a, b in unaligned]
    return _scored(pairs, others)


def _scored(pairs: list[tuple[Any, Any]], others: list[int]) -> SplitHalf:
    reference, matches = Components.given(pairs[0][0]), []
    for first, second in (map(Components.given, pair) for pair in pairs):
        ours, theirs, _ = first.paired(second, others)
        own = np.abs(product(first.cosines(second, others)))[ours, theirs]
        matches.append(np.minimum(own[reference.paired(first, others)[1]], 1))
    return SplitHalf(np.mean(matches, axis=1), np.mean(matches, axis=0), pairs)


class _Trial(NamedTuple):
    """Some samples of one half, cut along a mode: cells to score them by, and cells to predict."""

    half: int
    mode: int
    seen: Tensor
    unseen: Tensor
    null: float
    """The squares of the null model in the cells to predict."""


class Predictions:
    """Each half's loadings, tried on the other's samples (Owen and Perry 2009).

    A sample's scores come from every second slice of one mode, and the others are predicted. That
    flatters a model where noise is correlated along this mode, so the worst mode counts.
    """

    def __init__(self, tensor: Tensor, plan: Plan, mode: int, halves: list[np.ndarray]) -> None:
        shape, self.trials = tensor.data.shape, []
        self.plan, self.mode = replicates.for_other_samples(plan, tensor, mode), mode
        step = math.ceil(math.prod(shape) / (2 * _PREDICTED_CELLS))
        for half in 0, 1:
            own = _taking(tensor, mode, halves[1 - half][::step])
            for cut in (m for m, size in enumerate(shape) if m != mode and size > 1):
                entries = (np.arange(k, shape[cut], 2) for k in (half, 1 - half))
                seen, unseen = (_taking(own, cut, each) for each in entries)
                null = Misfit.of_nothing(unseen, plan.loss).null_squares()
                self.trials.append(_Trial(half, cut, seen, unseen, null))

    def error(self, halves: Sequence[CP]) -> float:
        """The relative error on those cells, given the models of the even and the odd samples."""
        sums = np.zeros((len(self.plan.modes), 2))
        for trial in self.trials:
            sums[trial.mode] += self._squares(halves[trial.half], trial), trial.null
        return math.sqrt(np.max(sums[:, 0] / np.where(sums[:, 1] > 0, sums[:, 1], 1)))

    def _squares(self, model: CP, trial: _Trial) -> float:
        """Those of the prediction."""
        energy = abs(in_numpy(model.factors[trial.mode])) ** 2 * (in_numpy(model.weights) != 0)
        seen, whole = energy[trial.half :: 2].sum(axis=0), energy.sum(axis=0)
        # A component that hardly shows in the cells that are seen may be better left out.
        choices = {tuple(np.flatnonzero(seen > share * whole).tolist()) for share in _SEEN} - {()}
        return min((self._missed(model, trial, list(c)) for c in choices), default=trial.null)

    def _missed(self, model: CP, trial: _Trial, components: list[int]) -> float:
        (half, cut, seen, unseen, _), mode = trial, self.mode
        factors = [in_numpy(factor)[:, components] for factor in model.factors]
        start = [
            None if m == mode else f[half::2] if m == cut else f for m, f in enumerate(factors)
        ]
        modes = [Combined(fixed=True)] * len(factors)
        modes[mode] = self.plan.modes[mode].keeping(lambda c: c.nonnegative and not c.is_penalty)
        plan = self.plan._replace(init=(None, start), modes=tuple(modes), starts=None)
        (scored,) = replicates.refit(seen.data, seen, len(components), plan)
        arrays = list(scored.factors)
        arrays[cut] = factors[cut][1 - half :: 2]
        return Misfit.of(scored._with(factors=tuple(arrays)), unseen).unseen_squares()


def _taking(tensor: Tensor, mode: int, entries: np.ndarray) -> Tensor:
    return Tensor(replicates.of_samples(tensor.data, mode, entries[None]), tensor.scaling, None)
