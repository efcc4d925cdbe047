"""Plots of the studies that `select_rank` and `select_tucker_ranks` return."""

from typing import Any

import numpy as np

from polyad.plot import canvas
from polyad.plot.canvas import ACCENT, MUTED, Axes, Figure, colour
from polyad.selection.rank import RankStudy
from polyad.selection.tucker_ranks import TuckerStudy
from polyad.selection.verdict import ABOVE_NOISE, REPLICATED
from polyad.system.checks import mode_index, two_of

_MOST_POINTS = 20_000
_LEAST_GAIN, _MOST_GAIN = 0.1, 1e6  # an exact fit has an infinite one, and the next none
_EXACT = 1e-6  # the relative error below which fits are all as good


def scree(study: RankStudy, *, ax: Axes = None) -> Figure:
    """Error and core consistency by rank. A consistency below zero is an arrow at zero."""
    table = _checked(study, RankStudy, "select_rank").table
    figure, ax = canvas.panel(ax)
    _by_rank(ax, study)
    _errors(ax, study)
    right, consistency = ax.twinx(), table["core_consistency"]
    right.plot(consistency.clip(lower=0), "--", color="C1", label="core consistency")
    right.plot(consistency[consistency >= 0], "s", color="C1")
    right.plot(0 * consistency[consistency < 0], "v", color="C1", markersize=9)
    right.set(ylim=(-5, 105), ylabel="core consistency (%)")
    right.spines["top"].set_visible(False)
    handles = [*ax.get_legend_handles_labels()[0], *right.get_legend_handles_labels()[0]]
    ax.legend(handles=handles, frameon=False, loc=(0, 1.02), ncols=4, fontsize=8, columnspacing=1)
    return figure


def evidence(study: RankStudy, *, ax: Axes = None) -> Figure:
    """By rank: the errors, the gain beside that of noise, and the worst match between halves."""
    table = _checked(study, RankStudy, "select_rank").table
    figure, axes = canvas.panels(ax, 2 + ("split_half" in table))
    for each in axes:
        _by_rank(each, study)
    _errors(axes[0], study)
    axes[0].legend(frameon=False, fontsize=8)
    gains = table[["signal_to_noise", "signal_to_white"]].clip(_LEAST_GAIN, _MOST_GAIN)
    lines = axes[1].plot(gains.iloc[:, 0], "o-", label="noise like the residuals")
    lines += axes[1].plot(gains.iloc[:, 1], ".:", color="C0", label="white noise")
    axes[1].legend(handles=lines, frameon=False, fontsize=8)
    axes[1].axhline(ABOVE_NOISE, color=MUTED, linestyle="--", linewidth=1)
    axes[1].set(yscale="log", ylabel="gain over that of noise")
    axes[1].set_ylim(min(0.3, gains.min(axis=None) / 1.5), max(20, 10 * gains.max(axis=None)))
    for each in axes[2:]:
        lines = each.plot(table["split_half"], "o-", label="even and odd")
        if "far_halves" in table:
            lines += each.plot(table["far_halves"], "x", label="first and last")
        each.axhline(REPLICATED, color=MUTED, linestyle="--", linewidth=1)
        each.set(ylim=(-0.03, 1.05), ylabel="worst match between halves")
        each.legend(handles=lines, frameon=False, fontsize=8)
    return figure


def starts(study: RankStudy, *, ax: Axes = None) -> Figure:
    """Each start's match with the best of its rank, against how much larger its error is.

    Points low on the left fit as well as the best with other components: the rank is not unique.
    """
    table = _checked(study, RankStudy, "select_rank").starts
    figure, ax = canvas.panel(ax)
    for number, (rank, rows) in enumerate(table.groupby(level="rank")):
        errors = rows["relative_error"].clip(lower=_EXACT)
        style = {"marker": "os^Dv"[number % 5], "facecolors": "none", "color": colour(number)}
        ax.scatter(100 * (errors / errors.min() - 1), rows["match"], label=str(rank), **style)
    ax.set_xscale("symlog", linthresh=0.01)
    ax.set(xlabel="error above that of the best start (%)", ylabel="factor match with the best")
    ax.set(xlim=(-0.002, max(1, 3 * ax.dataLim.x1)), ylim=(0, 1.05))
    ax.legend(title="rank", frameon=False, loc=(1.02, 0), ncols=1 + len(study.models) // 12)
    return figure


def pareto(study: TuckerStudy, *, ax: Axes = None) -> Figure:
    """The error of each choice of Tucker ranks against its size, with the front and the choice."""
    table, front = _checked(study, TuckerStudy, "select_tucker_ranks").table, study.pareto
    figure, ax = canvas.panel(ax)
    columns, chosen = ["parameters", "relative_error"], table.loc[study.ranks]
    shown = table.iloc[:: 1 + len(table) // _MOST_POINTS]
    ax.plot(*shown[columns].to_numpy().T, ".", color=MUTED, markersize=2, label="all ranks")
    ax.plot(*front[columns].to_numpy().T, drawstyle="steps-post", label="Pareto front")
    ax.plot(*chosen[columns], "o", color=ACCENT, label=f"chosen: {study.ranks}")
    ax.set(xscale="log", xlabel="parameters")
    floor = chosen["relative_error"] / 30  # the full ranks are exact, and would flatten the rest
    canvas.error_axis(ax, front["relative_error"].clip(lower=floor))
    bottom = max(ax.get_ylim()[0], floor) if ax.get_yscale() == "log" else 0
    ax.set_ylim(bottom, 1.2 * table["relative_error"].max() or 1)
    ax.legend(frameon=False, loc="lower left")
    return figure


def error_map(study: TuckerStudy, modes: Any = (0, 1), *, ax: Axes = None) -> Figure:
    """The error over the ranks of two modes, with the others at their chosen ranks."""
    errors = _checked(study, TuckerStudy, "select_tucker_ranks").table["relative_error"]
    order, names = len(study.ranks), errors.index.names
    down, across = (mode_index(m, order, names=study.model.names) for m in two_of(modes, "modes"))
    ranks = errors.index.to_frame().to_numpy()
    others = [mode for mode in range(order) if mode not in (down, across)]
    rows = (ranks[:, others] == np.take(study.ranks, others)).all(axis=1)
    grid = errors[rows].droplevel([names[mode] for mode in others]).unstack(names[across])
    figure, ax = canvas.panel(ax)
    axes = (grid.index, f"rank of {names[down]}"), (grid.columns, f"rank of {names[across]}")
    mesh = canvas.heat(ax, grid.to_numpy(), *axes, cmap="viridis_r")
    figure.colorbar(mesh, label="relative error")
    ax.plot(study.ranks[across], study.ranks[down], "o", color=ACCENT, markeredgecolor="white")
    ax.set_title(", ".join(f"rank of {canvas.text(names[m])} = {study.ranks[m]}" for m in others))
    return figure


def _by_rank(ax: Axes, study: RankStudy) -> None:
    ax.axvline(study.rank, color="0.9", linewidth=12, zorder=0, label="recommended")
    ax.set(xlabel="rank", xlim=(min(study.rank, *study.models) - 0.4, max(study.models) + 0.4))
    canvas.whole_ticks(ax.xaxis)


def _errors(ax: Axes, study: RankStudy) -> None:
    errors = study.table.filter(["relative_error", "held_out_error"])
    if not study.rank:
        errors = errors.reindex([0, *errors.index], fill_value=1.0)
    for name, style in zip(errors, ("o-", "o:"), strict=False):
        ax.plot(errors[name], style, color="C0", label=name.replace("_", " "))
    canvas.error_axis(ax, errors.stack().dropna().to_numpy())


def _checked(study: object, kind: type, source: str) -> Any:
    if not isinstance(study, kind):
        raise TypeError(f"study must be the result of polyad.{source}, not {type(study).__name__}.")
    return study
