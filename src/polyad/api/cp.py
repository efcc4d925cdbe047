"""`polyad.cp`."""

import math
from typing import Any

import numpy as np

from polyad.backend import Array, backend_of, compiled
from polyad.inputs import options
from polyad.inputs.models import cp_start, named_start
from polyad.inputs.tensor import Tensor, opened
from polyad.models.cp import CP
from polyad.models.info import Info, warn_unless_converged
from polyad.solvers.cp import starts as start
from polyad.solvers.cp.components import Factors, canonical
from polyad.solvers.cp.strategy import MAX_ITER, TOL, fit_auto, fit_from
from polyad.solvers.loop import Settings
from polyad.solvers.outcome import Outcome


def cp(
    x: Any,
    rank: int,
    *,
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
    init
        ``"auto"`` compresses the data where that pays, searches from algebraic and random
        starts, and polishes the best. ``"random"``, ``"svd"`` or a ``(weights, factors)`` model
        runs on the full data from that start.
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
        opened(x, batch_dims) as tensor,
        options.loop_settings("CP", tensor.data, tol, max_iter, progress) as settings,
    ):
        factors, outcome = _fit(tensor, rank, init, count, options.generator(seed), settings)
        weights, factors = _for_user(factors, tensor)
        info = Info.of(outcome, tensor.batch_shape)
    warn_unless_converged(info, stops_early=tol > 0)
    return CP._of(weights=weights, factors=factors, info=info)


def _fit(
    tensor: Tensor,
    rank: int,
    init: Any,
    starts: int | None,
    rng: np.random.Generator,
    settings: Settings,
) -> tuple[Factors, Outcome]:
    data, name = tensor.data, named_start(init)
    rows = settings.rule.tensors * (starts or (3 if name == "auto" else 1))
    per_component = (
        4 * sum(data.shape) + (len(data.shape) + 4) * rank + math.prod(data.shape) ** 0.5
    )
    options.check_memory(rows * rank * per_component, data, f"rank={rank}")
    if name == "auto":
        return fit_auto(data, rank, starts, rng, settings)
    noise = start.draw(data, rank, starts or 1, rng)
    if name == "random":
        return fit_from(data, start.random_starts(data, noise), settings)
    if name == "svd":
        return fit_from(data, start.mixed_starts(data, noise, algebraic=0), settings)
    return fit_from(data, start.given_starts(data, *cp_start(init, tensor, rank), noise), settings)


@compiled
def _for_user(factors: Factors, tensor: Tensor) -> tuple[Array, Factors]:
    weights, factors = canonical(factors)
    contiguous = backend_of(weights).contiguous
    columns = tuple(tensor.unbatched(contiguous(rows.mT)) for rows in factors)
    return tensor.unbatched(tensor.restored(weights)), columns
