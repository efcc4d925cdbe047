"""A tensor that is known by its Tucker compression, for factors that must stay full-size."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from polyad.backend import Array, namespace
from polyad.data.dense import Dense, with_grams
from polyad.data.equations import Equations
from polyad.kernels.arrays import conj, product, real
from polyad.kernels.solve import row_gram


class Compressed(NamedTuple):
    """Answers for the tensor ``core × bases``, at the cost of the core."""

    core: Dense
    bases: tuple[Array | None, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        """The size of each mode."""
        pairs = zip(self.core.shape, self.bases, strict=True)
        return tuple(size if basis is None else basis.shape[2] for size, basis in pairs)

    @property
    def target(self) -> Dense:
        """The values that are read in each pass."""
        return self.core

    @property
    def energy(self) -> Array:
        """‖x‖² of the tensors that were compressed."""
        return self.core.energy

    def relative(self, squares: Array) -> Array:
        """Sums of squares as shares of `energy`."""
        return self.core.relative(squares)

    def equations(self, factors: Sequence[Array], modes: Sequence[int]) -> Iterator[Equations]:
        """Like `Dense.equations`."""
        sides = self.core.mttkrps(lambda mode: self._shrunk(factors, mode), modes)
        pairs = zip(sides, (self.bases[mode] for mode in modes), strict=True)
        return with_grams((rhs if b is None else rhs @ b for rhs, b in pairs), factors, modes)

    def cp_residual(self, factors: Sequence[Array]) -> Array:
        """‖x − model‖²: that within the bases, and all of the model that lies outside them."""
        shrunk = [self._shrunk(factors, mode) for mode in range(len(factors))]
        outside = real(product(map(row_gram, factors)) - product(map(row_gram, shrunk)))
        return self.core.cp_residual(shrunk) + namespace(outside).sum(outside, axis=(1, 2))

    def _shrunk(self, factors: Sequence[Array], mode: int) -> Array:
        basis = self.bases[mode]
        return factors[mode] if basis is None else factors[mode] @ conj(basis).mT
