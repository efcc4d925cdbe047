"""Plots of a model's components."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from polyad import diagnostics
from polyad.backend import ArrayLike
from polyad.diagnostics.matching import matched
from polyad.inputs.labels import Labels
from polyad.models.coupled import Coupled
from polyad.models.given import as_components, as_model, in_numpy, of_kind
from polyad.models.model import Model
from polyad.models.parafac2 import PARAFAC2
from polyad.plot import canvas
from polyad.plot.canvas import Axes, Figure, colour, plain, text
from polyad.system.checks import Mode, mode_index, two_of

_MOST_BARS = 400
_MOST_NAMES = 40
_MOST_COLOURS, _MOST_LINES = 10, 200  # slices that are told apart, and that are drawn


def components(model: Any, *, bands: diagnostics.Bands | None = None, ax: Axes = None) -> Figure:
    """A panel for each factor: lines along numbers and dates, and bars for categories.

    `bands` is the result of `diagnostics.bootstrap` or `diagnostics.jackknife`.
    """
    model = as_model(model)
    labels, factors = model._axis_labels(), _factors(model)
    figure, axes = canvas.panels(ax, len(factors))
    for each, (mode, factor) in zip(axes, factors.items(), strict=True):
        band = None if bands is None or bands.lower[mode] is None else (bands.lower, bands.upper)
        edges = band and np.stack([np.asarray(edge[mode]) for edge in band])
        if model.heights and mode == 1:
            _draw_profiles(each, labels, factor, model.heights)
        else:
            _draw(each, labels, mode, factor, edges)
    axes[0].set_ylabel("loading")
    widest = max(axes, key=lambda each: len(each.get_legend_handles_labels()[0]))
    handles, names = widest.get_legend_handles_labels()
    if 1 < len(names) <= 20:
        style = {"frameon": False, "loc": (1.02, 0), "ncols": 1 + len(names) // 9}
        axes[-1].legend(handles, names, title="component", **style)
    return figure


def profiles(model: Any, *, scaled: bool = True, ax: Axes = None) -> Figure:
    """A PARAFAC2 model's profiles: a panel for each component, with all slices over each other.

    If `scaled`, each is multiplied by its score and weight, so that its sum is its area.
    """
    model = of_kind(as_model(model), PARAFAC2, "model")
    labels, count = model._axis_labels(), len(model.heights)
    stack = in_numpy(model._flat().factors[0] if scaled else model.loadings()[1])
    stack = plain(stack * in_numpy(model.weights) if scaled else stack)
    figure, axes = canvas.panels(ax, model.rank)
    for component, each in enumerate(axes):
        each.axhline(0, color="0.8", linewidth=0.8, zorder=0)
        for k, xs, own in _each_slice(each, labels, model.heights, _MOST_LINES):
            named = {"color": colour(k), "label": text(labels.indexes[0][k])}
            style = (
                named
                if count <= _MOST_COLOURS
                else {"color": colour(component), "alpha": _opacity(count)}
            )
            _line(each, xs, stack[own, component], **style)
        each.set_title(f"component {component}")
    axes[0].set_ylabel("profile × score × weight" if scaled else "profile")
    if count <= _MOST_COLOURS:
        axes[-1].legend(title=text(labels.names[0]), frameon=False, loc=(1.02, 0))
    return figure


def component_maps(model: Any, modes: Any = (-2, -1), *, ax: Axes = None) -> Figure:
    """Each CP component as a map over two modes, such as emission against excitation."""
    model = as_components(model)
    labels, order = model._axis_labels(), len(model.shape)
    down, across = (mode_index(m, order, names=model.names) for m in two_of(modes, "modes"))
    figure, axes = canvas.panels(ax, model.rank, size=(3.3, 2.8))
    rows, columns = in_numpy(model.factors[down]), in_numpy(model.factors[across])
    for component, each in enumerate(axes):
        values = plain(np.outer(rows[:, component], columns[:, component]))
        scale = canvas.signed_scale(values)
        figure.colorbar(canvas.heat(each, values, labels.axis(down), labels.axis(across), **scale))
        each.set_title(f"component {component}")
    return figure


def comparison(models: Any, *, skip_modes: Any = (), ax: Axes = None) -> Figure:
    """Several CP models over each other: a row for each component, and a column for each mode.

    `models` is a list, or a dict by name. They are aligned with the first of the highest rank,
    without regard to `skip_modes`, which are not shown.
    """
    named = models if isinstance(models, Mapping) else dict(enumerate(models))
    named = {name: as_components(model, f"The model {name!r}") for name, model in named.items()}
    if not named:
        raise ValueError("models is empty. Give one or more CP models.")
    reference = max(named.values(), key=lambda model: model.rank)
    matches = {name: matched(model, reference, skip_modes) for name, model in named.items()}
    modes, labels = list(next(iter(matches.values()))[1]), reference._axis_labels()
    figure, axes = canvas.panels(ax, reference.rank * len(modes), len(modes), (3.4, 1.9))
    grid = np.reshape(np.array(axes, dtype=object), (reference.rank, -1))
    for number, (name, (places, factors)) in enumerate(matches.items()):
        style = {"color": colour(number), "linestyle": ["-", "--", ":", "-."][number % 4]}
        for column, mode in enumerate(modes):
            for place, values in zip(places, factors[mode].T, strict=True):
                xs = canvas.positions(grid[place, column].xaxis, *labels.axis(mode))
                _line(grid[place, column], xs, plain(values), **style)
        grid[0, -1].plot([], [], label=text(name), **style)
    for component, each in enumerate(grid[:, 0]):
        each.set_ylabel(f"component {component}")
    for each in grid[:-1].flat:
        each.set_xlabel("")
        each.tick_params(labelbottom=False)
    grid[0, -1].legend(title="model", frameon=False, loc=(1.02, 0))
    return figure


def scatter(model: Any, mode: Mode = 0, components: Any = (0, 1), *, ax: Axes = None) -> Figure:
    """The entries of one mode, placed by their loadings on two components, and named."""
    model = as_model(model)
    mode = mode_index(mode, len(model.shape), names=model.names)
    factor, pair = _factors(model).get(mode, np.zeros((0, 0))), two_of(components, "components")
    if not all(component in range(factor.shape[1]) for component in pair):
        raise ValueError(f"Mode {mode} has {factor.shape[1]} components, so {pair} is not a pair.")
    figure, ax = canvas.panel(ax, (4.6, 4.0))
    xs, ys = plain(factor[:, list(pair)]).T
    ax.scatter(xs, ys, s=18)
    named = np.argsort(-np.hypot(xs - xs.mean(), ys - ys.mean()))[:_MOST_NAMES]
    index, name = model._axis_labels().axis(mode)
    canvas.name_points(ax, xs[named], ys[named], index[named])
    ax.set(xlabel=f"component {pair[0]}", ylabel=f"component {pair[1]}", title=text(name))
    return figure


def variation(model: Any, x: ArrayLike = None, *, mask: ArrayLike = None, ax: Any = None) -> Figure:
    """Each CP component's share of the model's sum of squares, or of that of `x`."""
    shares = diagnostics.variation(model, x, mask=mask)
    figure, ax = canvas.panel(ax)
    bars = ax.bar(range(len(shares)), shares, color=list(map(colour, range(len(shares)))))
    if len(shares) <= 15:
        ax.bar_label(bars, fmt="%.3g")
    canvas.whole_ticks(ax.xaxis)
    ax.set(xlabel="component", ylabel=f"per cent of the {'model' if x is None else 'data'}")
    return figure


def shares(model: Any, *, ax: Axes = None) -> Figure:
    """Each component's share of each block of a coupled model."""
    model = of_kind(as_model(model), Coupled, "model")
    (figure, ax), count = canvas.panel(ax), len(model.members)
    for number, (name, own) in enumerate(
        zip(model.blocks.names, in_numpy(model.shares), strict=True)
    ):
        places = np.arange(model.rank) + 0.8 * (number + 0.5) / count - 0.4
        ax.bar(places, 100 * own, 0.8 / count, color=colour(number), label=text(name))
    canvas.whole_ticks(ax.xaxis)
    ax.set(xlabel="component", ylabel="per cent of the block")
    ax.legend(title="block", frameon=False, loc=(1.02, 0))
    return figure


def _factors(model: Model) -> dict[int, np.ndarray]:
    return {m: in_numpy(factor) for m, factor in enumerate(model.loadings()) if factor is not None}


def _draw(ax: Axes, labels: Labels, mode: int, factor: np.ndarray, edges: ArrayLike) -> None:
    xs, rank = canvas.positions(ax.xaxis, *labels.axis(mode)), factor.shape[1]
    as_bars = not canvas.is_continuous(labels.indexes[mode]) and factor.size <= _MOST_BARS
    ax.axhline(0, color="0.8", linewidth=0.8, zorder=0)
    for component, values in enumerate(plain(factor).T):
        style = {"color": colour(component), "label": str(component)}
        if as_bars:
            places = xs + 0.8 * (component + 0.5) / rank - 0.4
            ax.bar(places, values, 0.8 / rank, **style)
            if edges is not None:
                ax.vlines(places, *edges[..., component], color="0.2", linewidth=1)
            continue
        _line(ax, xs, values, **style)
        if edges is not None:
            band = edges[:, np.argsort(xs), component]
            ax.fill_between(np.sort(xs), *band, color=colour(component), alpha=0.25, linewidth=0)


def _draw_profiles(ax: Axes, labels: Labels, stack: np.ndarray, heights: tuple[int, ...]) -> None:
    """A line for each component in each slice, of at most `_MOST_NAMES` slices."""
    for _, xs, own in _each_slice(ax, labels, heights, _MOST_NAMES):
        for component, values in enumerate(plain(stack[own]).T):
            _line(ax, xs, values, color=colour(component), alpha=_opacity(len(heights)))


def _each_slice(
    ax: Axes, labels: Labels, heights: tuple[int, ...], most: int
) -> Iterator[tuple[int, np.ndarray, slice]]:
    """Of at most so many slices: the number, the places along the axis, and the stack's rows."""
    rows, ends = labels.indexes[1].get_level_values(1), np.cumsum(heights)
    codes, distinct = rows.factorize()
    xs = canvas.positions(ax.xaxis, distinct, labels.names[1])[codes]
    for k in range(0, len(heights), math.ceil(len(heights) / most)):
        own = slice(ends[k] - heights[k], ends[k])
        yield k, xs[own], own


def _opacity(lines: int) -> float:
    return float(max(lines**-0.4, 0.3))


def _line(ax: Axes, xs: np.ndarray, values: np.ndarray, **style: Any) -> None:
    order, marker = np.argsort(xs), "o" if len(xs) <= 30 else None
    ax.plot(xs[order], values[order], marker=marker, markersize=3, linewidth=1.4, **style)
