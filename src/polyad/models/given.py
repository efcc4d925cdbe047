"""Any library's model as one of ours, and a model beside the data that it is judged on."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

import numpy as np

from polyad.backend import Array, ArrayLike, compiled, detached, map_arrays, read
from polyad.data import Data
from polyad.inputs.arrays import as_floating, without_gradient
from polyad.inputs.labels import labels_of_factors, rearranged_with
from polyad.inputs.layout import laid_out
from polyad.inputs.models import beside, parts
from polyad.inputs.opening import opened
from polyad.inputs.slices import opened_stack, stacked_like
from polyad.inputs.tensor import Scaling, Tensor
from polyad.models.cp import CP
from polyad.models.model import Model
from polyad.models.parafac2 import PARAFAC2
from polyad.models.tucker import Tucker

M = TypeVar("M", bound=Model)


def as_model(model: Any, name: str = "model") -> Model:
    """One tensor's model, from ours, TensorLy's, TLViz's, pyttb's or a plain pair."""
    if hasattr(model, "projections") or (isinstance(model, tuple | list) and len(model) == 3):
        model = model if isinstance(model, Model) else PARAFAC2(*model)
    if not isinstance(model, Model):
        head, factors = parts(model, name)
        is_cp = head is None or as_floating(head, name).ndim == 1
        model = (CP if is_cp else Tucker)(head, factors, labels=labels_of_factors(factors))
    if model.batch_shape:
        raise ValueError(f"{name} holds a batch of models, {model.batch_shape}. Pass one of them.")
    arrays = detached(tuple(getattr(model, part) for part in model._parts))
    checked: Model = model._with(**dict(zip(model._parts, arrays, strict=True)))
    return checked


def as_cp(model: object, name: str = "model") -> CP:
    """`as_model`, for what only a CP model has."""
    return of_kind(as_model(model, name), CP, name)


def of_kind(model: object, kind: type[M], name: str) -> M:
    """`model`, which must be of this kind."""
    if not isinstance(model, kind):
        raise TypeError(f"{name} must be a {kind.__name__} model, not {type(model).__name__}.")
    return model


def as_components(model: object, name: str = "model") -> CP:
    """`as_cp`, where a PARAFAC2 model may stand in with its profiles one below the other."""
    model = as_model(model, name)
    if not isinstance(model, PARAFAC2):
        return as_cp(model, name)
    return CP._of(weights=model.weights, factors=tuple(model.loadings()), labels=model.labels)


@contextmanager
def opened_as_cp(
    model: object, x: ArrayLike, mask: ArrayLike = None, cell_weights: ArrayLike = None
) -> Iterator[tuple[CP, Tensor]]:
    """A CP model and its data. For PARAFAC2 those are its factors and its projected slices."""
    model = as_model(model)
    if isinstance(model, PARAFAC2):
        with opened_for(model, x, mask, cell_weights) as stack:
            x, mask, cell_weights = model._projected(stack), None, None
        model = CP._of(weights=model.weights, factors=model.factors)
    with opened_for(model := as_cp(model), x, mask, cell_weights) as tensor:
        yield model, tensor


def in_numpy(array: Array) -> Array:
    """A model's array on the host, in double precision."""
    values: np.ndarray = read(array)
    return values.astype(np.result_type(values.dtype, np.float64))


class Fitted(NamedTuple):
    """A model in the units and layout of the data. A CP model has no core."""

    data: Data
    core: Array | None
    rows: tuple[Array, ...]

    @classmethod
    def of(cls, model: Model, tensor: Tensor) -> "Fitted":
        """`model` beside a tensor of its own shape."""
        head, factors = model._flat()._plain()
        head, *columns = (
            None if part is None else beside(part, tensor, tuple(part.shape), "The model")
            for part in (head, *factors)
        )
        return cls(tensor.data, *_scaled(head, tuple(columns), tensor.data.axes, tensor.scaling))

    def error(self) -> float:
        """‖x − model‖² / ‖x‖², with any cell weights."""
        return float(read(_error(self))[0])


@contextmanager
def opened_for(
    model: Model,
    x: ArrayLike,
    mask: ArrayLike = None,
    cell_weights: ArrayLike = None,
    dense_for: str | None = None,
) -> Iterator[Tensor]:
    """`x` as data that matches `model` cell for cell. Slices are stacked into a matrix."""
    if isinstance(model, PARAFAC2):
        stack = stacked_like(x, "x", model.heights, model.shape[2], model.labels)
        stack = stack._replace(values=without_gradient(stack.values))
        with opened_stack(
            stack, model._options(mask, cell_weights), model.weights, dense_for
        ) as own:
            yield own
        return
    sizes = dict(getattr(x, "sizes", {}))
    for name, size in zip(model.names, model.shape, strict=False):
        if (own := sizes.get(name, size)) != size:  # matching would drop entries without a word
            raise ValueError(f"Mode {name!r} has {own} entries in x and {size} in the model.")
    x, labels, cells = rearranged_with(x, model.labels, "x", mask, cell_weights)
    where = {"labels": labels or model.labels, "beside": model._like(), "remembered": model.absent}
    with opened(
        without_gradient(x), model._options(*cells), **where, dense_for=dense_for
    ) as tensor:
        if tensor.data.shape != model.shape:
            raise ValueError(f"x has shape {tensor.data.shape}, but the model has {model.shape}.")
        yield tensor


@compiled
def _scaled(
    head: Array, columns: tuple[Array, ...], axes: tuple[int, ...], scaling: Scaling
) -> tuple[Array | None, tuple[Array, ...]]:
    rows = map_arrays(lambda factor: factor.mT, columns)
    head = head if scaling.scale is None else head / scaling.scale[0]
    if head.ndim == 2:
        return None, (rows[0] * head[..., None], *rows[1:])
    return laid_out(head, axes), rows


@compiled
def _error(fitted: Fitted) -> Array:
    data, core, rows = fitted
    return data.relative(data.residual(core, rows))
