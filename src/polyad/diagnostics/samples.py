"""Samples that pull a model their way, or that it cannot describe."""

from typing import Any

import numpy as np

from polyad.backend import ArrayLike
from polyad.diagnostics.fit import slabs
from polyad.inputs.labels import by_entry
from polyad.kernels.arrays import precision
from polyad.kernels.factorisations import svd
from polyad.models.given import as_model, in_numpy
from polyad.models.model import Model
from polyad.system import checks, extras
from polyad.system.checks import Mode


def leverage(model: object, mode: Mode = 0) -> Any:
    """Each entry's pull on the model, from 0 to 1: an array, or with labels a Series.

    It is the diagonal of the projection on the mode's factor, so it sums to the rank.
    """
    model = as_model(model)
    mode = checks.mode_index(mode, len(model.shape), names=model.names)
    return by_entry(_leverage(model, mode), model.labels, mode, "leverage")


def leverage_threshold(leverages: Any, *, method: str = "p-value", p_value: float = 0.05) -> float:
    """The leverage above which a sample deserves a look. NaN if there are too few samples.

    Parameters
    ----------
    method
        ``"p-value"`` for normally distributed scores (Belsley, Kuh and Welsch 1980);
        ``"hotelling"`` for centred ones, and at rank 1; ``"twice"`` or ``"thrice"`` the mean
        leverage.
    """
    from scipy.special import betainccinv

    checks.one_of(method, "method", ("p-value", "hotelling", "twice", "thrice"))
    p_value, count = checks.fraction(p_value, "p_value"), len(leverages)
    rank = round(float(np.sum(np.asarray(leverages))))
    if not 0 < rank < count - 1:
        return np.nan
    if method in ("twice", "thrice"):
        return (2 if method == "twice" else 3) * rank / count
    if method == "hotelling" or rank == 1:
        return float((1 - 1 / count) * betainccinv(rank / 2, (count - rank - 1) / 2, p_value))
    spread = betainccinv((rank - 1) / 2, (count - rank) / 2, p_value)
    return float(1 / count + (1 - 1 / count) * spread)


def residual_threshold(slab_sse: Any, *, p_value: float = 0.05) -> float:
    """The slab SSE above which a sample deserves a look, from a fitted χ² law (Box 1954)."""
    from scipy.special import chdtri

    p_value, squares = checks.fraction(p_value, "p_value"), np.asarray(slab_sse, dtype=float)
    squares = squares[~np.isnan(squares)]
    if len(squares) < 2 or np.ptp(squares) == 0:
        return np.nan
    freedom = 2 / np.var(squares / squares.mean(), ddof=1)
    return float(squares.mean() * chdtri(freedom, p_value) / freedom)


def outliers(
    model: object, x: ArrayLike, mode: Mode = 0, *, p_value: float = 0.05, mask: ArrayLike = None
) -> Any:
    """A DataFrame of each sample's leverage and residual, with flags for the high ones.

    Its columns are ``leverage``, ``slab_sse``, ``high_leverage``, ``high_residual`` and
    ``outlier`` (either). ``attrs`` holds ``leverage_threshold`` and ``residual_threshold``.
    Each flags about a share `p_value` of ordinary samples, so a flag is a reason to look, not to
    delete. For PARAFAC2, ``slab_sse`` is scaled to the mean size of a slice.
    """
    model = as_model(model)
    squares, cells, mode, labels, rounding = slabs(model, x, mode, mask)
    if model.heights:  # a tall slice is no outlier for that
        squares = squares * cells.mean() / np.maximum(cells, 1)
    pulls = _leverage(model, mode)
    limits = {
        "leverage_threshold": leverage_threshold(pulls[~np.isnan(squares)], p_value=p_value),
        "residual_threshold": residual_threshold(squares, p_value=p_value),
    }
    pulling = pulls > limits["leverage_threshold"]
    misfit = (squares > limits["residual_threshold"]) & (squares > rounding)
    columns = {"leverage": pulls, "slab_sse": squares, "high_leverage": pulling}
    columns |= {"high_residual": misfit, "outlier": pulling | misfit}
    table = extras.pandas().DataFrame(columns, labels and labels.indexes[mode])
    table.attrs.update(limits)
    return table


def _leverage(model: Model, mode: int) -> np.ndarray:
    factor = model.loadings()[mode]
    if factor is None:
        raise ValueError(f"Mode {mode} has no factor, so it has no leverage.")
    columns = in_numpy(factor)
    sizes = np.abs(columns).max(axis=0)
    u, values, _ = svd(columns / np.where(sizes > 0, sizes, 1))
    kept = values > precision(factor).eps ** 0.75 * values[0]
    return np.asarray(np.abs(u) ** 2 @ kept)
