"""Fits under `jax.jit` and `jax.vmap`, and batches of tensors."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import polyad
from tests.oracles import distance, low_rank, noisy, with_holes

every_model = pytest.mark.parametrize("fit", [polyad.cp, polyad.tucker, polyad.hosvd])


def batch(shape):
    return np.stack([10.0**seed * noisy(low_rank(shape=shape, seed=seed)) for seed in range(3)])


@every_model
def test_jit_and_vmap(fit):
    tensors, traced = batch((30, 28, 26)), jax.jit(jax.vmap(lambda x: fit(x, 3)))
    check_batch(fit, tensors, traced(jnp.asarray(tensors, jnp.float32)))
    if fit is not polyad.hosvd:  # the same program takes NaN as missing
        tensors[1] = with_holes(tensors[1], 0.3)
        check_batch(fit, tensors, traced(jnp.asarray(tensors, jnp.float32)))


def test_a_complete_batch_never_runs_the_fit_for_holes():
    program = jax.make_jaxpr(jax.vmap(lambda x: polyad.tucker(x, 2)))(jnp.ones((2, 4, 4, 4)))
    steps = [equation.primitive.name for equation in program.eqns]
    assert steps.count("cond") == 1  # a select would run both
    assert len(steps) < 10


def check_batch(fit, tensors, models):
    assert models.shape == tensors.shape
    assert models.info.status.tolist() == ["converged"] * 3
    rebuilt = jax.vmap(lambda model: model.to_tensor())(models)
    for x, tensor, error in zip(tensors, rebuilt, models.info.relative_error, strict=True):
        reference = fit(x, 3)
        assert distance(np.asarray(tensor), reference.to_tensor()) < 1e-3
        assert error == pytest.approx(reference.info.relative_error, rel=1e-4)


def test_a_model_is_a_pytree():
    model = polyad.hosvd(jnp.asarray(low_rank(), jnp.float32), (3, None, 3))
    assert distance(np.asarray(jax.jit(lambda m: m.to_tensor())(model)), low_rank()) < 1e-5
    slope = jax.grad(lambda m: jnp.sum(m.to_tensor() ** 2))(polyad.Tucker(*model))
    assert distance(np.asarray(slope.core), 2 * np.asarray(model.core)) < 1e-5


def test_max_error_cannot_be_traced():
    with pytest.raises(TypeError, match="Give ranks"):
        jax.jit(lambda x: polyad.hosvd(x, max_error=0.1))(jnp.ones((3, 3, 3)))


@pytest.mark.parametrize("shape", [(8, 7, 6), (30, 28, 26)])
@pytest.mark.parametrize("fit", [polyad.cp, polyad.tucker])
@pytest.mark.parametrize("holes", [0, 0.2])
def test_batch_dims(fit, shape, holes):
    tensors = with_holes(batch(shape), holes)
    models = fit(tensors, 3, batch_dims=1, starts=3)
    for x, tensor, error in zip(
        tensors, models.to_tensor(), models.info.relative_error, strict=True
    ):
        assert distance(tensor, fit(x, 3).to_tensor()) < 1e-3
        assert error == pytest.approx(distance(tensor, x))
