"""Which layers of a network can be replaced."""

import dis
import functools
import inspect
import itertools
import re
from collections import Counter
from collections.abc import Iterator
from types import CodeType

from torch import nn

from polyad.nn.architecture import KINDS, Layer


def obstacles(network: nn.Module) -> dict[str, str | None]:
    """Each linear or convolutional layer by name, with why it must stay dense, if it must."""
    owners = Counter(
        id(p) for module in network.modules() for p in module.parameters(recurse=False)
    )
    read = {
        id(m)
        for name, m in network.named_modules(remove_duplicate=False)
        if isinstance(m, KINDS) and _is_read(network, name)
    }

    def obstacle(layer: Layer) -> str | None:
        if type(layer) not in KINDS or layer._forward_hooks or layer._forward_pre_hooks:
            return "a subclass, or has hooks"
        if any(owners[id(parameter)] > 1 for parameter in layer.parameters()):
            return "tied weights"
        return "its weight is read directly" if id(layer) in read else None

    return {name: obstacle(m) for name, m in network.named_modules() if isinstance(m, KINDS)}


def _is_read(network: nn.Module, name: str) -> bool:
    """Whether a method of an ancestor, other than set-up, takes this layer's ``.weight``."""
    path = name.split(".")
    named = max((depth for depth, part in enumerate(path) if not part.isdigit()), default=-1)
    ancestors = (network.get_submodule(".".join(path[:depth])) for depth in range(named + 1))
    return any(
        path[named] in _read_by(kind) for module in ancestors for kind in type(module).__mro__
    )


@functools.cache
def _read_by(kind: type) -> set[str]:
    """The attributes whose weight the methods of a class read."""
    methods = (
        getattr(m, "fget", m)
        for label, m in vars(kind).items()
        if not re.search("init|reset", label)
    )
    codes = (inspect.unwrap(method).__code__ for method in methods if inspect.isfunction(method))
    pairs = itertools.pairwise(name for code in codes for name in _attributes(code))
    return {owner for owner, attribute in pairs if attribute == "weight"}


def _attributes(code: CodeType) -> Iterator[str]:
    for instruction in dis.get_instructions(code):
        if instruction.opname == "LOAD_ATTR":
            yield instruction.argval
        elif isinstance(instruction.argval, CodeType):
            yield from _attributes(instruction.argval)
