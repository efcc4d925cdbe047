"""A rank above the data's own makes every system singular. No solver may be thrown by that."""

import numpy as np
import pytest

import polyad
from benchmarks.workloads import from_factors
from tests.oracles import distance, low_rank, noisy, peaks, tensor_of, with_holes
from tests.test_rescal import DOUBLE, relations

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
dtypes = pytest.mark.parametrize("dtype", ["float64", "float32"])


def check(model, x, bound):
    error = distance(tensor_of(model), x)
    assert error < bound
    assert model.info.relative_error == pytest.approx(error, rel=1e-2, abs=1e-6)
    assert error <= 1.01 * model.info.history.min() + 1e-5


@dtypes
@pytest.mark.parametrize("fit", [polyad.cp, polyad.tucker])
@pytest.mark.parametrize("holes", [0, 0.2])
@pytest.mark.parametrize(
    "constraints", [None, "nonnegative", "unimodal", {0: "nonnegative"}, {1: "simplex"}], ids=str
)
def test_cp_and_tucker(dtype, fit, holes, constraints):
    tensors = [(np.ones((5, 4, 6)), 2, 1e-4), (from_factors(peaks(rank=2)), 4, 1e-2)]
    tensors.append((noisy(from_factors(peaks((20, 18, 16))), 0.01), 5, 0.0105))
    for x, rank, bound in tensors:
        x = with_holes(x, holes)
        check(fit(x.astype(dtype), rank, constraints=constraints, starts=2, max_iter=150), x, bound)


@dtypes
@pytest.mark.parametrize("seed", range(4))
def test_masked_tucker_stays_at_an_exact_fit(dtype, seed):
    x = with_holes(low_rank(seed=seed), 0.2)
    check(polyad.tucker(x.astype(dtype), 4, tol=0, max_iter=150), x, 1e-4)


@dtypes
@pytest.mark.parametrize("ridge", [0.1, 10])
def test_rescal_with_a_ridge(dtype, ridge):
    x = noisy(relations(DOUBLE, 10), 0.05)
    info = polyad.rescal(x.astype(dtype), 5, ridge=ridge).info
    assert info.converged
    assert info.history[-1] <= polyad.rescal(x, 3, ridge=ridge).info.history[-1] * (1 + 1e-5)


@dtypes
def test_rescal_with_holes(dtype):
    x = with_holes(relations(DOUBLE, 10), 0.2)
    assert distance(polyad.rescal(x.astype(dtype), 5, max_iter=300).to_tensor(), x) < 1e-4


def test_dead_components_stay_orthogonal():
    for x, strength in (np.zeros((5, 4, 6)), 0), (low_rank(), 1e6):
        first = polyad.cp(x, 3, constraints={0: "orthogonal", 1: polyad.L1(strength)}).factors[0]
        assert first.T @ first == pytest.approx(np.eye(3))
