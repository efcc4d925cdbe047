"""The names and coordinates of xarray and pandas data. Neither library is imported for this."""

import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from polyad.backend import Array, backend_of
from polyad.system import extras
from polyad.system.extras import is_instance
from polyad.system.memory import check_memory

Axes = Sequence[int]


@dataclass(frozen=True, eq=False)
class Labels:
    """A name and a pandas index for each axis."""

    names: tuple[Any, ...]
    indexes: tuple[Any, ...]

    @classmethod
    def numbered(cls, shape: Sequence[int]) -> "Labels":
        """Labels for a tensor that has none."""
        names = tuple(f"mode {mode}" for mode in range(len(shape)))
        index = extras.pandas().RangeIndex
        return cls(names, tuple(index(n, name=name) for n, name in zip(shape, names, strict=True)))

    def describe(self, axis: int, entries: np.ndarray) -> str:
        """Some entries of an axis, for a message."""
        return f"{self.indexes[axis][entries].tolist()} of mode {self.names[axis]!r}"

    def axis(self, axis: int) -> tuple[Any, Any]:
        """The index and the name of an axis."""
        return self.indexes[axis], self.names[axis]

    def taken(self, axis: int, entries: np.ndarray) -> "Labels":
        """The labels with only some entries of an axis."""
        indexes = (index[entries] if a == axis else index for a, index in enumerate(self.indexes))
        return Labels(self.names, tuple(indexes))

    def frame(self, axis: int, values: np.ndarray) -> Any:
        """A factor as a DataFrame, with a row for each coordinate."""
        pd = sys.modules["pandas"]
        columns = pd.RangeIndex(values.shape[1], name="component")
        return pd.DataFrame(values, index=self.indexes[axis], columns=columns, copy=True)


Stripped = tuple[Array, Labels | None]


def is_numbered(index: Any) -> bool:
    """Whether an index is the default one, which only counts from 0."""
    is_range = isinstance(index, range) or is_instance(index, "pandas", "RangeIndex")
    return is_range and (index.start, index.step) == (0, 1)


def strip(x: Any) -> Stripped:
    """The bare array of `x`, and its labels if it has any."""
    if is_instance(x, "xarray", "Dataset"):
        raise TypeError(f"x is a Dataset. Pick one of its variables, {list(x.data_vars)}.")
    if is_instance(x, "xarray", "DataArray"):
        found = {name: x.get_index(name) for name in x.dims}
        indexes = (found[n].rename(n) if found[n].nlevels == 1 else found[n] for n in x.dims)
        return x.data, Labels(x.dims, tuple(indexes))
    if is_instance(x, "pandas", "DataFrame") and x.index.nlevels == x.columns.nlevels == 1:
        names = x.index.name or "index", x.columns.name or "columns"
        names = names if names[0] != names[1] else ("index", "columns")
        return _numbers(x), Labels(names, (x.index, x.columns))
    if is_instance(x, "pandas", "DataFrame"):
        x = x.stack(list(range(x.columns.nlevels)))
    if is_instance(x, "pandas", "Series") and x.index.nlevels > 1:
        return _from_long(x)
    return x, None


def aligned(x: Any, labels: Labels | None, name: str, free_axes: Axes = ()) -> Stripped:
    """`strip`, with axes and coordinates put in the order of `labels`, where both have labels.

    `x` may lack axes, along which it then broadcasts. `free_axes` keep their own coordinates.
    """
    return rearranged(*strip(x), labels, name, free_axes)


def rearranged(
    values: Array, own: Labels | None, labels: Labels | None, name: str, free_axes: Axes = ()
) -> Stripped:
    """`aligned`, for values that are already apart from their `own` labels."""
    if own is None or labels is None or values is None:
        return values, own
    if unknown := [axis for axis in own.names if axis not in labels.names]:
        raise ValueError(f"{name} has a mode {unknown[0]!r}, which is not one of {labels.names}.")
    indexes, shape = list(labels.indexes), [1] * len(labels.names)
    for axis in free_axes:  # a single sample, unless its axis turns up
        indexes[axis] = sys.modules["pandas"].RangeIndex(1, name=labels.names[axis])
    for position, (axis_name, index) in enumerate(zip(own.names, own.indexes, strict=True)):
        axis = labels.names.index(axis_name)
        if axis in free_axes:
            indexes[axis] = index
        elif not index.equals(indexes[axis]):
            places = index.get_indexer(indexes[axis]) if index.is_unique else np.array([-1])
            if places.min() < 0:
                raise ValueError(
                    f"{name} lacks some coordinates of mode {axis_name!r}, or repeats them. "
                    "Reindex it: coordinates that it has no values for may hold NaN."
                )
            values = values[(*[slice(None)] * position, places)]
        shape[axis] = len(indexes[axis])
    order = np.argsort([labels.names.index(axis_name) for axis_name in own.names]).tolist()
    return values.transpose(order).reshape(shape), Labels(labels.names, tuple(indexes))


def rearranged_with(
    x: Any, labels: Labels | None, name: str, mask: Any, cell_weights: Any, free_axes: Axes = ()
) -> tuple[Any, Labels | None, tuple[Any, Any]]:
    """`aligned`, and the mask and weights. Bare ones are laid out like `x`, and move as it does."""
    x, own = strip(x)

    def moved(cells: Any, name: str) -> Any:
        if own is None or labels is None or cells is None or strip(cells)[1] is not None:
            return cells
        return rearranged(np.broadcast_to(cells, x.shape), own, labels, name, free_axes)[0]

    cells = moved(mask, "mask"), moved(cell_weights, "cell_weights")
    return *rearranged(x, own, labels, name, free_axes), cells


def labels_of_factors(factors: Sequence[Any]) -> Labels | None:
    """The labels of factors that are all DataFrames, as TLViz makes them."""
    if not factors or not all(is_instance(factor, "pandas", "DataFrame") for factor in factors):
        return None
    names = tuple(factor.index.name for factor in factors)
    if None in names or len(set(names)) < len(names):
        return None
    return Labels(names, tuple(factor.index for factor in factors))


def by_entry(values: np.ndarray, labels: Labels | None, axis: int, name: str) -> Any:
    """A value for each entry of an axis: bare, or with labels a Series."""
    return values if labels is None else labels.frame(axis, values[:, None])[0].rename(name)


def matched_factors(
    model: object,
    factors: list[Any],
    labels: Labels | None,
    fixed: Sequence[bool],
    who: str = "The fixed factor",
) -> list[Any]:
    """A starting model's factors, in the order of the data's modes and coordinates.

    A free factor with other coordinates is only a start, and is taken as it is.
    """
    own: Labels | None = getattr(model, "labels", None)
    order = len(fixed)
    if labels is None or len(factors) != order:
        return factors
    indexes = [f.index if is_instance(f, "pandas", "DataFrame") else None for f in factors]
    indexes = indexes if own is None else list(own.indexes[-order:])
    names = [getattr(i, "name", None) for i in indexes] if own is None else list(own.names[-order:])
    wanted = labels.names[-order:]
    sources = map(names.index, wanted) if set(names) == set(wanted) else range(order)
    matched, targets = [], labels.indexes[-order:]
    for name, target, source, held in zip(wanted, targets, sources, fixed, strict=True):
        factor, index = strip(factors[source])[0], indexes[source]
        if factor is not None and index is not None and not index.equals(target):
            if index.is_unique and (places := index.get_indexer(target)).min() >= 0:
                factor = factor[..., places, :]
            elif held and not (index.name is None and index.tolist() == list(range(len(index)))):
                raise ValueError(f"{who} of mode {name!r} lacks some of its coordinates.")
        matched.append(factor)
    return matched


def relabelled(values: Array, labels: Labels | None, like: Any) -> Any:
    """`values` with `labels`, in the same kind of container as `like`."""
    if labels is None:
        return values
    values, pd = backend_of(values).to_host(values), sys.modules["pandas"]
    if is_instance(like, "xarray", "DataArray"):
        coords = dict(zip(labels.names, labels.indexes, strict=True))
        if like.dims == labels.names and all(like.get_index(n).equals(coords[n]) for n in coords):
            return like.copy(data=values)
        return type(like)(values, coords, labels.names)
    if is_instance(like, "pandas", "DataFrame") and values.ndim == 2:
        return pd.DataFrame(values, *labels.indexes)
    return pd.Series(values.ravel(), pd.MultiIndex.from_product(labels.indexes, names=labels.names))


def _from_long(series: Any) -> tuple[np.ndarray, Labels]:
    """A tensor with a mode for each level of the index. Absent cells are missing."""
    index = series.index.remove_unused_levels()
    if not index.is_unique:
        raise ValueError(f"x has more than one value for the cell {index[index.duplicated()][0]}.")
    if min(codes.min(initial=0) for codes in index.codes) < 0:
        raise ValueError("x has NaN in its index. Every value needs a label in every mode.")
    numbers = _numbers(series)
    check_memory(math.prod(index.levshape) * 8, f"x as a tensor of shape {index.levshape}")
    values = np.full(index.levshape, np.nan, np.result_type(numbers.dtype, np.float32))
    values[tuple(index.codes)] = numbers
    names = tuple(f"level_{k}" if name is None else name for k, name in enumerate(index.names))
    return values, Labels(names, tuple(index.levels))


def _numbers(table: Any) -> np.ndarray:
    values: np.ndarray = table.to_numpy()
    if values.dtype.kind in "fc":
        return values
    try:
        return np.asarray(table.to_numpy(dtype=float, na_value=np.nan))
    except (TypeError, ValueError) as error:
        advice = "Move labels into its index."
        raise TypeError(f"x must hold only numbers ({error}). {advice}") from error
