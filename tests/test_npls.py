"""N-PLS gives the published figures, and is ordinary PLS on a matrix."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from sklearn.cross_decomposition import PLSRegression

import polyad
from benchmarks.workloads import from_factors
from tests.cells import host
from tests.oracles import distance, noisy, with_holes

rng = np.random.default_rng(0)
FACTORS = [rng.standard_normal((size, 3)) for size in (40, 9, 8)]
X, Y = noisy(from_factors(FACTORS), 0.05) + 7, FACTORS[0] @ rng.standard_normal((3, 2)) + 100
MODEL = polyad.npls(X, Y, 3)


def test_it_predicts_new_samples_on_each_backend(real_cell):
    x = with_holes(X, 0.1)
    model = polyad.npls(real_cell.array(x[:30]), real_cell.array(Y[:30]), 3)
    assert real_cell.holds(predicted := model.predict(real_cell.array(x[30:])))
    assert distance(host(predicted) - 100, Y[30:] - 100) < 0.15
    assert distance(host(predicted), polyad.npls(x[:30], Y[:30], 3).predict(x[30:])) < 1e-5


@pytest.mark.parametrize("responses", [(), (3,)])
@pytest.mark.parametrize("shape", [(30, 12), (8, 40)])
def test_a_matrix_gives_ordinary_pls(rng, shape, responses):
    x, y = rng.standard_normal(shape), rng.standard_normal((shape[0], *responses))
    peer, new = PLSRegression(4, scale=False, tol=1e-28, max_iter=5000), rng.random(shape)
    assert distance(polyad.npls(x, y, 4).predict(new), peer.fit(x, y).predict(new)) < 1e-10


@pytest.mark.parametrize(
    ("is_whole", "explained"),
    [
        (False, [31.037977, 35.949620, 37.619691, 39.754304, 49.344855]),
        (True, [38.694197, 47.272552, 52.264297, 61.254980, 66.131325]),
    ],
)
def test_the_milk_metabolites(measured, is_whole, explained):
    data = measured("npls_milk")
    kept = ~np.isnan(data["X"]).any(axis=(1, 2)) | (not is_whole)
    x, y = data["X"][kept].astype(float), data["y"][kept]
    x -= np.nanmean(x, axis=0)
    x /= np.nanstd(x, axis=(0, 2), ddof=1, keepdims=True)
    errors = [np.mean((polyad.npls(x, y, rank).predict(x) - y) ** 2) for rank in range(1, 6)]
    assert 100 * (1 - errors / np.var(y)) == pytest.approx(explained, abs=1e-5)


def test_the_parts_give_the_predictions():
    predicted = MODEL.predict(X)
    np.testing.assert_allclose(
        np.tensordot(X - MODEL.x_mean, MODEL.coefficients) + MODEL.y_mean, predicted
    )
    np.testing.assert_allclose(MODEL.transform(X), MODEL.factors[0])
    np.testing.assert_allclose(
        polyad.npls(1e200 * X, 1e100 * Y, 3).predict(1e200 * X), 1e100 * predicted
    )


@pytest.mark.parametrize("x", [X, with_holes(X, 0.2)], ids=["whole", "holed"])
def test_cross_validation_is_a_refit_without_each_group(x):
    groups = np.arange(40) // 10
    model = polyad.npls(x, Y, range(1, 5), groups=groups)
    for rank, error in enumerate(model.held_out_errors, start=1):
        fits = ((polyad.npls(x[groups != g], Y[groups != g], rank), groups == g) for g in range(4))
        misses = np.concat([fit.predict(x[out]) - Y[out] for fit, out in fits])
        assert error == pytest.approx(np.sqrt(np.mean(misses**2)))
    assert model.rank == 1 + np.argmin(model.held_out_errors) >= 3


def test_replicates_flatter_a_model_unless_they_are_grouped(rng):
    x, y = (np.repeat(a, 3, axis=0) for a in (rng.random((15, 8, 8)), rng.standard_normal(15)))
    apart, together = (polyad.npls(x, y, groups=g) for g in (None, np.arange(45) // 3))
    assert apart.held_out_errors.min() < 0.3 < 0.8 * y.std() < together.held_out_errors.min()


def test_components_with_nothing_left_to_fit_and_cells_never_seen():
    x = from_factors(FACTORS)
    assert distance(polyad.npls(x, Y, 8).predict(x), Y) < 1e-9
    assert polyad.npls(x, np.ones(40), 2).predict(x) == pytest.approx(1)
    holed, wild = X.copy(), X.copy()
    holed[:, 0, 0], wild[:, 0, 0] = np.nan, 1e6
    model = polyad.npls(holed, Y, 3)
    np.testing.assert_array_equal(model.predict(wild), model.predict(holed))


def test_labels_are_matched_and_saved(tmp_path):
    names = [f"s{k}" for k in range(40)]
    x = xr.DataArray(X, {"sample": names, "nm": range(300, 309), "day": list("abcdefgh")})
    y = pd.DataFrame(Y, names, ["fat", "sugar"])
    polyad.npls(x, y[::-1], [3]).save(tmp_path / "m.npz")
    model = polyad.load(tmp_path / "m.npz")
    expected = pd.DataFrame(MODEL.predict(X), x.indexes["sample"], y.columns)
    pd.testing.assert_frame_equal(
        model.predict(x[:, ::-1].T), expected, check_index_type=False, check_column_type=False
    )
    assert polyad.npls(x, y["fat"], 1).predict(x).name == "fat"
    model.export(tmp_path / "m.csv")
    assert "coefficients" in set(pd.read_csv(tmp_path / "m.csv")["table"])
    assert "held-out error" in polyad.report(model, None, tmp_path / "r.html").read_text("utf-8")
    with pytest.raises(ValueError, match="y lacks some of the samples"):
        polyad.npls(x, y.rename(str.upper), 1)


def test_numbers_as_labels_are_matched_unless_one_side_only_counts():
    x, y = pd.DataFrame(X[..., 0], pd.RangeIndex(1, 41)), pd.Series(Y[:, 0], pd.RangeIndex(1, 41))
    np.testing.assert_allclose(polyad.npls(x, y[::-1], 2).slopes, polyad.npls(x, y, 2).slopes)
    with pytest.raises(ValueError, match="only a default index"):
        polyad.npls(x.reset_index(drop=True), y.reset_index(drop=True)[::-1], 2)


@pytest.mark.parametrize(
    ("x", "y", "options", "message"),
    [
        (X, Y[1:], {}, "each of the 40 samples"),
        (X, np.where(np.arange(40) == 3, np.nan, 1), {}, "sample 3"),
        (X, Y, {"rank": 40}, "room for 39"),
        (X, Y, {"groups": [0] * 40}, "two or more groups"),
        (1j * X, Y, {}, "real data"),
    ],
)
def test_refusals(x, y, options, message):
    with pytest.raises(ValueError, match=message):
        polyad.npls(x, y, **options)
