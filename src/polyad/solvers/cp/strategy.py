"""What ``init="auto"`` does: compress, search on the core from several starts, and polish."""

import math

import numpy as np

from polyad.backend import Array, is_traced, namespace
from polyad.data.dense import Dense
from polyad.kernels.plan import pass_nanoseconds
from polyad.solvers.batch import take_starts
from polyad.solvers.cp.components import Factors, expanded
from polyad.solvers.cp.descent import descend
from polyad.solvers.cp.starts import draw, mixed_starts
from polyad.solvers.loop import Run, Settings
from polyad.solvers.outcome import Outcome, best_starts, outcome
from polyad.solvers.stopping import Status
from polyad.solvers.tucker.hosvd import Bases, Ranks, draw_sketch, truncate

TOL = 1e-8
MAX_ITER = 1000
_SMALL = 8000  # cells, below which a sweep costs no more than its calls

Fit = tuple[Factors, Outcome]


def fit_from(
    data: Dense, factors: Factors, settings: Settings, diverging: Array | None = None
) -> Fit:
    """The best fit that these starts lead to."""
    run, errors = descend(data, factors, settings, diverging)
    rows = best_starts(run, errors, settings.rule)
    return take_starts(run.state, rows), outcome(run, errors, rows)


def fit_auto(
    data: Dense, rank: int, starts: int | None, rng: np.random.Generator, settings: Settings
) -> Fit:
    """The best fit that can be found quickly. `starts` is None to let the cost decide."""
    widths = core_widths(data.shape, rank)
    core, bases = data, (None,) * len(widths)
    if any(widths):
        core, bases = truncate(data, widths, draw_sketch(data, widths, rng))
    search = settings = settings._replace(rule=settings.rule._replace(thrifty=starts is None))
    starts = starts or count_starts(core.shape, rank, settings.rule.tensors)
    first = mixed_starts(core, draw(core, rank, starts, rng), algebraic=max(starts // 3, 1))
    if settings.rule.tol == 0:  # the sweeps that were asked for follow a search that does stop
        search = search._replace(rule=search.rule._replace(tol=TOL), max_iter=MAX_ITER)
    elif not any(widths):
        return fit_from(data, first, settings)
    return _polish(data, bases, *descend(core, first, search), settings)


def core_widths(shape: tuple[int, ...], rank: int) -> Ranks:
    """The size of each mode of the core, or None for a mode that is better left whole."""
    cells = math.prod(shape)

    def widths(spare: int, share: float) -> Ranks:
        wanted = (min(rank + spare, cells // size) for size in shape)
        return tuple(w if w <= share * n else None for w, n in zip(wanted, shape, strict=True))

    def core_cells(widths: Ranks) -> int:
        return math.prod(width or size for width, size in zip(widths, shape, strict=True))

    # A large tensor's first projection must be small beside it.
    choices = (
        widths(s, 1 / 3 if cells > 1e6 else 0.8) for s in range(min(2 * rank + 4, 20), 3, -1)
    )
    chosen = next((w for w in choices if core_cells(w) <= max(_SMALL, cells / 50)), widths(4, 0.8))
    pays = rank > 1 and cells > 2 * _SMALL and core_cells(chosen) < cells / 3
    return chosen if pays else (None,) * len(shape)


def count_starts(shape: tuple[int, ...], rank: int, tensors: int) -> int:
    """Six starts while they are cheap, and three when they are not."""
    if rank == 1 or sum(size > 1 for size in shape) < 3:
        return 1  # singular vectors are the answer, or next to it
    cheap = tensors * pass_nanoseconds(math.prod(shape), 6 * rank) < 1e6
    return 6 if cheap else 3


def _polish(data: Dense, bases: Bases, search: Run, errors: Array, settings: Settings) -> Fit:
    """Continue the best start on the full data, and its rival if the core cannot rank them."""
    xp = namespace(errors)

    def polished(rows: Array) -> tuple[Array, Fit]:
        diverging = outcome(search, errors, rows).status == Status.DIVERGING.value
        return rows, fit_from(
            data, expanded(take_starts(search.state, rows), bases), settings, diverging
        )

    fits = [polished(best_starts(search, errors, settings.rule))]
    if settings.rule.tensors == 1 and not is_traced(errors):
        fits += map(polished, _rivals(errors, fits[0][0].item(), fits[0][1][1].error.item()))
        fits.sort(key=lambda fit: fit[1][1].error.item())
    start_errors = xp.reshape(errors, (settings.rule.tensors, -1))
    numbers = xp.reshape(xp.arange(errors.shape[0]), start_errors.shape)
    for rows, (_, result) in fits:
        start_errors = xp.where(numbers == rows[:, None], result.start_errors, start_errors)
    factors, result = fits[0][1]
    return factors, result._replace(start_errors=start_errors)


def _rivals(errors: np.ndarray, best: int, polished_error: float) -> list[np.ndarray]:
    """The next best solution, if compression hid much, and more than that one trails by."""
    hidden = errors[best] - polished_error
    if hidden < 0.005 * polished_error + np.finfo(errors.dtype).eps ** 0.75:
        return []
    order = np.argsort(errors)
    distinct = np.diff(errors[order], prepend=errors[best]) > 1e-5 * errors[best]
    return list(order[distinct & (errors[order] < errors[best] + hidden / 2)][:1, None])
