"""Diagnostics against direct formulas, against TLViz, and on every backend."""

import numpy as np
import pandas as pd
import pytest
import tensorly
import tlviz
import xarray as xr
from tlviz import factor_tools, model_evaluation

import polyad
from benchmarks import workloads
from polyad import diagnostics
from tests.cells import host
from tests.oracles import SHAPE, distance, low_rank, noisy, tensor_of, with_holes

X = noisy(low_rank())
MODEL = polyad.cp(X, 3)
PAIR = tuple(MODEL)
LABELLED = xr.DataArray(
    X,
    {"sample": list("abcdefgh"), "em": 300 + np.arange(7), "ex": np.arange(6)},
    ["sample", "em", "ex"],
)


def scrambled(model, rng):
    """The same tensor, with components in another order, scale and sign."""
    weights, factors = model
    order, scales = rng.permutation(len(weights)), rng.uniform(0.1, 5, (len(factors), len(weights)))
    scales *= rng.choice([-1, 1], scales.shape)
    changed = [(factor * scale)[:, order] for factor, scale in zip(factors, scales, strict=True)]
    return (weights / scales.prod(axis=0))[order], changed


def least_squares_core(model, x):
    weights, (a, b, c) = model
    design, seen = np.kron(np.kron(host(a) * host(weights), host(b)), host(c)), ~np.isnan(x.ravel())
    return np.linalg.lstsq(design[seen], x.ravel()[seen])[0].reshape([len(host(weights))] * 3)


@pytest.mark.parametrize("holes", [0, 0.3])
def test_on_every_backend(cell, holes):
    x = with_holes(noisy(low_rank(cell)), holes)
    fitted = polyad.cp(x, 3)
    model, there = (
        polyad.CP(cell.array(fitted.weights), list(map(cell.array, fitted.factors))),
        cell.array(x),
    )
    close = {"rel": 2e-3 if cell.single else 1e-6}
    squares = np.abs(x - tensor_of(fitted)) ** 2
    assert diagnostics.sse(model, there) == pytest.approx(np.nansum(squares), **close)
    assert diagnostics.slab_sse(model, there, 1) == pytest.approx(
        np.nansum(squares, (0, 2)), **close
    )
    assert distance(diagnostics.estimated_core(model, there), least_squares_core(fitted, x)) < 1e-3
    assert diagnostics.factor_match_score(model, fitted) == pytest.approx(1, abs=1e-5)
    for same in diagnostics.resolve_signs(model, there), diagnostics.move_weights(model, 1):
        assert cell.holds(same.factors[0])
        assert distance(tensor_of(same), tensor_of(fitted)) < cell.exact


def test_agreement_with_tlviz(rng):
    other = tuple(polyad.cp(noisy(low_rank(), 0.5, seed=9), 3))
    table, theirs = diagnostics.outliers(MODEL, X), tlviz.outliers
    pulls, squares = table["leverage"].to_numpy(), table["slab_sse"].to_numpy()
    pairs = [
        (diagnostics.sse(PAIR, X), model_evaluation.sse(PAIR, X)),
        (diagnostics.relative_sse(PAIR, X), model_evaluation.relative_sse(PAIR, X)),
        (diagnostics.explained_variance(PAIR, X), model_evaluation.fit(PAIR, X)),
        (diagnostics.core_consistency(PAIR, X), model_evaluation.core_consistency(PAIR, X)),
        (diagnostics.degeneracy(PAIR), factor_tools.degeneracy_score(PAIR)),
        (diagnostics.variation(PAIR), factor_tools.percentage_variation(PAIR)),
        (diagnostics.variation(PAIR, X), factor_tools.percentage_variation(PAIR, X, "data")),
        (diagnostics.factor_match_score(PAIR, other), factor_tools.factor_match_score(PAIR, other)),
        (
            diagnostics.factor_match_score(PAIR, other, skip_modes=0),
            factor_tools.factor_match_score(PAIR, other, consider_weights=False, skip_mode=0),
        ),
        (pulls, theirs.compute_leverage(PAIR[1][0])),
        (squares, theirs.compute_slabwise_sse(MODEL.to_tensor(), X, normalise=False)),
        (
            diagnostics.residual_threshold(squares, method="moments"),
            theirs.get_slabwise_sse_outlier_threshold(squares),
        ),
    ]
    names = {
        "p-value": "p-value",
        "hotelling": "hotelling",
        "twice": "hw lower",
        "thrice": "hw higher",
    }
    for ours, name in names.items():
        limit = theirs.get_leverage_outlier_threshold(pulls, name)
        pairs.append((diagnostics.leverage_threshold(pulls, method=ours), limit))
    mixed = scrambled(PAIR, rng)
    resolved = tlviz.postprocessing.resolve_cp_sign_indeterminacy(mixed, X, unresolved_mode=0)
    pairs += zip(diagnostics.resolve_signs(mixed, X).factors, resolved[1], strict=True)
    for ours, reference in pairs:
        np.testing.assert_allclose(ours, reference, rtol=1e-7)


@pytest.mark.parametrize("seed", range(5))
def test_scaling_order_and_signs_change_nothing(seed):
    mixed = scrambled(PAIR, np.random.default_rng(seed))
    assert diagnostics.core_consistency(mixed, X) == pytest.approx(
        diagnostics.core_consistency(MODEL, X)
    )
    assert diagnostics.factor_match_score(mixed, MODEL) == pytest.approx(1)
    assert diagnostics.degeneracy(mixed) == pytest.approx(diagnostics.degeneracy(MODEL))
    aligned = diagnostics.align(mixed, MODEL)
    assert distance(aligned.to_tensor(), MODEL.to_tensor()) < 1e-14
    for ours, target in zip(aligned.factors[1:], MODEL.factors[1:], strict=True):
        np.testing.assert_allclose(ours / np.linalg.norm(ours, axis=0), target, atol=1e-12)


@pytest.mark.parametrize("scale", [1e-20, 1e20])
def test_extreme_scales(scale):
    x = (X * scale).astype(np.float32)
    model = polyad.cp(x, 3)
    assert diagnostics.sse(model, x) == pytest.approx(
        diagnostics.sse(MODEL, X) * scale**2, rel=1e-3, abs=0
    )
    assert diagnostics.core_consistency(model, x) == pytest.approx(
        diagnostics.core_consistency(MODEL, X), abs=0.01
    )
    assert diagnostics.cross_validate(x, 3) == pytest.approx(
        diagnostics.cross_validate(X, 3), rel=0.05
    )


def test_alignment_of_awkward_models():
    weights, factors = MODEL
    dead = weights * [1, 0, 1], [factors[0] * [1, 0, 1], *factors[1:]]
    fewer = weights[[2, 0]], [factor[:, [2, 0]] for factor in factors]
    assert distance(diagnostics.align(dead, MODEL).to_tensor(), tensor_of(dead)) < 1e-14
    assert np.isfinite(diagnostics.core_consistency(dead, X))
    np.testing.assert_allclose(diagnostics.align(fewer, MODEL).weights, weights[[0, 2]])
    np.testing.assert_allclose(diagnostics.align(MODEL, fewer).weights, weights[[2, 0, 1]])
    half = polyad.cp(X[:5], 3)
    with pytest.raises(ValueError, match=r"size 5 in one model and 8.*skip_modes=0"):
        diagnostics.align(half, MODEL)
    assert diagnostics.factor_match_score(half, MODEL, skip_modes=0) > 0.95


def test_signs_keep_constraints_and_zero_mean_columns():
    model = polyad.cp(np.abs(X), 2, constraints={1: "nonnegative"})
    resolved = diagnostics.resolve_signs(model, -np.abs(X))
    assert resolved.factors[1].min() >= 0
    even = None, [np.array([[1.0], [-1.0]])] * 3
    tensor = polyad.CP(*even).to_tensor()
    np.testing.assert_array_equal(diagnostics.resolve_signs(even, tensor).to_tensor(), tensor)


def test_an_exact_model_with_a_short_mode_is_consistent(rng):
    model = polyad.CP(None, [rng.standard_normal((size, 4)) for size in (9, 8, 3)])
    assert diagnostics.core_consistency(model, model.to_tensor()) == pytest.approx(100)


def test_labels_are_matched_and_returned():
    model = polyad.cp(LABELLED, 3)
    shuffled = LABELLED.transpose("ex", "sample", "em").isel(em=slice(None, None, -1))
    assert diagnostics.sse(model, shuffled) == pytest.approx(diagnostics.sse(MODEL, X))
    assert diagnostics.factor_match_score(model, polyad.cp(shuffled, 3)) > 0.9999
    assert diagnostics.sse(model.labelled(), shuffled) == pytest.approx(diagnostics.sse(MODEL, X))
    assert diagnostics.leverage(model, "em").index.equals(LABELLED.indexes["em"])
    assert list(diagnostics.outliers(MODEL, LABELLED).index) == list("abcdefgh")
    table = diagnostics.tidy(model).set_index(["mode", "label", "component"])["loading"]
    assert len(table) == model.n_parameters
    assert table.to_dict()["em", 302, 1] == model.factors[1][2, 1]
    assert isinstance(diagnostics.slab_sse(model, X), pd.Series)


def test_labels_that_do_not_match_are_refused():
    a, b = polyad.cp(LABELLED[:, :-1], 3), polyad.cp(LABELLED[:, 1:], 3)
    with pytest.raises(ValueError, match="mode 'em' lacks some of its coordinates"):
        diagnostics.factor_match_score(a, b)
    with pytest.raises(ValueError, match="'em' has 7 entries in x and 6 in the model"):
        diagnostics.outliers(a, LABELLED)


def test_other_libraries_and_other_kinds():
    import pyttb

    expected = diagnostics.sse(MODEL, X)
    for model in tensorly.cp_tensor.CPTensor(PAIR), pyttb.ktensor(PAIR[1], PAIR[0]):
        assert diagnostics.sse(model, X) == pytest.approx(expected)
    tucker = polyad.tucker(X, (3, 2, None))
    fortran = np.asfortranarray(X)
    assert diagnostics.relative_sse(tuple(tucker), fortran) == pytest.approx(
        tucker.info.relative_error**2
    )
    with pytest.raises(TypeError, match="must be a CP model, not Tucker"):
        diagnostics.core_consistency(tucker, X)
    with pytest.raises(ValueError, match=r"x has shape \(4, 7, 6\)"):
        diagnostics.sse(MODEL, X[:4])
    with pytest.raises(ValueError, match="batch"):
        diagnostics.degeneracy(polyad.cp(np.stack([X, X]), 2, batch_dims=1))


def test_replicates_equal_separate_fits():
    x = with_holes(noisy(low_rank(shape=(11, 7, 6)), 0.05), 0.1)
    model, halves = polyad.cp(x, 3), diagnostics.split_half(x, 3)
    even, odd = polyad.cp(x[::2], 3), polyad.cp(x[1::2], 3)
    assert halves.score == pytest.approx(
        diagnostics.factor_match_score(even, odd, skip_modes=0), abs=1e-4
    )
    assert diagnostics.factor_match_score(halves.models[0][1], odd) > 0.999
    third = diagnostics.align(polyad.cp(np.delete(x, 3, axis=0), 3), model, skip_modes=0)
    np.testing.assert_allclose(
        diagnostics.jackknife(model, x).replicates[1][3], third.factors[1], atol=1e-3
    )


def test_replicates_on_every_backend(home):
    x, expected = home.array(X), diagnostics.split_half(X, 3, init="svd").score
    assert diagnostics.split_half(x, 3, init="svd").score == pytest.approx(expected, abs=1e-3)
    options = {"init": "svd", "fibres": False, "tol": 0, "max_iter": 20}
    expected = diagnostics.cross_validate(X, 3, **options)
    assert diagnostics.cross_validate(x, 3, **options) == pytest.approx(expected, rel=0.01)


@pytest.mark.filterwarnings("ignore:The held-out error is doubtful")
def test_held_out_error_is_least_at_the_true_rank():
    x = workloads.planted((12, 11, 10), 3, 0.3, 0.3)
    errors = [diagnostics.cross_validate(x, rank) for rank in (1, 2, 3, 5)]
    assert np.argmin(errors) == 2
    assert errors[2] > polyad.cp(x, 3).info.relative_error


def test_dorrit(measured):
    x = measured("dorrit")["X"]
    table = diagnostics.outliers(polyad.cp(x, 4, constraints="nonnegative"), x)
    assert list(table.index[table["outlier"]]) == [1, 2, 4, 9]
    x = np.delete(x, [1, 2, 4, 9], axis=0)
    study = polyad.select_rank(x, range(3, 6), constraints="nonnegative")
    assert (study.rank, study.is_clear) == (4, True)
    assert study.table.loc[4, "core_consistency"] == pytest.approx(99, abs=0.5)
    assert diagnostics.split_half(x, 4, constraints="nonnegative").score > 0.9985


def test_an_empty_slice_is_not_a_perfect_fit():
    x = X.copy()
    x[2] = np.nan
    assert np.isnan(diagnostics.slab_sse(MODEL, x)).tolist() == [k == 2 for k in range(SHAPE[0])]
