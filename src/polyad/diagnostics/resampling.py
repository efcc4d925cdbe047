"""How much the loadings depend on which samples were drawn."""

import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from polyad.api.cp import planned_cp
from polyad.backend import Array, ArrayLike
from polyad.diagnostics import replicates as batch
from polyad.diagnostics.matching import matched
from polyad.inputs.options import Options
from polyad.kernels.arrays import precision
from polyad.models.cp import CP
from polyad.models.given import as_cp, in_numpy, opened_for
from polyad.system import checks
from polyad.system.checks import Mode, Seed

Loadings = list[np.ndarray | None]
Draw = Callable[[int, int], np.ndarray]
"""From the count of samples and the number of a replicate to its samples."""

_TOL = 1e-7  # replicates differ by far more than this leaves
_MOST_GROUPS = 200  # that a jackknife leaves out in turn


@dataclass(frozen=True, eq=False)
class Bands:
    """Confidence bands on a model's factors. Each list has None for the mode of the samples.

    Attributes
    ----------
    lower, upper
        For each mode, ``(size, rank)``, on the scale of the model's factor.
    replicates
        For each mode, the refitted factors ``(replicates, size, rank)``, aligned with the model's.
    """

    lower: Loadings
    upper: Loadings
    replicates: Loadings
    level: float


def bootstrap(
    model: object,
    x: ArrayLike,
    mode: Mode = 0,
    *,
    replicates: int = 200,
    level: float = 0.95,
    seed: Seed = 0,
    mask: ArrayLike = None,
    cell_weights: ArrayLike = None,
) -> Bands:
    """Percentile bands, from refits to samples of `mode` that are drawn with replacement.

    Each refit starts from the model and keeps its loss and constraints (Kiers 2004). The
    percentiles are widened for the number of samples (Hesterberg 2015).
    """
    from scipy.special import ndtr, stdtrit

    count, rng = checks.whole_number(replicates, "replicates", 2), checks.generator(seed)
    tail = (1 - checks.fraction(level, "level")) / 2
    model = as_cp(model)
    refits = _refits(
        model, x, mode, (mask, cell_weights), lambda n, _: rng.integers(n, size=n), count
    )
    size = _samples(model, refits)
    tail = ndtr(np.sqrt(size / max(size - model.rank, 2)) * stdtrit(size - 1, tail))

    def edges(share: float) -> Loadings:
        quantile = functools.partial(np.quantile, q=share, axis=0, method="weibull")
        return [None if each is None else quantile(each) for each in refits]

    return Bands(edges(tail), edges(1 - tail), refits, level)


def jackknife(
    model: object,
    x: ArrayLike,
    mode: Mode = 0,
    *,
    level: float = 0.95,
    mask: ArrayLike = None,
    cell_weights: ArrayLike = None,
) -> Bands:
    """Student's t bands, from refits that each leave out one sample (Riu and Bro 2003).

    More than 200 samples are left out in 200 groups.
    """
    from scipy.special import stdtrit

    model, tail = as_cp(model), (1 - checks.fraction(level, "level")) / 2
    refits = _refits(model, x, mode, (mask, cell_weights), _all_but_a_group, None)

    def edge(factor: Array, each: np.ndarray, share: float) -> np.ndarray:
        error = np.sqrt(len(each) - 1) * each.std(axis=0)
        return np.asarray(in_numpy(factor) + stdtrit(max(len(each) - model.rank, 2), share) * error)

    def edges(share: float) -> Loadings:
        pairs = zip(model.factors, refits, strict=True)
        return [None if each is None else edge(factor, each, share) for factor, each in pairs]

    return Bands(edges(tail), edges(1 - tail), refits, level)


def _samples(model: CP, refits: Loadings) -> int:
    return model.shape[[each is None for each in refits].index(True)]


def _all_but_a_group(size: int, number: int) -> np.ndarray:
    return np.flatnonzero(np.arange(size) % min(size, _MOST_GROUPS) != number)


def _refits(
    model: CP, x: ArrayLike, mode: Mode, cells: Sequence[ArrayLike], draw: Draw, count: int | None
) -> Loadings:
    """`count` of them, or one for each of the jackknife's groups. `cells` are mask and weights."""
    if precision(model.factors[0]).is_complex:
        raise TypeError("Bands need a real model, and this one is complex.")
    options = Options(loss=model.loss, tol=_TOL)
    with opened_for(model, x, *cells) as tensor, planned_cp(tensor, options) as plan:
        mode = tensor.mode(mode)
        if model.shape[mode] < 3:
            raise ValueError(f"Mode {mode} has {model.shape[mode]} samples. Bands need at least 3.")
        size, scores = model.shape[mode], in_numpy(model.factors[mode])
        plan = plan._replace(init=model, modes=model.constraints or plan.modes)

        def refitted(picks: np.ndarray) -> list[dict[int, np.ndarray]]:
            warm = batch.for_other_samples(plan, tensor, mode, scores[picks])
            copies = batch.of_samples(tensor.in_memory("Resampling"), mode, picks)
            return [
                matched(fit, model, mode)[1]
                for fit in batch.refit(copies, tensor, model.rank, warm)
            ]

        refits, numbers = [], range(count or min(size, _MOST_GROUPS))
        for group in batch.groups(len(numbers), tensor, is_warm=True):
            for _, alike in itertools.groupby((draw(size, k) for k in numbers[group]), len):
                refits += refitted(np.array([*alike]))
        stacks = {m: np.stack([refit[m] for refit in refits]) for m in refits[0]}
        if not all(item.by_entry for item in plan.modes[mode]):
            # The refits lack a constraint, so they are moved by as much as that moves the model.
            own, (loose,) = matched(model, model, mode)[1], refitted(np.arange(size)[None])
            stacks = {m: stack + own[m] - loose[m] for m, stack in stacks.items()}
    norms = [np.linalg.norm(in_numpy(factor), axis=0) for factor in model.factors]
    return [None if m == mode else stacks[m] * norm for m, norm in enumerate(norms)]
