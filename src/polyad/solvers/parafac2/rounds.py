"""Fitting sparse slices on a few combinations of their columns, which are chosen anew each round.

A round's basis holds the columns' factor, its last move and its gradient, as in LOBPCG (Knyazev
2001). There the fit has the value and the slope that it has on the whole, so the rounds end at the
same optimum. Each takes two passes over the cells, however many iterations it then makes.
"""

from typing import NamedTuple

import numpy as np

from polyad.backend import Array, compiled, map_arrays, namespace, repeat
from polyad.data import Data, Dense
from polyad.data.slices import Slices, shortened, within
from polyad.engine.batch import Blocks
from polyad.engine.monitor import Report
from polyad.engine.problem import Method, Problem
from polyad.kernels.arrays import at_least, conj, gaussian, precision
from polyad.kernels.factorisations import qr
from polyad.solvers.parafac2 import direct
from polyad.solvers.parafac2.direct import on_profiles, slices_of
from polyad.solvers.parafac2.result import flat_model

MAX_ROUNDS = 100
_ROUNDING = 4  # in units of ε: what a change of basis can feign as a gain
_LEFT = 0.2  # of the gain of a round, which is taken as the rate at its end
_POWERS = 1  # rounds of subspace iteration for the first basis
_ITERATIONS, _SPENT = 40, 1e-3  # in a round, which ends once one gains this share of them all


class State(NamedTuple):
    """A fit within a basis, that basis's data, and the columns' factor at the round's beginning."""

    inner: direct.State
    data: Slices
    earlier: Array

    @property
    def blocks(self) -> Blocks:
        """Those of the fit."""
        return self.inner.blocks


def width(rank: int, is_free: bool) -> int:
    """That of a basis. Constrained columns leave the last one, so they take room of their own."""
    return (3 if is_free else 4) * rank


def first_basis(stack: Data, count: int, rng: np.random.Generator) -> Array:
    """``(1, count, columns)``: roughly, the leading singular vectors."""
    basis = _orthonormal(gaussian(rng, (1, count, stack.shape[1]), stack.like))
    for _ in range(_POWERS * (count < stack.shape[1])):
        basis = _orthonormal(_gradient(stack, narrow(stack, basis).values.mT))
    return basis


@compiled
def narrow(stack: Data, basis: Array) -> Dense:
    """The stack with its columns projected on `basis`."""
    return Dense.of(stack, stack.projection([None, basis]))


@compiled
def begin(problem: Problem, blocks: Blocks) -> State:
    """The state before the first round."""
    data, inner = slices_of(problem), direct.begin(problem, blocks)
    own = data.complete._replace(lost=data.complete.lost + inner.age)
    values, basis = map_arrays(lambda a: _for_each(a, inner.age), (own.values, own.basis))
    return State(inner, own._replace(values=values, basis=basis), data.narrowed(blocks[2]) @ basis)


def step(problem: Problem, state: State, count: int) -> tuple[State, Report]:
    """Make `count` rounds."""
    xp, losses, gains = namespace(state.earlier), [], []
    for _ in range(count):
        inner, gain = _iterated(problem, state := _refreshed(problem, state))
        state = state._replace(inner=inner)
        losses.append(inner.loss)
        gains.append(gain)
    errors, gained = (problem.relative(xp.stack(each)).mT for each in (losses, gains))
    cancellation = problem.family.cancellation(problem, state.blocks[:3])
    rate = at_least(gained[:, -1] - _ROUNDING * precision(gained).eps, 0.0) * _LEFT
    return state, Report(errors, gained, rate, cancellation)


METHOD = Method(begin, step, None, momentum=True)


def _refreshed(problem: Problem, state: State) -> State:
    (inner, old, earlier), stack = state, slices_of(problem).source
    xp, columns, rank = namespace(earlier), inner.blocks[2], earlier.shape[1]
    if old.basis.shape[1] == stack.shape[1]:
        return state
    gradient = _gradient(stack, flat_model(problem._replace(data=old), inner.blocks))
    kept = _orthonormal(old.narrowed(xp.concat([columns, earlier], axis=1)))
    spanned = [kept @ old.basis, gradient, columns][: old.basis.shape[1] // rank - 1]
    new = _orthonormal(xp.concat(spanned, axis=1))[:, 2 * rank :, :]
    basis, fresh = (
        xp.concat([spanned[0], new], axis=1),
        old.layout.grouped(narrow(stack, new).values),
    )
    pairs = zip(old.values, fresh, strict=True)
    values = tuple(
        xp.concat([own @ conj(kept).mT[:, None, ...], more], axis=3) for own, more in pairs
    )
    change = (old.basis @ conj(basis).mT)[:, None, ...]
    blocks = *inner.blocks[:4], map_arrays(lambda fill: fill @ change, inner.blocks[4])
    inner = inner._replace(blocks=blocks, previous=blocks, steps=0 * inner.steps)
    return State(inner, within(old._replace(values=values), basis), columns)


def _iterated(problem: Problem, state: State) -> tuple[direct.State, Array]:
    """The fit after a round's iterations, and what they gained."""
    data, xp = state.data, namespace(state.earlier)
    small = data if on_profiles(problem).items else shortened(data, state.earlier.shape[1])

    def advance(carry: tuple[direct.State, Array]) -> tuple[direct.State, Array]:
        inner, report = direct.step(problem._replace(data=small), carry[0], 1)
        return inner, carry[1] + report.gains[:, 0] * data.squared_norm

    def unfinished(carry: tuple[direct.State, Array]) -> Array:
        return xp.any((carry[0].rate > _SPENT * carry[1]) | (carry[0].steps < 3))

    return repeat(advance, (state.inner, 0 * state.inner.age), _ITERATIONS, unfinished)


@compiled
def _gradient(stack: Data, rows: Array) -> Array:
    """What the stack's `rows` ask of its columns."""
    return next(stack.mttkrps(lambda _: rows, [1]))


def _orthonormal(rows: Array) -> Array:
    return qr(rows.mT)[0].mT


def _for_each(array: Array, starts: Array) -> Array:
    return namespace(array).broadcast_to(array, (starts.shape[0], *array.shape[1:]))
