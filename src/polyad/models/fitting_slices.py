"""From opened slices and a plan to a whole model, or to the scores of new slices."""

import numpy as np

from polyad.backend import Array, compiled, read
from polyad.constraints.combined import FIXED, Combined
from polyad.constraints.constraint import BuiltIn
from polyad.constraints.nonnegative import Nonnegative
from polyad.constraints.ridge import Ridge
from polyad.constraints.scaling import anchored
from polyad.data import Data
from polyad.data.slices import Layout, Slices, shortened
from polyad.engine import driver
from polyad.engine.batch import Blocks
from polyad.engine.monitor import SEVERE, Status
from polyad.engine.outcome import Endpoints, Outcome
from polyad.engine.problem import Plan, Problem
from polyad.engine.race import race
from polyad.inputs.problem import posed
from polyad.inputs.slices import OpenedSlices
from polyad.kernels.arrays import full, precision
from polyad.kernels.solve import row_gram
from polyad.solvers.parafac2 import correlations, direct, profiles, search, stack, starts, weighting
from polyad.solvers.parafac2.bridge import Bridge
from polyad.solvers.parafac2.family import MAX_ITER, PARAFAC2, TOL
from polyad.solvers.parafac2.result import Solution, flat_model, known_scores, solution, tightened


def fit(given: OpenedSlices, rank: int, plan: Plan) -> tuple[Solution, Outcome, Endpoints, bool]:
    """The solution, how it was reached, and whether anything confirms that it is the best."""
    modes, (tensor, heights, _) = plan.modes, given
    _check(modes)
    family = PARAFAC2(rank, modes[1].keeping(lambda item: not _is_met_by_shared(item)))
    plan = plan._replace(modes=(modes[0], modes[1].keeping(_is_met_by_shared), modes[2]))
    even, scales = tensor.data, None
    if tensor.scaling.weight_scale is not None:
        even, scales = weighting.evened(even, heights, modes)
    if not isinstance(plan.init, str):
        weights = plan.init[0] / tensor.scale()
        plan = plan._replace(init=(weights, weighting.scaled(plan.init[1], scales, 1)))
    data = stack.for_fit(even, layout := _layout(given, family), rank, plan, _bridge(given, family))
    problem = posed(tensor, plan, family).problem._replace(data=_as_needed(data, family))
    blocks, outcome, endpoints = driver.fit(problem, plan)
    is_confirmed = not plan.names("auto") or search.is_confirmed(
        data, rank, endpoints.errors, plan.settings
    )
    if data.source is not None:  # the last round's basis has gone, and the columns' own will do
        data = stack.for_columns(even, layout, blocks[2], data.floor)
        blocks = direct.begin(problem._replace(data=data), blocks[:4]).blocks
    problem = problem._replace(data=data)
    if (
        read(family.cancellation(problem, blocks[:3]))[0] > SEVERE
        and outcome.error[0] > plan.settings.rule.eps
    ):
        # The last steps may be too few for the growth to have been seen.
        outcome = outcome._replace(status=np.full(1, Status.DIVERGING.value))
    found = solution(problem, tightened(problem, blocks), modes, scales)
    return found, outcome, endpoints, is_confirmed


def scores_of(
    given: OpenedSlices, plan: Plan, shared: Blocks, error: float, has_signs: bool
) -> tuple[Array, Array, Outcome]:
    """The scores for the fixed H and C of a model with this relative error, and their residuals.

    The squared residuals are those of each row. If it `has_signs`, scores may start negative.
    """
    tensor, (own, shaped, _) = given.tensor, plan.modes
    hard = shaped.keeping(lambda c: not (c.is_penalty or c.fixes_scale or _is_met_by_shared(c)))
    hard = hard.adding(Nonnegative()) if shaped.nonnegative and not hard.nonnegative else hard
    family, floor = (
        PARAFAC2(shared[0].shape[1], hard),
        full((1,), error**2, tensor.data.squared_norm),
    )
    own = own.keeping(lambda item: item.by_entry or item.by_prox)
    problem = posed(
        tensor, plan._replace(modes=(own, FIXED, FIXED)), family, (None, *shared)
    ).problem
    data = stack.for_columns(
        tensor.data, _layout(given, family), shared[1], floor, _bridge(given, family)
    )
    products = read(starts.cross_products(data.complete, data.narrowed(shared[1])))
    scores = np.sqrt(np.einsum("skrr->srk", products))
    problem = problem._replace(data=_as_needed(data, family))
    if has_signs and not hard.may_flip:
        scores *= read(starts.upright_signs(problem, shared[1])).mT
    elif has_signs and not precision(data.like).is_complex:
        scores *= correlations.agreeing_signs(products, read(row_gram(shared[0]))).mT
    start = starts.beside(scores, data), *shared
    settings = (
        plan.settings.changed(MAX_ITER, tol=TOL) if hard.items else plan.settings
    )  # digits are dear
    raced = race(problem, driver.prepared(problem, start), settings)
    if not hard.items:
        raced = search.with_any_signs(problem, raced, plan.settings)
    blocks, outcome, _ = raced.winners()
    return (
        known_scores(blocks[0], data.layout),
        _row_squares(problem._replace(data=data), blocks, tensor.data),
        outcome,
    )


@compiled
def _row_squares(problem: Problem, blocks: Blocks, stacked: Data) -> Array:
    return stacked.slice_squares(None, (flat_model(problem, blocks), blocks[2]), [0])[0]


def _is_met_by_shared(item: BuiltIn) -> bool:
    """Whether a constraint sees only the profiles' cross product, which is that of H."""
    return item.may_rotate or isinstance(item, Ridge)


def _check(modes: tuple[Combined, ...]) -> None:
    anchored(modes)
    if (shaper := modes[1].shaper) and not _is_met_by_shared(shaper):
        raise ValueError(
            f"The profiles cannot be {shaper}: their cross product already sets their size. "
            "Use 'nonnegative' on mode 1."
        )
    sized = next((c for c in modes[1] if c.fixes_scale or (c.by_prox and c.is_penalty)), None)
    for other in (mode.shaper for mode in modes[::2]):
        if sized and other and not other.may_rotate:
            raise ValueError(
                f"{sized} on the profiles cannot be used with {other} on another mode."
            )


def _layout(given: OpenedSlices, family: PARAFAC2) -> Layout:
    own = family.profiles
    return given.layout(family.rank, profiles.allows_padding(own), bool(own.items))


def _bridge(given: OpenedSlices, family: PARAFAC2) -> Bridge | None:
    is_seen = given.tensor.slice_cells(0) > 0
    if is_seen.all() or not family.profiles.items:
        return None
    return Bridge.of(is_seen, given.heights, given.tensor.data.like)


def _as_needed(data: Slices, family: PARAFAC2) -> Slices:
    return data if family.profiles.items or data.source else shortened(data, family.rank)
