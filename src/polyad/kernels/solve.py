"""Small dense problems: Gram systems that may be singular, and eigenvectors."""

from polyad.backend import Array, kernel, namespace
from polyad.kernels.arrays import conj, eye, precision


def row_gram(rows: Array) -> Array:
    """The inner products between rows: ``(..., rank, size) → (..., rank, rank)``."""
    return conj(rows) @ rows.mT


@kernel("solve")
def solve(gram: Array, rhs: Array) -> Array:
    """Solve ``gram @ x = rhs`` for a batch of positive semidefinite matrices.

    The result is finite even where `gram` is singular. Solve for a correction to the current
    answer, and the regularisation leaves no bias.
    """
    limits = precision(gram)
    return solve_square(gram + eye(gram.shape[-1], gram) * (gram * limits.ridge + limits.tiny), rhs)


@kernel("lu")
def solve_square(matrix: Array, rhs: Array) -> Array:
    """Solve ``matrix @ x = rhs`` for a batch of regular matrices."""
    return namespace(matrix).linalg.solve(matrix, rhs)


@kernel("eig")
def eigenvectors(matrices: Array) -> Array:
    """The eigenvectors, in columns, of a batch of small square matrices."""
    return namespace(matrices).linalg.eig(matrices)[1]
