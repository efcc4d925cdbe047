"""Direct fitting (Kiers, ten Berge and Bro 1999), with momentum.

The projections have their own update: each is the polar factor that best turns the model onto its
slice. The factors A, H and C then get the block sweep, as a CP model of the projected slices. The
momentum restarts whenever the error would rise (O'Donoghue and Candès 2015).

After the factors come two more blocks: the copies of any constrained profiles, and the model's
values for missing cells.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, cast

from polyad.backend import Array, compiled, map_arrays, namespace
from polyad.constraints.combined import Combined
from polyad.data.slices import Slices
from polyad.engine import sweep
from polyad.engine.batch import Blocks, choose_starts
from polyad.engine.monitor import Report
from polyad.engine.problem import Method, Problem
from polyad.engine.sweep import Duals
from polyad.kernels.arrays import conj, precision
from polyad.kernels.polar import polar_of_tall
from polyad.solvers.parafac2 import profiles
from polyad.solvers.parafac2.profiles import Moved, Pull

_STRIDE = 5
_MEMORY = 0.6  # of the rate: gains dip after each restart, which must not pass for convergence
_FIRST_GAIN = 1e-6  # of the loss, which stands in for that of the first iteration
_BUILD_UP = 30  # iterations for which gains in a long valley stay small, until momentum grows
_MANY_SLICES, _INNER_SWEEPS = 16, 3  # where projections are the cost, more sweeps save iterations


class State(NamedTuple):
    """The last two points of each start, and its steps since the momentum restarted and in all."""

    blocks: Blocks
    previous: Blocks
    duals: Duals
    loss: Array
    steps: Array
    rate: Array
    age: Array


def slices_of(problem: Problem) -> Slices:
    """The data of a PARAFAC2 problem."""
    return cast("Slices", problem.data)


def on_profiles(problem: Problem) -> Combined:
    """Its constraints on the profiles."""
    constraints: Combined = cast("Any", problem.family).profiles
    return constraints


@compiled
def begin(problem: Problem, blocks: Blocks) -> State:
    """The state at some factors. Any further blocks that they come without are guessed."""
    data, (_, duals, zero, infinite) = slices_of(problem), sweep.begin(problem, blocks[:3])
    factors, (copies, fills) = blocks[:3], (*blocks[3:], None, None)[:2]
    if fills is None:
        pairs = zip((data.complete or data).values, data.values, data.shares, strict=True)
        spread = zero[:, None, None, None]
        fills = tuple(None if s is None else guess - own + spread for guess, own, s in pairs)
    if copies is None and on_profiles(problem).items:
        own = profiles.seen(problem, factors, projections(data, factors, data.filled(fills)))
        copies = profiles.first_copies(problem, on_profiles(problem), own)
    blocks = *factors, copies, fills
    return State(blocks, blocks, duals, infinite, zero, zero, zero)


def step(problem: Problem, state: State, count: int) -> tuple[State, Report]:
    """Make `count` iterations."""
    data, xp, losses, gains = slices_of(problem), namespace(state.loss), [], []
    for _ in range(count):
        ahead = _extrapolated(problem, state)
        blocks, duals, loss, moved = iteration(problem, ahead, state.duals)
        better, is_first = (loss <= state.loss) | (state.steps == 0), xp.isinf(state.loss)
        gain = xp.abs(state.loss - loss)
        if moved:
            factors, copies = blocks[:3], profiles.balanced(moved.copies, gain, moved.strain)
            if on_profiles(problem).is_penalised:
                factors = profiles.pruned(factors, copies)
            blocks = *factors, copies, blocks[4]
            gain, loss = gain + moved.strain, loss + moved.rise
        gains.append(xp.where(better & ~is_first, gain, 0.0))
        losses.append(xp.where(better, loss, state.loss))
        blocks = choose_starts(better, blocks, state.blocks)
        steps = xp.where(better, state.steps + 1, 0.0)
        rate = xp.where(
            is_first, _FIRST_GAIN * xp.abs(loss), xp.maximum(gains[-1], _MEMORY * state.rate)
        )
        state = State(blocks, state.blocks, duals, losses[-1], steps, rate, state.age + 1)
    error, rate = data.relative(state.loss), data.relative(state.rate)
    rounding = 2 * precision(error).eps * (1.0 if data.is_noisy else xp.sqrt(xp.abs(error)))
    rate = xp.where(rate < rounding, 0.0, rate) * (1 + (_BUILD_UP / state.age) ** 2)
    errors, gained = (data.relative(xp.stack(each)).mT for each in (losses, gains))
    cancellation = problem.family.cancellation(problem, state.blocks[:3])
    return state, Report(errors, gained, xp.where(is_first, error, rate), cancellation)


METHOD = Method(begin, step, _STRIDE, momentum=True)


def targets(data: Slices, factors: Blocks) -> list[Array]:
    """For each group, ``(starts, slices, rank, width)``: the slices' models before they turn."""
    scores, shared, columns = factors[:3]
    scaled = shared.mT[:, None, ...] * scores.mT[..., None, :]
    return data.layout.by_group(scaled @ data.narrowed(columns)[:, None, ...])


def projections(
    data: Slices, factors: Blocks, groups: Sequence[Array], pull: Pull | None = None
) -> list[Array]:
    """``(starts, slices, height, rank)``: the polar factors that turn a model onto each group."""
    pairs = zip(groups, targets(data, factors), strict=True)
    products = [group @ conj(target).mT for group, target in pairs]
    if pull:
        products = [a + b for a, b in zip(products, pull.on_polars(factors[1]), strict=True)]
    return list(map(polar_of_tall, products))


def iteration(
    problem: Problem, blocks: Blocks, duals: Duals
) -> tuple[Blocks, Duals, Array, Moved | None]:
    """Update the projections, the factors, the holes, and any copies of the profiles."""
    data, family, model, states = slices_of(problem), problem.family, [*blocks[:3]], [*duals]
    copies, fills = blocks[3:]
    pull = copies and Pull(problem, on_profiles(problem), blocks[:3], copies)
    polars = projections(data, blocks, groups := data.filled(fills), pull)
    aim, cube = pull and pull.on_shared(polars), data.turned_back(polars, groups)
    order = [mode for mode in (2, 1, 0) if not problem.modes[mode].fixed]
    order *= _INNER_SWEEPS if data.shape[0] >= _MANY_SLICES and len(order) > 1 else 1
    for mode, system in zip(order, cube.equations(model, order), strict=False):
        pulled = pull.added(system, tuple(model), mode, aim) if pull else system
        new = family.update(problem, model, mode, pulled, None, states[mode])
        model[mode], states[mode] = new.value, new.state
    factors = tuple(model)
    if data.is_noisy and data.is_whole:
        loss = data.squared_norm - system.explained(model[mode])
    else:
        models = [p @ target for p, target in zip(polars, targets(data, factors), strict=True)]
        loss, fills = data.squares(models) + _outside(data, factors), data.fills(models)
    loss = loss + family.penalty(problem, model) if problem.is_penalised else loss
    moved = pull.moved(profiles.seen(problem, factors, polars)) if pull else None
    return (*factors, copies, fills), tuple(states), loss + moved.cost if moved else loss, moved


def _outside(data: Slices, factors: Blocks) -> Array:
    """The squares of a model that lie outside the data's basis."""
    if data.basis is None:
        return 0.0
    beyond = factors[2] - data.narrowed(factors[2]) @ data.basis
    squares = data.model_squares(None, (*factors[:2], beyond), 1)
    return namespace(squares).sum(squares, axis=1)


def _extrapolated(problem: Problem, state: State) -> Blocks:
    share = state.steps / (state.steps + 3)

    def ahead(new: Array, old: Array) -> Array:
        return new + share[(..., *[None] * (new.ndim - 1))] * (new - old)

    own, (copies, fills) = state.blocks[:3], state.blocks[3:]
    factors = list(map(ahead, own, state.previous[:3]))
    for mode, constraints in enumerate(problem.modes):
        if constraints.items or constraints.keeps_size:
            frame = problem.family.demands(problem, own, mode).frame
            rows = constraints.extrapolated(own[mode], factors[mode], frame)
            factors[mode] = own[mode] if rows is None else rows
    if copies:
        copies = copies._replace(values=map_arrays(ahead, copies.values, state.previous[3].values))
    return *factors, copies, map_arrays(ahead, fills, state.previous[4])
