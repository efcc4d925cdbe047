"""Fits with holes, weights, constraints and unequal components reach the planted model's loss."""

import numpy as np
import pytest

import polyad
from benchmarks import workloads
from benchmarks.families import FAMILIES, FOUND, Family, attempt
from benchmarks.workloads import from_factors, with_noise
from tests.oracles import assert_honest, congruence, distance, with_holes

SAMPLE = [FAMILIES[k] for k in np.random.default_rng(0).permutation(len(FAMILIES))[:30]]


def unequal(spread, level, seed, shape=(40, 30, 20), rank=5):
    rng = np.random.default_rng(seed)
    factors = [rng.standard_normal((size, rank)) for size in shape]
    signal = from_factors(factors, np.geomspace(1, 1 / spread, rank))
    return with_noise(signal, level, rng), signal, factors, rng


def loss(x, model, weights=1):
    return np.nansum(weights * (x - model) ** 2)


@pytest.mark.parametrize("family", SAMPLE, ids=str)
def test_a_sample_of_the_families(family):
    seed = 1000 + SAMPLE.index(family)
    assert attempt(family, seed, "float32" if seed % 3 == 0 else "float64")[1] <= FOUND


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("cells", ["70% missing", "weights", "55% missing", "dropouts"])
def test_weak_components_beside_strong_ones(cells, seed):
    is_wide = cells in ("70% missing", "weights")
    x, signal, factors, rng = unequal(*(1000, 1e-4) if is_wide else (100, 1e-3), seed)
    weights = {
        "70% missing": rng.random(x.shape) > 0.7,
        "weights": 10 ** rng.uniform(-3, 0, x.shape),
        "55% missing": rng.random(x.shape) > 0.55,
        "dropouts": np.arange(20) < rng.integers(3, 21, (40, 1, 1)) + 0 * x,
    }[cells]
    model = (
        polyad.cp(x, 5, cell_weights=weights)
        if cells == "weights"
        else polyad.cp(x, 5, mask=weights)
    )
    assert loss(x, model.to_tensor(), weights) <= FOUND * loss(x, signal, weights)
    assert congruence(model.factors, factors) > 0.95
    assert (model.info.converged, model.info.ridge) == (True, None)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("fit", [polyad.cp, polyad.tucker])
def test_they_survive_the_filling_of_a_large_tensor(fit, dtype):
    x, signal, *_ = unequal(1000, 1e-4, 0, (70, 60, 50))
    x = with_holes(x, 0.5).astype(dtype)
    model = fit(x, 5)
    assert loss(x, model.to_tensor()) <= FOUND * loss(x, signal)
    assert model.info.relative_error == pytest.approx(distance(model.to_tensor(), x), 1e-3)


def test_each_tensor_of_a_batch_is_repaired():
    tensors, signals = zip(
        *(unequal(spread, 1e-4, 1)[:2] for spread in (1, 1000, 300)), strict=True
    )
    x = with_holes(np.stack(tensors), 0.6)
    for own, model, signal in zip(
        x, polyad.cp(x, 5, batch_dims=1).to_tensor(), signals, strict=True
    ):
        assert loss(own, model) <= FOUND * loss(own, signal)


@pytest.mark.parametrize("seed", range(2))
def test_organic_matter_has_its_published_components(measured, seed):
    published = measured("dom_components")
    model = polyad.cp(workloads.organic_matter(), 6, constraints="nonnegative", seed=seed)
    assert model.info.converged
    assert model.info.relative_error < 0.01594
    spectra = zip(model.factors[1:], ("emission", "excitation"), strict=True)
    matches = [
        ours.T @ (theirs := published[f"{name}_loadings"]) / np.linalg.norm(theirs, axis=0)
        for ours, name in spectra
    ]
    pairs = np.prod(matches, axis=0).argmax(axis=0)
    assert sorted(pairs) == list(range(6))
    assert min(each[pairs, range(6)].min() for each in matches) > 0.96


@pytest.mark.parametrize("constraints", [None, "nonnegative", polyad.Ridge(0.01)], ids=str)
@pytest.mark.parametrize("fit", ["cp", "tucker"])
def test_rounds_on_compressions_end_where_exact_sweeps_do(fit, constraints):
    if fit == "tucker" and constraints is not None:
        constraints = {0: "nonnegative"}
    rng = np.random.default_rng(0)
    x = with_noise(from_factors([rng.random((n, 3)) ** 2 for n in (60, 50, 40)]), 0.2, rng)
    x, solver = with_holes(x, 0.3), getattr(polyad, fit)
    model = solver(x, 3, constraints=constraints, tol=1e-8)
    further = solver(x, 3, constraints=constraints, init=model, tol=0, max_iter=10)
    assert_honest(model, x)
    assert model.info.history[-1] == pytest.approx(further.info.history[-1], 1e-5)
    assert distance(further.to_tensor(), model.to_tensor()) < 1e-4


@pytest.mark.parametrize("order", ["C", "F"])
def test_a_mask_that_all_samples_share_gives_the_fit_of_any_other(order):
    x = np.asarray(unequal(2, 0.1, 0, (9, 8, 7, 6), 3)[0], order=order)
    seen = np.broadcast_to(np.random.default_rng(1).random((8, 1, 6)) > 0.3, x.shape)
    weights = seen * (1 + 1e-13 * np.random.default_rng(2).random(x.shape))  # which none share
    options = {"init": "random", "tol": 0, "max_iter": 5}
    shared, apart = (
        polyad.cp(x, 3, mask=seen, **options),
        polyad.cp(x, 3, cell_weights=weights, **options),
    )
    assert distance(shared.to_tensor(), apart.to_tensor()) < 1e-9


@pytest.mark.parametrize("fit", [polyad.cp, polyad.tucker])
def test_a_long_inner_mode_keeps_its_place(fit):
    x, signal, *_ = unequal(2, 0, 0, (5, 60, 4, 6), 2)
    model = fit(with_holes(x, 0.3), 2)
    assert [len(factor) for factor in model.factors] == [5, 60, 4, 6]
    assert distance(model.to_tensor(), signal) < 1e-6


def test_a_mode_that_is_left_whole_beside_holes():
    x, signal, *_ = unequal(2, 0.05, 0, (60, 55, 50), 3)
    assert distance(polyad.tucker(with_holes(x, 0.2), (None, 3, 3)).to_tensor(), signal) < 0.01


@pytest.mark.parametrize("seed", range(3))
def test_a_spare_component_leaves_the_true_ones_alone(seed):
    rng = np.random.default_rng(seed)
    factors = [rng.random((size, 3)) for size in (60, 55, 50)]
    model = polyad.cp(with_holes(with_noise(from_factors(factors), 0.05, rng), 0.2), 4)
    assert model.info.converged
    assert congruence([factor[:, :3] for factor in model.factors], factors) > 0.99


class TestAHighRank:
    """Where it only compresses, the default `tol` is looser. Nowhere else."""

    def test_a_planted_model_is_still_found(self):
        x = workloads.planted((90, 85, 80), 20, 0.8, 0.05)
        exact = polyad.cp(x, 20, tol=1e-8).info.relative_error
        assert polyad.cp(x, 20).info.relative_error == pytest.approx(exact, 1e-8)
        assert exact < 0.05 / np.hypot(1, 0.05)

    @pytest.mark.parametrize("constraints", [None, "nonnegative"])
    def test_so_it_is_under_noise_that_grows_with_the_signal(self, constraints):
        rng = np.random.default_rng(0)
        scores, axes = rng.random((90, 16)), (np.linspace(0, 1, n)[:, None] for n in (85, 80))
        peaks = [np.exp(-(((axis - rng.random(16)) / 0.08) ** 2) / 2) for axis in axes]
        signal = from_factors([scores, *peaks])
        x = signal * (1 + 0.01 * rng.standard_normal(signal.shape))
        assert loss(x, polyad.cp(x, 16, constraints=constraints).to_tensor()) < loss(x, signal)

    @pytest.mark.filterwarnings("ignore::polyad.ConvergenceWarning")
    def test_a_given_tol_is_honoured(self):
        x = workloads.bundled("indian_pines")[:90, :90, ::3]
        eased, exact = polyad.cp(x, 20, starts=2), polyad.cp(x, 20, starts=2, tol=1e-4, max_iter=60)
        assert eased.info.converged
        assert len(eased.info.start_errors) == 2
        assert eased.info.iterations < exact.info.iterations
        assert (
            exact.info.relative_error < eased.info.relative_error < 1.01 * exact.info.relative_error
        )


@pytest.mark.parametrize(
    ("family", "seed"),
    [
        (Family("cp", "blocks", "free", "1000 apart"), 6065),
        (Family("cp", "blocks", "unimodal", "collinear"), 6035),
        (Family("tucker", "blocks", "free", "collinear"), 7068),
        (Family("tucker", "fibres", "nonnegative", "1000 apart"), 7036),
        (Family("tucker", "complete", "nonnegative", "1000 apart"), 7082),
    ],
    ids=str,
)
def test_rare_local_optima_are_left(family, seed):
    assert attempt(family, seed)[1] <= FOUND
