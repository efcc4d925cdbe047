"""xarray and pandas data, and preprocessing."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import polyad
from benchmarks import workloads
from tests.cells import host
from tests.oracles import distance, low_rank, noisy, peaks, tensor_of, with_holes

COORDINATES = {
    "sample": list("abcdefgh"),
    "emission": np.arange(300, 370, 10),
    "time": np.arange(6),
}
VALUES = noisy(workloads.from_factors(peaks(), np.array([3.0, 2, 1])), 0.05)
LABELLED = xr.DataArray(VALUES, COORDINATES)


@pytest.mark.parametrize("backend", ["numpy", "torch", "jax"])
def test_modes_go_by_name_and_labels_come_out(backend):
    with polyad.use_backend(backend):
        model = polyad.cp(LABELLED, 3, constraints={"emission": "nonnegative"})
    _, factors = model.labelled()
    for (name, coordinates), frame, factor in zip(
        COORDINATES.items(), factors, model.factors, strict=True
    ):
        assert (frame.index.name, frame.index.tolist()) == (name, list(coordinates))
        assert np.array_equal(frame, host(factor))
    assert factors[1].min().min() == 0


def test_tucker_ranks_by_name():
    core, factors = polyad.tucker(LABELLED, {"time": 2, "emission": 3}).labelled()
    assert (core.shape, factors[0], factors[2].index.name) == ((8, 3, 2), None, "time")
    with pytest.raises(ValueError, match="mode 'time', which has size 6"):
        polyad.hosvd(LABELLED, 7)
    with pytest.raises(ValueError, match=r"no mode 'Time'.*\('sample', 'emission', 'time'\)"):
        polyad.tucker(LABELLED, {"Time": 2})


def test_new_samples_and_masks_are_matched_by_label():
    model = polyad.cp(LABELLED, 3)
    shuffled = LABELLED.transpose("time", "sample", "emission").isel(emission=slice(None, None, -1))
    scores = model.transform(shuffled.sel(sample=["g", "b"]), "sample")
    assert scores.index.tolist() == ["g", "b"]
    assert distance(scores.to_numpy(), model.transform(VALUES[[6, 1]])) < 1e-12
    assert model.residuals(shuffled).index.equals(LABELLED.get_index("sample"))
    with pytest.raises(ValueError, match="lacks some coordinates of mode 'emission'"):
        model.transform(LABELLED.assign_coords(emission=LABELLED.emission + 1))

    mask = (shuffled.emission > 300) | (shuffled.time > 2)
    plain = mask.broadcast_like(LABELLED).reindex_like(LABELLED).transpose(*LABELLED.dims).values
    masked = polyad.cp(LABELLED, 3, mask=mask), polyad.cp(VALUES, 3, mask=plain)
    assert np.array_equal(*map(tensor_of, masked))


def test_pandas_tables():
    series = pd.read_csv(workloads.TONGUE).set_index(["speaker", "vowel", "position"])["cm"]
    expected = tensor_of(polyad.cp(workloads.tongue(), 3))
    for table in series.sample(frac=1, random_state=0), series.unstack():
        model = polyad.cp(table, 3)
        assert distance(tensor_of(model), expected) < 1e-12
        assert model.labelled()[1][1].index.tolist() == list(range(1, 11))
    assert polyad.cp(series.iloc[1:], 3).shape == (5, 10, 13)
    assert polyad.cp(series[1].unstack(), 2).labelled()[1][0].index.name == "vowel"
    with pytest.raises(ValueError, match="more than one value for the cell"):
        polyad.cp(pd.concat([series, series.iloc[:1]]), 3)


def test_a_missing_slice_is_named_by_its_label():
    with pytest.warns(UserWarning, match=r"\['c'\] of mode 'sample'"):
        polyad.cp(LABELLED.where(LABELLED["sample"] != "c"), 3)


def test_preprocessing(cell):
    x = with_holes(5 + low_rank(cell))
    y, steps = polyad.preprocess(cell.array(x), center=0, scale=-1)
    centred = x - np.nanmean(x, axis=0)
    expected = centred / np.sqrt(np.nanmean(abs(centred) ** 2, axis=(0, 1)))
    assert cell.holds(y)
    assert np.array_equal(np.isnan(host(y)), np.isnan(x))
    assert distance(host(y), expected) < cell.exact
    assert distance(host(steps.invert(y)), x) < cell.exact
    assert distance(host(steps.apply(cell.array(x[:2]))), expected[:2]) < cell.exact


def test_preprocessing_labelled_data_with_a_constant_slice():
    x = LABELLED.where(LABELLED.time != 2, 0.1)
    y, steps = polyad.preprocess(x, center="sample", scale="time")
    assert abs(y.sel(time=2)).max() < 1e-15
    new = x.isel(sample=[3, 0]).transpose("time", "emission", "sample")
    xr.testing.assert_allclose(steps.apply(new), y.isel(sample=[3, 0]))
    with pytest.raises(ValueError, match=r"must have shape \('any', 7, 6\)"):
        steps.apply(VALUES[:, :3])


def test_a_labelled_start_is_matched_by_label():
    model = polyad.cp(LABELLED, 3)
    turned = LABELLED.isel(emission=slice(None, None, -1)).transpose("time", "sample", "emission")
    for init in model, model.labelled():
        again = polyad.cp(turned, 3, init=init, fixed=["emission", "time"])
        assert again.info.relative_error == pytest.approx(model.info.relative_error)
    with pytest.raises(ValueError, match="fixed factor of mode 'time' lacks"):
        polyad.cp(LABELLED.assign_coords(time=LABELLED.time + 1), 3, init=model, fixed="time")


def test_a_bare_mask_moves_with_its_labelled_samples(rng):
    model = polyad.cp(LABELLED, 3)
    turned = LABELLED.isel(emission=slice(None, None, -1)).transpose("time", "sample", "emission")
    mask = rng.random(turned.shape) < 0.7
    assert np.allclose(model.transform(turned, mask=mask), model.transform(turned.where(mask)))


def test_a_single_labelled_sample():
    model = polyad.cp(LABELLED, 3)
    assert np.allclose(model.transform(LABELLED.sel(sample="c")), model.transform(VALUES[2:3]))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_constant_is_centred_to_zero_however_many_samples(dtype):
    y, steps = polyad.preprocess(np.full((1000, 3, 2), 0.1, dtype), center=0, scale=1)
    assert not y.any()
    assert np.all(steps.scale == 1)
