"""Arrays of SciPy, pydata/sparse and PyTorch that hold only some of their cells."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import numpy as np

from polyad.backend import Array, ArrayLike, backend_of, is_array, namespace, read
from polyad.data import Data
from polyad.data.sparse import Cells, Sparse
from polyad.inputs.arrays import as_floating, check_detached, host_data_beside
from polyad.inputs.layout import finite_in_safe_range, sum_of_squares
from polyad.inputs.tensor import Scaling, Tensor
from polyad.kernels.arrays import send
from polyad.system.checks import one_of
from polyad.system.extras import is_instance

_KINDS = ("scipy.sparse", "sparray"), ("scipy.sparse", "spmatrix"), ("sparse", "SparseArray")


def is_sparse(x: ArrayLike) -> bool:
    """Whether `x` holds only some of its cells."""
    if any(is_instance(x, *kind) for kind in _KINDS):
        return True
    return is_array(x) and backend_of(x).stored_cells(x) is not None


@contextmanager
def opened_sparse(x: ArrayLike, absent: str | None, beside: Array | None) -> Iterator[Tensor]:
    """`x` as data, with its values where they are to be fitted."""
    if is_instance(x, *_KINDS[2]):
        x = x.asformat("coo")
    elif not is_array(x):
        # Summing sorts every cell, and converting forgets that there is no need.
        is_summed, x = getattr(x, "has_canonical_format", False), x.tocoo(copy=False)
        if not is_summed:
            (x := x.copy()).sum_duplicates()
    stored = (list(x.coords), x.data) if hasattr(x, "coords") else backend_of(x).stored_cells(x)
    indices, values = stored or ([], x)
    check_detached(values := as_floating(values, "x"), "A sparse x")
    values = host_data_beside(values, beside) if isinstance(values, np.ndarray) else values
    with backend_of(values).precision(values), backend_of(values).sparse_context(values):
        data, scale = _as_data(indices, values, tuple(x.shape), getattr(x, "fill_value", 0), absent)
        del x, indices, values
        absent = "zero" if data.is_complete else "missing"
        yield Tensor(data, Scaling(scale, None, ()), None, absent=absent)


def sparse_rows(named: Mapping[str, ArrayLike]) -> tuple[ArrayLike, Array | None]:
    """Arrays of any library as the rows of one of SciPy's, and any array beside which they were."""
    from scipy import sparse

    matrices, beside = [], None
    for name, x in named.items():
        if getattr(x, "fill_value", 0) != 0:
            raise ValueError(f"{name} has the fill value {x.fill_value}, and sparse slices need 0.")
        x, own = in_scipy(x, name)
        beside = beside if own is None else own
        matrices.append(sparse.csr_array(x if x.ndim == 2 else x.reshape(-1, x.shape[-1])))
        if np.isnan(matrices[-1].data).any():
            raise ValueError(f"{name} holds NaN, but sparse slices cannot have missing cells.")
    return sparse.vstack(matrices, format="csr"), beside


def in_scipy(x: ArrayLike, name: str) -> tuple[ArrayLike, Array | None]:
    """Any library's sparse array as SciPy's, or a dense one as NumPy's; and any values it had."""
    from scipy.sparse import coo_array

    if is_instance(x, *_KINDS[2]):
        return coo_array(((x := x.asformat("coo")).data, tuple(x.coords)), x.shape), None
    if is_array(x) and (stored := backend_of(x).stored_cells(x)):
        check_detached(values := as_floating(stored[1], name), "A sparse x")
        return coo_array((read(values), tuple(map(read, stored[0]))), tuple(x.shape)), values
    return read(x) if is_array(x) else x, None


def _as_data(
    indices: list[Array], values: Array, shape: tuple[int, ...], fill: float, absent: str | None
) -> tuple[Data, Array | None]:
    """The kind of data for these distinct cells, and what their values were divided by."""
    xp = namespace(values)
    if fill != 0 and fill == fill:
        raise ValueError(f"x has the fill value {fill}. Absent cells must be 0 or NaN.")
    if max(shape) >= 2**31:
        raise ValueError(f"x has shape {shape}, and a mode may have up to 2³¹ entries.")
    absent = absent or ("zero" if fill == 0 else "missing")
    are_missing = one_of(absent, "absent", ("zero", "missing")) == "missing"
    if read(xp.any(holes := xp.isnan(values))):
        if not are_missing:
            raise ValueError(
                "x is sparse and holds NaN, but missing cells cannot be mixed with absent zeros. "
                "Store every observed cell, zeros too, and pass absent='missing'."
            )
        seen = ~read(holes)
        values, indices = send(read(values)[seen], values), [read(index)[seen] for index in indices]
    if not math.prod(values.shape):
        if are_missing:
            raise ValueError("Every cell of x is missing: it stores none, and absent='missing'.")
        values, indices = send(np.zeros(1, read(values).dtype), values), [np.zeros(1)] * len(shape)
    values, squares, scale = finite_in_safe_range(values[None, :], sum_of_squares(values[None, :]))
    cells = Cells(values, tuple(_index(index, values) for index in indices), shape)
    data = Sparse(cells, tuple(range(len(indices))), squares)
    return data.with_values(values, xp.ones_like(values)) if are_missing else data, scale


def _index(index: Array, values: Array) -> Array:
    if isinstance(index, np.ndarray):
        return send(index.astype(np.int32, copy=False)[None, :], values)
    xp = namespace(index)
    return xp.astype(index, xp.int32)[None, :]
