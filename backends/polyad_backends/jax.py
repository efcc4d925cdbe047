"""JAX. Eager calls are slow and each compiles, so whole steps are compiled instead."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from polyad.backend import GPU, HOST, HOST_CELLS, Array, Autodiff, Backend, Compiler, Costs, Mesh
from polyad.models.info import Info
from polyad.models.model import Model
from polyad.system.plugins import built_in
from polyad_backends import jax_shards

jax.tree_util.register_dataclass(Info)
for _model in built_in(Model, "polyad.models").values():
    jax.tree_util.register_pytree_node(_model, _model._flatten, _model._unflatten)


def _squared_norm(x: jax.Array) -> jax.Array:
    # XLA fuses this into one pairwise sum; slicing into runs would copy the tensor.
    return jnp.sum((x.conj() * x).real, axis=range(1, x.ndim))


def _contract(view: jax.Array, rows: jax.Array) -> Array:
    # XLA would carry out a transposition of the tensor, where it should fold it into the product.
    if view.shape[3] == 1:
        return (view[..., 0] @ rows.mT).mT[..., None]
    return jnp.einsum("zcw,zbwa->zcba", rows, view)


def _gram(view: jax.Array) -> Array:
    return jnp.einsum("zbia,zbja->zij", view, view.conj())


@dataclass(frozen=True)
class _Reshaped:
    """An array that takes its new shape only inside compiled code, since elsewhere JAX copies."""

    array: jax.Array
    shape: tuple[int, ...]

    @property
    def dtype(self) -> Any:
        return self.array.dtype


jax.tree_util.register_dataclass(_Reshaped, data_fields=["array"], meta_fields=["shape"])


def _view(x: jax.Array, shape: tuple[int, ...]) -> Array:
    return x.reshape(shape) if _is_traced(x) else _Reshaped(x, shape)


def _is_traced(x: Array) -> bool:
    return isinstance(x, jax.core.Tracer)


def _held(x: Array) -> Array:
    return x.array if isinstance(x, _Reshaped) else x


def _devices(x: Array) -> Any:
    """Those that hold `x`, or for a traced array the default one."""
    return jax.devices()[:1] if _is_traced(x) else list(_held(x).devices())


def _on_host(x: Array) -> bool:
    return not _is_traced(x) and [device.platform for device in _devices(x)] == ["cpu"]


def _costs(x: Array) -> Costs:
    return HOST if _devices(x)[0].platform == "cpu" else GPU


def _memory(x: Array) -> int | None:
    sizes = [(device.memory_stats() or {}).get("bytes_limit", 0) for device in _devices(x)]
    return sum(sizes) or None


@jax.tree_util.register_static
@dataclass(frozen=True)
class _Static:
    """A setting that JAX is to pass along as it is, and not trace."""

    value: Any


def _sealed(tree: Any) -> Any:
    return jax.tree.map(lambda x: x if hasattr(x, "dtype") else _Static(x), tree)


def _opened(tree: Any) -> Any:
    def content(x: Any) -> Any:
        if isinstance(x, _Reshaped):
            return x.array.reshape(x.shape)
        return x.value if isinstance(x, _Static) else x

    return jax.tree.map(content, tree, is_leaf=lambda x: isinstance(x, _Static | _Reshaped))


@functools.cache
def _jit(function: Callable[..., Any]) -> Callable[..., Any]:
    def traced(arguments: Any) -> Any:
        args, kwargs = _opened(arguments)
        return _sealed(function(*args, **kwargs))

    traced.__name__ = function.__name__
    jitted = jax.jit(traced)
    return lambda *args, **kwargs: _opened(jitted(_sealed((args, kwargs))))


def _cond(condition: Array, if_true: Callable[[], Any], if_false: Callable[[], Any]) -> Any:
    return _opened(jax.lax.cond(condition, lambda: _sealed(if_true()), lambda: _sealed(if_false())))


@jax.custom_batching.custom_vmap
def _for_any(condition: Array) -> Array:
    """Under `vmap`, one condition for the batch. With one for each, both alternatives would run."""
    return condition


_for_any.def_vmap(lambda size, is_batched, conditions: (_for_any(conditions.any()), False))


def _rarely(condition: Array, rare: Callable[[], Any], usual: Any, adapted: Any) -> Any:
    shapes = jax.eval_shape(usual := jax.jit(usual))  # and so it is traced only once
    return jax.lax.cond(_for_any(condition), lambda: adapted(rare(), shapes), usual)


def _while_loop(test: Callable[[Any], Array], body: Callable[[Any], Any], state: Any) -> Any:
    return _opened(
        jax.lax.while_loop(
            lambda s: test(_opened(s)), lambda s: _sealed(body(_opened(s))), _sealed(state)
        )
    )


def _conjugated(tree: Any) -> Any:
    """JAX's cotangents are the conjugates of polyad's."""
    return jax.tree.map(jnp.conj, tree)


def _vjp(function: Callable[[Any], Any], at: Any) -> Callable[[Any], Any]:
    transposed = jax.vjp(function, at)[1]
    return lambda cotangents: _conjugated(transposed(_conjugated(cotangents))[0])


def _attach(outputs: Any, inputs: Any, backward: Callable[[Any, Any], Any], saved: Any) -> Any:
    def pull_back(saved: Any, cotangents: Any) -> Any:
        with _precision(inputs[0]):
            return None, _conjugated(backward(_opened(saved), _conjugated(cotangents))), None

    identity = jax.custom_vjp(lambda outputs, inputs, saved: outputs)
    identity.defvjp(lambda outputs, inputs, saved: (outputs, saved), pull_back)
    return identity(outputs, inputs, _sealed(saved))


def _find_device(name: Any) -> Any:
    if not isinstance(name, str):
        return name
    platform, _, index = name.partition(":")
    try:
        return jax.devices(platform)[int(index or 0)]
    except (IndexError, RuntimeError, ValueError) as error:
        raise ValueError(
            f"JAX cannot use the device {name!r}. It has {jax.devices()}. "
            "Use device='cpu', or for an NVIDIA GPU: pip install 'jax[cuda12]'"
        ) from error


@contextmanager
def _precision(x: Array) -> Iterator[None]:
    # Double-precision data stays so, even where the user has not turned 64-bit types on.
    double = x.dtype in (np.float64, np.complex128) or jax.config.jax_enable_x64  # type: ignore[attr-defined]
    with jax.enable_x64(double), jax.default_matmul_precision("highest"):
        yield


def _from_host(x: np.ndarray, device: Any) -> Array:
    with _precision(x):
        return jax.device_put(x, device)


BACKEND = Backend(
    name="jax",
    xp=jnp,
    array_type=(jax.Array, _Reshaped),
    kernels={
        "gram": _gram,
        "mttkrp": _contract,
        "norm": _squared_norm,
        "scatter": lambda sums, index, terms: sums.at[:, index].add(terms),
    },
    find_device=_find_device,
    device_of=lambda x: jax_shards.device_of(_held(x)),
    from_host=_from_host,
    to_host=np.asarray,
    on_host=_on_host,
    view=_view,
    precision=_precision,
    compiler=Compiler(
        jit=_jit,
        cond=_cond,
        while_loop=_while_loop,
        is_traced=_is_traced,
        rarely=_rarely,
        eagerly=jax.ensure_compile_time_eval,
    ),
    autodiff=Autodiff(
        _is_traced, lambda x: jax.lax.stop_gradient(x) if _is_traced(x) else x, _vjp, _attach
    ),
    fast_batched_product=False,
    costs=_costs,
    host_cells=HOST_CELLS,
    memory=_memory,
    mesh=Mesh(
        is_split=lambda x, if_unknown: jax_shards.is_split(_held(x), if_unknown),
        replicated=jax_shards.replicated,
        alike=jax_shards.alike,
        by_shard=jax_shards.by_shard,
    ),
)
