"""Tensors that are read a block at a time. Each block answers as a dense tensor."""

import functools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from polyad.backend import Array
from polyad.data.complete import Complete, Rows, factor_gram, only, without
from polyad.data.dense import Dense, WeightedDense, weighted
from polyad.data.equations import Equations
from polyad.data.passes import Cuts, Piece, one_pass
from polyad.data.weighted import Weighted
from polyad.kernels.mttkrp import contract_components
from polyad.kernels.pairs import Pairs

Block = Dense | WeightedDense
RowRule = Callable[[Equations, Array], Array]
"""From the equations and the present values of some entries of a factor, their next values."""


@dataclass(frozen=True, eq=False)
class Blocks:
    """A Dask array of floating NumPy blocks.

    Attributes
    ----------
    lead
        The mode that a sweep begins with. If it is the only one that is cut, blocks are slabs.
    room
        The most numbers that a pass should hand back.
    observed
        If NaN marks missing cells: for each mode, how many cells of each slice are observed.
    """

    array: Any
    lead: int
    room: int
    observed: tuple[np.ndarray, ...] = ()

    @property
    def are_slabs(self) -> bool:
        """Whether each block holds whole slices of the leading mode."""
        return bool(self.array.npartitions == self.array.numblocks[self.lead])

    def gather(
        self, ask: Callable[..., Iterable[Piece]], core: Dense | None, rows: Rows, *more: Any
    ) -> list[np.ndarray]:
        """One pass of ``ask(block, cuts, core, rows, *more)``, with the model cut to each block."""
        job = functools.partial(_ask_block, ask, bool(self.observed), core, rows, more)
        return one_pass(self.array, job)


class InBlocks:
    """What chunked data answers in the same way with missing cells and without."""

    @property
    def blocks(self) -> Blocks:
        """The cells, with NaN for missing ones."""
        raise NotImplementedError

    def residual(self, core: Dense | None, rows: Rows) -> Array:
        """‖x − model‖²."""
        return self.blocks.gather(_residual, core, rows)[0]

    def slice_squares(self, core: Dense | None, rows: Rows, modes: Sequence[int]) -> list[Array]:
        """For each of `modes`, the `residual` of each slice."""
        return self.blocks.gather(_slice_squares, core, rows, modes)

    def tucker_equations(
        self, core: Dense, bases: Rows, mode: int, partial: Dense | None = None
    ) -> Equations:
        """The normal equations of a Tucker factor."""
        sides = self.blocks.gather(_tucker_sides, core, bases, mode)
        return _joined(factor_gram(core, bases, mode), sides)

    def equations(
        self,
        factors: Any,
        modes: Sequence[int],
        rule: Callable[[int], RowRule | None] = lambda mode: None,
    ) -> Iterator[Equations]:
        """Yield the CP normal equations of each of `modes`, in as few passes as memory allows.

        The tensor contracted with the leading factor serves all the other modes. Given that
        factor's `rule`, a slab updates its own entries and is contracted with them in the same
        read. Those entries then stand in `factors`.
        """
        blocks, (starts, rank, _) = self.blocks, factors[0].shape
        lead, pairs = blocks.lead, Pairs.of(rank, factors[0])
        columns = starts * (rank + len(pairs.first) * bool(blocks.observed))
        fits = columns * blocks.array.size // blocks.array.shape[lead] <= blocks.room
        shares = fits and len(set(modes)) > 1
        partials: list[np.ndarray] = []
        for mode in modes:
            gram = factor_gram(None, factors, mode)
            if shares and mode == lead and blocks.are_slabs and (update := rule(mode)):
                taken, *found = blocks.gather(_slab, None, factors, mode, update)
                sides, partials = found[::2], found[1::2]
                yield _joined(gram, sides)
                factors[mode] = taken
            elif shares and mode != lead:
                partials = partials or blocks.gather(_partials, None, factors, lead)
                yield _joined(gram, _finished(partials, factors, mode, lead, pairs))
            else:
                partials = []
                yield _joined(gram, blocks.gather(_cp_sides, None, factors, [mode]))


class Chunked(InBlocks, Complete):
    """Its `values` are `Blocks`."""

    values: Blocks

    @property
    def blocks(self) -> Blocks:
        return self.values

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.values.array.shape)

    @property
    def like(self) -> Array:
        return np.empty(0, self.values.array.dtype)

    def nanoseconds(self, columns: int) -> float:
        return 1e7 + math.prod(self.shape) * (5 + 0.03 * columns)

    def every_mttkrp(self, factors: Sequence[Array]) -> list[Array]:
        return self.blocks.gather(_cp_sides, None, factors, range(len(factors)))

    def project(self, bases: Rows) -> Dense:
        return Dense(self.blocks.gather(_projection, None, bases)[0], self.axes, self.energy)

    def every_projection(self, bases: Rows) -> list[Dense]:
        """In one pass, the projections on all bases but each one."""
        found = self.blocks.gather(_every_projection, None, bases)
        return [Dense(values, self.axes, self.energy) for values in found]


class WeightedChunks(InBlocks, Weighted):
    """The blocks of `target` have zeros in their holes, and those of `weights` have NaN."""

    target: Chunked
    weights: Chunked

    @property
    def blocks(self) -> Blocks:
        return self.weights.values

    def coverage(self, mode: int) -> Array:
        return self.blocks.observed[mode][None]

    def core_operator(self, core: Dense, bases: Rows) -> Callable[[Array], Array]:
        return lambda values: self.blocks.gather(_core_image, core.holding(values), bases)[0]


def _joined(gram: Array, sides: Sequence[Array]) -> Equations:
    """Equations from a right-hand side and, if cells are missing, a Gram matrix for each entry."""
    return Equations(sides[1], sides[0], gram) if sides[1:] else Equations(gram, sides[0])


def _finished(
    partials: list[np.ndarray], factors: Sequence[Array], mode: int, lead: int, pairs: Pairs
) -> list[Array]:
    others = [rows for m, rows in enumerate(without(factors, mode)) if m != lead]
    sides = [contract_components(partials[0], others)]
    if partials[1:]:
        products = [None if rows is None else pairs.products(rows) for rows in others]
        sides.append(pairs.grams(contract_components(partials[1], products)))
    return sides


# What follows runs on the workers.


def _ask_block(
    ask: Any, has_holes: bool, core: Any, rows: Rows, more: Any, values: np.ndarray, cuts: Cuts
) -> Any:
    values, axes = np.ascontiguousarray(values)[None], tuple(range(values.ndim))
    unused = np.ones(1, values.real.dtype)
    block: Block = Dense(values, axes, unused)
    if has_holes:
        seen = ~np.isnan(values)
        block = weighted(np.where(seen, values, 0), seen, axes, unused)
    pairs = list(zip(rows, cuts, strict=True))
    if core is not None:
        whole = (cut if each is None else slice(None) for each, cut in pairs)
        core = core.holding(np.ascontiguousarray(core.values[:, *whole]))
    return ask(block, cuts, core, [None if r is None else r[..., cut] for r, cut in pairs], *more)


def _sides(equations: Equations, cut: slice) -> list[Piece]:
    grams = [] if equations.bound is None else [Piece(equations.gram, {1: cut})]
    return [Piece(equations.rhs, {2: cut}), *grams]


def _projected(values: np.ndarray, cuts: Cuts, bases: Rows) -> Piece:
    return Piece(values, {m + 1: cut for m, cut in enumerate(cuts) if bases[m] is None})


def _residual(block: Block, cuts: Cuts, core: Any, rows: Rows) -> list[Piece]:
    return [Piece(block.residual(core, rows))]


def _slice_squares(block: Block, cuts: Cuts, core: Any, rows: Rows, modes: Any) -> list[Piece]:
    squares = block.slice_squares(core, rows, modes)
    return [Piece(each, {1: cuts[mode]}) for each, mode in zip(squares, modes, strict=True)]


def _cp_sides(block: Block, cuts: Cuts, core: None, rows: Any, modes: Any) -> Iterator[Piece]:
    for mode, equations in zip(modes, block.equations(rows, modes), strict=True):
        yield from _sides(equations, cuts[mode])


def _partials(block: Block, cuts: Cuts, core: None, rows: Any, lead: int) -> Iterator[Piece]:
    """The values, and any mask, contracted along one mode: ``(starts, columns, *other sizes)``."""
    sources = [(block.target, rows[lead])]
    if isinstance(block, WeightedDense):
        sources.append((block.weights, Pairs.of(rows[0].shape[1], rows[0]).products(rows[lead])))
    place = dict(enumerate((*cuts[:lead], *cuts[lead + 1 :]), start=2))
    for tensor, own in sources:
        yield Piece(
            np.moveaxis(tensor.project(only(lead, own, len(rows))).values, lead + 1, 1), place
        )


def _slab(
    block: Block, cuts: Cuts, core: None, rows: Any, lead: int, update: RowRule
) -> Iterator[Piece]:
    equations = next(block.equations(rows, [lead]))
    rows[lead] = update(equations, rows[lead])
    yield Piece(rows[lead], {2: cuts[lead]})
    for both in zip(
        _sides(equations, cuts[lead]), _partials(block, cuts, core, rows, lead), strict=True
    ):
        yield from both


def _tucker_sides(block: Block, cuts: Cuts, core: Dense, bases: Rows, mode: int) -> list[Piece]:
    return _sides(block.tucker_equations(core, bases, mode), cuts[mode])


def _projection(block: Dense, cuts: Cuts, core: None, bases: Rows) -> list[Piece]:
    return [_projected(block.project(bases).values, cuts, bases)]


def _every_projection(block: Dense, cuts: Cuts, core: None, bases: Rows) -> Iterator[Piece]:
    for mode, partial in enumerate(block.all_but_one(bases, list(range(len(bases))))):
        yield _projected(partial.values, cuts, without(bases, mode))


def _core_image(block: Block, cuts: Cuts, core: Dense, bases: Rows) -> list[Piece]:
    return [_projected(block.core_operator(core, bases)(core.values), cuts, bases)]
