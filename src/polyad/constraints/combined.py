"""All that is asked of one block, and its update."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from polyad.backend import Array, backend_of, known, namespace
from polyad.constraints.admm import Dual, State, admm
from polyad.constraints.constraint import BuiltIn, Direct, no_step
from polyad.constraints.subproblem import Frame, Subproblem
from polyad.data import Equations
from polyad.kernels.arrays import choose, precision
from polyad.kernels.norm import inner, row_norms

_BROKEN = 1e-4  # of its largest entry, by which rounding cannot take a factor out of its set


@dataclass(frozen=True)
class Combined:
    """The constraints on one block, by rising precedence. It has the traits that they imply.

    Attributes
    ----------
    fixed
        Whether the block is never updated.
    keeps_size
        Whether its columns keep their sizes, since another mode's constraint depends on them.
    """

    items: tuple[BuiltIn, ...] = ()
    fixed: bool = False
    keeps_size: bool = False

    def __iter__(self) -> Iterator[BuiltIn]:
        return iter(self.items)

    def adding(self, item: BuiltIn) -> "Combined":
        """With one more constraint."""
        return replace(self, items=tuple(sorted((*self, item), key=lambda each: each.precedence)))

    def keeping(self, test: Callable[[BuiltIn], bool]) -> "Combined":
        """With only some of the constraints."""
        return replace(self, items=tuple(filter(test, self)))

    @functools.cached_property
    def is_free(self) -> bool:
        """Whether nothing is asked."""
        return not (self.items or self.fixed or self.keeps_size)

    @functools.cached_property
    def nonnegative(self) -> bool:
        """Whether no entry may be negative."""
        return any(item.nonnegative for item in self)

    @functools.cached_property
    def is_penalised(self) -> bool:
        """Whether there is any penalty."""
        return any(item.is_penalty for item in self)

    @functools.cached_property
    def sees_weights(self) -> bool:
        """Whether it depends on the sizes of the other factors."""
        return self.is_penalised or self.solver.by_prox

    @property
    def may_flip(self) -> bool:
        """Whether a component may change its sign in this mode."""
        return not self.fixed and all(item.may_flip for item in self)

    @property
    def may_rotate(self) -> bool:
        """Whether a Tucker factor may be changed for any other orthonormal basis of its span."""
        return not self.fixed and all(item.may_rotate for item in self)

    @property
    def by_entry(self) -> bool:
        """Whether the problem is convex, and falls apart into one for each entry of the mode."""
        return not self.keeps_size and all(item.by_entry for item in self)

    @functools.cached_property
    def solver(self) -> BuiltIn:
        """The constraint that makes the update."""
        return self.items[-1] if self.items else Direct()

    @functools.cached_property
    def shaper(self) -> BuiltIn | None:
        """The constraint, if any, under which a result's columns are more than just normalised."""
        return next((c for c in self if type(c).directions is not BuiltIn.directions), None)

    @property
    def sizer(self) -> BuiltIn:
        """The constraint that measures the size of a column."""
        return self.shaper or self.solver

    def begin(self, rows: Array) -> Dual | None:
        """The state before the first update."""
        return Dual.new(rows) if self.keeps_size else self.solver.begin(rows)

    def feasible(self, rows: Array, frame: Frame | None) -> Array:
        """Rows near `rows` that meet the constraints, to start from."""
        return functools.reduce(lambda rows, item: item.feasible(rows, frame), self, rows)

    def movable(self, rows: Array) -> Array:
        """Which entries no constraint holds."""
        free = namespace(rows).ones_like(rows, dtype=namespace(rows).bool)
        return functools.reduce(lambda free, item: free & ~item.held(rows), self, free)

    def extrapolated(self, rows: Array, beyond: Array, frame: Frame | None) -> Array | None:
        """Rows near `beyond` that meet the constraints as `rows` do, or None if that cannot pay."""
        for item in self:
            if (beyond := item.extrapolated(rows, beyond, frame)) is None:
                return None
        return self.sizer.resized(lambda a: a, beyond, rows) if self.keeps_size else beyond

    def obeyed(self, factor: Array, weights: Array = 1.0) -> Array:
        """A result's factor, moved by a last digit wherever rounding has taken it out of bounds."""
        for item in self if self.solver.by_prox else ():
            with backend_of(factor).precision(factor):
                xp, seen = namespace(factor), factor * weights
                flat = xp.reshape(seen, (-1, *seen.shape[-2:]))
                change = xp.reshape(item.prox(flat, no_step(flat)), seen.shape) - seen
                if known(xp.max(abs(change)) > _BROKEN * xp.max(abs(seen))):
                    raise ValueError(
                        f"No fit was found that obeys {' and '.join(map(str, self))}. A prox must "
                        "leave its own result as it is. Write one prox for constraints that clash."
                    )
                if item.fixes_scale:
                    factor = factor + 2 * change / (weights + precision(factor).tiny)
        return factor

    def lean(self, rows: Array, frame: Frame | None) -> Array:
        """``(starts, rank, 1)``: negative where a row's opposite is nearer to what is asked."""
        if self.nonnegative:
            return namespace(rows).sum(rows * namespace(rows).abs(rows), axis=2, keepdims=True)
        own, opposite = (row_norms(self.solver.feasible(a, frame) - a) for a in (rows, -rows))
        return opposite - own


FREE, FIXED = Combined(), Combined(fixed=True)


class Update(NamedTuple):
    """A block's next value. A field that is None follows from the block's normal equations.

    Attributes
    ----------
    rate, gain
        The fall in the objective without over-relaxation, and with it.
    residual
        What the update removed from the equations.
    settled, explained
        Whether that was mere rounding, and ‖x‖² − ‖x − model‖² afterwards.
    shortened
        From lengths below 1, a shorter step's value and its gains. Both have an axis for the
        entries of the mode, of length 1 if they must move together.
    """

    value: Array
    rate: Array = 0.0
    gain: Array | None = None
    state: Dual | None = None
    residual: Array | None = None
    settled: Array | None = None
    explained: Array | None = None
    shortened: Callable[[Array], tuple[Array, Array]] | None = None


class Demands(NamedTuple):
    """A block's constraints as they stand beside the other blocks, whose penalties add a ridge."""

    constraints: Combined
    frame: Frame | None = None
    ridge: Array | None = None

    def posed(self, equations: Equations, current: Array) -> Subproblem:
        """The problem of a factor whose `current` rows meet the constraints."""
        residual = equations.rhs - equations.times(current)
        problem = Subproblem(equations, current, residual, self.frame, self.constraints.nonnegative)
        problem = problem if self.ridge is None else problem.with_ridge(self.ridge)
        return functools.reduce(lambda problem, item: item.pose(problem), self.constraints, problem)

    def solution(self, problem: Subproblem, state: Dual | None) -> tuple[Array, Dual | None]:
        """Rows that are no worse than the current ones, and the next state."""
        constraints = self.constraints
        if state and constraints.keeps_size:
            return admm(problem, state, constraints.sizer.resized)
        return constraints.solver.update(problem, state)

    def update(self, equations: Equations, current: Array, stretch: Array, state: State) -> Update:
        """The next factor, at `stretch` times the way to the solution; with None, the solution.

        This is successive over-relaxation (Young 1954). With no constraint and a stretch below 2
        it is certain to descend, so no sweep is undone and shared passes stay valid. Under
        constraints the longer move is checked.
        """
        if self.constraints.is_free and self.ridge is None:  # in as few calls as can be
            residual = equations.rhs - equations.times(current)
            change = equations.solve(residual)
            if stretch is None:
                return Update(current + change)
            return Update(current + stretch * change, inner(change, residual), residual=residual)
        problem = self.posed(equations, current)
        is_direct = stretch is not None and state is None
        if is_direct and (relaxed := self.constraints.solver.relaxed(problem, stretch)):
            return Update(*relaxed)
        best, state = self.solution(problem, state)
        if stretch is None:
            return Update(best, state=state)
        rate, beyond = problem.gain(best), current + stretch * (best - current)
        if (beyond := self.constraints.extrapolated(best, beyond, self.frame)) is None:
            return Update(best, rate, rate, state)
        helps = (gain := problem.gain(beyond)) >= 0
        return Update(choose(helps, beyond, best), rate, choose(helps, gain, rate), state)
