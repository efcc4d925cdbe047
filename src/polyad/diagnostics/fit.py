"""How far a model of any kind is from the observed cells."""

from typing import Any

import numpy as np

from polyad.backend import Array, compiled
from polyad.inputs.labels import by_entry
from polyad.inputs.tensor import Tensor
from polyad.models.given import Fitted, as_model, in_numpy, opened_for


def sse(model: Any, x: Any, *, mask: Any = None) -> float:
    """The sum of squared errors, ‖x − model‖²."""
    model = as_model(model)
    with opened_for(model, x, mask) as tensor:
        return Fitted.of(model, tensor).error() * tensor.norm() ** 2


def relative_sse(model: Any, x: Any, *, mask: Any = None) -> float:
    """‖x − model‖² / ‖x‖².

    Examples
    --------
    >>> polyad.diagnostics.relative_sse(([1], [[[1], [0]], [[1], [0]]]), [[1, 0], [0, 1]])
    0.5
    """
    model = as_model(model)
    with opened_for(model, x, mask) as tensor:
        return Fitted.of(model, tensor).error()


def explained_variance(model: Any, x: Any, *, mask: Any = None) -> float:
    """1 − ‖x − model‖² / ‖x‖². The data is not centred first."""
    return 1 - relative_sse(model, x, mask=mask)


def slab_sse(model: Any, x: Any, mode: Any = 0, *, mask: Any = None) -> Any:
    """The sum of squared errors of each slice of `mode`: an array, or with labels a Series.

    A slice with no observed cell gets NaN.
    """
    model = as_model(model)
    with opened_for(model, x, mask) as tensor:
        mode = tensor.mode(mode)
        squares = slice_squares(Fitted.of(model, tensor), tensor, mode)
        return by_entry(squares, tensor.labels, mode, "slab_sse")


def residuals(model: Any, x: Any, *, mask: Any = None) -> np.ndarray:
    """``x − model`` in NumPy, in the model's order of modes, with NaN where `x` is missing."""
    model = as_model(model)
    with opened_for(model, x, mask, any_kind=False) as tensor:
        return np.asarray(tensor.in_numpy() - in_numpy(model._whole()))


def slice_squares(fitted: Fitted, tensor: Tensor, mode: int) -> np.ndarray:
    """`slab_sse`, bare."""
    squares: np.ndarray = in_numpy(_slice_squares(fitted, (mode,))[0]) * tensor.scale() ** 2
    return np.where(tensor.slice_cells(mode) > 0, squares, np.nan)


def slice_variances(fitted: Fitted, tensor: Tensor) -> list[np.ndarray]:
    """For each mode, each slice's mean squared error, with any cell weights, in solvers' units."""
    modes = tuple(range(len(fitted.rows)))
    pairs = zip(modes, _slice_squares(fitted, modes), strict=True)
    return [in_numpy(sums) / np.maximum(tensor.slice_cells(mode), 1) for mode, sums in pairs]


@compiled
def _slice_squares(fitted: Fitted, modes: tuple[int, ...]) -> tuple[Array, ...]:
    return tuple(sums[0, :] for sums in fitted.data.slice_squares(*fitted[1:], modes))
