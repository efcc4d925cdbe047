"""`polyad.tensor_train`."""

from collections.abc import Sequence

from polyad.backend import Array, ArrayLike, backend_of, compiled, untraced
from polyad.data import Dense
from polyad.inputs.opening import opened
from polyad.models.tensor_train import TensorTrain, train_for_user
from polyad.solvers.tensor_train import truncated_train
from polyad.system import checks


@untraced
def tensor_train(
    x: ArrayLike, ranks: int | Sequence[int] | None = None, *, max_error: float | None = None
) -> TensorTrain:
    """Decompose into a train of three-way cores, one for each mode. It does not iterate.

    Its error is at most √(modes − 1) times that of the best train of the same ranks.

    Parameters
    ----------
    x
        A real or complex tensor with two or more modes, and no missing cell.
    ranks
        The rank of each bond between neighbouring modes, or one for all. A rank above what its
        bond can use is lowered.
    max_error
        Instead of `ranks`: choose small ranks whose relative error is certain to be at most this.

    Examples
    --------
    >>> x = np.arange(4**5).reshape([4] * 5)
    >>> polyad.tensor_train(x, max_error=1e-9).ranks
    (2, 2, 2, 2)
    """
    with opened(x, dense_for="tensor_train") as tensor:
        data = tensor.complete("tensor_train", "For missing cells, use polyad.cp or polyad.tucker.")
        size = checks.train_size(ranks, max_error, len(data.shape))
        values = _in_c_order(Dense.of(data))
        cores, error = truncated_train(values, (), data.shape, data.squared_norm, size)
        model = train_for_user(cores, error, tensor.scaling.scale)
        return model._with(
            cores=tuple(map(tensor.scaling.delivered, model.cores)), labels=tensor.labels
        )


@compiled
def _in_c_order(data: Dense) -> Array:
    return backend_of(data.values).contiguous(data.in_mode_order())
