"""What a model leaves of its data, under the model's own loss and any cell weights."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from polyad.backend import Array, compiled, hosted, namespace, read
from polyad.data import Dense
from polyad.inputs.losses import as_loss, checked_likelihood
from polyad.inputs.tensor import Tensor
from polyad.kernels.arrays import at_least, at_most, full, precision, real
from polyad.losses.likelihood import Likelihood
from polyad.losses.loss import BuiltIn
from polyad.models.given import Fitted
from polyad.models.model import Model

_ORDINARY = 3  # times Huber's threshold, which is four deviations
_LEAST_RATE = 1e-3  # of the data's mean, which keeps the deviance of an unforeseen count finite
_LEAST_VARIANCE = 0.1  # so that one rare count does not outweigh all other residuals


class Misfit(NamedTuple):
    """A model beside its data. Its *squares* are squared errors, or deviances under a loss."""

    fitted: Fitted
    likelihood: Likelihood | None

    @classmethod
    def of(cls, model: Model, tensor: Tensor) -> "Misfit":
        """`model` beside a tensor of its own shape."""
        tensor, likelihood = _with_likelihood(tensor, as_loss(model.loss))
        return cls(Fitted.of(model, tensor), likelihood)

    @classmethod
    def of_nothing(cls, tensor: Tensor, loss: BuiltIn) -> "Misfit":
        """The null model: zeros for least squares, and else one value for all cells."""
        tensor, likelihood = _with_likelihood(tensor, loss)
        first, *others = (full((1, 1, size), 1, tensor.data.like) for size in tensor.data.shape)
        level = 0 if likelihood is None else loss.link(likelihood.mean())[:, None, None]
        return cls(Fitted(tensor.data, None, (first * level, *others)), likelihood)

    def null_squares(self) -> float:
        """The squares of the null model."""
        return float(read((self.likelihood or self.fitted.data).squared_norm)[0])

    def slice_squares(self, modes: Sequence[int]) -> list[np.ndarray]:
        """For each of `modes`, the squares of each slice."""
        return [sums.astype(float) for sums in hosted(_slice_squares(self, tuple(modes)))]

    def unseen_squares(self) -> float:
        """The squares of a model that was fitted to other cells."""
        return float(read(_unseen_squares(self))[0])

    def residuals(self, strides: Sequence[int]) -> tuple[Array, Array | None]:
        """Weighted residuals of dense data, and the weights, at these strides along the modes.

        They are Pearson's where the loss gives a variance, and else signed roots of the squares.
        """
        data, core, rows = self.fitted
        xp, steps = namespace(data.like), [slice(None, None, stride) for stride in strides]
        index = (slice(None), *data.by_axis(steps))
        pairs = zip(rows, steps, strict=True)
        rows = tuple(None if each is None else each[..., step] for each, step in pairs)
        values, weights = Dense.of(data).model_values(core, rows), data.weights
        weights = None if weights is None else weights[index]
        if (own := self.likelihood) is None:
            if weights is None:
                return data.like[index] - values, None
            roots = xp.sqrt(real(weights) + precision(weights).tiny)
            return (data.like[index] - weights * values) / roots, real(weights)
        x, least = own.cells.like[index], 0.0 if own.least is None else own.least[index]
        mean, weighted = own.loss.mean(values), own._replace(weights=weights).weighted
        if own.loss.has_unit_dispersion:
            squares = (x - mean) ** 2 / (own.loss.variance(mean) + _LEAST_VARIANCE)
        else:
            squares = at_least(2 * (own.loss.value(x, values) - least), 0.0)
        return xp.sign(weighted(x - mean)) * xp.sqrt(weighted(squares)), weights


def without_spikes(model: Model, tensor: Tensor) -> Tensor:
    """The data, with the residuals of a robust model cut down to the size of ordinary ones."""
    if not (threshold := as_loss(model.loss).threshold_of_spikes):
        return tensor
    data, core, rows = Fitted.of(model, tensor := tensor.unscaled())
    values, limit = data.with_values(data.like).model_values(core, rows), _ORDINARY * threshold
    values = values + at_least(at_most(data.bare_values() - values, limit), -limit)
    return tensor._replace(
        data=data.holding(values if data.weights is None else values * data.weights)
    )


def _with_likelihood(tensor: Tensor, loss: BuiltIn) -> tuple[Tensor, Likelihood | None]:
    if loss.is_squared_error:
        return tensor, None
    tensor = tensor.unscaled()
    return tensor, checked_likelihood(tensor, loss)[0]


@compiled
def _slice_squares(misfit: Misfit, modes: tuple[int, ...]) -> tuple[Array, ...]:
    (data, core, rows), likelihood = misfit
    return tuple(sums[0, :] for sums in (likelihood or data).slice_squares(core, rows, modes))


@compiled
def _unseen_squares(misfit: Misfit) -> Array:
    (data, core, rows), likelihood = misfit
    if likelihood is None:
        return data.residual(core, rows)
    values = likelihood.cells.model_values(core, rows)
    if likelihood.loss.nonnegative:
        values = at_least(values, _LEAST_RATE * likelihood.mean()[0])
    return likelihood.deviance(values, core, rows)
