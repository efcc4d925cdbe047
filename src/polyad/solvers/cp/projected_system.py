"""The Gauss–Newton move of a CP model under constraints, or of cells with weights.

Entries that a constraint holds drop out (Bertsekas 1982), and conjugate gradients find the move of
the rest. Those that it would take below zero then stop there, and the others move again.
"""

import itertools
from collections.abc import Sequence

from polyad.backend import Array, namespace
from polyad.constraints.combined import Combined
from polyad.data.questions import Pattern
from polyad.kernels.arrays import eye
from polyad.kernels.norm import inner
from polyad.kernels.side_by_side import inverses
from polyad.kernels.solve import conjugate_gradients
from polyad.solvers.cp.components import Factors
from polyad.solvers.cp.curvature import Curvature, times
from polyad.solvers.cp.newton_system import Move

_CG_TOLERANCE, _CG_LIMIT = 0.02, 20


def projected_move(
    factors: Factors,
    residuals: Factors,
    modes: Sequence[Combined],
    pattern: Pattern | None,
    damping: Array,
) -> Move:
    """The damped move, and the fall in the weighted ‖x − model‖² that it promises."""
    xp, curvature = namespace(damping), Curvature(factors, pattern)
    stiffening = 1 + damping[:, None, None, None] * eye(factors[0].shape[1], damping)[..., None]
    damped = [block * stiffening for block in curvature.blocks]
    edges = itertools.accumulate((factor.shape[2] for factor in factors), initial=0)
    parts = [(..., slice(*pair)) for pair in itertools.pairwise(edges)]

    def image(move: Array, blocks: Sequence[Array] = damped) -> Array:
        moves = [move[part] for part in parts]
        triples = zip(blocks, moves, curvature.coupled(moves), strict=True)
        return xp.concat([times(block, own) + rest for block, own, rest in triples], axis=2)

    def solved(rhs: Array, free: Array) -> Array:
        apply, smoothed = (lambda v: free * image(v)), (lambda v: free * times(inverse, v))
        return conjugate_gradients(apply, smoothed, free * rhs, enough, _CG_LIMIT)

    # From here on, the entries of all modes lie side by side.
    pairs = list(zip(factors, modes, strict=True))
    rhs = xp.concat(residuals, axis=2)
    free = xp.astype(xp.concat([mode.movable(f) for f, mode in pairs], axis=2), rhs.dtype)
    shapes = ((*f.shape[:2], *f.shape[1:]) for f in factors)
    inverse = inverses(xp.concat(list(map(xp.broadcast_to, damped, shapes)), axis=3), free)
    enough = _CG_TOLERANCE * inner(rhs, times(inverse, rhs))
    move = solved(rhs, free)
    promised = inner(move, 2 * rhs - image(move, curvature.blocks))
    if any(mode.nonnegative for mode in modes):
        floor = xp.concat([-f if mode.nonnegative else f - xp.inf for f, mode in pairs], axis=2)
        free, move = xp.where(move > floor, free, 0.0), xp.maximum(move, floor)
        move = xp.maximum(move + solved(rhs - image(move), free), floor)
    return tuple(move[part] for part in parts), promised
