"""Leading in the starts of a model of counts, by multiplicative sweeps (Lee and Seung 2001).

They are cheap, and bring rates to scale at once. So many starts can race on them, and after each
round the worse half is dropped (Jamieson and Talwalkar 2016).
"""

from polyad.backend import compiled, first_array, is_traced, namespace, read
from polyad.engine import sweep
from polyad.engine.batch import Blocks, take_starts
from polyad.engine.loop import Run, Settings, iterate
from polyad.engine.monitor import Monitor, Report
from polyad.engine.problem import Problem
from polyad.engine.race import true_errors
from polyad.engine.terms import Reweighted
from polyad.kernels.arrays import precision

_ROUNDS, _SWEEPS = 4, 10  # enough to tell good starts from bad, and to come from 32 to two
_FINALISTS = 2
_MANY_CELLS = 5 * 10**5  # from which one start is watched, and handed on once it is near
_SHORT, _SLOW = 3, 0.999  # sweeps between those looks, and the share of the loss that they leave
_LIFT = 1e-3  # of a block's mean, added since a multiplicative sweep cannot move a zero


def led_in(problem: Problem, blocks: Blocks, settings: Settings) -> Blocks:
    """The most promising starts, after some sweeps."""
    tensors, brief = settings.rule.tensors, settings.changed(_SWEEPS, tol=0.0)
    blocks = _lifted(problem, blocks)
    if problem.data.is_streamed:  # where passes are too dear
        return _feasible(problem, blocks)
    is_alone = first_array(blocks).shape[0] == 1 and not is_traced(problem.data.squared_norm)
    if is_alone and problem.data.held_cells > _MANY_CELLS:
        return _feasible(problem, _while_it_pays(problem, blocks))
    for _ in range(_ROUNDS):
        each, monitor = problem.for_starts(blocks), Monitor.new(first_array(blocks), None)
        state, monitor, *_ = iterate(_step, each, Run(sweep.begin(each, blocks), monitor), brief, 1)
        blocks, errors = state.blocks, monitor.error
        xp, starts = namespace(errors), errors.shape[0] // tensors
        if settings.rule.automatic and starts > _FINALISTS:
            places = xp.argsort(xp.reshape(errors, (tensors, starts)), axis=1)
            rows = places[:, : max(starts // 2, _FINALISTS)] + starts * xp.arange(tensors)[:, None]
            blocks = take_starts(blocks, xp.reshape(rows, (-1,)))
    return _feasible(problem, blocks)


def _while_it_pays(problem: Problem, blocks: Blocks) -> Blocks:
    state, error = sweep.begin(problem, blocks), read(true_errors(problem, blocks))[0]
    for _ in range(_ROUNDS * _SWEEPS // _SHORT):
        state, report = compiled(_step)(problem, state, _SHORT)
        before, error = error, read(report.errors)[0, -1]
        if not error < _SLOW * before:
            break
    return state.blocks


@compiled
def _feasible(problem: Problem, blocks: Blocks) -> Blocks:
    return problem.family.feasible(problem, blocks)


@compiled
def _lifted(problem: Problem, blocks: Blocks) -> Blocks:
    lifted = list(blocks)
    for block in sweep.free_blocks(problem):
        xp, sizes = namespace(blocks[block]), abs(blocks[block])
        mean = xp.mean(sizes, axis=tuple(range(1, sizes.ndim)), keepdims=True)
        lifted[block] = sizes + _LIFT * xp.where(mean > 0, mean, 1.0)
    return tuple(lifted)


def _step(problem: Problem, state: sweep.State, count: int) -> tuple[sweep.State, Report]:
    xp, term = namespace(state.rate), Reweighted(problem, state.blocks, ())
    likelihood, model = term.likelihood, term.model
    for slot in problem.family.free_slots(problem) * count:
        claimed, exposure = (
            next(problem.family.systems(data, model, [slot])).rhs
            for data in likelihood.slope_parts(term.values)
        )
        model[slot] = model[slot] * claimed / (exposure + precision(claimed).tiny)
        term.values = term.values_of(model)
    errors = xp.stack([problem.relative(term.loss())] * count, axis=1)
    report = Report(errors, 0 * errors, errors[:, 0], xp.ones_like(state.rate))
    return state._replace(blocks=tuple(model)), report
