"""Direct fitting (Kiers, ten Berge and Bro 1999), with momentum.

The projections have their own update: each is the polar factor that best turns the model onto its
slice. The factors A, H and C then get the block sweep, as a CP model of the projected slices. A
fourth block holds the model's values for missing cells. The momentum restarts whenever the error
would rise (O'Donoghue and Candès 2015).
"""

from typing import NamedTuple, cast

from polyad.backend import Array, backend_of, compiled, map_arrays, namespace
from polyad.data import Dense
from polyad.data.slices import Slices
from polyad.engine import sweep
from polyad.engine.batch import Blocks, choose_starts
from polyad.engine.monitor import Report
from polyad.engine.problem import Method, Problem
from polyad.engine.sweep import Duals
from polyad.kernels.arrays import conj, precision, total
from polyad.kernels.factorisations import svd
from polyad.kernels.norm import squared_norm
from polyad.kernels.polar import polar

_STRIDE = 5
_MEMORY = 0.6  # of the rate: gains dip after each restart, which must not pass for convergence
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


@compiled
def begin(problem: Problem, blocks: Blocks) -> State:
    """The state at some factors. Unless they come with values for the holes, those are guessed."""
    data, (_, duals, zero, infinite) = slices_of(problem), sweep.begin(problem, blocks[:3])
    if len(blocks) == 3:
        guesses = zip((data.complete or data).values, data.holes, strict=True)
        fills = (None if holes is None else v + zero[:, None, None, None] for v, holes in guesses)
        blocks = *blocks, tuple(fills)
    return State(blocks, blocks, duals, infinite, zero, zero, zero)


def step(problem: Problem, state: State, count: int) -> tuple[State, Report]:
    """Make `count` iterations."""
    data, xp, losses, gains = slices_of(problem), namespace(state.loss), [], []
    for _ in range(count):
        blocks, duals, loss = _iteration(problem, _extrapolated(problem, state), state.duals)
        better, is_first = (loss <= state.loss) | (state.steps == 0), xp.isinf(state.loss)
        gains.append(xp.where(better & ~is_first, xp.abs(state.loss - loss), 0.0))
        losses.append(xp.where(better, loss, state.loss))
        blocks = choose_starts(better, blocks, state.blocks)
        steps = xp.where(better, state.steps + 1, 0.0)
        rate = xp.maximum(gains[-1], _MEMORY * state.rate)
        state = State(blocks, state.blocks, duals, losses[-1], steps, rate, state.age + 1)
    error, rate = data.relative(state.loss), data.relative(state.rate)
    rounding = 2 * precision(error).eps * (1.0 if data.is_noisy else xp.sqrt(error))
    rate = xp.where(rate < rounding, 0.0, rate) * (1 + (_BUILD_UP / state.age) ** 2)
    errors, gained = (data.relative(xp.stack(each)).mT for each in (losses, gains))
    cancellation = problem.family.cancellation(problem, state.blocks[:3])
    return state, Report(errors, gained, xp.where(is_first, error, rate), cancellation)


METHOD = Method(begin, step, _STRIDE, momentum=True)


def targets(data: Slices, blocks: Blocks) -> list[Array]:
    """For each group, ``(starts, slices, rank, columns)``: the slices' models before they turn."""
    scores, shared, columns = blocks[:3]
    unturned = (shared.mT[:, None, ...] * scores.mT[..., None, :]) @ columns[:, None, ...]
    return data.layout.by_group(unturned)


def projection(values: Array, targets: Array) -> Array:
    """``(starts, slices, height, rank)``: the polar factors that turn `targets` onto a group."""
    products = values @ conj(targets).mT
    if not backend_of(products).on_host(products):  # where an SVD takes one matrix at a time
        return polar(products.mT).mT
    u, _, vh = svd(products)
    return u @ vh


def filled(data: Slices, blocks: Blocks) -> list[Array]:
    """Each group with the model's values in its holes."""
    groups = zip(data.values, data.holes, blocks[3], strict=True)
    return [v if holes is None else v + holes * fill for v, holes, fill in groups]


def _extrapolated(problem: Problem, state: State) -> Blocks:
    share = state.steps / (state.steps + 3)

    def ahead(new: Array, old: Array) -> Array:
        return new + share[(..., *[None] * (new.ndim - 1))] * (new - old)

    blocks, own = list(map_arrays(ahead, state.blocks, state.previous)), state.blocks[:3]
    for mode, constraints in enumerate(problem.modes):
        if constraints.items:
            frame = problem.family.demands(problem, own, mode).frame
            rows = constraints.extrapolated(own[mode], blocks[mode], frame)
            blocks[mode] = own[mode] if rows is None else rows
    return tuple(blocks)


def _iteration(problem: Problem, blocks: Blocks, duals: Duals) -> tuple[Blocks, Duals, Array]:
    data, groups = slices_of(problem), filled(slices_of(problem), blocks)
    polars = list(map(projection, groups, targets(data, blocks)))
    projected = data.layout.in_order([conj(p).mT @ g for p, g in zip(polars, groups, strict=True)])
    order = [mode for mode in (2, 1, 0) if not problem.modes[mode].fixed]
    order *= _INNER_SWEEPS if projected.shape[1] >= _MANY_SLICES and len(order) > 1 else 1
    inner = sweep.Sweep(problem._replace(data=Dense.of(data, projected)), blocks[:3], duals, order)
    for mode in order:
        inner.update(mode, None)
    factors, duals = inner.blocks, tuple(inner.duals)
    if data.is_noisy and all(holes is None for holes in data.holes):
        return (*factors, blocks[3]), duals, inner.loss()
    models = [p @ target for p, target in zip(polars, targets(data, factors), strict=True)]
    fills = tuple(None if h is None else m for m, h in zip(models, data.holes, strict=True))
    misses = (
        model - values if holes is None else (model - values) * (1 - holes) ** 0.5
        for model, values, holes in zip(models, data.values, data.holes, strict=True)
    )
    return (*factors, fills), duals, total(map(squared_norm, misses)) + data.lost
