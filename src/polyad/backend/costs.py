"""What work costs where an array lives. Only the ratios matter."""

from typing import NamedTuple


class Costs(NamedTuple):
    """Rough times in nanoseconds.

    Attributes
    ----------
    launch
        That of one operation on small arrays.
    cell
        That of reading one cell of a large array.
    multiply_add
        That of one term of a matrix product.
    piece
        Not a time: the cells that elementwise work should take at once.
    """

    launch: float
    cell: float
    multiply_add: float
    piece: int

    def of_pass(self, cells: float, columns: int) -> float:
        """The time of one matrix product over a tensor."""
        return cells * (self.cell + self.multiply_add * columns)


HOST = Costs(launch=2000, cell=0.36, multiply_add=0.03, piece=2**17)
GPU = Costs(launch=8000, cell=0.0015, multiply_add=0.00005, piece=2**24)
