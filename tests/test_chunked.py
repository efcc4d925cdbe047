"""Chunked data gives what the same data gives in memory, in few passes and little memory."""

import pickle
import tracemalloc

import dask
import dask.array as da
import h5py
import numpy as np
import pytest
import xarray as xr
import zarr

import polyad
from benchmarks import cluster, workloads
from polyad.cli.main import main
from polyad.inputs.on_disk import OnDisk
from tests.oracles import assert_honest, distance, low_rank, noisy, tensor_of, with_holes

SHAPE = (60, 50, 40)
X = workloads.planted(SHAPE, 4, 0.7, 0.1)
POSITIVE = noisy(
    workloads.from_factors([np.random.default_rng(n).random((n, 4)) ** 2 for n in SHAPE])
)
CHUNKINGS = [(7, -1, -1), (-1, -1, 6), (25, 30, 21), ((1, 0, 59), (50,), (13, 2, 25))]
START = None, [np.random.default_rng(1).random((size, 4)) for size in SHAPE]


class Counted:
    """An array that counts how many times over it is read."""

    def __init__(self, values):
        self.values, self.reads = values, []
        self.shape, self.dtype, self.ndim = values.shape, values.dtype, values.ndim

    def __getitem__(self, key):
        self.reads.append(self.values[key].size)
        return self.values[key]

    @property
    def passes(self):
        return sum(self.reads) / self.values.size


def counted(values, chunks):
    source = Counted(values)
    return da.from_array(source, chunks, name=False), source


@pytest.mark.parametrize("chunks", CHUNKINGS, ids=str)
@pytest.mark.parametrize("fit", [polyad.cp, polyad.tucker, polyad.hosvd])
def test_the_in_memory_error_within_ten_passes(fit, chunks):
    x, source = counted(X, chunks)
    model = fit(x, 4)
    assert source.passes <= 10
    assert model.info.relative_error <= 1.00001 * fit(X, 4).info.relative_error
    assert_honest(model, X)


@pytest.mark.parametrize("chunks", CHUNKINGS[:3], ids=str)
@pytest.mark.parametrize("constraints", [None, "nonnegative"])
@pytest.mark.parametrize("values", [POSITIVE, with_holes(POSITIVE)], ids=["whole", "holes"])
def test_holes_and_constraints(values, constraints, chunks):
    model = polyad.cp(da.from_array(values, chunks), 4, constraints=constraints)
    expected = polyad.cp(values, 4, constraints=constraints)
    assert model.info.relative_error <= 1.00001 * expected.info.relative_error
    assert constraints is None or min(factor.min() for factor in model.factors) >= 0
    assert_honest(model, values)


@pytest.mark.parametrize("room", ["128MiB", "8KiB"])
@pytest.mark.parametrize("values", [X, with_holes(X)], ids=["whole", "holes"])
def test_sweeps_are_those_in_memory_at_one_pass_each_if_there_is_room(values, room):
    x, source = counted(values, (7, -1, -1))
    with dask.config.set({"array.chunk-size": room}):
        model = polyad.cp(x, 4, init=START, tol=0, max_iter=5)
    assert source.passes == 1 + (5 if room == "128MiB" else 15)
    assert (
        distance(tensor_of(model), tensor_of(polyad.cp(values, 4, init=START, tol=0, max_iter=5)))
        < 1e-9
    )


@pytest.mark.parametrize(
    ("values", "ranks", "options"),
    [
        (with_holes(X), 4, {}),
        (POSITIVE, 4, {"constraints": "nonnegative"}),
        (X, (4, None, 3), {}),
        (X, None, {"max_error": 0.11}),
        (X * (1 + 1j), 4, {"starts": 2}),
    ],
)
def test_other_tucker_fits(values, ranks, options):
    model = polyad.tucker(da.from_array(values, (25, 30, 21)), ranks, **options)
    expected = polyad.tucker(values, ranks, **options)
    assert model.info.relative_error <= 1.01 * expected.info.relative_error
    assert model.ranks == expected.ranks
    assert_honest(model, values)


@pytest.mark.parametrize(
    "values",
    [
        low_rank(),
        low_rank() * 1e-150,
        0 * low_rank(),
        (9 * low_rank()).astype(np.int8),
        X[0],
        X[:1],
    ],
)
def test_odd_data(values):
    error = polyad.cp(da.from_array(values, 5), 3).info.relative_error
    assert error == pytest.approx(polyad.cp(values, 3).info.relative_error, rel=1e-4, abs=1e-10)


def test_labels_masks_new_samples_and_analysis():
    labelled = xr.DataArray(X, dims=["sample", "em", "ex"])
    x, seen = labelled.chunk({"em": 20}), ~np.isnan(with_holes(X))
    study = polyad.select_rank(x, range(3, 6))
    assert (study.rank, study.model.names) == (4, labelled.dims)
    for model in study.model, polyad.tucker(x, 3):
        assert np.asarray(model.transform(x)) == pytest.approx(np.asarray(model.transform(X)))
        assert np.asarray(model.residuals(x, mask=seen)) == pytest.approx(
            model.residuals(X, mask=seen)
        )
    consistency = polyad.diagnostics.core_consistency(study.model, X)
    assert study.table.loc[4, "core_consistency"] == pytest.approx(consistency)


def test_the_reconstruction_is_lazy_and_results_go_to_the_backend(tmp_path):
    x = da.from_array(X, (25, 30, 21))
    with polyad.use_backend("torch"):
        models = polyad.cp(x, 2), polyad.tucker(x, (2, None, 3))
    for model in models:
        assert "torch" in repr(model)
        model.save(tmp_path / "m.npz")
        assert (lazy := polyad.load(tmp_path / "m.npz").to_tensor()).chunks == x.chunks
        assert distance(lazy.compute(), tensor_of(model)) < 1e-13


def stored(kind, path, values):
    if kind == "zarr":
        return zarr.create_array(path.with_suffix(".zarr"), data=values, chunks=(20, 100, 100))
    if kind == "h5":
        with h5py.File(path.with_suffix(".h5"), "w") as file:
            file["x"] = values
        return h5py.File(path.with_suffix(".h5"))["x"]
    np.save(path, np.asfortranarray(values))
    return np.load(path.with_suffix(".npy"), mmap_mode="r")


@pytest.mark.parametrize("kind", ["zarr", "h5", "npy"])
def test_arrays_on_disk_are_never_held_whole(kind, tmp_path):
    values = np.resize(X.astype(np.float32), (480, 200, 200))
    x = stored(kind, tmp_path / "x", values)
    np.testing.assert_equal(pickle.loads(pickle.dumps(OnDisk(x)))[3:5, 7], values[3:5, 7])
    tracemalloc.start()
    with dask.config.set(num_workers=2):
        model = polyad.tucker(x, 2, tol=0, max_iter=1)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < values.nbytes / 2
    assert model.info.relative_error**2 == pytest.approx(
        polyad.diagnostics.relative_sse(model, values), rel=1e-4
    )


def test_a_view_of_a_memory_map_pickles_as_its_address(tmp_path):
    view = stored("npy", tmp_path / "x", X)[50:5:-3, 2:]
    pickled = pickle.dumps(OnDisk(view))
    assert len(pickled) < 1000
    np.testing.assert_equal(pickle.loads(pickled)[...], view)


@pytest.mark.parametrize("name", ["x.npy", "x.h5", "x.zarr", "x.nc"])
def test_files_are_read_lazily(name, tmp_path):
    if name == "x.nc":
        xr.DataArray(X, name="x").to_netcdf(tmp_path / name, engine="h5netcdf")
    else:
        stored(name[2:], tmp_path / "x", X)
    x = polyad.read(tmp_path / name, chunked=True)
    assert isinstance(x.data, da.Array)
    np.testing.assert_equal(pickle.loads(pickle.dumps(x)).values, X)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: polyad.cp(x, 2, cell_weights=X), "cell_weights cannot be used with chunked"),
        (lambda x: polyad.cp(x + np.inf, 2), "infinite"),
        (lambda x: polyad.cp(x + np.nan, 2), "Every cell"),
        (lambda x: polyad.cp(x[x[:, 0, 0] > 0], 2), "compute_chunk_sizes"),
        (lambda x: polyad.cp(x, 2, mask=X[0]), "mask has shape"),
        (polyad.hosvd, "neither ranks nor max_error"),
        (lambda x: polyad.diagnostics.split_half(x, 2), "but x is chunked"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call(da.from_array(X, 30))


def test_on_a_cluster_that_loses_a_worker(tmp_path, capsys):
    store = zarr.create_array(tmp_path / "x.zarr", data=X, chunks=(6, 50, 40))
    with cluster.two_workers("1GB") as client:
        calm, upset = (cluster.watched(client, polyad.cp, store, 4, kill) for kill in (None, 3))
        address = client.scheduler.address
        assert (
            main(["tucker", str(tmp_path / "x.zarr"), "--ranks", "4", "--scheduler", address]) == 0
        )
    assert (calm.restarts, upset.restarts) == (0, 1)
    assert calm.passes <= 10
    np.testing.assert_array_equal(tensor_of(upset.model), tensor_of(calm.model))
    assert calm.model.info.relative_error <= 1.00001 * polyad.cp(X, 4).info.relative_error
    assert f"{polyad.tucker(X, 4).info.relative_error:.4g}" in capsys.readouterr().out
