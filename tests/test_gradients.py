"""Gradients through a fit, against finite differences."""

import functools
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from torch.autograd import forward_ad

import polyad
from benchmarks.workloads import from_factors
from tests.cells import Cell
from tests.oracles import SHAPE, distance, low_rank, noisy, peaks

SEEN = np.random.default_rng(0).random(SHAPE) < 0.8
TIGHT = {"tol": 1e-22, "max_iter": 5000}
FITS = {
    "cp": lambda x: polyad.cp(x, 3, **TIGHT),
    "masked cp": lambda x: polyad.cp(x, 3, mask=SEEN, **TIGHT),
    "fixed cp": lambda x: polyad.cp(x, 3, fixed=1, init=(None, peaks()), **TIGHT),
    "nonnegative cp": lambda x: polyad.cp(x, 3, constraints="nonnegative", **TIGHT),
    "tucker": lambda x: polyad.tucker(x, (3, 2, 3), **TIGHT),
    "tucker2": lambda x: polyad.tucker(x, (3, None, 6), **TIGHT),
    "masked tucker": lambda x: polyad.tucker(x, (3, 2, 3), mask=SEEN, **TIGHT),
    "hosvd": lambda x: polyad.hosvd(x, (3, 2, 2)),
    "hosvd2": lambda x: polyad.hosvd(x, (None, 7, 2)),
}


def loss(model, on):
    """A fixed random function of a model's tensor or of its arrays, in any library."""
    rng = np.random.default_rng(0)
    total = 0
    for array in [model.to_tensor()] if on == "tensor" else model._arrays():
        shift = rng.standard_normal(array.shape)
        total = (
            total
            + (abs(array + (torch.tensor(shift) if torch.is_tensor(array) else shift)) ** 2).sum()
        )
    return total


def problem(name, dtype):
    cell, rng = Cell("numpy", "cpu", dtype), np.random.default_rng(5)
    x = (
        from_factors(peaks(), np.array([3.0, 2, 1]))
        if name.startswith(("non", "fixed"))
        else low_rank(cell)
    )
    return noisy(x, 0.1), cell.random(rng, *SHAPE)


@functools.cache
def finite_difference(name, dtype, on):
    x, direction = problem(name, dtype)
    ahead, behind = (loss(FITS[name](x + step * direction), on) for step in (1e-5, -1e-5))
    return (ahead - behind) / 2e-5


CASES = [(name, "float64") for name in FITS]
CASES += [(name, "complex128") for name in ("cp", "masked cp", "tucker", "hosvd")]


@pytest.mark.parametrize("on", ["tensor", "arrays"])
@pytest.mark.parametrize(("name", "dtype"), CASES)
def test_torch(name, dtype, on):
    x, direction = problem(name, dtype)
    x = torch.tensor(np.asfortranarray(x), requires_grad=True)
    loss(FITS[name](x), on).backward()
    slope = np.vdot(x.grad.numpy(force=True), direction).real
    assert slope == pytest.approx(finite_difference(name, dtype, on), rel=1e-4)


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        ("cp", "complex128"),
        ("nonnegative cp", "float64"),
        ("tucker", "float64"),
        ("hosvd", "float64"),
    ],
)
def test_jax(name, dtype):
    x, direction = problem(name, dtype)
    with jax.enable_x64(True):
        gradient = jax.jit(jax.grad(lambda x: loss(FITS[name](x), "arrays")))(jnp.asarray(x))
        slope = np.sum(np.asarray(gradient) * direction).real
    assert slope == pytest.approx(finite_difference(name, dtype, "arrays"), rel=1e-4)


def gradient_of(fit, x, on="arrays", **options):
    x = torch.tensor(x, requires_grad=True, **options)
    loss(fit(x), on).backward()
    return x.grad.numpy()


@pytest.mark.parametrize("fit", [polyad.cp, polyad.tucker, polyad.hosvd])
def test_default_arguments_in_a_batch_in_single_precision(fit):
    tensors = np.stack([noisy(low_rank(seed=seed)) for seed in range(3)])
    double = gradient_of(lambda x: fit(x, 3, batch_dims=1), tensors)
    with torch.autocast("cpu"):
        single = gradient_of(lambda x: fit(x, 3, batch_dims=1), tensors, dtype=torch.float32)
    assert distance(single, double) < 1e-3
    x = torch.tensor(tensors, requires_grad=True)
    loss(
        type(model := fit(x, 3, batch_dims=1))(model[0][1], [f[1] for f in model.factors]), "arrays"
    ).backward()
    assert not x.grad[[0, 2]].any()
    assert distance(x.grad[1].numpy(), gradient_of(lambda x: fit(x, 3), tensors[1])) < 1e-3


def test_a_long_mode():
    x = noisy(low_rank(shape=(40, 3, 2), rank=2))
    given = torch.tensor(x, requires_grad=True)
    assert torch.autograd.gradcheck(lambda x: polyad.hosvd(x, 2).factors[0], given, fast_mode=True)


def test_cell_weights_have_a_gradient_too(rng):
    x, weights = (
        torch.tensor(noisy(low_rank())),
        torch.tensor(0.5 + rng.random(SHAPE), requires_grad=True),
    )
    assert torch.autograd.gradcheck(
        lambda w: polyad.cp(x, 3, cell_weights=w, **TIGHT).weights,
        weights,
        eps=1e-4,
        fast_mode=True,
    )


@pytest.mark.parametrize("fit", [polyad.tucker, polyad.hosvd])
@pytest.mark.parametrize("rest", [0, 1])
def test_repeated_values_among_those_discarded(fit, rest, rng):
    x = from_factors([np.eye(5)] * 3, np.array([5, 3, rest, rest, rest]))
    direction = rng.standard_normal(x.shape)
    ahead, behind = (loss(fit(x + step * direction, 2), "tensor") for step in (1e-5, -1e-5))
    slope = np.vdot(gradient_of(lambda x: fit(x, 2), x, "tensor"), direction)
    assert slope == pytest.approx((ahead - behind) / 2e-5, rel=1e-3)


@pytest.mark.parametrize("fit", [polyad.cp, polyad.tucker, polyad.hosvd])
@pytest.mark.parametrize("dtype", [torch.float64, torch.float32], ids=str)
@pytest.mark.parametrize("on", ["tensor", "arrays"])
def test_too_high_a_rank_stays_finite(fit, dtype, on):
    for x in low_rank(rank=2), np.ones(SHAPE), np.zeros(SHAPE):
        assert np.isfinite(gradient_of(lambda x: fit(x, 4), x, on, dtype=dtype)).all()


@pytest.mark.parametrize(
    "fit",
    [
        lambda x: polyad.cp(x, 3, constraints={0: "orthogonal"}),
        lambda x: polyad.cp(x, 3, constraints=polyad.Ridge(0.1)),
        lambda x: polyad.cp(x, 3, fixed=[0, 1, 2], init=(None, peaks())),
        lambda x: polyad.cp(x.detach(), 3, fixed=0, init=(None, [x[:, 0, :3], None, None])),
        lambda x: polyad.tucker(x, 3, constraints="nonnegative"),
        lambda x: polyad.rescal(x[:7], 3),
    ],
)
@pytest.mark.filterwarnings("ignore::polyad.ConvergenceWarning")
def test_no_right_gradient_means_an_error(fit):
    with pytest.raises((NotImplementedError, ValueError), match="gradient"):
        gradient_of(fit, noisy(from_factors(peaks())))


def test_backward_keeps_nothing_of_the_sweeps():
    def saved_bytes(sweeps):
        sizes, x = [], torch.tensor(noisy(low_rank()), requires_grad=True)
        with torch.autograd.graph.saved_tensors_hooks(
            lambda t: sizes.append(t.nbytes) or t, lambda t: t
        ):
            polyad.cp(x, 3, init="random", tol=0, max_iter=sweeps)
        return sum(sizes)

    assert saved_bytes(2) == saved_bytes(50) > 0


def test_warm_starts_in_training():
    x, model = torch.tensor(noisy(low_rank()), requires_grad=True), "auto"
    for _ in range(3):
        model = polyad.cp(x, 3, init=model)
        model.weights.sum().backward()
        x.data -= 1e-3 * x.grad
    assert model.info.converged
    assert model.info.history[0] == pytest.approx(model.info.relative_error, rel=1e-4)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_without_recording(mode):
    with mode():
        assert not polyad.cp(torch.tensor(low_rank(), requires_grad=True), 3).weights.requires_grad


@pytest.mark.filterwarnings("ignore:The .grad attribute")  # PyTorch's own, at any graph break
def test_inside_a_compiled_model():
    def function(x):
        return polyad.cp(x.tanh(), 2).to_tensor().square().sum()

    gradients = []
    for run in function, torch.compile(function, backend="aot_eager"):
        x = torch.tensor(noisy(low_rank(rank=2)) / 9, requires_grad=True)
        run(x).backward()
        gradients.append(x.grad.numpy())
    assert distance(*gradients) < 1e-8


@pytest.mark.parametrize("fit", [polyad.cp, polyad.tucker, polyad.hosvd])
@pytest.mark.parametrize("on", ["tensor", "arrays"])
def test_a_weak_component_in_single_precision(fit, on, rng):
    factors = [np.linalg.qr(rng.standard_normal((size, 2)))[0] for size in SHAPE]
    x = noisy(from_factors(factors, np.array([1, 1e-3])), 1e-5)
    single, double = (
        gradient_of(lambda x: fit(x, 2), x, on, dtype=t) for t in (torch.float32, torch.float64)
    )
    assert distance(single, double) < 1e-2


def test_other_derivatives_are_refused_and_never_dropped():
    x = torch.tensor(noisy(low_rank()), requires_grad=True)
    with pytest.raises(NotImplementedError, match="second gradient"):
        torch.autograd.grad(polyad.cp(x, 3).weights.sum(), x, create_graph=True)
    with pytest.raises(NotImplementedError, match="matrix"):
        polyad.cp(x[0], 2).weights.sum().backward()
    with warnings.catch_warnings(action="ignore"), forward_ad.dual_level():
        dual = forward_ad.make_dual(x.detach(), x.detach())
        with pytest.raises(NotImplementedError, match="forward mode"):
            polyad.hosvd(dual, 3)
