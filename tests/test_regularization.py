"""A default fit invents no values for missing cells, and every determined fit stays exact."""

import numpy as np
import pytest

import polyad
from benchmarks import workloads
from benchmarks.workloads import from_factors, in_blocks, with_noise
from tests.oracles import assert_honest, distance, low_rank, noisy, with_holes


def mostly_missing(seed, shape=(8, 150, 8, 8)):
    rng = np.random.default_rng(seed)
    signal = from_factors([rng.random((size, 4)) ** 2 for size in shape])
    return in_blocks(with_noise(signal, 0.5, rng), 0.35, rng), signal


def unseen_error(model, x, signal):
    return distance(model[np.isnan(x)], signal[np.isnan(x)])


@pytest.mark.parametrize("seed", range(2))
def test_too_high_a_rank_still_predicts_unseen_cells(seed, tmp_path):
    x, signal = mostly_missing(seed)
    model = polyad.cp(x, 16, constraints="nonnegative")
    assert unseen_error(model.to_tensor(), x, signal) < 0.5
    assert model.info.converged
    assert 0 < model.info.ridge < 0.1
    assert_honest(model, x)
    model.save(tmp_path / "model.npz")
    assert polyad.load(tmp_path / "model.npz").info.ridge == model.info.ridge


@pytest.mark.filterwarnings("ignore::polyad.ConvergenceWarning")
def test_it_can_be_turned_off_and_costs_the_observed_cells_little():
    x, signal = mostly_missing(0)
    exact, light = (polyad.cp(x, 8, constraints="nonnegative", regularize=b) for b in (False, True))
    assert exact.info.ridge is None
    assert unseen_error(exact.to_tensor(), x, signal) > 1
    assert light.info.relative_error < 1.02 * exact.info.relative_error
    with pytest.raises(TypeError, match="regularize must be True or False"):
        polyad.cp(x, 2, regularize=0.1)


@pytest.mark.filterwarnings("ignore:No cell is observed")
@pytest.mark.parametrize("rank", [2, 3, 4, (2, 2, 2)], ids=str)
def test_the_microbiome_is_filled_within_its_range(measured, rank):
    measured("microbiome_shao")
    x = workloads.microbiome()
    model = polyad.cp(x, rank) if isinstance(rank, int) else polyad.tucker(x, rank)
    assert abs(model.to_tensor()).max() < np.nanmax(abs(x))
    assert model.info.ridge > 0


@pytest.mark.filterwarnings("ignore:No cell is observed")
def test_its_one_component_is_determined(measured):
    measured("microbiome_shao")
    info = polyad.cp(workloads.microbiome(), 1).info
    assert (info.ridge, round(100 * info.explained_variance, 3)) == (None, 6.494)


@pytest.mark.parametrize("constraints", [None, "nonnegative"])
@pytest.mark.parametrize("height", [3, 30, 300])
def test_a_peak_that_hides_in_a_scatter_band_is_neither_shrunk_nor_diverging(height, constraints):
    rng, axis = np.random.default_rng(0), np.arange(30)
    peaks = np.exp(-(((axis[:, None] - [8, 15, 22]) / 4) ** 2))
    narrow = 1 + height * (abs(axis - 15) < 2)[:, None] * np.array([0, 1, 0])
    signal = from_factors([rng.random((12, 3)), peaks * narrow, peaks * narrow])
    x = np.where(abs(axis[:, None] - axis) < 3, np.nan, signal)
    x += 1e-4 * np.nanstd(x) * rng.standard_normal(x.shape)
    model = polyad.cp(x, 3, constraints=constraints)
    assert (model.info.status, model.info.ridge) == ("converged", None)
    assert distance(model.to_tensor(), signal) < 0.01


@pytest.mark.filterwarnings("ignore:No cell is observed")
def test_only_the_undetermined_tensor_of_a_batch_gets_a_ridge():
    scant, signal = mostly_missing(0, (6, 40, 6, 6))
    ample = with_holes(noisy(low_rank(shape=scant.shape, rank=6), 0.01), 0.2)
    models = polyad.cp(np.stack([scant, ample]), 6, batch_dims=1)
    assert models.info.ridge[0] > 0 == models.info.ridge[1]
    assert unseen_error(models.to_tensor()[0], scant, signal) < 1
    assert models.info.relative_error[1] == pytest.approx(polyad.cp(ample, 6).info.relative_error)


@pytest.mark.parametrize(
    ("constraints", "advised"),
    [
        (None, {"constraints='nonnegative'", "Ridge"}),
        ({0: "nonnegative"}, {"every mode", "Ridge"}),
        ("nonnegative", {"Ridge"}),
        (["nonnegative", polyad.Ridge(1e-9)], set()),
    ],
    ids=["free", "one mode", "nonnegative", "both"],
)
def test_a_warning_advises_nothing_that_is_set(constraints, advised):
    model = polyad.cp(abs(low_rank()), 1, constraints=constraints)
    diverging = polyad.Info(0.1, 9, None, None, 2).problem(model.constraints)
    remedies = "constraints='nonnegative'", "every mode", "Ridge"
    assert {remedy for remedy in remedies if remedy in diverging} == advised
