"""polyad's gradients in PyTorch's autograd."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual

from polyad.backend import Autodiff, backend_of, map_arrays
from polyad.backend.moving import arrays_in


def _filled(tree: Any, leaves: Any) -> Any:
    remaining = iter(leaves)
    return map_arrays(lambda _: next(remaining), tree)


def _is_recorded(x: Tensor) -> bool:
    # A forward-mode tangent counts too, so that it is refused and not dropped.
    return (x.requires_grad and torch.is_grad_enabled()) or unpack_dual(x).tangent is not None  # type: ignore[no-untyped-call]


def _vjp(function: Callable[[Any], Any], at: Any) -> Callable[[Any], Any]:
    with torch.enable_grad():
        at = map_arrays(lambda x: x.detach().requires_grad_(), at)
        outputs = arrays_in(function(at))

    def adjoint(cotangents: Any) -> Any:
        pairs = [
            pair
            for pair in zip(outputs, arrays_in(cotangents), strict=True)
            if pair[0].requires_grad
        ]
        heads, seeds = zip(*pairs, strict=True)
        return _filled(
            at,
            torch.autograd.grad(
                heads, arrays_in(at), seeds, retain_graph=True, materialize_grads=True
            ),
        )

    return adjoint


class _Attach(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, outputs: Any, backward: Any, saved: Any, *inputs: Tensor) -> Any:
        ctx.rule = outputs, backward, saved
        ctx.save_for_backward(*inputs)  # so that a later write to the data is noticed
        return tuple(output.clone() for output in arrays_in(outputs))

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor) -> Any:
        if torch.is_grad_enabled():
            raise NotImplementedError("A fit has no second gradient. Leave out create_graph=True.")
        (outputs, backward, saved), data = ctx.rule, ctx.saved_tensors[0]
        with backend_of(data).precision(data):
            return None, None, None, *backward(saved, _filled(outputs, cotangents))


def _attach(outputs: Any, inputs: tuple[Tensor, ...], backward: Any, saved: Any) -> Any:
    return _filled(outputs, _Attach.apply(outputs, backward, saved, *inputs))  # type: ignore[no-untyped-call]


AUTODIFF = Autodiff(
    is_recorded=_is_recorded,
    detach=Tensor.detach,
    vjp=_vjp,
    attach=_attach,
)
