"""pandas indexes as plain JSON, and back."""

from datetime import date, datetime, time
from typing import Any

import numpy as np

from polyad.inputs.labels import Labels
from polyad.system import extras

_MOMENTS: dict[str, Any] = {"datetime": datetime, "date": date, "time": time}
_FIELDS = "year", "month", "day", "hour", "minute", "second", "microsecond"


def encoded(labels: Labels) -> list[dict[str, Any]]:
    """An entry for each axis."""
    pairs = zip(labels.names, labels.indexes, strict=True)
    return [{"mode": _plain(name), **_from_index(index)} for name, index in pairs]


def decoded(axes: list[dict[str, Any]]) -> Labels:
    """The labels that `encoded` describes."""
    return Labels(tuple(_object(axis["mode"]) for axis in axes), tuple(map(_to_index, axes)))


def _from_index(index: Any) -> dict[str, Any]:
    pd, entry = extras.pandas(), {"name": _plain(index.name), "dtype": str(index.dtype)}
    if isinstance(index, pd.MultiIndex):
        levels = [_from_index(index.get_level_values(k)) for k in range(index.nlevels)]
        return entry | {"levels": levels}
    if isinstance(index, pd.CategoricalIndex):
        kinds = {"categories": _from_index(index.categories), "ordered": bool(index.ordered)}
        return entry | kinds | {"codes": index.codes.tolist()}
    if isinstance(index, pd.IntervalIndex):
        ends = [_from_index(index.left), _from_index(index.right)]
        return entry | {"ends": ends, "closed": index.closed}
    if isinstance(index, pd.DatetimeIndex | pd.TimedeltaIndex | pd.PeriodIndex):
        return entry | {"ticks": index.asi8.tolist()}
    if extras.is_instance(index, "xarray", "CFTimeIndex"):
        entry["dtype"] = "cftime"
    return entry | {"values": [None if label is pd.NA else _plain(label) for label in index]}


def _to_index(entry: dict[str, Any]) -> Any:
    pd, dtype = extras.pandas(), entry["dtype"]
    if "levels" in entry:
        return pd.MultiIndex.from_arrays(list(map(_to_index, entry["levels"])))
    if dtype == "cftime":
        dates = list(map(_object, entry["values"]))
        return extras.need("xarray", "files").CFTimeIndex(dates, name=_object(entry["name"]))
    if "codes" in entry:
        categories = _to_index(entry["categories"])
        values = pd.Categorical.from_codes(entry["codes"], categories, entry["ordered"])
    elif "ends" in entry:
        values = pd.IntervalIndex.from_arrays(*map(_to_index, entry["ends"]), entry["closed"])
    elif dtype.startswith("period"):
        values = pd.PeriodIndex.from_ordinals(entry["ticks"], freq=pd.PeriodDtype(dtype).freq)
    elif "ticks" in entry:
        values = pd.Index(np.array(entry["ticks"], np.int64), dtype=dtype)
    else:
        values = pd.Index(list(map(_object, entry["values"])), dtype=dtype, tupleize_cols=False)
    return pd.Index(values, name=_object(entry["name"]), tupleize_cols=False)


def _plain(label: Any) -> Any:
    label = label.item() if isinstance(label, np.generic) else label
    if label is None or isinstance(label, str | int | float):
        return label
    if isinstance(label, tuple):
        return list(map(_plain, label))
    if isinstance(label, bytes):
        return {"bytes": label.hex()}
    if extras.is_instance(label, "cftime", "datetime"):
        fields = (getattr(label, field) for field in _FIELDS)
        return {"cftime": [label.calendar, label.has_year_zero, *fields]}
    for name, kind in _MOMENTS.items():
        if isinstance(label, kind):
            return {name: label.isoformat()}
    raise TypeError(
        f"The label {label!r} is of type {type(label).__name__}, which cannot be saved without "
        "pickle. Convert such labels to text, numbers or dates."
    )


def _object(plain: Any) -> Any:
    if isinstance(plain, dict):
        [(name, text)] = plain.items()
        if name == "cftime":
            return _calendar_date(*text)
        return bytes.fromhex(text) if name == "bytes" else _MOMENTS[name].fromisoformat(text)
    return tuple(map(_object, plain)) if isinstance(plain, list) else plain


def _calendar_date(calendar: str, has_year_zero: bool, *fields: int) -> Any:
    # Decoding gives the calendar's own class, from which xarray learns to read dates in text.
    decode = extras.need("cftime", "files").num2date
    kind = type(decode(0, "days since 2000-01-01", calendar))
    return kind(*fields, has_year_zero=has_year_zero)
