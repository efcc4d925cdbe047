"""How a fit went."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from polyad.backend import Array, compiled, is_traced, namespace, read
from polyad.constraints.combined import Combined
from polyad.data import Data, Rows, Slots
from polyad.engine.monitor import Status
from polyad.engine.outcome import Outcome
from polyad.engine.problem import Plan
from polyad.inputs.problem import Job
from polyad.inputs.tensor import Tensor
from polyad.losses.likelihood import Likelihood
from polyad.system.warn import warn

_STATUS_NAMES = np.array(["max_iter", "converged", "diverging", "max_iter"])
_DIVERGING = (
    "Components are diverging: they cancel each other, or grow where no cell holds them back. "
    "The data may have no best model of this rank. The error is true, but do not interpret those "
    "components. Try {}."
)
_UNFINISHED = (
    "The fit stopped at max_iter={} before converging. "
    "Try a higher max_iter, a larger tol or a lower rank, or continue with init=model."
)


class ConvergenceWarning(UserWarning):
    """A fit stopped at `max_iter`, or its components diverge and cancel."""


@dataclass(frozen=True, eq=False)
class Info:
    """How a fit went. For a batch of tensors, each attribute is an array over the batch.

    Attributes
    ----------
    relative_error
        ‖x − model‖ / ‖x‖ on the observed cells.
    iterations
        Iterations on the full data. Those on a compressed core are not counted.
    history
        The relative error that each of them computed. Here and in `start_errors` it is that of
        the loss being minimised, so it includes any cell weights and penalties.
    start_errors
        The relative error of each start when it stopped or was dropped.
    code
        `status` as an integer, for compiled code.
    deviance
        Under another loss than least squares: twice the log-likelihood that the model lacks of a
        perfect one. `history` and `start_errors` are then roots of shares of the null deviance.
    ridge
        None for an exact fit. If the data left missing cells undetermined: the light ridge that the
        fit was given, which shrinks a well determined component by about this share.
    """

    relative_error: Array
    iterations: Array
    history: Array
    start_errors: Array
    code: Array
    deviance: Array = None
    ridge: Array = None

    @property
    def explained_variance(self) -> Array:
        """The share of ‖x‖² that the model accounts for, from 0 to 1."""
        return 1 - self.relative_error**2

    @property
    def converged(self) -> Array:
        """Whether the fit reached an optimum."""
        return self.code == Status.CONVERGED.value

    @property
    def status(self) -> Array:
        """``"converged"``, ``"max_iter"`` or ``"diverging"``."""
        names = _STATUS_NAMES[np.asarray(self.code)]
        return names if names.ndim else str(names)

    def problem(self, modes: Sequence[Combined] | None, stops_early: bool = True) -> str | None:
        """What went wrong under the constraints of `modes`, and what to try, if anything did."""
        if not isinstance(self.code, int | np.ndarray):
            return None  # traced
        statuses = np.ravel(self.status)
        if "diverging" in statuses:
            status, message = "diverging", _DIVERGING.format(_untried(modes or ()))
        elif "max_iter" in statuses and stops_early:
            status, message = "max_iter", _UNFINISHED.format(np.max(self.iterations))
        else:
            return None
        share = f" This concerns {np.sum(statuses == status)} of the {len(statuses)} tensors."
        return message + share * (len(statuses) > 1)

    def __repr__(self) -> str:
        shown = ("relative_error", "iterations", "status")
        return f"Info({', '.join(f'{name}={getattr(self, name)!r}' for name in shown)})"

    @classmethod
    def of(
        cls, outcome: Outcome, batch: Slots, plain: Array = None, deviance: Array = None
    ) -> Self:
        """The user's view of a solver's outcome, with the `plain` error if the loss was another."""
        xp = namespace(outcome.error)
        squared = outcome.error if plain is None else plain, outcome.history(), outcome.start_errors
        error, history, starts = (xp.sqrt(xp.maximum(each, 0)) for each in squared)
        if not is_traced(error):
            if not np.isfinite(error).all():
                advice = "Try a lower rank, or double precision."
                raise FloatingPointError(f"Every start broke down in rounding. {advice}")
            history = history[:, : outcome.iterations.max()]
        fields = [error, outcome.iterations, history, starts, outcome.status]
        fields += [deviance, outcome.ridge]

        def shaped(field: Array) -> Array:
            field = xp.reshape(field, (*batch, *field.shape[1:]))
            return field if field.ndim or is_traced(field) else field.item()

        return cls(*(None if field is None else shaped(field) for field in fields))


def _untried(modes: Sequence[Combined]) -> str:
    """The remedies for diverging components that these constraints do not hold already."""
    free = [mode for mode in modes if not mode.fixed]
    remedies = {
        "a lower rank": False,
        "constraints='nonnegative'": any(mode.items for mode in free),
        "nonnegativity in every mode": all(c.nonnegative for c in free)
        or not any(c.nonnegative for c in free),
        "a Ridge penalty": any(mode.is_penalised for mode in free),
    }
    return " or ".join(remedy for remedy, is_moot in remedies.items() if not is_moot)


def described(job: Job, outcome: Outcome, core: Array | None, rows: Rows) -> dict[str, Any]:
    """The fields of a fitted model, other than its arrays."""
    (tensor, plan, problem), error, deviance = job, None, None
    likelihood = problem.likelihood and problem.likelihood.under(next(iter(outcome.losses), None))
    is_weighted = tensor.scaling.weight_scale is not None
    if likelihood or is_weighted or problem.is_penalised or outcome.ridge is not None:
        error, deviance = plain_error(tensor, likelihood, core, rows)
    return {
        "info": Info.of(outcome, tensor.scaling.batch_shape, error, deviance),
        "constraints": None if all(mode.is_free for mode in plan.modes) else plan.modes,
        "loss": (likelihood or plan).loss.for_user(),
        "labels": tensor.labels,
        "chunks": tensor.chunks,
        "absent": tensor.absent,
    }


def plain_error(
    tensor: Tensor, likelihood: Likelihood | None, core: Array | None, rows: Rows
) -> tuple[Array, Array | None]:
    """A model's squared relative error, without weights or penalties; and any deviance."""
    if likelihood is None:
        return read(_plain_error(tensor.data, core, rows)), None
    error, deviance = map(read, _under_loss(likelihood, core, rows))
    return error, deviance * (1 if (scale := tensor.scaling.weight_scale) is None else read(scale))


def warn_unless_converged(info: Info | None, plan: Plan) -> None:
    """Give one warning, at the user's call, that names what to try."""
    if info and (problem := info.problem(plan.modes, stops_early=plan.settings.rule.tol > 0)):
        warn(problem, ConvergenceWarning)


@compiled
def _plain_error(data: Data, core: Array | None, rows: Rows) -> Array:
    data = data.unweighted()
    return data.relative(data.residual(core, rows))


@compiled
def _under_loss(likelihood: Likelihood, core: Array | None, rows: Rows) -> tuple[Array, Array]:
    values = likelihood.cells.model_values(core, rows)
    return likelihood.squared_error(values, core, rows), likelihood.deviance(values, core, rows)
