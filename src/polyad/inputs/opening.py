"""From what the user passes to a kind of data. All handling of input starts here."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from polyad.backend import Array, ArrayLike, is_array, is_recorded, is_split
from polyad.constraints.combined import Combined
from polyad.constraints.constraint import Constraint
from polyad.data.sharded import sharded
from polyad.inputs.arrays import split_like
from polyad.inputs.chunked import is_chunked, opened_chunks
from polyad.inputs.constraints import CONSTRAINTS
from polyad.inputs.dense import opened_dense
from polyad.inputs.labels import Labels, aligned, strip
from polyad.inputs.layout import check_shape
from polyad.inputs.losses import LOSSES
from polyad.inputs.options import Options
from polyad.inputs.sparse import is_sparse, opened_sparse
from polyad.inputs.tensor import Tensor, needs_dense
from polyad.losses.loss import Loss
from polyad.system.checks import whole_number


@contextmanager
def opened(
    x: ArrayLike,
    options: Options = Options(),  # noqa: B008 (it is immutable)
    *,
    remembered: str | None = None,
    labels: Labels | None = None,
    beside: Array | None = None,
    differentiable: bool = False,
    dense_for: str | None = None,
) -> Iterator[Tensor]:
    """Check and place `x`, and compute at its full precision within the block.

    `labels` are those of a bare `x`, and `remembered` is the `absent` of a model. Host data goes
    `beside` any array that is given. All but dense data is refused in the name of `dense_for`.
    """
    batch_dims = whole_number(options.batch_dims, "batch_dims", minimum=0)
    x, own = strip(x)
    labels, kind = own or labels, kind_of(x, dense_for is not None)
    mask = aligned(options.mask, labels, "mask")[0]
    weights = aligned(options.cell_weights, labels, "cell_weights")[0]
    if options.absent is not None and kind != "sparse":
        raise ValueError("absent is for sparse data, but x is not sparse. Mark its holes with NaN.")
    if kind == "sharded" and not dense_for:
        mask, weights = split_like(mask, x, "mask"), split_like(weights, x, "cell_weights")
        opening = opened_dense(x, batch_dims, mask, weights, beside, differentiable, False)
    elif kind == "dense":
        given = mask, weights, beside, options.init, options.constraints, options.loss
        may_move = not _binds_to_its_library(given)
        opening = opened_dense(x, batch_dims, mask, weights, beside, differentiable, may_move)
    elif dense_for:
        raise needs_dense(dense_for, kind)
    else:
        check_shape(tuple(x.shape), 0)
        extra = {"batch_dims": batch_dims or None, "cell_weights": weights}
        for name, value in (extra | ({"mask": mask} if kind == "sparse" else {})).items():
            if value is not None:
                raise ValueError(f"{name} cannot be used with {kind} data.")
        if kind == "sparse":
            absent = options.absent or ("missing" if remembered == "missing" else None)
            opening = opened_sparse(x, absent, beside)
        else:
            opening = opened_chunks(x, mask, beside)
    del x, mask, weights
    with opening as tensor:
        data = sharded(tensor.data) if kind == "sharded" else tensor.data
        yield tensor._replace(data=data, labels=labels)


def _binds_to_its_library(given: Any) -> bool:
    """Whether arguments hold a user's own code, or an array that is traced or has a gradient."""
    if given is None or isinstance(given, str):
        return False
    if isinstance(given, Constraint | Loss):
        return type(given) not in (*CONSTRAINTS.values(), *LOSSES.values())
    if is_array(given):
        return is_recorded(given)
    parts = given.values() if isinstance(given, dict) else given
    is_nested = isinstance(parts, Collection | Combined) and not hasattr(parts, "ndim")
    return is_nested and any(map(_binds_to_its_library, parts))


def kind_of(x: ArrayLike, must_be_dense: bool = False) -> str:
    """``"dense"``, ``"sparse"``, ``"chunked"`` or ``"sharded"``.

    A memory map can be dense, if it must. So can a traced array whose split is unknown.
    """
    if is_array(x) and is_split(x, if_unknown=not must_be_dense):
        return "sharded"
    if is_sparse(x):
        return "sparse"
    is_read_whole = must_be_dense and isinstance(x, np.ndarray)
    return "chunked" if is_chunked(x) and not is_read_whole else "dense"
