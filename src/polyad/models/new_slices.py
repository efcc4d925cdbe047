"""Scoring slices that a PARAFAC2 model was not fitted to."""

from polyad.backend import Array, ArrayLike, compiled, namespace
from polyad.constraints.combined import FIXED, FREE
from polyad.data.slices import Slices
from polyad.engine import driver
from polyad.engine.batch import Blocks
from polyad.engine.problem import Problem
from polyad.inputs.labels import Labels
from polyad.inputs.models import beside
from polyad.inputs.options import Options
from polyad.inputs.slices import opened_slices
from polyad.inputs.tensor import Scaling
from polyad.models.info import Info, warn_unless_converged
from polyad.models.model import Model
from polyad.models.new_samples import TOL
from polyad.solvers.parafac2 import family, stack
from polyad.solvers.parafac2.result import known_scores, turned
from polyad.system.checks import Mode, mode_index

_USUAL_ERROR = 0.01  # of a model that was not fitted here, which sets the pull on short slices
_MAX_ITER = 5 * family.MAX_ITER  # for so many more digits


def slice_scores(
    model: Model, new: ArrayLike, mode: Mode, mask: ArrayLike
) -> tuple[Array, Array, Labels | None]:
    """Each slice's scores and the norm of its residual, and the slices' labels."""
    if mode_index(mode, 3, names=model.names):
        raise ValueError("A PARAFAC2 model scores only new slices, which are mode 0.")
    with (
        opened_slices(new, model._options(mask), model.labels, model[0]) as given,
        Options().planned(tensor := given.tensor, "transform", TOL, _MAX_ITER) as plan,
    ):
        if (columns := tensor.data.shape[1]) != model.shape[2]:
            raise ValueError(f"new has {columns} columns, but the model has {model.shape[2]}.")
        own = (model.constraints or [FREE])[0]
        own = own.keeping(lambda item: item.by_entry or item.by_prox)
        shared = tuple(beside(f, tensor, tuple(f.shape), "The model").mT for f in model[1][1:])
        rank, error = shared[0].shape[1], model.info.relative_error if model.info else _USUAL_ERROR
        data, small, start = stack.for_scores(tensor.data, given.layout(rank), shared, error)
        problem = Problem(family.PARAFAC2(rank), small, (own, FIXED, FIXED))
        start = driver.prepared(problem, start)
        blocks, outcome, _ = driver.search(problem, start, plan.settings).winners()
        warn_unless_converged(Info.of(outcome, ()), plan)
        return *_for_user(data, blocks, tensor.scaling), given.labels


@compiled
def _for_user(data: Slices, blocks: Blocks, scaling: Scaling) -> tuple[Array, Array]:
    scores, squares = known_scores(blocks[0], data.layout), turned(data, blocks)[1]
    norms = scaling.restored(namespace(squares).sqrt(squares))
    return scaling.unbatched(scaling.restored(scores.mT)), scaling.unbatched(norms)
