"""Plots of a Tucker core, or of the core that a CP model's factors call for."""

import itertools
from typing import Any

import numpy as np

from polyad import diagnostics
from polyad.backend import ArrayLike
from polyad.diagnostics.core import consistency
from polyad.models.given import as_model, in_numpy
from polyad.plot import canvas
from polyad.plot.canvas import Axes, Figure, plain

_MOST_ELEMENTS = 2000
_MOST_SLICES = 12


def core_elements(
    model: Any,
    x: ArrayLike,
    *,
    mask: ArrayLike = None,
    cell_weights: ArrayLike = None,
    ax: Axes = None,
) -> Figure:
    """The elements behind the core consistency: the superdiagonal, then the rest by size."""
    core = diagnostics.estimated_core(model, x, mask=mask, cell_weights=cell_weights)
    rank, on_diagonal = len(core), np.zeros(core.shape, bool)
    on_diagonal[np.diag_indices(rank, core.ndim)] = True
    others = plain(core[~on_diagonal])
    others = others[np.argsort(-np.abs(others))[:_MOST_ELEMENTS]]
    figure, ax = canvas.panel(ax)
    target = np.r_[np.ones(rank), np.zeros(len(others))]
    ax.plot(target, color=canvas.MUTED, drawstyle="steps-mid", label="target")
    ax.plot(plain(core[on_diagonal]), "o", label="superdiagonal")
    ax.plot(np.arange(rank, len(target)), others, "x", markersize=4, label="off the superdiagonal")
    if np.abs(core).max() > 10:
        ax.set_yscale("symlog")
    canvas.whole_ticks(ax.xaxis)
    ax.set(xlabel="element", ylabel="value", title=f"core consistency {consistency(core):.4g}%")
    ax.legend(frameon=False)
    return figure


def core_heatmap(
    model: Any,
    x: ArrayLike = None,
    *,
    mask: ArrayLike = None,
    cell_weights: ArrayLike = None,
    ax: Axes = None,
) -> Figure:
    """Up to twelve slices of a Tucker model's core, or of a CP model's estimated core on `x`."""
    model = as_model(model)
    if not model.has_core and x is None:
        raise TypeError("A CP model's core is estimated from the data. Pass x.")
    cells = {"mask": mask, "cell_weights": cell_weights}
    core = plain(
        in_numpy(model[0]) if model.has_core else diagnostics.estimated_core(model, x, **cells)
    )
    places = list(itertools.islice(np.ndindex(core.shape[:-2]), _MOST_SLICES))
    figure, axes = canvas.panels(ax, len(places), size=(2.8, 2.6))
    reach = np.abs(core).max() or 1
    for each, place in zip(axes, places, strict=True):
        image = each.imshow(core[place], cmap="RdBu_r", vmin=-reach, vmax=reach, aspect="auto")
        each.set_title(f"core[{', '.join([*map(str, place), ':', ':'])}]")
        canvas.whole_ticks(each.xaxis)
        canvas.whole_ticks(each.yaxis)
        for (row, column), value in np.ndenumerate(core[place]) if max(core.shape[-2:]) < 6 else ():
            ink = "white" if abs(value) > 0.6 * reach else "black"
            words = f"{value:z.2f}" if 0.1 < reach < 100 else f"{value:.2g}"
            each.text(column, row, words, ha="center", va="center", color=ink, fontsize=7)
    figure.colorbar(image, ax=axes)
    return figure
