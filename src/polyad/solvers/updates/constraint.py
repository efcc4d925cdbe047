"""What is asked of each mode."""

from typing import NamedTuple

from polyad.backend import Array


class Constraint(NamedTuple):
    """The constraints on one mode, and the strengths of its penalties.

    A mode on the simplex is fitted as a nonnegative one, since the weights take up its scale.
    """

    nonnegative: bool = False
    unimodal: bool = False
    orthogonal: bool = False
    simplex: bool = False
    fixed: bool = False
    l1: float = 0.0
    ridge: float = 0.0
    smooth: float = 0.0

    @property
    def penalised(self) -> bool:
        """Whether the mode has any penalty."""
        return bool(self.l1 or self.ridge or self.smooth)

    @property
    def may_flip(self) -> bool:
        """Whether a component may change its sign in this mode."""
        return not (self.nonnegative or self.unimodal or self.fixed)


FREE = Constraint()


class Constraints(NamedTuple):
    """A `Constraint` for each mode.

    Attributes
    ----------
    units
        ``(tensors, 2)``: what a quadratic and an L1 penalty are multiplied by, to suit data and
        weights that were rescaled. None where there is no penalty.
    """

    modes: tuple[Constraint, ...]
    units: Array | None = None

    @classmethod
    def none(cls, order: int) -> "Constraints":
        """No constraint on any mode."""
        return cls((FREE,) * order)

    @property
    def any(self) -> bool:
        """Whether any mode is constrained, penalised or fixed."""
        return any(mode != FREE for mode in self.modes)

    @property
    def free_modes(self) -> list[int]:
        """The modes that are not fixed."""
        return [index for index, mode in enumerate(self.modes) if not mode.fixed]
