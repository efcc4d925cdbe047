"""Dask arrays of CuPy blocks are worked on where they live, and give models in CuPy."""

import dask.array as da
import numpy as np
import pytest

import polyad
from benchmarks import workloads
from tests.cells import Cell, host, use_variant
from tests.oracles import distance, noisy

CELL, SHAPE = Cell("cupy", "cuda", "float64"), (72, 64, 60)
X = noisy(workloads.from_factors([np.random.default_rng(n).random((n, 3)) ** 2 for n in SHAPE]))
SEEN = np.random.default_rng(0).random(SHAPE) > 0.2
FITS = {
    "cp": lambda x: polyad.cp(x, 3),
    "nonnegative": lambda x: polyad.cp(x, 3, constraints="nonnegative"),
    "mask": lambda x: polyad.cp(x, 3, mask=SEEN),
    "tucker": lambda x: polyad.tucker(x, 3),
    "masked tucker": lambda x: polyad.tucker(x, 3, mask=SEEN),
    "huge": lambda x: polyad.hosvd(x * 1e120, 3),
}


@pytest.fixture(params=[CELL], ids=str)
def copies(monkeypatch):
    """The size of each array that goes to the host. CuPy refuses to be read in any other way."""
    if CELL.why_not:
        pytest.skip(CELL.why_not)
    backend, sizes = CELL.placement.backend, []
    use_variant(monkeypatch, backend, to_host=lambda x: sizes.append(x.size) or backend.to_host(x))
    return sizes


def in_chunks(chunks):
    return da.from_array(CELL.array(X), chunks, name=False, asarray=False)


@pytest.mark.parametrize("chunks", [(24, 64, 60), (36, 32, 60)], ids=str)
@pytest.mark.parametrize("name", FITS)
def test_cupy_blocks_stay_on_their_device(name, chunks, copies):
    model = FITS[name](in_chunks(chunks))
    assert 0 < max(copies) < np.prod(chunks) / 3
    assert all(map(CELL.holds, (model[0], *model.factors)))
    expected = FITS[name](da.from_array(X, chunks))
    assert distance(model.to("numpy").to_tensor().compute(), expected.to_tensor().compute()) < 1e-4


def test_thin_cupy_slabs_send_back_less_than_their_contraction(copies):
    polyad.cp(in_chunks((3, 64, 60)), 3, init="random", tol=0, max_iter=2)
    assert 0 < max(copies) < 64 * 60


def test_cupy_blocks_are_scored_on_their_device(copies):
    model = polyad.cp(X, 3)
    for score in model.transform, model.residuals:
        found = score(in_chunks((24, 64, 60)), mask=CELL.array(SEEN, bool))
        assert CELL.holds(found)
        np.testing.assert_allclose(host(found), score(X, mask=SEEN), rtol=1e-8, atol=1e-10)
