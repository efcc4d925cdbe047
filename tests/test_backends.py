"""Choosing, finding and adding backends."""

import asyncio
import dataclasses
import importlib.util
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import array_api_strict
import jax
import numpy as np
import pytest
import torch

import polyad
from polyad.backend import Placement, registry
from polyad.kernels.mttkrp import contract
from polyad_backends.numpy import BACKEND as NUMPY
from tests.cells import use_variant
from tests.oracles import distance, low_rank, noisy, tensor_of


@pytest.fixture(autouse=True)
def own_registry(monkeypatch):
    monkeypatch.setattr(registry, "_by_name", dict(registry._by_name))
    monkeypatch.setattr(registry, "_by_type", {})
    monkeypatch.setattr(registry, "_default", None)


def test_host_data_goes_to_the_backend_that_is_set():
    assert polyad.get_backend() == "numpy"
    polyad.set_backend("torch", device="cpu")
    assert polyad.get_backend() == "torch"
    assert isinstance(polyad.cp(low_rank().tolist(), 3).weights, torch.Tensor)
    assert isinstance(polyad.algebra.unfold(low_rank(), 0), torch.Tensor)


def test_other_arrays_stay_where_they_are():
    polyad.set_backend("jax")
    assert isinstance(polyad.cp(torch.tensor(low_rank()), 3).weights, torch.Tensor)


def test_a_block_restores_the_backend_after_an_error():
    with pytest.raises(ValueError, match="rank"), polyad.use_backend("torch"):
        polyad.cp(low_rank(), 0)
    assert polyad.get_backend() == "numpy"


def test_threads_have_their_own_blocks():
    names = ["numpy", "torch", "numpy", "torch"]
    everyone = threading.Barrier(len(names), timeout=60)

    def fit(name):
        with polyad.use_backend(name):
            everyone.wait()
            return type(polyad.cp(low_rank(), 3).weights).__module__

    with ThreadPoolExecutor(len(names)) as pool:
        assert list(pool.map(fit, names)) == names


def test_asyncio_tasks_have_their_own_blocks():
    async def look(name):
        with polyad.use_backend(name):
            await asyncio.sleep(0)
            return polyad.get_backend()

    async def main():
        return await asyncio.gather(look("torch"), look("jax"))

    assert asyncio.run(main()) == ["torch", "jax"]


def test_an_unknown_backend():
    with pytest.raises(ValueError, match=r"Unknown backend 'pytorch'.*'torch'"):
        polyad.set_backend("pytorch")


def test_a_missing_library(monkeypatch):
    registry._by_name.pop("cupy", None)
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: name != "cupy" or None)
    assert polyad.available_backends() == ["numpy", "torch", "jax"]
    with pytest.raises(ImportError, match=r"pip install .*\[cupy\]"):
        polyad.set_backend("cupy")


@pytest.mark.parametrize("name", ["numpy", "torch", "jax"])
@pytest.mark.parametrize("device", ["cuda:99", "abacus"])
def test_an_absent_device(name, device):
    with pytest.raises(ValueError, match=f"(?s)device '{device}'.*'cpu'"):
        polyad.set_backend(name, device)
    assert polyad.get_backend() == "numpy"


def test_registering_a_library():
    array_type = type(array_api_strict.asarray(0))
    polyad.register_backend(polyad.Backend("strict", array_api_strict, array_type))
    assert "strict" in polyad.available_backends()
    with polyad.use_backend("strict"):
        assert isinstance(polyad.cp(low_rank(), 3).weights, array_type)


def test_a_device_without_double_precision_says_so():
    polyad.register_backend(
        polyad.Backend("strict", array_api_strict, type(array_api_strict.ones(1)))
    )
    polyad.set_backend("strict", array_api_strict.Device("no_float64"))
    with pytest.warns(UserWarning, match="no double precision"):
        assert polyad.hosvd(low_rank(), 3).core.dtype == array_api_strict.float32


def test_replacing_a_kernel():
    passes = []

    def counted(view, rows):
        passes.append(view.shape)
        return contract.__wrapped__(view, rows)

    polyad.register_backend(dataclasses.replace(NUMPY, kernels={"mttkrp": counted}))
    polyad.cp(np.ones((90, 90, 90)), 8, init="random", tol=0, max_iter=10)
    assert len(passes) == 15
    with pytest.raises(ValueError, match="No kernel is named 'mtkrp'"):
        dataclasses.replace(NUMPY, kernels={"mtkrp": counted})


def test_jax_keeps_double_precision_without_changing_its_setting():
    with polyad.use_backend("jax"):
        model = polyad.cp(low_rank(), 3)
    assert distance(np.asarray(model.to_tensor()), low_rank()) < 1e-10
    assert not jax.config.jax_enable_x64


@pytest.mark.parametrize("fit", [polyad.cp, polyad.tucker, polyad.hosvd])
@pytest.mark.filterwarnings("ignore::polyad.ConvergenceWarning")
def test_jax_compiles_once_for_a_shape(fit, caplog, monkeypatch):
    use_variant(monkeypatch, Placement.named("jax", "cpu").backend, host_cells=0)
    shape = (41, 37, 33)
    tensors = [low_rank(shape=shape), noisy(low_rank(shape=shape, rank=5, seed=4), 0.5)]
    compilations = []
    for x in tensors:
        caplog.clear()
        with jax.log_compiles(), polyad.use_backend("jax"):
            model = fit(x, 3)
        compilations.append(caplog.text.count("Compiling"))
        assert distance(tensor_of(model), x) == pytest.approx(model.info.relative_error)
    assert compilations[0] > 0 == compilations[1]


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_jax_compiles_nothing_for_an_array_in_host_memory(caplog):
    x = jax.device_put(noisy(low_rank(shape=(21, 19, 17)), 0.1).astype(np.float32))
    with jax.log_compiles():
        model = polyad.cp(x, 3, constraints="nonnegative")
        study = polyad.select_rank(x, range(1, 5))
    assert "Compiling" not in caplog.text
    assert isinstance(model.weights, jax.Array)
    assert isinstance(study.models[3].factors[0], jax.Array)


def test_importing_is_light():
    code = "import sys, polyad; print(*{name.split('.')[0] for name in sys.modules})"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    heavy = {"torch", "jax", "cupy", "matplotlib", "pandas", "xarray", "scipy", "tqdm"}
    assert heavy & set(loaded.stdout.split()) == set()
