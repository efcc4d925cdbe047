"""Refitting altered copies of the data, side by side on the batch axis."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from polyad.api.cp import fit_cp
from polyad.backend import Array, compiled, namespace
from polyad.data import Data
from polyad.data.dense import weighted
from polyad.engine.problem import Plan
from polyad.inputs.labels import matched_factors
from polyad.inputs.models import parts
from polyad.inputs.tensor import Tensor
from polyad.kernels.arrays import send
from polyad.models.cp import CP

_CELLS = 2**23  # in the copies that are held at one time


def groups(count: int, tensor: Tensor) -> Iterator[slice]:
    """Runs of `count` replicates that fit in memory together."""
    step = max(1, _CELLS // math.prod(tensor.data.shape))
    return (slice(first, min(first + step, count)) for first in range(0, count, step))


def refit(data: Data, tensor: Tensor, rank: int, plan: Plan) -> CP:
    """A batch of models, one for each copy of `tensor` in `data`."""
    count = data.squared_norm.shape[0]
    copies = Tensor(data, tensor.scaling._replace(batch_shape=(count,), destination=None), None)
    settings = plan.settings.changed(tensors=count)
    return fit_cp(copies, rank, plan._replace(settings=settings))[0]


def of_samples(tensor: Tensor, mode: int, picks: np.ndarray) -> Data:
    """Copies that hold the slices ``picks (copies, samples)``, and an empty one for each −1."""
    like = tensor.data.squared_norm
    data = tensor.in_memory("Resampling")
    return _picked(data, mode, send(np.maximum(picks, 0), like), send(picks >= 0, like))


def without_labels(plan: Plan, tensor: Tensor) -> Plan:
    """`plan`, with any starting model put in the data's order once and for all."""
    if isinstance(plan.init, str):
        return plan
    weights, factors = parts(plan.init, "init")
    fixed = [mode.fixed for mode in plan.modes]
    return plan._replace(init=(weights, matched_factors(plan.init, factors, tensor.labels, fixed)))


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
def _picked(data: Data, mode: int, picks: Array, present: Array) -> Data:
    xp, axes = namespace(picks), data.axes
    axis, order = axes[mode], len(axes)
    present = present[(slice(None), *[None] * axis, slice(None), *[None] * (order - axis - 1))]

    def copies(values: Array) -> Array:
        taken = [xp.take(values, picks[k, :], axis=axis + 1) for k in range(picks.shape[0])]
        return xp.where(present, xp.concat(taken), 0.0)

    if data.weights is None:
        return data.holding(copies(data.like))
    return weighted(copies(data.bare_values()), copies(data.weights), axes)
