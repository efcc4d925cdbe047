"""A problem is a model family, data, a loss and constraints. Here is what a family supplies."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from polyad.backend import Array, first_array, namespace
from polyad.constraints.combined import FREE, Combined, Demands, Update
from polyad.constraints.scaling import Scales
from polyad.data import Data, Model, RowRule, Rows, Slots
from polyad.data.hosvd import Bases, Projection, Ranks
from polyad.engine.batch import Blocks, for_each_start
from polyad.engine.loop import Settings, Step
from polyad.engine.outcome import Race
from polyad.kernels.arrays import precision
from polyad.losses.likelihood import Likelihood
from polyad.losses.loss import BuiltIn

Systems = Iterator[Any]
"""What blocks are updated from: `Equations`, or whatever a family's own update takes."""
Starts = tuple[Blocks, Array | None]
Entry = tuple["Problem", Blocks, Settings]


class Problem(NamedTuple):
    """What is fitted. A model is a list of *slots*: a factor for each mode, and then any core.

    Attributes
    ----------
    data
        Under a loss, these are working values, whose least-squares fit is a start.
    modes
        The constraints on each mode.
    ridge
        One on the whole model, beside those, for each tensor ``(tensors, 1, 1)``.
    likelihood
        The data under its loss, or None for least squares.
    coupled
        Further tensors, whose losses add to this one's. Their `ties` say which blocks they share.
    importance
        ``(1,)``: what the loss of a coupled tensor is multiplied by, or None.
    """

    family: "Family"
    data: Data
    modes: tuple[Combined, ...]
    scales: Scales = Scales()
    ridge: Array | None = None
    likelihood: Likelihood | None = None
    coupled: "tuple[Problem, ...]" = ()
    importance: Array | None = None

    @classmethod
    def plain(cls, family: "Family", data: Data) -> "Problem":
        """Least squares, with no constraint."""
        return cls(family, data, (FREE,) * len(data.axes))

    @property
    def is_free(self) -> bool:
        """Whether no mode is constrained, penalised or fixed."""
        return self.ridge is None and all(mode.is_free for mode in self.modes)

    @property
    def is_penalised(self) -> bool:
        """Whether anything is added to the loss."""
        return self.ridge is not None or any(mode.is_penalised for mode in self.modes)

    def for_starts(self, blocks: Blocks) -> "Problem":
        """The problem with each tensor's arrays repeated for its starts."""
        return for_each_start(self, first_array(blocks).shape[0] // self.data.squared_norm.shape[0])

    def relative(self, losses: Array) -> Array:
        """Losses as shares of that of a model which explains nothing."""
        if not (self.coupled or self.likelihood):
            return self.data.relative(losses)
        terms = self, *self.coupled
        null = sum(p.counted((p.likelihood or p.data).squared_norm) for p in terms)
        return losses / (null + precision(null).tiny)

    def counted(self, losses: Array) -> Array:
        """Anything that is proportional to this tensor's loss, as it counts in the objective."""
        return losses if self.importance is None else self.importance[0] * losses


class Plan(NamedTuple):
    """The checked options of a fit, which hold for any rank.

    Attributes
    ----------
    init
        The name of a kind of start, or a starting model.
    starts
        How many to run, or None to let the cost decide.
    shared
        The data's compression for a rank at least as high, if several fits share one.
    regularize
        Whether a fit that invents the values of missing cells may be given a ridge.
    """

    modes: tuple[Combined, ...]
    loss: BuiltIn
    init: Any
    starts: int | None
    rng: np.random.Generator
    settings: Settings
    shared: Projection | None = None
    regularize: bool = False

    def names(self, *starts: str) -> bool:
        """Whether `init` is one of these names."""
        return isinstance(self.init, str) and self.init in starts


class Method(NamedTuple):
    """An iteration, whose state has the `blocks`. It hands over to the next at its `limit`."""

    begin: Callable[[Problem, Blocks], Any]
    step: Step
    stride: int | None
    limit: int | None = None
    momentum: bool = False


class StandIn(NamedTuple):
    """What a search runs on, and how.

    Attributes
    ----------
    small
        A compression of the data, from which to take starts.
    bases
        Those in which its factors are given, if they are not full-size.
    """

    problem: Problem
    settings: Settings
    small: Projection | None = None
    bases: Bases = ()
    is_compressed: bool = False
    """Whether it is a compression whose factors are full-size."""
    stretch: float | None = None
    """If it is a compression whose holes were filled: how much larger that has made the loss."""


@dataclass(frozen=True)
class Family:
    """A kind of model, at a given rank. Its methods that take a `model` must be pure.

    Attributes
    ----------
    ties
        For each slot, the number of the block that fills it. By default each has its own.
    has_weights
        Whether its factors share components, whose sizes a constraint can then see.
    has_core
        Whether its last block is a core.
    drops_early
        Whether starts show their worth so soon that an automatic search can be brisk.
    """

    ties: tuple[int, ...] = field(default=(), kw_only=True)
    has_weights, has_core, drops_early = False, False, True

    @property
    def columns(self) -> int:
        """About how many columns a pass of a search carries, over all its starts."""
        raise NotImplementedError

    def model(self, blocks: Blocks) -> list[Array]:
        """What is in each slot."""
        return [blocks[tie] for tie in self.ties] if self.ties else list(blocks)

    def parts(self, model: Sequence[Array]) -> tuple[Array | None, Rows]:
        """The core and the rows, in which data takes a model."""
        return None, model

    def free_slots(self, problem: Problem) -> list[int]:
        """The slots that a sweep updates, in order."""
        return problem.data.sweep_order([m for m, c in enumerate(problem.modes) if not c.fixed])

    def systems(self, data: Data, model: Model, slots: Slots, rule: RowRule = None) -> Systems:
        """Yield the system of each of `slots` in turn, with `model` as it is at the time."""
        raise NotImplementedError

    def demands(self, problem: Problem, model: Sequence[Array], slot: int) -> Demands:
        """What is asked of a factor while the others stand still."""
        return Demands(problem.modes[slot])

    def update(self, problem: Problem, model: Model, slot: int, system: Any, *how: Any) -> Update:
        """A slot's next value. `how` is the stretch and the state that `Demands.update` takes."""
        return self.demands(problem, model, slot).update(system, model[slot], *how)

    def rebalance(self, problem: Problem, model: Model, slot: int) -> Array | None:
        """After an update, move scale or rotation between slots; and give what that gains."""
        return None

    def penalty(self, problem: Problem, model: Sequence[Array]) -> Array:
        """What a penalised problem adds to each start's loss."""
        raise NotImplementedError

    def cancellation(self, problem: Problem, model: Sequence[Array]) -> Array:
        """How many times larger each start's parts are than their sum, or than the data."""
        raise NotImplementedError

    def methods(self, problem: Problem, starts: int, tol: float, is_close: bool) -> list[Method]:
        """The iterations that lead to an optimum. `is_close` says that a search came first."""
        raise NotImplementedError

    def random_starts(self, problem: Problem, count: int, rng: np.random.Generator) -> Blocks:
        """So many random starts for each tensor."""
        raise NotImplementedError

    def named_start(self, problem: Problem, plan: Plan) -> Blocks:
        """The start that ``plan.init`` names or gives, where that is not a random one."""
        raise NotImplementedError

    def prepared(self, problem: Problem, blocks: Blocks) -> Blocks:
        """Starts, ready for the first sweep."""
        return self.feasible(problem, blocks)

    def feasible(self, problem: Problem, blocks: Blocks, absorber: int | None = None) -> Blocks:
        """Blocks that meet the constraints, with zeros for slices that have no observed cell.

        Components are first turned the way that suits a constraint. Mode `absorber` undoes that.
        """
        rows, modes, problem = list(blocks), problem.modes, problem.for_starts(blocks)
        free = (m for m, c in enumerate(modes) if not c.fixed and rows[m] is not None)
        for mode in sorted(free, key=lambda m: not modes[m].keeps_size):
            xp, frame = namespace(rows[mode]), self.demands(problem, rows, mode).frame
            if (coverage := problem.data.coverage(mode)) is not None:
                rows[mode] = xp.where(coverage[:, None, :] > 0, rows[mode], 0.0)
            if not modes[mode].may_flip:
                turns = modes[mode].lean(rows[mode], frame) < 0
                for turned in {mode, mode if absorber is None else absorber}:
                    rows[turned] = xp.where(turns, -rows[turned], rows[turned])
            rows[mode] = modes[mode].feasible(rows[mode], frame)
        return tuple(rows)

    def multilinear_ranks(self, shape: tuple[int, ...]) -> Ranks:
        """The size of each mode's subspace, or () if a compression around a model cannot serve."""
        return ()

    def reduce(self, problem: Problem, plan: Plan) -> StandIn:
        """What to search on."""
        return StandIn(problem, plan.settings)

    def count_starts(self, stand_in: StandIn) -> int:
        """How many starts are worth their cost."""
        return 1

    def first_starts(self, stand_in: StandIn, plan: Plan, count: int) -> Starts:
        """Up to `count` starts that are better than random, and any error that none can beat."""
        return self.named_start(stand_in.problem, plan), None

    def lead_in(self, problem: Problem, starts: Blocks, settings: Settings) -> Entry:
        """The problem, starts and settings of a first race that avoids known traps."""
        return problem, starts, settings

    def repair(self, problem: Problem, starts: Blocks, raced: Race, settings: Settings) -> Race:
        """`raced`, or a better race if it shows signs of a trap. This ends what `lead_in` cut."""
        return raced
