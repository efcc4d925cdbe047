"""What steps report of each start, and what is remembered of it.

An error computed as ‖x‖² − 2⟨x, m⟩ + ‖m‖² is blind below √ε. So steps also say what they *gain*,
which they compute from gradients, free of that cancellation. All errors and gains are squared,
and relative to ‖x‖², or under another loss to the null deviance.
"""

import enum
from typing import NamedTuple

import numpy as np

from polyad.backend import Array, namespace
from polyad.kernels.arrays import precision

WINDOW = 8  # iterations, in the first of the ever longer windows over which trends are read
CANCELLING = 10.0  # the cancellation of two components with a congruence of −0.9
SEVERE, EXTREME = 5 * CANCELLING, 100 * CANCELLING
_ROUNDING = 10  # in units of ε: that of a squared error, while components do not cancel


class Status(enum.IntEnum):
    """Where a start stands. One that is still running at the end has met `max_iter`."""

    RUNNING = 0
    CONVERGED = 1
    DIVERGING = 2
    DROPPED = 3


class Report(NamedTuple):
    """What a step says of each start."""

    errors: Array
    """``(starts, iterations)``: the loss that each iteration computed."""
    gains: Array
    rate: Array
    """What an iteration gains at present."""
    cancellation: Array
    """How many times larger the components are than their sum; 1 if they do not cancel."""


class Monitor(NamedTuple):
    """What is remembered of each start."""

    status: Array
    iterations: Array
    error: Array
    rate: Array
    cancellation: Array
    window_end: Array
    window_gain: Array
    window_rate: Array
    window_cancellation: Array
    growing: Array
    """Whether components cancel ever more, or have come to cancel severely."""

    @classmethod
    def new(cls, like: Array, diverging: Array) -> "Monitor":
        """That of starts which have not moved yet, of which some may be known to diverge."""
        starts, dtype = like.shape[0], np.finfo(precision(like).host).dtype
        zero, none = np.zeros(starts, np.int32), np.full(starts, np.inf, dtype)
        gain, growing = np.zeros(starts, dtype), zero > 0 if diverging is None else diverging
        earlier = namespace(growing).where(growing, 0, none)
        return cls(zero, zero, none, none, none, zero + WINDOW, gain, none, earlier, growing)

    def has(self, status: Status) -> Array:
        """Which starts have this status."""
        return self.status == status.value


class Rule(NamedTuple):
    """How to stop.

    Attributes
    ----------
    tol
        The share of the squared error that may be left to gain. With 0, nothing stops.
    eps
        The precision of the data.
    tensors
        The number of separate problems in the batch. Only starts of the same one compete.
    longest
        The size of the longest mode, with which rounding grows.
    automatic
        Whether the effort is polyad's to choose. Two starts that agree on the best error then
        end the search, and the more components cancel, the more they must gain to go on.
    surveying
        Whether it matters where the other starts end, even once one fits exactly.
    momentum
        Whether gains rise and fall, and may pause on a path that goes on for ever.
    may_ease
        Whether `tol` is the default, and so may be loosened where more digits would mean nothing.
    compressing
        Whether any of many optima will do, since the data has more structure than the model.
    """

    tol: float
    eps: float
    tensors: int = 1
    longest: int = 1
    automatic: bool = False
    surveying: bool = False
    momentum: bool = False
    may_ease: bool = False
    compressing: bool = False

    def resolution(self, cancellation: Array) -> Array:
        """The smallest difference between errors that means anything."""
        return _ROUNDING * self.eps * cancellation
