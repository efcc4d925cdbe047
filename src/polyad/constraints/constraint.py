"""What every constraint offers, and the parts that the built-in ones share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar

from polyad.backend import Array, namespace
from polyad.constraints.admm import Dual, admm
from polyad.constraints.subproblem import Frame, Relaxed, Subproblem
from polyad.kernels.arrays import precision, real, total
from polyad.kernels.norm import row_norms
from polyad.system.checks import real_number


class Constraint:
    """A constraint or a penalty on a factor. For one of your own, define `prox` in a subclass.

    It sees ``factors[mode] * weights`` in the data's units, with the other free modes at unit
    norm, as an array ``(..., size, rank)`` of the fit's own library. The result obeys it.
    """

    def prox(self, factor: Array, step: Array) -> Array:
        """The minimiser of step × penalty + ½‖· − factor‖²: for a set, its nearest member.

        `step` is positive, with shape ``(..., 1, 1)``. Parikh and Boyd (2014) list many such maps.
        """
        raise NotImplementedError(f"{type(self).__name__} must define prox(self, factor, step).")

    def penalty(self, factor: Array) -> Array:
        """``(...,)``: what is added to the squared error. For a hard constraint it is zero."""
        return namespace(factor).zeros_like(real(factor[..., 0, 0]))


class BuiltIn(Constraint):
    """What the engine asks beyond `prox` and `penalty`. The defaults need only those two.

    Factors are rows here, ``(starts, rank, size)``.

    Attributes
    ----------
    name
        Its key in saved models, and its shorthand if it has no parameters.
    precedence
        Of several on one mode, the highest makes the update, with the terms that the others pose.
    by_entry
        Whether it is convex, and binds each entry of the mode apart from the others.
    by_component
        Whether it binds each component alike and apart from the others, whatever the rank.
    has_newton
        Whether a Gauss–Newton step suits it, of the entries that are not `held`.
    is_penalty, fixes_scale
        Whether it has a penalty, and whether resizing a column can break it.
    may_flip, may_reorder
        Whether columns may change their signs, and their order.
    may_rotate
        Whether any orthonormal basis meets it, as the free factors of a Tucker model then do.
    by_prox
        Whether it acts through `prox`, on the factor with the weights in it.
    is_custom
        Whether it runs a user's code, which must get arrays of the data's own library.
    """

    name: ClassVar[str] = ""
    precedence: ClassVar[int] = 9
    nonnegative = by_entry = is_penalty = fixes_scale = may_flip = False
    may_rotate = needs_real = has_gradient = is_custom = by_component = has_newton = False
    may_reorder = by_prox = True

    def refusal(self, others: Sequence["BuiltIn"]) -> tuple["BuiltIn", str] | None:
        """Another constraint on the mode with which this cannot be combined, and why."""
        return None

    def for_factor(self, mode: int, shape: tuple[int, int], like: Array, norm: float) -> "BuiltIn":
        """The constraint for a factor of this shape, of data with about this norm; or a refusal."""
        return self

    def pose(self, problem: Subproblem) -> Subproblem:
        """`problem` with this constraint's terms added."""
        frame = problem.frame
        assert frame is not None
        charges = [lambda rows: self.charge(rows, frame)] * self.is_penalty
        proxes = *problem.proxes, lambda rows, step: self.prox_of_rows(rows, step, frame)
        return problem._replace(proxes=proxes, penalties=(*problem.penalties, *charges))

    def begin(self, rows: Array) -> Dual | None:
        """The state that `update` carries from sweep to sweep."""
        return Dual.new(rows)

    def update(self, problem: Subproblem, state: Dual | None) -> tuple[Array, Dual | None]:
        """Rows that are no worse than the current ones, and the next state."""
        return admm(problem, state or Dual.new(problem.current))

    def relaxed(self, problem: Subproblem, stretch: Array) -> Relaxed | None:
        """`update` and `extrapolated` in one, if that takes fewer calls."""
        return None

    def extrapolated(self, rows: Array, beyond: Array, frame: Frame | None) -> Array | None:
        """Rows near `beyond` that meet the constraint as `rows` do, or None if that cannot pay."""
        return self.feasible(beyond, frame)

    def feasible(self, rows: Array, frame: Frame | None) -> Array:
        """Rows near `rows` that meet the constraint."""
        assert frame is not None
        return self.prox_of_rows(rows, no_step(rows) * frame.weight_scale, frame)

    def held(self, rows: Array) -> Array:
        """Which entries could not move both ways."""
        raise NotImplementedError

    def charge(self, rows: Array, frame: Frame) -> Array:
        """``(starts,)``: the penalty, in the units of the squared error that is minimised."""
        penalty = self.penalty(frame.seen(rows))[:, None, None]
        return (penalty / frame.scale / frame.scale / frame.weight_scale)[:, 0, 0]

    def pull(self, rows: Array, frame: Frame) -> Array:
        """``(starts, rank, 1)``: half the slope of `charge` in the logarithm of each row's size."""
        step = precision(rows).eps ** (1 / 3)  # small, yet its change is far above rounding
        slope = (rows - self.prox_of_rows(rows, no_step(rows) + step, frame)) / step
        return real(namespace(rows).vecdot(rows, slope))[..., None] * frame.sizes**2 / 2

    def prox_of_rows(self, rows: Array, step: Array, frame: Frame) -> Array:
        """`prox`, for a step in the units of the squared error that is minimised."""
        factor = self.prox(frame.seen(rows), step / frame.weight_scale)
        return factor.mT / frame.scale / frame.sizes

    def size(self, rows: Array) -> Array:
        """``(starts, rank, 1)``: the measure in which the columns of a result have size one."""
        return row_norms(rows)

    def resized(self, prox: Callable[[Array], Array], rows: Array, current: Array) -> Array:
        """`prox`, among rows that have the sizes of `current`."""
        rows = prox(rows)
        sizes = row_norms(rows)
        return namespace(rows).where(sizes > 0, rows / sizes * row_norms(current), current)

    def directions(self, rows: Array, unit: Array) -> Array:
        """The rows of a result, given those of `unit` norm, in which dead components are flat."""
        return unit

    def __str__(self) -> str:
        return type(self).__name__ if vars(self) else self.name


class Direct(BuiltIn):
    """A constraint with an update of its own, which carries no state."""

    by_prox = False

    def solve(self, problem: Subproblem) -> Array:
        """Rows that are no worse than the current ones: by default, the unconstrained best."""
        return problem.current + problem.equations.solve(problem.residual)

    def pose(self, problem: Subproblem) -> Subproblem:
        return problem

    def begin(self, rows: Array) -> None:
        return None

    def update(self, problem: Subproblem, state: Dual | None) -> tuple[Array, None]:
        return self.solve(problem), None

    def feasible(self, rows: Array, frame: Frame | None) -> Array:
        return rows


@dataclass(frozen=True)
class Penalty(Direct):
    """`strength` times a sum over columns, of a measure that grows as a power of their size."""

    strength: float
    degree: ClassVar[int] = 2
    is_penalty = may_flip = by_component = True

    def __post_init__(self) -> None:
        vars(self)["strength"] = real_number(self.strength, f"The strength of {self}")

    def measure(self, rows: Array) -> Array:
        """``(..., rank, 1)``: each component's penalty at a strength of one."""
        raise NotImplementedError

    def penalty(self, factor: Array) -> Array:
        return self.strength * namespace(factor).sum(self.measure(factor.mT), axis=(-2, -1))

    def cost(self, frame: Frame | None) -> Array:
        """What the `measure` of each row costs, with every other factor at unit norm."""
        assert frame is not None
        units = frame.scale ** (self.degree - 2) / frame.weight_scale
        return total(
            [self.strength * units * frame.norms**self.degree, *map(self.cost, frame.others)]
        )

    def charge(self, rows: Array, frame: Frame) -> Array:
        return namespace(rows).sum(self.cost(frame) * self.measure(rows), axis=(1, 2))

    def pull(self, rows: Array, frame: Frame) -> Array:
        return self.degree / 2 * self.cost(frame) * self.measure(rows)


def no_step(rows: Array) -> Array:
    """A step so short that a proximal map only projects on the set where its penalty is finite."""
    return namespace(rows).zeros_like(real(rows[:, :1, :1])) + precision(rows).tiny
