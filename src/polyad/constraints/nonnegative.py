"""Nonnegativity."""

from dataclasses import dataclass

from polyad.backend import Array, namespace
from polyad.constraints.active_set import relaxed_step, signed_solution
from polyad.constraints.constraint import Direct
from polyad.constraints.subproblem import Frame, Relaxed, Subproblem
from polyad.kernels.arrays import at_least


@dataclass(frozen=True)
class Nonnegative(Direct):
    """No entry is negative. Its shorthand is ``"nonnegative"``."""

    name, precedence = "nonnegative", 1
    nonnegative = by_entry = needs_real = has_gradient = by_component = has_newton = True

    def prox(self, factor: Array, step: Array) -> Array:
        return at_least(factor, 0.0)

    def solve(self, problem: Subproblem) -> Array:
        return signed_solution(problem)

    def relaxed(self, problem: Subproblem, stretch: Array) -> Relaxed | None:
        return relaxed_step(problem, stretch)

    def extrapolated(self, rows: Array, beyond: Array, frame: Frame | None) -> Array:
        return at_least(beyond, 0.0)

    def held(self, rows: Array) -> Array:
        return rows <= 0

    def feasible(self, rows: Array, frame: Frame | None) -> Array:
        return namespace(rows).abs(rows)  # clipping could leave a component with nothing
