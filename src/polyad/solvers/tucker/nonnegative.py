"""Changing the bases of a free Tucker model so that its factors and core are nearly nonnegative.

The model stays the same, and so fits as well as any can. Sweeps would need thousands of steps to
turn the bases so far, since each step must also keep the fit.
"""

from polyad.backend import Array, backend_of, compiled, namespace, repeat
from polyad.data import Dense
from polyad.data.hosvd import Bases, Projection
from polyad.kernels.arrays import at_least, at_most, choose, eye, precision, real, total
from polyad.kernels.norm import row_norms, squared_norm, unit_rows
from polyad.kernels.products import mode_product, unfolded
from polyad.kernels.solve import solve, solve_square

_ROUNDS, _FEW_ROUNDS = 300, 30  # the latter where they are dear, or cannot stop early
_HIGH_RANK = 10
# More are run while the negative entries are this share of the error, and under this of the data.
_MORE_ROUNDS, _MATTERS, _NEARLY = 3000, 1e-2, 1e-5

_ENOUGH = 1e-3  # of the model's error: what removing the negative entries may add to it
_JITTER = 0.5  # in the logarithms of the sizes by which anchors are picked
_DAMPING, _LOOSENING, _TIGHTENING = 0.1, 0.3, 5.0


@compiled
def turned(
    model: Projection, modes: tuple[int, ...], noise: Bases, with_core: bool, error: Array
) -> Projection:
    """The same real models with nonnegative factors in `modes`, or nearly, and `with_core` too.

    Each of a batch of tensors, with its relative `error`, has some models that `noise` sets apart.
    """
    core, bases, axes = model.core.values, list(model.bases), model.core.axes
    xp, backend, squares = namespace(core), backend_of(core), model.core.squared_norm
    for mode, jitter in zip(modes, noise, strict=True):
        anchors = _anchors(bases[mode], jitter)
        bases[mode] = solve_square(anchors, bases[mode])
        core = mode_product(core, anchors.mT, axes[mode])

    def advance(carry: tuple[Array, ...]) -> tuple[Array, ...]:
        core, _, rows, dampings = carry[0], carry[1], list(carry[2]), list(carry[3])
        costs = []
        for k, mode in enumerate(modes):
            core, rows[k], dampings[k], cost = _step(
                core, rows[k], dampings[k], axes[mode], with_core
            )
            costs.append(cost)
        return core, total(costs), tuple(rows), tuple(dampings)

    def least(carry: tuple[Array, ...]) -> Array:
        return xp.min(xp.reshape(carry[1] / squares, (error.shape[0], -1)), axis=1)

    def is_nearly_there(carry: tuple[Array, ...]) -> Array:
        return xp.any((least(carry) > _MATTERS * error) & (least(carry) < _NEARLY))

    is_cheap = max(core.shape[axes[mode] + 1] for mode in modes) < _HIGH_RANK
    rounds = _ROUNDS if is_cheap and (backend.compiler or backend.on_host(core)) else _FEW_ROUNDS
    ones = xp.ones_like(real(core[(..., *[0] * len(axes))]))
    start = (
        core,
        ones * xp.inf,
        tuple(bases[mode] for mode in modes),
        (_DAMPING * ones,) * len(modes),
    )
    ended = repeat(advance, start, rounds, lambda carry: xp.any(least(carry) > _ENOUGH * error))
    if rounds == _ROUNDS and not backend.compiler:  # weak directions turn slowly
        ended = repeat(advance, ended, _MORE_ROUNDS, is_nearly_there)
    core, _, rows, _ = ended
    for mode, basis in zip(modes, rows, strict=True):
        bases[mode] = at_least(basis, 0.0)
    return Projection(Dense.of(model.core, core), tuple(bases))


def _anchors(basis: Array, jitter: Array) -> Array:
    """The most distinct columns, by successive projection.

    The basis in which they are the identity has a part of the tensor itself for its core.
    """
    xp, left, picked = namespace(basis), basis * namespace(basis).exp(_JITTER * jitter), []
    for _ in range(basis.shape[1]):
        best = xp.argmax(xp.sum(left * left, axis=1, keepdims=True), axis=2, keepdims=True)
        picked.append(xp.take_along_axis(basis, best, axis=2))
        taken = unit_rows(xp.take_along_axis(left, best, axis=2).mT)
        left = left - taken.mT @ (taken @ left)
    return xp.concat(picked, axis=2)


def _step(
    core: Array, basis: Array, damping: Array, axis: int, with_core: bool
) -> tuple[Array, ...]:
    """A Gauss–Newton step on the negative entries of (1 + E) basis and (1 + Eᵀ)⁻¹ core."""
    xp, (batch, rank, _) = namespace(basis), basis.shape
    identity, norms = eye(rank, basis), row_norms(basis) + precision(basis).tiny
    basis, core = basis / norms, mode_product(core, norms * identity, axis)
    slices = unfolded(core, axis) * float(with_core)
    weights = row_norms(unfolded(core, axis)) ** 2  # of an entry of each row, in the model

    def normal(rows: Array) -> tuple[Array, Array]:
        """For each row, the equations of a change by the others that removes its negative part."""
        violated = xp.astype(rows < 0, rows.dtype)[:, :, None, :] * rows[:, None, ...]
        return violated @ rows.mT[:, None, ...], -at_most(rows, 0.0) @ rows.mT

    def cost(basis: Array, core: Array) -> Array:
        own = squared_norm(at_most(basis, 0.0) * xp.sqrt(weights))
        return own + float(with_core) * squared_norm(at_most(core, 0.0))

    (own, pull), (seen, push) = normal(basis), normal(slices)
    # Axes: batch, p, q, r, s, for the unknowns E[p, q] and E[r, s].
    matrix = (weights[..., None] * own)[:, :, :, None, :] * identity[:, None, :, None]
    matrix = matrix + xp.permute_dims(seen, (0, 2, 1, 3))[..., None] * identity[:, None, :]
    # A row's own size is of no account, and is held still.
    stiffness = xp.reshape(
        (damping[:, None, None] + identity / precision(basis).eps ** 0.5) * weights, (batch, -1, 1)
    )
    matrix = xp.reshape(matrix, (batch, rank**2, -1)) + stiffness * eye(rank**2, basis)
    change = solve(matrix, xp.reshape(weights * pull - push.mT, (batch, -1, 1)))
    turn = identity + xp.reshape(change, (batch, rank, rank))
    new = turn @ basis, mode_product(core, solve_square(turn.mT, 0 * turn + identity), axis)
    helps = (after := cost(*new)) <= (before := cost(basis, core))
    damping = damping * xp.where(helps, _LOOSENING, _TIGHTENING + 0 * damping)
    return (
        choose(helps, new[1], core),
        choose(helps, new[0], basis),
        at_most(at_least(damping, precision(basis).eps), 1e3),
        xp.where(helps, after, before),
    )
