"""Samples that pull a model their way, or that it cannot describe."""

from typing import Any

import numpy as np

from polyad.backend import ArrayLike
from polyad.diagnostics.fit import slabs, standardized
from polyad.diagnostics.misfit import without_spikes
from polyad.inputs.labels import by_entry
from polyad.inputs.losses import as_loss
from polyad.kernels.arrays import precision
from polyad.kernels.factorisations import svd
from polyad.models.given import as_model, in_numpy, opened_for
from polyad.models.model import Model
from polyad.system import checks, extras
from polyad.system.checks import Mode

_NORMAL_SPREAD = 1.4826  # a normal law's standard deviation over its median deviation
_LARGEST_LOG = 700
_LEAST_SAMPLES = 5  # with any residual, by which alone a threshold can be set
_EFFICIENCY = 0.3  # about the degrees of freedom that each sample gives to a median deviation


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


def residual_threshold(slab_sse: Any, *, method: str = "robust", p_value: float = 0.05) -> float:
    """The slab SSE above which a sample deserves a look. NaN if all are alike.

    Parameters
    ----------
    method
        ``"robust"`` takes a normal law for their logarithms, from the median and the median
        deviation, so that one gross outlier cannot hide the next. ``"moments"`` takes a χ² law from
        their mean and variance (Box 1954).
    """
    from scipy.special import chdtri, stdtrit

    checks.one_of(method, "method", ("robust", "moments"))
    p_value, squares = checks.fraction(p_value, "p_value"), np.asarray(slab_sse, dtype=float)
    squares = squares[~np.isnan(squares)]
    if len(squares) < 2 or np.ptp(squares) == 0:
        return np.nan
    if method == "moments":
        freedom = 2 / np.var(squares / squares.mean(), ddof=1)
        return float(squares.mean() * chdtri(freedom, p_value) / freedom)
    squares = squares[squares > 0]  # blank samples say nothing of the noise
    centre, spread = _median_and_spread(np.log(squares))
    reach = stdtrit(max(_EFFICIENCY * len(squares), 2), 1 - p_value)
    return float(np.exp(min(centre + spread * reach, _LARGEST_LOG)))


def outliers(
    model: object,
    x: ArrayLike,
    mode: Mode = 0,
    *,
    p_value: float = 0.05,
    mask: ArrayLike = None,
    cell_weights: ArrayLike = None,
) -> Any:
    """A DataFrame of each sample's leverage and residual, with flags for the high ones.

    Its columns are ``leverage``, ``slab_sse``, ``residual``, ``high_leverage``, ``high_residual``
    and ``outlier`` (either). ``attrs`` holds ``leverage_threshold`` and ``residual_threshold``.
    Each flags about a share `p_value` of ordinary samples, so a flag is a reason to look, not to
    delete.

    ``residual`` is the sum of squares that would be as unusual in a sample with the usual number of
    observed cells. For counts and binary data it is that of the `standardized_residuals`. For
    PARAFAC2, ``slab_sse`` is scaled to the mean size of a slice.
    """
    model = as_model(model)
    with opened_for(model, x, mask, cell_weights) as tensor:
        squares, cells, mode, labels, rounding = slabs(model, tensor, mode)
        tested = squares
        if as_loss(model.loss).threshold_of_spikes:
            tested = slabs(model, without_spikes(model, tensor), mode).squares
        if as_loss(model.loss).has_unit_dispersion and tensor.data.in_one_array:
            others = tuple(m for m in range(len(model.shape)) if m != mode)
            tested = 0 * squares + np.nansum(standardized(model, tensor) ** 2, axis=others)
    pulls = _leverage(model, mode)
    is_blank = squares <= rounding
    is_blank &= np.sum(squares > rounding) >= _LEAST_SAMPLES
    evened = _at_usual_size(np.where(is_blank, np.nan, tested), np.maximum(cells - pulls.sum(), 1))
    limits = {
        "leverage_threshold": leverage_threshold(pulls[~np.isnan(squares)], p_value=p_value),
        "residual_threshold": residual_threshold(evened, p_value=p_value),
    }
    evened = np.where(is_blank, tested, evened)
    pulling = pulls > limits["leverage_threshold"]
    misfit = (evened > limits["residual_threshold"]) & (squares > rounding)
    if model.heights:
        squares = squares * cells.mean() / np.maximum(cells, 1)
    columns = {"leverage": pulls, "slab_sse": squares, "residual": evened, "high_leverage": pulling}
    columns |= {"high_residual": misfit, "outlier": pulling | misfit}
    table = extras.pandas().DataFrame(columns, labels and labels.indexes[mode])
    table.attrs.update(limits)
    return table


def _at_usual_size(squares: np.ndarray, freedom: np.ndarray) -> np.ndarray:
    """Sums of squares on the median degrees of freedom, by Wilson and Hilferty's cube root."""
    is_seen = ~np.isnan(squares)
    usual, roots = np.median(freedom[is_seen]), np.cbrt(squares / freedom)
    centre, spread = _median_and_spread(roots[is_seen])
    if np.ptp(freedom[is_seen]) == 0 or centre == 0:
        return squares
    # Samples differ by chance, which is less in many cells, and in their own right.
    own = max((spread / centre) ** 2 - 2 / (9 * usual), 0)
    shrinking = np.sqrt((own + 2 / (9 * usual)) / (own + 2 / (9 * freedom)))
    return np.asarray(usual * np.maximum(centre + (roots - centre) * shrinking, 0) ** 3)


def _median_and_spread(values: np.ndarray) -> tuple[float, float]:
    centre = float(np.median(values))
    return centre, _NORMAL_SPREAD * float(np.median(np.abs(values - centre)))


def _leverage(model: Model, mode: int) -> np.ndarray:
    factor = model.loadings()[mode]
    if factor is None:
        raise ValueError(f"Mode {mode} has no factor, so it has no leverage.")
    columns = in_numpy(factor)
    sizes = np.abs(columns).max(axis=0)
    u, values, _ = svd(columns / np.where(sizes > 0, sizes, 1))
    kept = values > precision(factor).eps ** 0.75 * values[0]
    return np.asarray(np.abs(u) ** 2 @ kept)
