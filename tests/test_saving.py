"""A saved model comes back whole, and a file that is not one says so."""

import csv
import datetime
import json
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
import scipy.io
import xarray as xr

import polyad
from tests.oracles import distance, low_rank, noisy, tensor_of

SAMPLES = ["=1+1", "007", "@x", 'é,"\n', "-3", "f", "g", "h"]
X = xr.DataArray(
    noisy(low_rank()), {"a/b": SAMPLES, "em": np.arange(-3, 4) / 2}, ["a/b", "em", "weights"]
)
MODEL = polyad.cp(X, 3, constraints={"em": polyad.Ridge(0.01)})
VERSION_1 = Path(__file__).with_name("format-1")


def assert_same(a, b):
    assert (type(a), a.constraints, a.names) == (type(b), b.constraints, b.names)
    np.testing.assert_equal(tuple(a), tuple(b))
    np.testing.assert_equal(a.info and vars(a.info), b.info and vars(b.info))
    for ours, theirs in zip(a.labels.indexes, b.labels.indexes, strict=True) if a.labels else ():
        pd.testing.assert_index_equal(ours, theirs, exact="equiv")


@pytest.mark.parametrize(
    "model",
    [
        MODEL,
        polyad.CP(*MODEL),
        polyad.cp(np.stack([X, 2 * X]).astype(np.complex64), 2, batch_dims=1),
        polyad.tucker(X, (2, None, 3)),
        polyad.rescal(X.values[:7], 2),
    ],
    ids=repr,
)
def test_round_trip(model, tmp_path):
    model.save(tmp_path / "model")
    assert_same(polyad.load(tmp_path / "model"), model)
    with np.load(tmp_path / "model", allow_pickle=False) as archive:
        assert all(archive[name].dtype.kind in "iufc" for name in archive)


def test_between_backends(cell, tmp_path):
    model = polyad.CP(cell.array(MODEL.weights), list(map(cell.array, MODEL.factors)))
    model.save(tmp_path / "m.npz")
    assert polyad.load(tmp_path / "m.npz").weights.dtype == cell.dtype
    if cell.library != "strict":
        with polyad.use_backend(cell.library, cell.placement.device):
            loaded = polyad.load(tmp_path / "m.npz")
        assert cell.holds(loaded.factors[0])
        assert distance(tensor_of(loaded), tensor_of(model)) == 0


@pytest.mark.parametrize(
    "index",
    [
        pd.date_range("2024-03-30", periods=3, tz="Europe/Paris")._with_freq(None),
        pd.to_timedelta([1, 2, None], "s"),
        pd.period_range("2024-01", periods=3, freq="M"),
        pd.CategoricalIndex(["b", "a", "c"], ["c", "b", "a"], ordered=True),
        pd.MultiIndex.from_tuples([("a", 1), ("a", 2), ("b", 1)], names=["p", "q"]),
        pd.interval_range(0.0, 3.0),
        pd.Index([1, "x", datetime.date(2024, 1, 2)]),
        pd.Index([0.1, np.nan, 2], dtype="float32"),
        pd.Index([1, None, 2**62], dtype="Int64"),
    ],
    ids=lambda index: str(index.dtype),
)
def test_kinds_of_label(index, tmp_path):
    from polyad.inputs.labels import Labels

    model = polyad.CP(None, [np.ones((3, 1))] * 2, labels=Labels((0, "b"), (index, index)))
    model.save(tmp_path / "m.npz")
    assert_same(polyad.load(tmp_path / "m.npz"), model)


@pytest.mark.parametrize("name", list(json.loads((VERSION_1 / "expected.json").read_text())))
def test_files_of_format_1_open_whole(name):
    expected = json.loads((VERSION_1 / "expected.json").read_text())[name]
    model = polyad.load(VERSION_1 / f"{name}.npz")
    np.testing.assert_allclose(model.to_tensor(), expected["tensor"], atol=1e-12)
    assert model.info.relative_error == expected["relative_error"]
    assert [list(map(str, index)) for index in model.labels.indexes] == expected["labels"]
    assert [mode.nonnegative for mode in model.constraints or ()] == expected["nonnegative"]


def test_a_failed_write_leaves_the_old_file(tmp_path, monkeypatch):
    MODEL.save(path := tmp_path / "m.npz")

    def half(file, **arrays):
        file.write(b"PK")
        raise OSError("No space left on device")

    monkeypatch.setattr(np, "savez", half)
    with pytest.raises(OSError, match="No space"):
        polyad.cp(X, 1).save(path)
    assert_same(polyad.load(path), MODEL)
    assert list(tmp_path.iterdir()) == [path]


def test_other_files_are_refused(tmp_path):
    MODEL.save(path := tmp_path / "m.npz")
    whole, arrays = path.read_bytes(), dict(np.load(path))
    writers = [
        (lambda: path.write_bytes(whole[:-300]), "truncated or damaged"),
        (lambda: path.write_text("a,b"), "not an .npz file"),
        (lambda: np.savez(path, x=X.values), "use polyad.read"),
        (lambda: np.savez(path, **arrays | {"polyad_format": 2}), "newer polyad"),
        (lambda: np.savez(path, **arrays | {"weights": np.array([{}])}), "damaged.*pickle"),
        (lambda: np.savez(path, **arrays | {"factors.1": np.ones((2, 3))}), "labels do not match"),
    ]
    for write, message in writers:
        write()
        with pytest.raises(ValueError, match=message):
            polyad.load(path)


def test_exports_keep_labels_as_text(tmp_path):
    for ending in "csv", "xlsx", "mat":
        MODEL.export(tmp_path / f"m.{ending}")
    with (tmp_path / "m.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.reader(file, quoting=csv.QUOTE_NONNUMERIC))
    assert [row[1] for row in rows[2:7]] == ["'=1+1", "007", "'@x", SAMPLES[3], "'-3"]
    assert rows[10][:2] == ["em", -1.5]
    np.testing.assert_array_equal(
        [row[2:] for row in rows[1:]], np.vstack([MODEL.weights, *MODEL.factors])
    )
    book = openpyxl.load_workbook(tmp_path / "m.xlsx")
    assert book.sheetnames == ["weights", "a_b", "em", "weights (mode)"]
    assert [(cell.value, cell.data_type) for cell in book["a_b"]["A"][1:]] == [
        (s, "s") for s in SAMPLES
    ]
    content = scipy.io.loadmat(tmp_path / "m.mat", simplify_cells=True)
    np.testing.assert_array_equal(content["factors"][1], MODEL.factors[1])
    assert list(content["labels"][0]) == SAMPLES
    with pytest.raises(ValueError, match="must end in one of"):
        MODEL.export(tmp_path / "m.txt")
