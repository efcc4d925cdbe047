"""What ``init="auto"`` does: compress, search on the core from several starts, and polish."""

import math

import numpy as np

from polyad.backend import Array, namespace
from polyad.data.dense import Dense
from polyad.kernels.plan import pass_nanoseconds
from polyad.solvers.batch import take_starts
from polyad.solvers.cp.components import Factors, expanded
from polyad.solvers.cp.descent import descend
from polyad.solvers.cp.starts import draw, mixed_starts
from polyad.solvers.loop import Run, Settings
from polyad.solvers.outcome import Outcome, best_starts, outcome
from polyad.solvers.stopping import Status
from polyad.solvers.tucker.hosvd import Ranks, draw_sketch, truncate

TOL = 1e-8
MAX_ITER = 1000
_SMALL = 8000  # cells, below which a sweep costs no more than its calls


def fit_from(data: Dense, factors: Factors, settings: Settings) -> tuple[Factors, Outcome]:
    """The best fit that these starts lead to."""
    return _best(*descend(data, factors, settings), settings)


def fit_auto(
    data: Dense, rank: int, starts: int | None, rng: np.random.Generator, settings: Settings
) -> tuple[Factors, Outcome]:
    """The best fit that can be found quickly. `starts` is None to let the cost decide."""
    widths = core_widths(data.shape, rank)
    core, bases = data, (None,) * len(widths)
    if any(widths):
        core, bases = truncate(data, widths, draw_sketch(data, widths, rng))
    search = settings = settings._replace(rule=settings.rule._replace(thrifty=starts is None))
    starts = starts or count_starts(core.shape, rank, settings.rule.tensors)
    first = mixed_starts(core, draw(core, rank, starts, rng), algebraic=max(starts // 3, 1))
    if settings.rule.tol == 0:  # the sweeps that were asked for come after a search that stops
        search = search._replace(rule=search.rule._replace(tol=TOL), max_iter=MAX_ITER)
    elif not any(widths):
        return fit_from(data, first, search)
    run, errors = descend(core, first, search)
    rows = best_starts(run, errors, settings.rule)
    factors = expanded(take_starts(run.state, rows), bases)
    return _polish(data, factors, outcome(run, errors, rows), settings)


def core_widths(shape: tuple[int, ...], rank: int) -> Ranks:
    """The size of each mode of the core, or None for a mode that is better left whole."""
    cells = math.prod(shape)

    def sizes(spare: int) -> list[int]:
        return [min(size, rank + spare, cells // size) for size in shape]

    affordable = (
        spare
        for spare in range(min(2 * rank + 4, 20), 4, -1)
        if math.prod(sizes(spare)) <= max(_SMALL, cells // 50)
    )
    widths = sizes(next(affordable, 4))
    if rank == 1 or cells <= 2 * _SMALL or math.prod(widths) > cells / 3:
        return (None,) * len(shape)
    return tuple(w if w < 0.8 * size else None for w, size in zip(widths, shape, strict=True))


def count_starts(shape: tuple[int, ...], rank: int, tensors: int) -> int:
    """Six starts while they are cheap, and three when they are not."""
    if rank == 1 or sum(size > 1 for size in shape) < 3:
        return 1  # singular vectors are the answer, or next to it
    cheap = tensors * pass_nanoseconds(math.prod(shape), 6 * rank) < 1e6
    return 6 if cheap else 3


def _polish(
    data: Dense, factors: Factors, found: Outcome, settings: Settings
) -> tuple[Factors, Outcome]:
    xp = namespace(found.error)
    ledger = Run.new(None, factors[0]).ledger
    diverging = found.status == Status.DIVERGING.value
    ledger = ledger._replace(
        growing=diverging, window_cancellation=xp.where(diverging, 0, ledger.window_cancellation)
    )
    factors, polished = _best(*descend(data, factors, settings, ledger), settings)
    best = xp.argmin(xp.abs(found.start_errors - found.error[:, None]), axis=1, keepdims=True)
    is_best = xp.arange(found.start_errors.shape[1]) == best
    return factors, polished._replace(
        start_errors=xp.where(is_best, polished.start_errors, found.start_errors)
    )


def _best(run: Run, errors: Array, settings: Settings) -> tuple[Factors, Outcome]:
    rows = best_starts(run, errors, settings.rule)
    return take_starts(run.state, rows), outcome(run, errors, rows)
