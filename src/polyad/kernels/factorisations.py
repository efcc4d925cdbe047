"""Factorisations of batches of small matrices, which a device may lack or be waited for."""

from polyad.backend import Array, kernel, namespace


@kernel("svd")
def svd(matrices: Array) -> tuple[Array, Array, Array]:
    """The thin SVD."""
    u, s, vh = namespace(matrices).linalg.svd(matrices, full_matrices=False)
    return u, s, vh


@kernel("svdvals")
def svdvals(matrices: Array) -> Array:
    """The falling singular values."""
    return namespace(matrices).linalg.svdvals(matrices)


@kernel("qr")
def qr(matrices: Array) -> tuple[Array, Array]:
    """The thin QR factorisation."""
    q, r = namespace(matrices).linalg.qr(matrices)
    return q, r


@kernel("eigh")
def eigh(matrices: Array) -> tuple[Array, Array]:
    """The rising eigenvalues of Hermitian matrices, and their eigenvectors in columns."""
    values, vectors = namespace(matrices).linalg.eigh(matrices)
    return values, vectors


@kernel("eig")
def eigenvectors(matrices: Array) -> Array:
    """The eigenvectors, in columns, of any square matrices."""
    return namespace(matrices).linalg.eig(matrices)[1]
