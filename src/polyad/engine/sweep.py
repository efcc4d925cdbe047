"""The block sweep: data and loss give a block's equations, and its constraints give its update.

This is alternating least squares (Carroll and Chang 1970; Harshman 1970). A block that fills
several slots, in one tensor or in coupled ones, gets the sum of their equations (Acar, Kolda and
Dunlavy 2011).
"""

import functools
import operator
from typing import NamedTuple

from polyad.backend import Array, compiled, first_array, map_arrays, namespace
from polyad.constraints.admm import Dual
from polyad.constraints.combined import Update
from polyad.data import Equations, Slots
from polyad.engine.batch import Blocks
from polyad.engine.monitor import Report
from polyad.engine.problem import Method, Problem
from polyad.engine.terms import Term, backtracked, demands_of, shortening, term_of
from polyad.kernels.arrays import full, real, total

Duals = tuple[Dual | None, ...]

_MOST_RELAXATION = 0.95  # at 1, a move past the solution would gain nothing
_MEMORY = 0.7  # the share of the relaxation that is kept from sweep to sweep


class State(NamedTuple):
    """A batch of starts between sweeps, with whatever each block's constraints carry."""

    blocks: Blocks
    duals: Duals
    relaxation: Array
    rate: Array


class Sweep:
    """The blocks of a problem, while they are updated in the order of a `schedule`."""

    def __init__(self, problem: Problem, blocks: Blocks, duals: Duals, schedule: Slots) -> None:
        self.duals, each = list(duals), (problem, *problem.coupled)
        self.terms = [term_of(p, blocks, schedule) for p in each]
        self.places: list[list[tuple[Term, int]]] = [[] for _ in blocks]
        for term in self.terms:
            for slot, block in enumerate(term.ties):
                self.places[block].append((term, slot))
        self.reweighted = [[p for p in places if p[0].problem.likelihood] for places in self.places]
        self.penalised = [term for term in self.terms if term.problem.is_penalised]

    @property
    def blocks(self) -> Blocks:
        """Their present values."""
        return tuple(term.model[slot] for (term, slot), *_ in self.places)

    def update(self, block: int, stretch: Array | None, measuring: bool = False) -> Update:
        """Update the next block. When `measuring`, also say whether it had settled."""
        places, dual = self.places[block], self.duals[block]
        (term, slot), others = places[0], places[1:]
        problem, family, model = term.problem, term.family, term.model
        if problem.importance is None:
            system = term.system(slot, None if others or dual else stretch)
            for each, own in others:
                system = system.plus(each.system(own, None))
            new = family.update(problem, model, slot, system, stretch, dual)
        else:  # each tensor has its own say, and its own penalties
            systems = [map_arrays(t.problem.counted, t.system(own, None)) for t, own in places]
            system = functools.reduce(Equations.plus, systems)
            new = demands_of(places).update(system, model[slot], stretch, dual)
        if reweighted := self.reweighted[block]:
            shortened = new.shortened or shortening(places, system, new, dual)
            new = backtracked(reweighted, shortened, new, stretch)
        elif measuring and new.settled is None:
            if (removed := new.residual) is None:
                removed = system.times(new.value - model[slot])
            new = new._replace(settled=system.holds(removed))
        for each, own in places:
            each.model[own], each.last = new.value, new
        self.duals[block], saved = new.state, family.rebalance(problem, model, slot)
        return new if saved is None else new._replace(rate=new.rate + saved, gain=new.rate + saved)

    def loss(self) -> Array:
        """The objective, as the last updates computed it."""
        penalties = [term.family.penalty(term.problem, term.model) for term in self.penalised]
        return total([term.problem.counted(term.loss()) for term in self.terms] + penalties)


def sweeps(stride: int | None, limit: int | None = None) -> Method:
    """The block sweep, as a method."""
    return Method(begin, step, stride, limit)


@compiled
def begin(problem: Problem, blocks: Blocks) -> State:
    """The state before the first sweep."""
    duals: list[Dual | None] = [None] * len(blocks)
    for each in reversed((problem, *problem.coupled)):
        for block, mode in zip(each.family.ties or range(len(blocks)), each.modes, strict=False):
            duals[block] = mode.begin(blocks[block])
    zero = full(first_array(blocks).shape[:1], 0, real(first_array(blocks)))
    return State(blocks, tuple(duals), zero, zero + float("inf"))


def free_blocks(problem: Problem) -> list[int]:
    """The blocks that a sweep updates, in order."""
    terms = ((p.family.ties, p.family.free_slots(p)) for p in (problem, *problem.coupled))
    return [*dict.fromkeys(ties[slot] if ties else slot for ties, slots in terms for slot in slots)]


def step(problem: Problem, state: State, count: int) -> tuple[State, Report]:
    """Update every free block in turn, `count` times."""
    xp, relaxation, rate = namespace(state.rate), state.relaxation, state.rate
    order, losses, gains = free_blocks(problem), [], []
    sweep, most = Sweep(problem, *state[:2], order * count), xp.full_like(rate, _MOST_RELAXATION)
    for remaining in reversed(range(count)):
        stretch = (1 + relaxation)[:, None, None]
        updates = [sweep.update(block, stretch, measuring=not remaining) for block in order]
        previous, rate = rate, xp.abs(total([new.rate for new in updates]))
        checked = [new.gain for new in updates if new.gain is not None]
        if unchecked := [new.rate for new in updates if new.gain is None]:
            checked.append(
                (1 - relaxation * relaxation) * (abs(total(unchecked)) if checked else rate)
            )
        gains.append(total(checked))
        losses.append(sweep.loss())
        # The relaxation follows the rate of convergence: up in a swamp, down as gains fall fast.
        ratio = xp.where((ratio := rate / previous) < most, ratio, most)
        relaxation = _MEMORY * relaxation + (1 - _MEMORY) * ratio
    settled = functools.reduce(operator.and_, (new.settled for new in updates))
    found = xp.stack(losses), xp.abs(xp.stack(gains)), xp.where(settled, 0.0, rate)
    errors, gained, left = map(problem.relative, found)
    cancellation = functools.reduce(xp.maximum, (term.cancellation() for term in sweep.terms))
    report = Report(errors.mT, gained.mT, left, cancellation)
    return State(sweep.blocks, tuple(sweep.duals), relaxation, rate), report
