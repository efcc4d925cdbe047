"""The blocks of a chunked tensor, and the questions that a worker answers for one of them."""

import functools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from polyad.backend import Array, backend_of, sent
from polyad.data.dense import Dense, WeightedDense, weighted
from polyad.data.equations import Equations
from polyad.data.passes import Cuts, Piece, one_pass
from polyad.data.questions import Model, Rows, Slots, only, without
from polyad.kernels.pairs import Pairs

Block = Dense | WeightedDense
Pieces = Iterable[Piece]
Question = Callable[..., Pieces]


@dataclass(frozen=True, eq=False)
class Blocks:
    """A Dask array of floating blocks. Wherever those live, models and answers are NumPy's.

    Attributes
    ----------
    lead
        The mode that a sweep begins with. If it is the only one that is cut, blocks are slabs.
    room
        The most numbers that a pass should hand back.
    observed
        If NaN marks missing cells: for each mode, how many cells of each slice are observed.
    lens
        If given, ``lens(block, cuts)`` is the data that each block stands for.
    """

    array: Any
    lead: int
    room: int
    observed: tuple[np.ndarray, ...] = ()
    lens: Callable[[Any, Cuts], Any] | None = None

    @property
    def are_slabs(self) -> bool:
        """Whether each block holds whole slices of the leading mode."""
        return bool(self.array.npartitions == self.array.numblocks[self.lead])

    @property
    def are_on_host(self) -> bool:
        """Whether the blocks are NumPy's."""
        return isinstance(self.array._meta, np.ndarray)

    def gather(self, ask: Question, core: Array, rows: Rows, *more: object) -> list[np.ndarray]:
        """One pass of ``ask(block, cuts, core, rows, *more)``, with the model cut to each block."""
        job = functools.partial(_ask_block, ask, bool(self.observed), (core, rows, self.lens, more))
        return one_pass(self.array, job)


def _ask_block(ask: Question, has_holes: bool, model: Any, values: Array, cuts: Cuts) -> Any:
    core, rows, lens, more = model
    backend, axes = backend_of(values), tuple(range(values.ndim))
    xp, values = backend.xp, backend.contiguous(values)[None]
    unused = xp.ones(1, dtype=values.real.dtype)
    block: Block = Dense(values, axes, unused)
    if has_holes:
        seen = ~xp.isnan(values)
        block = weighted(xp.where(seen, values, 0), seen, axes, unused)
    return ask(lens(block, cuts) if lens else block, cuts, *cut_to(core, rows, cuts, values), *more)


def cut_to(core: Array | None, rows: Rows, cuts: Cuts, like: Array) -> tuple[Array | None, Model]:
    """A block's part of a model, beside that block."""
    pairs = list(zip(rows, cuts, strict=True))
    if core is not None:
        whole = (cut if each is None else slice(None) for each, cut in pairs)
        core = np.ascontiguousarray(core[:, *whole])
    core, *own = sent((core, *(None if r is None else r[..., cut] for r, cut in pairs)), like)
    return core, own


def _sides(equations: Equations, cut: slice) -> list[Piece]:
    grams = [] if equations.bound is None else [Piece(equations.gram, {1: cut})]
    return [Piece(equations.rhs, {2: cut}), *grams]


def _projected(values: Array, cuts: Cuts, bases: Rows) -> Piece:
    return Piece(values, {m + 1: cut for m, cut in enumerate(cuts) if bases[m] is None})


def residual(block: Block, cuts: Cuts, core: Array | None, rows: Rows) -> list[Piece]:
    """Its share of ‖x − model‖²."""
    return [Piece(block.residual(core, rows))]


def slice_squares(block: Block, cuts: Cuts, core: Array, rows: Rows, modes: Slots) -> list[Piece]:
    """The same by slice."""
    squares = block.slice_squares(core, rows, modes)
    return [Piece(each, {1: cuts[mode]}) for each, mode in zip(squares, modes, strict=True)]


def cp_sides(block: Block, cuts: Cuts, core: None, rows: Model, modes: Slots) -> Iterator[Piece]:
    """Its share of each mode's CP equations."""
    for mode, equations in zip(modes, block.equations(rows, modes), strict=True):
        yield from _sides(equations, cuts[mode])


def partials(block: Block, cuts: Cuts, core: None, rows: list[Array], lead: int) -> Iterator[Piece]:
    """The values, and any mask, contracted along one mode: ``(starts, columns, *other sizes)``."""
    sources = [(block.zero_filled(), rows[lead])]
    if isinstance(block, WeightedDense):
        sources.append((block.mask, Pairs.of(rows[0].shape[1], rows[0]).products(rows[lead])))
    place = dict(enumerate((*cuts[:lead], *cuts[lead + 1 :]), start=2))
    for tensor, own in sources:
        yield Piece(np.moveaxis(tensor.projection(only(lead, own, len(rows))), lead + 1, 1), place)


def slab(block: Block, cuts: Cuts, core: None, rows: Model, lead: int, update: Any) -> Pieces:
    """Its next rows of the leading factor, and then each of `cp_sides` and `partials` in turn."""
    equations = next(block.equations(rows, [lead]))
    rows[lead] = update(equations, rows[lead])
    yield Piece(rows[lead], {2: cuts[lead]})
    sides = _sides(equations, cuts[lead])
    for both in zip(sides, partials(block, cuts, core, rows, lead), strict=True):
        yield from both


def tucker_sides(block: Block, cuts: Cuts, core: Array, bases: Rows, mode: int) -> list[Piece]:
    """Its share of a Tucker factor's equations."""
    return _sides(block.tucker_equations(core, bases, mode, None), cuts[mode])


def projection(block: Dense, cuts: Cuts, core: None, bases: Rows) -> list[Piece]:
    """Its share of the projection."""
    return [_projected(block.projection(bases), cuts, bases)]


def every_projection(block: Dense, cuts: Cuts, core: None, bases: Rows) -> Iterator[Piece]:
    """Its share of each projection on all bases but one."""
    for mode, partial in enumerate(block.every_projection(bases)):
        yield _projected(partial, cuts, without(bases, mode))


def core_image(block: Block, cuts: Cuts, core: Array, bases: Rows) -> list[Piece]:
    """Its share of the left-hand side of the core's equations."""
    return [_projected(block.core_operator(bases)(core), cuts, bases)]
