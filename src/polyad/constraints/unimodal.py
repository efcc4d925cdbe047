"""Unimodality (Bro and Sidiropoulos 1998)."""

from collections.abc import Sequence
from dataclasses import dataclass

from polyad.backend import Array, namespace
from polyad.constraints.constraint import BuiltIn, Direct
from polyad.constraints.hals import hals
from polyad.constraints.l1 import L1
from polyad.constraints.subproblem import Frame, Subproblem
from polyad.kernels.isotonic import nearest_unimodal


@dataclass(frozen=True)
class Unimodal(Direct):
    """Each column rises and then falls. Its shorthand is ``"unimodal"``."""

    name, precedence, needs_real = "unimodal", 2, True
    by_component = has_newton = True

    def prox(self, factor: Array, step: Array) -> Array:
        return self.feasible(factor.mT, None).mT

    def refusal(self, others: Sequence[BuiltIn]) -> tuple[BuiltIn, str] | None:
        lassos = [other for other in others if isinstance(other, L1)]
        if lassos and not any(other.nonnegative for other in others):
            return lassos[0], "they have an exact update only with nonnegative"
        return None

    def pose(self, problem: Subproblem) -> Subproblem:
        def projection(problem: Subproblem, rows: Array, weight: Array) -> Array:
            lowered = rows if problem.l1 is None else rows - problem.l1 / (2 * weight)
            return nearest_unimodal(lowered, weight, problem.nonnegative)

        return problem._replace(projection=projection)

    def solve(self, problem: Subproblem) -> Array:
        return hals(problem, passes=1)

    def extrapolated(self, rows: Array, beyond: Array, frame: Frame | None) -> None:
        return None  # a line leaves this set at once

    def held(self, rows: Array) -> Array:
        xp, tied = namespace(rows), rows[..., 1:] == rows[..., :-1]
        no = xp.zeros_like(rows[..., :1], dtype=xp.bool)
        return xp.concat([no, tied], axis=-1) | xp.concat([tied, no], axis=-1)

    def feasible(self, rows: Array, frame: Frame | None) -> Array:
        return nearest_unimodal(rows, namespace(rows).ones_like(rows), False)
