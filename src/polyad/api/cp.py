"""`polyad.cp`."""

import math
from typing import Any

import numpy as np

from polyad.backend import Array, compiled, is_traced, read, untraced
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
from polyad.solvers.cp.descent import fit_from
from polyad.solvers.cp.scores import fit_weights
from polyad.solvers.cp.starts import draw, given_starts, mixed_starts, random_starts
from polyad.solvers.cp.strategy import MAX_ITER, TOL, fit_auto
from polyad.solvers.gradients.cp import cp_backward
from polyad.solvers.loop import Settings
from polyad.solvers.outcome import Outcome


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
    rank, count = options.whole_number(rank, "rank"), options.start_count(starts)
    tol, max_iter = TOL if tol is None else tol, MAX_ITER if max_iter is None else max_iter
    with (
        opened(x, batch_dims, mask, cell_weights, differentiable=True) as tensor,
        options.loop_settings("CP", tensor.data, tol, max_iter, progress) as settings,
    ):
        modes = by_mode(tensor, constraints, fixed)
        problem = Problem(tensor.data, in_units(modes, tensor))
        check_orthogonal(modes, tensor.data.shape, rank)
        name, rng = named_start(init, modes), options.generator(seed)
        _check_memory(tensor, rank, count or (3 if name == "auto" else 1))
        tensor.warn_of_empty_slices(problem.constraints.free_modes)
        start = name or cp_parts(init, tensor, rank, modes)
        given = () if isinstance(start, str) else start[1]
        if problem.constraints.free_modes:
            rows, outcome = _fit(problem, rank, start, count, rng, settings)
            model = compiled(canonical)(rows, modes, given)
            weights, factors = tensor.differentiable(model, cp_backward, rows, modes, given)
        else:
            weights, rows, outcome = fit_weights(problem, given)
            weights, factors = tensor.differentiable(
                (weights, given), cp_backward, rows, modes, given
            )
        error = plain_error(tensor, problem.constraints.units is not None, "cp_residual", rows)
        weights, factors = _for_user(weights, factors, tensor.units)
        info = Info.of(outcome, tensor.units.batch_shape, error)
    warn_unless_converged(info, stops_early=tol > 0)
    asked = modes if problem.constraints.any else None
    if asked:
        _warn_of_dead_components(weights, info)
    return CP._of(
        weights=weights, factors=factors, info=info, labels=tensor.labels, constraints=asked
    )


def _fit(
    problem: Problem,
    rank: int,
    init: str | tuple[Array, Factors],
    starts: int | None,
    rng: np.random.Generator,
    settings: Settings,
) -> tuple[Factors, Outcome]:
    assert not isinstance(problem.data, Compressed)
    if isinstance(init, str) and init == "auto":
        return fit_auto(problem, rank, starts, rng, settings)
    data = problem.data.proxy()
    noise = draw(data, rank, starts or 1, rng)
    if isinstance(init, tuple):
        first = given_starts(data, *init, noise, problem.constraints)
    else:
        first = random_starts(data, noise) if init == "random" else mixed_starts(data, noise, 0)
    return fit_from(problem, first, settings)


def _check_memory(tensor: Tensor, rank: int, starts: int) -> None:
    data, shape = tensor.data, tensor.data.shape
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
