"""PARAFAC2 of sparse slices is that of the same slices in dense arrays."""

import tracemalloc
import warnings

import numpy as np
import pytest
import sparse
import torch
from scipy.sparse import coo_array, csc_matrix, csr_array, random_array

import polyad
from benchmarks.workloads import planted_peaks, single_cells
from polyad import diagnostics
from tests.oracles import distance

SLICES = single_cells([60, 35, 50, 14, 44, 58, 2], genes=40, programs=3, counts=25)
DENSE = [each.toarray() for each in SLICES]
MODEL = polyad.parafac2(SLICES, 2)


@pytest.mark.parametrize("constraints", [None, {2: "nonnegative"}, "nonnegative"])
def test_the_fit_is_that_of_dense_slices(constraints):
    options = {"constraints": constraints, "tol": 1e-8, "starts": 1}
    model, dense = (polyad.parafac2(x[:-1], 2, **options) for x in (SLICES, DENSE))
    assert model.info.relative_error == pytest.approx(dense.info.relative_error, rel=1e-6)
    assert diagnostics.factor_match_score(model, dense) > 0.999


def test_a_short_slice_scoring_and_diagnostics(tmp_path):
    error = distance(np.concat(MODEL.to_slices()), np.concat(DENSE))
    assert MODEL.info.relative_error == pytest.approx(error)
    assert error == pytest.approx(polyad.parafac2(DENSE, 2).info.relative_error, rel=1e-4)
    for ask in MODEL.transform, MODEL.residuals:
        assert distance(ask(SLICES), ask(DENSE)) < 1e-5
    for ask in diagnostics.slab_sse, diagnostics.core_consistency, diagnostics.variation:
        np.testing.assert_allclose(ask(MODEL, SLICES), ask(MODEL, DENSE))
    halves = (diagnostics.split_half(x[:-1], 1, model="parafac2") for x in (SLICES, DENSE))
    assert next(halves).score == pytest.approx(next(halves).score, abs=1e-4)
    assert "Outliers" in polyad.report(MODEL, SLICES, tmp_path / "r.html").read_text("utf-8")


@pytest.mark.parametrize(
    "held", [csc_matrix, coo_array, sparse.COO, lambda x: torch.tensor(x).to_sparse()]
)
def test_other_containers(held):
    model = polyad.parafac2(list(map(held, DENSE)), 2)
    assert isinstance(model.weights, torch.Tensor) == isinstance(held(DENSE[0]), torch.Tensor)
    np.testing.assert_allclose(model.weights, MODEL.weights, rtol=1e-3)


def test_a_tensor_a_mixture_and_a_count_of_rounds():
    cube, options = np.stack([each[:14] for each in DENSE[:6]]), {"init": "random", "starts": 2}
    given = cube, sparse.COO(cube), [cube[0], *map(csr_array, cube[1:])]
    errors = [polyad.parafac2(x, 2, **options).info.relative_error for x in given]
    assert errors == pytest.approx([errors[0]] * 3, rel=1e-4)
    assert polyad.parafac2(SLICES, 2, init=MODEL, tol=0, max_iter=3).info.iterations == 3


def test_single_precision_stops_at_its_rounding():
    peaks = planted_peaks([50, 55, 60, 52, 58, 61], 20, 3, 0.02)[0]
    slices = [csr_array(np.where(each > 0.02, each, 0).astype(np.float32)) for each in peaks]
    assert polyad.parafac2(slices, 3, seed=1).info.iterations < 6


def test_components_that_cancel_are_not_called_converged():
    slices = single_cells([300, 500, 400, 800, 350, 600, 700, 450], genes=1000, programs=10)
    with warnings.catch_warnings(action="ignore"):
        model = polyad.parafac2(slices, 5)
    assert model.info.status == "diverging" or diagnostics.degeneracy(model) > -0.98


def test_slices_are_never_made_dense():
    slices = [random_array((500, 20_000), density=5e-4, rng=seed) for seed in range(8)]
    tracemalloc.start()
    polyad.parafac2(slices, 2, init="random", tol=0, max_iter=2).transform(slices[:1])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 500 * 20_000 / 4


@pytest.mark.parametrize(
    ("slices", "options", "message"),
    [
        (SLICES, {"mask": DENSE}, "mask cannot be used with sparse"),
        (SLICES, {"cell_weights": DENSE}, "cell_weights cannot be used with sparse"),
        (DENSE, {"cell_weights": SLICES}, "dense matrix for each slice"),
        ([SLICES[0], csr_array(np.nan * DENSE[1])], {}, r"slices\[1\] holds NaN"),
    ],
)
def test_refusals(slices, options, message):
    with pytest.raises(ValueError, match=message):
        polyad.parafac2(slices, 2, **options)
