"""CP's choices between routes, made from shapes and the costs that the data states."""

import math

from polyad.backend import HOST, costs_of
from polyad.data import Data
from polyad.data.hosvd import Ranks
from polyad.data.sketch import with_spare

FEW_STARTS, MANY_STARTS = 3, 6  # half of them algebraic; the more while a pass takes under 1 ms
_CHEAP_PASS = 1e6  # nanoseconds
_SLOW_PASS = 2e5  # nanoseconds, beside which a check costs nothing
_SMALL = 8000  # cells, below which a sweep costs no more than its calls
_LARGE = 10**6  # cells, from which the first projection must be small beside the tensor
_WIDEST, _WIDEST_IF_LARGE = 0.8, 1 / 3  # as shares of a mode's size
_LEAST_SPARE, _MOST_SPARE = 4, 20  # components of the core beyond the rank, which catch weak ones
_CORE_SHARE = 1 / 50  # of the cells, at which a search costs about as much as compressing
_LARGEST_SKETCH = 2**20  # cells of a core of sparse or chunked data
_SPARSE_CELL = 10  # times the work of a cell in one array
_TINY_WORK, _SHARED_WORK = 2e5, 5e7  # products in a pass: as cheap as calls, and for all starts
_UPDATE_CALLS, _NEWTON_CALLS = 25, 800  # of a mode's update, and of Gauss–Newton on a device
_PROJECTED_CALLS, _PRODUCTS = 1500, 30  # in the same under constraints, and its matrix products
_NEWTON_TERM = 110  # cells that are read in the time that a Gauss–Newton unknown takes
_LEAST_SWEEPS, _MOST_SWEEPS = 8, 100  # before Gauss–Newton; one dearer than the most never pays


def core_widths(shape: tuple[int, ...], rank: int) -> Ranks:
    """The size of each mode of the core, or None for a mode that is better left whole."""
    cells = math.prod(shape)

    def widths(spare: int, share: float) -> Ranks:
        wanted = (min(rank + spare, cells // size) for size in shape)
        return tuple(w if w <= share * n else None for w, n in zip(wanted, shape, strict=True))

    def core_cells(widths: Ranks) -> int:
        return math.prod(width or size for width, size in zip(widths, shape, strict=True))

    spares = range(min(2 * rank + _LEAST_SPARE, _MOST_SPARE), _LEAST_SPARE - 1, -1)
    choices = (widths(spare, _WIDEST_IF_LARGE if cells > _LARGE else _WIDEST) for spare in spares)
    small = (each for each in choices if core_cells(each) <= max(_SMALL, cells * _CORE_SHARE))
    chosen = next(small, widths(_LEAST_SPARE, _WIDEST))
    pays = rank > 1 and cells > 2 * _SMALL and core_cells(chosen) < cells / 3
    return chosen if pays else (None,) * len(shape)


def sketch_widths(shape: tuple[int, ...], rank: int) -> Ranks | None:
    """`core_widths` for sparse and chunked data, or None if even the least core is too large."""
    least = tuple(min(rank, size) for size in shape)
    return with_spare(shape, least) if math.prod(least) <= _LARGEST_SKETCH else None


def count_starts(core: Data, rank: int) -> int:
    """Starts on a core."""
    shape, tensors = core.shape, core.squared_norm.shape[0]
    if rank == 1 or sum(size > 1 for size in shape) < 3:
        return 1  # singular vectors are the answer, or next to it
    cheap = tensors * HOST.of_pass(math.prod(shape), MANY_STARTS * rank) < _CHEAP_PASS
    return MANY_STARTS if cheap else FEW_STARTS


def count_full_starts(data: Data, rank: int) -> int:
    """Starts on the full data: fewer the larger it is, and if passes carry pairs of components."""
    cells = data.held_cells * (1 if data.in_one_array or data.is_streamed else _SPARSE_CELL)
    work = data.squared_norm.shape[0] * cells * rank * (4 if data.is_complete else rank + 4) / 2
    affordable = max(1, min(MANY_STARTS, int(_SHARED_WORK / work)))
    return 2 * MANY_STARTS if work < _TINY_WORK else affordable


def stride(data: Data, columns: int) -> int:
    """Sweeps between checks. Passes are shared within a step, and two share the most."""
    return 4 if 0 < data.nanoseconds(columns) <= _SLOW_PASS else 2


def sweeps_before_newton(data: Data, rank: int, starts: int) -> int | None:
    """As many sweeps as take the time of one Gauss–Newton iteration, or None for no end."""
    order, costs = len(data.shape), costs_of(data.squared_norm)
    sweep = 2 * data.nanoseconds(starts * rank) + _UPDATE_CALLS * costs.launch * order
    terms = starts * order * rank**2 * (0.3 * rank + 2 * order) * (rank > 6)
    newton = _NEWTON_TERM * costs.cell * terms + _NEWTON_CALLS * costs.launch * (costs != HOST)
    if rank == 1 or order == 2 or newton > _MOST_SWEEPS * sweep:
        return None
    return max(_LEAST_SWEEPS, 4 * math.ceil(newton / sweep / 4))


def sweeps_before_projected(data: Data, rank: int, starts: int) -> int | None:
    """The same for Gauss–Newton under constraints or weights, where a sweep takes more calls."""
    shape, costs = data.shape, costs_of(data.squared_norm)
    columns = starts * rank * (1 if data.is_complete else 1 + rank // 2)
    sweep = 2 * data.nanoseconds(columns) + 4 * _UPDATE_CALLS * costs.launch * len(shape)
    sweep += 15 * costs.cell * starts * rank**2 * sum(shape)
    entries = sum(shape) + (0 if data.is_complete else math.prod(sorted(shape)[-2:]) // 10)
    terms = starts * rank**2 * (entries * _PRODUCTS + sum(shape) * rank)
    newton = _PROJECTED_CALLS * costs.launch + 3 * costs.cell * terms
    if rank == 1 or len(shape) == 2 or newton > _MOST_SWEEPS * sweep / 4:
        return None
    return 2 if newton < sweep / 2 else max(_LEAST_SWEEPS, 4 * math.ceil(newton / sweep / 4))
