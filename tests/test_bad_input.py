"""Bad input gets an error that names the cause."""

import numpy as np
import pytest

import polyad
from tests.oracles import SHAPE, low_rank

every_model = pytest.mark.parametrize("fit", [polyad.cp, polyad.tucker, polyad.hosvd])
iterative = pytest.mark.parametrize("fit", [polyad.cp, polyad.tucker])


@every_model
@pytest.mark.parametrize(
    ("rank", "error"),
    [(0, ValueError), (-1, ValueError), (3.0, TypeError), (True, TypeError), ("3", TypeError)],
)
def test_rank(fit, rank, error):
    with pytest.raises(error, match=r"ranks? must be an integer of at least 1"):
        fit(low_rank(), rank)


@every_model
@pytest.mark.parametrize(
    ("x", "error", "message"),
    [
        (np.ones(5), ValueError, "at least 2 modes"),
        (3.0, ValueError, "at least 2 modes"),
        (np.ones((3, 0, 2)), ValueError, "mode 1 is empty"),
        ([["a", "b"], ["c", "d"]], TypeError, "x must be an array of numbers.*text"),
        ("data.csv", TypeError, "x must be an array of numbers.*text"),
        (None, TypeError, "x must be an array of numbers"),
        ([[1, 2], [3]], ValueError, "x is ragged"),
    ],
)
def test_tensor(fit, x, error, message):
    with pytest.raises(error, match=message):
        fit(x, 1)


@every_model
@pytest.mark.parametrize("value", [np.inf, -np.inf])
def test_infinite_values(real_cell, fit, value):
    x = low_rank()
    x[1, 2, 3] = value
    with pytest.raises(ValueError, match="x holds infinite values"):
        fit(real_cell.array(x), 3)


@pytest.mark.parametrize("fit", [polyad.tucker, polyad.hosvd])
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ranks": (3, 8, 3)}, "mode 1, which has size 7"),
        ({"ranks": (3, 3)}, "2 entries but x has 3 modes"),
        ({"ranks": (3, 0, 3)}, r"ranks\[1\] must be"),
        ({"ranks": 3, "max_error": 0.1}, "not both"),
        ({"max_error": 5}, "0.05 for 5%"),
        ({"max_error": 0}, "between 0 and 1"),
    ],
)
def test_tucker_ranks(fit, options, message):
    with pytest.raises(ValueError, match=message):
        fit(low_rank(), **options)


@pytest.mark.parametrize(
    "options", [{"rank": 10**9}, {"rank": 10**6}, {"rank": 3, "starts": 10**12}]
)
def test_a_model_too_large_for_memory(options):
    with pytest.raises(ValueError, match=r"needs about [\d,]+ GB"):
        polyad.cp(low_rank(), **options)


@iterative
@pytest.mark.parametrize(
    ("name", "value", "error"),
    [
        ("init", "best", ValueError),
        ("init", 3, TypeError),
        ("starts", 0, ValueError),
        ("starts", "many", TypeError),
        ("tol", -1, ValueError),
        ("tol", np.nan, ValueError),
        ("max_iter", 0, ValueError),
        ("max_iter", 1e3, TypeError),
        ("seed", 0.5, TypeError),
        ("progress", "yes", TypeError),
    ],
)
def test_options(fit, name, value, error):
    with pytest.raises(error, match=f"^{name} must"):
        fit(low_rank(), 3, **{name: value})


@iterative
@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        (np.ones((9, 3)), r"mode 1 has shape \(9, 3\)"),
        (np.ones((7, 2)), r"mode 1 has shape \(7, 2\)"),
        (np.full((7, 3), np.nan), "mode 1 holds NaN"),
    ],
)
def test_starting_model(fit, wrong, message):
    factors = [np.ones((SHAPE[0], 3)), wrong, np.ones((SHAPE[2], 3))]
    with pytest.raises(ValueError, match=message):
        fit(low_rank(), 3, init=(None, factors))
