"""`polyad.parafac2`."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from polyad.backend import Array, ArrayLike, backend_of, compiled, map_arrays, read, untraced
from polyad.constraints.combined import Combined
from polyad.constraints.simplex import Simplex
from polyad.constraints.unimodal import Unimodal
from polyad.engine.outcome import Endpoints
from polyad.engine.problem import Plan
from polyad.inputs.constraints import CONSTRAINTS, Asked
from polyad.inputs.labels import Labels, matched_factors
from polyad.inputs.models import beside
from polyad.inputs.options import Options
from polyad.inputs.problem import for_ranks
from polyad.inputs.slices import OpenedSlices, joined, opened_slices, split_rows
from polyad.inputs.tensor import Scaling
from polyad.kernels.arrays import precision
from polyad.models import fitting_slices
from polyad.models.given import Fitted, as_model, of_kind
from polyad.models.info import ConvergenceWarning, Info
from polyad.models.parafac2 import PARAFAC2
from polyad.solvers.parafac2 import family
from polyad.solvers.parafac2.result import MOST_GAP, Solution
from polyad.solvers.parafac2.rounds import MAX_ROUNDS
from polyad.system.checks import Seed, one_of, whole_number
from polyad.system.memory import check_memory
from polyad.system.warn import warn

_UNCONFIRMED = (
    "No two starts agree on the best fit, so it may be a local optimum. Try more starts, "
    "or a lower rank."
)
_APART = (
    "The profiles obey their constraints, but are up to {:.2g} from sharing their cross product. "
    "Check that the constraints allow profiles of one norm, or try a lower rank."
)


@untraced
def parafac2(
    slices: ArrayLike,
    rank: int,
    *,
    mask: ArrayLike = None,
    cell_weights: ArrayLike = None,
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
        ``(slices, rows, columns)``. NaN is missing. Sparse matrices stay sparse.
    rank
        The number of components.
    mask, cell_weights
        For each slice: False where a cell is missing, and the weight of each cell's squared error.
        One array will do that broadcasts as ``(slices, 1, columns)``.
    constraints
        As for `cp`, on the slices (mode 0), the profiles (1) and the columns (2). Outside a dict,
        ``"unimodal"`` is for the profiles alone, and ``"simplex"`` makes them nonnegative.
    init
        ``"auto"`` searches on compressed slices and polishes the best start. ``"random"`` or a
        PARAFAC2 model, which is matched by label, runs on the full data from that start.
    starts, tol, max_iter, seed, progress
        As for `cp`. The defaults are ``tol=1e-6, max_iter=2000``, and 100 for sparse slices.

    Warns
    -----
    ConvergenceWarning
        As for `cp`, and if several starts ran and no two agree on the best fit.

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
        model, _, doubt = fit_parafac2(given, rank, plan)
    assert model.info is not None
    if doubt := model.info.problem(plan.modes, plan.settings.rule.tol > 0) or doubt:
        warn(doubt, ConvergenceWarning)
    return model


@contextmanager
def planned_slices(slices: ArrayLike, options: Options) -> Iterator[tuple[OpenedSlices, Plan]]:
    """Check `parafac2`'s data and options."""
    if isinstance(options.init, str):
        one_of(options.init, "init, if it is not a PARAFAC2 model,", ("auto", "random"))
    with opened_slices(slices, options) as given:
        names = given.labels.names if given.labels else (None,) * 3
        options = replace(options, constraints=_by_mode(options.constraints))
        usual = family.TOL, family.MAX_ITER if given.tensor.data.in_one_array else MAX_ROUNDS
        with options.planned(given.tensor, "PARAFAC2", *usual, None, names) as plan:
            yield given, plan


def fit_parafac2(
    given: OpenedSlices, rank: int, plan: Plan
) -> tuple[PARAFAC2, Endpoints, str | None]:
    """The user's model, where the scores and columns of its starts ended, and any doubt of it."""
    tensor, heights, (rows, columns) = given.tensor, given.heights, given.tensor.data.shape
    numbers = 8 * (plan.starts or 2) * (rank + 1) * (rows + len(heights) * rank + columns)
    needed = numbers * precision(tensor.data.like).host.itemsize
    device = backend_of(tensor.data.like).memory(tensor.data.like)
    check_memory(needed, f"rank={rank}", "Lower the rank.", device)
    plan = for_ranks(plan, tensor, (len(heights), max(heights), columns), [rank] * 3)
    if not isinstance(plan.init, str):
        plan = plan._replace(init=_start(plan.init, given, rank))
    found, outcome, (ends, errors, _), is_confirmed = fitting_slices.fit(given, rank, plan)
    weights, factors, projections, profiles = _for_user(found, tensor.scaling)
    if any(mode.solver.by_prox for mode in plan.modes):
        scores, loadings = (plan.modes[m].obeyed(factors[m], weights) for m in (0, 2))
        factors, profiles = (
            (scores, factors[1], loadings),
            _obeyed(plan.modes[1], profiles, weights, heights),
        )
    model = PARAFAC2._of(
        weights=weights,
        factors=factors,
        projections=split_rows(projections, heights),
        stacked_profiles=profiles,
        labels=given.labels,
        constraints=None if all(mode.is_free for mode in plan.modes) else plan.modes,
    )
    plain = Fitted.of(model, tensor._replace(data=tensor.data.unweighted())).error()
    gap, doubt = float(read(found.gap)[0]), None if is_confirmed else _UNCONFIRMED
    held = profiles if plan.modes[1].items else None
    return (
        model._with(info=Info.of(outcome, (), np.array([plain])), stacked_profiles=held),
        Endpoints(ends[:3:2], errors),
        _APART.format(gap) if gap > MOST_GAP else doubt,
    )


def _by_mode(asked: Any) -> Any:
    """A request for all modes, with each constraint where it can hold.

    Only profiles are peaks. They cannot have equal sums as well as equal norms.
    """
    if asked is None or isinstance(asked, Mapping):
        return asked
    items = list(asked) if isinstance(asked, list | tuple | set) else [asked]
    kinds = [CONSTRAINTS.get(item) if isinstance(item, str) else type(item) for item in items]
    pairs = list(zip(items, kinds, strict=True))
    outer = [item for item, kind in pairs if kind is not Unimodal]
    return {
        0: outer,
        1: ["nonnegative" if kind is Simplex else item for item, kind in pairs],
        2: outer,
    }


def _start(init: object, given: OpenedSlices, rank: int) -> tuple[Array, tuple[Array, ...]]:
    """A model's weights and rows, with its slices and columns in the data's order."""
    start, tensor = of_kind(as_model(init, "init"), PARAFAC2, "init"), given.tensor
    factors, sizes = list(start.factors), (len(given.heights), rank, tensor.data.shape[1])
    if start.labels and given.labels:
        names = given.labels.names[::2]
        own, wanted = (Labels(names, each.indexes[::2]) for each in (start.labels, given.labels))
        factors[::2] = matched_factors(start._with(labels=own), factors[::2], wanted, [False] * 2)
    rows = tuple(
        beside(factor, tensor, (size, rank), f"init's factor for mode {mode}", start=True).mT
        for mode, (factor, size) in enumerate(zip(factors, sizes, strict=True))
    )
    return beside(start.weights, tensor, (rank,), "init's weights", start=True), rows


def _obeyed(mode: Combined, profiles: Array, weights: Array, heights: tuple[int, ...]) -> Array:
    if not mode.solver.by_prox:
        return profiles
    return joined([mode.obeyed(each, weights) for each in split_rows(profiles, heights)])


@compiled
def _for_user(found: Solution, scaling: Scaling) -> tuple[Array, ...]:
    columns = tuple(rows.mT for rows in found.factors)
    parts = scaling.restored(found.weights), columns, found.projections, found.profiles
    return map_arrays(scaling.unbatched, parts)
