"""Tensors that are read a block at a time. Each block answers as a dense tensor."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

import polyad.data.blocks as ask
from polyad.backend import HOST, Array
from polyad.data.blocks import Blocks
from polyad.data.complete import Complete
from polyad.data.equations import Equations
from polyad.data.questions import Data, Model, RowRule, Rows, Slots, without
from polyad.data.weighted import Weighted
from polyad.kernels.mttkrp import contract_components
from polyad.kernels.pairs import Pairs

_PASS_NANOSECONDS = 1e7  # that Dask takes to schedule a pass
_READ_NANOSECONDS = 5  # for each cell that is read from storage


class InBlocks(Data):
    """What chunked data answers in the same way with missing cells and without."""

    kind, is_streamed = "chunked", True

    @property
    def blocks(self) -> Blocks:
        """The cells, with NaN for missing ones."""
        raise NotImplementedError

    @property
    def room(self) -> float:
        return self.blocks.room

    def sweep_order(self, modes: list[int]) -> list[int]:
        return sorted(modes, key=lambda mode: mode != self.blocks.lead)

    def model_values(self, core: Array | None, rows: Rows) -> Array:
        return core, tuple(rows)  # from which each block makes its own, when it is read

    def residual(self, core: Array | None, rows: Rows) -> Array:
        return self.blocks.gather(ask.residual, core, rows)[0]

    def slice_squares(self, core: Array | None, rows: Rows, modes: Sequence[int]) -> list[Array]:
        return self.blocks.gather(ask.slice_squares, core, rows, modes)

    def tucker_equations(self, core: Array, bases: Rows, mode: int, partial: Array) -> Equations:
        sides = self.blocks.gather(ask.tucker_sides, core, bases, mode)
        return _joined(self.factor_gram(core, bases, mode), sides)

    def equations(self, factors: Model, modes: Slots, rule: RowRule = None) -> Iterator[Equations]:
        """Yield the CP normal equations of each of `modes`, in as few passes as memory allows.

        The tensor contracted with the leading factor serves all the other modes. Given that
        factor's `rule`, a slab updates its own entries and is contracted with them in the same
        read. Those entries then stand in `factors`.
        """
        blocks, (starts, rank, _) = self.blocks, factors[0].shape
        lead, pairs = blocks.lead, Pairs.of(rank, factors[0])
        columns = starts * (rank + len(pairs.first) * bool(blocks.observed))
        fits = columns * blocks.array.size // blocks.array.shape[lead] <= blocks.room
        # A block's share of that contraction can be as large as the block, so no device sends one.
        shares = fits and blocks.are_on_host and len(set(modes)) > 1
        partials: list[np.ndarray] = []
        for mode in modes:
            gram = self.factor_gram(None, factors, mode)
            if shares and mode == lead and blocks.are_slabs and rule and (update := rule(mode)):
                taken, *found = blocks.gather(ask.slab, None, factors, mode, update)
                sides, partials = found[::2], found[1::2]
                yield _joined(gram, sides)
                factors[mode] = taken
            elif shares and mode != lead:
                partials = partials or blocks.gather(ask.partials, None, factors, lead)
                yield _joined(gram, _finished(partials, factors, mode, lead, pairs))
            else:
                partials = []
                yield _joined(gram, blocks.gather(ask.cp_sides, None, factors, [mode]))


class Chunked(InBlocks, Complete):
    """Its `values` are `Blocks`."""

    values: Blocks
    compresses_well = True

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
        cells = self.held_cells
        return _PASS_NANOSECONDS + _READ_NANOSECONDS * cells + HOST.of_pass(cells, columns)

    def every_mttkrp(self, factors: Sequence[Array]) -> list[Array]:
        return self.blocks.gather(ask.cp_sides, None, factors, range(len(factors)))

    def projection(self, bases: Rows) -> Array:
        return self.blocks.gather(ask.projection, None, bases)[0]

    def every_projection(self, bases: Rows) -> list[Array]:
        return self.blocks.gather(ask.every_projection, None, bases)


class WeightedChunks(InBlocks, Weighted):
    """The blocks of `target` have zeros in their holes, and those of `mask` have NaN."""

    target: Chunked
    mask: Chunked

    @property
    def blocks(self) -> Blocks:
        return self.mask.values

    def coverage(self, mode: int) -> Array:
        return self.blocks.observed[mode][None]

    def core_operator(self, bases: Rows) -> Callable[[Array], Array]:
        return lambda core: self.blocks.gather(ask.core_image, core, bases)[0]


def _joined(gram: Array, sides: Sequence[Array]) -> Equations:
    """Equations from a right-hand side and, if cells are missing, a Gram matrix for each entry."""
    return Equations(sides[1], sides[0], gram) if sides[1:] else Equations(gram, sides[0])


def _finished(partials: Model, factors: Model, mode: int, lead: int, pairs: Pairs) -> list[Array]:
    others = [rows for m, rows in enumerate(without(factors, mode)) if m != lead]
    sides = [contract_components(partials[0], others)]
    if partials[1:]:
        products = [None if rows is None else pairs.products(rows) for rows in others]
        sides.append(pairs.grams(contract_components(partials[1], products)))
    return sides
