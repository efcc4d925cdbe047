"""The verdict on a rank, where noise is not white, components are unequal, or there are none."""

import numpy as np
import pandas as pd
import pytest

import polyad
from benchmarks import ranks, workloads
from benchmarks.ranks import Family
from polyad.selection import surveys
from tests.oracles import low_rank, noisy, with_holes


@pytest.mark.parametrize(
    "family",
    [
        Family("autocorrelated", "equal", "complete"),
        Family("autocorrelated", "nonnegative", "fibres missing"),
        Family("heavy-tailed", "equal", "half missing"),
        Family("heavy-tailed", "collinear", "complete"),
        Family("uneven", "collinear", "complete"),
        Family("white", "100 apart", "half missing"),
        Family("smooth in two modes", "equal", "complete"),
        Family("Poisson", "nonnegative", "complete"),
    ],
    ids=str,
)
def test_the_planted_rank_is_found(family):
    study, rank = ranks.attempt(family, 1000)
    assert study.rank == rank


@pytest.mark.parametrize("noise", ranks.NOISES)
def test_noise_alone_has_rank_zero(noise):
    study, _ = ranks.attempt(Family(noise, "none", "complete"), 1000)
    assert (study.rank, study.model) == (0, None)


@pytest.mark.parametrize("rank", [6, 20])
def test_components_beyond_the_ranks_tried_are_not_noise(rank):
    study = polyad.select_rank(noisy(low_rank(shape=(30, 25, 20), rank=rank)))
    assert (study.rank, study.is_clear) == (5, False)


def test_collinear_components_beyond_the_ranks_tried_are_not_one():
    study = polyad.select_rank(workloads.planted((30, 25, 20), 6, 0.8, 0.05))
    assert (study.rank, study.is_clear) == (5, False)


@pytest.mark.parametrize("holes", [0, 0.3])
def test_evidence_does_not_depend_on_the_other_ranks(holes):
    x = with_holes(workloads.planted((30, 28, 25), 3, 0.3, 0.2), holes)
    few, many = (polyad.select_rank(x, tried).table for tried in ([3, 4], range(1, 7)))
    pd.testing.assert_frame_equal(few, many.loc[3:4, few.columns])


def test_a_failed_fit_does_not_flatter_the_next_rank(monkeypatch):
    fit_cp, x = surveys.fit_cp, workloads.planted((20, 18, 16), 3, 0.8, 0.02)

    def failing(tensor, rank, plan):
        if rank == 3 and plan.names("auto"):
            plan = plan._replace(init="random", settings=plan.settings.changed(1))
        return fit_cp(tensor, rank, plan)

    monkeypatch.setattr(surveys, "fit_cp", failing)
    study = polyad.select_rank(x)
    assert study.rank == 3
    assert study.model.info.relative_error < 0.02


def squared_uniform(seed):
    rng = np.random.default_rng(seed)
    signal = workloads.from_factors([rng.random((size, 2)) ** 2 for size in (16, 12, 10)])
    return workloads.with_noise(signal, 0.05, rng)


@pytest.mark.parametrize("seed", range(6))
def test_halves_predict_components_that_lie_in_few_slices(seed):
    assert polyad.select_rank(squared_uniform(seed), [2]).table.loc[2, "held_out_error"] < 0.12


@pytest.mark.parametrize("seed", range(3))
def test_a_component_that_a_ridge_splits_counts_once(seed):
    study = polyad.select_rank(squared_uniform(seed), range(1, 5), constraints=polyad.Ridge(0.01))
    assert study.rank == 2


@pytest.mark.parametrize(("shape", "rank"), [((20, 10), 8), ((10, 10, 10), 20), ((20, 1, 1), 1)])
def test_small_data_of_high_rank_is_not_clearly_noise(shape, rank, rng):
    x = workloads.from_factors([rng.standard_normal((size, rank)) for size in shape])
    assert not polyad.select_rank(x).is_clear


def test_constant_counts_have_rank_zero():
    assert polyad.select_rank(np.full((6, 5, 4), 3), [1, 2], loss="poisson").rank == 0


def test_empty_samples_go_to_neither_half():
    x = workloads.planted((24, 12, 10), 2, 0.3, 0.05)
    x[::2] = np.nan
    with pytest.warns(UserWarning, match="No cell is observed"):
        assert polyad.select_rank(x, [2, 3]).table.loc[2, "split_half"] > 0.99


def test_weights_that_are_not_inverse_variances(rng):
    x = noisy(low_rank(shape=(30, 25, 20)))
    assert polyad.select_rank(x, cell_weights=10 ** rng.uniform(-3, 0, x.shape)).rank == 3


def test_held_out_data_refuses_a_component_of_one_cell():
    x = workloads.planted((7, 20, 20), 2, 0.3, 0.02)
    x[3, 5, 7] += 0.3
    study = polyad.select_rank(x, range(1, 5), held_out=True)
    assert study.rank == 2
    assert study.table.loc[3, "relative_error"] < study.table.loc[2, "relative_error"] / 2


def test_sparse_counts_give_the_dense_ones_evidence(rng):
    import sparse

    factors = [rng.gamma(0.5, size=(size, 2)) for size in (25, 20, 15)]
    x = rng.poisson(2 * workloads.from_factors(factors)).astype(float)
    held, dense = (polyad.select_rank(z, [2, 3], loss="poisson") for z in (sparse.COO(x), x))
    assert held.rank == dense.rank == 2
    columns = ["relative_error", "deviance", "core_consistency"]
    np.testing.assert_allclose(held.table[columns].loc[2], dense.table[columns].loc[2], rtol=2e-3)


def test_low_core_consistency_does_not_veto_the_organic_matter():
    try:
        x = workloads.organic_matter()
    except workloads.MissingDataError as reason:
        pytest.skip(str(reason))
    study = polyad.select_rank(x, [6, 7], constraints="nonnegative")
    assert study.rank == 6
    assert study.table.loc[6, "split_half"] > 0.98
    assert study.table.loc[6, "core_consistency"] < 0
