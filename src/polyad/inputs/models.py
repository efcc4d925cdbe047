"""Models that come in as arguments: ours, another library's, or a plain pair."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from polyad.backend import Array, ArrayLike, detached, known, namespace
from polyad.constraints.combined import Combined
from polyad.data.hosvd import Bases
from polyad.engine.batch import Blocks
from polyad.inputs.arrays import as_floating, check_detached, following
from polyad.inputs.labels import matched_factors
from polyad.inputs.layout import Shape
from polyad.inputs.tensor import Tensor

Modes = Sequence[Combined]


def parts(model: Any, name: str) -> tuple[Any, list[Any]]:
    """The weights or core of a model, and its factors."""
    if hasattr(model, "factor_matrices"):  # pyttb
        return model.core.data if hasattr(model, "core") else model.weights, model.factor_matrices
    try:
        head, factors = model
        return head, list(factors)
    except (TypeError, ValueError) as error:
        raise TypeError(
            f"{name} must be a model that unpacks as (weights, factors) or (core, factors), "
            f"not {type(model).__name__}."
        ) from error


def cp_parts(model: object, tensor: Tensor, rank: int, modes: Modes) -> tuple[Array, Blocks]:
    """The weights ``(tensors, rank)`` and factors of a starting CP model, beside the data."""
    weights, _ = parts(model, "init")
    rows = factor_rows(model, tensor, [rank] * len(modes), modes)
    xp = namespace(tensor.data.squared_norm)
    for mode, constraint in enumerate(modes):
        if constraint.fixed and known(xp.any(xp.all(rows[mode] == 0, axis=2))):
            raise ValueError(f"The fixed factor for mode {mode} has a column of zeros. Remove it.")
    weights = np.ones(rank) if weights is None else weights
    return beside(weights, tensor, (rank,), "init's weights", start=True), rows


def factor_rows(model: object, tensor: Tensor, ranks: Sequence[int | None], modes: Modes) -> Bases:
    """The factors of a starting model in rows, beside the data. A free one may be None."""
    shape, fixed = tensor.data.shape, [mode.fixed for mode in modes]
    factors = matched_factors(model, parts(model, "init")[1], tensor.labels, fixed)
    if len(factors) != len(shape):
        raise ValueError(f"init has {len(factors)} factors, but x has {len(shape)} modes.")
    rows: list[Array | None] = []
    for mode, (factor, size, rank) in enumerate(zip(factors, shape, ranks, strict=True)):
        name = f"init's factor for mode {mode}"
        if factor is None and rank and modes[mode].fixed:
            raise ValueError(f"{name} is None, but that mode is fixed.")
        if factor is None or not rank:
            rows.append(None)
        else:
            rows.append(beside(factor, tensor, (size, rank), name, start=not fixed[mode]).mT)
    return tuple(rows)


def beside(part: ArrayLike, tensor: Tensor, shape: Shape, name: str, start: bool = False) -> Array:
    """A copy of one part of a model, checked, with a row for each tensor of the batch."""
    array = as_floating(part, name)
    if start:  # where a fit starts has no bearing on where it ends
        array = detached(array)
    check_detached(array, name)
    array = following(array, tensor.data.like, name)
    xp, batched = namespace(array), (*tensor.scaling.batch_shape, *shape)
    if (own := tuple(array.shape)) not in (shape, batched):
        raise ValueError(f"{name} has shape {own}, but the data and the rank call for {batched}.")
    if known(~xp.all(xp.isfinite(array))):
        raise ValueError(f"{name} holds NaN or infinite values.")
    return xp.reshape(xp.broadcast_to(array, batched), (-1, *shape)) * 1
