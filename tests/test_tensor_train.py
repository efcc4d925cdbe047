"""Tensor trains match an independent TT-SVD, and keep their bounds."""

import numpy as np
import pytest
import tensorly
import xarray as xr
from tensorly.decomposition import tensor_train

import polyad
from benchmarks.workloads import planted_train
from polyad.cli.main import main
from tests.cells import host
from tests.oracles import distance, with_holes

SHAPE = (5, 4, 6, 3, 4)
X = planted_train(SHAPE, 3, 0.1)


def rebuilt(model):
    return tensorly.tt_to_tensor(list(map(host, model.cores)))


def test_on_each_backend(cell, rng):
    x = planted_train(SHAPE, 3, 0) * (1 + 1j if cell.is_complex else 1)
    model = polyad.tensor_train(cell.array(x), 3)
    assert cell.holds(model.cores[0])
    assert max(model.info.relative_error, distance(rebuilt(model), x)) < cell.exact
    index = tuple(rng.integers(size, size=7) for size in SHAPE)
    assert distance(host(model.at(*index)), x[index]) < cell.exact


def test_bounds_and_rounding_on_each_backend(home):
    model = polyad.tensor_train(home.array(X), max_error=0.11)
    assert (model.ranks[1:], model.round(2).ranks) == ((3, 3, 3), (2, 2, 2, 2))
    assert distance(host(model.to_tensor()), X) <= 0.11


@pytest.mark.parametrize("ranks", [1, 3, (2, 7, 5, 2), (1, 9, 50, 50, 9, 1)])
@pytest.mark.parametrize("order", ["C", "F"])
def test_the_error_is_tensorlys_and_is_true(ranks, order):
    model = polyad.tensor_train(np.asarray(X, order=order), ranks)
    theirs = tensor_train(X, [1, *model.ranks, 1]).to_tensor()
    assert distance(tensorly.tt_to_tensor(model), theirs) < 1e-10
    assert model.info.relative_error == pytest.approx(distance(theirs, X), abs=1e-14)


@pytest.mark.parametrize("seed", range(30))
def test_max_error_is_a_guarantee(seed):
    rng = np.random.default_rng(seed)
    shape, single = rng.integers(1, 9, rng.integers(2, 7)), seed % 3 == 0
    grid = sum(np.ix_(*(rng.random(size) for size in shape)))
    x = (10.0 ** rng.integers(-20, 20) / (0.1 + grid)).astype(np.float32 if single else float)
    bound = 10 ** rng.uniform(-5 if single else -12, -1)
    model = polyad.tensor_train(x, max_error=bound)
    assert distance(rebuilt(model), x.astype(float)) <= bound
    rounded = model.round(max_error=min(30 * bound, 0.5))
    assert distance(rebuilt(rounded), rebuilt(model)) <= 30 * bound
    assert all(np.less_equal(rounded.ranks, model.ranks))


def test_rounding_a_train_far_beyond_memory(rng):
    halves = rng.standard_normal((40, 2, 5, 2))
    cores = [np.einsum("ab,cid->acibd", np.eye(2), half).reshape(4, 5, 4) for half in halves]
    doubled = polyad.TensorTrain([cores[0].sum(0)[None], *cores[1:-1], cores[-1].sum(2)[..., None]])
    rounded, index = doubled.round(max_error=1e-10), rng.integers(5, size=(9, 40))
    assert set(rounded.ranks) == {2}
    with pytest.raises(ValueError, match="over 10¹⁵ GB"):
        rounded.to_tensor()
    assert rounded.at(index) == pytest.approx(doubled.at(index), rel=1e-6)


def test_zeros_labels_and_the_command(tmp_path):
    assert polyad.tensor_train(np.zeros(SHAPE), max_error=0.1).info.relative_error == 0
    xr.DataArray(X, dims=list("abcde"), name="x").to_netcdf(tmp_path / "x.nc", engine="h5netcdf")
    outputs = {"--out": "m.npz", "--report": "r.html", "--export": "m.csv"}
    options = [f"{option}={tmp_path / name}" for option, name in outputs.items()]
    assert main(["tensor-train", str(tmp_path / "x.nc"), "--ranks", "3", *options]) == 0
    model = polyad.load(tmp_path / "m.npz")
    assert (model.names, model.n_parameters) == (tuple("abcde"), 15 + 36 + 54 + 27 + 12)
    assert polyad.diagnostics.relative_sse(model, X) == pytest.approx(model.info.relative_error**2)
    assert distance(model.to_tensor(chunks=2).compute(), rebuilt(model)) < 1e-14


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: polyad.tensor_train(X), "either"),
        (lambda: polyad.tensor_train(X, (2, 2)), "4 bonds"),
        (lambda: polyad.tensor_train(X, 0), "at least 1"),
        (lambda: polyad.tensor_train(with_holes(X), 2), "every cell"),
        (lambda: polyad.tensor_train(X.astype("f4"), max_error=1e-9), "rounding"),
        (lambda: polyad.TensorTrain([np.ones((1, 2, 3)), np.ones((2, 2, 1))]), "match"),
    ],
)
def test_refusals(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
