"""The least-squares problem that one factor must solve while the others stand still."""

from typing import NamedTuple

from polyad.backend import Array, namespace
from polyad.kernels.arrays import eye, precision, real
from polyad.kernels.norm import inner
from polyad.kernels.products import matmul
from polyad.kernels.solve import solve

_ANCHOR = 30  # in units of ε: a pull that only components at the level of rounding feel
_DAMPING = 1e-4  # of the diagonal: too little to slow Newton's method on a regular system
ROUNDING = 3  # in units of ε: a residual this small beside the right-hand side is none


class Equations(NamedTuple):
    """Normal equations ``gram @ factor = rhs``, for a factor ``(starts, rank, size)``.

    Attributes
    ----------
    gram
        ``(starts, rank, rank)``, or ``(starts, size, rank, rank)`` where cells have weights and
        each entry of the mode has a Gram matrix of its own.
    bound
        In that case, one Gram matrix that is at least as large as each of them.
    """

    gram: Array
    rhs: Array
    bound: Array | None = None

    def plus(self, other: "Equations") -> "Equations":
        """The equations of a factor that appears in both."""
        if self.bound is None and other.bound is None:
            return Equations(self.gram + other.gram, self.rhs + other.rhs)
        bound = self.common_gram() + other.common_gram()
        return Equations(self.by_entry() + other.by_entry(), self.rhs + other.rhs, bound)

    def common_gram(self) -> Array:
        """``(starts, rank, rank)``: the Gram matrix of all entries, or a bound on each one's."""
        return self.gram if self.bound is None else self.bound

    def times(self, factor: Array) -> Array:
        """The left-hand side at `factor`."""
        if self.bound is None:
            return matmul(self.gram, factor)
        return (self.gram @ factor.mT[..., None])[..., 0].mT

    def solve(self, residual: Array) -> Array:
        """The change of factor that removes `residual` from the equations."""
        if self.bound is None:
            return solve(self.gram, residual)
        return solve(self.gram, residual.mT[..., None])[..., 0].mT

    def by_entry(self) -> Array:
        """The Gram matrices as ``(starts, size or 1, rank, rank)``."""
        return self.gram[:, None, ...] if self.bound is None else self.gram

    def diagonal(self) -> Array:
        """The diagonal of `gram`, shaped to multiply a factor."""
        return real(namespace(self.gram).linalg.diagonal(self.by_entry())).mT

    def with_ridge(self, ridge: Array) -> "Equations":
        """The equations with ``ridge (starts, rank, 1)`` added to the diagonal."""
        shift = ridge * eye(ridge.shape[1], ridge)
        if self.bound is None:
            return self._replace(gram=self.gram + shift)
        return Equations(self.gram + shift[:, None, ...], self.rhs, self.bound + shift)

    def anchored(self, factor: Array) -> "Equations":
        """The equations with a slight pull to `factor`, for components that rounding swamps."""
        xp, diagonal = namespace(factor), self.diagonal()
        pull = _ANCHOR * precision(factor).eps * xp.max(diagonal, axis=(1, 2), keepdims=True)
        pull = pull * xp.ones_like(diagonal[..., :1])
        return self.with_ridge(pull)._replace(rhs=self.rhs + pull * factor)

    def damped(self, factor: Array) -> "Equations":
        """Equations by entry, with a pull to `factor` that bounds the step of a singular one."""
        pull = _DAMPING * self.diagonal()
        gram = self.gram + pull.mT[..., None] * eye(factor.shape[1], factor)
        return self._replace(gram=gram, rhs=self.rhs + pull * factor)

    def stiffened(self, factor: Array, times: Array) -> "Equations":
        """Equations by entry with the same slope at `factor`, and `times` the curvature."""
        rhs = self.rhs + (times - 1) * self.times(factor)
        return Equations(self.gram * times[..., None], rhs, self.bound * times)

    def holds(self, residual: Array) -> Array:
        """Whether `residual` is mere rounding. A singular system would magnify it without end."""
        limits = precision(residual)
        scale = self.diagonal() + limits.tiny
        rounding = (ROUNDING * limits.eps) ** 2 * inner(self.rhs, self.rhs / scale)
        return inner(residual, residual / scale) <= rounding

    def explained(self, factor: Array) -> Array:
        """‖x‖² − ‖x − model‖², with `factor` in the model."""
        return inner(factor, 2 * self.rhs - self.times(factor))
