"""Chunked data under a loss. No model is ever held cell by cell: each block works out its own part.

So where a likelihood in memory takes a model's values, this one takes its core and its rows.
"""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from polyad.backend import Array
from polyad.data import Data, Dense, Rows, Slots
from polyad.data.blocks import Block, Pieces, cut_to
from polyad.data.chunked import Chunked, InBlocks, WeightedChunks
from polyad.data.passes import Cuts, Piece
from polyad.kernels.norm import squared_norm
from polyad.losses.likelihood import Likelihood
from polyad.losses.loss import BuiltIn

Parts = tuple[Array | None, Rows]


class Streamed(Likelihood):
    """Its `cells` are the chunked data, with any holes."""

    cells: InBlocks

    @classmethod
    def of(cls, data: Any, loss: BuiltIn) -> "Streamed | None":
        """That of some data, unless it has values that the loss cannot describe."""
        found = cls(data, None, loss)
        if (sums := found._gathered(_survey, None, [None] * len(data.shape)))[0]:
            return None
        first, *others = (np.ones((1, 1, size), data.like.dtype) for size in data.shape)
        null = found.deviance(None, None, (loss.link(sums[1] / sums[2]) * first, *others))
        return found._replace(
            squared_norm=np.where(null > loss.least_deviance, null, 1).astype(null.dtype)
        )

    def mean(self) -> Array:
        _, total, count = self._gathered(_survey, None, [None] * len(self.cells.shape))
        return total / count

    def under(self, loss: BuiltIn | None) -> "Streamed":
        return self  # no parameter is estimated from chunks

    def deviance(self, values: Any, core: Array | None, rows: Rows) -> Array:
        return self.slice_squares(core, rows, [0])[0].sum(axis=1)

    def slice_squares(self, core: Array | None, rows: Rows, modes: Sequence[int]) -> list[Array]:
        return self._gathered(_deviances, core, rows, modes)

    def squared_error(self, values: Any, core: Array | None, rows: Rows) -> Array:
        return self._gathered(_squares, core, rows)[0] / (
            self.cells.squared_norm + np.finfo(np.float32).tiny
        )

    def near(self, values: Parts) -> Data:
        lens = functools.partial(_near, self.loss, values)
        blocks, norm = dataclasses.replace(self.cells.blocks, lens=lens), self.cells.squared_norm
        both = Chunked(blocks, self.cells.axes, norm)
        if values[0] is None:
            return WeightedChunks(both, both, norm, norm)
        weights = both._replace(
            values=dataclasses.replace(blocks, lens=functools.partial(_weights, lens))
        )
        sums = weights.projection([np.ones((1, 1, size), norm.dtype) for size in both.shape])
        return WeightedChunks(both, both._replace(squared_norm=sums.ravel()), norm, norm, weights)

    def hidden(self, model: Parts, change: Parts, mode: int) -> Array:
        """The sums of `remainders` in each slice of a mode."""
        return self._gathered(_remainders, *model, change, mode)[0]

    def _gathered(self, ask: Any, core: Array | None, rows: Rows, *more: object) -> list[Array]:
        return self.cells.blocks.gather(ask, core, rows, self.loss, *more)


def _own(block: Block, loss: BuiltIn) -> Likelihood:
    """One block under the loss. Its weights are all 0 or 1, so its values are bare."""
    return Likelihood(Dense.of(block), block.weights, loss)


def _survey(block: Block, cuts: Cuts, core: None, rows: Rows, loss: BuiltIn) -> Pieces:
    own, x = _own(block, loss), block.like
    return (Piece(own.total(each)) for each in ((~loss.is_valid(x)).astype(x.dtype), x, 1 + 0 * x))


def _deviances(
    block: Block, cuts: Cuts, core: Array, rows: Rows, loss: BuiltIn, modes: Slots
) -> Pieces:
    squares = _own(block, loss).slice_squares(core, rows, modes)
    return (Piece(each, {1: cuts[mode]}) for each, mode in zip(squares, modes, strict=True))


def _squares(block: Block, cuts: Cuts, core: Array, rows: Rows, loss: BuiltIn) -> Pieces:
    own = _own(block, loss)
    return [
        Piece(
            squared_norm(own.weighted(loss.mean(own.cells.model_values(core, rows)) - block.like))
        )
    ]


def _remainders(
    block: Block, cuts: Cuts, core: Array, rows: Rows, loss: BuiltIn, change: Parts, mode: int
) -> Pieces:
    cells = (own := _own(block, loss)).cells
    before, by = (
        cells.model_values(core, rows),
        cells.model_values(*cut_to(*change, cuts, block.like)),
    )
    return [Piece(cells.slice_sums(own.remainders(before, by), mode), {1: cuts[mode]})]


def _near(loss: BuiltIn, model: Parts, block: Block, cuts: Cuts) -> Data:
    own = _own(block, loss)
    return own.near(own.cells.model_values(*cut_to(*model, cuts, block.like)))


def _weights(near: Any, block: Block, cuts: Cuts) -> Any:
    return near(block, cuts).weighting()
