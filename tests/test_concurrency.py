"""Fits that share a process do not disturb each other, and an interrupted one leaves no trace."""

import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import dask.array as da
import numpy as np
import pytest
import sparse
import threadpoolctl
import torch

import polyad
from tests.oracles import distance, low_rank, noisy, tensor_of

X = noisy(low_rank())
NOISE = np.random.default_rng(0).standard_normal((60, 60, 60))
# A process that was started in the background ignores Ctrl-C.
AS_ON_A_TERMINAL = (
    "import runpy, signal; signal.signal(signal.SIGINT, signal.default_int_handler); "
    "runpy.run_module('polyad', run_name='__main__')"
)


@pytest.fixture
def interruptible():
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    torch.backends.cuda.matmul.fp32_precision = "tf32"
    yield
    torch.backends.cuda.matmul.fp32_precision = "none"
    signal.signal(signal.SIGINT, previous)


def test_fits_from_threads_on_different_backends():
    def fit(job):
        backend, x, solver = job
        with polyad.use_backend(backend):
            model = solver(x, 3)
        assert f"backend={backend!r}" in repr(model)
        return tensor_of(model)

    jobs = [
        (b, X, solver) for b in ("numpy", "torch", "jax") for solver in (polyad.cp, polyad.hosvd)
    ]
    jobs += [
        (b, x, polyad.cp) for b in ("numpy", "torch") for x in (sparse.COO(X), da.from_array(X, 4))
    ]
    with ThreadPoolExecutor(8) as pool:
        together = list(pool.map(fit, jobs * 3))
    for alone, other in zip(list(map(fit, jobs)) * 3, together, strict=True):
        assert distance(other, alone) < 1e-9
    assert polyad.get_backend() == "numpy"


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize(
    ("backend", "convert"),
    [("numpy", np.array), ("torch", np.array), ("numpy", sparse.COO), ("numpy", da.from_array)],
)
def test_ctrl_c_stops_a_fit_and_restores_every_setting(backend, convert, interruptible):
    x = convert(NOISE)
    polyad.cp(x, 2, init="random", tol=0, max_iter=1)

    def settings():
        threads = [pool["num_threads"] for pool in threadpoolctl.threadpool_info()]
        return polyad.get_backend(), torch.backends.cuda.matmul.fp32_precision, np.geterr(), threads

    before = settings()
    threading.Timer(0.3, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt), polyad.use_backend(backend):
        polyad.cp(x, 5, init="random", tol=0, max_iter=10**8)
    assert settings() == before


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_ctrl_c_ends_the_command_quietly_and_keeps_the_old_output(tmp_path):
    np.save(tmp_path / "x.npy", NOISE)
    (tmp_path / "m.npz").write_text("old")
    options = [
        "cp",
        "x.npy",
        "-r",
        "5",
        "--tol",
        "0",
        "--max-iter",
        "100000000",
        "--progress",
        "--out",
        "m.npz",
    ]
    with subprocess.Popen(
        [sys.executable, "-c", AS_ON_A_TERMINAL, *options],
        cwd=tmp_path,
        stderr=subprocess.PIPE,
        encoding="utf-8",
    ) as command:
        while "CP" not in command.stderr.readline():
            assert command.poll() is None
        command.send_signal(signal.SIGINT)
        assert "Traceback" not in command.stderr.read()
    assert (command.returncode, (tmp_path / "m.npz").read_text()) == (130, "old")
