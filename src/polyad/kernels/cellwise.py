"""A formula of many steps, applied to each cell of large arrays."""

from collections.abc import Callable

from polyad.backend import Array, kernel

Formula = Callable[..., tuple[Array, ...]]


@kernel("cellwise")
def cellwise(first: Array, formula: Formula, *others: Array) -> tuple[Array, ...]:
    """``formula(first, *others)``, whose results in a cell depend only on the arrays there.

    NumPy applies it to pieces that stay in the cache from step to step.
    """
    return formula(first, *others)
