"""Plots of models and studies, on matplotlib.

Each function returns the Figure, and none calls ``show``. `ax` is an Axes, or for a plot of several
panels a sequence of them, or an empty Figure to fill. By default a new pyplot figure is made.
"""

from polyad.plot.cores import core_elements, core_heatmap
from polyad.plot.fits import convergence, outliers, qq, residual_histogram, slices
from polyad.plot.loadings import (
    comparison,
    component_maps,
    components,
    profiles,
    scatter,
    shares,
    variation,
)
from polyad.plot.studies import error_map, evidence, pareto, scree, starts

__all__ = [
    "comparison",
    "component_maps",
    "components",
    "convergence",
    "core_elements",
    "core_heatmap",
    "error_map",
    "evidence",
    "outliers",
    "pareto",
    "profiles",
    "qq",
    "residual_histogram",
    "scatter",
    "scree",
    "shares",
    "slices",
    "starts",
    "variation",
]
