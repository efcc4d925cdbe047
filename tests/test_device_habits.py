"""No solver mixes devices, reads the data back, waits within a sweep or multiplies in TF32."""

import contextlib

import array_api_strict
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from torch._subclasses.fake_tensor import DataDependentOutputException

import polyad
from benchmarks.workloads import from_factors, planted, with_noise
from polyad.backend import HOST_CELLS
from polyad.solvers.tucker.hooi import HOOI
from tests.harnesses import (
    Recorder,
    as_if_on_a_device,
    lowered_for_cuda,
    on_a_fake_device,
    rounded_products,
)
from tests.oracles import low_rank, noisy

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

X = noisy(low_rank(shape=(40, 40, 30), rank=9), 0.3).astype(np.float32)
SEEN = np.random.default_rng(0).random(X.shape) < 0.7
MIXED = {0: "orthogonal", 1: ["nonnegative", "unimodal"], 2: [polyad.Smooth(0.1), polyad.L1(0.1)]}
BRIEF = {"max_iter": 20}
SOLVERS = {
    "cp": lambda x: polyad.cp(x, 3, **BRIEF),
    "cp of high rank": lambda x: polyad.cp(x, 12, **BRIEF),
    "cp masked": lambda x: polyad.cp(x, 3, mask=SEEN, **BRIEF),
    "cp nonnegative": lambda x: polyad.cp(x, 3, constraints="nonnegative", **BRIEF),
    "cp mixed": lambda x: polyad.cp(
        x, 2, constraints=MIXED, cell_weights=SEEN, init="svd", **BRIEF
    ),
    "hosvd": lambda x: polyad.hosvd(x, 3),
    "tucker": lambda x: polyad.tucker(x, 3, **BRIEF),
    "tucker masked": lambda x: polyad.tucker(x, 3, mask=SEEN, **BRIEF),
    "tucker nonnegative": lambda x: polyad.tucker(x, 3, constraints="nonnegative", **BRIEF),
    "rescal": lambda x: polyad.rescal(x, 3, ridge=0.1, mask=SEEN, **BRIEF),
}
every_solver = pytest.mark.parametrize("solver", SOLVERS.values(), ids=SOLVERS)


@every_solver
def test_steps_are_pure_and_the_data_stays_put(solver, monkeypatch):
    with as_if_on_a_device(monkeypatch) as (reads, _, steps):
        model = solver(torch.tensor(X))
        if hasattr(model, "transform"):
            model.residuals(torch.tensor(X))
        assert max(reads) <= 120  # a few numbers for each start and sweep
        for step, problem, state in steps.values():
            with Recorder() as recorder:
                step(problem, state, 2)
            if isinstance(problem.family, HOOI):  # for each mode, an eigenproblem and its check
                assert recorder.waits.total() <= 2 * 3
            else:
                assert not recorder.waits
                on_a_fake_device(step, problem, state, 1)


def collinear(kind, rank):
    rng = np.random.default_rng(rank)
    if kind != "nonnegative":
        x = planted((96, 90, 84), rank, 0.9, 0.05, seed=rank)
        return np.where(rng.random(x.shape) < 0.3, np.nan, x) if kind == "missing" else x
    return with_noise(from_factors([rng.random((n, rank)) + 0.3 for n in (96, 90, 84)]), 0.05, rng)


@pytest.mark.parametrize("rank", [8, 16])
@pytest.mark.parametrize("kind", ["plain", "nonnegative", "missing"])
def test_a_collinear_fit_leaves_its_small_work_to_the_host(kind, rank, monkeypatch):
    x = collinear(kind, rank)
    options = {"constraints": "nonnegative"} if kind == "nonnegative" else {}
    tensor = torch.tensor(x, dtype=torch.float32)
    with as_if_on_a_device(monkeypatch, HOST_CELLS) as traffic, Recorder() as recorder:
        model = polyad.cp(tensor, rank, **options)
    assert recorder.calls <= 5000
    assert recorder.waits.total() + len(traffic.reads) <= 50  # the former counts each send
    assert max(traffic.reads) < x.size / 6
    assert model.weights.dtype == torch.float32
    reference = polyad.cp(x, rank, **options)
    assert model.info.relative_error == pytest.approx(reference.info.relative_error, 1e-4)
    assert model.info.relative_error < 0.05


def test_a_small_tensor_is_fitted_on_the_host_but_a_batch_is_not(monkeypatch):
    with as_if_on_a_device(monkeypatch, HOST_CELLS) as traffic:
        with Recorder() as recorder:
            assert isinstance(polyad.cp(torch.tensor(X), 3).weights, torch.Tensor)
        assert recorder.calls < 50
        assert max(traffic.reads) == X.size
        traffic.reads.clear()
        polyad.cp(torch.tensor(X[:8]), 2, batch_dims=1, **BRIEF)
        assert max(traffic.reads) < X[0].size


@pytest.mark.parametrize(
    ("options", "calls"),
    [({}, 80), ({"mask": SEEN}, 150), ({"constraints": "nonnegative"}, 155)],
    ids=["plain", "masked", "nonnegative"],
)
@pytest.mark.parametrize("rank", [8, 24])
def test_calls_in_a_sweep(options, calls, rank, monkeypatch):
    totals = []
    for sweeps in 24, 48:
        with as_if_on_a_device(monkeypatch), Recorder() as recorder:
            polyad.cp(torch.tensor(X), rank, init="random", tol=0, max_iter=sweeps, **options)
        totals.append(recorder.calls)
    assert 50 < (totals[1] - totals[0]) / 24 <= calls


@contextlib.contextmanager
def rounding_allowed(way):
    matmul = torch.backends.cuda.matmul
    try:
        if way == "autocast":
            with torch.autocast("cpu"):
                yield lambda: torch.is_autocast_enabled("cpu")
        elif way == "global":
            torch.set_float32_matmul_precision("medium")
            yield lambda: torch.get_float32_matmul_precision() == "medium"
        elif way == "allow_tf32":
            matmul.allow_tf32 = True
            yield lambda: matmul.allow_tf32
        else:
            matmul.fp32_precision = "tf32"
            yield lambda: matmul.fp32_precision == "tf32"
    finally:
        torch.set_float32_matmul_precision("highest")


WAYS = ["autocast", "global", "allow_tf32", "fp32_precision"]


@every_solver
@pytest.mark.parametrize("way", WAYS[:2])
def test_torch_keeps_full_precision(solver, way, monkeypatch):
    with as_if_on_a_device(monkeypatch), rounding_allowed(way), Recorder() as recorder:
        assert solver(torch.tensor(X)).to_tensor().dtype == torch.float32
    assert recorder.rounded_products == 0


@pytest.mark.parametrize("way", WAYS)
def test_torch_settings_are_left_as_they_were(way, monkeypatch):
    with as_if_on_a_device(monkeypatch), rounding_allowed(way) as still_set:
        with Recorder() as recorder:
            polyad.hosvd(torch.tensor(X), 3)
        with pytest.raises(ValueError, match="ranks"):
            polyad.hosvd(torch.tensor(X), 0)
        assert recorder.rounded_products == 0
        assert still_set()


@every_solver
def test_jax_lowers_for_cuda_at_full_precision(solver):
    program = lowered_for_cuda(lambda x: solver(x).to_tensor(), jnp.asarray(X))
    assert "dot_general" in program
    assert not rounded_products(program)
    assert "callback" not in program


class TestEachHarnessCatchesAPlantedFault:
    def test_a_wrong_device(self):
        with pytest.raises(RuntimeError, match=r"(?i)device"):
            on_a_fake_device(lambda a: a @ torch.eye(3), torch.ones(3, 3))
        elsewhere = array_api_strict.ones(3, device=array_api_strict.Device("device1"))
        with pytest.raises(ValueError, match="different devices"):
            elsewhere + array_api_strict.ones(3)

    def test_a_host_read(self, monkeypatch):
        with pytest.raises(DataDependentOutputException):
            on_a_fake_device(lambda a: a / float(a.sum()), torch.ones(3))
        with pytest.raises(TypeError, match=r"(?i)concret"):
            lowered_for_cuda(lambda a: a / float(a.sum()), jnp.ones(3))
        with as_if_on_a_device(monkeypatch) as (reads, *_):
            polyad.hosvd(torch.tensor(X)).to("numpy")
        assert max(reads) == X.size

    @pytest.mark.parametrize(
        "fault",
        [
            torch.linalg.inv,
            torch.linalg.eigh,
            lambda a: bool(a.sum()),
            lambda a: torch.tensor([1.0]),
        ],
    )
    def test_a_wait(self, fault):
        with Recorder() as recorder:
            fault(torch.eye(3))
        assert recorder.waits

    @pytest.mark.parametrize("way", WAYS)
    def test_a_rounded_product(self, way):
        with rounding_allowed(way), Recorder() as recorder:
            torch.eye(3) @ torch.eye(3)
        assert recorder.rounded_products == 1
        assert rounded_products(lowered_for_cuda(lambda a: a @ a, jnp.eye(3)))
