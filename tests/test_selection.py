"""Choosing ranks and comparing models."""

import itertools

import numpy as np
import pytest

import polyad
from benchmarks import workloads
from tests.cells import Cell
from tests.oracles import assert_honest, low_rank, multilinear, noisy, with_holes


def test_amino(measured):
    study = polyad.select_rank(measured("amino")["X"])
    table = study.table
    assert (study.rank, study.elbow, study.is_clear) == (3, 3, True)
    squares = (table["relative_error"] ** 2).to_numpy()
    assert squares[:3] == pytest.approx([0.356100, 0.132265, 6.27428e-4], rel=1e-5)
    assert np.all(squares[3:] <= [4.73e-4, 3.33e-4])
    assert table.loc[3, "core_consistency"] == pytest.approx(99.85, abs=0.005)
    assert study.starts.loc[3, "match"].min() > 0.9999
    assert table.loc[4:, "core_consistency"].max() < -100
    assert len(study.starts) == 25
    assert "At rank 4, the fit gains no more than it would from fitting noise like" in str(study)


@pytest.mark.parametrize("seed", range(8))
def test_planted_ranks(seed):
    x, rank = workloads.planted_for_selection(seed)
    assert polyad.select_rank(x, range(max(rank - 2, 1), rank + 2)).rank == rank


def test_on_every_backend(home):
    x = noisy(low_rank())
    study = polyad.select_rank(home.array(x), [3], init="random")
    assert study.rank == 3
    assert home.holds(study.model.weights)
    assert_honest(study.model, x, home)
    tucker = polyad.select_tucker_ranks(home.array(x), 0.1)
    assert tucker.ranks == (3, 3, 3)
    assert home.holds(tucker.model.core)


def test_the_shared_compression_loses_nothing():
    x = workloads.planted((60, 50, 40), 4, 0.5, 0.1)
    study = polyad.select_rank(x, [1, 2, 4, 5])
    for rank in 1, 2, 4:
        assert_honest(study.models[rank], x)
        assert (
            study.models[rank].info.relative_error
            <= 1.0001 * polyad.cp(x, rank).info.relative_error
        )
    assert study.rank == 4
    assert "rank 3 was not tried" in polyad.select_rank(x, [1, 2, 5]).reasons[-1]


def test_exact_data_and_compression():
    study = polyad.select_rank(low_rank(), range(1, 6))
    assert (study.rank, study.elbow, study.smallest_rank(1e-8), study.is_clear) == (3, 3, 3, True)
    assert study.smallest_rank(0.99) == 1
    with pytest.raises(ValueError, match="Try ranks above 2"):
        polyad.select_rank(low_rank(), [1, 2]).smallest_rank(1e-3)


@pytest.mark.parametrize(
    ("x", "ranks", "doubt"),
    [
        (noisy(low_rank()), [4, 5], "lower ranks were not tried"),
        (noisy(low_rank()), [1, 2], "highest rank that was tried"),
        (np.zeros((5, 4, 3)), [1, 2], ""),
    ],
)
def test_unclear_evidence_is_said(x, ranks, doubt):
    study = polyad.select_rank(x, ranks)
    assert study.is_clear == (not doubt)
    assert doubt in study.reasons[-1]


def test_a_true_rank_above_the_range_is_not_mistaken_for_a_low_one():
    study = polyad.select_rank(noisy(low_rank(shape=(30, 25, 20), rank=9)))
    assert (study.rank, study.is_clear) == (5, False)


@pytest.mark.parametrize("seed", range(3))
def test_uneven_noise_is_not_a_component(seed):
    rng, x = np.random.default_rng(seed), low_rank(shape=(30, 25, 20), seed=seed)
    x += 0.1 * rng.lognormal(size=(30, 1, 1)) * rng.standard_normal(x.shape)
    assert polyad.select_rank(x).rank == 3


def test_tucker_elbows_on_small_and_structureless_data():
    assert polyad.select_tucker_ranks(low_rank(shape=(20, 8))).ranks == (3, 3)
    assert polyad.select_tucker_ranks(low_rank(shape=(6, 6, 6), rank=4)).ranks == (4, 4, 4)
    assert "unclear" in str(polyad.select_tucker_ranks(workloads.noise((20, 15, 12))))
    x = noisy(low_rank(shape=(20, 15, 12), rank=6), 0.01)
    x[0, 0, 0] = np.nan
    assert polyad.select_tucker_ranks(x).ranks == (6, 6, 6)


def test_three_images_have_rank_four():
    assert polyad.select_rank(noisy(workloads.gaussian_images(), 0.1), range(3, 6)).rank == 4


def test_checks_on_request_with_missing_cells():
    x = with_holes(workloads.planted((16, 11, 10), 2, 0.3, 0.1), 0.2)
    study = polyad.select_rank(x, range(1, 4), held_out=True, split_half=True)
    assert study.rank == study.table["held_out_error"].idxmin() == 2
    assert study.table.loc[2, "split_half"] > 0.99


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ranks": 3}, r"such as range\(1, 6\)"),
        ({"ranks": []}, "from 1 to 1,000"),
        ({"ranks": [0, 1]}, "at least 1"),
        ({"ranks": [1, 10**7]}, "GB of memory"),
        ({"constraint": "nonnegative"}, "not 'constraint'"),
        ({"init": polyad.cp(low_rank(), 2)}, "init cannot be a model"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        polyad.select_rank(low_rank(), **options)


def test_the_tongue_grid():
    x = workloads.tongue()
    study = polyad.select_tucker_ranks(x, max_error=0.05)
    table, front = study.table, study.pareto
    every = itertools.product(range(1, 6), range(1, 11), range(1, 14))
    assert set(table.index) == {r for r in every if max(r) ** 2 <= np.prod(r)}
    assert table.loc[(5, 9, 5), "parameters"] == 405
    assert table.loc[(5, 10, 10), "relative_error"] == pytest.approx(0.01348, abs=1e-5)
    assert front["parameters"].is_monotonic_increasing
    assert front["relative_error"].is_monotonic_decreasing
    assert_honest(study.model, x)
    assert study.model.info.relative_error <= 0.05
    smaller = table[
        (table["parameters"] < study.model.n_parameters) & (table["relative_error"] < 0.06)
    ]
    assert min(polyad.tucker(x, ranks).info.relative_error for ranks in smaller.index) > 0.05


@pytest.mark.parametrize("holes", [0, 0.2])
def test_the_elbow_is_the_planted_tucker_model(holes):
    x = noisy(multilinear(Cell("numpy", "cpu", "float64"), (30, 25, 20), (4, 3, 2)), 0.05)
    assert polyad.select_tucker_ranks(with_holes(x, holes)).ranks == (4, 3, 2)
    assert polyad.select_tucker_ranks(with_holes(x, holes), 0.06).ranks == (4, 3, 2)
    with pytest.raises(ValueError, match="Raise max_error, or max_ranks"):
        polyad.select_tucker_ranks(with_holes(x, holes), 0.06, max_ranks=2)


def test_a_large_grid_is_spaced_out():
    study = polyad.select_tucker_ranks(workloads.planted((70, 65, 62), 3, 0, 0.1), 0.11)
    assert study.ranks == (3, 3, 3)
    assert len(study.table) <= 200_001


def test_comparison_at_equal_size():
    x = workloads.tongue()
    cp, tucker = polyad.cp(x, 3), polyad.tucker(x, (2, 3, 3))
    table = polyad.compare(x, cp, tucker)
    assert table.loc["CP", "relative_error"] == pytest.approx(cp.info.relative_error)
    assert table.loc["Tucker, size of CP", "parameters"] <= cp.n_parameters
    assert table.loc["CP, size of Tucker", "ranks"] == tucker.n_parameters // 28
    assert list(polyad.compare(x, cp, tuple(cp), equal_size=False).index) == ["CP 1", "CP 2"]
