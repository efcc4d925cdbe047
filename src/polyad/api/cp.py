"""`polyad.cp`, and the fit of checked input for the analyses that fit many models."""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import numpy as np

from polyad.backend import (
    Array,
    ArrayLike,
    backend_of,
    by_the_host,
    compiled,
    is_traced,
    read,
    untraced,
)
from polyad.constraints.combined import Combined
from polyad.engine import driver
from polyad.engine.batch import Blocks
from polyad.engine.outcome import Endpoints, Outcome
from polyad.engine.problem import Plan
from polyad.inputs.constraints import Asked
from polyad.inputs.models import cp_parts
from polyad.inputs.opening import opened
from polyad.inputs.options import Options
from polyad.inputs.problem import for_ranks, posed
from polyad.inputs.tensor import Scaling, Tensor
from polyad.inputs.traced import with_traced_holes
from polyad.kernels.arrays import precision
from polyad.losses.loss import Loss
from polyad.models.cp import CP
from polyad.models.info import Info, described, warn_unless_converged
from polyad.solvers.cp import family
from polyad.solvers.cp.components import canonical
from polyad.solvers.cp.costs import FEW_STARTS
from polyad.solvers.cp.scores import fit_weights
from polyad.solvers.gradients.cp import cp_backward
from polyad.system.checks import Mode, Seed, whole_number
from polyad.system.memory import check_memory
from polyad.system.warn import warn

_STREAMED_ROUNDING = 100  # in units of ε: gains that are not worth a pass over storage


@untraced
@with_traced_holes
def cp(
    x: ArrayLike,
    rank: int,
    *,
    mask: ArrayLike = None,
    cell_weights: ArrayLike = None,
    absent: str | None = None,
    constraints: Asked = None,
    fixed: Mode | Iterable[Mode] = (),
    loss: str | Loss = "gaussian",
    regularize: bool = True,
    init: object = "auto",
    starts: int | str = "auto",
    batch_dims: int = 0,
    tol: float | None = None,
    max_iter: int | None = None,
    seed: Seed = 0,
    progress: bool | None = None,
) -> CP:
    """Fit a CP (PARAFAC) model: a sum of `rank` outer products of vectors.

    Parameters
    ----------
    x
        A real or complex tensor with two or more modes. An array of PyTorch, JAX or CuPy is
        decomposed where it lives; anything else goes to the backend that is set. A sparse array
        with absent zeros is never made dense, and a Dask, Zarr, HDF5 or large memory-mapped array
        is read in blocks.
    rank
        The number of components.
    mask
        False or 0 where a cell is missing. NaN and a masked array's hidden cells are missing too.
    cell_weights
        How much each cell's squared error counts, such as one over its variance.
    absent
        What a sparse array's absent cells are: ``"zero"`` or ``"missing"``. By default they are
        zeros, unless its fill value is NaN.
    constraints
        ``"nonnegative"``, ``"unimodal"``, ``"orthogonal"``, ``"simplex"``, `Bounds`, `L1`,
        `Ridge`, `Smooth` or your own `Constraint`, or a list of these,
        for every mode; or a dict of them by mode.
    fixed
        Modes whose factors are taken from `init` and come back unchanged.
    loss
        ``"gaussian"`` is least squares. ``"poisson"`` is for counts: the model is their rates, with
        nonnegative factors. ``"bernoulli"`` is for zeros and ones: the model is their log-odds.
        Or give your own `Loss`.
    regularize
        Whether a fit whose values in missing cells diverge, or are not determined, gets a light
        ridge. ``info.ridge`` says if it did. Every other fit is exact least squares either way.
    init
        ``"auto"`` compresses the data where that pays, searches from algebraic and random
        starts, and polishes the best. ``"random"``, ``"svd"`` or a ``(weights, factors)`` model
        runs on the full data from that start. A model may have None for a factor.
    starts
        How many starts to run side by side. Those beyond the one that `init` names are random.
    batch_dims
        How many leading axes of `x` index separate tensors, each to get a model of its own.
    tol
        Stop when less than this share of the squared error is left to gain (default 1e-8; 1e-6
        for other losses; 2e-6 for chunked data; more where a high rank only compresses the data, or
        fits its noise). With 0, run exactly `max_iter` sweeps.
    max_iter
        The most iterations to run (default 1000).
    seed
        Fixes the random starts, on every backend alike.
    progress
        Whether to show a bar. By default one appears on a terminal or in a notebook after two
        seconds.

    Returns
    -------
    CP
        Its columns have unit norm and its weights fall. Each column's largest entry is positive,
        except in the first mode.

    Warns
    -----
    ConvergenceWarning
        If the fit stops at `max_iter`, or components diverge and cancel.

    Examples
    --------
    >>> x = np.einsum("i,j,k->ijk", [1, 2], [3, 4], [0, 2])
    >>> weights, factors = polyad.cp(x, 1)
    >>> factors[1].round(3)
    array([[0.6],
           [0.8]])
    """
    options, rank = Options.among(locals()), whole_number(rank, "rank")
    with opened(x, options, differentiable=True) as tensor, planned_cp(tensor, options) as plan:
        model, _ = fit_cp(tensor, rank, plan)
    warn_unless_converged(model.info, plan)
    can_kill = plan.loss.is_squared_error or any(mode.sees_weights for mode in plan.modes)
    if model.info and model.constraints and can_kill:
        _warn_of_dead_components(model.weights, model.info)
    return model


@contextmanager
def planned_cp(tensor: Tensor, options: Options) -> Iterator[Plan]:
    """Check `cp`'s options against the data."""
    least = max(family.STREAMED_TOL, _STREAMED_ROUNDING * precision(tensor.data.like).eps)
    tol = least if tensor.data.is_streamed else family.TOL
    with options.planned(tensor, "CP", tol, family.MAX_ITER) as plan:
        tensor.warn_of_empty_slices([m for m, mode in enumerate(plan.modes) if not mode.fixed])
        yield plan


def fit_cp(tensor: Tensor, rank: int, plan: Plan) -> tuple[CP, Endpoints | None]:
    """The user's model, with no warnings, and where all its starts ended."""
    check_rank(tensor, rank, plan)
    plan, given = for_ranks(plan, tensor, tensor.data.shape, (rank,) * len(plan.modes)), ()
    if not isinstance(plan.init, str):
        plan = plan._replace(init=cp_parts(plan.init, tensor, rank, plan.modes))
        given = plan.init[1]
    job, modes, endpoints = posed(tensor, plan, family.CP(rank), given), plan.modes, None
    if not all(mode.fixed for mode in modes):
        rows, outcome, endpoints = driver.fit(job.problem, plan)
        arrays = by_the_host(canonical)(rows, modes, given)
    elif plan.loss.is_squared_error:
        weights, rows, error = fit_weights(tensor.data, given)
        arrays, outcome = (weights, given), Outcome.direct(read(error))
    else:
        raise ValueError(f"With loss={str(plan.loss)!r}, at least one mode must be left free.")
    arrays = tensor.differentiable(arrays, cp_backward, rows, modes, given)
    weights, factors = _for_user(*arrays, job.tensor.scaling)
    if any(mode.solver.by_prox for mode in modes):
        factors = tuple(map(Combined.obeyed, modes, factors, [weights[..., None, :]] * len(modes)))
    facts = described(job, outcome, None, rows)
    return CP._of(weights=weights, factors=factors, **facts), endpoints


def check_rank(tensor: Tensor, rank: int, plan: Plan) -> None:
    """Refuse a rank that the machine's memory has no room for."""
    data, shape = tensor.data, tensor.data.shape
    starts = plan.starts or (FEW_STARTS if plan.names("auto") else 1)
    by_entry = not (data.is_complete and plan.loss.is_squared_error)
    grams = len(shape) + 4 + 3 * max(shape) * by_entry
    per_component = 4 * sum(shape) + grams * rank + math.prod(shape) ** 0.5 * data.in_one_array
    numbers = data.squared_norm.shape[0] * starts * rank * per_component
    size = numbers * precision(data.like).host.itemsize
    device = backend_of(data.like).memory(data.like)
    check_memory(size, f"rank={rank}", "Lower the rank or the number of starts.", device)


@compiled
def _for_user(weights: Array, factors: Blocks, scaling: Scaling) -> tuple[Array, Blocks]:
    columns = tuple(scaling.unbatched(rows.mT) for rows in factors)
    return scaling.unbatched(scaling.restored(weights)), columns


def _warn_of_dead_components(weights: Array, info: Info) -> None:
    if is_traced(weights):
        return
    sizes = np.abs(read(weights))
    dead = sizes <= precision(weights).eps * sizes.max(axis=-1, keepdims=True)
    if np.any(dead.any(axis=-1) & (info.relative_error > precision(weights).eps ** 0.5)):
        warn(
            f"{dead.sum()} of the {dead.size} components have weight zero: under these constraints "
            "they add nothing to the fit. Try a lower rank or weaker constraints."
        )
