"""NaN in data whose values are not known yet, as under ``jax.jit``."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar, cast

from polyad.backend import backend_of, is_array, is_traced, known, namespace

P = ParamSpec("P")
T = TypeVar("T")


def with_traced_holes(fit: Callable[P, T]) -> Callable[P, T]:
    """Make NaN mean missing in a fit's traced `x`, at no cost to the fit of a complete one.

    The program holds both fits, and runs the one that the values call for.
    """

    @functools.wraps(fit)
    def dispatch(*args: P.args, **kwargs: P.kwargs) -> T:
        x: Any = args[0] if args else kwargs.get("x")
        is_masked = kwargs.get("mask") is not None or kwargs.get("cell_weights") is not None
        if is_masked or not (is_array(x) and is_traced(x)):
            return fit(*args, **kwargs)
        xp, compiler = namespace(x), backend_of(x).compiler
        complete = functools.partial(fit, *args, **kwargs)
        masked = functools.partial(complete, mask=xp.ones((1,) * x.ndim, dtype=xp.bool))
        if compiler and is_traced(has_holes := xp.any(xp.isnan(x))):
            return cast("T", compiler.rarely(has_holes, masked, complete, _shaped_like))
        return masked() if known(has_holes) else complete()

    return dispatch


def _shaped_like(model: Any, other: Any) -> Any:
    """`model`, with as many of its best starts and first iterations in its `info` as `other`."""
    xp, info = namespace(model.info.history), model.info

    def resized(values: Any, like: Any) -> Any:
        padding = xp.full(like.shape, xp.nan, dtype=values.dtype)
        return xp.concat([values, padding], axis=-1)[..., : like.shape[-1]]

    starts = resized(xp.sort(info.start_errors), other.info.start_errors)
    history = resized(info.history, other.info.history)
    return model._with(info=dataclasses.replace(info, history=history, start_errors=starts))
