"""`polyad.preprocess`: centring and scaling that can be undone, and repeated on new samples."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from polyad.backend import Array, ArrayLike, backend_of, known, namespace
from polyad.inputs.arrays import as_array, following
from polyad.inputs.labels import Labels, aligned, relabelled, strip
from polyad.inputs.layout import INFINITE
from polyad.kernels.arrays import full, precision
from polyad.system.checks import Mode, mode_index

_ROUNDING = 10  # machine epsilons of a slice's level, within which it counts as constant


@dataclass(frozen=True, eq=False)
class Preprocessing:
    """The map ``(x - offset) / scale``.

    Attributes
    ----------
    offset, scale
        Arrays that broadcast against the data. An offset is NaN where no cell was observed.
    """

    offset: Array
    scale: Array
    labels: Labels | None = None

    def apply(self, x: ArrayLike) -> Any:
        """Centre and scale `x`, such as new samples, with the original data's statistics."""
        return self._mapped(x, lambda values, offset, scale: (values - offset) / scale)

    def invert(self, x: ArrayLike) -> Any:
        """Take `x`, such as a model's tensor, back to the original units."""
        return self._mapped(x, lambda values, offset, scale: values * scale + offset)

    def _mapped(self, x: ArrayLike, function: Callable[..., Array]) -> Any:
        shape = np.broadcast_shapes(tuple(self.offset.shape), tuple(self.scale.shape))
        values, labels = aligned(x, self.labels, "x", [a for a, n in enumerate(shape) if n == 1])
        values = as_array(values, "x")
        sizes = zip(shape, values.shape, strict=True)
        if values.ndim != len(shape) or any(own not in (1, size) for own, size in sizes):
            expected = tuple("any" if size == 1 else size for size in shape)
            raise ValueError(f"x has shape {tuple(values.shape)}, but must have shape {expected}.")
        with backend_of(values).precision(values):
            offset = following(self.offset, values, "The preprocessing")
            scale = following(self.scale, values, "The preprocessing")
            return relabelled(function(values, offset, scale), labels, like=x)


def preprocess(
    x: ArrayLike, *, center: Mode | None = None, scale: Mode | None = None
) -> tuple[Any, Preprocessing]:
    """Centre across a mode, then scale within a mode. Both keep a CP structure intact.

    See Bro and Smilde (2003).
    Missing cells are skipped, and come out as NaN.

    Parameters
    ----------
    x
        A tensor, with labels or without.
    center
        The mode along which to subtract each fibre's mean, usually that of the samples.
    scale
        The mode whose slices each get a root mean square of one, usually that of the variables.

    Returns
    -------
    The new tensor, labelled as `x` is (a long table as a Series of every cell), and the
    `Preprocessing` that made it.

    Examples
    --------
    >>> y, steps = polyad.preprocess([[1, 10], [3, 50]], center=0, scale=1)
    >>> y
    array([[-1., -1.],
           [ 1.,  1.]])
    >>> steps.apply([[2, 70]])
    array([[0., 2.]])
    """
    values, labels = strip(x)
    values, names = as_array(values, "x"), labels.names if labels else ()
    xp, axes = namespace(values), range(values.ndim)
    with backend_of(values).precision(values):
        if known(xp.any(xp.isinf(values))):
            raise ValueError(INFINITE)
        offset = full((1,) * values.ndim, 0, values)
        spread = xp.abs(offset) + 1
        if center is not None:
            across = (mode_index(center, values.ndim, "center", names),)
            offset = _mean(values, across)
            offset = offset + _mean(values - offset, across)  # takes out the first sum's rounding
        if scale is not None:
            within = mode_index(scale, values.ndim, "scale", names)
            spread = _spread(values, offset, tuple(axis for axis in axes if axis != within))
    steps = Preprocessing(offset, spread, labels)
    return steps.apply(x), steps


def _mean(values: Array, axes: tuple[int, ...]) -> Array:
    xp = namespace(values)
    seen = ~xp.isnan(values)
    count = xp.sum(xp.astype(seen, values.dtype), axis=axes, keepdims=True)
    return xp.sum(xp.where(seen, values, 0.0), axis=axes, keepdims=True) / count


def _spread(values: Array, offset: Array, axes: tuple[int, ...]) -> Array:
    """Each slice's root mean square about `offset`; 1 if it varies by no more than rounding."""
    xp = namespace(values)
    level = _mean(xp.abs(values), axes)
    spread = level * xp.sqrt(_mean(xp.abs((values - offset) / level) ** 2, axes))
    return xp.where(spread > _ROUNDING * precision(values).eps * level, spread, 1.0)
