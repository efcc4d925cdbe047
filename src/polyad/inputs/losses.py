"""Reading the `loss` argument, and refusing what does not suit it."""

from polyad.backend import Array, compiled, is_traced, known, namespace, read
from polyad.data import Data
from polyad.inputs.arrays import check_detached
from polyad.inputs.chunked import mapped
from polyad.inputs.tensor import Tensor
from polyad.kernels.arrays import precision
from polyad.losses.custom import Custom
from polyad.losses.likelihood import Likelihood, under_loss
from polyad.losses.loss import BuiltIn, Loss
from polyad.losses.streamed import Streamed
from polyad.system.checks import one_of
from polyad.system.plugins import built_in

_ALIKE = 3  # times as large as another that a tensor may be, to share a threshold with it
LOSSES: dict[str, type[BuiltIn]] = built_in(BuiltIn, "polyad.losses")


def as_loss(loss: object) -> BuiltIn:
    """The loss that a name or an object stands for."""
    if isinstance(loss, BuiltIn) and type(loss) in (*LOSSES.values(), Custom):
        return loss
    if isinstance(loss, Loss):
        return Custom.of(loss)
    if isinstance(loss, type) and issubclass(loss, Loss):
        raise TypeError(f"loss takes an instance, such as {loss.__name__}(), not the class.")
    return LOSSES[one_of(loss, "loss", list(LOSSES))]()


def checked_likelihood(tensor: Tensor, loss: BuiltIn) -> tuple[Likelihood, Data]:
    """`under_loss` of data in the user's units, once that is known to suit the loss."""
    data, name = tensor.data, f"loss={str(loss)!r}"
    if data.is_complete and data.kind == "sparse" and loss.slope_at_zero is None:
        raise ValueError(
            f"{name} cannot be used with sparse data whose absent cells are zeros: it gives no "
            "closed form for their sum, as slope_at_zero. Use loss='poisson', or a dense array."
        )
    if data.kind == "sharded" and (loss.is_open or loss.threshold_of_spikes):
        raise ValueError(
            f"{name} cannot be used with sharded data, since it needs the cells in one array to "
            "find their spikes or their dispersion. Put x on one device, or give the dispersion."
        )
    if precision(data.like).is_complex:
        raise ValueError(f"{name} needs real data, but x is complex.")
    for array in tensor.recorded:
        check_detached(array, f"With {name}, the data")
    outside = ValueError(f"{name} needs {loss.domain}, but x holds other values.")
    if data.is_streamed:
        if loss.is_open or loss.resists_spikes or tensor.scaling.scale is not None:
            raise ValueError(
                f"{name} cannot be used with this chunked data. "
                "Load it, with chunked=False for a file, or make it sparse."
            )
        if (streamed := Streamed.of(data, loss)) is None:
            raise outside
        return streamed, data if loss.models_the_mean else mapped(data, loss.working_values, 0.0)
    x, is_outside = _values(data, loss)
    if known(is_outside):
        raise outside
    if is_open := loss.is_open:
        if is_traced(x):
            raise TypeError(
                f"{name} cannot estimate its parameter while it is traced. Give it one."
            )
        cells = Likelihood(data.with_values(x), data.weights, loss)
        loss, sizes = cells.estimated(None, 0), read(cells.total(abs(x)))
        if loss.threshold_of_spikes and sizes.max() > _ALIKE * sizes.min():
            raise ValueError(
                f"{name} estimates one threshold for a batch, but its tensors differ much in size. "
                "Scale them alike, give the threshold, or fit them one at a time."
            )
    likelihood, working = under_loss(data, x, loss)
    for fault, flag in loss.faults(x, working.bare_values(), likelihood.total).items():
        if known(flag):
            raise ValueError(f"{name} cannot be fitted: {fault}.")
    return likelihood._replace(is_open=is_open), working


@compiled
def _values(data: Data, loss: BuiltIn) -> tuple[Array, Array]:
    x = data.bare_values()
    is_outside = ~loss.is_valid(x)
    is_outside = is_outside if data.weights is None else is_outside & (data.weights > 0)
    return x, namespace(x).any(is_outside)
