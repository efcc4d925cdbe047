"""Awkward inputs, each with its right result, for every model."""

import tracemalloc

import numpy as np
import pytest

import polyad
from benchmarks import workloads
from tests.cells import host
from tests.oracles import SHAPE, assert_honest, distance, low_rank, noisy, tensor_of

every_model = pytest.mark.parametrize("fit", [polyad.cp, polyad.tucker, polyad.hosvd])
iterative = pytest.mark.parametrize("fit", [polyad.cp, polyad.tucker])


def assert_same(model, reference, tolerance):
    for part, expected in zip(model._arrays(), reference._arrays(), strict=True):
        assert distance(host(part), host(expected)) < tolerance


@every_model
@pytest.mark.parametrize("x", [np.full(SHAPE, 2.5), low_rank(rank=1)], ids=["constant", "rank-1"])
def test_too_high_a_rank_fits_exactly(real_cell, fit, x):
    for options in [{}] if fit is polyad.hosvd else [{"seed": seed} for seed in range(4)]:
        assert distance(tensor_of(fit(real_cell.array(x), 3, **options)), x) < real_cell.exact


@iterative
@pytest.mark.parametrize("init", ["auto", "svd", "random"])
@pytest.mark.parametrize(("dtype", "bound"), [("float64", 1e-10), ("float32", 1e-5)])
def test_too_high_a_rank_from_any_start(fit, init, dtype, bound):
    for x in np.ones((5, 4, 6)), low_rank(rank=1):
        for seed in range(20):
            assert distance(tensor_of(fit(x.astype(dtype), 3, init=init, seed=seed)), x) < bound


@every_model
def test_zeros(real_cell, fit):
    model = fit(real_cell.array(np.zeros(SHAPE)), 3)
    assert not tensor_of(model).any()
    assert (model.info.relative_error, model.info.converged) == (0, True)
    assert np.linalg.norm(host(model.factors[1]), axis=0) == pytest.approx(1)


@pytest.mark.parametrize(
    ("shape", "rank", "true_rank"),
    [((12, 2, 2), 6, 6), ((8, 1, 6), 3, 3), ((8, 7), 3, 3), ((3, 2, 3, 2, 3, 2), 2, 2)],
)
def test_odd_shapes(home, shape, rank, true_rank):
    x = low_rank(shape=shape, rank=true_rank)
    ranks = [min(rank, size) for size in shape]
    for model in polyad.cp(home.array(x), rank), polyad.tucker(home.array(x), ranks):
        assert model.shape == shape
        assert distance(tensor_of(model), x) < home.exact


@every_model
@pytest.mark.parametrize("dtype", ["uint8", "int32", "bool"])
def test_whole_numbers(home, fit, dtype):
    x = (workloads.from_factors([np.eye(3).repeat(3, 0)[:n] for n in SHAPE], [200, 90, 30])).astype(
        dtype
    )
    model = fit(home.array(x, dtype), 3)
    assert distance(tensor_of(model), x.astype(float)) < (
        1e-5 if home.library == "jax" else home.exact
    )


@every_model
@pytest.mark.parametrize(
    "convert",
    [np.ndarray.tolist, np.int64, lambda x: x.astype(object), lambda x: x.astype(">f8")],
    ids=["lists", "int64", "objects", "big-endian"],
)
def test_other_spellings_of_the_same_values(fit, convert):
    x = np.round(100 * low_rank())
    assert_same(fit(convert(x), 3), fit(x, 3), 1e-12)


@every_model
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("library", ["numpy", "torch", "jax"])
def test_half_precision(fit, library, dtype):
    import jax.numpy as jnp
    import torch

    x = jnp.asarray(low_rank(), dtype)
    exact = np.asarray(x, float)
    x = {"numpy": np.asarray(x), "jax": x, "torch": torch.tensor(exact).to(getattr(torch, dtype))}
    model = fit(x[library], 3)
    assert str(model.factors[0].dtype).endswith("float32")
    assert model.info.relative_error == pytest.approx(fit(exact, 3).info.relative_error, rel=1e-2)


@every_model
@pytest.mark.parametrize("scale", [1e-20, 1e-6, 1e9, 1e20])
def test_scale(real_cell, fit, scale):
    scale = scale if real_cell.single else scale**10
    for x in low_rank(), noisy(low_rank()):
        model, reference = fit(real_cell.array(x * scale), 3), fit(x, 3)
        assert distance(host(model[0]) / scale, reference[0]) < 1e-3
        assert max(map(distance, map(host, model.factors), reference.factors)) < 1e-3
        assert model.info.relative_error == pytest.approx(reference.info.relative_error, abs=1e-5)


def mapped(x, folder):
    np.save(folder / "x.npy", x)
    return np.load(folder / "x.npy", mmap_mode="r")


LAYOUTS = {
    "fortran": lambda x, _: np.asfortranarray(x),
    "permuted": lambda x, _: x.transpose(1, 2, 0).copy().transpose(2, 0, 1),
    "strided": lambda x, _: x.repeat(2, axis=2)[..., ::2],
    "reversed": lambda x, _: x[::-1, :, ::-1].copy()[::-1, :, ::-1],
    "read-only": lambda x, _: np.broadcast_to(x, x.shape),
    "mapped": mapped,
}


@every_model
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("backend", ["numpy", "torch", "jax"])
def test_layout(fit, layout, backend, tmp_path):
    x = noisy(low_rank())
    given = LAYOUTS[layout](x.copy(), tmp_path)
    with polyad.use_backend(backend):
        model = fit(given, 3)
    assert_same(model, fit(x, 3), 1e-4)
    assert np.array_equal(given, x)


@every_model
@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("shape", [(170, 160, 150), (50, 45, 45, 40)])
def test_the_tensor_is_not_copied(fit, shape, order):
    x = np.asarray(workloads.planted(shape, 6, 0.3, 1e-5), order=order)
    tracemalloc.start()
    model = fit(x, 6)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 2
    assert_honest(model, x)


@iterative
def test_max_iter_on_hard_data(home, fit, rng):
    with pytest.warns(polyad.ConvergenceWarning, match="max_iter=2 .* higher max_iter") as caught:
        info = fit(home.array(rng.standard_normal(SHAPE)), 3, max_iter=2).info
    assert (info.converged, info.status, info.iterations) == (False, "max_iter", 2)
    assert [warning.filename for warning in caught] == [__file__]


@iterative
def test_a_starting_model_follows_the_data(real_cell, fit):
    x = noisy(low_rank())
    start = fit(x, 3)
    model = fit(real_cell.array(x), 3, init=start, max_iter=8)
    assert real_cell.holds(model.factors[0])
    assert model.info.relative_error == pytest.approx(start.info.relative_error, rel=1e-4)
