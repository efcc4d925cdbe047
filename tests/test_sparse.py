"""Sparse data gives what the same data gives when it is dense, and is never made dense."""

import gzip
import tracemalloc

import numpy as np
import pytest
import scipy.sparse
import sparse
import torch

import polyad
from benchmarks import workloads
from benchmarks.workloads import scattered
from polyad.data.sparse import Sparse
from polyad.inputs.opening import opened
from polyad.kernels import sparse as kernels
from polyad.solvers.tucker import fitting
from tests.cells import host
from tests.oracles import SHAPE, assert_honest, distance, low_rank, noisy, tensor_of, with_holes

X = np.where(np.random.default_rng(0).random(SHAPE) < 0.5, noisy(low_rank()), 0)
START = None, [np.random.default_rng(1).random((size, 3)) for size in SHAPE]
STEPS = {"init": START, "tol": 0, "max_iter": 6}
FITS = {
    "cp": lambda x, **more: polyad.cp(x, 3, **STEPS, **more),
    "nonnegative": lambda x, **more: polyad.cp(x, 3, constraints="nonnegative", **STEPS, **more),
    "tucker": lambda x, **more: polyad.tucker(x, 3, **STEPS, **more),
    "tucker2": lambda x, **more: polyad.tucker(
        x, (3, None, 3), constraints="nonnegative", **STEPS, **more
    ),
    "rescal": lambda x, **more: polyad.rescal(x[:7], 2, init="random", tol=0, max_iter=6, **more),
}


@pytest.mark.parametrize("absent", ["zero", "missing"])
@pytest.mark.parametrize("name", FITS)
def test_the_steps_are_those_on_dense_data(name, absent):
    dense = X if absent == "zero" else np.where(X == 0, np.nan, X)
    model, expected = FITS[name](sparse.COO(X), absent=absent), FITS[name](dense)
    assert distance(model.to_tensor(), expected.to_tensor()) < 1e-8
    assert model.info.relative_error == pytest.approx(expected.info.relative_error)


@pytest.mark.parametrize(("name", "absent"), [("cp", "zero"), ("tucker", "missing")])
def test_on_each_backend(home, name, absent):
    if home.library == "strict":
        pytest.skip("sparse data has no way to it")
    with polyad.use_backend(home.library, home.placement.device):
        model = FITS[name](sparse.COO(X), absent=absent)
    assert home.holds(model.factors[0])
    assert distance(tensor_of(model), tensor_of(FITS[name](sparse.COO(X), absent=absent))) < 1e-8


def test_scatter(cell, rng):
    index, terms = rng.integers(6, size=37), cell.random(rng, 2, 37, 3)
    expected = np.einsum("bcr,ci->bir", terms, np.eye(7)[index])
    zeros, index = cell.array(0 * expected), cell.array(index, np.int32)
    with polyad.backend.backend_of(zeros).precision(zeros):
        sums = kernels.scatter(zeros + 0, index, cell.array(terms))
    assert distance(host(sums), expected) < cell.exact


@pytest.mark.parametrize(
    "convert",
    [
        sparse.GCXS,
        scipy.sparse.coo_array,
        lambda x: torch.tensor(x).to_sparse(),
        lambda x: sparse.COO((x * 1j).astype(np.complex64)),
        lambda x: sparse.COO(x * 1e-150),
    ],
)
def test_each_library(convert):
    error = polyad.cp(convert(X), 2).info.relative_error
    assert error == pytest.approx(polyad.cp(X, 2).info.relative_error, rel=1e-4)


def test_repeated_cells_add_and_the_input_is_kept():
    x = scipy.sparse.coo_matrix(([1, 2, 4], ([0, 0, 1], [1, 1, 0])), (2, 2))
    assert polyad.cp(x, 2).to_tensor() == pytest.approx(np.array([[0, 3], [4, 0]]), abs=1e-7)
    assert x.nnz == 3


@pytest.mark.parametrize("seed", range(4))
def test_planted_blocks_are_found_in_a_tensor_beyond_memory(seed):
    x = workloads.planted_sparse((20_000, 10_000, 5_000), 6, 12, seed)
    tracemalloc.start()
    fits = polyad.cp(x, 6), polyad.cp(x, 6, constraints="nonnegative"), polyad.tucker(x, 6)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 3e8
    for model in fits:
        assert model.info.relative_error < 1e-6
        assert distance(model.at(*x.coords), x.data) < 1e-6
    with pytest.raises(ValueError, match="Use at"):
        model.to_tensor()


def test_rescal_of_many_entities_and_relations(rng):
    shape, start = (3_000, 3_000, 800), rng.integers(40, size=(3, 4_000))
    x = sparse.COO(start * np.array([[70], [70], [19]]), 1.0, shape)
    small = sparse.COO(start, 1.0, (40, 40, 40)).todense()
    entities = np.zeros((3_000, 3))
    entities[:2800:70] = rng.random((40, 3))
    errors = [
        polyad.rescal(data, 3, init=polyad.RESCAL(np.ones((3, 3, 1)), rows), tol=0, max_iter=3)
        for data, rows in [(x, entities), (small, entities[:2800:70])]
    ]
    assert errors[0].info.relative_error == pytest.approx(errors[1].info.relative_error)


def test_completion():
    truth = low_rank(shape=(20, 20, 20))
    x = sparse.COO.from_numpy(with_holes(truth, 0.9), fill_value=np.nan)
    assert distance(polyad.cp(x, 3).to_tensor(), truth) < 1e-3


def test_a_model_remembers_that_absent_cells_were_missing():
    model = polyad.cp(x := sparse.COO(X), 2, absent="missing")
    assert distance(model.transform(x), model.factors[0] * model.weights) < 1e-3
    assert polyad.diagnostics.relative_sse(model, x) == pytest.approx(model.info.relative_error**2)


@pytest.mark.parametrize("convert", [sparse.COO, lambda x: torch.tensor(x).to_sparse(), np.array])
def test_long_sums_keep_their_digits_in_single_precision(convert, rng):
    x = np.where(rng.random((100_000, 2, 2)) < 0.001, 2, 1).astype(np.float32)
    expected = polyad.cp(x.astype(float), 1).info.relative_error
    model = polyad.cp(convert(x), 1, max_iter=100)
    assert distance(tensor_of(model), x) == pytest.approx(expected, rel=1e-4)


def test_analysis_agrees_with_dense_data():
    x, model, tucker = sparse.COO(X), polyad.cp(X, 2), polyad.tucker(X, (2, 3, None))
    for name in "sse", "core_consistency", "variation", "slab_sse":
        measure = getattr(polyad.diagnostics, name)
        assert measure(model, x) == pytest.approx(measure(model, X))
    for each in model, tucker:
        assert each.transform(x) == pytest.approx(each.transform(X))
        assert each.residuals(x) == pytest.approx(each.residuals(X))
    assert polyad.select_rank(sparse.COO(noisy(low_rank(), 0.01))).rank == 3
    assert_honest(bounded := polyad.hosvd(x, max_error=0.6), X)
    assert bounded.info.relative_error <= 0.6


def test_values_at_indices(cell, rng):
    index = [rng.integers(-size, size, size=(2, 5)) for size in SHAPE]
    factors = [cell.array(cell.random(rng, size, 3)) for size in SHAPE]
    core = cell.array(cell.random(rng, 3, 7, 3))
    for model in polyad.CP(None, factors), polyad.Tucker(core, [factors[0], None, factors[2]]):
        assert cell.holds(values := model.at(*index))
        assert distance(host(values), tensor_of(model)[tuple(index)]) < cell.exact


def test_forms_of_index():
    model = polyad.cp(X, 2)
    whole = model.to_tensor()
    assert model.at(1, 2, 3) == pytest.approx(whole[1, 2, 3])
    assert model.at([[1, 2, 3], [0, 0, 1]]) == pytest.approx(whole[[1, 0], [2, 0], [3, 1]])
    assert model.at([], [], []).shape == (0,)
    for index, error in [((8, 0, 0), IndexError), ((0.5, 0, 0), TypeError), ((0, 0), ValueError)]:
        with pytest.raises(error, match="index"):
            model.at(*index)


@pytest.mark.parametrize(
    ("x", "options", "message"),
    [
        (sparse.COO(X), {"mask": X > 0}, "mask cannot be used with sparse"),
        (sparse.COO(with_holes(X)), {}, "absent='missing'"),
        (sparse.COO(X) + 1, {}, "fill value 1"),
        (sparse.COO(np.where(X > 0, np.inf, 0)), {}, "infinite"),
        (sparse.zeros(SHAPE), {"absent": "missing"}, "Every cell"),
        (X, {"absent": "missing"}, "not sparse"),
    ],
)
def test_refusals(x, options, message):
    with pytest.raises(ValueError, match=message):
        polyad.cp(x, 2, **options)


def test_no_stored_cell():
    assert polyad.cp(sparse.zeros(SHAPE), 2).info.relative_error == 0


def test_files(tmp_path):
    text = "# e-mails\r\n1 2 3 4\r\n\r\n2\t1  1 0.5\r\n"
    (tmp_path / "x.tns").write_text(text)
    (tmp_path / "x.tns.gz").write_bytes(gzip.compress(text.encode()))
    for name in "x.tns", "x.tns.gz":
        x = polyad.read(tmp_path / name).data
        assert (x.shape, x.nnz, x[0, 1, 2], x[1, 0, 0]) == ((2, 2, 3), 2, 4, 0.5)
    faults = {"0 1 1 1": "from 1", "1 2 3 9": "duplicate", "1 1 1": "fewer", "1 1 1 x": "'x'"}
    for line, message in faults.items():
        (tmp_path / "x.tns").write_text(f"1 2 3 4\n{line}\n")
        with pytest.raises(ValueError, match=f"row 2: .*{message}"):
            polyad.read(tmp_path / "x.tns")
    (tmp_path / "x.tns").write_text("532924 17262471 2480308 1443 2\n1 1 1 1 1\n")
    assert polyad.read(tmp_path / "x.tns").data.nnz == 2
    (tmp_path / "x.csv").write_text("user,item,value\na,p,0\nb,q,2\n")
    x = polyad.read(tmp_path / "x.csv", absent="missing")
    np.testing.assert_equal(x.data.todense(), [[0, np.nan], [np.nan, 2]])


@pytest.mark.parametrize(("share", "is_dense"), [(0.3, True), (0.02, False)])
def test_observed_cells_are_held_in_one_array_unless_they_are_few(share, is_dense, monkeypatch):
    x = with_holes(noisy(low_rank(shape=(60, 50, 40), rank=2), 0.01), 1 - share)
    passes, mttkrps = [], Sparse.mttkrps
    monkeypatch.setattr(Sparse, "mttkrps", lambda *asked: passes.append(1) or mttkrps(*asked))
    model = polyad.cp(sparse.COO.from_numpy(x, fill_value=np.nan), 2)
    assert (not passes, model.absent) == (is_dense, "missing")
    assert distance(model.to_tensor(), polyad.cp(x, 2).to_tensor()) < 1e-4


@pytest.mark.parametrize("shape", [(400, 400, 400), (3000, 2000, 500)])
def test_a_hopeless_max_error_is_refused_without_a_fit(shape, monkeypatch):
    monkeypatch.setattr(fitting, "fit_plain", None)
    with pytest.raises(ValueError, match="does not compress so well"):
        polyad.tucker(scattered(shape, 20_000), max_error=0.2)


@pytest.mark.parametrize("largest_gram", [0, 100])
def test_no_basis_captures_more_than_the_bound(largest_gram, monkeypatch):
    monkeypatch.setattr("polyad.data.sparse._LARGEST_GRAM", largest_gram)
    x = scattered((30, 20, 25), 200)
    squares = np.linalg.svd(x.todense().reshape(30, -1), compute_uv=False) ** 2
    with opened(x) as tensor:
        assert (1 - 1e-9) * squares[:5].sum() / squares.sum() <= tensor.data.most_captured(0, 5) < 1
