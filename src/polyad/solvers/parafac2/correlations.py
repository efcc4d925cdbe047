"""Starts that do not depend on the scores' signs.

A slice's cross product is C D Φ D Cᵀ. Once a matrix W undoes C, its correlations are those of Φ
up to sign, whatever the scores D. So W is sought for which their magnitudes, on Fisher's scale,
vary least from slice to slice. The matrices are tiny, and this runs on the host.
"""

from typing import NamedTuple

import numpy as np

from polyad.kernels.factorisations import eigh, qr
from polyad.kernels.solve import solve_square

# The magnitude of z is taken as √(z² + ε²). A large ε smooths away most local optima, and a small
# one then weighs all pairs alike. Here are each stage's ε and iterations.
_STAGES = (1.0, 30), (0.01, 10)
_MOST_SLICES = 64  # of the largest, which are enough to find W
_DAMPING = 1e-2, 1e-8  # the first and the least, as shares of the mean curvature
_RIDGE = 1e-10  # keeps correlations inside ±1 where a slice lacks a component
_SETTLED = 1e-4  # the share of its loss by which no try changes at the end
_SIGN_ROUNDS = 3


class _Point(NamedTuple):
    """A batch of W, with what follows from it. The slices are on the last axis."""

    unmixing: np.ndarray
    images: np.ndarray
    deviations: np.ndarray
    correlations: np.ndarray
    slopes: np.ndarray
    residuals: np.ndarray
    loss: np.ndarray


def work(slices: int, rank: int) -> int:
    """About how many multiplications a try takes."""
    return sum(count for _, count in _STAGES) * rank**3 * min(slices, _MOST_SLICES) * (rank + 8)


def unsigned_starts(
    crosses: np.ndarray, tries: int, count: int, rng: np.random.Generator
) -> tuple[np.ndarray, ...]:
    """The rows of A, H and C from the best `count` of `tries`, given ``(slices, rank, rank)``."""
    rank, (values, vectors) = crosses.shape[1], eigh(crosses.mean(axis=0))
    roots = np.sqrt(np.maximum(values, _RIDGE * values[-1]))
    white = (vectors / roots).T @ crosses @ (vectors / roots)
    sizes = np.trace(white, axis1=1, axis2=2)
    white += (_RIDGE * (sizes + _RIDGE))[:, None, None] * np.eye(rank)
    chosen = np.argsort(-sizes)[: min(_MOST_SLICES, np.count_nonzero(sizes))]
    sample = np.ascontiguousarray(white[chosen].transpose(1, 2, 0))
    unmixing = qr(rng.standard_normal((tries, rank, rank)))[0]
    for smoothing, iterations in _STAGES:
        unmixing, *_, loss = _descended(unmixing, sample, smoothing, iterations)
    best = unmixing[np.argsort(loss)[:count]]
    scores, shared = _with_signs(best[:, None] @ white @ best[:, None].mT, chosen[0])
    return scores, shared, solve_square(best.mT, (vectors * roots).T[None])


def agreeing_signs(products: np.ndarray, common: np.ndarray) -> np.ndarray:
    """``(starts, slices, rank)``: those that best turn each cross product into the common one."""
    sizes = np.sqrt(np.einsum("...rr->...r", products)) + np.finfo(products.dtype).tiny ** 0.25
    agreement = products / sizes[..., None] / sizes[..., None, :]
    signs = _leading_signs(agreement * (common - np.eye(sizes.shape[2]))[:, None])
    return np.where(np.vecdot(signs, sizes)[..., None] < 0, -signs, signs)


def _leading_signs(matrices: np.ndarray) -> np.ndarray:
    return np.where(eigh(matrices)[1][..., -1] < 0, -1.0, 1.0)


def _point(unmixing: np.ndarray, crosses: np.ndarray, smoothing: float) -> _Point:
    tries, rank, _ = unmixing.shape
    images = (unmixing @ crosses.reshape(rank, -1)).reshape(tries, rank, rank, -1)
    products = unmixing[:, None] @ images
    deviations = np.sqrt(np.einsum("trrk->trk", products))[:, :, None]
    apart = (1 - _RIDGE) * (1 - np.eye(rank))[..., None]
    correlations = apart * products / deviations / deviations.transpose(0, 2, 1, 3)
    z = np.arctanh(correlations)
    magnitudes = np.sqrt(z * z + smoothing**2)
    residuals = magnitudes - magnitudes.mean(axis=3, keepdims=True)
    loss = np.nan_to_num(np.sum(residuals**2, axis=(1, 2, 3)), nan=np.inf)
    return _Point(
        unmixing, images / deviations, deviations, correlations, z / magnitudes, residuals, loss
    )


def _descended(unmixing: np.ndarray, crosses: np.ndarray, smoothing: float, count: int) -> _Point:
    """The method of Levenberg and Marquardt."""
    point, damping = _point(unmixing, crosses, smoothing), np.full(len(unmixing), _DAMPING[0])
    for _ in range(count):
        moved = point.unmixing - _step(point, damping)
        trial = _point(moved / np.linalg.norm(moved, axis=2, keepdims=True), crosses, smoothing)
        helps = trial.loss < point.loss
        if np.all(np.abs(trial.loss - point.loss) < _SETTLED * point.loss):
            break
        for own, new in zip(point, trial, strict=True):
            own[helps] = new[helps]
        damping = np.where(helps, np.maximum(damping / 4, _DAMPING[1]), 6 * damping)
    return point


def _step(point: _Point, damping: np.ndarray) -> np.ndarray:
    """The residual of components r and s depends only on those two rows of W."""
    unmixing, images, deviations, correlations, slopes, residuals, _ = point
    tries, rank, _ = unmixing.shape
    jacobian = images[:, None] - correlations[:, :, :, None] * images[:, :, None]
    jacobian *= (slopes / (1 - correlations**2) / deviations)[:, :, :, None]
    jacobian -= jacobian.mean(axis=4, keepdims=True)
    blocks = jacobian @ jacobian.transpose(0, 2, 1, 4, 3)
    blocks[:, range(rank), range(rank)] = np.sum(jacobian @ jacobian.mT, axis=2)
    curvature = blocks.transpose(0, 1, 3, 2, 4).reshape(tries, rank**2, rank**2)
    diagonal = np.einsum("tii->ti", curvature)
    diagonal += damping[:, None] * (diagonal.mean(axis=1, keepdims=True) + _RIDGE)
    gradient = np.sum(jacobian @ residuals[..., None], axis=2).reshape(tries, -1, 1)
    return np.reshape(solve_square(curvature, gradient), unmixing.shape)


def _with_signs(products: np.ndarray, first: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows of A and H for which D Hᵀ H D is near ``products (starts, slices, rank, rank)``."""
    sizes = np.sqrt(np.einsum("...rr->...r", products))
    outer = sizes[..., None] * sizes[..., None, :]
    common = products[:, first] / outer[:, first]
    for _ in range(_SIGN_ROUNDS):
        signs = agreeing_signs(products, common)
        common = np.sum(products * signs[..., None] * signs[..., None, :], axis=1) / outer.sum(
            axis=1
        )
    turns = _leading_signs(signs.mT @ signs)[:, None, :]  # so that most scores are positive
    signs = agreeing_signs(products, common := common * turns * turns.mT)
    values, vectors = eigh(common)
    return (signs * sizes).mT, vectors * np.sqrt(np.maximum(values, _RIDGE))[:, None, :]
