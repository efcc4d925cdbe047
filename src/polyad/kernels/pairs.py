"""Products of pairs of components, from which weighted Gram matrices are summed."""

from typing import NamedTuple

from polyad.backend import Array, Placement, namespace
from polyad.kernels.arrays import conj, precision


class Pairs(NamedTuple):
    """The pairs ``(first[p], second[p])`` that make up a Gram matrix, and where each belongs.

    Each component is paired with those that follow it cyclically. For real data half of the
    cycle is enough.
    """

    first: Array
    second: Array
    places: Array
    rank: int

    @classmethod
    def of(cls, rank: int, like: Array) -> "Pairs":
        """The pairs for Gram matrices in the dtype of `like`, on its device."""
        xp = namespace(like)
        shifts = rank if precision(like).is_complex else rank // 2 + 1
        cell = xp.arange(rank * rank, device=Placement.of(like).device)
        row, column = cell // rank, cell % rank
        ahead = (column - row) % rank
        places = xp.where(ahead < shifts, ahead * rank + row, (rank - ahead) * rank + column)
        return cls(column[: shifts * rank], ((row + column) % rank)[: shifts * rank], places, rank)

    def products(self, rows: Array, part: slice = slice(None)) -> Array:
        """``(starts, pairs, size)``, conjugated as a contraction will conjugate them again."""
        xp = namespace(rows)
        first, second = (xp.take(rows, index[part], axis=1) for index in self[:2])
        return first * conj(second)

    def grams(self, sums: Array) -> Array:
        """``(starts, pairs, size) → (starts, size, rank, rank)``."""
        xp = namespace(sums)
        cells = xp.take(sums.mT, self.places, axis=2)
        return xp.reshape(cells, (*cells.shape[:2], self.rank, self.rank))
