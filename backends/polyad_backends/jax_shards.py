"""JAX arrays that are split over a mesh. Each device works on its own shard, and sums are shared.

Left to itself, XLA gathers an array to merge a split axis with another, and shares each partial
product of a contraction at once, while it is still nearly as large as the data.
"""

# mypy: allow-untyped-calls

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental.custom_partitioning import custom_partitioning
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as Spec

from polyad.backend import Along, Array

Local = Callable[..., Array]
Plan = tuple[Local, tuple[Spec, ...], Spec]
"""What each device runs, and how its operands and its result are split."""


def is_split(x: Array, if_unknown: bool) -> bool:
    """Whether no device holds all of `x`. Tracing hides that on a mesh with automatic axes."""
    if not isinstance(x, jax.core.Tracer):
        return not x.is_fully_replicated
    sharding = jax.typeof(x).sharding
    return any(sharding.spec) or (if_unknown and _is_automatic(sharding.mesh))


def device_of(x: Array) -> Any:
    """Its device, or for an array on a mesh the sharding that gives each device a copy."""
    device = getattr(x, "device", None)
    return device.update(spec=Spec()) if isinstance(device, NamedSharding) else device


def replicated(x: Array) -> Array:
    """`x`, whole on each device of its mesh."""
    if not isinstance(x, jax.core.Tracer):
        return jax.device_put(x, device_of(x))
    sharding = jax.typeof(x).sharding
    whole = sharding.update(spec=Spec())
    x = jax.sharding.reshard(x, whole) if any(sharding.spec) else x
    return jax.lax.with_sharding_constraint(x, whole) if _is_automatic(sharding.mesh) else x


def alike(cells: Array, x: Array) -> Array:
    """`cells`, of JAX or NumPy, broadcast to the shape of `x` and split as it is."""
    if isinstance(x, jax.core.Tracer):
        sharding, cells = jax.typeof(x).sharding, jnp.broadcast_to(cells, x.shape)
        return jax.sharding.reshard(cells, sharding) if any(sharding.spec) else cells
    if cells.shape == x.shape:
        return jax.device_put(cells, x.sharding)
    spread = jax.jit(jnp.broadcast_to, static_argnums=1, out_shardings=x.sharding)
    return spread(jax.device_put(cells, device_of(x)), x.shape)


def by_shard(local: Local, arrays: Sequence[Array], along: Sequence[Along], kept: Along) -> Array:
    """See `polyad.backend.Mesh`."""
    sharding, stays_split = jax.typeof(arrays[0]).sharding, len(kept) == arrays[0].ndim
    mesh, plan = sharding.mesh, functools.partial(_plan, local, along, kept)
    if not _is_automatic(mesh):
        run, specs, spec = plan(sharding.spec)
        placed = jax.sharding.reshard(tuple(arrays), tuple(NamedSharding(mesh, s) for s in specs))
        mapped = jax.shard_map(run, mesh=mesh, in_specs=specs, out_specs=spec, check_vma=False)
        result = mapped(*placed)
    elif AxisType.Explicit in mesh.axis_types:
        raise ValueError("x is on a mesh with both Auto and Explicit axes. Give all one type.")
    else:
        result = _with_transforms(_partitioned(local, plan, stays_split), local)(*arrays)
    return result if stays_split else replicated(result)


def _is_automatic(mesh: Any) -> bool:
    pairs = zip(mesh.axis_types, mesh.axis_sizes, strict=False)
    return any(kind == AxisType.Auto and size > 1 for kind, size in pairs)


def _plan(local: Local, along: Sequence[Along], kept: Along, spec: Spec) -> Plan:
    """The plan for a first operand that is split by `spec`."""
    names = dict(enumerate(spec))
    summed = tuple(jax.tree.leaves([n for axis, n in names.items() if axis not in kept.values()]))

    def split(axes: Along) -> Spec:
        return Spec(*(names.get(axes.get(own, -1)) for own in range(max(axes, default=-1) + 1)))

    return lambda *parts: jax.lax.psum(local(*parts), summed), (*map(split, along),), split(kept)


def _partitioned(local: Local, plan: Callable[[Spec], Plan], stays_split: bool) -> Local:
    """`local`, planned only once XLA has found how its first operand is split."""
    config: Any = jax.config
    x64, products = config.jax_enable_x64, config.jax_default_matmul_precision

    def partition(mesh: Any, operands: Any, result: Any) -> Any:
        run, specs, spec = plan(operands[0].sharding.spec)

        def precisely(*parts: Array) -> Array:  # XLA may call it after the fit's context has closed
            with jax.enable_x64(x64), jax.default_matmul_precision(products):
                return run(*parts)

        return (
            mesh,
            precisely,
            NamedSharding(mesh, spec),
            tuple(NamedSharding(mesh, s) for s in specs),
        )

    def rule(mesh: Any, operands: Any, results: Any) -> str:
        """An einsum's notation, in which only the first operand and the result share axes."""
        terms = (" ".join(f"a{n}_{a}" for a in range(x.rank)) for n, x in enumerate(operands))
        sizes, first = enumerate(results[0].shape), operands[0].shape
        out = (f"a0_{a}" if stays_split and size == first[a] else f"b{a}" for a, size in sizes)
        return f"{', '.join(terms)} -> {' '.join(out)}"

    partitioned: Any = custom_partitioning(local)
    partitioned.def_partition(partition, sharding_rule=rule)
    return lambda *operands: partitioned(*operands)


def _with_transforms(partitioned: Local, plain: Local) -> Local:
    """A partitioned call has no rules for vmap or derivatives. Those leave `plain` to XLA."""

    def batched(size: int, is_batched: Sequence[bool], *operands: Array) -> tuple[Array, bool]:
        return jax.vmap(plain, [0 if each else None for each in is_batched])(*operands), True

    batchable = jax.custom_batching.custom_vmap(partitioned)
    batchable.def_vmap(batched)
    differentiable = jax.custom_jvp(lambda *operands: batchable(*operands))
    differentiable.defjvp(lambda primals, tangents: jax.jvp(plain, primals, tangents))
    return differentiable
