"""The nearest unimodal rows, by prefix isotonic regression (Stout 2008).

The best rising fit of each prefix ends in a block of pooled entries: the one with the highest
mean. So the means of all blocks give every prefix's fit, and its mirror image every suffix's.
The work is quadratic in the length, but takes few calls and no branches. On long rows NumPy
uses a compiled loop instead, if Numba is installed.
"""

from polyad.backend import Array, Placement, kernel, namespace
from polyad.kernels.arrays import at_least
from polyad.kernels.products import blocks, doublings


def nearest_unimodal(rows: Array, weights: Array, nonnegative: bool) -> Array:
    """The unimodal rows closest to ``rows (..., size)``, in a norm with positive `weights`."""
    xp, size = namespace(rows), rows.shape[-1]
    values, weights = (xp.reshape(a, (-1, size)) for a in xp.broadcast_arrays(rows, weights))
    batch = values.shape[0]
    both = [xp.concat([a, xp.flip(a, axis=1)], axis=0) for a in (values, weights)]
    levels, gains = rising_prefixes(both[0], both[1], nonnegative)
    rising = xp.argmax(gains[:batch, :] + xp.flip(gains[batch:, :], axis=1), axis=1, keepdims=True)

    # A prefix's fit at an entry is the lowest level that ends there or later within the prefix.
    index = xp.arange(size, device=Placement.of(values).device)
    fits = xp.where(index < xp.concat([rising, size - rising], axis=0), levels, xp.inf)
    for step in doublings(size):
        later = xp.minimum(fits[:, :-step], fits[:, step:])
        fits = xp.concat([later, fits[:, -step:]], axis=1)
    return xp.reshape(xp.minimum(fits[:batch, :], xp.flip(fits[batch:, :], axis=1)), rows.shape)


@kernel("isotonic")
def rising_prefixes(values: Array, weights: Array, nonnegative: bool) -> tuple[Array, Array]:
    """The last level of each prefix's rising fit, and what the first 0, 1, … entries explain."""
    xp, (batch, size) = namespace(values), values.shape
    sums = xp.cumulative_sum(values * weights, axis=1, include_initial=True)
    masses = xp.cumulative_sum(weights, axis=1, include_initial=True)
    index = xp.arange(size + 1, device=Placement.of(values).device)

    def block_starts(part: slice) -> Array:
        ends, before = slice(part.start + 1, part.stop + 1), slice(0, part.stop)
        mass = masses[:, ends, None] - masses[:, None, before]
        means = (sums[:, ends, None] - sums[:, None, before]) / mass
        return xp.argmax(xp.where(mass > 0, means, -xp.inf), axis=2)

    starts = xp.concat(
        [block_starts(part) for part in blocks(size, batch * size**2, values)], axis=1
    )
    mass = masses[:, 1:] - xp.take_along_axis(masses, starts, axis=1)
    pooled = (sums[:, 1:] - xp.take_along_axis(sums, starts, axis=1)) / mass
    levels = xp.where((starts == index[:-1]) | (mass <= 0), values, pooled)
    levels = at_least(levels, 0.0) if nonnegative else levels

    # Each prefix explains its last block and the prefix before that: sum along those chains.
    gains = xp.concat([xp.zeros_like(mass[:, :1]), mass * levels**2], axis=1)
    earlier = xp.concat([xp.zeros_like(starts[:, :1]), starts], axis=1)
    for _ in doublings(size):
        gains = gains + xp.take_along_axis(gains, earlier, axis=1)
        earlier = xp.take_along_axis(earlier, earlier, axis=1)
    return levels, gains
