"""The least-squares problem that one factor must solve while the others stand still."""

from typing import NamedTuple

from polyad.backend import Array, namespace
from polyad.kernels.arrays import precision, real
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

    def diagonal(self) -> Array:
        """The diagonal of `gram`, shaped to multiply a factor."""
        return real(namespace(self.gram).linalg.diagonal(self.gram))[..., None]

    def holds(self, residual: Array) -> Array:
        """Whether `residual` is mere rounding. A singular system would magnify it without end."""
        limits = precision(residual)
        scale = self.diagonal() + limits.tiny
        rounding = (3 * limits.eps) ** 2 * inner(self.rhs, self.rhs / scale)
        return inner(residual, residual / scale) <= rounding

    def explained(self, factor: Array) -> Array:
        """‖x‖² − ‖x − model‖², with `factor` in the model."""
        return inner(factor, 2 * self.rhs - self.times(factor))
