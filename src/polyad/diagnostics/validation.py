"""How well a rank predicts cells that it has not seen (Bro et al. 2008)."""

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from polyad.api.cp import fit_cp
from polyad.api.parafac2 import fit_parafac2
from polyad.backend import Array, ArrayLike, compiled, namespace
from polyad.data import Data
from polyad.data.dense import weighted
from polyad.diagnostics import replicates
from polyad.diagnostics.misfit import Misfit
from polyad.diagnostics.noise import Noise
from polyad.engine.problem import Plan
from polyad.inputs.layout import laid_out
from polyad.inputs.slices import OpenedSlices
from polyad.inputs.tensor import Tensor
from polyad.kernels.arrays import send
from polyad.models.info import ConvergenceWarning
from polyad.models.model import Model
from polyad.system import checks
from polyad.system.checks import Mode
from polyad.system.warn import warn

Found = tuple[float, str | None]
"""A held-out error, and what went wrong in any fold."""

TOL = 1e-5  # folds differ by far more than this leaves
_CORRELATED = 2.0  # the eigenvalue of residuals along a mode, from which its fibres are kept whole
_LEAST_FIBRES = 10  # in each slice, so that no fold takes them all


def cross_validate(
    x: ArrayLike,
    rank: int,
    *,
    folds: int = 5,
    fibres: Mode | bool | None = None,
    model: str = "cp",
    **cp: Any,
) -> float:
    """The relative error of a model on cells that it was not fitted to.

    The observed cells are dealt at random into `folds`, and each fold is predicted from the rest.
    Under a loss it is the root of their deviance over the null deviance.

    Parameters
    ----------
    fibres
        A mode whose fibres are held out whole, since a cell's neighbours along it share its noise;
        or False for single cells. By default it is any along which the residuals are correlated.
    model
        ``"cp"`` or ``"parafac2"``. The latter holds out single cells, unless `fibres` is mode 1.
    **cp
        Options of that function, with a default of ``tol=1e-5``. Of a model given as `init`, only
        fixed factors are used, since it has seen the cells that are held out.

    Warns
    -----
    ConvergenceWarning
        If a fold stops at `max_iter`, or its components diverge.
    """
    rank, folds = checks.whole_number(rank, "rank"), checks.whole_number(folds, "folds", 2)
    validated = _of_slices if replicates.is_parafac2(model) else _of_tensor
    error, problem = validated(x, rank, folds, fibres, cp)
    if problem:
        warn(f"The held-out error is doubtful. {problem}", ConvergenceWarning)
    return error


def _of_tensor(x: ArrayLike, rank: int, folds: int, fibres: Any, cp: dict[str, Any]) -> Found:
    with replicates.opened_and_planned(x, cp, "cross_validate") as (tensor, plan):
        plan = replicates.with_parameter(tensor, rank, replicates.blind(plan, tensor))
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
        return held_out_error(tensor, rank, plan, folds, along)


def _of_slices(x: ArrayLike, rank: int, folds: int, fibres: Any, asked: dict[str, Any]) -> Found:
    with replicates.slices_and_plan(x, asked) as (given, plan):
        by_fibre = not (fibres is None or fibres is False)
        names = given.labels.names if given.labels else ()
        if by_fibre and checks.mode_index(fibres, 3, "fibres", names) != 1:
            raise ValueError("The fibres that PARAFAC2 can predict are those of mode 1, the rows.")
        plan = plan if asked.get("tol") is not None else loosened(plan)
        return held_out_of_slices(given, rank, plan, folds, by_fibre)


def loosened(plan: Plan) -> Plan:
    """`plan` with the `tol` of replicates, unless its own is looser."""
    return plan._replace(settings=plan.settings.changed(tol=max(TOL, plan.settings.rule.tol)))


def correlated_mode(noise: Noise, tensor: Tensor) -> int | None:
    """The mode along which residuals are most alike, if they are, and its fibres can be spared."""
    shape, mode = tensor.data.shape, int(np.argmax(noise.correlations))
    others = [size for m, size in enumerate(shape) if m != mode]
    has_enough = math.prod(others) >= _LEAST_FIBRES * max(others)
    return mode if has_enough and noise.correlations[mode] > _CORRELATED else None


def held_out_error(tensor: Tensor, rank: int, plan: Plan, folds: int, along: int | None) -> Found:
    """`cross_validate` on checked input."""
    sizes = [1 if mode == along else size for mode, size in enumerate(tensor.data.shape)]
    dealt = plan.rng.integers(folds, size=sizes, dtype=np.int32)
    refit = functools.partial(replicates.refit, tensor=tensor, rank=rank, plan=plan)
    return _error_of_folds(tensor, plan, dealt, refit, replicates.groups(folds, tensor))


def held_out_of_slices(
    given: OpenedSlices, rank: int, plan: Plan, folds: int, by_fibre: bool
) -> Found:
    """The same for PARAFAC2. The folds share each row evenly, since it has scores of its own."""
    (rows, columns), count = given.tensor.data.shape, len(given.heights)
    turns = np.arange((count if by_fibre else rows) * columns).reshape(-1, columns) % folds
    dealt = plan.rng.permuted(turns, axis=1)
    dealt = np.repeat(dealt, given.heights, axis=0) if by_fibre else dealt

    def refit(data: Data) -> list[Model]:
        return [
            fit_parafac2(given._replace(tensor=given.tensor._replace(data=data)), rank, plan)[0]
        ]

    return _error_of_folds(
        given.tensor, plan, dealt, refit, map(slice, range(folds), range(1, folds + 1))
    )


def _error_of_folds(
    tensor: Tensor,
    plan: Plan,
    dealt: np.ndarray,
    refit: Callable[[Data], Sequence[Model]],
    groups: Iterable[slice],
) -> Found:
    """`dealt` gives each cell's fold, and `groups` the folds that `refit` takes together."""
    data, missed, problem = tensor.in_memory("Cross-validation"), 0.0, None
    dealt = np.asarray(laid_out(dealt, data.axes))
    numbers = np.unique(dealt)[(..., *[None] * (dealt.ndim - 1))]
    for group in (group for group in groups if group.start < len(numbers)):
        held = send(dealt == numbers[group], data.squared_norm)
        models = refit(_within(data, ~held).noting_repeats())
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
