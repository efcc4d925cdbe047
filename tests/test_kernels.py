"""Each kernel against an independent oracle, in every cell."""

import itertools

import numpy as np
import pytest

from polyad.backend import HOST, backend_of, compiled
from polyad.kernels.mttkrp import mttkrps
from polyad.kernels.norm import inner, squared_norm
from polyad.kernels.plan import plan_passes
from polyad.kernels.solve import solve, solve_square
from polyad.kernels.svd import hidden_at_rank, leading_vectors
from tests import oracles
from tests.cells import host
from tests.oracles import distance


def run(function, *args):
    """Call `function` as a solver would: compiled, and at full precision."""
    with backend_of(args[0]).precision(args[0]):
        return compiled(function)(*args)


def all_mttkrps(x, rows, axes):
    return tuple(mttkrps(x, lambda axis: rows[axis], axes))


def vectors_of(x, axis, rank, guess=None):
    return leading_vectors(x, axis, rank, hidden_at_rank(rank), guess)


@pytest.mark.parametrize("shape", [(6, 5), (1, 9, 4), (70, 60, 80), (5, 4, 3, 6), (3, 2, 4, 2, 3)])
def test_mttkrp(cell, rng, shape):
    x, rows = cell.random(rng, *shape), [cell.random(rng, 2, 3, size) for size in shape]
    axes = tuple(range(len(shape))) * 2
    results = run(all_mttkrps, cell.array(x[None]), tuple(map(cell.array, rows)), axes)
    for (axis, result), start in itertools.product(zip(axes, results, strict=True), range(2)):
        expected = oracles.mttkrp(x, [r[start].T for r in rows], axis)
        assert cell.holds(result)
        assert distance(host(result)[start].T, expected) < cell.exact


def test_mttkrp_sees_each_update_as_it_is_made():
    rng = np.random.default_rng(0)
    shapes = [(90, 80, 70), (2, 1100, 130), (1100, 130, 2), (40, 30, 20, 15)]
    for shape in shapes + [tuple(rng.integers(1, 7, rng.integers(2, 6))) for _ in range(30)]:
        x, rows = rng.standard_normal(shape), [rng.standard_normal((1, 4, n)) for n in shape]
        axes = [int(axis) for axis in rng.permutation(len(shape))] * 3
        for axis, result in zip(axes, mttkrps(x[None], rows.__getitem__, axes), strict=True):
            assert distance(result[0].T, oracles.mttkrp(x, [r[0].T for r in rows], axis)) < 1e-12
            rows[axis] = rng.standard_normal(rows[axis].shape)


@pytest.mark.parametrize(
    ("shape", "columns", "passes"), [((250,) * 3, 16, 3), ((60,) * 4, 16, 4), ((12,) * 6, 8, 4)]
)
def test_two_sweeps_take_few_passes(shape, columns, passes):
    assert len(plan_passes(shape, tuple(range(len(shape))) * 2, columns, True, HOST)) <= passes


@pytest.mark.parametrize("shape", [(1000, 1000, 3), (3, 1000, 1000), (1000, 3, 1000)])
def test_a_thin_mode_makes_no_product_larger_than_the_tensor(shape):
    for start, stop, _ in plan_passes(shape, (0, 1, 2) * 2, 50, True, HOST):
        within = np.prod(shape[start:stop])
        assert 50 * max(within, np.prod(shape) / within) < np.prod(shape) / 2


def test_norm_keeps_its_digits_on_a_long_sum(cell, rng):
    x = (1 + cell.random(rng, 2, 3, 700_001)).astype(cell.dtype)
    expected = np.sum(abs(x.astype(complex)) ** 2, axis=(1, 2))
    assert host(run(squared_norm, cell.array(x))) == pytest.approx(expected, rel=cell.exact / 5)


def test_inner(cell, rng):
    a, b = cell.random(rng, 2, 3, 4, 5)
    result = run(inner, cell.array(a), cell.array(b))
    assert distance(host(result), np.einsum("sij,sij->s", a.conj(), b).real) < cell.exact


@pytest.mark.parametrize(("starts", "columns"), [(1, 3), (3, 4), (2, 40)])
def test_solve(cell, rng, starts, columns):
    root, rhs = cell.random(rng, starts, 4, 30), cell.random(rng, starts, 4, columns)
    gram = root @ root.conj().mT
    result = run(solve, cell.array(gram), cell.array(rhs))
    assert distance(host(result), np.linalg.solve(gram, rhs)) < 2 * cell.exact


@pytest.mark.parametrize("scale", [0, 1e-10, 1, 1e10])
def test_a_singular_system_has_a_finite_solution(cell, scale):
    gram = scale * np.ones((1, 4, 4))
    result = host(run(solve, cell.array(gram), cell.array(gram[..., :3])))
    assert gram @ result == pytest.approx(gram[..., :3], rel=1e-4)


@pytest.mark.parametrize(
    ("shape", "axis"), [((4, 6, 5), 1), ((12, 20, 11), 0), ((20, 12, 11), 1), ((8, 9, 90), 2)]
)
def test_singular_vectors_far_below_the_largest(cell, rng, shape, axis):
    size, columns = shape[axis], np.prod(shape) // shape[axis]
    u, v = (np.linalg.qr(cell.random(rng, n, 6))[0] for n in (size, columns))
    values = np.geomspace(1, 1e-5 if cell.single else 1e-12, 6)
    others = [n for k, n in enumerate(shape) if k != axis]
    x = np.moveaxis(((u * values) @ v.T).reshape(size, *others), 0, axis)
    vectors, energies = (host(a)[0] for a in run(vectors_of, cell.array(x[None]), axis, 5))
    assert np.sqrt(energies[:5]) == pytest.approx(values[:5], rel=2e-2, abs=0)
    assert abs(vectors.conj() @ u[:, :5]) == pytest.approx(np.eye(5), abs=1e-2)


@pytest.mark.parametrize("shape", [(100, 300), (300, 100)])
def test_a_rough_search_finds_a_clear_subspace(cell, rng, shape):
    x = oracles.noisy(oracles.low_rank(cell, shape, 4), 0.3)
    guess = cell.array(cell.random(rng, 1, 4, shape[0]))
    vectors = host(run(vectors_of, cell.array(x[None]), 0, 4, guess).vectors)[0]
    best = np.linalg.norm(np.linalg.svd(x, compute_uv=False)[:4])
    assert np.linalg.norm(vectors.conj() @ x) == pytest.approx(best, rel=1e-5)


def test_one_singular_system_does_not_stop_its_batch():
    matrices = np.stack([np.ones((2, 2)), 2 * np.eye(2)])
    assert solve_square(matrices, np.ones((2, 2, 1))) == pytest.approx(np.full((2, 2, 1), 0.5))
