"""`polyad.tucker` and `polyad.hosvd`."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from polyad.backend import Array, backend_of, compiled, is_traced, map_arrays
from polyad.data.dense import Dense
from polyad.inputs import options
from polyad.inputs.models import named_start, tucker_start
from polyad.inputs.tensor import Tensor, opened
from polyad.models.info import Info, warn_unless_converged
from polyad.models.tucker import Tucker
from polyad.solvers.outcome import Outcome
from polyad.solvers.tucker.bounded import truncate_within
from polyad.solvers.tucker.hosvd import Bases, Projection
from polyad.solvers.tucker.strategy import MAX_ITER, TOL, finish, fit_hooi, fit_hosvd

Ranks = int | Sequence[int | None] | None


def hosvd(
    x: Any, ranks: Ranks = None, *, max_error: float | None = None, batch_dims: int = 0
) -> Tucker:
    """The higher-order SVD, truncated one mode after another. It does not iterate.

    Its error is at most √(number of modes) times that of the best model of the same ranks.

    Parameters
    ----------
    x
        A real or complex tensor with two or more modes.
    ranks
        The rank of each mode, or one rank for all. None in place of a rank leaves that mode
        untouched.
    max_error
        Instead of `ranks`: choose small ranks whose relative error is certain to be at most
        this. With neither, nothing is truncated.
    batch_dims
        How many leading axes of `x` index separate tensors.

    Returns
    -------
    Tucker
        Its factors are orthonormal and its core is all-orthogonal.

    Examples
    --------
    >>> x = np.add.outer(np.arange(6), np.add.outer(np.arange(5), np.arange(4)))
    >>> polyad.hosvd(x, max_error=1e-6).ranks
    (2, 2, 2)
    """
    with opened(x, batch_dims) as tensor:
        data = tensor.data
        if max_error is not None:
            return _wrap(tensor, *_within(data, ranks, max_error))
        if ranks is None:
            ranks = [min(size, math.prod(data.shape) // size) for size in data.shape]
        return _wrap(tensor, *fit_hosvd(data, options.tucker_ranks(ranks, data.shape)))


def tucker(
    x: Any,
    ranks: Ranks = None,
    *,
    max_error: float | None = None,
    init: Any = "auto",
    starts: int | str = "auto",
    batch_dims: int = 0,
    tol: float | None = None,
    max_iter: int | None = None,
    seed: int | np.random.Generator | None = 0,
    progress: bool | None = None,
) -> Tucker:
    """Fit a Tucker model by higher-order orthogonal iteration.

    Parameters
    ----------
    x
        A real or complex tensor with two or more modes.
    ranks
        The rank of each mode, or one rank for all. None in place of a rank leaves that mode
        untouched, and its factor is None: ``(5, None, None)`` is Tucker1.
    max_error
        Instead of `ranks`: choose small ranks whose relative error is certain to be at most this.
    init
        ``"auto"`` is the HOSVD, sketched where that is cheaper; ``"svd"`` is the HOSVD;
        ``"random"``; or a ``(core, factors)`` model.
    tol
        Stop when less than this share of the squared error is left to gain (default 1e-4).
        With 0, run exactly `max_iter` sweeps.
    max_iter
        The most sweeps to run (default 500).
    starts, batch_dims, seed, progress
        As for `cp`.

    Returns
    -------
    Tucker
        Its factors are orthonormal, with each column's largest entry positive, and its core is
        all-orthogonal.

    Examples
    --------
    >>> x = np.random.default_rng(0).random((6, 5, 4))
    >>> core, factors = polyad.tucker(x, (2, 3, None))
    >>> core.shape, factors[2]
    ((2, 3, 4), None)
    """
    if ranks is None and max_error is None:
        raise TypeError("tucker needs ranks, such as (5, 5, 5), or max_error, such as 0.05.")
    count, rng = options.start_count(starts) or 1, options.generator(seed)
    tol, max_iter = TOL if tol is None else tol, MAX_ITER if max_iter is None else max_iter
    with (
        opened(x, batch_dims) as tensor,
        options.loop_settings("Tucker", tensor.data, tol, max_iter, progress) as settings,
    ):
        data, name = tensor.data, named_start(init)
        if max_error is None:
            checked = options.tucker_ranks(ranks, data.shape)
            first = name or tucker_start(init, tensor, checked)
            fit = fit_hooi(data, checked, first, count, rng, settings)
        elif name in ("auto", "svd"):
            bounded = _within(data, ranks, max_error)
            fit = fit_hooi(data, bounded[0].core.shape, bounded[0].bases, count, rng, settings)
            fit = fit if fit[1].error.max() <= max_error**2 else bounded  # rounding may undo it
        else:
            raise ValueError("max_error chooses its own start. Leave out init, or give ranks.")
        model = _wrap(tensor, *fit)
    assert model.info is not None
    warn_unless_converged(model.info, stops_early=tol > 0)
    return model


def _within(data: Dense, ranks: Ranks, max_error: float) -> tuple[Projection, Outcome]:
    if ranks is not None:
        raise ValueError("Give ranks or max_error, not both.")
    if is_traced(data.energy):
        raise TypeError(
            "max_error makes shapes depend on values, so it cannot be traced. Give ranks."
        )
    model = truncate_within(data, options.error_bound(max_error))
    return finish(data, model, model.core.shape)


def _wrap(tensor: Tensor, model: Projection, outcome: Outcome) -> Tucker:
    core, factors = _for_user(model, tensor)
    return Tucker._of(core=core, factors=factors, info=Info.of(outcome, tensor.batch_shape))


@compiled
def _for_user(model: Projection, tensor: Tensor) -> tuple[Array, Bases]:
    backend = backend_of(model.core.values)
    core = tensor.restored(model.core.in_mode_order())
    if all(basis is None for basis in model.bases):
        core = backend.xp.asarray(core, copy=True)  # or it would be the user's own array
    factors = map_arrays(lambda rows: tensor.unbatched(backend.contiguous(rows.mT)), model.bases)
    return tensor.unbatched(backend.contiguous(core)), factors
