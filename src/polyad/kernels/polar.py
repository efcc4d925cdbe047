"""The nearest matrix with orthonormal rows, without an SVD, for which a device would be awaited."""

from polyad.backend import Array, namespace, repeat
from polyad.kernels.arrays import conj, eye, precision
from polyad.kernels.factorisations import qr
from polyad.kernels.solve import solve_square

_MOST_STEPS = 10  # scaled, the iteration converges in few steps whatever the condition number


def polar(rows: Array) -> Array:
    """The polar factor of ``rows (..., count, size)``: QR, then scaled Newton (Higham 1986)."""
    xp, limits = namespace(rows), precision(rows)
    q, r = qr(rows.mT)
    identity = xp.zeros_like(r) + eye(r.shape[-1], r)

    def size(matrix: Array) -> Array:
        return xp.linalg.matrix_norm(matrix, keepdims=True)

    def advance(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        matrix, inverse = carry[0], conj(solve_square(carry[0], identity)).mT
        balance = xp.sqrt(size(inverse) / size(matrix))
        new = (balance * matrix + inverse / balance) / 2
        return new, xp.max(size(new - matrix))

    # Dependent rows may take any direction that is left, so lift the triangle's zero pivots.
    r = r / (size(r) + limits.tiny)
    r = xp.where((identity != 0) & (xp.abs(r) < limits.eps), limits.eps * identity, r)
    start = r, xp.max(size(identity))
    rotation, _ = repeat(advance, start, _MOST_STEPS, lambda carry: carry[1] > limits.eps**0.5)
    return (q @ rotation).mT
