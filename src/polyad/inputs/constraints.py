"""Reading the `constraints` and `fixed` arguments."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

from polyad.constraints.combined import FIXED, FREE, Combined
from polyad.constraints.constraint import BuiltIn, Constraint, Penalty
from polyad.constraints.custom import Custom
from polyad.constraints.nonnegative import Nonnegative
from polyad.losses.loss import Loss
from polyad.system.checks import mode_index, mode_indexes
from polyad.system.plugins import Snapshot, built_in

Item = str | Constraint
Asked = Item | Sequence[Item] | Mapping[Any, Item | Sequence[Item] | None] | None
"""One item or a list for every mode, or a dict of them by mode."""

CONSTRAINTS: dict[str, type[BuiltIn]] = built_in(BuiltIn, "polyad.constraints")


def by_mode(
    asked: object,
    fixed: object,
    names: tuple[object, ...],
    is_complex: bool,
    loss: Loss,
    exempt: Mapping[int, str],
) -> tuple[Combined, ...]:
    """What is asked of each mode, or implied by the loss. A name is None where a mode has none.

    A request for all modes skips fixed and `exempt` ones.
    """
    order, known = len(names), () if None in names else names
    held = mode_indexes(fixed, order, "fixed mode", known)
    skipped = {**exempt, **dict.fromkeys(held, "fixed")}
    requests: list[list[object]] = [[] for _ in names]
    every = dict.fromkeys((mode for mode in range(order) if mode not in skipped), asked)
    for key, request in (asked if isinstance(asked, Mapping) else every).items():
        mode = mode_index(key, order, "constrained mode", known)
        if mode in skipped and request:
            raise ValueError(f"Mode {key!r} is {skipped[mode]}, so it cannot also be {request!r}.")
        items = list(request) if isinstance(request, list | tuple | set) else [request]
        if request is not None and any(item is None for item in items):
            raise ValueError(
                "A list of constraints applies as a whole, so it cannot hold None. "
                "To constrain some modes only, use a dict, such as {0: 'nonnegative'}."
            )
        requests[mode] += [] if request is None else items
    for mode in every if loss.nonnegative else ():
        requests[mode].append(Nonnegative())
    where = [f"mode {name!r}" for name in known or range(order)]
    modes = (combined(*pair, is_complex) for pair in zip(requests, where, strict=True))
    return tuple(FIXED if mode in held else each for mode, each in enumerate(modes))


def combined(requests: Sequence[object], where: str, is_complex: bool) -> Combined:
    """The constraints on one mode. Penalties of one kind add up, and repeated sets count once."""
    items: list[BuiltIn] = []
    for item in map(_as_constraint, requests):
        if isinstance(item, Penalty):
            same = [each for each in items if isinstance(each, type(item))]
            strength = sum(each.strength for each in (item, *same))
            items = [each for each in items if each not in same]
            items += [type(item)(strength)] if strength else []
        elif item not in items:
            items.append(item)
    for item in items:
        if refusal := item.refusal([other for other in items if other is not item]):
            other, reason = refusal
            raise ValueError(f"{item} and {other} cannot be combined on {where}: {reason}.")
        if item.needs_real and is_complex:
            raise ValueError(f"{item} on {where} needs real data, but x is complex.")
    return functools.reduce(Combined.adding, items, FREE)


def _as_constraint(request: object) -> BuiltIn:
    if isinstance(request, BuiltIn) and type(request) in (*CONSTRAINTS.values(), Custom):
        return request
    if isinstance(request, BuiltIn) and type(request).directions is not BuiltIn.directions:
        raise TypeError(
            f"{type(request).__name__} cannot inherit {request.name}, which is more than its prox. "
            f"Derive it from polyad.Constraint, and give {request.name!r} beside it in a list."
        )
    if isinstance(request, Constraint):
        return Custom(Snapshot.of(request))
    if isinstance(request, type) and issubclass(request, Constraint):
        raise TypeError(f"constraints takes an instance, {request.__name__}(...), not the class.")
    words = {name: kind for name, kind in CONSTRAINTS.items() if not dataclasses.fields(kind)}  # type: ignore[arg-type]
    if isinstance(request, str) and request in words:
        return words[request]()
    raise ValueError(
        f"constraints has no {request!r}. Use {', '.join(map(repr, words))}, or a "
        "polyad.Constraint such as polyad.L1(s), polyad.Smooth(s) or polyad.Bounds(0, 1)."
    )
