"""`polyad.coupled`."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from polyad.backend import Array, ArrayLike, compiled, namespace, read
from polyad.constraints.combined import FREE, Combined
from polyad.constraints.nonnegative import Nonnegative
from polyad.constraints.scaling import anchored
from polyad.data import Rows
from polyad.engine.batch import Blocks
from polyad.engine.problem import Plan, Problem
from polyad.inputs.blocks import OpenedBlocks, about_block, by_name, mode_names, opened_blocks
from polyad.inputs.constraints import Asked, combined
from polyad.inputs.labels import matched_factors
from polyad.inputs.models import beside
from polyad.inputs.options import Options
from polyad.inputs.problem import Job, for_ranks, posed
from polyad.inputs.tensor import Tensor
from polyad.kernels.arrays import full, precision, send
from polyad.kernels.norm import inner
from polyad.losses.likelihood import Likelihood
from polyad.models.coupled import Coupled, Member
from polyad.models.given import of_kind
from polyad.models.info import Info, plain_error, warn_unless_converged
from polyad.solvers import coupled as solver
from polyad.system.checks import Seed, one_of, real_number, whole_number
from polyad.system.memory import check_memory


def coupled(
    blocks: Sequence[ArrayLike] | Mapping[Any, ArrayLike],
    rank: int,
    *,
    modes: Any = None,
    mask: Any = None,
    cell_weights: Any = None,
    absent: Any = None,
    loss: Any = "gaussian",
    constraints: Asked = None,
    sparsity: float = solver.SPARSITY,
    init: object = "auto",
    starts: int | str = "auto",
    tol: float | None = None,
    max_iter: int | None = None,
    seed: Seed = 0,
    progress: bool | None = None,
) -> Coupled:
    """Fit CP models to several tensors and matrices that share modes.

    Each block's loss is divided by that of its null model, so all count alike whatever their units.

    Parameters
    ----------
    blocks
        A list of tensors, or a dict of them by name. Labelled ones are joined by the names and
        coordinates of their modes, and an entry that one lacks is missing there.
    rank
        The number of components in all. A block need not hold each of them.
    modes
        For each block, a letter or name for each mode, such as ``["ijk", "il"]``. By default plain
        arrays share mode 0, which is ``"i"``, and their other modes take the next letters.
    mask, cell_weights, absent, loss
        As for `cp`, in a list or dict by block. One `absent` or `loss` will do for all.
    constraints
        As for `cp`, with a dict going by letter or name.
    sparsity
        The cost of each weight as a share of its block's norm. It lets a component vanish from
        the blocks that do not hold it. With 0 there is none.
    init
        ``"auto"``, or a coupled model to go on from.
    starts, tol, max_iter, seed, progress
        As for `cp`. The defaults are ``tol=1e-9, max_iter=2000``. Other losses have ``tol=1e-7``.

    Examples
    --------
    >>> samples = np.array([[1.0, 0], [0, 1], [1, 1]])
    >>> x = np.einsum("ir,jr,kr->ijk", samples, np.eye(2), [[2.0, 0], [0, 1]])
    >>> polyad.coupled([x, np.outer(samples[:, 0], [3, 4])], 2).shares.round(2)
    array([[0.8, 0.2],
           [1. , 0. ]])
    """
    options, rank = Options.among(locals()), whole_number(rank, "rank")
    with planned_blocks(blocks, modes, options) as (given, plan):
        model = fit_coupled(given, rank, plan, real_number(sparsity, "sparsity"))
    warn_unless_converged(model.info, plan)
    return model


@contextmanager
def planned_blocks(
    blocks: object, modes: Any, options: Options
) -> Iterator[tuple[OpenedBlocks, Plan]]:
    """Check `coupled`'s data and options."""
    if len(named := by_name(blocks)) < 2:
        raise ValueError(f"coupled needs two or more blocks, not {len(named)}. For one, use cp.")
    if isinstance(options.init, str):
        one_of(options.init, "init, if it is not a coupled model,", ("auto", "random"))
    names = mode_names(named, modes)
    holders = [all(sum(name in other for other in names) > 1 for name in own) for own in names]
    with opened_blocks(named, names, options, holders) as given:
        for key, tensor in zip(given.keys, given.tensors, strict=True):
            if not read(tensor.data.squared_norm)[0]:
                raise ValueError(f"Block {key!r} holds only zeros.")
        is_plain = all(loss.is_squared_error for loss in given.losses)
        usual = solver.TOL if is_plain else solver.LOSS_TOL, solver.MAX_ITER
        options = replace(options, loss="gaussian")
        with options.planned(given.tensors[0], "Coupled", *usual, None, given.names) as plan:
            yield given, plan._replace(modes=_for_all_blocks(plan.modes, given))


def fit_coupled(given: OpenedBlocks, rank: int, plan: Plan, sparsity: float) -> Coupled:
    """The user's model, with no warnings."""
    first, count = given.tensors[0], len(given.sizes)
    numbers = 6 * (plan.starts or 6) * rank * (rank + 4) * sum(given.sizes)
    check_memory(
        numbers * precision(first.data.like).host.itemsize, f"rank={rank}", "Lower the rank."
    )
    plan = for_ranks(plan, first, given.sizes, [rank] * count)
    jobs, modes = _jobs(given, rank, plan)
    nulls = ((job.problem.likelihood or job.problem.data).squared_norm for job in jobs)
    terms = tuple(
        solver.counted(job.problem, 1 / n, sparsity) for job, n in zip(jobs, nulls, strict=True)
    )
    if not isinstance(plan.init, str):
        plan = plan._replace(init=_start(plan.init, given, jobs, rank))
    with np.errstate(all="ignore"):
        rows, outcome, _ = solver.fit(solver.joined(terms), plan)
        rows, ties = solver.without_unseen(rows, terms), tuple(term.family.ties for term in terms)
        weights, unit = solver.canonical(rows, ties, modes)
        members, shares, signed = [], [], []
        for b, (job, loss) in enumerate(itertools.zip_longest(jobs, outcome.losses)):
            own, likelihood = tuple(job.problem.family.model(rows)), job.problem.likelihood
            members.append(
                _member(given, b, job.tensor, likelihood and likelihood.under(loss), own)
            )
            shares.append(_shares(job.problem, own))
            sign = unit[ties[b][-1]][..., 0] if ties[b][-1] >= count else 1
            signed.append(job.tensor.scaling.restored(weights[b : b + 1, :] * sign))
    xp, order = namespace(weights), np.arange(rank)
    if all(item.may_reorder for mode in modes for item in mode):
        order = np.argsort(-read(xp.sum(xp.concat(shares), axis=0)), stable=True)

    def for_user(array: Array) -> Array:
        return first.scaling.delivered(xp.take(array, send(order, array), axis=1))

    weights, factors = for_user(xp.concat(signed)), [for_user(u[0, ...].mT) for u in unit[:count]]
    for b, own_ties in enumerate(given.ties):
        for tie in own_ties:
            factors[tie] = plan.modes[tie].obeyed(factors[tie], weights[b, :])
    return Coupled._of(
        weights=weights,
        factors=tuple(factors),
        shares=for_user(xp.concat(shares)),
        members=tuple(members),
        info=Info.of(outcome, (), np.mean([m.relative_error**2 for m in members], keepdims=True)),
        labels=given.labels,
        constraints=None if all(mode.is_free for mode in plan.modes) else plan.modes,
    )


def _for_all_blocks(modes: tuple[Combined, ...], given: OpenedBlocks) -> tuple[Combined, ...]:
    """`modes`, with what any block's loss asks of them."""
    found = list(modes)
    for mode, constraints in enumerate(modes):
        losses = [loss for loss, ties in zip(given.losses, given.ties, strict=True) if mode in ties]
        if any(loss.nonnegative for loss in losses):
            asked = [*constraints, Nonnegative()]
            found[mode] = combined(asked, f"mode {given.names[mode]!r}", False)
    return tuple(found)


def _jobs(given: OpenedBlocks, rank: int, plan: Plan) -> tuple[list[Job], tuple[Combined, ...]]:
    """That of each block, and the constraints on all modes, among them any that hold weights."""
    modes, all_ties = list(plan.modes), list(given.ties)
    for mode, name in enumerate(given.names):
        sized = [c for c in modes[mode] if c.fixes_scale or (c.is_penalty and c.by_prox)]
        if sized and sum(mode in ties for ties in all_ties) > 1:
            raise ValueError(
                f"{sized[0]} cannot be used on the shared mode {name!r}: it depends on the "
                "components' sizes, which differ from block to block."
            )
    for b, (tensor, own) in enumerate(zip(given.tensors, given.ties, strict=True)):
        if len(tensor.data.shape) > len(own):
            all_ties[b], is_positive = (*own, len(modes)), all(modes[m].nonnegative for m in own)
            modes.append(FREE.adding(Nonnegative()) if is_positive else FREE)
    for ties in all_ties:
        for tie, held in zip(ties, anchored([modes[tie] for tie in ties]), strict=True):
            modes[tie] = replace(held, keeps_size=held.keeps_size or modes[tie].keeps_size)
    jobs = []
    for key, tensor, ties, loss in zip(
        given.keys, given.tensors, all_ties, given.losses, strict=True
    ):
        asked = plan._replace(modes=tuple(modes[tie] for tie in ties), loss=loss)
        with about_block(key):
            job = posed(tensor, asked, solver.Block(rank, ties=ties))
        jobs.append(job._replace(problem=job.problem._replace(modes=asked.modes)))
    return jobs, tuple(modes)


def _start(init: object, given: OpenedBlocks, jobs: list[Job], rank: int) -> Blocks:
    """A model's rows, with each block's weights in a mode of its own."""
    start, first = of_kind(init, Coupled, "init"), given.tensors[0]
    if start.names != given.names or len(start.members) != len(jobs):
        raise ValueError(f"init has the modes {start.names}, but the blocks have {given.names}.")
    factors = matched_factors(start, list(start.factors), given.labels, [False] * len(given.names))
    triples = zip(factors, given.sizes, given.names, strict=True)
    rows = [beside(f, first, (n, rank), f"init's mode {name!r}", True).mT for f, n, name in triples]
    weights = beside(start.weights, first, (len(jobs), rank), "init's weights", True)
    for b, job in enumerate(jobs):
        own = solver.own_block(job.problem, [each.problem for each in jobs])
        rows += [full((1, rank, 1), 1, first.data.like)] * (own == len(rows))
        rows[own] = rows[own] * weights[:, b, :, None] / job.tensor.scale()
    return tuple(rows)


def _member(
    given: OpenedBlocks, number: int, tensor: Tensor, likelihood: Likelihood | None, rows: Rows
) -> Member:
    squares, deviance = plain_error(tensor, likelihood, None, rows)
    error, deviance = math.sqrt(squares[0]), None if deviance is None else float(deviance[0])
    null = (
        float(read((likelihood or tensor.data).squared_norm)[0]) * tensor.loss_unit(not likelihood)
        or 1.0
    )
    left = error**2 if deviance is None else deviance / null
    modes = tuple(given.names[tie] for tie in given.ties[number])
    loss = (likelihood.loss if likelihood else given.losses[number]).for_user()
    return Member(
        given.keys[number], modes, loss, tensor.absent, null, left / tensor.cells(), error, deviance
    )


@compiled
def _shares(term: Problem, rows: Blocks) -> Array:
    """``(1, rank)``: of the data's sum of squares, or under another loss of the model's."""
    squares = term.data.component_squares(list(rows))
    if term.likelihood is None:
        return term.data.relative(squares)
    system = next(term.data.equations(list(rows), [0]))
    return squares / (inner(rows[0], system.times(rows[0])) + precision(squares).tiny)
