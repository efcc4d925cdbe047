"""Constraints and penalties on PARAFAC2's profiles, and the areas of its peaks."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy.io import loadmat

import polyad
from benchmarks.workloads import goldenrod_window, planted_peaks, planted_slices
from polyad import diagnostics, plot
from polyad.kernels.isotonic import rising_prefixes
from tests.cells import host
from tests.oracles import distance

HEIGHTS = (40, 36, 40, 44, 36, 44)
SLICES, TRUTH = planted_peaks(HEIGHTS, 12, 2, 0.05)
MODEL = polyad.parafac2(SLICES, 2, constraints="nonnegative")
unless_unsure = pytest.mark.filterwarnings("ignore::polyad.ConvergenceWarning")


class Positive(polyad.Constraint):
    def prox(self, factor, step):
        return (factor + abs(factor)) / 2


class Lasso(polyad.Constraint):
    def prox(self, factor, step):
        return np.sign(factor) * np.maximum(abs(factor) - 0.1 * step, 0)

    def penalty(self, factor):
        return 0.1 * abs(factor).sum(axis=(-2, -1))


def assert_coupled(model, rounding=1e-10):
    """Its projections are orthonormal, and with H they give the profiles."""
    for turn, own in zip(map(host, model.projections), map(host, model.profiles), strict=True):
        assert np.linalg.svdvals(turn) == pytest.approx(1, abs=rounding)
        assert np.linalg.norm(turn @ host(model.factors[1]) - own, axis=0).max() < 1e-4


def is_unimodal(column):
    steps = np.sign(np.diff(column))
    return np.all(np.diff(steps[steps != 0]) <= 0)


def test_nonnegative_means_every_mode(real_cell):
    if real_cell.library == "jax" and real_cell.dtype != "float64":
        pytest.skip("one dtype is enough to compile")
    slices = [real_cell.array(each[:36]) for each in SLICES]
    model = polyad.parafac2(slices, 2, constraints="nonnegative", starts=1, tol=1e-4)
    assert real_cell.holds(model.profiles[0])
    assert min(host(each).min() for each in (*model.loadings(), model.areas)) >= 0
    assert_coupled(model, 100 * real_cell.exact)
    assert (
        diagnostics.factor_match_score(model, TRUTH, skip_modes=(0, 1), consider_weights=False)
        > 0.999
    )


def test_areas_are_the_planted_amounts():
    _, (scores, shared, spectra), turns = TRUTH
    planted = (
        np.array([(p @ shared).sum(axis=0) for p in turns])
        * scores
        * np.linalg.norm(spectra, axis=0)
    )
    order = np.argmax(MODEL.factors[2].T @ (spectra / np.linalg.norm(spectra, axis=0)), axis=1)
    assert distance(MODEL.areas, planted[:, order]) < 0.06
    totals = [each.sum(axis=0) for each in MODEL.to_slices()]
    np.testing.assert_allclose(MODEL.areas @ MODEL.factors[2].T, totals)
    assert MODEL.info.relative_error == pytest.approx(
        distance(np.concat(MODEL.to_slices()), np.concat(SLICES))
    )
    assert distance(MODEL.transform(SLICES), MODEL.factors[0] * MODEL.weights) < 1e-3


@pytest.mark.parametrize("asked", ["unimodal", ["nonnegative", "unimodal"]])
def test_unimodal_means_the_profiles_and_bridges_missing_rows(asked):
    slices = [each.copy() for each in SLICES]
    top = np.argmax(slices[0].sum(axis=1))
    slices[0][top] = np.nan
    model = polyad.parafac2(slices, 2, constraints=asked)
    assert all(is_unimodal(column) for own in model.profiles for column in own.T)
    assert not all(map(is_unimodal, model.factors[2].T))
    assert distance(model.to_slices()[0][top], SLICES[0][top]) < 0.3
    assert_coupled(model)


def test_missing_scans_in_a_peak_leave_its_area():
    slices = [each.copy() for each in SLICES]
    top = np.argmax(MODEL.profiles[0][:, 0])
    slices[0][top + 1 : top + 3] = np.nan
    model = polyad.parafac2(slices, 2, constraints="nonnegative")
    assert model.areas[0] == pytest.approx(MODEL.areas[0], rel=0.04)


def test_rows_of_nan_keep_their_places_and_pad_a_tensor():
    class Late(polyad.Constraint):
        def prox(self, factor, step):
            return factor * (np.arange(factor.shape[-2]) >= 2)[:, None]

    padded = np.stack(
        [np.pad(s, [(44 - len(s), 0), (0, 0)], constant_values=np.nan) for s in SLICES]
    )
    assert distance(polyad.parafac2(padded, 2, constraints="nonnegative").areas, MODEL.areas) < 1e-3
    late = polyad.parafac2(padded, 2, constraints={1: Late()}, starts=1).profiles[1]
    assert not late[:2].any()
    assert late[8:10].all()
    bounded = polyad.parafac2(padded, 2, constraints={1: polyad.Bounds(1e-3)}, starts=1, tol=1e-4)
    assert (bounded.loadings()[1] * bounded.weights).min() >= 1e-3


def test_a_slice_of_little_weight_is_fitted_as_well_as_the_others():
    def fitted(weight):
        weights = np.array([weight, 1, 1, 1, 1, 1])[:, None, None]
        return polyad.parafac2(SLICES, 2, constraints="nonnegative", cell_weights=weights).areas[0]

    assert fitted(1e-8) == pytest.approx(fitted(1e-2), rel=2e-3)


@pytest.mark.parametrize(
    ("own", "built_in"),
    [(Positive(), "nonnegative"), (Lasso(), polyad.L1(0.1))],
    ids=["set", "penalty"],
)
def test_own_constraints_give_the_fit_of_the_built_in_ones(own, built_in):
    ours, theirs = (polyad.parafac2(SLICES, 2, constraints={1: c}) for c in (own, built_in))
    assert distance(np.concat(ours.to_slices()), np.concat(theirs.to_slices())) < 1e-3
    assert_coupled(ours)


@pytest.mark.parametrize(
    "penalty", [polyad.Smooth(0.5), polyad.L1(0.2), polyad.Ridge(0.1)], ids=str
)
@pytest.mark.parametrize("mode", [1, 2])
def test_a_penalty_means_what_it_does_for_cp(penalty, mode):
    # Equal slices have equal profiles, so the two models coincide.
    x = 30 * np.stack([MODEL.to_slices()[0]] * 3)
    options = {"constraints": {mode: penalty}, "tol": 1e-10}
    model, plain = polyad.parafac2(x, 1, **options), polyad.cp(x, 1, **options)
    assert distance(model.to_tensor(), plain.to_tensor()) < 1e-4
    assert model.info.history[-1] == pytest.approx(plain.info.history[-1], rel=1e-5)


def test_bounds_and_several_constraints_hold_exactly():
    bounded = polyad.parafac2(SLICES, 2, constraints={1: polyad.Bounds(0, 2)})
    seen = np.concat(bounded.profiles) * bounded.weights
    assert 0 <= seen.min() < 1.99 < seen.max() <= 2
    smooth = polyad.parafac2(SLICES, 2, constraints={1: [polyad.Smooth(0.1), "nonnegative"]})
    roughness = [np.sum(np.diff(m.profiles[0], axis=0) ** 2) for m in (smooth, MODEL)]
    assert np.concat(smooth.profiles).min() >= 0 < roughness[1] - roughness[0]
    for model in bounded, smooth:
        assert_coupled(model)


def test_a_penalty_can_remove_every_component():
    model = polyad.parafac2(SLICES, 2, constraints={1: polyad.L1(1e3)}, starts=1)
    assert model.weights.max() < 1e-12
    assert_coupled(model)


@unless_unsure
@pytest.mark.parametrize("max_iter", [1, 60])
@pytest.mark.parametrize(
    "slices",
    [
        SLICES,
        planted_slices((9, 12, 2, 1, 10), 6, 3, 0.01)[0],
        [SLICES[0], 0 * SLICES[1], np.ones((3, 12))],
        [-np.abs(SLICES[0])],
    ],
    ids=["peaks", "signed and short", "flat", "negative"],
)
def test_profiles_are_feasible_however_the_fit_ends(slices, max_iter):
    options = {"constraints": "nonnegative", "init": "random", "tol": 0, "max_iter": max_iter}
    model = polyad.parafac2(slices, 3, **options)
    assert min(each.min() for each in model.loadings()) >= 0
    assert model.info.iterations == max_iter
    assert_coupled(model)


def test_profiles_and_areas_are_saved_exported_and_drawn(tmp_path):
    frames = {f"s{k}": pd.DataFrame(s, np.arange(len(s)) / 2) for k, s in enumerate(SLICES)}
    model = polyad.parafac2(frames, 2, constraints="nonnegative")
    assert list(model.areas.index) == list(frames)
    model.save(tmp_path / "m.npz")
    loaded = polyad.load(tmp_path / "m.npz").to("torch")
    np.testing.assert_array_equal(np.concat(loaded.profiles), np.concat(model.profiles))
    assert loaded.constraints == model.constraints
    for ending in "csv", "mat":
        model.export(tmp_path / f"m.{ending}")
    table = pd.read_csv(tmp_path / "m.csv").query("table == 'areas'")
    np.testing.assert_allclose(table[["0", "1"]], model.areas)
    np.testing.assert_array_equal(loadmat(tmp_path / "m.mat")["areas"], model.areas)
    drawn = [ax.get_lines()[1:] for ax in plot.profiles(model, ax=Figure()).axes]
    sums = [[line.get_ydata().sum() for line in lines] for lines in drawn]
    np.testing.assert_allclose(np.transpose(sums), model.areas)
    assert "Areas" in polyad.report(model, None, tmp_path / "r.html").read_text("utf-8")


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # as a fit does, for blocks that are empty
@pytest.mark.parametrize("nonnegative", [False, True])
def test_the_compiled_isotonic_regression_is_the_portable_one(rng, nonnegative):
    values, weights = rng.standard_normal((40, 100)).cumsum(axis=1), rng.random((40, 100))
    found = (
        f(values, weights, nonnegative) for f in (rising_prefixes, rising_prefixes.__wrapped__)
    )
    for ours, portable in zip(*found, strict=True):
        np.testing.assert_allclose(ours, portable, atol=1e-9)


@pytest.mark.parametrize(("rank", "error"), [(2, 0.051371), (3, 0.025647), (4, 0.015054)])
def test_chromatograms_fit_as_well_as_by_matcouply(measured, rank, error):
    measured("hplc_dad_goldenrod")
    model = polyad.parafac2(goldenrod_window(), rank, constraints="nonnegative")
    assert model.info.relative_error <= error  # its best of three starts
    assert min(each.min() for each in (*model.loadings(), model.areas)) >= 0
    assert_coupled(model)
