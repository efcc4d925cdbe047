"""HOOI at one pass an iteration, for chunked data.

A pass projects the data on search spaces that are wider than the bases. HOOI runs in memory on
that core, so the error is exact and never rises. The same pass shows where each basis would go
next, and that joins its search space, as in LOBPCG (Knyazev 2001).
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from polyad.backend import HOST, Array, namespace
from polyad.data import Dense, only, without
from polyad.data.hosvd import expanded
from polyad.engine import sweep
from polyad.engine.batch import Blocks
from polyad.engine.monitor import Report
from polyad.engine.problem import Method, Problem
from polyad.kernels.arrays import conj, total
from polyad.kernels.factorisations import svd
from polyad.kernels.svd import orthonormal_rows
from polyad.solvers.tucker import hooi

_SWEEPS = 4  # in memory, for each pass
_WIDTHS = 8  # choices between the ranks and twice the ranks


class Search(NamedTuple):
    """A model, and for each mode orthonormal rows that span its basis and more."""

    blocks: Blocks
    spaces: tuple[Array, ...]


class StreamedHOOI(hooi.HOOI):
    """HOOI for data in storage."""

    def methods(self, problem: Problem, starts: int, tol: float, is_close: bool) -> list[Method]:
        return [Method(_begin, _step, None)]


def partial_cells(shape: tuple[int, ...], widths: Sequence[int]) -> int:
    """How many numbers a pass hands back."""
    return sum(size * math.prod(widths) // width for size, width in zip(shape, widths, strict=True))


def _begin(problem: Problem, blocks: Blocks) -> Search:
    """The state before any direction is known. Spaces are twice the ranks, if there is room."""
    ranks, shape = [basis.shape[1] for basis in blocks[:-1]], problem.data.shape
    room = max(problem.data.room / 8, HOST.piece, 2 * partial_cells(shape, ranks))
    for spare in range(_WIDTHS, 0, -1):
        pairs = zip(ranks, shape, strict=True)
        widths = [min(rank + math.ceil(rank * spare / _WIDTHS), size) for rank, size in pairs]
        if partial_cells(shape, widths) <= room:
            break
    return Search(blocks, tuple(map(orthonormal_rows, blocks[:-1], widths)))


def _step(problem: Problem, state: Search, count: int) -> tuple[Search, Report]:
    """Make `count` passes."""
    data, xp, errors, gains = problem.data, namespace(problem.data.like), [], []
    for _ in range(count):
        (*bases, _), spaces = state
        partials = [Dense.of(data, values) for values in data.every_projection(spaces)]
        inner = tuple(basis @ conj(space).mT for basis, space in zip(bases, spaces, strict=True))
        small = partials[0].project(only(0, spaces[0], len(spaces)))
        within = problem._replace(data=small)
        start = sweep.begin(within, (*inner, small.projection(inner)))
        ((*solved, core), *_), report = sweep.step(within, start, _SWEEPS)
        found = expanded(solved, spaces)
        others = (each.project(without(solved, mode)) for mode, each in enumerate(partials))
        ahead = list(map(hooi.best_basis, others, range(len(found)), found))
        spaces = tuple(map(_space, found, (best for best, _, _ in ahead), spaces))
        state = Search((*found, core), spaces)
        errors.append(report.errors[:, -1])
        gains.append(xp.sum(report.gains, axis=1))
    rate = data.relative(xp.abs(total(gain for _, _, gain in ahead)))
    history = xp.stack(errors, axis=1), xp.stack(gains, axis=1)
    return state, Report(*history, rate, report.cancellation)


def _space(basis: Array, ahead: Array, old: Array) -> Array:
    """A space as wide as the `old` one, with the basis and the way that it most wants to turn."""
    spare = old.shape[1] - basis.shape[1]
    turn = svd(ahead - (ahead @ conj(basis).mT) @ basis)[2][:, :spare, :]
    return orthonormal_rows(namespace(basis).concat([basis, turn], axis=1), old.shape[1])
