"""One tensor's term of the objective, as it follows a model through the updates of a step.

Any loss becomes least squares by reweighting (Green 1984): a block takes the usual update on the
loss's quadratic approximation, which is a Newton step, and that step is shortened until it gains.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, cast

from polyad.backend import Array, namespace, repeat
from polyad.constraints.admm import State
from polyad.constraints.combined import Demands, Update
from polyad.data import Data, Equations, Model
from polyad.data.questions import EntryRule
from polyad.engine.batch import Blocks
from polyad.engine.problem import Problem
from polyad.kernels.arrays import at_least, choose, eye, precision, total
from polyad.losses.streamed import Streamed

Shortened = Callable[[Array], tuple[Array, Array]]

_JITTER = 0.01  # in units of ε: the share of the null deviance that rounding can feign as a gain
_HALVINGS = 12  # of a step, after which the entries that still lose stay where they are


class Term:
    """A sum of squares. Its systems come from one stream, so that they share passes."""

    def __init__(self, problem: Problem, blocks: Blocks, schedule: Sequence[int]) -> None:
        self.problem, self.family = problem, problem.family
        self.model, self.ties = self.family.model(blocks), self.family.ties or range(len(blocks))
        slots = [slot for block in schedule for slot, tie in enumerate(self.ties) if tie == block]
        self.stretch: list[Array | None] = [None]
        rule = functools.partial(_row_rule, problem, self.model, self.stretch)
        self.systems = self.family.systems(problem.data, self.model, slots, rule)
        self.present: Any = None
        self.last: Update | None = None

    def system(self, slot: int, stretch: Array | None) -> Any:
        """That of the next slot. With a `stretch`, the data may update entries as it reads them."""
        self.present, self.stretch[0] = None, stretch  # or two would be alive during a pass
        self.present = next(self.systems)
        return self.present

    def loss(self) -> Array:
        """The loss of the model as it stands, without penalties."""
        if self.last is None:
            return self.problem.data.residual(*self.family.parts(self.model))
        system, update = self.present, self.last
        explained = system.explained(update.value) if update.explained is None else update.explained
        return self.problem.data.squared_norm - explained

    def cancellation(self) -> Array:
        """How far the model has gone toward diverging."""
        return self.family.cancellation(self.problem, self.model)


class Reweighted(Term):
    """A deviance. It keeps the model's values at the cells up to date."""

    def __init__(self, problem: Problem, blocks: Blocks, schedule: Sequence[int]) -> None:
        super().__init__(problem, blocks, schedule)
        assert problem.likelihood is not None
        self.likelihood = problem.likelihood
        self.values = self.values_of(self.model)

    def values_of(self, model: Sequence[Array]) -> Array:
        """A model at the cells."""
        return self.likelihood.cells.model_values(*self.family.parts(model))

    def system(self, slot: int, stretch: Array | None) -> Any:
        likelihood, local = self.likelihood, self.likelihood.near(self.values)
        system = next(self.family.systems(local, self.model, [slot]))
        if likelihood.has_absent_zeros:
            ones = next(self.family.systems(likelihood.ones(), self.model, [slot]))
            system = system._replace(rhs=system.rhs - likelihood.loss.slope_at_zero * ones.rhs)
        if slot >= len(self.problem.modes):
            return system
        if not self.problem.modes[slot].by_entry:  # its update may rely on the bound
            system = system._replace(bound=self._bound(local, system))
        return system.damped(self.model[slot])

    def _bound(self, local: Data, system: Equations) -> Array:
        peak = namespace(self.values).max(local.weights, axis=tuple(range(1, self.values.ndim)))
        return peak[:, None, None] * system.bound

    def moved(self, change: Array) -> None:
        """Take up the change of the values that a trial gave."""
        self.values = self.values + change

    def loss(self) -> Array:
        return self.likelihood.deviance(self.values, *self.family.parts(self.model))

    def cancellation(self) -> Array:
        own, growth = super().cancellation(), self.likelihood.loss.growth(self.values)
        if growth is None:
            return own
        return at_least(own, namespace(own).max(growth, axis=tuple(range(1, growth.ndim))))

    def trial(self, slot: int, value: Array, by_entry: bool) -> tuple[Array, Array]:
        """The change of the values if a slot took `value`, and the deviance that `system` hid."""
        xp, model = namespace(value), self.model
        change = self.values_of([*model[:slot], value - model[slot], *model[slot + 1 :]])
        hidden = self.problem.counted(self.likelihood.remainders(self.values, change))
        if by_entry:
            return change, self.likelihood.cells.slice_sums(hidden, slot)
        return change, xp.sum(hidden, axis=tuple(range(1, hidden.ndim)))[:, None]


class ReweightedInBlocks(Reweighted):
    """A deviance of chunked data, in which each system, trial and loss is a pass."""

    def system(self, slot: int, stretch: Array | None) -> Any:
        self.values = self.values_of(self.model)
        return super().system(slot, stretch)

    def _bound(self, local: Data, system: Equations) -> Array:
        sums = abs(system.gram).sum(axis=3).max(axis=1)  # above every entry's, by Gershgorin
        return sums[..., None] * eye(sums.shape[1], sums)

    def moved(self, change: Array) -> None:
        pass

    def cancellation(self) -> Array:
        return Term.cancellation(self)

    def trial(self, slot: int, value: Array, by_entry: bool) -> tuple[Array, Array]:
        model, likelihood = self.model, cast("Streamed", self.likelihood)
        change = self.values_of([*model[:slot], value - model[slot], *model[slot + 1 :]])
        hidden = likelihood.hidden(self.values, change, slot if by_entry else 0)
        return value, hidden if by_entry else hidden.sum(axis=1, keepdims=True)


def term_of(problem: Problem, blocks: Blocks, schedule: Sequence[int]) -> Term:
    """That of one tensor's problem."""
    under_loss = ReweightedInBlocks if problem.data.is_streamed else Reweighted
    return (under_loss if problem.likelihood else Term)(problem, blocks, schedule)


def _row_rule(problem: Problem, model: Model, stretches: list[Array], slot: int) -> EntryRule:
    demands, [stretch] = problem.family.demands(problem, model, slot), stretches
    if stretch is None or not demands.constraints.by_entry:
        return None
    return lambda equations, current: demands.update(equations, current, stretch, None).value


def demands_of(places: Sequence[tuple[Term, int]]) -> Demands:
    """What is asked of a block by all the slots that it fills."""
    first, *others = (term.family.demands(term.problem, term.model, slot) for term, slot in places)
    ridges = [each.ridge for each in (first, *others) if each.ridge is not None]
    frame = first.frame and first.frame._replace(others=tuple(d.frame for d in others if d.frame))
    return Demands(first.constraints, frame, total(ridges) if ridges else None)


def shortening(
    places: Sequence[tuple[Term, int]], equations: Equations, new: Update, dual: State
) -> Shortened:
    """Steps shorter than `new`: along its line, or if that leaves the set, with more damping."""
    demands, (term, slot) = demands_of(places), places[0]
    current, full = term.model[slot], new.value
    local = demands.posed(equations, current)

    def along(lengths: Array) -> tuple[Array, Array]:
        value = current + lengths[:, None, :] * (full - current)
        return value, local.gains(value)

    def damped(lengths: Array) -> tuple[Array, Array]:
        stiffer = equations.stiffened(current, 1 / at_least(lengths[..., None], 0.5**_HALVINGS))
        value = demands.solution(demands.posed(stiffer, current), dual)[0]
        value = choose(lengths[:, 0] == 1, full, choose(lengths[:, 0] > 0, value, current))
        return value, local.gain(value)[:, None]

    return along if demands.constraints.by_entry else damped


def backtracked(places: Sequence[Any], shortened: Shortened, new: Update, stretch: Array) -> Update:
    """`new`, after halving the step of each entry of a block that would lose under a loss."""
    term, slot = places[0]
    modes, null = term.problem.modes, term.problem.counted(term.likelihood.squared_norm)
    entries = new.value.shape[2] if slot < len(modes) and modes[slot].by_entry else 1
    xp, slack = namespace(null), precision(null).eps * null[:, None] / entries

    def attempt(lengths: Array) -> tuple[Array, ...]:
        value, gains = shortened(lengths)
        trials = [term.trial(slot, value, entries > 1) for term, slot in places]
        gains = gains - total(hidden for _, hidden in trials)
        return lengths, value, xp.where(lengths > 0, gains, 0.0), *(change for change, _ in trials)

    def halved(carry: tuple[Array, ...]) -> tuple[Array, ...]:
        shorter = xp.where(carry[0] > 0.5**_HALVINGS, carry[0] / 2, 0.0)
        return attempt(xp.where(carry[2] >= -slack, carry[0], shorter))

    first = attempt(xp.broadcast_to(xp.ones_like(slack), (new.value.shape[0], entries)))
    last = repeat(halved, first, _HALVINGS + 1, lambda carry: ~xp.all(carry[2] >= -slack))
    _, value, gains, *changes = last
    for (term, _), change in zip(places, changes, strict=True):
        term.moved(change)
    gain = xp.abs(xp.sum(gains, axis=1))
    rate = gain / (stretch * (2 - stretch))[:, 0, 0]  # as if it had stopped at a parabola's minimum
    settled = gain < _JITTER * precision(null).eps * null
    return new._replace(value=value, rate=rate, gain=gain, settled=settled)
