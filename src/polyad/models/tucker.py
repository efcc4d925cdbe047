"""The Tucker model."""

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from polyad.backend import Array, compiled, map_arrays, namespace
from polyad.constraints.combined import FREE
from polyad.data import Dense, without
from polyad.data.hosvd import ranks_of
from polyad.engine import driver
from polyad.engine.batch import Blocks
from polyad.engine.problem import Plan
from polyad.inputs.arrays import together
from polyad.inputs.problem import posed
from polyad.inputs.tensor import Tensor
from polyad.kernels.arrays import conj
from polyad.kernels.factorisations import qr
from polyad.kernels.products import mode_products
from polyad.kernels.sparse import tucker_values
from polyad.kernels.svd import singular_values
from polyad.models.new_samples import Multilinear, Scoring
from polyad.solvers.tucker import family
from polyad.solvers.tucker.rotation import varimax
from polyad.system.checks import Mode, mode_indexes


@dataclass(frozen=True, eq=False, repr=False)
class Tucker(Multilinear):
    """A core multiplied by a factor along each mode. It unpacks as ``core, factors``.

    Parameters
    ----------
    core : array (rank of mode 0, rank of mode 1, ...)
    factors : sequence of arrays (size, rank)
        One for each mode, or None for a mode that the core holds whole.

    Examples
    --------
    >>> model = polyad.Tucker([[1.0, 2.0]], [[[1.0], [3.0]], None])
    >>> model.to_tensor()
    array([[1., 2.],
           [3., 6.]])
    """

    core: Array
    factors: Sequence[Array | None]

    name, _parts, has_core = "Tucker", ("core", "factors"), True

    def _checked_parts(self) -> dict[str, Array]:
        given = {mode: factor for mode, factor in enumerate(self.factors) if factor is not None}
        named = {f"the factor for mode {mode}": factor for mode, factor in given.items()}
        core, *arrays = together({"core": self.core} | named)
        order = len(self.factors)
        if order < 2 or core.ndim < order:
            raise ValueError(f"The core has {core.ndim} modes, but there are {order} factors.")
        batch, ranks = tuple(core.shape[:-order]), core.shape[-order:]
        factors = dict(zip(given, arrays, strict=True))
        for mode, factor in factors.items():
            if factor.ndim < 2 or (*factor.shape[:-2], factor.shape[-1]) != (*batch, ranks[mode]):
                raise ValueError(
                    f"The factor for mode {mode} has shape {tuple(factor.shape)}, which does not "
                    f"match a core of shape {tuple(core.shape)} with {order} factors."
                )
        return {"core": core, "factors": tuple(map(factors.get, range(order)))}

    @property
    def ranks(self) -> tuple[int, ...]:
        """The size of each mode of the core."""
        return tuple(self.core.shape[-len(self.factors) :])

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the tensor that is modelled, with any batch axes."""
        pairs = zip(self.ranks, self.factors, strict=True)
        sizes = (rank if factor is None else factor.shape[-2] for rank, factor in pairs)
        return (*self.core.shape[: -len(self.factors)], *sizes)

    @functools.cached_property
    def mode_singular_values(self) -> tuple[Array, ...]:
        """For each mode, the singular values of the model's unfolding, in falling order.

        Those of the full HOSVD are the data's own.
        """
        with self._precision():
            return _singular_values(self.core, tuple(self.factors))

    @property
    def has_nonnegative_core(self) -> bool:
        """Whether the core was constrained, as it is when every factor is nonnegative."""
        factored = [factor is not None for factor in self.factors]
        is_implied = family.has_nonnegative_core(self.constraints or (), factored)
        return is_implied or self.loss.nonnegative

    def varimax(self, modes: Mode | Iterable[Mode] | None = None) -> "Tucker":
        """The same tensor, with factors rotated so that each column has few large entries.

        `modes` is one mode or several; the default is all that have a factor and no constraint.
        """
        order, asked = len(self.factors), self.constraints or [FREE] * len(self.factors)
        free = [m for m, f in enumerate(self.factors) if f is not None and asked[m].may_rotate]
        chosen = mode_indexes(free if modes is None else modes, order, "mode", self.names)
        if held := chosen - set(free):
            raise ValueError(
                f"Mode {min(held)} cannot rotate: it is untouched, fixed or constrained."
            )
        with self._precision():
            core, factors = _rotated(self.core, tuple(self.factors), tuple(sorted(chosen)))
        return self._with(core=core, factors=factors)

    def _for_samples(self, tensor: Tensor, plan: Plan, rows: list[Array], mode: int) -> Scoring:
        bases = tuple(without(rows, mode))
        job = posed(tensor, plan, family.Tucker(ranks_of(bases), self.has_nonnegative_core))
        return job, driver.prepared(job.problem, family.from_bases(tensor.data, bases, False))

    def _scores(self, tensor: Tensor, mode: int, blocks: Blocks) -> Array:
        cores = Dense.of(tensor.data, blocks[-1]).in_mode_order()
        return tensor.scaling.unbatched(tensor.scaling.restored(cores))

    def _whole(self) -> Array:
        return _reconstruct(self.core, tuple(self.factors), self.shape)

    def _part(self, cuts: tuple[slice, ...]) -> "Tucker":
        pairs = list(zip(self.factors, cuts, strict=True))
        core = self.core[tuple(cut if f is None else slice(None) for f, cut in pairs)]
        factors = tuple(None if f is None else f[cut] for f, cut in pairs)
        return self._with(core=core, factors=factors)

    def _at(self, indices: tuple[Array, ...]) -> Array:
        return _values(self.core, tuple(self.factors), indices)


def _batched(core: Array, factors: tuple[Array | None, ...]) -> tuple[Array, tuple[Array, ...]]:
    xp = namespace(core)
    core = xp.reshape(core, (-1, *core.shape[-len(factors) :]))
    return core, map_arrays(lambda factor: xp.reshape(factor, (-1, *factor.shape[-2:])), factors)


@compiled
def _reconstruct(core: Array, factors: tuple[Array | None, ...], shape: tuple[int, ...]) -> Array:
    return namespace(core).reshape(mode_products(*_batched(core, factors)), shape)


@compiled
def _values(core: Array, factors: tuple[Array | None, ...], indices: tuple[Array, ...]) -> Array:
    return tucker_values(*_batched(core, factors), indices)


@compiled
def _rotated(core: Array, factors: Blocks, modes: tuple[int, ...]) -> tuple[Array, Blocks]:
    xp, (cores, columns) = namespace(core), _batched(core, factors)
    turns = [varimax(factor) if mode in modes else None for mode, factor in enumerate(columns)]
    cores = mode_products(cores, [None if turn is None else conj(turn).mT for turn in turns])
    triples = zip(factors, columns, turns, strict=True)
    rotated = (f if turn is None else xp.reshape(c @ turn, f.shape) for f, c, turn in triples)
    return xp.reshape(cores, core.shape), tuple(rotated)


@compiled
def _singular_values(core: Array, factors: tuple[Array | None, ...]) -> tuple[Array, ...]:
    xp, batch = namespace(core), core.shape[: -len(factors)]
    core, factors = _batched(core, factors)
    core = mode_products(core, map_arrays(lambda factor: qr(factor)[1], factors))
    values = (singular_values(core, axis) for axis in range(len(factors)))
    return tuple(xp.reshape(each, (*batch, -1)) for each in values)
