"""Scoring slices that a PARAFAC2 model was not fitted to."""

import numpy as np

from polyad.backend import Array, ArrayLike, read
from polyad.constraints.combined import FREE
from polyad.inputs.labels import Labels
from polyad.inputs.models import beside
from polyad.inputs.options import Options
from polyad.inputs.slices import opened_slices, slice_sums
from polyad.kernels.arrays import send
from polyad.models.fitting_slices import scores_of
from polyad.models.info import Info, warn_unless_converged
from polyad.models.model import Model
from polyad.models.new_samples import TOL
from polyad.solvers.parafac2 import family
from polyad.system.checks import Mode, mode_index

_USUAL_ERROR = 0.01  # of a model that was not fitted here, which sets the pull on short slices
_MAX_ITER = 5 * family.MAX_ITER  # for so many more digits


def slice_scores(
    model: Model, new: ArrayLike, mode: Mode, mask: ArrayLike, cell_weights: ArrayLike
) -> tuple[Array, Array, Labels | None]:
    """Each slice's scores and the norm of its residual, and the slices' labels."""
    if mode_index(mode, 3, names=model.names):
        raise ValueError("A PARAFAC2 model scores only new slices, which are mode 0.")
    with (
        opened_slices(new, model._options(mask, cell_weights), model.labels, model[0]) as given,
        Options().planned(tensor := given.tensor, "transform", TOL, _MAX_ITER) as plan,
    ):
        if (columns := tensor.data.shape[1]) != model.shape[2]:
            raise ValueError(f"new has {columns} columns, but the model has {model.shape[2]}.")
        shared = tuple(beside(f, tensor, tuple(f.shape), "The model").mT for f in model[1][1:])
        error = model.info.relative_error if model.info else _USUAL_ERROR
        plan = plan._replace(modes=model.constraints or (FREE,) * 3)
        has_signs = bool(np.any(read(model[1][0]).real < 0))
        scores, squares, outcome = scores_of(given, plan, shared, error, has_signs)
        warn_unless_converged(Info.of(outcome, ()), plan)
        sums = slice_sums(read(squares)[0], given.heights)[None]
        found = scores.mT, send(np.sqrt(sums * tensor.weight_scale()), squares)
        scores, norms = (tensor.scaling.unbatched(tensor.scaling.restored(a)) for a in found)
        return scores, norms, given.labels
