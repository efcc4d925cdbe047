"""`polyad.cp`."""

import inspect
import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from polyad.backend import Array, compiled, detached, is_array, is_traced, read, untraced
from polyad.data import Compressed, Weighted
from polyad.inputs import options
from polyad.inputs.constraints import by_mode, check_orthogonal, in_units
from polyad.inputs.memory import check_memory
from polyad.inputs.models import cp_parts, named_start
from polyad.inputs.tensor import Tensor, Units, opened
from polyad.inputs.warn import warn
from polyad.kernels.arrays import precision
from polyad.models.cp import CP
from polyad.models.info import Info, plain_error, warn_unless_converged
from polyad.solvers.cp.als import Problem
from polyad.solvers.cp.components import Factors, canonical
from polyad.solvers.cp.descent import Field, Fit, fit_from
from polyad.solvers.cp.scores import fit_weights
from polyad.solvers.cp.starts import draw, given_starts, mixed_starts, random_starts
from polyad.solvers.cp.strategy import MAX_ITER, TOL, fit_auto
from polyad.solvers.gradients.cp import cp_backward
from polyad.solvers.loop import Settings
from polyad.solvers.tucker.hosvd import Projection
from polyad.solvers.updates.constraint import Constraint, Constraints


@untraced
def cp(
    x: Any,
    rank: int,
    *,
    mask: Any = None,
    cell_weights: Any = None,
    constraints: Any = None,
    fixed: Any = (),
    init: Any = "auto",
    starts: int | str = "auto",
    batch_dims: int = 0,
    tol: float | None = None,
    max_iter: int | None = None,
    seed: int | np.random.Generator | None = 0,
    progress: bool | None = None,
) -> CP:
    """Fit a CP (PARAFAC) model: a sum of `rank` outer products of vectors.

    Parameters
    ----------
    x
        A real or complex tensor with two or more modes. An array of PyTorch, JAX or CuPy is
        decomposed where it lives; anything else goes to the backend that is set.
    rank
        The number of components.
    mask
        False or 0 where a cell is missing. NaN and a masked array's hidden cells are missing too.
    cell_weights
        How much each cell's squared error counts, such as one over its variance.
    constraints
        ``"nonnegative"``, ``"unimodal"``, ``"orthogonal"``, ``"simplex"``, `L1`, `Ridge` or
        `Smooth`, or a list of these, for every mode; or a dict of them by mode.
    fixed
        Modes whose factors are taken from `init` and come back unchanged.
    init
        ``"auto"`` compresses the data where that pays, searches from algebraic and random
        starts, and polishes the best. ``"random"``, ``"svd"`` or a ``(weights, factors)`` model
        runs on the full data from that start. A model may have None for a factor.
    starts
        How many starts to run side by side. Those beyond the one that `init` names are random.
    batch_dims
        How many leading axes of `x` index separate tensors, each to get a model of its own.
    tol
        Stop when less than this share of the squared error is left to gain (default 1e-8).
        With 0, run exactly `max_iter` sweeps.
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
    rank = options.whole_number(rank, "rank")
    with (
        opened(x, batch_dims, mask, cell_weights, differentiable=True) as tensor,
        planned(tensor, constraints, fixed, init, starts, tol, max_iter, seed, progress) as plan,
    ):
        model, _ = fit_cp(tensor, rank, plan)
    assert model.info is not None
    warn_unless_converged(model.info, stops_early=plan.settings.rule.tol > 0)
    if model.constraints:
        _warn_of_dead_components(model.weights, model.info)
    return model


class Plan(NamedTuple):
    """What is asked of a CP fit, apart from its data and rank."""

    modes: tuple[Constraint, ...]
    init: Any
    starts: int | None
    rng: np.random.Generator
    settings: Settings


@contextmanager
def planned(
    tensor: Tensor,
    constraints: Any = None,
    fixed: Any = (),
    init: Any = "auto",
    starts: int | str = "auto",
    tol: float | None = None,
    max_iter: int | None = None,
    seed: int | np.random.Generator | None = 0,
    progress: bool | None = None,
) -> Iterator[Plan]:
    """Check `cp`'s options against the data."""
    tol, max_iter = TOL if tol is None else tol, MAX_ITER if max_iter is None else max_iter
    modes, count = by_mode(tensor, constraints, fixed), options.start_count(starts)
    with options.loop_settings("CP", tensor.data, tol, max_iter, progress) as settings:
        tensor.warn_of_empty_slices(Constraints(modes).free_modes)
        yield Plan(modes, init, count, options.generator(seed), settings)


@contextmanager
def opened_and_planned(
    x: Any, mask: Any = None, cell_weights: Any = None, **asked: Any
) -> Iterator[tuple[Tensor, Plan]]:
    """One tensor and `cp`'s options, for the functions that pass them on."""
    known = ["mask", "cell_weights", *list(inspect.signature(planned).parameters)[1:]]
    for name in asked:
        options.one_of(name, "An option for the fit", known)
    x = detached(x) if is_array(x) else x
    with opened(x, 0, mask, cell_weights) as tensor, planned(tensor, **asked) as plan:
        yield tensor, plan


def fit_cp(
    tensor: Tensor, rank: int, plan: Plan, shared: Projection | None = None
) -> tuple[CP, Field | None]:
    """The user's model, with no warnings, and where all its starts ended."""
    modes, name = plan.modes, named_start(plan.init, plan.modes)
    problem = Problem(tensor.data, in_units(modes, tensor))
    check_rank(tensor, rank, plan)
    start = name or cp_parts(plan.init, tensor, rank, modes)
    given, field = () if isinstance(start, str) else start[1], None
    if problem.constraints.free_modes:
        rows, outcome, field = _fit(problem, rank, plan._replace(init=start), shared)
        arrays = compiled(canonical)(rows, modes, given)
    else:
        weights, rows, outcome = fit_weights(problem, given)
        arrays = weights, given
    arrays = tensor.differentiable(arrays, cp_backward, rows, modes, given)
    error = plain_error(tensor, problem.constraints.units is not None, "cp_residual", rows)
    weights, factors = _for_user(*arrays, tensor.units)
    model = CP._of(
        weights=weights,
        factors=factors,
        info=Info.of(outcome, tensor.units.batch_shape, error),
        labels=tensor.labels,
        constraints=modes if problem.constraints.any else None,
    )
    return model, field


def _fit(problem: Problem, rank: int, plan: Plan, shared: Projection | None) -> Fit:
    assert not isinstance(problem.data, Compressed)
    _, init, starts, rng, settings = plan
    if isinstance(init, str) and init == "auto":
        return fit_auto(problem, rank, starts, rng, settings, shared)
    data = problem.data.proxy()
    noise = draw(data, rank, starts or 1, rng)
    if isinstance(init, tuple):
        first = given_starts(data, init[0], init[1], noise, problem.constraints)
    else:
        first = random_starts(data, noise) if init == "random" else mixed_starts(data, noise, 0)
    return fit_from(problem, first, settings)


def check_rank(tensor: Tensor, rank: int, plan: Plan) -> None:
    """Refuse a rank that the constraints, or the machine's memory, have no room for."""
    data, shape = tensor.data, tensor.data.shape
    check_orthogonal(plan.modes, shape, rank)
    starts = plan.starts or (3 if named_start(plan.init) == "auto" else 1)
    grams = len(shape) + 4 + (3 * max(shape) if isinstance(data, Weighted) else 0)
    per_component = 4 * sum(shape) + grams * rank + math.prod(shape) ** 0.5
    numbers = data.energy.shape[0] * starts * rank * per_component
    itemsize = precision(data.target.values).host.itemsize
    check_memory(numbers * itemsize, f"rank={rank}", "Lower the rank or the number of starts.")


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


@compiled
def _for_user(weights: Array, factors: Factors, units: Units) -> tuple[Array, Factors]:
    columns = tuple(units.unbatched(rows.mT) for rows in factors)
    return units.unbatched(units.restored(weights)), columns
