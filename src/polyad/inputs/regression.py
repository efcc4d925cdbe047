"""The predictors, responses and groups of a regression, whose samples are along the first mode."""

from typing import Any

import numpy as np

from polyad.backend import Array, ArrayLike, backend_of, known, namespace, read
from polyad.inputs.arrays import as_array, as_floating, following, without_gradient
from polyad.inputs.dense import as_boolean
from polyad.inputs.labels import Labels, aligned, is_numbered, rearranged_with
from polyad.inputs.layout import INFINITE, check_shape
from polyad.inputs.opening import kind_of
from polyad.inputs.tensor import needs_dense
from polyad.kernels.arrays import precision, send
from polyad.system import extras
from polyad.system.checks import whole_number
from polyad.system.extras import is_instance


def predictors(
    x: ArrayLike, mask: ArrayLike, name: str, like: Labels | None = None
) -> tuple[Array, Labels | None]:
    """Real values with NaN in their holes, in the order of any labels that they must be `like`."""
    values, labels, (mask, _) = rearranged_with(x, like, name, mask, None, [0])
    if (kind := kind_of(values, must_be_dense=True)) != "dense":
        raise needs_dense("N-PLS", kind)
    if np.ma.is_masked(values):
        values = np.where(values.mask, np.nan, values.data)
    values = as_array(without_gradient(values), name)
    check_shape(tuple(values.shape), 0)
    if precision(values).is_complex:
        raise ValueError(f"N-PLS needs real data, but {name} is complex.")
    with backend_of(values).precision(values):
        xp = namespace(values)
        if mask is not None:
            seen = read(as_boolean(aligned(mask, labels, "mask")[0]))
            values = xp.where(send(np.broadcast_to(seen, values.shape), values), values, xp.nan)
        if known(xp.any(xp.isinf(values))):
            raise ValueError(INFINITE)
    return values, labels


def responses(y: ArrayLike, x: Array, labels: Labels | None) -> tuple[Array, Any]:
    """Their values beside `x` and in its order of samples, and their names if `x` has labels."""
    y = _in_order(y, labels, "y")
    values = as_floating(without_gradient(y.to_numpy() if _is_table(y) else y), "y")
    if values.ndim not in (1, 2) or values.shape[0] != x.shape[0] or 0 in values.shape:
        raise ValueError(
            f"y has shape {tuple(values.shape)}. It needs a value, or a row of them, for each of "
            f"the {x.shape[0]} samples along the first mode of x."
        )
    if precision(values).is_complex:
        raise ValueError("N-PLS needs real data, but y is complex.")
    if (lacking := np.nonzero(~np.isfinite(read(values)))[0]).size:
        raise ValueError(
            f"y is missing or infinite for sample {lacking[0]}. Leave such samples out."
        )
    names = range(values.shape[1]) if values.ndim == 2 else [getattr(y, "name", None) or "y"]
    index = labels and extras.pandas().Index(getattr(y, "columns", names), tupleize_cols=False)
    with backend_of(x).precision(x):
        return following(values, x, "y"), index


def dealt_into_folds(
    groups: ArrayLike, folds: int, count: int, labels: Labels | None, rng: np.random.Generator
) -> np.ndarray:
    """Each sample's fold. A group stays together, and there are no more folds than groups."""
    own = np.arange(count) if groups is None else np.asarray(_in_order(groups, labels, "groups"))
    if own.shape != (count,):
        raise ValueError(
            f"groups has shape {own.shape}. It needs a label for each of {count} samples."
        )
    distinct, codes = np.unique(
        own.astype(str) if own.dtype == object else own, return_inverse=True
    )
    if len(distinct) < 2:
        raise ValueError(
            "Cross-validation needs two or more groups. Give rank as a number instead."
        )
    return np.asarray(rng.permutation(len(distinct))[codes] % whole_number(folds, "folds", 2))


def _is_table(x: object) -> bool:
    return is_instance(x, "pandas", "Series") or is_instance(x, "pandas", "DataFrame")


def _in_order(table: Any, labels: Labels | None, name: str) -> Any:
    """A value for each sample, matched by label unless either side is merely numbered."""
    if is_instance(table, "xarray", "DataArray") and table.ndim in (1, 2):
        is_turned = labels and table.dims[-1] == labels.names[0]
        table = (table.T if is_turned else table).to_pandas()
    if labels is None or not _is_table(table) or table.index.equals(wanted := labels.indexes[0]):
        return table
    is_counted = is_numbered(table.index) or is_numbered(wanted)
    if table.index.is_unique and wanted.isin(table.index).all():
        if is_counted and len(table) == len(wanted):
            raise ValueError(
                f"{name} has the samples' numbers in another order than x, and one of the two is "
                f"only a default index. Reindex {name} to match by label, or pass it as an array."
            )
        return table.loc[wanted]
    if is_counted:
        return table
    raise ValueError(f"{name} lacks some of the samples of x, or repeats them. Reindex it.")
