"""What one extra is for, run in an environment that has only that extra: EXTRA CHECKOUT."""

import importlib.util
import subprocess
import sys
from pathlib import Path

import numpy as np

import polyad

X = np.einsum("ir,jr,kr->ijk", *np.random.default_rng(0).random((3, 8, 2)))


def none():
    for model in polyad.cp(X, 2), polyad.parafac2(X, 2), polyad.tensor_train(X, 2):
        model.save("model.npz")
        assert np.allclose(polyad.load("model.npz").at(0, 1, 2), X[0, 1, 2])
    assert polyad.select_rank(X, range(1, 4)).rank == 2
    done = subprocess.run([sys.executable, "-m", "polyad"], capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert "polyad[cli]" in done.stderr


def backend(name):
    with polyad.use_backend(name):
        assert polyad.tucker(X, 2).info.relative_error < 1e-10


def tables():
    assert len(polyad.select_rank(X, range(1, 4)).table) == 3


def plot():
    polyad.plot.components(polyad.cp(X, 2)).savefig("components.png")


def report():
    assert polyad.report(polyad.cp(X, 2), X, "report.html").stat().st_size


def files():
    polyad.cp(polyad.read(TONGUE), 2).export("model.xlsx")


def sparse():
    from scipy.sparse import coo_array

    assert polyad.cp(coo_array(X[0]), 2).info.relative_error < 1e-6


def dask():
    assert polyad.cp(polyad.cp(X, 2).to_tensor(chunks=4), 2).info.relative_error < 1e-10


def sklearn():
    assert polyad.sklearn.CPTransformer(2).fit_transform(X).shape == (8, 2)


def cli():
    command = Path(sys.executable).with_name("polyad")
    subprocess.run([command, "cp", TONGUE, "--rank", "3", "--report", "report.html"], check=True)


def cupy():
    """Running it needs a GPU."""
    assert importlib.util.find_spec("cupy")
    assert "cupy" in polyad.available_backends()


if __name__ == "__main__":
    extra, TONGUE = sys.argv[1], Path(sys.argv[2], "examples", "tongue.csv")
    backend(extra) if extra in ("torch", "jax") else globals()[extra]()
