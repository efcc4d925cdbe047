"""`polyad.parafac2`."""

from collections.abc import Iterator
from contextlib import contextmanager

from polyad.backend import Array, ArrayLike, backend_of, compiled, namespace, read, untraced
from polyad.data.slices import Slices
from polyad.engine import driver
from polyad.engine.batch import Blocks
from polyad.engine.outcome import Endpoints
from polyad.engine.problem import Plan, Problem
from polyad.inputs.constraints import Asked
from polyad.inputs.models import beside
from polyad.inputs.options import Options
from polyad.inputs.problem import for_ranks, refuse_scale
from polyad.inputs.slices import OpenedSlices, opened_slices, split_rows
from polyad.inputs.tensor import Scaling
from polyad.kernels.arrays import precision
from polyad.models.given import of_kind
from polyad.models.info import Info, warn_unless_converged
from polyad.models.parafac2 import PARAFAC2
from polyad.solvers.parafac2 import family, stack
from polyad.solvers.parafac2.result import canonical_parafac2, turned
from polyad.system.checks import Seed, one_of, whole_number
from polyad.system.memory import check_memory

_PROFILES = {1: "that of the profiles, which their cross product ties"}


@untraced
def parafac2(
    slices: ArrayLike,
    rank: int,
    *,
    mask: ArrayLike = None,
    constraints: Asked = None,
    init: object = "auto",
    starts: int | str = "auto",
    tol: float | None = None,
    max_iter: int | None = None,
    seed: Seed = 0,
    progress: bool | None = None,
) -> PARAFAC2:
    """Fit PARAFAC2, in which each slice has its own profiles along its rows.

    Slice k is ``B[k] @ diag(A[k] * weights) @ C.T``, and ``B[k].T @ B[k]`` is the same for all.

    Parameters
    ----------
    slices
        A list or dict of matrices with equal columns and any rows, or a tensor of shape
        ``(slices, rows, columns)``. NaN is missing.
    rank
        The number of components.
    mask
        For each slice, False where a cell is missing.
    constraints
        As for `cp`, if they do not depend on scale, on the slices (mode 0) and the columns
        (mode 2). The profiles are tied by their cross product, and take no other constraint.
    init
        ``"auto"`` searches on compressed slices and polishes the best start. ``"random"`` or a
        PARAFAC2 model runs on the full data from that start.
    starts, tol, max_iter, seed, progress
        As for `cp`. The defaults are ``tol=1e-6, max_iter=2000``.

    Examples
    --------
    >>> slices = [np.outer([0, 3, 4], [1, 2]), np.outer([6, 8], [1, 2])]
    >>> model = polyad.parafac2(slices, 1)
    >>> model.profiles[1].round(3)
    array([[0.6],
           [0.8]])
    """
    options, rank = Options.among(locals()), whole_number(rank, "rank")
    with planned_slices(slices, options) as (given, plan):
        model, _ = fit_parafac2(given, rank, plan)
    warn_unless_converged(model.info, plan)
    return model


@contextmanager
def planned_slices(slices: ArrayLike, options: Options) -> Iterator[tuple[OpenedSlices, Plan]]:
    """Check `parafac2`'s data and options."""
    if isinstance(options.init, str):
        one_of(options.init, "init, if it is not a PARAFAC2 model,", ("auto", "random"))
    with opened_slices(slices, options) as given:
        names = given.labels.names if given.labels else (None,) * 3
        usual = family.TOL, family.MAX_ITER
        with options.planned(given.tensor, "PARAFAC2", *usual, _PROFILES, names) as plan:
            yield given, plan


def fit_parafac2(given: OpenedSlices, rank: int, plan: Plan) -> tuple[PARAFAC2, Endpoints]:
    """The user's model, with no warnings, and where the scores and columns of its starts ended."""
    tensor, count, (rows, columns) = given.tensor, len(given.heights), given.tensor.data.shape
    numbers = 8 * (plan.starts or 2) * (rank + 1) * (rows + count * (rank + columns))
    needed = numbers * precision(tensor.data.like).host.itemsize
    device = backend_of(tensor.data.like).memory(tensor.data.like)
    check_memory(needed, f"rank={rank}", "Lower the rank.", device)
    plan = for_ranks(plan, tensor, sizes := (count, rank, columns), [rank] * 3)
    refuse_scale(plan, "parafac2", "it depends on the scale of the components")
    if not isinstance(plan.init, str):
        start = of_kind(plan.init, PARAFAC2, "init")
        factors = tuple(
            beside(factor, tensor, (size, rank), f"init's factor for mode {mode}", start=True).mT
            for mode, (factor, size) in enumerate(zip(start.factors, sizes, strict=True))
        )
        weights = beside(start.weights, tensor, (rank,), "init's weights", start=True)
        plan = plan._replace(init=(weights, factors))
    data, small = stack.for_fit(tensor.data, layout := given.layout(rank), rank, plan)
    problem = Problem(family.PARAFAC2(rank), small, plan.modes)
    blocks, outcome, (ends, errors, bases) = driver.fit(problem, plan)
    canonical = canonical_parafac2(blocks[:3], plan.modes, layout)
    weights, factors, polars, error = _for_user(data, *canonical, blocks[3], tensor.scaling)
    model = PARAFAC2._of(
        weights=weights,
        factors=factors,
        projections=split_rows(polars, given.heights),
        info=Info.of(outcome, (), read(error)),
        labels=given.labels,
        constraints=None if problem.is_free else plan.modes,
    )
    return model, Endpoints(ends[:3:2], errors, bases[::2])


@compiled
def _for_user(
    data: Slices, weights: Array, factors: Blocks, fills: Blocks, scaling: Scaling
) -> tuple[Array, Blocks, Array, Array]:
    """The weights, the factors, the stacked projections, and their squared relative error."""
    polars, squares = turned(data, (factors[0] * weights[..., None], *factors[1:], fills))
    columns = tuple(scaling.unbatched(rows.mT) for rows in factors)
    error = data.relative(namespace(squares).sum(squares, axis=1))
    return scaling.unbatched(scaling.restored(weights)), columns, scaling.unbatched(polars), error
