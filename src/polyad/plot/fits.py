"""Plots of how a model fits: its residuals, its outliers and its progress."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from polyad import diagnostics
from polyad.backend import ArrayLike
from polyad.inputs.labels import Labels
from polyad.inputs.losses import as_loss
from polyad.inputs.slices import split_rows
from polyad.models.given import as_model, in_numpy, opened_for
from polyad.plot import canvas
from polyad.plot.canvas import ACCENT, MUTED, Axes, Figure, plain, text
from polyad.system.checks import Mode, mode_index, whole_number

_MOST_NAMES = 20
_MOST_POINTS = 1500
_FEW_SAMPLES = 10  # up to which every sample is named, flagged or not


def outliers(
    model: Any,
    x: ArrayLike,
    mode: Mode = 0,
    *,
    p_value: float = 0.05,
    mask: ArrayLike = None,
    cell_weights: ArrayLike = None,
    ax: Axes = None,
) -> Figure:
    """Each sample's residual against its leverage, with the thresholds, and the flagged named."""
    table = diagnostics.outliers(
        model, x, mode, p_value=p_value, mask=mask, cell_weights=cell_weights
    )
    figure, ax = canvas.panel(ax)
    ax.scatter(table["leverage"], table["residual"], 18, np.where(table["outlier"], ACCENT, "C0"))
    ax.axvline(table.attrs["leverage_threshold"], color=MUTED, linestyle="--", linewidth=1)
    ax.axhline(table.attrs["residual_threshold"], color=MUTED, linestyle="--", linewidth=1)
    points = table[["leverage", "residual"]]
    extremity = (points / points.max()).max(axis=1).to_numpy()
    named = table.iloc[np.argsort(-extremity)]
    named = named[named["outlier"] | (len(table) <= _FEW_SAMPLES)].head(_MOST_NAMES)
    canvas.name_points(ax, named["leverage"], named["residual"], named.index)
    ax.set(xlabel="leverage", ylabel="sum of squared residuals")
    return figure


def residual_histogram(
    model: Any,
    x: ArrayLike,
    *,
    mask: ArrayLike = None,
    cell_weights: ArrayLike = None,
    ax: Axes = None,
) -> Figure:
    """The standardised residuals of the observed cells, beside the normal law."""
    values = _standardised(model, x, mask, cell_weights)
    figure, ax = canvas.panel(ax)
    reach = max(4, *np.abs(np.quantile(values, [0.001, 0.999])))
    counts, edges = np.histogram(values, min(80, int(2 * len(values) ** 0.5)), (-reach, reach))
    ax.stairs(counts / len(values) / np.diff(edges), edges, fill=True, label="residuals")
    grid = np.linspace(-reach, reach, 200)
    ax.plot(grid, np.exp(-(grid**2) / 2) / np.sqrt(2 * np.pi), color=ACCENT, label="normal")
    ax.set(xlabel="standardised residual", ylabel="density")
    ax.legend(frameon=False)
    return figure


def qq(
    model: Any,
    x: ArrayLike,
    *,
    mask: ArrayLike = None,
    cell_weights: ArrayLike = None,
    ax: Axes = None,
) -> Figure:
    """The quantiles of the standardised residuals against those of the normal law."""
    from scipy.special import ndtr, ndtri

    values = np.sort(_standardised(model, x, mask, cell_weights))
    count, reach = len(values), ndtri(0.5 / len(values))
    # Evenly spaced along the axis, which keeps every point of the tails.
    places = np.unique((ndtr(np.linspace(reach, -reach, _MOST_POINTS)) * count).astype(int))
    figure, ax = canvas.panel(ax)
    ax.axline((0, 0), slope=1, color=ACCENT, linewidth=1)
    ax.plot(ndtri((places + 0.5) / count), values[places], ".", markersize=3)
    ax.set(xlabel="normal quantile", ylabel="standardised residual")
    return figure


def slices(
    model: Any,
    x: ArrayLike,
    index: Any = 0,
    mode: Mode = 0,
    *,
    mask: ArrayLike = None,
    ax: Axes = None,
) -> Figure:
    """One slice of the data, of the model and of the residual.

    `index` is a position along `mode`. Beyond three modes, give a tuple for each of the two.
    """
    model = as_model(model)
    with opened_for(model, x, mask, dense_for="plot.slices") as tensor:
        data, labels = tensor.in_numpy(), tensor.labels or Labels.numbered(model.shape)
    labels = model._axis_labels() if model.heights else labels
    chosen = _slice_at(index, mode, labels, model.shape)
    if model.heights:
        if 0 not in chosen:
            raise ValueError("A PARAFAC2 model is drawn a slice at a time, so mode must be 0.")
        own = split_rows(np.arange(len(data))[:, None], model.heights)[chosen[0]][:, 0]
        data, fitted = data[own], in_numpy(model._flat().to_tensor())[own]
        down, across = (labels.indexes[1].get_level_values(1)[own], labels.names[1]), labels.axis(2)
    else:
        place = tuple(chosen.get(axis, slice(None)) for axis in range(data.ndim))
        down, across = (labels.axis(axis) for axis in range(data.ndim) if axis not in chosen)
        data, fitted = data[place], in_numpy(model.to("numpy")._whole()[place])
        fitted = as_loss(model.loss).mean(fitted)
    shared = canvas.signed_scale(np.r_[plain(data), plain(fitted)])
    views = {"data": data, "model": fitted, "residual": data - fitted}
    entries = ((labels.names[m], labels.indexes[m][k]) for m, k in chosen.items())
    where = ", ".join(f"{text(name, 12)} = {text(label, 15)}" for name, label in entries)
    figure, axes = canvas.panels(ax, 3)
    for each, (name, values) in zip(axes, views.items(), strict=True):
        scale = canvas.signed_scale(np.r_[plain(values), -plain(values)])
        scale = scale if name == "residual" else shared
        figure.colorbar(canvas.heat(each, plain(values), down, across, **scale))
        each.set_title(f"{name}: {where}" if name == "data" and where else name)
    return figure


def convergence(models: Any, *, ax: Axes = None) -> Figure:
    """The error after each iteration on the full data, of one model or a list or dict of them."""
    models = [models] if hasattr(models, "info") else models
    named = models if isinstance(models, Mapping) else dict(enumerate(models))
    if not named or any(getattr(model, "info", None) is None for model in named.values()):
        raise ValueError("convergence needs models that polyad fitted, which have an info.")
    figure, ax = canvas.panel(ax)
    histories = [as_model(model).info.history for model in named.values()]  # type: ignore[union-attr]
    for name, history in zip(named, histories, strict=True):
        marker = "o" if len(history) <= 30 else None
        ax.plot(range(1, len(history) + 1), history, marker=marker, markersize=3, label=text(name))
    canvas.error_axis(ax, np.concatenate(histories))
    canvas.whole_ticks(ax.xaxis)
    ax.set_xlabel("iteration")
    if len(named) > 1:
        ax.legend(frameon=False)
    return figure


def _standardised(model: Any, x: ArrayLike, mask: ArrayLike, weights: ArrayLike) -> np.ndarray:
    values = diagnostics.standardized_residuals(model, x, mask=mask, cell_weights=weights)
    values = np.concat(values) if isinstance(values, list) else values
    values = values[~np.isnan(values)]
    return np.asarray(
        2**0.5 * np.r_[values.real, values.imag] if np.iscomplexobj(values) else values
    )


def _slice_at(index: Any, mode: Mode, labels: Labels, shape: tuple[int, ...]) -> dict[int, int]:
    """A position for all modes but two. Those that are not given take the first."""
    order = len(shape)
    indexes, modes = (part if isinstance(part, tuple | list) else [part] for part in (index, mode))
    if len(indexes) != len(modes) or len(modes) > max(order - 2, 1):
        raise ValueError(f"Give as many indexes as modes, and leave two of the {order} modes free.")
    chosen = {}
    for position, each in zip(indexes, modes, strict=True):
        axis = mode_index(each, order, names=labels.names)
        size = shape[axis]
        chosen[axis] = whole_number(position, "index", -size)
        if chosen[axis] >= size:
            raise ValueError(f"index={position} is past the {size} entries of mode {each!r}.")
    chosen |= {axis: 0 for axis in range(order) if axis not in chosen}
    return dict(list(chosen.items())[: order - 2])
