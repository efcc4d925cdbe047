"""Numbers that say how far a model can be trusted.

Each function takes polyad's models, or another library's ``(weights, factors)``. Data may hold
NaN, have labels, and live on any backend. Numbers and tables come back on the host.
"""

from polyad.diagnostics.components import degeneracy, move_weights, resolve_signs, tidy, variation
from polyad.diagnostics.core import core_consistency, estimated_core
from polyad.diagnostics.fit import (
    explained_variance,
    relative_sse,
    residuals,
    slab_sse,
    sse,
    standardized_residuals,
)
from polyad.diagnostics.halves import SplitHalf, split_half
from polyad.diagnostics.matching import align, factor_match_score
from polyad.diagnostics.resampling import Bands, bootstrap, jackknife
from polyad.diagnostics.samples import leverage, leverage_threshold, outliers, residual_threshold
from polyad.diagnostics.validation import cross_validate

__all__ = [
    "Bands",
    "SplitHalf",
    "align",
    "bootstrap",
    "core_consistency",
    "cross_validate",
    "degeneracy",
    "estimated_core",
    "explained_variance",
    "factor_match_score",
    "jackknife",
    "leverage",
    "leverage_threshold",
    "move_weights",
    "outliers",
    "relative_sse",
    "residual_threshold",
    "residuals",
    "resolve_signs",
    "slab_sse",
    "split_half",
    "sse",
    "standardized_residuals",
    "tidy",
    "variation",
]
