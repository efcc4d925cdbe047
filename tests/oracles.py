"""Independent references, in plain NumPy, and the tensors that many tests share."""

import numpy as np
import pytest

from benchmarks.workloads import from_factors
from benchmarks.workloads import with_holes as with_holes
from tests.cells import host

SHAPE = (8, 7, 6)


def low_rank(cell=None, shape=SHAPE, rank=3, seed=1):
    """An exact CP tensor, complex if `cell` is."""
    rng = np.random.default_rng(seed)
    draw = cell.random if cell else lambda rng, *shape: rng.standard_normal(shape)
    return from_factors([draw(rng, size, rank) for size in shape])


def multilinear(cell, shape, ranks, seed=1):
    """A tensor of exact multilinear rank."""
    rng = np.random.default_rng(seed)
    factors = [cell.random(rng, size, rank) for size, rank in zip(shape, ranks, strict=True)]
    return expand(cell.random(rng, *ranks), factors)


def noisy(x, level=0.1, seed=2):
    noise = np.random.default_rng(seed).standard_normal(x.shape)
    return x + level * np.linalg.norm(x) / np.linalg.norm(noise) * noise


def expand(core, factors):
    for factor in factors:
        core = np.moveaxis(core, 0, -1) if factor is None else np.tensordot(core, factor, (0, 1))
    return core


def unfold(x, mode):
    return np.moveaxis(x, mode, 0).reshape(x.shape[mode], -1)


def mttkrp(x, factors, mode):
    operands = [x, range(1, x.ndim + 1)]
    for other, factor in enumerate(factors):
        if other != mode:
            operands += [factor.conj(), [other + 1, 0]]
    return np.einsum(*operands, [mode + 1, 0])


def tensor_of(model):
    """A model's tensor, built without polyad."""
    head, factors = model
    head, factors = host(head), [None if factor is None else host(factor) for factor in factors]
    return from_factors(factors, head) if head.ndim == 1 else expand(head, factors)


def distance(a, b):
    """‖a − b‖ / ‖b‖ over the cells that `b` has."""
    seen = ~np.isnan(b)
    return np.linalg.norm((a - b)[seen]) / np.linalg.norm(b[seen])


def assert_honest(model, x, cell=None):
    """The reported error is the model's own."""
    single = cell is not None and cell.single
    tolerance = {"rel": 1e-3, "abs": 1e-6} if single else {"rel": 1e-7, "abs": 1e-14}
    assert model.info.relative_error == pytest.approx(distance(tensor_of(model), x), **tolerance)


def congruence(a, b):
    """For two lists of factors: the worst cosine in any mode between matching components."""
    from scipy.optimize import linear_sum_assignment

    units = [[host(f) / np.linalg.norm(host(f), axis=0) for f in factors] for factors in (a, b)]
    worst = np.min([abs(f.conj().T @ g) for f, g in zip(*units, strict=True)], axis=0)
    return worst[linear_sum_assignment(-worst)].min()


def peaks(shape=SHAPE, rank=3):
    """Nonnegative factors, each column a single bump."""
    centres = np.linspace(0.15, 0.85, rank)
    return [
        np.exp(-(((np.linspace(0, 1, size)[:, None] - np.roll(centres, mode)) / 0.25) ** 2))
        for mode, size in enumerate(shape)
    ]


def is_unimodal(column):
    top = column.argmax()
    return np.all(np.diff(column[: top + 1]) >= 0) and np.all(np.diff(column[top:]) <= 0)
