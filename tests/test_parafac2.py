"""PARAFAC2 recovers what was planted, and its models are what they say."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from matplotlib.figure import Figure
from tensorly.parafac2_tensor import parafac2_to_slices

import polyad
from benchmarks import slice_families
from benchmarks.families import FOUND
from benchmarks.workloads import planted_slices
from polyad import diagnostics, plot
from polyad.cli.main import main
from tests.cells import host
from tests.oracles import distance, with_holes

HEIGHTS = (30, 9, 24, 31, 12, 28, 25, 20)
SLICES, TRUTH = planted_slices(HEIGHTS, 12, 3, 0.02)
MODEL = polyad.parafac2(SLICES, 3)
OUTER = {0: "nonnegative", 2: "nonnegative"}
unless_degenerate = pytest.mark.filterwarnings("ignore::polyad.ConvergenceWarning")


def assert_sound(model, slices, tolerance=1e-8):
    """Its error is true, and its projections are orthonormal."""
    weights, (a, h, c), turns = host(model[0]), map(host, model[1]), list(map(host, model[2]))
    rebuilt = np.concat([p @ h * (row * weights) @ c.T for p, row in zip(turns, a, strict=True)])
    assert distance(np.concat(list(map(host, model.to_slices()))), rebuilt) < tolerance
    error = distance(rebuilt, np.concat(slices))
    assert model.info.relative_error == pytest.approx(error, abs=tolerance)
    for p in turns:
        assert np.linalg.svdvals(p) == pytest.approx(1, abs=10 * tolerance)


def test_an_exact_model_on_each_backend(cell):
    slices, truth = planted_slices((9, 8, 9, 7, 9), 6, 2, 0)
    slices = [each * (1j if cell.is_complex else 1) for each in slices]
    if cell.library == "jax" and cell.dtype != "float64":
        pytest.skip("one dtype is enough to compile")
    model = polyad.parafac2(list(map(cell.array, slices)), 2)
    assert cell.holds(model.projections[0])
    assert model.info.relative_error < 10 * cell.exact
    assert_sound(model, slices, cell.exact)
    assert diagnostics.factor_match_score(model, truth) > 0.999


@pytest.mark.parametrize("seed", range(12))
def test_random_planted_models_are_recovered(seed):
    rng = np.random.default_rng(seed)
    rank, heights = int(rng.integers(2, 6)), rng.integers(15, 80, rng.integers(12, 30))
    slices, truth = planted_slices(heights, rng.integers(10, 40), rank, 0.02, seed)
    model = polyad.parafac2(slices, rank)
    assert model.info.relative_error < 0.02
    assert diagnostics.factor_match_score(model, truth, skip_modes=(0, 1)) > 0.99


@pytest.mark.parametrize("rank", [3, 4, 5])
@pytest.mark.parametrize("seed", range(3))
def test_scores_whose_signs_vary_are_recovered(rank, seed):
    heights = np.random.default_rng(seed).integers(30, 61, 18)
    slices, truth = planted_slices(heights, 26, rank, 0.01, seed, signed=True)
    model = polyad.parafac2(slices, rank)
    assert diagnostics.factor_match_score(model, truth, skip_modes=(0, 1)) > 0.999
    assert distance(model.transform(slices), model.factors[0] * model.weights) < 1e-3


@pytest.mark.parametrize("family", slice_families.FAMILIES[6:], ids=str)
def test_planted_families_with_holes_or_weights(family):
    assert slice_families.attempt(family, 1)[1] <= FOUND


def test_starts_that_all_end_apart_give_a_warning():
    noise = np.random.default_rng(2).standard_normal((12, 10, 8))
    with pytest.warns(polyad.ConvergenceWarning, match="No two starts agree"):
        model = polyad.parafac2(noise, 3, constraints="nonnegative", starts=2)
    assert np.ptp(model.info.start_errors) > 1e-3


def test_a_start_is_matched_by_label():
    frames = {f"s{k}": pd.DataFrame(s, columns=list("abcdefghijkl")) for k, s in enumerate(SLICES)}
    model = polyad.parafac2(frames, 3)
    turned = {name: frame.iloc[:, ::-1] for name, frame in reversed(frames.items())}
    again = polyad.parafac2(turned, 3, init=model, tol=0, max_iter=1)
    assert again.info.relative_error == pytest.approx(model.info.relative_error, rel=1e-6)


@pytest.mark.parametrize("kind", ["slices and columns", "cells", "cells beside a penalty"])
def test_cell_weights_give_the_weighted_optimum(kind, rng):
    columns = 10 ** rng.uniform(-3, 3, 12)
    weights = [np.full((n, 12), columns * 10 ** rng.uniform(-2, 2)) for n in HEIGHTS]
    if "cells" in kind:
        weights = [10 ** rng.uniform(-1, 1, each.shape) for each in SLICES]
    ridge = polyad.Ridge(1e-12) if "penalty" in kind else None
    model = polyad.parafac2(SLICES, 3, cell_weights=weights, constraints=ridge, tol=1e-12)
    assert_sound(model, SLICES)
    triples = list(zip(weights, SLICES, model.to_slices(), strict=True))
    slopes = np.concat([w * (x - m) for w, x, m in triples]).T @ model._flat().factors[0]
    scale = np.abs(np.concat([w * x for w, x, _ in triples])).T @ np.abs(model._flat().factors[0])
    assert np.abs(slopes / scale).max() < 1e-5
    scores = model.transform(SLICES, cell_weights=weights)
    assert distance(scores, model.factors[0] * model.weights) < 0.02
    assert diagnostics.core_consistency(model, SLICES, cell_weights=weights) > 95


def test_it_suits_tensorly_and_the_other_way_round():
    assert_sound(MODEL, SLICES)
    assert distance(np.concat(parafac2_to_slices(MODEL)), np.concat(MODEL.to_slices())) < 1e-12
    assert diagnostics.factor_match_score(MODEL, TRUTH) > 0.98
    crossed = [each.T @ each for each in MODEL.profiles]
    np.testing.assert_allclose(crossed, [crossed[0]] * len(HEIGHTS), atol=1e-12)
    assert MODEL.at(1, [8, 9], 2) == pytest.approx([MODEL.to_slices()[1][8, 2], 0])


@pytest.mark.parametrize("constraints", [None, OUTER])
def test_missing_cells_and_short_slices(constraints):
    truth, _ = planted_slices((*HEIGHTS, 2, 1), 12, 3, 0)
    slices = [with_holes(each, 0.2, seed) for seed, each in enumerate(truth)]
    model = polyad.parafac2(slices, 3, constraints=constraints)
    assert_sound(model, slices)
    assert distance(np.concat(model.to_slices()[:-2]), np.concat(truth[:-2])) < 1e-5
    assert constraints is None or min(model.factors[0].min(), model.factors[2].min()) >= 0
    masked = polyad.parafac2(truth, 3, constraints=constraints, mask=[~np.isnan(s) for s in slices])
    np.testing.assert_array_equal(masked.weights, model.weights)


def test_masks_and_data_are_matched_by_label():
    frames = {f"s{k}": pd.DataFrame(s, np.arange(len(s)) / 2) for k, s in enumerate(SLICES)}
    masks = {name: (frame < 9).iloc[::-1] for name, frame in reversed(frames.items())}
    frames["s0"], masks["s0"].iloc[-1, 0] = frames["s0"].copy(), False
    frames["s0"].iloc[0, 0] = 999
    model = polyad.parafac2(frames, 3, mask=masks)
    assert model.weights == pytest.approx(MODEL.weights, rel=0.02)
    error = diagnostics.relative_sse(model, dict(reversed(frames.items())), mask=masks)
    assert error == pytest.approx(model.info.relative_error**2)


def test_weights_by_slice_and_column_are_one_array(rng):
    frames = {f"s{k}": pd.DataFrame(s).rename_axis(columns="nm") for k, s in enumerate(SLICES)}
    weights = xr.DataArray(rng.uniform(0.1, 1, 12), {"nm": np.arange(12)})
    each = [np.broadcast_to(weights, s.shape) for s in SLICES]
    fits = (polyad.parafac2(frames, 3, cell_weights=w) for w in (each, weights[::-1], weights.data))
    first, *others = (model.weights for model in fits)
    np.testing.assert_allclose(others, [first] * 2)


def test_a_missing_slice_is_named_and_short_ones_stay_bounded():
    slices = [np.full((4, 12), np.nan), SLICES[0][:1], SLICES[2][:2], *SLICES]
    with pytest.warns(UserWarning, match=r"slices \[0\]"):
        model = polyad.parafac2(slices, 3)
    assert not model.factors[0][0].any()
    assert abs(model.factors[0][1:3]).max() < model.factors[0][3:].max()


def test_signs_that_nothing_decides_are_positive():
    _, (weights, (a, _, c), turns) = planted_slices(HEIGHTS * 2, 12, 3, 0)
    slices = polyad.PARAFAC2(weights, [a, np.eye(3), c], turns).to_slices()
    model = polyad.parafac2(slices, 3)
    assert model.factors[0].min() > 0
    assert distance(model.transform(slices), model.factors[0] * model.weights) < 1e-6


def test_a_tall_slice_is_no_outlier_for_its_height():
    clean, rng = planted_slices([2000, *[20] * 30], 12, 2, 0)[0], np.random.default_rng(0)
    slices = [each + rng.normal(0, 1e-3, each.shape) for each in clean]
    table = diagnostics.outliers(polyad.parafac2(slices, 2), slices, p_value=0.001)
    assert not table["high_residual"][0]


def test_rows_of_nan_are_padding():
    padded = np.where(MODEL.to_tensor() == 0, np.nan, 0)
    padded[~np.isnan(padded)] = np.concat(SLICES).ravel()
    error = polyad.parafac2(padded, 3).info.relative_error
    assert error == pytest.approx(MODEL.info.relative_error, rel=1e-6)


@unless_degenerate
@pytest.mark.parametrize("constraints", [None, OUTER])
@pytest.mark.parametrize(
    "slices",
    [
        planted_slices(HEIGHTS, 12, 1, 0)[0],
        [np.ones((4, 5)), np.ones((2, 5))],
        [-np.abs(each[:, :2]) for each in SLICES],
        [SLICES[0]],
        [each[:1] for each in SLICES],
        [1e-150 * SLICES[0], 0 * SLICES[1]],
    ],
)
def test_components_with_nothing_to_fit(slices, constraints):
    model = polyad.parafac2(slices, 4, constraints=constraints, max_iter=200)
    assert_sound(model, slices, 1e-6)
    assert model.info.relative_error < 0.05


def test_zeros_a_start_and_a_count_of_iterations():
    assert polyad.parafac2([np.zeros((3, 4))] * 2, 2).info.relative_error == 0
    again = polyad.parafac2(SLICES, 3, init=MODEL, tol=0, max_iter=7)
    assert again.info.iterations == 7
    assert again.info.relative_error == pytest.approx(MODEL.info.relative_error)
    history = polyad.parafac2(SLICES, 3, init="random", starts=2).info.history
    assert np.all(np.diff(history) <= 0)


def test_transform_gives_the_training_scores():
    scores = MODEL.transform(SLICES[::-1])[::-1]
    assert distance(scores, MODEL.factors[0] * MODEL.weights) < 1e-3
    assert MODEL.residuals(SLICES) ** 2 == pytest.approx(
        diagnostics.slab_sse(MODEL, SLICES), rel=1e-3
    )


def test_analysis(tmp_path):
    study = polyad.select_rank(SLICES, range(1, 5), model="parafac2")
    assert (study.rank, type(study.model)) == (3, polyad.PARAFAC2)
    assert study.table["held_out_error"][3] < study.table["held_out_error"][2] / 2
    assert diagnostics.core_consistency(MODEL, SLICES) > 99
    assert diagnostics.relative_sse(MODEL, SLICES) == pytest.approx(MODEL.info.relative_error**2)
    assert diagnostics.variation(MODEL, SLICES) == pytest.approx(
        diagnostics.variation(MODEL), rel=0.01
    )
    assert "PARAFAC2" in polyad.report(study, SLICES, tmp_path / "r.html").read_text("utf-8")
    for draw in plot.components, plot.component_maps, plot.scatter:
        assert draw(MODEL, ax=Figure()).axes[0].has_data()
    assert plot.comparison(study.models, ax=Figure()).axes[0].has_data()


def test_halves_and_folds_tell_the_planted_rank():
    slices = planted_slices([20] * 16, 12, 2, 0.05)[0]
    right, wrong = (diagnostics.split_half(slices, r, model="parafac2", tol=1e-4) for r in (2, 3))
    assert right.components.min() > 0.99 > 0.9 > wrong.components.min()
    first, second = (model.factors[2] for model in right.models[0])
    assert distance(first, second) < 0.1
    errors = [diagnostics.cross_validate(slices, r, model="parafac2", folds=3) for r in (1, 2)]
    assert 0.05 < errors[1] < 0.075 < errors[0] / 2
    study = polyad.select_rank(slices, [2], model="parafac2", held_out=True, starts=1)
    assert study.table["held_out_error"][2] == pytest.approx(errors[1], rel=0.15)
    with pytest.raises(ValueError, match="mode must be 0"):
        diagnostics.split_half(slices, 2, 1, model="parafac2")
    with pytest.raises(ValueError, match="those of mode 1"):
        diagnostics.cross_validate(slices, 2, model="parafac2", fibres=2)


def test_labels_files_and_the_command(tmp_path, capsys):
    frames = {
        f"s{k}": pd.DataFrame(each, np.arange(len(each)) / 2, np.arange(200, 212))
        for k, each in enumerate(SLICES)
    }
    (folder := tmp_path / "runs").mkdir()
    for name, frame in frames.items():
        frame.to_csv(folder / f"{name}.csv", index_label="time/nm")
    saved = str(tmp_path / "m.npz")
    assert (
        main(["parafac2", str(folder), "-r", "3", "--out", saved, "--export", f"{saved}.xlsx"]) == 0
    )
    assert main(["transform", saved, str(folder)]) == 0
    assert "s7" in capsys.readouterr().out
    model = polyad.load(saved)
    assert model.names == ("slice", "time", "nm")
    assert model.labelled()[1][1].loc["s1", 0.5].to_numpy() == pytest.approx(
        MODEL.profiles[1][1], abs=1e-4
    )
    turned = {name: frame.iloc[:, ::-1] for name, frame in frames.items()}
    pd.testing.assert_frame_equal(model.transform(turned), model.transform(frames))
    cube = xr.DataArray(np.stack([each[:9] for each in SLICES]), dims=["run", "time", "nm"])
    assert polyad.parafac2(cube, 1, constraints={"run": "nonnegative"}).names == cube.dims


@pytest.mark.parametrize(
    ("slices", "options", "message"),
    [
        ([], {}, "empty"),
        ([np.ones((3, 4)), np.ones((3, 5))], {}, r"slices\[1\] has 5 columns"),
        ([np.ones(3)], {}, "must be a matrix"),
        (np.ones((3, 4)), {}, "three modes"),
        (SLICES, {"constraints": {1: "simplex"}}, "cross product"),
        (SLICES, {"constraints": {0: "simplex", 1: polyad.Bounds(0, 1)}}, "with simplex"),
        (SLICES, {"constraints": polyad.Bounds(0, 1)}, "only one mode"),
        (SLICES, {"cell_weights": SLICES}, "negative"),
        (SLICES, {"mask": SLICES[:2]}, "mask must"),
    ],
)
def test_refusals(slices, options, message):
    with pytest.raises(ValueError, match=message):
        polyad.parafac2(slices, 2, **options)


@unless_degenerate
def test_chromatograms_fit_better_than_by_cp(measured):
    x = measured("hplc_dad_goldenrod")["X"].astype(float)
    # The best of five starts of TensorLy 0.10 reaches 0.031806.
    assert (
        polyad.parafac2(x, 3).info.relative_error <= 0.031806 < polyad.cp(x, 3).info.relative_error
    )
