"""`polyad.tucker` and `polyad.hosvd`."""

import functools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from polyad.backend import Array, ArrayLike, backend_of, compiled, is_traced, map_arrays, untraced
from polyad.data import Dense
from polyad.data.hosvd import Bases, Projection, full_ranks
from polyad.engine.batch import Blocks
from polyad.engine.outcome import Outcome
from polyad.engine.problem import Plan
from polyad.inputs.constraints import Asked
from polyad.inputs.models import factor_rows
from polyad.inputs.opening import opened
from polyad.inputs.options import Options
from polyad.inputs.problem import Job, for_ranks, posed, refuse_scale
from polyad.inputs.tensor import Scaling, Tensor, needs_dense
from polyad.inputs.traced import with_traced_holes
from polyad.kernels.arrays import precision
from polyad.losses.loss import Loss
from polyad.models.info import described, warn_unless_converged
from polyad.models.tucker import Tucker
from polyad.solvers.gradients.tucker import hosvd_backward, tucker_backward
from polyad.solvers.tucker import family
from polyad.solvers.tucker.fitting import Solution, fit_hosvd, fit_plain, fit_tucker, fit_within
from polyad.system import checks
from polyad.system.checks import Mode, Seed
from polyad.system.memory import check_memory

Ranks = int | Sequence[int | None] | Mapping[Any, int | None] | None

_HOSVD_TOL = 1e-3  # where the data cannot be unfolded, and so has no direct HOSVD
_ESCAPE = "a factor could escape it by trading scale and rotation with the core"


@untraced
def hosvd(
    x: ArrayLike, ranks: Ranks = None, *, max_error: float | None = None, batch_dims: int = 0
) -> Tucker:
    """The higher-order SVD, truncated one mode after another. It does not iterate.

    Its error is at most √(number of modes) times that of the best model of the same ranks.
    Sparse, chunked and sharded data cannot be unfolded, so it gets a sketch and a few iterations.

    Parameters
    ----------
    x
        A real or complex tensor with two or more modes.
    ranks
        The rank of each mode, one rank for all, or a dict by mode. None in place of a rank
        leaves that mode untouched.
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
    options = Options(batch_dims=batch_dims)
    with (
        opened(x, options, differentiable=True) as tensor,
        options.planned(tensor, "HOSVD", _HOSVD_TOL, family.MAX_ITER) as plan,
    ):
        data = tensor.complete("hosvd", "For missing cells, use polyad.tucker.")
        if tensor.recorded and ranks is not None and not data.in_one_array:  # for a true gradient
            return tucker(x, ranks, max_error=max_error, batch_dims=batch_dims)
        if max_error is not None:
            model, outcome = _within(tensor, ranks, max_error, plan)
            if tensor.recorded:  # trimming leaves a model that is not quite the HOSVD of its ranks
                model, outcome = fit_hosvd(data, model.core.shape)
                if outcome.error.max() > max_error**2:
                    advice = f"Give ranks={model.core.shape}."
                    raise ValueError(f"No gradient flows through this max_error. {advice}")
        elif ranks is None and not data.in_one_array:
            raise needs_dense("hosvd with neither ranks nor max_error", data.kind)
        else:
            checked = _checked(tensor, full_ranks(data.shape) if ranks is None else ranks)
            fit = fit_hosvd if data.in_one_array else functools.partial(fit_plain, plan=plan)
            model, outcome = fit(data, checked)
        arrays = tensor.differentiable((model.core.values, model.bases), hosvd_backward, model)
        return wrapped(posed(tensor, plan, family.Tucker(model.core.shape)), model, outcome, arrays)


@untraced
@with_traced_holes
def tucker(
    x: ArrayLike,
    ranks: Ranks = None,
    *,
    max_error: float | None = None,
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
) -> Tucker:
    """Fit a Tucker model: a small core, multiplied by a factor along each mode.

    Parameters
    ----------
    x
        A real or complex tensor with two or more modes.
    ranks
        The rank of each mode, one rank for all, or a dict by mode. None in place of a rank
        leaves that mode untouched, and its factor is None: ``(5, None, None)`` is Tucker1.
    max_error
        Instead of `ranks`: choose small ranks whose relative error is certain to be at most this.
    constraints
        As for `cp`, if they do not depend on scale. When every fitted factor is nonnegative, so
        is the core.
    init
        ``"auto"`` is the HOSVD, sketched where that is cheaper; ``"svd"`` is the HOSVD;
        ``"random"``; or a ``(core, factors)`` model.
    tol
        Stop when less than this share of the squared error is left to gain (default 1e-4; with no
        constraint, 1e-6 for missing cells, weights or a loss). With 0, run `max_iter` sweeps.
    max_iter
        The most sweeps to run (default 1000).
    mask, cell_weights, absent, fixed, loss, regularize, starts, batch_dims, seed, progress
        As for `cp`.

    Returns
    -------
    Tucker
        Its free factors are orthonormal, with each column's largest entry positive, and its core is
        all-orthogonal.

    Examples
    --------
    >>> x = np.random.default_rng(0).random((6, 5, 4))
    >>> core, factors = polyad.tucker(x, (2, 3, None))
    >>> core.shape, factors[2]
    ((2, 3, 4), None)
    """
    options = Options.among(locals())
    if ranks is None and max_error is None:
        raise TypeError("tucker needs ranks, such as (5, 5, 5), or max_error, such as 0.05.")
    with opened(x, options, differentiable=True) as tensor:
        data = tensor.data
        checked = _checked(tensor, ranks) if max_error is None else data.shape
        untouched = {mode: "left untouched" for mode, rank in enumerate(checked) if not rank}
        with options.planned(tensor, "Tucker", family.TOL, family.MAX_ITER, untouched) as plan:
            job = _job(tensor, checked, plan, tol is None)
            is_plain = job.problem.is_free and data.is_complete and plan.loss.is_squared_error
            if max_error is None:
                solution, outcome = fit_tucker(job.problem, job.plan)
            elif is_plain and plan.names("auto", "svd"):
                rough = plan.settings.changed(family.MAX_ITER, tol=_HOSVD_TOL)
                bounded, _ = start = _within(
                    tensor, ranks, max_error, plan._replace(init="auto", starts=1, settings=rough)
                )
                fit = fit_plain(data, bounded.core.shape, job.plan._replace(init=bounded.bases))
                solution, outcome = fit if fit[1].error.max() <= max_error**2 else start
            else:
                raise ValueError(
                    "max_error can be guaranteed only with every cell observed, and with no "
                    "cell_weights, constraints, fixed modes, loss or init. Give ranks instead."
                )
        arrays = solution.core.values, solution.bases
        arrays = tensor.differentiable(arrays, tucker_backward, solution, not job.problem.is_free)
        model = wrapped(job, solution, outcome, arrays)
    warn_unless_converged(model.info, plan)
    return model


def wrapped(job: Job, model: Projection, outcome: Outcome, arrays: Blocks = ()) -> Tucker:
    """The user's model. `arrays` are those of `model`, with any gradient attached."""
    values, bases = arrays or (model.core.values, model.bases)
    core, factors = _for_user(model.core._replace(values=values), bases, job.tensor.scaling)
    facts = described(job, outcome, model.core.values, model.bases)
    return Tucker._of(core=core, factors=factors, **facts)


def _job(tensor: Tensor, ranks: tuple[int | None, ...], plan: Plan, has_usual_tol: bool) -> Job:
    data = tensor.data
    plan = for_ranks(plan, tensor, data.shape, ranks)
    refuse_scale(plan, "tucker", _ESCAPE)
    binding = (mode.keeping(lambda item: not item.may_rotate) for mode in plan.modes)
    plan = plan._replace(modes=tuple(binding))
    is_even = data.is_complete and plan.loss.is_squared_error
    is_weighted = not is_even and all(mode.is_free for mode in plan.modes)
    if has_usual_tol and (tensor.recorded or is_weighted):
        tol = family.GRADIENT_TOL if tensor.recorded else family.WEIGHTED_TOL
        plan = plan._replace(settings=plan.settings.changed(tol=tol))
    tensor.warn_of_empty_slices([m for m, mode in enumerate(plan.modes) if not mode.fixed])
    given = () if isinstance(plan.init, str) else factor_rows(plan.init, tensor, ranks, plan.modes)
    is_nonnegative = plan.loss.nonnegative or family.has_nonnegative_core(plan.modes, ranks)
    plan = plan._replace(init=given or plan.init)
    return posed(tensor, plan, family.Tucker(ranks, is_nonnegative), given)


def _within(tensor: Tensor, ranks: Ranks, max_error: float, plan: Plan) -> Solution:
    if ranks is not None:
        raise ValueError("Give ranks or max_error, not both.")
    if is_traced(tensor.data.squared_norm):
        raise TypeError("max_error cannot be traced, as shapes then depend on values. Give ranks.")
    return fit_within(tensor.data, checks.error_bound(max_error), plan)


def _checked(tensor: Tensor, asked: Ranks) -> tuple[int | None, ...]:
    """The ranks, unless a model of sparse or chunked data would itself be beyond memory."""
    shape = tensor.data.shape
    ranks = checks.tucker_ranks(asked, shape, tensor.names)
    if not tensor.data.in_one_array:
        core = math.prod(rank or size for rank, size in zip(ranks, shape, strict=True))
        widest = max(size // rank if rank else 1 for rank, size in zip(ranks, shape, strict=True))
        numbers = core * (8 if None in ranks else 3 * widest + 8)
        size = numbers * precision(tensor.data.like).host.itemsize
        advice, like = "Lower them, and leave no long mode untouched.", tensor.data.like
        check_memory(size, f"ranks={ranks}", advice, backend_of(like).memory(like))
    return ranks


@compiled
def _for_user(inner: Dense, bases: Bases, scaling: Scaling) -> tuple[Array, Bases]:
    core = scaling.restored(inner.in_mode_order())
    if all(basis is None for basis in bases):
        core = core * 1  # or it would be the user's own array
    return scaling.unbatched(core), map_arrays(lambda rows: scaling.unbatched(rows.mT), bases)
