"""Models as objects, and with other libraries."""

import copy
import dataclasses
import pickle

import numpy as np
import pytest
import tensorly
import tensorly.decomposition

import polyad
from tests.cells import host
from tests.oracles import SHAPE, distance, low_rank, noisy, tensor_of

iterative = pytest.mark.parametrize("fit", [polyad.cp, polyad.tucker])


def test_sizes_and_repr():
    cp, tucker = polyad.cp(low_rank(), 3), polyad.tucker(low_rank(), (3, None, 2))
    assert (cp.shape, cp.rank, cp.n_parameters) == (SHAPE, 3, 63)
    assert (tucker.shape, tucker.ranks, tucker.n_parameters) == (SHAPE, (3, 7, 2), 42 + 24 + 12)
    assert cp.compression_ratio == 336 / 63
    assert repr(cp).startswith("CP(shape=(8, 7, 6), rank=3, backend='numpy', relative_error=")


@iterative
def test_immutable_and_copyable(fit):
    model = fit(low_rank(), 3)
    with pytest.raises(dataclasses.FrozenInstanceError):
        model.factors = ()
    _, factors = model
    factors[0] = None
    for same in model, copy.deepcopy(model), pickle.loads(pickle.dumps(model)):
        assert distance(same.to_tensor(), low_rank()) < 1e-10


def test_wrapping_arrays(cell, rng):
    factors = [cell.array(cell.random(rng, size, 2)) for size in (3, 4, 5)]
    core = cell.random(rng, 2, 2, 2).astype(cell.dtype)
    for model in polyad.CP(None, factors), polyad.Tucker(core, factors):
        assert cell.holds(model.to_tensor())
        assert distance(host(model.to_tensor()), tensor_of(model)) < cell.exact
        assert model.info is None


def test_wrapping_arrays_that_do_not_match():
    factors = [np.ones((3, 2)), np.ones((4, 3))]
    with pytest.raises(ValueError, match="mode 1"):
        polyad.CP(None, factors)
    with pytest.raises(ValueError, match="mode 1"):
        polyad.Tucker(np.ones((2, 2)), factors)


@iterative
def test_moving(cell, fit):
    model = fit(cell.array(low_rank(cell)), 3)
    for name in "torch", "jax", "numpy":
        moved = model.to(name, "cpu")
        assert f"backend='{name}'" in repr(moved)
        assert str(moved.factors[0].dtype).endswith(cell.dtype)
        assert np.array_equal(tensor_of(moved), tensor_of(model))
        assert moved.info is model.info


@pytest.mark.parametrize(("ours", "theirs"), [("numpy", "numpy"), ("torch", "pytorch")])
def test_tensorly_takes_our_models(ours, theirs):
    x = low_rank()
    with polyad.use_backend(ours), tensorly.backend_context(theirs):
        assert distance(host(tensorly.cp_to_tensor(polyad.cp(x, 3))), x) < 1e-10
        assert distance(host(tensorly.tucker_to_tensor(polyad.tucker(x, 3))), x) < 1e-10


def test_we_take_tensorlys_models():
    x = noisy(low_rank())
    pairs = (
        (polyad.cp, tensorly.decomposition.parafac),
        (polyad.tucker, tensorly.decomposition.tucker),
    )
    for ours, theirs in pairs:
        start = theirs(x, 3 if ours is polyad.cp else [3, 3, 3])
        model = ours(x, 3, init=start, tol=0, max_iter=1)
        assert model.info.relative_error <= distance(tensor_of(start), x) * (1 + 1e-12)


@pytest.mark.filterwarnings("ignore:::tlviz")
def test_tlviz_takes_our_models():
    import matplotlib
    import tlviz

    matplotlib.use("agg")
    x = noisy(low_rank(), 0.01)
    model = polyad.cp(x, 3)
    before = model.to_tensor()
    assert tlviz.model_evaluation.fit(model, x) == pytest.approx(model.info.explained_variance)
    assert tlviz.model_evaluation.core_consistency(model, x) > 99
    assert tlviz.factor_tools.factor_match_score(model, polyad.cp(x, 3, seed=1)) > 0.9999
    assert (
        distance(tlviz.utils.cp_to_tensor(tlviz.postprocessing.postprocess(model, x)), before)
        < 1e-12
    )
    assert len(tlviz.outliers.compute_outlier_info(model, x)) == SHAPE[0]
    assert len(tlviz.visualisation.components_plot(model)[1]) == 3
    assert np.array_equal(model.to_tensor(), before)
