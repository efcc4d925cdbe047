"""The least-squares core for given factors, which need not be orthonormal."""

import math
from collections.abc import Callable
from typing import NamedTuple

from polyad.backend import Array, map_arrays, namespace, repeat
from polyad.constraints.active_set import newton_step
from polyad.constraints.combined import Update
from polyad.constraints.subproblem import Subproblem
from polyad.data import Data, Rows
from polyad.data.equations import ROUNDING, Equations
from polyad.kernels.arrays import at_least, at_most, eye, precision
from polyad.kernels.norm import inner
from polyad.kernels.products import khatri_rao, mode_products
from polyad.kernels.solve import conjugate_gradients, row_gram, solve

_CG_STEPS, _CG_TOLERANCE = 4, 1e-4  # each step is a pass, and the next sweep carries the work on
_GRADIENT_STEPS, _NEWTON_STEPS = 30, 4  # which cost no pass
_MOST_UNKNOWNS, _MOST_ENTRIES = 512, 2**24  # of a system that is written out, and of all of them


class CoreEquations(NamedTuple):
    """The normal equations of a core."""

    data: Data
    bases: Rows
    rhs: Array
    shrinks_model: bool = False
    """Whether a ridge is on the whole model, and not on the core alone."""

    def update(self, core: Array, nonnegative: bool, ridge: Array, uneven: bool = False) -> Update:
        """Move `core` toward its solution: all the way, for orthonormal bases and no weights.

        The weights of a loss are too `uneven` for an unweighted preconditioner to serve well.
        """
        data, bases, rhs, shrinks_model = self
        xp, spread, plain = namespace(rhs), (..., *[None] * len(bases)), data.core_operator(bases)
        rounding = (ROUNDING * precision(core).eps) ** 2

        # Unweighted, the system is a Kronecker product of these. Weighted, it is near a multiple.
        grams = tuple(data.by_axis([None if basis is None else row_gram(basis) for basis in bases]))

        def shrunk(values: Array) -> Array:
            whole = mode_products(values, grams) if shrinks_model else values
            return ridge[(..., *[None] * (values.ndim - 3))] * whole

        def apply(values: Array) -> Array:
            return plain(values) if ridge is None else plain(values) + shrunk(values)

        residual = rhs - apply(core)
        count = math.prod(gram.shape[1] for gram in grams if gram is not None)
        if uneven and count <= _MOST_UNKNOWNS and count * math.prod(core.shape) <= _MOST_ENTRIES:
            change = self._newton_change(core, residual, nonnegative)
        elif nonnegative:
            change = _nonnegative_change(core, residual / data.mean_weight()[spread], grams)
        else:
            inverse = _inverse(grams, ridge)
            enough = _CG_TOLERANCE * inner(residual, inverse(residual))
            enough = enough + rounding * data.squared_norm
            change = conjugate_gradients(apply, inverse, residual, enough, _CG_STEPS)
        image = apply(change)
        if nonnegative:
            length = inner(change, residual) / (inner(change, image) + precision(core).tiny)
            length = at_most(at_least(length, 0.0), 1.0)[spread]
            change, image = length * change, length * image

        def shortened(lengths: Array) -> tuple[Array, Array]:
            length = lengths[:, 0][spread]
            gain = inner(length * change, 2 * residual - length * image)
            return core + length * change, gain[:, None]

        value = at_least(core + change, 0.0) if nonnegative else core + change
        gain, left = xp.abs(inner(change, 2 * residual - image)), image if nonnegative else residual
        settled = inner(left, left) <= rounding * inner(rhs, rhs)
        unridged = rhs if ridge is None else rhs + shrunk(value)
        explained = inner(value, unridged + residual - image)
        return Update(value, gain, gain, settled=settled, explained=explained, shortened=shortened)

    def _newton_change(self, core: Array, residual: Array, nonnegative: bool) -> Array:
        """Solve as for a factor, whose entries are those of the untouched modes.

        The matrices are the weights, projected on the products of all pairs of each basis's rows.
        """
        xp, data, (starts, *sizes) = namespace(core), self.data, core.shape
        pairs = [None if b is None else khatri_rao([b.mT, b.mT]).mT for b in self.bases]
        whole = [axis for axis, basis in enumerate(data.by_axis(pairs)) if basis is None]
        cut = [axis for axis in range(len(sizes)) if axis not in whole]
        order, entries = (0, *(a + 1 for a in cut + whole)), math.prod(sizes[a] for a in whole)
        sums = xp.permute_dims(data.weighting().projection(pairs), order)
        sums = xp.reshape(sums, (starts, *(sizes[a] for a in cut for _ in range(2)), entries))
        last = sums.ndim - 1
        sums = xp.permute_dims(sums, (0, last, *range(1, last, 2), *range(2, last, 2)))
        first, pull = (xp.permute_dims(each, order) for each in (core, residual))
        rows, pull = (xp.reshape(each, (starts, -1, entries)) for each in (first, pull))
        gram = xp.reshape(sums, (starts, entries, rows.shape[1], -1))
        system = Equations(gram, pull, gram[:, 0, ...])
        system, new = system._replace(rhs=pull + system.times(rows)).damped(rows), rows
        for _ in range(_NEWTON_STEPS if nonnegative else 1):
            problem = Subproblem(system, new, system.rhs - system.times(new), None, nonnegative)
            new = newton_step(problem) if nonnegative else new + system.solve(problem.residual)
        back = tuple(map(order.index, range(len(order))))
        return xp.permute_dims(xp.reshape(new - rows, first.shape), back)


def _inverse(grams: tuple[Array | None, ...], ridge: Array | None) -> Callable[[Array], Array]:
    """Roughly the inverse of their Kronecker product, which magnifies rounding only so far."""
    root = 1 / max(sum(gram is not None for gram in grams), 1)

    def inverse(gram: Array) -> Array:
        identity = 0 * gram + eye(gram.shape[1], gram)
        shift = precision(gram).ridge ** root * gram
        return solve(gram + identity * (shift if ridge is None else shift + ridge**root), identity)

    inverses = map_arrays(inverse, grams)
    return lambda values: mode_products(values, inverses)


def _nonnegative_change(core: Array, residual: Array, grams: tuple[Array | None, ...]) -> Array:
    """Accelerated projected gradient steps (Beck and Teboulle 2009) on the unweighted system."""
    xp = namespace(core)
    curvature = mode_products(xp.ones_like(core), map_arrays(xp.abs, grams)) + precision(core).tiny

    def advance(carry: tuple[Array, ...]) -> tuple[Array, ...]:
        change, ahead, steps = carry
        new = xp.maximum(ahead + (residual - mode_products(ahead, grams)) / curvature, -core)
        return new, new + steps / (steps + 3) * (new - change), steps + 1

    zero = xp.zeros_like(core)
    start: tuple[Array, ...] = zero, zero, xp.max(zero)
    return repeat(advance, start, _GRADIENT_STEPS)[0]
