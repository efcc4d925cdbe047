"""The least-squares problem that one factor must solve while the others stand still."""

from typing import NamedTuple

from polyad.backend import Array
from polyad.kernels.norm import inner
from polyad.kernels.solve import solve


class Equations(NamedTuple):
    """Normal equations ``gram @ factor = rhs``, for a factor ``(starts, rank, size)``."""

    gram: Array
    rhs: Array

    def times(self, factor: Array) -> Array:
        """The left-hand side at `factor`."""
        return self.gram @ factor

    def solve(self, residual: Array) -> Array:
        """The change of factor that removes `residual` from the equations."""
        return solve(self.gram, residual)

    def explained(self, factor: Array) -> Array:
        """‖x‖² − ‖x − model‖², with `factor` in the model."""
        return inner(factor, 2 * self.rhs - self.times(factor))
