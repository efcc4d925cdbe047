"""Constraints on the profiles, by the alternating direction method of multipliers.

As in AO-ADMM (Roald et al. 2022), the profiles have copies that obey their constraints, and
multipliers draw the two together. Here the profiles keep the form P H throughout. The pull to the
copies then leaves each P a polar factor, so an iteration is one of direct fitting and one proximal
map. Constraints see each slice's profiles times the weights, and penalties are means over slices.
"""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple, cast

from polyad.backend import Array, namespace
from polyad.constraints.admm import proximal
from polyad.constraints.combined import Combined
from polyad.constraints.smooth import Smooth
from polyad.constraints.subproblem import Frame, Subproblem
from polyad.constraints.unimodal import Unimodal
from polyad.data import Equations
from polyad.data.slices import Slices
from polyad.engine.batch import Blocks
from polyad.engine.problem import Problem
from polyad.kernels.arrays import at_least, at_most, conj, precision, real, total
from polyad.kernels.norm import inner, row_norms

Groups = tuple[Array, ...]
"""For each group of slices, an array ``(starts, slices, rank, height)``."""

_STIFFNESS = 0.3, 1e4  # the least and the most ρ, as shares of the data's curvature
_FLOOR = 0.2  # of the mean curvature, which a weak slice needs to hold its own against a penalty
_IMBALANCE = 3.0  # between the gains of the two steps, beyond which ρ changes
_GROWTH, _EASING = 1.05, 1.01  # by which it then does; a quicker fall would make it cycle
_DECISIVE = 10.0  # the same, from which a copy of zeros is no passing state
_DUAL_STEP = 0.5  # a full one rings under momentum
_REACH = 0.1  # of a profile's norm: multipliers that push further make the iteration unstable


class Copies(NamedTuple):
    """For each of `parts` of the constraints, profiles that obey it, and their multipliers.

    Those are kept in units of each slice's curvature, and `stiffness` is ρ in the same units.
    """

    values: tuple[Groups, ...]
    multipliers: tuple[Groups, ...]
    stiffness: Array


class Moved(NamedTuple):
    """New copies, with what they do to the loss.

    Attributes
    ----------
    cost, rise
        What they add to it, and what the multipliers' step then adds.
    strain
        What that step would add if it were not bounded, which is zero once the copies agree.
    """

    copies: Copies
    cost: Array
    rise: Array
    strain: Array


def parts(constraints: Combined) -> list[Combined]:
    """What each copy obeys. Smoothing has no exact map jointly with the rest, so it has its own."""
    smooth = constraints.keeping(lambda item: isinstance(item, Smooth))
    others = constraints.keeping(lambda item: not isinstance(item, Smooth))
    return [part for part in (smooth, others) if part.items]


def allows_padding(constraints: Combined) -> bool:
    """Whether slices of several heights can share a proximal map."""
    return all(item.by_entry or isinstance(item, Unimodal) for item in constraints)


def depends_on_scale(constraints: Combined) -> bool:
    """Whether it matters how large the components are."""
    return constraints.is_penalised or any(item.fixes_scale for item in constraints)


def sizes(problem: Problem, factors: Blocks) -> Array:
    """``(starts, rank, 1)``: what H is multiplied by, to hold the weights. A fixed H holds them."""
    if problem.modes[1].fixed:
        return namespace(factors[1]).ones_like(real(factors[1][..., :1]))
    floor = precision(factors[1]).tiny ** 0.25
    return at_least(row_norms(factors[0]) * row_norms(factors[2]), floor)


def seen(problem: Problem, factors: Blocks, polars: Sequence[Array]) -> Groups:
    """The profiles times the weights."""
    shared = (factors[1] * sizes(problem, factors))[:, None, ...]
    return tuple(shared @ polar.mT for polar in polars)


class Pull:
    """The augmented term, ρ‖profiles − aims‖², for the length of one iteration."""

    def __init__(self, problem: Problem, constraints: Combined, factors: Blocks, copies: Copies):
        self.problem, self.constraints, self.copies = problem, constraints, copies
        self.layout = cast("Slices", problem.data).layout
        xp, self.sizes = namespace(factors[0]), sizes(problem, factors)
        curvature = (xp.abs(factors[0]) * row_norms(factors[2]) / self.sizes).mT ** 2
        curvature = xp.mean(curvature, axis=2, keepdims=True)  # a `prox` takes one step for all
        if depends_on_scale(constraints):
            curvature = curvature + _FLOOR * xp.mean(curvature, axis=1, keepdims=True)
        curvature = curvature + precision(curvature).eps ** 2
        rho = copies.stiffness[:, None, None] * curvature
        self.rhos = self.layout.by_group(rho[..., None])
        self.stiffness = copies.stiffness[:, None, None, None]
        self.total = len(copies.values) * xp.sum(rho, axis=1)[..., None]
        self.aims = [  # times ρ
            rho
            * total(
                own[g] - pushes[g] / self.stiffness for own, pushes in zip(*copies[:2], strict=True)
            )
            for g, rho in enumerate(self.rhos)
        ]

    def on_polars(self, shared: Array) -> list[Array]:
        """What it adds to the products whose polar factors are the projections."""
        return [aim.mT @ conj(shared * self.sizes)[:, None, ...] for aim in self.aims]

    def on_shared(self, polars: Sequence[Array]) -> Array:
        """The sum of the `aims`, turned back to lie beside H."""
        pairs = zip(self.aims, polars, strict=True)
        return total(namespace(aim).sum(aim @ conj(polar), axis=1) for aim, polar in pairs)

    def added(self, system: Equations, factors: Blocks, mode: int, aim: Array) -> Equations:
        """A factor's equations with the term, given the `aim` of H.

        The scores and columns feel it only through their norms, which a constraint may ignore.
        """
        held, xp = sizes(self.problem, factors), namespace(aim)
        if mode == 1:
            slope, squares = held * aim, held**2
        elif depends_on_scale(self.constraints) and not self.problem.modes[1].fixed:
            others = held / at_least(row_norms(factors[mode]), precision(aim).tiny ** 0.25)
            along = real(xp.vecdot(factors[1], aim))[..., None]
            slope, squares = (
                factors[mode] * along * others**2 / held,
                (others * row_norms(factors[1])) ** 2,
            )
        else:
            return system
        return system.with_ridge(self.total * squares)._replace(rhs=system.rhs + slope)

    def moved(self, profiles: Groups) -> Moved:
        """The copies that are nearest to new profiles, and a step of the multipliers."""
        values, multipliers, terms = [], [], []
        for part, pushes in zip(parts(self.constraints), self.copies.multipliers, strict=True):
            shifts = [push / self.stiffness for push in pushes]
            triples = list(zip(profiles, shifts, self.rhos, strict=True))
            shifted = [profile + shift for profile, shift, _ in triples]
            own, penalty = nearest(self.problem, part, shifted, self.rhos)
            new, *found = zip(*map(_dual_step, own, triples), strict=True)
            cost, rise, strain = map(total, found)
            values.append(own)
            multipliers.append(tuple(self.stiffness * shift for shift in new))
            terms.append((penalty + cost, rise, strain))
        copies = Copies(tuple(values), tuple(multipliers), self.copies.stiffness)
        return Moved(copies, *map(total, zip(*terms, strict=True)))


def _dual_step(copy: Array, group: tuple[Array, Array, Array]) -> tuple[Array, ...]:
    """A group's next multipliers over ρ, kept bounded (Andreani et al. 2008), and its terms."""
    profile, shift, rho = group
    gap = profile - copy
    new, force = shift + _DUAL_STEP * gap, rho * gap
    new = new * at_most(_REACH * row_norms(profile) / (row_norms(new) + precision(new).tiny), 1.0)
    strain = inner(force, gap)
    return new, 2 * inner(shift, force) + strain, 2 * inner(new - shift, force), 2 * strain


def first_copies(problem: Problem, constraints: Combined, profiles: Groups) -> Copies:
    """Those of a start."""
    xp, layout = namespace(profiles[0]), cast("Slices", problem.data).layout
    stiffness = xp.zeros_like(real(profiles[0][:, 0, 0, 0])) + _STIFFNESS[0]
    rhos = [
        xp.ones_like(real(each[..., :1, :1])) / layout.slice_places.shape[1] for each in profiles
    ]
    values = tuple(nearest(problem, part, profiles, rhos)[0] for part in parts(constraints))
    return Copies(values, (tuple(map(xp.zeros_like, profiles)),) * len(values), stiffness)


def balanced(copies: Copies, gain: Array, strain: Array) -> Copies:
    """`copies`, with a larger ρ while the multipliers do most of the work, and else a smaller."""
    xp, stiffness = namespace(gain), copies.stiffness
    eased = xp.where(gain > _IMBALANCE * strain, stiffness / _EASING, stiffness)
    stiffness = xp.where(strain > _IMBALANCE * gain, stiffness * _GROWTH, eased)
    return copies._replace(stiffness=at_least(at_most(stiffness, _STIFFNESS[1]), _STIFFNESS[0]))


def pruned(factors: Blocks, copies: Copies) -> Blocks:
    """`factors` without any component whose copies a penalty has removed even at a large ρ.

    No multiplier could hold it at zero, since its projections are free to turn away.
    """
    xp = namespace(copies.stiffness)
    squares = total(xp.sum(row_norms(group), axis=1) for group in copies.values[-1])
    is_gone = (squares == 0) & (copies.stiffness[:, None, None] > _DECISIVE)
    return tuple(xp.where(is_gone, 0.0, rows) for rows in factors)


def nearest(
    problem: Problem, part: Combined, groups: Sequence[Array], rhos: Sequence[Array]
) -> tuple[Groups, Array]:
    """The proximal map of each slice's own rows, and the penalty of the result."""
    xp, layout = namespace(groups[0]), cast("Slices", problem.data).layout
    count, frame = layout.slice_places.shape[1], Frame(1.0, 1.0, *problem.scales[:2])
    found, penalties = [], [xp.zeros_like(real(groups[0][:, 0, 0, 0]))]
    for group, rho, places, height in zip(groups, rhos, layout.rows, layout.heights, strict=True):
        is_own, height = (places >= 0)[:, :, None, :], max(height, 1)
        rows = group[..., :height]
        if not part.by_entry:  # padding that lies below all else leaves a unimodal fit as it is
            rows = xp.where(is_own[..., :height], rows, xp.min(real(rows), axis=3, keepdims=True))
        flat, weight = (xp.reshape(each, (-1, *each.shape[2:])) for each in (rows, count * rho))
        rows = xp.reshape(_proximal(part, flat, weight, frame), rows.shape)
        if part.is_penalised:
            flat = xp.reshape(xp.where(is_own[..., :height], rows, 0.0), flat.shape)
            charges = total(item.charge(flat, frame) for item in part if item.is_penalty)
            penalties.append(xp.sum(xp.reshape(charges, group.shape[:2]), axis=1) / count)
        rows = rows if height == group.shape[3] else xp.concat([rows, group[..., height:]], axis=3)
        found.append(xp.where(is_own, rows, group))
    return tuple(found), total(penalties)


def _proximal(part: Combined, rows: Array, weight: Array, frame: Frame) -> Array:
    if isinstance(part.solver, Smooth):
        return part.solver.prox_of_rows(rows, 0.5 / weight, frame)
    bare = Subproblem(cast("Any", None), rows, None, frame, part.nonnegative)
    return proximal(
        functools.reduce(lambda so_far, item: item.pose(so_far), part, bare), rows, weight
    )
