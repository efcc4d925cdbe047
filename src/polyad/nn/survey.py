"""Which layers of a network can be replaced, and what flows through them."""

import dis
import functools
import inspect
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from types import CodeType
from typing import Any

import torch
from torch import Tensor, nn

from polyad.nn.architecture import KINDS, Layer, Sizes, weight_of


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


class Traffic:
    """The second moments of one layer's outputs, without its bias, and the shape of an input."""

    def __init__(self, layer: Layer) -> None:
        self.layer, self.count = layer, 0
        self.sums: Any = 0.0
        self.input_shape: tuple[int, ...] = ()

    def record(self, layer: nn.Module, args: Any, kwargs: Any, output: Tensor) -> None:
        """A forward hook."""
        groups, outputs, _, _ = Sizes.of(self.layer)
        spatial = self.layer.weight.ndim - 2
        shape = (*args, *kwargs.values())[0].shape
        self.input_shape = tuple(shape[1:] if len(shape) > spatial + 1 else shape)
        rows = output.movedim(-1 - spatial, -1).to(torch.promote_types(output.dtype, torch.float32))
        rows = rows if self.layer.bias is None else rows - self.layer.bias
        rows = rows.reshape(-1, groups, outputs).transpose(0, 1)
        self.sums, self.count = self.sums + rows.mT @ rows.conj(), self.count + rows.shape[1]

    def moments(self) -> Tensor:
        """The moments, blended with those of white inputs as far as the outputs seen are few."""
        matrix = weight_of(self.layer).flatten(2)
        white, width = matrix @ matrix.mH, min(matrix.shape[1:])
        seen, white = (
            m / m.diagonal(dim1=1, dim2=2).abs().sum().clamp(min=1e-30) for m in (self.sums, white)
        )
        blended: Tensor = self.count * seen + width * white
        return blended


@torch.no_grad()
def traffic(network: nn.Module, names: Iterable[str], batches: Iterable[Any]) -> dict[str, Traffic]:
    """Run the batches through `network` in evaluation mode, watching the named layers."""
    layers: dict[str, Any] = {name: network.get_submodule(name) for name in names}
    watched = {name: Traffic(layer) for name, layer in layers.items()}
    hooks = [t.layer.register_forward_hook(t.record, with_kwargs=True) for t in watched.values()]
    training = {module: module.training for module in network.modules()}
    network.eval()
    for batch in [batches] if isinstance(batches, Tensor | Mapping) else batches:
        if isinstance(batch, Mapping):
            network(**batch)
        else:  # a DataLoader gives (inputs, targets)
            network(batch[0] if isinstance(batch, tuple | list) else batch)
    if watched and not any(layer.count for layer in watched.values()):
        raise ValueError("calibration holds no batch. Give some inputs, or leave it out.")
    for hook in hooks:
        hook.remove()
    for module, was in training.items():
        module.training = was
    return watched
