"""How far a model of any kind is from the observed cells."""

from typing import Any, NamedTuple

import numpy as np

from polyad.backend import ArrayLike, compiled, read
from polyad.data import Dense
from polyad.diagnostics.misfit import Misfit
from polyad.inputs.labels import Labels, by_entry
from polyad.inputs.losses import as_loss
from polyad.inputs.slices import slice_sums, split_rows
from polyad.inputs.tensor import Tensor
from polyad.kernels.arrays import precision
from polyad.losses.huber import DEVIATIONS
from polyad.models.given import Fitted, as_model, in_numpy, opened_for
from polyad.models.model import Model
from polyad.system.checks import Mode, mode_index

_LEAST_CHANCE = 1e-15  # of a residual, whose normal quantile would otherwise be infinite


def sse(
    model: object, x: ArrayLike, *, mask: ArrayLike = None, cell_weights: ArrayLike = None
) -> float:
    """The sum of squared errors, ‖x − model‖²."""
    (model := as_model(model))._check_subtractable()
    with opened_for(model, x, mask, cell_weights) as tensor:
        return Fitted.of(model, tensor).error() * tensor.norm() ** 2 * tensor.weight_scale()


def relative_sse(
    model: object, x: ArrayLike, *, mask: ArrayLike = None, cell_weights: ArrayLike = None
) -> float:
    """‖x − model‖² / ‖x‖².

    Examples
    --------
    >>> polyad.diagnostics.relative_sse(([1], [[[1], [0]], [[1], [0]]]), [[1, 0], [0, 1]])
    0.5
    """
    (model := as_model(model))._check_subtractable()
    with opened_for(model, x, mask, cell_weights) as tensor:
        return Fitted.of(model, tensor).error()


def explained_variance(
    model: object, x: ArrayLike, *, mask: ArrayLike = None, cell_weights: ArrayLike = None
) -> float:
    """1 − ‖x − model‖² / ‖x‖². The data is not centred first."""
    return 1 - relative_sse(model, x, mask=mask, cell_weights=cell_weights)


def slab_sse(
    model: object,
    x: ArrayLike,
    mode: Mode = 0,
    *,
    mask: ArrayLike = None,
    cell_weights: ArrayLike = None,
) -> Any:
    """The sum of squared errors of each slice of `mode`: an array, or with labels a Series.

    Under another loss it is the slice's deviance. A slice with no observed cell gets NaN.
    """
    model = as_model(model)
    with opened_for(model, x, mask, cell_weights) as tensor:
        found = slabs(model, tensor, mode)
    return by_entry(found.squares, found.labels, found.mode, "slab_sse")


def residuals(model: object, x: ArrayLike, *, mask: ArrayLike = None) -> Any:
    """``x − model`` in NumPy, in the model's order of modes, with NaN where `x` is missing.

    Under another loss it is `x` less the expected values. For PARAFAC2 it is a list of slices.
    """
    model = as_model(model)
    with opened_for(model, x, mask, dense_for="residuals") as tensor:
        misses = tensor.in_numpy() - in_numpy(as_loss(model.loss).mean(model._flat()._whole()))
    return list(split_rows(misses, model.heights)) if model.heights else misses


def standardized_residuals(
    model: object, x: ArrayLike, *, mask: ArrayLike = None, cell_weights: ArrayLike = None
) -> Any:
    """`residuals` on a scale where they are standard normal if the model and its loss are right.

    For counts and binary data they are randomised quantile residuals (Dunn and Smyth 1996), with a
    fixed seed. Otherwise they are the signed roots of the weighted loss, scaled to unit variance.
    """
    model = as_model(model)
    with opened_for(model, x, mask, cell_weights, "standardized_residuals") as tensor:
        values = standardized(model, tensor)
    return list(split_rows(values, model.heights)) if model.heights else values


def standardized(model: Model, tensor: Tensor) -> np.ndarray:
    """`standardized_residuals` of dense data, in one array."""
    from scipy.special import ndtri

    x, loss = tensor.in_numpy(), as_loss(model.loss)
    is_missing = np.isnan(x)
    if loss.has_unit_dispersion:
        below, up_to = loss.cumulative(x.astype(float), in_numpy(model._whole()))
        chances = below + (up_to - below) * np.random.default_rng(0).random(x.shape)
        return np.where(
            is_missing, np.nan, ndtri(np.clip(chances, _LEAST_CHANCE, 1 - _LEAST_CHANCE))
        )
    if threshold := loss.threshold_of_spikes:
        return np.asarray((x - in_numpy(model._whole())) * DEVIATIONS / threshold)
    values = read(_roots(Misfit.of(model, tensor)))
    size = np.linalg.norm(values) / np.sqrt(tensor.cells())
    return np.where(is_missing, np.nan, values / (size or 1))


class Slabs(NamedTuple):
    """The slices of one mode: their sums of squared errors or deviances, and their cells."""

    squares: np.ndarray
    cells: np.ndarray
    mode: int
    labels: Labels | None
    rounding: float
    """A sum of squares that is nothing more."""


def slabs(model: Model, tensor: Tensor, mode: Mode) -> Slabs:
    """`slab_sse`, bare."""
    is_stacked, misfit = bool(model.heights), Misfit.of(model, tensor)
    labels = model.labels if is_stacked else tensor.labels
    mode = mode_index(mode, len(model.shape), names=labels.names if labels else ())
    axis = int(mode == 2) if is_stacked else mode
    units = tensor.loss_unit(misfit.likelihood is None)
    squares, cells = misfit.slice_squares([axis])[0] * units, tensor.slice_cells(axis)
    if misfit.likelihood and misfit.likelihood.has_absent_zeros:  # which add next to nothing
        cells = np.maximum(read(tensor.data.slice_sums(1 + 0 * tensor.data.like, axis))[0], 1)
    if is_stacked and mode == 0:
        squares, cells = (slice_sums(by_row, model.heights) for by_row in (squares, cells))
    rounding = precision(tensor.data.squared_norm).eps ** 1.2 * misfit.null_squares() * units
    return Slabs(np.where(cells > 0, squares, np.nan), cells, mode, labels, rounding)


@compiled
def _roots(misfit: Misfit) -> Any:
    data = misfit.fitted.data
    return Dense.of(data, misfit.residuals([1] * len(data.axes))[0]).in_mode_order()[0, ...]
