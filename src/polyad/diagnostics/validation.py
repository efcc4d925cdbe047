"""How well a rank predicts cells that it has not seen (Bro et al. 2008)."""

import math
from typing import Any

import numpy as np

from polyad.api.cp import fit_cp
from polyad.backend import Array, ArrayLike, compiled, namespace
from polyad.data import Data
from polyad.data.dense import weighted
from polyad.diagnostics import replicates
from polyad.diagnostics.misfit import Misfit
from polyad.diagnostics.noise import Noise
from polyad.engine.problem import Plan
from polyad.inputs.layout import laid_out
from polyad.inputs.tensor import Tensor
from polyad.kernels.arrays import send
from polyad.models.info import ConvergenceWarning
from polyad.system import checks
from polyad.system.checks import Mode
from polyad.system.warn import warn

TOL = 1e-5  # folds differ by far more than this leaves
_CORRELATED = 2.0  # the eigenvalue of residuals along a mode, from which its fibres are kept whole
_LEAST_FIBRES = 10  # in each slice, so that no fold takes them all


def cross_validate(
    x: ArrayLike, rank: int, *, folds: int = 5, fibres: Mode | bool | None = None, **cp: Any
) -> float:
    """The relative error of CP on cells that it was not fitted to.

    The observed cells are dealt at random into `folds`, and each fold is predicted from the rest.
    Under a loss it is the root of their deviance over the null deviance.

    Parameters
    ----------
    fibres
        A mode whose fibres are held out whole, since a cell's neighbours along it share its noise;
        or False for single cells. By default it is any along which the residuals are correlated.
    **cp
        Options of `polyad.cp`, with a default of ``tol=1e-5``. Of a model given as `init`, only
        fixed factors are used, since it has seen the cells that are held out.

    Warns
    -----
    ConvergenceWarning
        If a fold stops at `max_iter`, or its components diverge.
    """
    rank, folds = checks.whole_number(rank, "rank"), checks.whole_number(folds, "folds", 2)
    with replicates.opened_and_planned(x, cp, "cross_validate") as (tensor, plan):
        plan = replicates.blind(plan, tensor)
        plan = plan if cp.get("tol") is not None else loosened(plan)
        if fibres is None:
            model = fit_cp(tensor, rank, plan)[0]
            noise = Noise.of(Misfit.of(model, tensor), tensor.every_slice_cells(), 0)
            along = correlated_mode(noise, tensor)
        else:
            along = None if fibres is False else tensor.mode(fibres, "fibres")
            if along is not None and len(tensor.data.shape) < 3:
                raise ValueError(
                    "fibres needs three or more modes: a matrix would lose whole rows."
                )
        error, problem = held_out_error(tensor, rank, plan, folds, along)
    if problem:
        warn(f"The held-out error is doubtful. {problem}", ConvergenceWarning)
    return error


def loosened(plan: Plan) -> Plan:
    """`plan` with the `tol` of replicates, unless its own is looser."""
    return plan._replace(settings=plan.settings.changed(tol=max(TOL, plan.settings.rule.tol)))


def correlated_mode(noise: Noise, tensor: Tensor) -> int | None:
    """The mode along which residuals are most alike, if they are, and its fibres can be spared."""
    shape, mode = tensor.data.shape, int(np.argmax(noise.correlations))
    others = [size for m, size in enumerate(shape) if m != mode]
    has_enough = math.prod(others) >= _LEAST_FIBRES * max(others)
    return mode if has_enough and noise.correlations[mode] > _CORRELATED else None


def held_out_error(
    tensor: Tensor, rank: int, plan: Plan, folds: int, along: int | None
) -> tuple[float, str | None]:
    """`cross_validate` on checked input, and what went wrong in any fold."""
    data, missed, problem = tensor.in_memory("Cross-validation"), 0.0, None
    sizes = [1 if mode == along else size for mode, size in enumerate(data.shape)]
    dealt = plan.rng.integers(folds, size=sizes, dtype=np.int32)
    dealt = np.asarray(laid_out(dealt, data.axes))
    numbers = np.unique(dealt)[(..., *[None] * (dealt.ndim - 1))]
    for group in replicates.groups(len(numbers), tensor):
        held = send(dealt == numbers[group], data.squared_norm)
        models = replicates.refit(_within(data, ~held).noting_repeats(), tensor, rank, plan)
        assert models[0].info is not None
        problem = problem or models[0].info.problem(plan.modes, plan.settings.rule.tol > 0)
        for k, model in enumerate(models):
            unseen = tensor._replace(data=_within(data, held[k : k + 1, ...]))
            missed += Misfit.of(model, unseen).unseen_squares()
    return math.sqrt(missed / (Misfit.of_nothing(tensor, plan.loss).null_squares() or 1)), problem


@compiled
def _within(data: Data, cells: Array) -> Data:
    """Copies of the data in which only `cells` are observed."""
    xp, values = namespace(cells), data.bare_values()
    cells = xp.broadcast_to(cells, (cells.shape[0], *values.shape[1:]))
    weights = cells if data.weights is None else xp.where(cells, data.weights, 0.0)
    return weighted(xp.where(cells, values, 0.0), weights, data.axes)
