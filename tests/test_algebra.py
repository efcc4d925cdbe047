import numpy as np
import pytest
import tensorly

from polyad import algebra
from tests import oracles
from tests.cells import host
from tests.oracles import distance


@pytest.mark.parametrize("mode", [0, 1, -1])
def test_unfold_is_tensorlys_and_fold_undoes_it(cell, rng, mode):
    x = cell.random(rng, 3, 4, 5).astype(cell.dtype)
    matrix = algebra.unfold(cell.array(x), mode)
    assert cell.holds(matrix)
    assert np.array_equal(host(matrix), tensorly.unfold(x, mode))
    assert np.array_equal(host(algebra.fold(matrix, mode, x.shape)), x)


def test_products(cell, rng):
    shapes = (3, 4, 5), (3, 2), (4, 2), (5, 2)
    x, a, b, c = (cell.random(rng, *shape).astype(cell.dtype) for shape in shapes)
    placed = cell.array(x)
    pairs = [
        (algebra.mode_product(placed, b.T, 1), np.einsum("ijk,jr->irk", x, b)),
        (algebra.mode_product(placed, c[:, 0], -1), x @ c[:, 0]),
        (algebra.khatri_rao([cell.array(a), b, c]), tensorly.tenalg.khatri_rao([a, b, c])),
        (algebra.outer([a[:, 0], cell.array(b)]), np.multiply.outer(a[:, 0], b)),
        (algebra.mttkrp(placed, [a, None, c], 1), oracles.mttkrp(x, [a, b, c], 1)),
    ]
    for result, expected in pairs:
        assert cell.holds(result)
        assert result.shape == expected.shape
        assert distance(host(result), expected) < cell.exact


@pytest.mark.parametrize("order", [(2, 1, 0), (1, 2, 0), (0, 2, 1)])
def test_products_of_a_transposed_tensor(rng, order):
    x = rng.random((3, 4, 5)).transpose(order)
    factors = [rng.random((size, 2)) for size in x.shape]
    for mode, factor in enumerate(factors):
        assert distance(algebra.mttkrp(x, factors, mode), oracles.mttkrp(x, factors, mode)) < 1e-14
        expected = tensorly.tenalg.mode_dot(x, factor.T, mode)
        assert distance(algebra.mode_product(x, factor.T, mode), expected) < 1e-14


@pytest.mark.parametrize("scale", [0, 1e-25, 1, 1e25])
def test_norm(cell, rng, scale):
    x = cell.random(rng, 3, 4, 5)
    expected = pytest.approx(scale * np.linalg.norm(x), rel=cell.exact, abs=0)
    assert host(algebra.norm(cell.array(scale * x))) == expected


@pytest.mark.parametrize("shape", [(30, 90), (90, 30)])
def test_truncated_svd(cell, rng, shape):
    x = cell.random(rng, *shape)
    u, s, vh = map(host, algebra.truncated_svd(cell.array(x), 4))
    left, values, right = np.linalg.svd(x)
    assert s == pytest.approx(values[:4], rel=cell.exact)
    assert distance(u * s @ vh, left[:, :4] * values[:4] @ right[:4]) < 20 * cell.exact


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: algebra.unfold(x, 3), "no mode 3"),
        (lambda x: algebra.fold(x[0], 0, (3, 4, 5)), r"must have shape \(3, 20\)"),
        (lambda x: algebra.mode_product(x, np.ones((2, 3)), 1), r"must have shape \(2, 4\)"),
        (lambda x: algebra.khatri_rao([x[0], x[0].T]), r"matrices\[1\]"),
        (lambda x: algebra.khatri_rao([]), "at least one"),
        (lambda x: algebra.mttkrp(x, [None, x[0]], 0), "3 modes"),
        (lambda x: algebra.truncated_svd(x[0], 5), "rank=5"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call(np.ones((3, 4, 5)))


def test_hidden_and_infinite_values_are_not_lost():
    masked = np.ma.array([[3, 4, 99]], mask=[[0, 0, 1]])
    assert np.isnan(algebra.norm(masked))
    assert np.isnan(algebra.unfold(masked, 1)[2, 0])
    assert algebra.norm([np.inf, 1]) == np.inf
