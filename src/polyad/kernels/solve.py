"""Small Gram systems, and conjugate gradients (Hestenes and Stiefel 1952)."""

from collections.abc import Callable

from polyad.backend import Array, kernel, namespace, repeat
from polyad.kernels.arrays import conj, eye, precision
from polyad.kernels.norm import inner
from polyad.kernels.products import matmul


def row_gram(rows: Array) -> Array:
    """The inner products between rows: ``(..., rank, size) → (..., rank, rank)``."""
    return matmul(conj(rows), rows.mT)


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


def conjugate_gradients(
    apply: Callable[[Array], Array],
    precondition: Callable[[Array], Array],
    rhs: Array,
    enough: Array,
    limit: int,
    dot: Callable[[Array, Array], Array] = inner,
) -> Array:
    """Solve ``apply(x) = rhs`` for each of a batch, until less than `enough` is left to gain."""
    xp, spread = namespace(rhs), (..., *[None] * (rhs.ndim - 1))

    def advance(carry: tuple[Array, ...]) -> tuple[Array, ...]:
        solution, residual, direction, size = carry
        image = apply(direction)
        curvature = dot(direction, image)
        active = (size > enough) & (curvature > 0)
        length = xp.where(active, size / curvature, 0.0)[spread]
        residual = residual - length * image
        smoothed = precondition(residual)
        new_size = xp.where(active, dot(residual, smoothed), 0.0)
        memory = xp.where(active, new_size / size, 0.0)[spread]
        return solution + length * direction, residual, smoothed + memory * direction, new_size

    direction = precondition(rhs)
    start: tuple[Array, ...] = xp.zeros_like(rhs), rhs, direction, dot(rhs, direction)
    return repeat(advance, start, limit, lambda carry: xp.any(carry[3] > enough))[0]
