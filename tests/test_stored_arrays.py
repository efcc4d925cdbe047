"""Fill values, valid ranges, packing, calendars and single entries, as files hold them."""

import json

import h5netcdf
import h5py
import numpy as np
import pytest
import scipy.io
import xarray as xr
import zarr

import polyad
from polyad.cli.main import main

DIMS = "time", "y", "x"
WHOLE = np.einsum("i,j,k->ijk", [1, 2, 3, 4], [0, 1, 2], [1, 2, 3, 4, 5])
HOLE = np.zeros(WHOLE.shape, bool)
HOLE[1, 1, 2:] = HOLE[3, 2, 0] = True
HOLED = np.where(HOLE, np.nan, WHOLE)


def classic(path, values, attributes, fill):
    with scipy.io.netcdf_file(path, "w") as file:
        for name, size in zip(DIMS, values.shape, strict=True):
            file.createDimension(name, size)
        variable = file.createVariable("v", values.dtype, DIMS)
        variable[:] = values
        for name, value in attributes.items():
            setattr(variable, name, value)


def netcdf4(path, values, attributes, fill):
    with h5netcdf.File(path, "w") as file:
        file.dimensions = dict(zip(DIMS, values.shape, strict=True))
        declared = attributes.get("_FillValue")
        variable = file.create_variable("v", DIMS, data=values, fillvalue=declared)
        variable.attrs.update({n: a for n, a in attributes.items() if n != "_FillValue"})


def hdf5(path, values, attributes, fill, scales=False):
    with h5py.File(path, "w") as file:
        dataset = file.create_dataset("v", data=values, fillvalue=fill)
        dataset.attrs.update(attributes)
        for axis, name in enumerate(DIMS if scales else ()):
            file.create_dataset(name, data=np.arange(values.shape[axis])).make_scale(name)
            dataset.dims[axis].attach_scale(file[name])


def zarr2(path, values, attributes, fill, named=False):
    plain = {name: np.asarray(value).tolist() for name, value in attributes.items()}
    options = {"data": values, "fill_value": fill or 0, "attributes": plain}
    if not named:
        zarr.create_array(path, zarr_format=2, **options)
        return
    group = zarr.open_group(path, zarr_format=2)
    group.create_array("v", **options).attrs["_ARRAY_DIMENSIONS"] = DIMS
    group.create_array("y", data=np.arange(3), fill_value=0).attrs["_ARRAY_DIMENSIONS"] = ["y"]


NETCDF = {"classic.nc": classic, "x.nc": netcdf4, "netcdf.h5": netcdf4}
OTHERS = {
    "x.h5": hdf5,
    "scales.h5": lambda *args: hdf5(*args, scales=True),
    "x.zarr": zarr2,
    "named.zarr": lambda *args: zarr2(*args, named=True),
}


@pytest.fixture
def check(tmp_path):
    """Write `values` with `mark` in the holes, and compare each way of reading with `expected`."""

    def run(name, dtype, mark, expected, attributes=None, fill=None, values=WHOLE):
        values = values.astype(dtype)
        values[HOLE] = mark
        (NETCDF | OTHERS)[name](path := tmp_path / name, values, attributes or {}, fill)
        for chunked in False, True:
            x = polyad.read(path, chunked=chunked)
            assert x.dtype == x.values.dtype
            np.testing.assert_array_equal(x, expected)
        return x

    return run


@pytest.mark.parametrize("name", NETCDF)
@pytest.mark.parametrize(
    ("dtype", "mark"), [("i2", -32767), ("i4", -2147483647), ("f4", 9.969209968386869e36)]
)
@pytest.mark.parametrize("scale", [None, 0.5])
def test_default_fills_of_netcdf(check, name, dtype, mark, scale):
    check(name, dtype, mark, HOLED * (scale or 1), scale and {"scale_factor": scale})


@pytest.mark.parametrize(("dtype", "mark"), [("u2", 65535), ("i8", 2 - 2**63), ("u8", 2**64 - 2)])
def test_default_fills_of_the_newer_types(check, dtype, mark):
    check("x.nc", dtype, mark, HOLED)


@pytest.mark.parametrize(
    ("name", "dtype", "mark", "attributes"),
    [
        ("x.nc", "u1", 255, {}),
        ("classic.nc", "i1", -127, {}),
        ("x.nc", "i2", -32767, {"_FillValue": np.int16(-1)}),
        ("x.nc", "i8", 3 - 2**63, {}),
        *((name, "i2", -32767, {}) for name in OTHERS),
    ],
)
def test_values_that_only_look_like_a_fill(check, name, dtype, mark, attributes):
    check(name, dtype, mark, np.where(HOLE, float(mark), WHOLE), attributes)


@pytest.mark.parametrize("name", OTHERS)
@pytest.mark.parametrize("dtype", ["i2", ">f4"])
def test_a_declared_fill(check, name, dtype):
    check(name, dtype, -999, HOLED, fill=-999)


@pytest.mark.parametrize("name", OTHERS)
def test_a_storage_fill_of_zero_marks_nothing(check, name):
    x = check(name, "i2", 0, np.where(HOLE, 0, WHOLE), fill=0)
    assert x.dtype == np.int16
    assert x[x.dims[1]].values.tolist() == [0, 1, 2]


def test_an_attribute_may_make_zero_missing(check):
    check("x.h5", "i2", 0, HOLED + 1, {"_FillValue": 0}, values=WHOLE + 1)


PACKED = {"scale_factor": 0.5, "add_offset": 100.0}


@pytest.mark.parametrize("name", NETCDF | OTHERS)
@pytest.mark.parametrize(
    ("mark", "attributes", "expected"),
    [
        (41, {"valid_range": np.int16([0, 40])}, HOLED),
        (-1, {"valid_min": np.int16(0)}, HOLED),
        (41, {"valid_max": np.int16(40)} | PACKED, HOLED / 2 + 100),
        (41, {"valid_range": np.float32([100, 120])} | PACKED, HOLED / 2 + 100),
    ],
    ids=["range", "min", "packed", "unpacked range"],
)
def test_valid_ranges(check, name, mark, attributes, expected):
    assert not attributes.keys() & check(name, "i2", mark, expected, attributes).attrs.keys()


def test_attributes_are_rounded_and_wrapped_as_the_data_was(check):
    attributes = {"missing_value": [-1e20, -5], "valid_max": 0.1}
    check("x.h5", "f4", -1e20, np.float32(HOLED / 400), attributes, values=WHOLE / 400)
    attributes = {"_Unsigned": "true", "valid_range": np.uint8([0, 200]).view("i1")}
    check("classic.nc", "i1", -2, HOLED * 5, attributes, values=WHOLE * 5)


@pytest.mark.parametrize("name", ["x.h5", "x.nc", "x.zarr", "three.zarr"])
def test_fits_from_disk_pass_over_missing_cells(tmp_path, name, capsys):
    path, stored = tmp_path / name, np.where(HOLE, -32767, WHOLE).astype("i2")
    if name == "three.zarr":
        encoding = {"v": {"_FillValue": -999.0}}
        xr.Dataset({"v": (DIMS, HOLED / 2)}).to_zarr(path, encoding=encoding, consolidated=False)
    else:
        (NETCDF | OTHERS)[name](path, stored, {"scale_factor": 0.5}, -32767)
    x = zarr.open(path) if path.is_dir() else h5py.File(path)
    x = x if name == "x.zarr" else x["v"]
    np.testing.assert_allclose(polyad.cp(x, 1, tol=1e-14).to_tensor(), WHOLE / 2, atol=1e-4)
    assert main(["cp", str(path), "--rank", "1", "--chunked", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["relative_error"] < 1e-3


@pytest.mark.parametrize("calendar", ["noleap", "360_day", "julian"])
def test_other_calendars(tmp_path, calendar):
    time = "time", [0, 0.5, 59, 400], {"units": "days since 1900-01-01", "calendar": calendar}
    xr.DataArray(WHOLE + 1.0, {"time": time}, DIMS, "v").to_netcdf(path := tmp_path / "x.nc")
    outputs = {"--out": "m.npz", "--export": "m.csv", "--report": "m.html"}
    options = [f"{flag}={tmp_path / name}" for flag, name in outputs.items()]
    assert main(["cp", str(path), "--rank", "2", *options]) == 0
    x, model = polyad.read(path), polyad.load(tmp_path / "m.npz")
    index = model.labels.indexes[0]
    day = {"noleap": "03-01", "360_day": "02-30", "julian": "02-29"}[calendar]
    assert list(map(str, index[1:3])) == ["1900-01-01 12:00:00", f"1900-{day} 00:00:00"]
    assert (index.name, index.calendar, index.get_loc("1901")) == ("time", calendar, slice(3, 4))
    assert index.equals(x.indexes["time"])
    scores = model.transform(x.isel(time=[3, 1, 0, 2]), mode="x")
    np.testing.assert_allclose(scores, model.factors[2] * model.weights, atol=1e-6)


@pytest.mark.parametrize("shape", [(1, 4, 3), (4, 1, 3), (4, 3, 1), (1, 1, 3), (2, 1, 3, 2)])
def test_matlab_arrays_keep_axes_of_length_one(tmp_path, shape, rng):
    values, names = rng.random(shape), list("abcd")[: len(shape)]
    labels = {n: [f"{n}{k}" for k in range(size)] for n, size in zip(names, shape, strict=True)}
    cells = {name: np.array(each, object) for name, each in labels.items()}
    content = {"X": values, "dims": np.array(names, object), "count": 3} | cells
    scipy.io.savemat(tmp_path / "x.mat", {"run": content})
    expected = xr.DataArray(values, labels, names)
    xr.testing.assert_equal(polyad.read(tmp_path / "x.mat"), expected)
