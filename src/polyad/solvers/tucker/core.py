"""The least-squares core for given factors, which need not be orthonormal."""

from collections.abc import Callable

from polyad.backend import Array, map_arrays, namespace, repeat
from polyad.data import Dense, Observed
from polyad.kernels.arrays import at_least, at_most, eye, precision
from polyad.kernels.norm import inner
from polyad.kernels.products import mode_products
from polyad.kernels.solve import conjugate_gradients, row_gram, solve
from polyad.solvers.tucker.hosvd import Bases

_CG_STEPS = 4
_GRADIENT_STEPS = 30


def improved_core(
    data: Observed,
    core: Dense,
    bases: Bases,
    rhs: Array,
    nonnegative: bool = False,
    ridge: Array = 0.0,
) -> tuple[Dense, Array, Array]:
    """A better core, what it gains, and ‖x‖² − ‖x − model‖² with it.

    `rhs` is the data's projection on `bases`. With no weights or constraint the core is exact.
    """
    xp, spread = namespace(rhs), (..., *[None] * (rhs.ndim - 1))
    plain = data.core_operator(core, bases)

    def apply(values: Array) -> Array:
        return plain(values) + ridge * values

    residual = rhs - apply(core.values)
    # Unweighted, the system is a Kronecker product of these. Weighted, it is close to a multiple.
    grams = tuple(core.by_axis([None if basis is None else row_gram(basis) for basis in bases]))
    if nonnegative:
        change = _nonnegative_change(core.values, residual / data.mean_weight()[spread], grams)
        image = apply(change)
        length = inner(change, residual) / (inner(change, image) + precision(rhs).tiny)
        length = at_most(at_least(length, 0.0), 1.0)[spread]
        change, image = length * change, length * image
    else:
        enough = precision(rhs).eps ** 2 * data.energy
        change = conjugate_gradients(apply, _inverse(grams), residual, enough, _CG_STEPS)
        image = apply(change)
    values = core.values + change
    values = at_least(values, 0.0) if nonnegative else values
    explained = inner(values, rhs + residual - image)
    return core._replace(values=values), xp.abs(inner(change, 2 * residual - image)), explained


def _inverse(grams: tuple[Array | None, ...]) -> Callable[[Array], Array]:
    inverses = map_arrays(lambda gram: solve(gram, 0 * gram + eye(gram.shape[1], gram)), grams)
    return lambda values: mode_products(values, inverses)


def _nonnegative_change(values: Array, residual: Array, grams: tuple[Array | None, ...]) -> Array:
    """Accelerated projected gradient steps on the unweighted system, which is cheap to apply."""
    xp = namespace(values)
    curvature = (
        mode_products(xp.ones_like(values), map_arrays(xp.abs, grams)) + precision(values).tiny
    )

    def advance(carry: tuple[Array, ...]) -> tuple[Array, ...]:
        change, ahead, steps = carry
        new = xp.maximum(ahead + (residual - mode_products(ahead, grams)) / curvature, -values)
        return new, new + steps / (steps + 3) * (new - change), steps + 1

    zero = xp.zeros_like(values)
    start: tuple[Array, ...] = zero, zero, xp.max(zero)
    return repeat(advance, start, _GRADIENT_STEPS, lambda carry: carry[2] >= 0)[0]
