"""Models that come in as arguments: ours, another library's, or a plain pair."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from polyad.backend import Array, is_traced, namespace, read
from polyad.inputs.arrays import following
from polyad.inputs.tensor import Tensor
from polyad.solvers.cp.components import Factors
from polyad.solvers.tucker.hosvd import Bases, Ranks

_NAMED_STARTS = ("auto", "random", "svd")


def named_start(init: Any) -> str | None:
    """The name of a kind of start, or None if `init` is to be read as a model."""
    if not isinstance(init, str):
        return None
    if init not in _NAMED_STARTS:
        raise ValueError(f"init must be 'auto', 'random', 'svd' or a model, not {init!r}.")
    return init


def parts(model: Any, name: str) -> tuple[Any, list[Any]]:
    """The weights or core of a model, and its factors."""
    try:
        head, factors = model
        return head, list(factors)
    except (TypeError, ValueError) as error:
        raise TypeError(
            f"{name} must be a model that unpacks as (weights, factors) or (core, factors), "
            f"not {type(model).__name__}."
        ) from error


def cp_start(init: Any, tensor: Tensor, rank: int) -> tuple[Array, Factors]:
    """The weights ``(tensors, rank)`` and factors of a starting CP model, beside the data."""
    weights, factors = parts(init, "init")
    rows = _rows(factors, tensor, [rank] * len(tensor.data.shape))
    weights = np.ones(rank) if weights is None else weights
    return _beside(weights, tensor, (rank,), "init's weights"), tuple(rows)


def tucker_start(init: Any, tensor: Tensor, ranks: Ranks) -> Bases:
    """The factors of a starting Tucker model, beside the data."""
    return tuple(_rows(parts(init, "init")[1], tensor, ranks))


def _rows(factors: list[Any], tensor: Tensor, ranks: Sequence[int | None]) -> list[Array]:
    shape = tensor.data.shape
    if len(factors) != len(shape):
        raise ValueError(f"init has {len(factors)} factors, but x has {len(shape)} modes.")
    return [
        rank and _beside(factor, tensor, (size, rank), f"init's factor for mode {mode}").mT
        for mode, (factor, size, rank) in enumerate(zip(factors, shape, ranks, strict=True))
    ]


def _beside(part: Any, tensor: Tensor, shape: tuple[int, ...], name: str) -> Array:
    """One part of a model, checked, with a row for each tensor of the batch."""
    if part is None:
        raise ValueError(f"{name} is None, but must have shape {shape}.")
    array = following(part, tensor.data.values, name)
    xp, batched = namespace(array), (*tensor.batch_shape, *shape)
    if tuple(array.shape) not in (shape, batched):
        raise ValueError(
            f"{name} has shape {tuple(array.shape)}, but the data and the rank call for {batched}."
        )
    finite = xp.all(xp.isfinite(array))
    if not is_traced(finite) and not read(finite):
        raise ValueError(f"{name} holds NaN or infinite values.")
    return xp.reshape(xp.broadcast_to(array, batched), (-1, *shape))
