"""Sparsity: the lasso (Tibshirani 1996)."""

from polyad.backend import Array, namespace
from polyad.constraints.active_set import relaxed_step, signed_solution
from polyad.constraints.constraint import Penalty
from polyad.constraints.subproblem import Frame, Relaxed, Subproblem
from polyad.kernels.arrays import at_least, sign


class L1(Penalty):
    """`strength` × the sum of magnitudes, which makes a factor sparse. It has the units of x."""

    name, precedence, degree = "l1", 1, 1
    by_entry = needs_real = True

    def prox(self, factor: Array, step: Array) -> Array:
        return sign(factor) * at_least(namespace(factor).abs(factor) - step * self.strength, 0.0)

    def measure(self, rows: Array) -> Array:
        return namespace(rows).sum(namespace(rows).abs(rows), axis=-1, keepdims=True)

    def pose(self, problem: Subproblem) -> Subproblem:
        return problem._replace(l1=self.cost(problem.frame))

    def solve(self, problem: Subproblem) -> Array:
        return signed_solution(problem)

    def relaxed(self, problem: Subproblem, stretch: Array) -> Relaxed | None:
        return relaxed_step(problem, stretch)

    def extrapolated(self, rows: Array, beyond: Array, frame: Frame | None) -> Array:
        return namespace(rows).where(beyond * sign(rows) > 0, beyond, 0.0)
