"""`polyad.compare`."""

import math
from typing import Any

from polyad.api.cp import fit_cp, planned_cp
from polyad.backend import ArrayLike
from polyad.inputs.options import Options
from polyad.inputs.tensor import Tensor
from polyad.models.given import Fitted, as_model, opened_for
from polyad.models.model import Model
from polyad.selection.tucker_ranks import Survey
from polyad.solvers.tucker.family import TOL
from polyad.system import extras


def compare(x: ArrayLike, *models: object, equal_size: bool = True, mask: ArrayLike = None) -> Any:
    """A DataFrame of the models' errors and sizes.

    A larger model fits better, so the fair comparison is at equal size. With `equal_size`, each
    CP model is followed by the best Tucker model that has no more parameters, and each Tucker
    model by the best CP model. Those rivals are unconstrained.

    Examples
    --------
    >>> x = np.random.default_rng(0).random((6, 5, 4))
    >>> table = polyad.compare(x, polyad.cp(x, 1), polyad.tucker(x, 2))
    >>> list(table.index)
    ['CP', 'Tucker, size of CP', 'Tucker', 'CP, size of Tucker']
    """
    if not models:
        raise TypeError("compare needs the data and then one or more models.")
    given, rows = [as_model(model) for model in models], {}
    kinds = [type(model).__name__ for model in given]
    dense_for = "compare, with equal_size," if equal_size else None
    for number, (model, kind) in enumerate(zip(given, kinds, strict=True)):
        name = kind if kinds.count(kind) == 1 else f"{kind} {kinds[: number + 1].count(kind)}"
        model._check_subtractable()
        with opened_for(model, x, mask, dense_for=dense_for) as tensor:
            rows[name] = _row(model, tensor)
            if equal_size and (model.has_core or model.has_components) and not model.heights:
                rival = _rival(model, tensor)
                rows[f"{type(rival).__name__}, size of {name}"] = _row(rival, tensor)
    return extras.pandas().DataFrame.from_dict(rows, orient="index").rename_axis("model")


def _rival(model: Model, tensor: Tensor) -> Model:
    size, shape = model.n_parameters, model.shape
    with planned_cp(tensor, Options()) as plan:
        if model.has_core:
            return fit_cp(tensor, max(size // sum(shape), 1), plan)[0]
        limits = [min(n, max(size // n, 1)) for n in shape] if tensor.data.is_complete else None
        plan = plan._replace(settings=plan.settings.changed(tol=TOL))
        return Survey(tensor, limits, plan).best_of_size(size)


def _row(model: Model, tensor: Tensor) -> dict[str, Any]:
    squared = Fitted.of(model, tensor).error()
    return {
        "ranks": getattr(model, "ranks", None) or getattr(model, "rank", None),
        "parameters": model.n_parameters,
        "compression_ratio": model.compression_ratio,
        "relative_error": math.sqrt(squared),
        "explained_variance": 1 - squared,
        "status": model.info.status if model.info else None,
    }
