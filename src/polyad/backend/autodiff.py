"""Attaching a gradient that is written once to the libraries that take gradients."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from polyad.backend.control import first_array, map_arrays
from polyad.backend.record import Array
from polyad.backend.registry import backend_of

T = TypeVar("T")


def is_recorded(x: Array) -> bool:
    """Whether a gradient with respect to `x` may be asked for."""
    autodiff = backend_of(x).autodiff
    return autodiff is not None and autodiff.is_recorded(x)


def detached(tree: T) -> T:
    """The same values, through which no gradient flows."""
    autodiff = backend_of(first_array(tree)).autodiff
    return tree if autodiff is None else map_arrays(autodiff.detach, tree)


def vjp(function: Callable[[Any], Any], at: Any) -> Callable[[Any], Any]:
    """The adjoint of the derivative of `function`, for nested tuples of arrays."""
    autodiff = backend_of(first_array(at)).autodiff
    assert autodiff is not None
    return autodiff.vjp(function, at)


def attached(
    outputs: T, inputs: tuple[Array, ...], backward: Callable[[Any, T], Any], saved: Any
) -> T:
    """`outputs`, with ``backward(saved, cotangents)`` giving the cotangents of `inputs`."""
    autodiff = backend_of(inputs[0]).autodiff
    assert autodiff is not None
    return cast("T", autodiff.attach(outputs, inputs, backward, saved))
