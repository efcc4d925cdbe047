"""The nearest orthonormal matrix, without an SVD, which a device takes one matrix at a time."""

import numpy as np

from polyad.backend import Array, branch, namespace, repeat
from polyad.kernels.arrays import at_least, conj, eye, precision
from polyad.kernels.factorisations import eigh, qr, svd
from polyad.kernels.solve import solve_square

_MOST_STEPS = 10  # scaled, the iteration converges in few steps whatever the condition number
# In double and in single precision: the least ratio of a Gram matrix's eigenvalues that will do,
# and the Newton–Schulz steps that then restore every digit.
_DOUBLE, _SINGLE = (1e-8, 1), (1e-5, 2)


def polar_of_tall(matrices: Array) -> Array:
    """The polar factors of many ``(..., size, count)``, from their Gram matrices where those do."""
    xp, limits = namespace(matrices), precision(matrices)
    least, steps = _DOUBLE if limits.is_double else _SINGLE
    values, vectors = eigh(conj(matrices).mT @ matrices)
    floor = least * values[..., -1:] + limits.tiny
    roots = xp.sqrt(at_least(values, floor))[..., None, :]
    factors = matrices @ ((vectors / roots) @ conj(vectors).mT)
    for _ in range(steps):
        factors = factors @ (1.5 * eye(values.shape[-1], values) - conj(factors).mT @ factors / 2)
    is_poor = values[..., 0] < floor[..., 0]
    if not isinstance(matrices, np.ndarray):
        return branch(xp.any(is_poor), lambda: polar(matrices.mT).mT, lambda: factors)
    if is_poor.any():
        u, _, vh = svd(matrices[is_poor])
        factors[is_poor] = u @ vh
    return factors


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
