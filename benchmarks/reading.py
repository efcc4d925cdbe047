"""Time `polyad.read` beside `pandas.read_csv` on long tables of five million rows."""

import tempfile
import timeit
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import polyad


def tables():
    rng = np.random.default_rng(0)
    axes = {"sample": np.arange(200), "emission": np.arange(250) + 300.5, "time": np.arange(100)}
    table = pd.MultiIndex.from_product(axes.values(), names=axes).to_frame(index=False)
    table["signal"] = rng.standard_normal(len(table)).round(6)
    yield "numbers, in order", table, {}
    table = table.assign(sample="s" + table["sample"].astype(str)).sample(frac=1, random_state=0)
    yield "text labels, shuffled", table, {}
    table.loc[table.index[::50], "signal"] = np.nan
    yield "the same with semicolons, decimal commas and NA", table, {"sep": ";", "decimal": ","}


def main():
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "table.csv")
        for name, table, spelling in tables():
            table.to_csv(path, index=False, na_rep="NA", **spelling)
            readers = partial(polyad.read, path), partial(pd.read_csv, path, **spelling)
            runs = [[timeit.timeit(read, number=1) for read in readers] for _ in range(9)]
            ours, theirs = np.median(runs, axis=0)
            print(f"{name}: {ours:.2f} s, pandas {theirs:.2f} s, {ours / theirs:.2f}× its time")


if __name__ == "__main__":
    main()
