"""A model's numbers for other programs: CSV, Excel and MATLAB."""

import csv
import re
from pathlib import Path
from typing import Any

import numpy as np

from polyad.backend import Array, map_arrays, read
from polyad.system import extras
from polyad.system.paths import EXPORTS, TABLES, PathLike, check_ending, replacing

_ROWS, _COLUMNS = 2**20, 2**14  # of an Excel sheet
_TITLE = 27  # characters, which leaves room for a number within Excel's 31


def export(model: Any, path: PathLike) -> None:
    """Write the model in the format that the ending of `path` names."""
    if check_ending(path, EXPORTS) in TABLES:
        others = {
            name: _table(a) for name, a in model._other_arrays().items()
        } | model._other_tables()
        tables, taken = model.tables().items(), {*model._parts, *others}
        factors = {f"{name} (mode)" if name in taken else name: t for name, t in tables}
        write_tables(others | factors, path)
        return
    from scipy.io import savemat

    content = {name: map_arrays(read, getattr(model, name)) for name in model._parts}
    content |= {name: table.to_numpy() for name, table in model._other_tables().items()}
    content = {name: part for name, part in content.items() if part is not None}
    if model.labels:
        content["modes"] = tuple(map(str, model.labels.names))
        content["labels"] = tuple(
            np.asarray(index) if index.dtype.kind in "biuf" else _cell(tuple(map(str, index)))
            for index in model.labels.indexes
        )
    with replacing(path) as draft, draft.open("wb") as file:
        savemat(file, {name: _cell(part) for name, part in content.items()}, oned_as="column")


def write_tables(tables: dict[str, Any], path: PathLike) -> None:
    """Write DataFrames to one CSV file, or to a sheet each. No label becomes a formula."""
    with replacing(path) as draft:
        (_write_csv if check_ending(path, TABLES) == ".csv" else _write_excel)(tables, draft)


def _table(array: Array) -> Any:
    """Any array as a DataFrame with a column for each entry of its last axis."""
    values = read(array)
    places = [f"[{', '.join([*map(str, place), ':'])}]" for place in np.ndindex(values.shape[:-1])]
    return extras.pandas().DataFrame(values.reshape(len(places), -1), places)


def _rows(table: Any) -> list[list[Any]]:
    """Labels and values as numbers, text or None."""
    is_numeric = table.index.dtype.kind in "iuf"
    labels = table.index.tolist() if is_numeric else map(str, table.index.to_flat_index())
    rows = zip(labels, table.to_numpy().tolist(), strict=True)
    return [list(map(_writable, [label, *values])) for label, values in rows]


def _writable(cell: object) -> object:
    return None if cell != cell else str(cell) if isinstance(cell, complex) else cell


def _write_csv(tables: dict[str, Any], path: Path) -> None:
    def inert(cell: object) -> object:
        return f"'{cell}" if isinstance(cell, str) and re.match(r"\s*[-+=@]|[\t\r]", cell) else cell

    columns = max((list(table.columns) for table in tables.values()), key=len)
    with path.open("w", encoding="utf-8-sig", newline="") as file:  # Excel needs the mark
        writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerow(["table", "label", *map(str, columns)])
        for name, table in tables.items():
            writer.writerows(map(inert, [name, *row]) for row in _rows(table))


def _write_excel(tables: dict[str, Any], path: Path) -> None:
    with extras.need("xlsxwriter", "files").Workbook(path) as book:
        for number, (name, table) in enumerate(tables.items()):
            if len(table) >= _ROWS or table.shape[1] >= _COLUMNS:
                raise ValueError(f"{name} has shape {table.shape}, too large for Excel. Use .csv.")
            title = re.sub(r"[\[\]:*?/\\'\x00-\x1f]", "_", name)[:_TITLE]
            taken = {"", "history", *(sheet.name.lower() for sheet in book.worksheets())}
            sheet = book.add_worksheet(f"{title} {number}" if title.lower() in taken else title)
            for y, row in enumerate([[name, *table.columns], *_rows(table)]):
                for x, cell in enumerate(row):
                    (sheet.write_string if isinstance(cell, str) else sheet.write)(y, x, cell)


def _cell(part: object) -> object:
    """A tuple as a MATLAB cell array, with None as an empty matrix."""
    if not isinstance(part, tuple):
        return part
    cell = np.empty(len(part), object)
    for place, each in enumerate(part):
        cell[place] = np.zeros((0, 0)) if each is None else each
    return cell
