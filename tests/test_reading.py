"""Files as users save them give the clean file's tensor, or a message that names the cause."""

import re

import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.io
import xarray as xr
import zarr

import polyad
from benchmarks import workloads

AXES = {"sample": ["NA", "s2", "s10"], "em": [95.5, 300.0, 1000.0], "day": [1, 2, 10, 20]}
X = xr.DataArray(
    np.random.default_rng(0).normal(size=(3, 3, 4)).round(9), AXES, list(AXES), "signal"
)
LONG = X.to_series().reset_index()
CLEAN = LONG.to_csv(index=False, lineterminator="\n")
HEADER, *ROWS = CLEAN.splitlines()
SEMICOLONS = LONG.to_csv(index=False, sep=";", decimal=",")


@pytest.fixture
def read(tmp_path):
    def from_text(text, name="x.csv", **options):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return polyad.read(tmp_path / name, **options)

    return from_text


def lines(*rows):
    return "\n".join(rows)


SPELLINGS = {
    "clean": CLEAN,
    "shuffled": lines(HEADER, *np.random.default_rng(0).permutation(ROWS)),
    "semicolons": SEMICOLONS,
    "all at once": "\ufeffRun 7; final\r\n\r\n" + SEMICOLONS.replace("\n", "\r\n\r\n") + ";;;\r\n",
    "tabs": LONG.to_csv(index=False, sep="\t"),
    "tabs and commas": LONG.to_csv(index=False, sep="\t", decimal=","),
    "spaces": CLEAN.replace(",", "   "),
    "quoted commas": LONG.to_csv(index=False, decimal=","),
    "padded": CLEAN.replace(",", " , "),
    "old line ends": CLEAN.replace("\n", "\r"),
    "row counter": LONG.to_csv(),
    "titles": lines("Exported,2024", "Instrument: F-7000,,,", "", HEADER, *ROWS),
    "banner": lines("keys,keys,keys,result", HEADER, *ROWS),
    "units": lines(HEADER, ",nm,d,a.u.", *ROWS),
    "gaps": lines(HEADER, *ROWS[:5], "  ", ",,,", *ROWS[5:], "", ""),
    "constant column": LONG.assign(unit="volt", notes="").to_csv(index=False),
    "values first": LONG[["signal", *AXES]].to_csv(index=False),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_spellings_of_one_table(read, name):
    xr.testing.assert_identical(read(SPELLINGS[name]), X)


@pytest.mark.parametrize("word", ["", "NA", "n/a", "NaN", "#N/A", "null", "-", "?", " nan ", None])
def test_missing_cells(read, word):
    row = [] if word is None else [ROWS[1].rpartition(",")[0] + f",{word}"]
    x = read(lines(HEADER, ROWS[0], *row, *ROWS[2:]))
    np.testing.assert_array_equal(
        x.values.ravel(), np.where(np.arange(36) == 1, np.nan, X.values.ravel())
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            lines(HEADER, "", *ROWS, ROWS[3] + "1"),
            r"x.csv, row 39: .*day 20\) is a duplicate of row 6",
        ),
        (lines("Title", HEADER, *ROWS[:9], "s2,1,1,about 3"), r"x.csv, row 12: .*'about 3'"),
        (lines(HEADER, "s2,1,1,oops", *ROWS), r"row 2: .*'oops'"),
        (lines(HEADER, *ROWS, "s2,1,1,inf"), "row 38: .*finite number"),
        (lines(HEADER, *ROWS, "s2,,1,3"), "row 38: it has no label in the column 'em'"),
        (lines(HEADER, *ROWS, "s2,1,1,3,5"), "row 38: it has more cells"),
        (
            LONG.assign(late=LONG["day"] > 5).to_csv(),
            "spare columns.*'day', 'signal', 'late'.*modes=",
        ),
        (LONG.assign(sd=LONG["signal"] / 3).to_csv(), r"any of \['signal', 'sd'\].*values="),
        (HEADER, "no rows of data"),
        ("", "it is empty"),
        (CLEAN.replace("s2", "é").encode("cp1252"), "not utf-8 text.*encoding='cp1252'"),
        ("a\tb\tv\n1\t1\t1,234\n1\t2\t12,500\n", "row 2: .*decimal=','"),
        ("d,b,v\n01/02/2024,1,1\n03/02/2024,2,.5\n", "day or its month first.*date_format="),
        ("1.5,0.2,3\n4,9,6\n0.7,8,2\n1,2,5\n", "has no labels"),
    ],
    ids=range(14),
)
def test_faults_are_named(read, text, message):
    with pytest.raises(ValueError, match=message):
        read(text)


def test_options_choose(read):
    text = LONG.assign(sd=LONG["signal"] / 3, late=LONG["day"] > 5).to_csv()
    x = read(text, modes=["Day", "sample", "em"], values="SIGNAL")
    xr.testing.assert_identical(x, X.transpose("day", ...))
    assert read("a\tb\tv\n1\t1\t1,234\n1\t2\t12,500\n", decimal=".").values.tolist() == [
        [1234, 12500]
    ]
    assert read('a,b,v\n1,1,"1,234.5"\n1,2,7\n').values.tolist() == [[1234.5, 7]]
    xr.testing.assert_identical(read(CLEAN.encode("utf-16"), encoding="utf-16"), X)


@pytest.mark.parametrize(
    "form", ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d %b %Y", "%Y/%m/%d"]
)
def test_dates(read, form):
    days = pd.to_datetime("2024-01-30") + pd.to_timedelta(LONG["day"], "D")
    x = read(LONG.assign(day=days.dt.strftime(form)).to_csv(index=False))
    assert list(x.indexes["day"]) == sorted(set(days))
    np.testing.assert_array_equal(x, X)


def test_what_could_be_misread_is_not(read):
    counts = zip(np.ndindex(2, 2, 2), [3, 5, 3, 7, 5, 7, 3, 5], strict=True)
    rows = [f"s{i},t{j},{count},{2020 + k}" for (i, j, k), count in counts]
    with pytest.raises(ValueError, match=r"any of \['count', 'year'\]"):
        read(lines("site,kind,count,year", *rows))
    with pytest.raises(ValueError, match=r"row 3: in '1\.234', the point may mark"):
        read("a;b;n\nx;p;987\nx;q;1.234\ny;p;12.500")
    with pytest.raises(ValueError, match="no header"):
        read("a,x,0.5\na,y,1.5\nb,x,2.5\nb,y,3.5")
    with pytest.raises(ValueError, match="skip_rows=1"):
        read("Study of A, B, C, and D\n" + CLEAN)
    assert read("# " + CLEAN.replace(",", " ")).dims == X.dims
    assert read(lines(HEADER, "-,nm,d,mV", *ROWS)).shape == X.shape
    for labels in ["11/15/23", "12/15/23", "1/15/24"], ["Dec 2023", "Jan 2024", "Feb 2024"]:
        rows = [f"{label},{b},{k}.5" for k, label in enumerate(labels) for b in "pq"]
        assert read(lines("when,b,v", *rows))[:, 0].values.tolist() == [0.5, 1.5, 2.5]


def test_names_keep_their_axes_and_fills_are_missing(tmp_path):
    X.where(X < 1, 9.969209968386869e36).to_netcdf(
        tmp_path / "x.nc", engine="h5netcdf", encoding={"signal": {"_FillValue": None}}
    )
    x = polyad.read(tmp_path / "x.nc", modes=["who", "Day", "em"])
    np.testing.assert_array_equal(x.transpose("who", "em", "day"), X.where(X < 1))
    with h5py.File(tmp_path / "x.h5", "w") as file:
        file["x"] = np.array([[-9999, 2], [4, 6]])
        file["x"].attrs.update(_FillValue=-9999, scale_factor=0.5)
    np.testing.assert_array_equal(polyad.read(tmp_path / "x.h5"), [[np.nan, 1], [2, 3]])
    np.savez(tmp_path / "x.npz", x=X.values, dims=["a", "b", "c"], b=np.arange(7))
    with pytest.raises(ValueError, match="7 labels for 3 entries"):
        polyad.read(tmp_path / "x.npz")


def test_codes_and_counts(read):
    x = read(lines("id,k,n", *(f"00{i},{k},{(i * k) % 2}" for i in (2, 1, 3) for k in (1, 2, 3))))
    assert list(x["id"].values) == ["001", "002", "003"]
    assert x.values.tolist() == [[1, 0, 1], [0, 0, 0], [1, 0, 1]]


def test_a_table_too_large_to_fill_is_refused(read):
    text = lines("a,b,c,value", *(f"{k},{k},{k},1" for k in range(30_000)))
    with pytest.raises(ValueError, match=r"30,000 \(a\) × .* 216,000 GB"):
        read(text, modes=["a", "b", "c"])
    with pytest.raises(ValueError, match="216,000 GB"):
        read(text)


def write_excel(path):
    with pd.ExcelWriter(path) as book:
        pd.DataFrame(["notes"]).to_excel(book, sheet_name="About", index=False)
        LONG.to_excel(book, sheet_name="Data", index=False, startrow=2, startcol=1)
        book.sheets["Data"].write(0, 0, "Run 7")


def named_arrays():
    return {"signal": X.values, "dims": list(AXES), "side": np.ones((3, 2))} | AXES


def write_hdf5(path):
    with h5py.File(path, "w") as file:
        file.create_group("run").update(named_arrays())


WRITERS = {
    "x.xlsx": write_excel,
    "x.parquet": LONG.to_parquet,
    "indexed.parquet": X.to_dataframe().to_parquet,
    "x.npz": lambda path: np.savez(path, pickled=np.array([{}]), **named_arrays()),
    "x.mat": lambda path: scipy.io.savemat(
        path, {"run": named_arrays() | {"sample": np.array(AXES["sample"], object)}}
    ),
    "x.h5": write_hdf5,
    "x.nc": lambda path: X.to_netcdf(path, engine="h5netcdf"),
    "classic.nc": lambda path: X.to_netcdf(path, engine="scipy"),
    "scales.hdf5": lambda path: X.to_netcdf(path, engine="h5netcdf", group="a/b"),
    "x.zarr": lambda path: X.to_zarr(path, zarr_format=2),
}


@pytest.mark.parametrize("name", WRITERS)
def test_formats(tmp_path, name):
    WRITERS[name](tmp_path / name)
    x = polyad.read(tmp_path / name)
    xr.testing.assert_allclose(x, X, rtol=1e-14)
    if name != "x.zarr":
        content = (tmp_path / name).read_bytes()
        (tmp_path / name).write_bytes(content[: len(content) // 2])
        with pytest.raises(ValueError, match=re.escape(name)):
            polyad.read(tmp_path / name)


def test_bare_arrays(tmp_path):
    np.save(tmp_path / "x.npy", X.values)
    zarr.save_array(tmp_path / "store", X.values)
    with h5py.File(tmp_path / "x.mat", "w", userblock_size=512) as file:
        file["X"] = X.values.T
    with (tmp_path / "x.mat").open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")
    for name in "x.npy", "store", "x.mat":
        x = polyad.read(tmp_path / name, modes=list(AXES))
        np.testing.assert_array_equal(x, X)
        assert x.dims == X.dims
    np.savez(tmp_path / "two.npz", a=X.values, b=2 * X.values)
    with pytest.raises(
        ValueError, match=r"'a' \(3, 3, 4\), 'b' \(3, 3, 4\). Choose one with variable="
    ):
        polyad.read(tmp_path / "two.npz")
    np.testing.assert_array_equal(polyad.read(tmp_path / "two.npz", variable="b"), 2 * X)


def test_a_folder(tmp_path):
    first, second, third = (X[k].to_pandas().rename_axis("em/day") for k in range(3))
    first.to_csv(tmp_path / "NA.csv")
    (tmp_path / "s2.TXT").write_text("Scan 2\n\n" + second[::-1].to_csv(sep=";", decimal=","))
    third.to_excel(tmp_path / "s10.xlsx")
    (tmp_path / "._s2.csv").write_bytes(b"\xff")
    xr.testing.assert_allclose(polyad.read(tmp_path), X, rtol=1e-14)
    third.rename({300.0: 302.0}).to_excel(tmp_path / "s10.xlsx")
    with pytest.raises(
        ValueError, match=r"s10.xlsx, row 3: it has a row labelled 302.0, which NA.csv lacks"
    ):
        polyad.read(tmp_path)
    (tmp_path / "NA.csv").write_text(first.to_csv().rpartition(",")[0])
    with pytest.raises(ValueError, match=r"NA.csv, row 4: .*fewer cells"):
        polyad.read(tmp_path)


@pytest.mark.parametrize(
    ("name", "options", "shape"),
    [
        ("amino.mat", {}, (5, 201, 61)),
        ("dorrit.npz", {}, (27, 116, 18)),
        ("eem_folder", {}, (7, 104, 46)),
        ("us_alcohol.csv", {"modes": ["state", "year", "type"], "values": "ethanol"}, (51, 44, 3)),
    ],
)
def test_real_files(name, options, shape):
    try:
        path = workloads.data_file(name)
    except workloads.MissingDataError as reason:
        pytest.skip(str(reason))
    x = polyad.read(path, **options)
    assert x.shape == shape
    assert x.indexes[x.dims[1]].is_monotonic_increasing
