"""The options of a fit: as users give them, and once they are checked."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from polyad.backend import ArrayLike
from polyad.constraints.combined import Combined
from polyad.engine.loop import Settings
from polyad.engine.monitor import Rule
from polyad.engine.problem import Plan
from polyad.engine.progress import Progress
from polyad.inputs.constraints import Asked, by_mode
from polyad.inputs.losses import as_loss
from polyad.inputs.tensor import Tensor
from polyad.kernels.arrays import precision
from polyad.losses.loss import Loss
from polyad.system import checks
from polyad.system.checks import Mode, Seed

_LOSS_TOL = 1e-6  # each digit costs several times what it does under least squares
_STARTS = ("auto", "random", "svd")


@dataclasses.dataclass(frozen=True)
class Options:
    """Every option that a fit can take. `polyad.cp` describes them."""

    mask: ArrayLike = None
    cell_weights: ArrayLike = None
    absent: str | None = None
    constraints: Asked | tuple[Combined, ...] = None
    fixed: Mode | Iterable[Mode] = ()
    loss: str | Loss = "gaussian"
    regularize: bool = True
    init: object = "auto"
    starts: int | str = "auto"
    batch_dims: int = 0
    tol: float | None = None
    max_iter: int | None = None
    seed: Seed = 0
    progress: bool | None = None

    @classmethod
    def among(cls, arguments: Mapping[str, Any]) -> "Options":
        """The options among a public function's arguments."""
        return cls(**{name: arguments[name] for name in arguments.keys() & _NAMES})

    @classmethod
    def passed_on(cls, asked: Mapping[str, Any], *refused: str) -> "Options":
        """The options that an analysis hands to its fits of one tensor."""
        known = [name for name in _NAMES if name not in ("batch_dims", *refused)]
        return cls(**{checks.one_of(n, "An option for the fit", known): asked[n] for n in asked})

    @contextmanager
    def planned(
        self,
        tensor: Tensor,
        title: str,
        tol: float,
        max_iter: int,
        exempt: Mapping[int, str] | None = None,
        names: tuple[object, ...] | None = None,
    ) -> Iterator[Plan]:
        """The checked options, given a family's defaults. A progress bar lasts for the block.

        The modes that are `exempt` take no constraint. `names` are those of the model's modes.
        """
        data, loss, limits = tensor.data, as_loss(self.loss), precision(tensor.data.like)
        names = tensor.names or (None,) * len(data.shape) if names is None else names
        modes = by_mode(self.constraints, self.fixed, names, limits.is_complex, loss, exempt or {})
        if isinstance(self.init, str) and self.init not in _STARTS:
            raise ValueError(f"init must be 'auto', 'random', 'svd' or a model, not {self.init!r}.")
        if isinstance(self.init, str) and any(mode.fixed for mode in modes):
            raise ValueError(
                "fixed modes take their factors from init. Pass init=(None, factors), "
                "with None for any factor that you do not have."
            )
        if self.progress not in (None, True, False):
            raise TypeError(f"progress must be True, False or None, not {self.progress!r}.")
        if self.regularize not in (True, False):
            raise TypeError(f"regularize must be True or False, not {self.regularize!r}.")
        regularize = self.regularize and not tensor.recorded  # a gradient is that of an exact fit
        usual = tol if loss.is_squared_error else max(tol, _LOSS_TOL)
        tol = checks.real_number(usual if self.tol is None else self.tol, "tol")
        max_iter = max_iter if self.max_iter is None else self.max_iter
        max_iter = checks.whole_number(max_iter, "max_iter")
        is_auto = isinstance(self.starts, str) and self.starts == "auto"
        starts = None if is_auto else checks.whole_number(self.starts, "starts")
        rule = Rule(
            tol, limits.eps, data.squared_norm.shape[0], max(data.shape), may_ease=self.tol is None
        )
        with Progress(title, self.progress) as bar:
            settings = Settings(rule, max_iter, bar)
            yield Plan(
                modes,
                loss,
                self.init,
                starts,
                checks.generator(self.seed),
                settings,
                None,
                regularize,
            )


_NAMES = [field.name for field in dataclasses.fields(Options)]
