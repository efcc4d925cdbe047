"""Scoring samples that a coupled model was not fitted to, from the blocks that they have."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from polyad.backend import Array, namespace, read
from polyad.constraints.combined import FIXED, FREE, Demands
from polyad.engine.problem import Problem
from polyad.engine.race import race
from polyad.inputs.blocks import by_name, for_each, opened_blocks
from polyad.inputs.labels import strip
from polyad.inputs.models import beside
from polyad.inputs.options import Options
from polyad.inputs.problem import posed
from polyad.kernels.arrays import full
from polyad.kernels.norm import row_norms
from polyad.models.info import Info, warn_unless_converged
from polyad.solvers import coupled
from polyad.solvers.cp.family import CP
from polyad.system.checks import Mode, mode_index

_TOL = 1e-10


def block_scores(model: Any, new: object, mode: Mode, mask: Any, cell_weights: Any) -> Array:
    """`Coupled.transform`."""
    index, keys = mode_index(mode, len(model.names), names=model.names), model.blocks.names
    named = by_name(new, "new")
    new = named if isinstance(new, Mapping) else list(named.values())
    given, *cells = (
        for_each(_by_key(value, keys), keys, name)
        for name, value in (("new", new), ("mask", mask), ("cell_weights", cell_weights))
    )
    if not (used := [b for b, x in enumerate(given) if x is not None]):
        raise ValueError("new holds no block.")
    members, sample = [model.members[b] for b in used], model.names[index]
    if lacking := [member.name for member in members if sample not in member.modes]:
        raise ValueError(f"Block {lacking[0]!r} has no mode {sample!r}, so it cannot score one.")
    blocks = {keys[b]: given[b] for b in used}
    names = [_modes_of(x, member) for x, member in zip(blocks.values(), members, strict=True)]
    indexes = model.labels.indexes if model.labels else map(range, model.shape)
    known = {name: own for name, own in zip(model.names, indexes, strict=True) if name != sample}
    masks, weights = ([each[b] for b in used] for each in cells)
    losses: Any = [member.loss for member in members]
    options = Options(masks, weights, [m.absent for m in members], model.constraints, loss=losses)  # type: ignore[arg-type]
    with (
        opened_blocks(blocks, names, options, [False] * len(used), known, model.weights) as opened,
        Options().planned(opened.tensors[0], "transform", _TOL, coupled.MAX_ITER) as plan,
    ):
        own = (model.constraints or [FREE] * len(model.names))[index]
        own = own.keeping(lambda item: item.by_entry and not item.is_penalty)
        like, count = opened.tensors[0].data.like, opened.sizes[opened.names.index(sample)]
        start, terms = [full((1, model.rank, count), model.shape[index] ** -0.5, like)], []
        for b, tensor, modes, loss in zip(used, opened.tensors, names, opened.losses, strict=True):
            slots = [FIXED if name != sample else own for name in modes]
            ties = tuple(
                0 if name == sample else len(start) + sum(n != sample for n in modes[:k])
                for k, name in enumerate(modes)
            )
            job = posed(
                tensor, plan._replace(modes=tuple(slots), loss=loss), CP(model.rank, ties=ties)
            )
            factors = [model.factors[model.names.index(name)] for name in modes if name != sample]
            holds = coupled.are_held(
                model.shares[b, :], model.members[b].noise, model.blocks[keys[b]].shape
            )
            factors[0] = (
                factors[0]
                * namespace(holds).where(holds, model.weights[b, :], 0.0)
                / job.tensor.scale()
            )
            start += [beside(f, tensor, tuple(f.shape), "The model").mT for f in factors]
            importance = full(
                (1,),
                job.tensor.loss_unit(loss.is_squared_error) / model.members[b].null,
                tensor.data.squared_norm,
            )
            terms.append(coupled.counted(job.problem, importance, 0))
        # Scores of the usual size are taken as likelier, which decides those that no block shows.
        prior = model.shape[index] * float(np.mean([member.noise for member in members]))
        terms[0] = terms[0]._replace(
            family=_WithPrior(model.rank, prior, ties=terms[0].family.ties)
        )
        with np.errstate(all="ignore"):
            found, outcome, _ = race(coupled.joined(terms), tuple(start), plan.settings).winners()
        warn_unless_converged(Info.of(outcome, ()), plan)
        scores = opened.tensors[0].scaling.unbatched(found[0].mT)
    return (
        scores
        if opened.labels is None
        else opened.labels.frame(opened.names.index(sample), read(scores))
    )


@dataclass(frozen=True)
class _WithPrior(CP):
    """Its one free factor has a ridge, whatever the sizes of the fixed ones."""

    prior: float

    def demands(self, problem: Problem, model: Sequence[Array], slot: int) -> Demands:
        found = super().demands(problem, model, slot)
        return found._replace(ridge=self.prior + 0 * row_norms(model[slot]))


def _by_key(value: Any, keys: tuple[Any, ...]) -> Any:
    """A dict that may go by number, as one by name."""
    if not isinstance(value, Mapping):
        return value
    return {keys[k] if k not in keys and k in range(len(keys)) else k: x for k, x in value.items()}


def _modes_of(x: Any, member: Any) -> tuple[Any, ...]:
    """The model's names for a new block's modes, which its labels may put in another order."""
    values, labels = strip(x)
    if len(np.shape(values)) != len(member.modes):
        raise ValueError(
            f"Block {member.name!r} has shape {tuple(np.shape(values))}, "
            f"but needs the modes {member.modes}."
        )
    return (
        labels.names if labels and set(labels.names) == set(member.modes) else tuple(member.modes)
    )
