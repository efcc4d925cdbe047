"""Refitting altered copies of the data, side by side on the batch axis."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from polyad.api.cp import fit_cp, planned_cp
from polyad.api.parafac2 import planned_slices
from polyad.backend import Array, ArrayLike, compiled, namespace
from polyad.data import Data
from polyad.data.dense import weighted
from polyad.engine.problem import Plan
from polyad.inputs.arrays import without_gradient
from polyad.inputs.labels import matched_factors
from polyad.inputs.losses import as_loss
from polyad.inputs.models import parts
from polyad.inputs.opening import opened
from polyad.inputs.options import Options
from polyad.inputs.slices import OpenedSlices
from polyad.inputs.tensor import Tensor
from polyad.kernels.arrays import send
from polyad.models.cp import CP
from polyad.system.checks import Mode, mode_index, one_of

_CELLS = 2**23  # in the copies that are held at one time
_ALONE = 2**17  # cells, from which a cold fit is quicker alone, on a compression of its own


@contextmanager
def opened_and_planned(
    x: ArrayLike, asked: Mapping[str, object], dense_for: str | None = None
) -> Iterator[tuple[Tensor, Plan]]:
    """One tensor and `cp`'s options, for the functions that pass them on."""
    given, x = Options.passed_on(asked), without_gradient(x)
    with opened(x, given, dense_for=dense_for) as tensor, planned_cp(tensor, given) as plan:
        yield tensor, plan


def with_parameter(tensor: Tensor, rank: int, plan: Plan) -> Plan:
    """`plan`, with any parameter of its loss estimated at this rank, so that deviances compare."""
    if not plan.loss.is_open:
        return plan
    return plan._replace(loss=as_loss(fit_cp(tensor, rank, plan)[0].loss))


def is_parafac2(model: object) -> bool:
    """Which model an analysis is asked for."""
    return one_of(model, "model", ("cp", "parafac2")) == "parafac2"


@contextmanager
def slices_and_plan(
    slices: ArrayLike, asked: Mapping[str, object], mode: Mode = 0
) -> Iterator[tuple[OpenedSlices, Plan]]:
    """The same for `parafac2`. A starting model has seen all the data, and is not used."""
    options = Options.passed_on(asked, "absent", "fixed", "loss", "regularize")
    with planned_slices(slices, options) as (given, plan):
        if mode_index(mode, 3, names=given.labels.names if given.labels else ()):
            raise ValueError("The samples of a PARAFAC2 model are its slices, so mode must be 0.")
        yield given, plan if isinstance(plan.init, str) else plan._replace(init="auto")


def groups(count: int, tensor: Tensor, is_warm: bool = False) -> Iterator[slice]:
    """Runs of `count` replicates that are best fitted together."""
    cells = math.prod(tensor.data.shape)
    step = max(1, _CELLS // cells) if is_warm or cells < _ALONE else 1
    return (slice(first, min(first + step, count)) for first in range(0, count, step))


def refit(data: Data, tensor: Tensor, rank: int, plan: Plan) -> list[CP]:
    """A model for each copy of `tensor` in `data`. They share the batch's `info`."""
    count = data.squared_norm.shape[0]
    copies = Tensor(data, tensor.scaling._replace(batch_shape=(count,), destination=None), None)
    settings = plan.settings.changed(tensors=count)
    batch = fit_cp(copies, rank, plan._replace(settings=settings, shared=None))[0]
    return [
        batch._with(weights=batch.weights[k, :], factors=tuple(f[k, ...] for f in batch.factors))
        for k in range(count)
    ]


def of_samples(data: Data, mode: int, picks: np.ndarray) -> Data:
    """Copies that hold the slices ``picks (copies, samples)``. Sparse data has only one."""
    if not data.in_one_array:
        return data.taking(mode, picks[0])
    return _picked(data, mode, send(picks, data.squared_norm)).noting_repeats()


def without_labels(plan: Plan, tensor: Tensor) -> Plan:
    """`plan`, with any starting model put in the data's order once and for all."""
    if isinstance(plan.init, str):
        return plan
    weights, factors = parts(plan.init, "init")
    fixed = [mode.fixed for mode in plan.modes]
    return plan._replace(init=(weights, matched_factors(plan.init, factors, tensor.labels, fixed)))


def blind(plan: Plan, tensor: Tensor) -> Plan:
    """`plan` with only the fixed factors of a starting model, which may have seen all the data."""
    if isinstance(plan.init, str):
        return plan
    if not any(mode.fixed for mode in plan.modes):
        return plan._replace(init="auto")
    pairs = zip(without_labels(plan, tensor).init[1], plan.modes, strict=True)
    return plan._replace(init=(None, [factor if mode.fixed else None for factor, mode in pairs]))


def for_other_samples(plan: Plan, tensor: Tensor, mode: int, scores: Any = None) -> Plan:
    """`plan` for samples in another order and number, so with only constraints on each alone."""
    if plan.modes[mode].fixed:
        raise ValueError(f"Mode {mode} is fixed, so it cannot be resampled. Choose another mode.")
    plan, loose = without_labels(plan, tensor), plan.modes[mode].keeping(lambda c: c.by_entry)
    plan = plan._replace(modes=(*plan.modes[:mode], loose, *plan.modes[mode + 1 :]))
    if isinstance(plan.init, str):
        return plan
    weights, factors = plan.init
    return plan._replace(init=(weights, [*factors[:mode], scores, *factors[mode + 1 :]]))


@compiled
def _picked(data: Data, mode: int, picks: Array) -> Data:
    xp, axis = namespace(picks), data.axes[mode] + 1

    def copies(values: Array) -> Array:
        taken = [xp.take(values, picks[k, :], axis=axis) for k in range(picks.shape[0])]
        return taken[0] if len(taken) == 1 else xp.concat(taken)

    if data.weights is None:
        return data.holding(copies(data.like))
    return weighted(copies(data.bare_values()), copies(data.weights), data.axes)
