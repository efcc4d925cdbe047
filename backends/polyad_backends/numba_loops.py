"""Compiling a loop with Numba."""

import functools
from collections.abc import Callable
from typing import Any

from polyad.system.extras import need

_njit = functools.partial(
    need("numba", "sparse").njit, nogil=True, fastmath={"contract", "reassoc"}
)


def compiled_loop(function: Callable[..., Any]) -> Any:
    """`function`, compiled at its first call, and cached on disk where that can be written."""
    try:
        return _njit(function, cache=True)
    except RuntimeError:  # Numba finds no folder that it can write its cache to
        return _njit(function)
