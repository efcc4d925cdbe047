"""What the components of one model are like, and other forms of the same model."""

from typing import Any

import numpy as np

from polyad.backend import Array, ArrayLike, compiled, namespace
from polyad.data import Data, Dense, only
from polyad.diagnostics.matching import Components, phases, turned, with_arrays
from polyad.kernels.norm import unit_rows
from polyad.kernels.products import unfolded
from polyad.models.cp import CP
from polyad.models.given import Fitted, as_cp, as_model, in_numpy, opened_for
from polyad.system import extras
from polyad.system.checks import Mode, mode_index


def degeneracy(model: object) -> float:
    """The lowest congruence between two components: the product of their cosines in all modes.

    Below about −0.85, two components are cancelling each other, and neither means anything.
    With one component it is 1.
    """
    return float(Components.given(model).congruences().min())


def variation(model: object, x: ArrayLike = None, *, mask: ArrayLike = None) -> np.ndarray:
    """Each component's sum of squares, in per cent of the model's, or of that of `x` if given.

    Components overlap, so the shares need not add up to 100. Against `x`, only its observed cells
    count.
    """
    if x is None:
        components = Components.given(model)
        weights = components.weights / (components.weights.max() or 1)
        return np.asarray(100 * weights**2 / (weights @ components.congruences() @ weights or 1))
    (model := as_model(model))._check_subtractable()
    with opened_for(model if model.heights else as_cp(model), x, mask) as tensor:
        return np.asarray(100 * in_numpy(_shares(tensor.data, Fitted.of(model, tensor).rows)))


def resolve_signs(model: object, x: ArrayLike, *, absorb: Mode = 0, mask: ArrayLike = None) -> CP:
    """The same model, with each column pointing the way that most of the data does.

    This is the rule of Bro, Acar and Kolda (2008). The mode `absorb` takes up the changes.
    Constrained and fixed modes keep their signs.
    """
    model = as_cp(model)
    model._check_subtractable()
    with opened_for(model, x, mask, dense_for="resolve_signs") as tensor:
        absorb, weights = tensor.mode(absorb), in_numpy(model.weights)
        leans = _leans(tensor.data, Fitted.of(model, tensor).rows)
    turns = {mode: phases(in_numpy(lean)) for mode, lean in enumerate(leans)}
    turns[0] = turns[0] * phases(weights)  # that mode's rows had the weights in them
    return turned(model, turns, np.arange(model.rank), absorb)


def move_weights(model: object, mode: Mode = 0) -> CP:
    """The same model with weights of one, its size held by `mode` and unit columns elsewhere.

    With ``mode=None`` every mode gets an equal share.
    """
    model = as_cp(model)
    (weights, factors), order = Components.of(model), len(model.factors)
    shares = np.full(order, 1 / order)
    if mode is not None:
        shares = np.eye(order)[mode_index(mode, order, names=model.names)]
    scaled = [factor * weights**share for factor, share in zip(factors, shares, strict=True)]
    return with_arrays(model, np.ones(model.rank), scaled)


def tidy(model: object) -> Any:
    """A DataFrame with a row for each loading: its mode, label, component and value."""
    pd, tables = extras.pandas(), []
    for name, factor in as_model(model).tables().items():
        size, rank = factor.shape
        columns = {
            "mode": name,
            "label": np.tile(factor.index.to_flat_index().to_numpy(dtype=object), rank),
            "component": np.repeat(np.arange(rank), size),
            "loading": factor.to_numpy().T.ravel(),
        }
        tables.append(pd.DataFrame(columns))
    return pd.concat(tables, ignore_index=True)


@compiled
def _shares(data: Data, rows: tuple[Array, ...]) -> Array:
    return data.relative(data.component_squares(list(rows))[0, :])


@compiled
def _leans(data: Data, rows: tuple[Array, ...]) -> tuple[Array, ...]:
    """For each mode and component, the signed squares of the fibres' projections on it."""
    xp, dense = namespace(rows[0]), Dense.of(data)
    projections = (
        unfolded(dense.projection(only(mode, unit_rows(factor), len(rows))), dense.axes[mode])
        for mode, factor in enumerate(rows)
    )
    return tuple(xp.sum(each * xp.abs(each), axis=2)[0, :] for each in projections)
